"""Makes the nodes on PyTorch's tape that deferred ops have done without."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch._functorch.utils import enable_single_level_autograd_function

from acc.script.autograd.formulas import Formula
from acc.script.autograd.saved import with_old_versions, without_hooks
from acc.script.autograd.tape import Link, attach, attach_view
from acc.script.graph.nodes import DETACH, SCALAR, Node, item
from acc.script.native import behind, wrap_cell
from acc.script.session import Taping
from acc.script.tensor.cells import Cell
from acc.script.tensor.dispatch import View, under, with_autograd, without_overrides
from acc.script.tensor.standin import StandIn, end_deferral

if TYPE_CHECKING:
    from acc.script.autograd.deferred import DeferredTape


def put_on_tape(deferred: "DeferredTape", alive: Sequence[StandIn]) -> None:
    """As things stood when the ops were deferred, whatever the script has entered since."""
    with (
        without_overrides(),
        torch.inference_mode(False),
        torch.enable_grad(),
        with_autograd(),
        without_hooks(),
        enable_single_level_autograd_function(),
    ):
        # PyTorch views a base again if that has been written.
        under(Taping.PYTORCH, _Taping(deferred, alive).run, (), {})
        for tensor in alive:  # Only now, so that another thread waits for its node.
            end_deferral(tensor)


class _Taping:
    """Where a tensor has died, another takes its place until the ops that read it are taped."""

    def __init__(self, deferred: "DeferredTape", alive: Sequence[StandIn]) -> None:
        self._deferred = deferred
        self._tensors = {x.deferred: x for x in alive if x.deferred}
        self._bases = {x.deferred: x.viewed for x in alive if x.viewed is not None}
        self._live = behind(deferred, self._tensors)
        self._constant = torch.empty(0, device="cpu")
        """In place of an operand that needs no gradient."""

    def run(self) -> None:
        deferred = self._deferred
        ops = [(node, op) for node, op in deferred.ops.items() if node in self._live]
        items = {
            (node.inputs[0], node.call): node
            for node, op in ops
            if op.call.several and node not in deferred.freed and node.call is not op.call
        }
        for node, op in ops:
            if node in deferred.freed:
                self._add_freed(node, op)
            elif node.call is op.call:
                nodes = [node] if not op.call.several else [
                    items.get((node, item(index))) or Node(item(index), (node,), shaped, True)
                    for index, shaped in enumerate(op.call.results)
                ]  # fmt: skip
                if isinstance(op, View):
                    self._add_view(node, op, nodes)
                else:
                    self._add_op(node, op, nodes)

    def _operand(self, node: Node) -> tuple[Any, Link | None]:
        if not node.differentiable:
            return self._constant, None
        if (leaf := self._deferred.leaves.get(node)) is not None:
            return leaf, Link(None, node, node, None)
        return self._tensors[node], self._tensors[node].link

    def _tensor(self, node: Node, cell: Cell) -> StandIn:
        if node not in self._tensors:
            self._tensors[node] = wrap_cell(cell)
        return self._tensors[node]

    def _add_op(self, whole: Node, formula: Formula, nodes: Sequence[Node]) -> None:
        operands, links = zip(*map(self._operand, whole.inputs), strict=True)
        results: list[Any] = [self._constant] * len(nodes)
        for index in formula.differentiable:
            results[index] = self._tensor(nodes[index], Cell(nodes[index]))
        postponed = self._deferred.postponed.get(whole, ())
        with_old_versions(
            postponed, lambda: attach(formula, operands, links, nodes, results, (), postponed)
        )

    def _add_view(self, whole: Node, view: View, nodes: Sequence[Node]) -> None:
        base, link = self._operand(whole.inputs[0])
        assert link
        results = [
            self._tensor(node, base.cell.viewed(view.call, index))
            for index, node in enumerate(nodes)
        ]
        attach_view(view, base, link, nodes, results)

    def _add_freed(self, node: Node, op: Formula | View) -> None:
        """No gradient can pass here any more, so one node stands for all that came before."""
        if isinstance(op, View) and (base := self._bases.get(node)) is not None:
            tensor = self._tensors[node]
            views = [wrap_cell(base.cell.viewed(op.call, x)) for x in range(len(op.call.results))]
            views[tensor.cell.index] = tensor
            assert base.link
            attach_view(op, base, base.link, [node] * len(views), views).release(frees=True)
            return
        leaves: Sequence[torch.Tensor] = self._deferred.freed[node]
        leaves = leaves or [torch.empty(0, device="cpu", requires_grad=True)]
        name = op.name if isinstance(op, Formula) else "ViewBackward0"
        formula = Formula(name, DETACH, ((SCALAR, True),) * len(leaves), (0,))
        attach(formula, leaves, (), [node], [self._tensor(node, Cell(node))]).release(frees=True)
