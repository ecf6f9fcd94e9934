"""Rewrites a plan so that its strands are one scan, and their count is a size like any other."""

import collections
import dataclasses
from typing import Any

import torch

from acc.capture import graph
from acc.capture.graph import Ref
from acc.script.graph.batches import MAP
from acc.script.graph.importing import emitter_for, for_importer
from acc.script.graph.nodes import Call, Meta, Node, Operand, Role, dense, fill_in, given
from acc.script.graph.plan import Output, Plan
from acc.script.graph.strands import Column, Strands, find_strands, is_shared
from acc.script.native import apply

_SIGNS = {"add": (1, 1), "sub": (1, -1), "rsub": (-1, 1)}
"""Of each operand."""


@dataclasses.dataclass(eq=False)
class _Entry:
    """What one strand has added to a stack."""

    stack: Node
    index: int

    def read(self) -> torch.Tensor:
        return self.stack.value()[self.index].clone()


class _Irregular(Exception):
    """What follows the strands treats each in its own way, so a scan would gain nothing."""


def _made(op: str, result: Meta, *operands: Node, **arguments: Any) -> Node:
    named = {name: Operand(index) for index, name in enumerate(("self", "other")[: len(operands)])}
    is_differentiable = any(x.differentiable for x in operands)
    return Node(Call(op, named | arguments, (result,)), operands, result, is_differentiable)


class _Turn:
    """The body of the scan, and the operands that it needs."""

    def __init__(self, strands: Strands) -> None:
        self.body = graph.Graph()
        self.sequences: dict[Ref, Node] = {}
        self.invariants: dict[Ref, Node] = {}
        self.refs: dict[Column, Ref] = {}
        self._emit = emitter_for(self.body)
        for column, operands in strands.columns.items():
            refs = [self._operand(x) for x in operands]
            self.refs[column] = self._op(column, f"turn.{len(self.refs)}", refs)

    def _sequence(self, entries: torch.Tensor) -> Ref:
        self.sequences[ref := Ref(f"entry.{len(self.sequences)}")] = given(entries)
        return ref

    def _operand(self, column: Column) -> Ref:
        if column not in self.refs and is_shared(column):
            self.refs[column] = Ref(f"invariant.{len(self.invariants)}")
            self.invariants[self.refs[column]] = column[0]
        elif column not in self.refs:
            self.refs[column] = self._sequence(torch.stack([x.value() for x in column]))
        return self.refs[column]

    def _numbers(self, numbers: list[Any]) -> Ref:
        dtype = torch.float64 if isinstance(numbers[0], float) else torch.int64
        ref = self._sequence(torch.tensor(numbers, dtype=dtype, device="cpu"))
        return self._emit("_acc_number", f"{ref.name}.n", self=ref, gives_number=True)

    def _op(self, column: Column, name: str, operands: list[Ref]) -> Ref:
        first, call = column[0], column[0].call
        assert call
        if call.op == "item":
            ref = Ref(f"{operands[0].name}.{call.arguments['index']}")
        else:
            by_place = zip(*(node.numbers for node in column), strict=True)
            numbers = [self._numbers([*x]) for x in by_place]
            form = for_importer(call, [x.meta for x in first.inputs])
            assert form
            arguments = fill_in(form[1], operands, numbers)
            if call.op == "select":
                arguments["index"] = self._numbers(
                    [x.call.arguments["index"] for x in column if x.call]
                )
            ref = self._emit(
                form[0], name, len(call.results) if call.several else None, **arguments
            )
        is_cut = not (first.differentiable or call.several) and first.meta.is_continuous
        return self._emit("detach", f"{name}.d", self=ref) if is_cut else ref


