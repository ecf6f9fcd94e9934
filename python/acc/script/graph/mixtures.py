"""Rewrites a plan so that a loop over experts is one routed product for each of their layers.

In such a loop each expert picks its tokens by index, works on them, and adds them to a total. The
counts differ from step to step, and the indices reach across the batch. Ordered by token instead,
the same work has fixed sizes, and the devices and micro-batches can divide it.
"""

import dataclasses
import functools
import math
from typing import Any

import torch

from acc.script.graph.nodes import Node, dense, fill_in
from acc.script.graph.plan import Output, Plan
from acc.script.graph.routing import Column, Irregular, Routing, made, reshaped, shared_call
from acc.script.graph.rows import RESHAPES

_SCATTERS = frozenset(["index_add", "index_put", "_index_put_impl"])
_ALONG_FEATURES = frozenset([
    "_softmax", "cat", "chunk", "glu", "select", "slice", "softmax", "split", "split_with_sizes",
])  # fmt: skip
_ON_EACH_ROW = frozenset([
    "_to_copy", "clone", "contiguous", "detach", "dropout", "gelu", "item", "layer_norm",
    "leaky_relu", "rms_norm", "silu", "to",
])  # fmt: skip
_PRODUCTS = {
    "addmm": ("mat1", "mat2", "self"),
    "linear": ("input", "weight", "bias"),
    "matmul": ("self", "other", ""),
    "mm": ("self", "mat2", ""),
}
"""The names of the rows, the weight and the bias."""


def _arguments(node: Node) -> dict[str, Any]:
    assert node.call
    return dict(fill_in(node.call.arguments, node.inputs, node.numbers))


@functools.cache
def _is_pointwise(op: str) -> bool:
    overloads: Any = getattr(torch.ops.aten, op, ())
    return any(torch.Tag.pointwise in getattr(overloads, x).tags for x in overloads)


def _lookup(node: Node) -> tuple[Node, int, list[Node]] | None:
    """For an op that picks rows: the table, how many dimensions come first, and the indices."""
    op, a = (node.call.op, _arguments(node)) if node.call else ("", {})
    if op in ("index_add", "index_select"):
        indices = [None] * (a["dim"] % len(a["self"].meta.shape)) + [a["index"]]
    elif op in ("index", *_SCATTERS):
        indices = a["indices"]
    else:
        return None
    skipped = next(place for place, x in enumerate(indices) if x)
    is_plain = all(
        x and x.host is not None and x.meta.dtype is not torch.bool and len(x.meta.shape) == 1
        for x in indices[skipped:]
    )
    if not is_plain or math.prod(a["self"].meta.shape[:skipped]) != 1:
        return None
    return a["self"], skipped, list(filter(None, indices))


def _flat_indices(table: Node, skipped: int, indices: list[Node]) -> torch.Tensor:
    flat = torch.zeros((), dtype=torch.int64, device="cpu")
    for size, index in zip(table.meta.shape[skipped:], indices, strict=False):
        flat = flat * size + index.value() % size
    return flat


@dataclasses.dataclass
class _Turn:
    """One expert's: it puts `rows` at `tokens` of `before`, which gives `after`."""

    before: Node
    after: Node
    rows: Node
    tokens: torch.Tensor
    token_shape: torch.Size
    adds: bool

    @classmethod
    def of(cls, node: Node) -> "_Turn | None":
        if not (found := _lookup(node)) or found[1]:
            return None
        a, tokens, before = _arguments(node), _flat_indices(*found), found[0]
        rows, adds = a.get("source") or a["values"], a.get("accumulate", True)
        if (
            len(tokens) == 1
            and rows.call
            and rows.call.op == "view"
            and rows.meta.shape[:1] != (1,)
        ):
            rows = rows.inputs[0]  # An assignment drops the dimension of a single row.
        if not adds and len(tokens.unique()) < len(tokens):
            return None
        if not adds and rows.call and rows.call.op == "add" and _arguments(rows)["alpha"] == 1:
            old = _lookup(rows.inputs[0])
            if old and old[0] is before and torch.equal(_flat_indices(*old), tokens):
                rows, adds = rows.inputs[-1], True
        token_shape, features = (
            before.meta.shape[: len(found[2])],
            before.meta.shape[len(found[2]) :],
        )
        is_whole = rows.meta.shape == (len(tokens), *features) and a.get("alpha", 1) == 1
        return cls(before, node, rows, tokens, token_shape, adds) if is_whole and features else None


