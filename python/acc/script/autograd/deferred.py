"""Recorded ops stay off PyTorch's tape until something could see that they are missing.

A node on that tape costs several times as much as recording its op, and a plain training loop never
looks at one. So an op on leaves, or on the results of such ops, is only noted here. Its results are
*deferred*: PyTorch takes them for tensors without gradients. A plain `backward()` needs no more,
since the recorded graph says where gradients go. Anything else first calls `catch_up`.
"""

import weakref
from collections.abc import Iterable, Sequence
from typing import Any

import torch

from acc.script.autograd.catching_up import put_on_tape
from acc.script.autograd.formulas import Formula
from acc.script.autograd.saved import Postponed, hooks_in_force
from acc.script.autograd.tape import is_deferred, link_of
from acc.script.client.channel import uninterrupted
from acc.script.graph.nodes import VARIABLE, Node, apply, detached
from acc.script.graph.values import node_of
from acc.script.graph.writing import overwrite_deferred
from acc.script.session import SESSION
from acc.script.tensor.cells import Cell
from acc.script.tensor.dispatch import View
from acc.script.tensor.standin import StandIn, wrap, wrap_deferred

_is_outside_functions = torch._C._is_fwd_grad_enabled
_is_anomaly_enabled = torch.is_anomaly_enabled


def _is_unobserved() -> bool:
    """Whether nothing is under way that looks at each node as it is made."""
    is_observed = SESSION.thread.passes or hooks_in_force(False) or _is_anomaly_enabled()
    return not is_observed and _is_outside_functions()


