"""Recorded ops stay off PyTorch's tape until something could see that they are missing.

A node on that tape costs several times as much as recording its op, and a plain training loop never
looks at one. So an op whose operands are leaves, or results of such ops, is only on acc's own tape.
Its results are *deferred*: PyTorch takes them for tensors without gradients. A plain `backward()`
needs no more than that. Anything else first calls `catch_up`, which makes the nodes.
"""

import contextlib
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch._functorch.utils import enable_single_level_autograd_function

from acc.script.autograd.formulas import Formula
from acc.script.autograd.saved import (
    Postponed,
    hooks_in_force,
    save,
    with_old_versions,
    without_hooks,
)
from acc.script.autograd.tape import Link, Op, attach, make_node, with_origins
from acc.script.client.channel import uninterrupted
from acc.script.graph.nodes import DETACH, SCALAR, Node
from acc.script.session import SESSION
from acc.script.tensor.cells import Cell, pending_cell
from acc.script.tensor.dispatch import View, grad_fn_of, with_autograd, without_overrides
from acc.script.tensor.standin import StandIn, end_deferral, wrap, wrap_cell, wrap_deferred

_is_outside_functions = torch._C._is_fwd_grad_enabled
_is_anomaly_enabled = torch.is_anomaly_enabled


class DeferredOp(Op):
    """It holds its results weakly, since a tensor that is alive gets computed."""

    outputs: Sequence[weakref.ref[StandIn]]
    leaves: Sequence[StandIn] = ()
    """Its operands that are leaves, in their order. Once it is spent, all that it led to."""
    postponed: Sequence[Postponed] = ()
    """What it saves, but for deferred tensors, which cannot change without a `catch_up`."""
    view: View | None = None

    def release(self, frees: bool = False) -> None:
        super().release(frees)
        self.postponed = ()


def can_defer(links: Sequence[Link | None]) -> bool:
    for link in links:
        if link and not (link.is_deferrable and not (link.producer and link.producer.is_spent)):
            return False
    is_observed = SESSION.thread.passes or hooks_in_force(False) or _is_anomaly_enabled()
    return not is_observed and _is_outside_functions()


def with_gradients(
    formula: Formula,
    operands: Sequence[Any],
    links: Sequence[Link | None],
    nodes: Sequence[Node],
) -> list[StandIn]:
    """The results of an op that writes nothing."""
    if not can_defer(links):
        results = [wrap(node) for node in nodes]
        attach(formula, operands, links, nodes, results)
        return results
    if len(nodes) == 1:
        results = outputs = [wrap_deferred(pending_cell(nodes[0]))]
    else:
        results = [wrap_deferred(pending_cell(x)) if x.differentiable else wrap(x) for x in nodes]
        outputs = [results[index] for index in formula.differentiable]
        nodes = [nodes[index] for index in formula.differentiable]
    op = _defer(operands, links, nodes, outputs)
    op.formula = formula
    tensors = (*operands, *results)
    for place, (index, is_itself) in enumerate(formula.saved):
        tensor = tensors[index]
        if not (isinstance(tensor, StandIn) and tensor.is_deferred):
            is_leaf = index < len(links) and links[index]
            postponed = Postponed(place, tensor, is_itself, tensor if is_leaf else None)
        elif tensor.link and tensor.link.origin:
            postponed = Postponed(place, tensor, is_itself, tensor.link.origin[0])
        else:
            continue
        op.postponed = (*op.postponed, postponed)
    return results


def defer_view(base: StandIn, link: Link, view: View, results: Sequence[StandIn]) -> None:
    origin = link.origin if link.producer else (base, link.node)
    _defer([base], [link], [x.cell.node for x in results], results, origin).view = view
    for result in results:
        result.viewed = base


def _defer(
    operands: Sequence[Any],
    links: Sequence[Link | None],
    nodes: Sequence[Node],
    outputs: Sequence[StandIn],
    origin: tuple[torch.Tensor, Node] | None = None,
) -> DeferredOp:
    sources, leaves = [], []
    for index, link in enumerate(links):
        sources.append(link and (link.node, link.producer))
        if link and not link.producer:
            leaves.append(operands[index])
    op = DeferredOp(nodes, sources)
    op.outputs, op.leaves = [*map(weakref.ref, outputs)], leaves
    SESSION.deferred.append(weakref.ref(op))
    for index, node in enumerate(nodes):
        outputs[index].link = Link(None, node, node, op, origin, True)
    return op