def _find_loops(plan: Plan) -> list[list[_Turn]]:
    """Chains of turns, each on the total of the one before."""
    loops: dict[Node, list[_Turn]] = {}
    scatters = [x for x in plan.computed if x.call and x.call.op in _SCATTERS]
    for node in sorted(scatters, key=plan.positions.__getitem__) if len(scatters) > 1 else ():
        if turn := _Turn.of(node):
            loops[node] = [*loops.pop(turn.before, ()), turn]
    return [x for x in loops.values() if len({(y.adds, y.token_shape) for y in x}) == 1 < len(x)]


class _Mixture:
    """A *column* is what stands at one place in each expert's turn."""

    def __init__(self, turns: list[_Turn], plan: Plan, copies: dict[Node, Node]) -> None:
        self._computed, self._copies = plan.computed, copies
        self._routing = Routing([x.tokens for x in turns], math.prod(turns[0].token_shape))
        self._merged: dict[Column, Node | None] = {}
        if not (rows := self._rows(tuple([x.rows for x in turns]))):
            raise Irregular
        self.total = self._routing.combine(self._copy(turns[0].before), rows, turns[0].adds)

    def _copy(self, node: Node) -> Node:
        return self._copies.get(node, node)

    def _rows(self, column: Column) -> Node | None:
        """All experts' rows, ordered by token. None for a column without rows."""
        if column not in self._merged:
            self._merged[column] = None if len(set(column)) == 1 else self._merge(column)
        return self._merged[column]

    def _merge(self, column: Column) -> Node | None:
        first = column[0]
        if self._computed.isdisjoint(column):
            return self._routing.from_host(column)
        if len({x.call.op if x.call and x in self._computed else None for x in column}) > 1:
            raise Irregular
        if len({len(x.inputs) for x in column}) > 1 or not first.call:
            raise Irregular
        if all(found := [_lookup(x) for x in column]) and first.call.op not in _SCATTERS:
            return self._picked(column, [x for x in found if x])
        columns: list[Column] = list(zip(*(x.inputs for x in column), strict=True))
        operands = list(map(self._rows, columns))
        if not any(operands):
            return None
        if first.call.op in RESHAPES and operands[0]:
            return reshaped(operands[0], self._routing.shape_of([x.meta for x in column]))
        others = [(x.call and x.call.arguments, first.call.draws or x.numbers) for x in column]
        if others.count(others[0]) < len(others):
            raise Irregular
        if first.call.op in _PRODUCTS:
            return self._product(first, columns, operands)
        return self._row_by_row(column, columns, operands)

    def _picked(self, column: Column, found: list[tuple[Node, int, list[Node]]]) -> Node:
        tables, counts, indices = zip(*(self._entries_of(*x) for x in found), strict=True)
        if len(set(tables)) > 1 or len(set(counts)) > 1:
            raise Irregular
        rows = self._routing.pick(self._copy(tables[0]), counts[0], list(indices))
        return reshaped(rows, self._routing.shape_of([x.meta for x in column]))

    def _entries_of(
        self, table: Node, skipped: int, indices: list[Node]
    ) -> tuple[Node, int, torch.Tensor]:
        """The whole table, its count of entries, and those picked, also for `gates[tokens, 3]`."""
        dims, flat = skipped + len(indices), _flat_indices(table, skipped, indices)
        if table in self._computed and table.call and table.call.op == "select":
            a = _arguments(table)
            if a["dim"] % len(shape := a["self"].meta.shape) == dims:
                table, flat = a["self"], flat * shape[dims] + a["index"] % shape[dims]
                dims += 1
        return self._before_reshapes(table), math.prod(table.meta.shape[:dims]), flat

    def _before_reshapes(self, node: Node) -> Node:
        while node in self._computed and node.call and node.call.op in RESHAPES:
            node = node.inputs[0]
        return node

    def _stacked(self, column: Column) -> Node:
        """Slices of one tensor, in their order, are that tensor."""
        whole = column[0].inputs[:1] if column[0] in self._computed else ()
        if whole and whole[0].meta.shape[:1] == (len(column),) and all(
            x.call and x.call.op == "select"
            and _arguments(x) == {"self": whole[0], "dim": 0, "index": number}
            for number, x in enumerate(column)
        ):  # fmt: skip
            return self._copy(whole[0])
        if len({(x.meta.shape, x.meta.dtype) for x in column}) > 1:
            raise Irregular
        shape = len(column), *column[0].meta.shape
        return made("stack", shape, column[0].meta.dtype, tensors=[*map(self._copy, column)], dim=0)

    def _of_each_row(self, column: Column, rank: int) -> Node:
        """A column without rows, as an operand beside rows of that rank."""
        if len(set(column)) == 1:
            return self._copy(column[0])
        if len(shape := column[0].meta.shape) >= rank:
            raise Irregular
        own = self._routing.by_expert(self._stacked(column))
        return reshaped(own, (own.meta.shape[0], *[1] * (rank - 1 - len(shape)), *shape))

    def _product(self, first: Node, columns: list[Column], operands: list[Node | None]) -> Node:
        assert first.call
        given_as = first.call.arguments
        x, weight, bias = (given_as.get(name) for name in _PRODUCTS[first.call.op])
        scales = given_as.get("alpha", 1), given_as.get("beta", 1)
        rows = operands[x.index] if x else None
        if not (rows and weight) or sum(map(bool, operands)) > 1 or scales != (1, 1):
            raise Irregular
        weights = self._stacked(columns[weight.index])
        result = self._routing.multiply(rows, weights, is_transposed=first.call.op == "linear")
        if not bias:
            return result
        biases = self._of_each_row(columns[bias.index], 2)
        return made("add", result.meta.shape, result.meta.dtype, self=result, other=biases, alpha=1)

    def _row_by_row(
        self, column: Column, columns: list[Column], operands: list[Node | None]
    ) -> Node:
        first, call = column[0], column[0].call
        assert call
        if call.op == "item":
            assert operands[0]
            shaped = dense(self._routing.shape_of([x.meta for x in column]), first.meta.dtype)
            return Node(call, (operands[0],), shaped, first.differentiable)
        rank, is_pointwise = len(first.inputs[0].meta.shape), _is_pointwise(call.op)
        if call.op in _ALONG_FEATURES:
            if call.arguments["dim"] % rank == 0 or first.inputs[0].meta.shape[0] == 1 < rank - 1:
                raise Irregular
        elif not is_pointwise and (call.op not in _ON_EACH_ROW or (rank < 2 and "norm" in call.op)):
            raise Irregular

        by_result = zip(*(x.call.results or [x.meta] for x in column if x.call), strict=True)
        results = tuple([dense(self._routing.shape_of(x), x[0].dtype) for x in by_result])
        rank = len(results[0].shape)
        if is_pointwise and any(x and len(x.meta.shape) != rank for x in operands):
            raise Irregular
        if not is_pointwise and any(
            not x and len(set(y)) > 1 for x, y in zip(operands, columns, strict=True)
        ):
            raise Irregular
        inputs = [x or self._of_each_row(y, rank) for x, y in zip(operands, columns, strict=True)]
        merged = shared_call(call.op, call.arguments, results, call.several, call.draws)
        merged = merged if call.results else call
        return Node(merged, tuple(inputs), results[0], first.differentiable, first.numbers)