class Rolled:
    def __init__(self, plan: Plan, strands: Strands) -> None:
        self._strands = strands
        self._column_of = {node: column for column in strands.columns for node in column}
        self._wanted = {output.node for output in plan.outputs}
        self._uses = collections.Counter(x for node in plan.computed for x in node.inputs)
        self._new: dict[Node, Node] = {}
        self._singled_out = 0
        others = [x for x in plan.nodes if x in plan.computed and x not in self._column_of]
        for node in others:
            if node not in strands.dependants:
                self._copy(node)
        leaving = self._wanted.union(x for node in others for x in node.inputs)
        self._stacks = self._scan([x for x in strands.columns if not leaving.isdisjoint(x)])

        later = [node for node in others if node in strands.dependants]
        sums = {node for node in later if self._is_sum(node)}
        terms = {x for node in sums for x in node.inputs if x in sums and self._is_private(x)}
        for node in (x for x in later if x not in terms):
            if node in sums:
                self._new[node] = self._total(node, terms)
            elif node.inputs in self._stacks:
                self._new[node] = self._joined(node)
            else:
                self._copy(node)
        outputs = {self._output_for(x.node): x for x in plan.outputs}
        self.plan = Plan(outputs)
        self.plan.outputs = [Output(node, old.role, old.takes) for node, old in outputs.items()]

    def hand_back(self) -> None:
        """After the call, gives the old plan's outputs their values."""
        for node in self._wanted:
            new = self._output_for(node)
            column = self._column_of.get(node)
            node.remote = _Entry(new, column.index(node)) if column else new.remote
            node.role = Role.VALUE if column else new.role
        for output in self.plan.outputs:
            output.node.forget_history()

    def _output_for(self, node: Node) -> Node:
        column = self._column_of.get(node)
        return self._stacks[column] if column else self._new[node]

    def _operand(self, node: Node) -> Node:
        if (column := self._column_of.get(node)) and node not in self._new:
            self._singled_out += 1
            if self._singled_out >= self._strands.count:
                raise _Irregular
            self._new[node] = _made(
                "select", node.meta, self._stacks[column], dim=0, index=column.index(node)
            )
        return self._new.get(node, node)

    def _copy(self, node: Node) -> None:
        inputs = tuple(map(self._operand, node.inputs))
        self._new[node] = new = Node(
            node.call, inputs, node.meta, node.differentiable, node.numbers
        )
        new.note, new.name, new.is_checkpointed = (), node.name, node.is_checkpointed

    def _scan(self, results: list[Column]) -> dict[Column, Node]:
        turn = _Turn(self._strands)
        if not turn.sequences or any(x[0].call and x[0].call.several for x in results):
            raise _Irregular
        turn.body.inputs = [
            graph.Input(x.name, torch.float32, []) for x in (*turn.sequences, *turn.invariants)
        ]
        turn.body.outputs = [turn.refs[x] for x in results]
        inputs = (*turn.sequences.values(), *map(self._operand, turn.invariants.values()))
        operands, split = list(map(Operand, range(len(inputs)))), len(turn.sequences)
        arguments = {
            "sequences": operands[:split],
            "invariants": operands[split:],
            "body": turn.body,
        }
        metas = [dense((self._strands.count, *x[0].meta.shape), x[0].meta.dtype) for x in results]
        stacks = apply(Call(MAP, arguments, tuple(metas), several=True), inputs, True)
        for stack, column in zip(stacks, results, strict=True):
            stack.differentiable = column[0].differentiable
        return dict(zip(results, stacks, strict=True))

    def _joined(self, node: Node) -> Node:
        """For `torch.stack` and `torch.cat` of a whole column."""
        assert node.call
        stack, dim = self._stacks[node.inputs], node.call.arguments.get("dim", 0)
        if node.call.op not in ("cat", "stack") or node.differentiable != stack.differentiable:
            raise _Irregular
        if dim := dim % len(node.meta.shape):
            shape = [*stack.meta.shape[1:]]
            shape.insert(dim, self._strands.count)
            stack = _made(
                "movedim", dense(shape, stack.meta.dtype), stack, source=0, destination=dim
            )
        return _made("reshape", node.meta, stack, shape=[*node.meta.shape])

    def _is_private(self, node: Node) -> bool:
        return self._uses[node] == 1 and node not in self._wanted

    @staticmethod
    def _is_sum(node: Node) -> bool:
        """Or a difference. Of two like tensors, or as `sum` begins, of one and zero."""
        assert node.call
        given = (
            fill_in(node.call.arguments, node.inputs, node.numbers)
            if node.call.op in _SIGNS
            else {}
        )
        is_plain = given.get("alpha") == 1 and (len(node.inputs) == 2 or given["other"] == 0)
        is_alike = all(
            x.meta.shape == node.meta.shape and x.meta.dtype is node.meta.dtype for x in node.inputs
        )
        return node.differentiable and is_plain and is_alike

    def _total(self, root: Node, terms: set[Node]) -> Node:
        """A chain of additions that takes in whole columns sums their stacks instead."""
        leaves: dict[int, collections.Counter[Node]] = {
            1: collections.Counter(),
            -1: collections.Counter(),
        }
        pending = [(root, 1)]
        while pending:
            node, sign = pending.pop()
            if node.call and (node is root or node in terms):
                pending += [
                    (x, sign * y) for x, y in zip(node.inputs, _SIGNS[node.call.op], strict=False)
                ]
            else:
                leaves[sign][node] += 1
        total = _made("zeros", root.meta, size=[*root.meta.shape], dtype=root.meta.dtype)
        for sign, left in leaves.items():
            parts = []
            for column, stack in self._stacks.items():
                while all(left[x] for x in column):
                    left.subtract(column)
                    parts.append(_made("sum", root.meta, stack, dim=[0], keepdim=False))
            for part in (*parts, *map(self._operand, left.elements())):
                total = _made("add", root.meta, total, part, alpha=sign)
        return total


def roll(plan: Plan) -> Rolled | None:
    """None unless the plan has strands, and all else takes them together."""
    try:
        return Rolled(plan, strands) if (strands := find_strands(plan)) else None
    except _Irregular:
        return None