def catch_up() -> None:
    """Puts all deferred ops on PyTorch's tape, in their order, as if they had always been there."""
    if not SESSION.deferred:
        return
    with SESSION.engine.lock, uninterrupted(), _as_at_the_top():
        ops, SESSION.deferred = [op for ref in SESSION.deferred if (op := ref())], []
        taping = _Taping()
        for op in ops:
            taping.add(op)


@contextlib.contextmanager
def _as_at_the_top() -> Iterator[None]:
    """As things stood when the ops were deferred, whatever the script has entered since."""
    with (
        without_overrides(),
        torch.inference_mode(False),
        torch.enable_grad(),
        with_autograd(),
        without_hooks(),
        enable_single_level_autograd_function(),
    ):
        yield


class _Taping:
    """Where a tensor has died, another takes its place until the ops that read it are taped."""

    def __init__(self) -> None:
        self._tensors: dict[Node, StandIn] = {}
        self._constant = torch.empty(0, device="cpu")

    def add(self, op: DeferredOp) -> None:
        alive = [ref() for ref in op.outputs]
        for tensor in (outputs := [x for x in alive if x is not None]):
            end_deferral(tensor)
        if op.results and op.view:
            self._add_view(op, op.view, alive)
        elif op.results:
            self._add_op(op, alive)
        elif outputs and op.view:
            self._add_spent_view(op.view, alive)
        elif outputs:
            self._add_spent(op, outputs)
        op.outputs = op.leaves = op.postponed = ()

    def _operands(self, op: DeferredOp) -> list[Any]:
        leaves = iter(op.leaves)
        operands: list[Any] = []
        for source in op.sources:
            if not source:
                operands.append(self._constant)
                continue
            node, producer = source
            if producer and node not in self._tensors:
                assert isinstance(producer, DeferredOp)
                self._add_spent(producer, [_substitute(Cell(node), node, producer)])
            operands.append(self._tensors[node] if producer else next(leaves))
        return operands

    def _register(self, outputs: Sequence[StandIn]) -> None:
        for tensor in outputs:
            assert tensor.link
            tensor.link.function, tensor.link.is_deferrable = grad_fn_of(tensor), False
            tensor.viewed = None
            self._tensors[tensor.link.node] = tensor

    def _add_op(self, op: DeferredOp, alive: Sequence[StandIn | None]) -> None:
        formula, operands = op.formula, self._operands(op)
        assert formula
        outputs = [
            _substitute(Cell(node), node, op) if x is None else x
            for x, node in zip(alive, op.results, strict=True)
        ]
        tensors = [*operands, *[self._constant] * len(formula.call.results)]
        for index, tensor in zip(formula.differentiable, outputs, strict=True):
            tensors[len(operands) + index] = tensor
        links = [source and x.link for x, source in zip(operands, op.sources, strict=True)]
        saved, op.saved = save(formula.saved, tensors, op.postponed)
        edges = with_origins(op, operands, links)
        with_old_versions(op.postponed, lambda: make_node(op, formula, edges, outputs, saved))
        self._register(outputs)

    def _add_view(self, op: DeferredOp, view: View, alive: Sequence[StandIn | None]) -> None:
        (base,), (source,) = self._operands(op), op.sources
        assert source
        origin = base.link.origin if source[1] else (base, source[0])
        outputs = [
            _substitute(base.cell.viewed(view.call, index), node, op, origin) if x is None else x
            for index, (x, node) in enumerate(zip(alive, op.results, strict=True))
        ]
        view.relate(base, outputs)
        self._register(outputs)

    def _add_spent_view(self, view: View, alive: Sequence[StandIn | None]) -> None:
        outputs = [x for x in alive if x is not None]
        base = outputs[0].viewed
        assert base is not None
        cells = (base.cell.viewed(view.call, index) for index in range(len(alive)))
        pairs = zip(alive, cells, strict=True)
        view.relate(base, [wrap_cell(cell) if x is None else x for x, cell in pairs])
        self._register(outputs)

    def _add_spent(self, op: DeferredOp, outputs: Sequence[StandIn]) -> None:
        """No gradient can pass here any more, so one node stands for all that came before."""
        name = op.formula.name if op.formula else "ViewBackward0"
        stump = Op([x.cell.node for x in outputs], [])
        edges = op.leaves or [torch.empty(0, device="cpu", requires_grad=True)]
        signature = ((SCALAR, True),) * len(edges)
        make_node(stump, Formula(name, DETACH, signature, ()), edges, outputs, ())
        stump.release(frees=True)
        self._register(outputs)


def _substitute(cell: Cell, node: Node, op: Op, origin: Any = None) -> StandIn:
    tensor = wrap_cell(cell)
    tensor.link = Link(None, node, node, op, origin)
    return tensor