class Routed:
    def __init__(self, plan: Plan, loops: list[list[_Turn]]) -> None:
        self._copies: dict[Node, Node] = {}
        ends, merged = {turns[-1].after: turns for turns in loops}, 0
        for node in (x for x in plan.nodes if x in plan.computed):
            try:
                if node in ends:
                    self._copies[node] = _Mixture(ends[node], plan, self._copies).total
                    merged += 1
                    continue
            except Irregular:
                pass
            inputs = tuple([self._copies.get(x, x) for x in node.inputs])
            self._copies[node] = new = Node(
                node.call, inputs, node.meta, node.differentiable, node.numbers
            )
            new.note, new.name, new.is_checkpointed = (), node.name, node.is_checkpointed
        if not merged:
            raise Irregular
        self._outputs = [x.node for x in plan.outputs]
        self.plan = Plan([self._copies[x] for x in self._outputs])
        self.plan.outputs = [Output(self._copies[x.node], x.role, x.takes) for x in plan.outputs]
        self.plan.is_rewritten = True

    def hand_back(self) -> None:
        """After the call, gives the old plan's outputs their values."""
        for node in self._outputs:
            node.remote, node.role = self._copies[node].remote, self._copies[node].role
        for output in self.plan.outputs:
            output.node.forget_history()


def route(plan: Plan) -> Routed | None:
    """None unless the plan has a loop over experts that all do the same."""
    try:
        return Routed(plan, loops) if (loops := _find_loops(plan)) else None
    except Irregular:
        return None