class DeferredTape:
    def __init__(self) -> None:
        self.ops: dict[Node, Formula | View] = {}
        """By the nodes that they have made, in their order."""
        self.leaves: dict[Node, StandIn] = {}
        """By their variables."""
        self.postponed: dict[Node, list[Postponed]] = {}
        """What an op saves, but for deferred tensors, which cannot change before `catch_up`."""
        self.freed: dict[Node, Sequence[StandIn]] = {}
        """The nodes that no gradient can pass any more, each with the leaves that it led to."""
        self.spent: set[Node] = set()
        """Those, and what was made of them."""
        self._tensors: list[weakref.ref[StandIn]] = []
        self._saved: set[Node] = set()
        self._viewed: set[Node] = set()
        self._detached: set[Node] = set()
        """These three tell what has been done with each deferred tensor."""

    def defer(
        self,
        formula: Formula,
        operands: Sequence[Any],
        numbers: tuple[Any, ...],
        target: StandIn | None = None,
    ) -> list[StandIn] | None:
        """Records an op, unless it needs its node on PyTorch's tape now."""
        if not _is_unobserved() or (target is not None and not self.can_write(target, operands)):
            return None
        inputs = []
        for index, (_, wants) in enumerate(formula.signature):
            x = operands[index]
            if not (node := self._source(x) if wants else detached(node_of(x))):
                return None
            inputs.append(node)
        for index, node in enumerate(inputs):
            if node.call is VARIABLE:
                self.leaves[node] = operands[index]
        call = formula.call
        if call.several:
            nodes = apply(call, tuple(inputs), True, numbers)
            self.ops[whole := nodes[0].inputs[0]] = formula
            for index, node in enumerate(nodes):
                node.differentiable = index in formula.differentiable
            results = [self._result(x, formula) if x.differentiable else wrap(x) for x in nodes]
        else:
            whole = Node(call, tuple(inputs), call.results[0], True, numbers)
            if target is None:
                results = [self._result(whole, formula)]
            else:
                self.ops[whole], results = formula, [target]
                overwrite_deferred(target, whole)
        if formula.saved:
            self._save(whole, formula, (*operands, *results))
        return results

    def defer_view(self, view: View, base: StandIn) -> list[StandIn] | None:
        if not (_is_unobserved() and (source := self._source(base))):
            return None
        if source.call is VARIABLE:
            self.leaves[source] = base
        self._viewed.add(source)
        nodes, results = apply(view.call, (source,), True), []
        if view.call.several:
            self.ops[nodes[0].inputs[0]] = view
        for index, node in enumerate(nodes):
            results.append(self._result(node, view, base.cell.viewed(view.call, index, node)))
            results[index].viewed = base
        return results

    def can_write(self, target: Any, operands: Sequence[Any]) -> bool:
        """If nothing else depends on its elements, an in-place op is as good as any other."""
        if not is_deferred(target) or target.viewed is not None:
            return False
        is_used = any(target.deferred in x for x in (self._saved, self._viewed, self._detached))
        return not is_used and operands[0] is target and all(x is not target for x in operands[1:])

    def before_detach(self, tensor: StandIn) -> None:
        """Its alias may be written unnoticed, so from now on it is saved as other tensors are."""
        if tensor.deferred and (tensor.viewed is not None or tensor.deferred in self._saved):
            self.catch_up()
        elif tensor.deferred:
            self._detached.add(tensor.deferred)

    def _source(self, tensor: Any) -> Node | None:
        """The node of an operand that needs a gradient, if an op on it can be deferred."""
        if not isinstance(tensor, StandIn):
            return None
        if node := tensor.deferred:
            return node if tensor.cell.current() is node and node not in self.spent else None
        return link.node if (link := link_of(tensor)).is_leaf else None

    def _result(self, node: Node, op: Formula | View, cell: Cell | None = None) -> StandIn:
        if not cell:
            SESSION.engine.track(cell := Cell(node))
        self.ops[node] = op
        self._tensors.append(weakref.ref(tensor := wrap_deferred(cell)))
        return tensor

    def _save(self, node: Node, formula: Formula, tensors: Sequence[Any]) -> None:
        for place, (index, is_itself) in enumerate(formula.saved):
            tensor = root = tensors[index]
            is_leaf = index < len(formula.signature) and formula.signature[index][1]
            if isinstance(tensor, StandIn):
                while root.viewed is not None:
                    root = root.viewed
                if root.deferred and root.deferred not in self._detached:
                    self._saved.add(root.deferred)
                    continue
                is_leaf = is_leaf and not root.deferred
            saved = Postponed(place, tensor, is_itself, root, is_leaf)
            self.postponed.setdefault(node, []).append(saved)

    def behind(self, nodes: Iterable[Node]) -> set[Node]:
        """These, and the deferred nodes and variables that their gradients would reach."""
        found = set(nodes)
        stack, ops, freed = list(found), self.ops, self.freed
        while stack:
            if (node := stack.pop()) in ops and node not in freed:
                for source in node.inputs:
                    if source.differentiable and source not in found:
                        found.add(source)
                        stack.append(source)
        return found

    def spend(self, reached: set[Node], leaves: Sequence[StandIn]) -> None:
        """As a backward pass frees what these nodes have saved."""
        spent = self.spent
        for node, op in self.ops.items():
            saves = type(op) is Formula and op.saves and node in reached
            if saves or not spent.isdisjoint(node.inputs):
                spent.add(node)
                is_result = op.call.several and node.call is not op.call
                if node in reached or (is_result and node.inputs[0] in reached):
                    self.freed[node] = leaves

    def prune(self) -> list[Node]:
        """Forgets what no tensor leads to. Returns the nodes that a backward pass may start at."""
        tensors = [x for ref in self._tensors if (x := ref()) is not None]
        self._tensors = [*map(weakref.ref, tensors)]
        held = [x.deferred for x in tensors if x.deferred]
        if not SESSION.engine.passes:  # Their history would keep the old weights.
            self.freed |= {x: () for x in held if x in self.spent and x not in self.freed}
        live = self.behind(held)
        if len(live) < len(self.ops) + len(self.leaves):
            self.ops = {x: op for x, op in self.ops.items() if x in live}
            self.leaves = {x: leaf for x, leaf in self.leaves.items() if x in live}
            self.freed = {x: self.freed[x] for x in live & self.freed.keys()}
            for nodes in (self.spent, self._saved, self._viewed, self._detached):
                nodes &= live
            live -= self.freed.keys()
            self.postponed = {x: self.postponed[x] for x in live & self.postponed.keys()}
        return [x for x in held if x not in self.freed]

    def catch_up(self) -> None:
        """Puts all these ops on PyTorch's tape, as if they had always been there."""
        with SESSION.engine.lock:
            if self.ops and self is SESSION.deferred:  # Another thread may have been first.
                with uninterrupted():
                    SESSION.deferred = DeferredTape()
                    put_on_tape(self, [x for ref in self._tensors if (x := ref()) is not None])
