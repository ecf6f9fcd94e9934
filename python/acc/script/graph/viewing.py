"""Ops whose results share their operand's memory."""

import dataclasses
from typing import Any

import torch

from acc.script.autograd.tape import Link, attach_view, follow, link_of, requires_grad
from acc.script.graph.calls import Invocation
from acc.script.graph.nodes import Call, Role, meta_of
from acc.script.native import apply, defer_view, wrap_cell
from acc.script.session import SESSION, Taping
from acc.script.tensor.cells import Cell
from acc.script.tensor.dispatch import View
from acc.script.tensor.standin import StandIn

_PICKS = {"chunk", "narrow", "select", "slice", "split", "split_with_sizes", "unbind"}


def alias_of(base: StandIn, cell: Cell) -> StandIn:
    """It will share the base's version, which a tensor made in inference mode does not have."""
    if (is_inference := base.is_inference()) == torch.is_inference_mode_enabled():
        return wrap_cell(cell)
    with torch.inference_mode(is_inference):
        return wrap_cell(cell)


def is_followed(operand: torch.Tensor) -> bool:
    return (
        SESSION.thread.taping is Taping.FOLLOWED
        and torch.is_grad_enabled()
        and requires_grad(operand)
    )


def view_on_ranks(base: StandIn, call: Call) -> Any:
    """For an op that has come through PyTorch's autograd."""
    link = link_of(base) if is_followed(base) else None
    views = _views(base, call, link)
    if link and views:
        follow(base, link, views)
    return views if call.several else views[0]


def make_view(base: StandIn, view: View) -> Any:
    """For one that has bypassed it."""
    if not (torch.is_grad_enabled() and (base.deferred or requires_grad(base))):
        base.show_gradient()
        views = _views(base, view.call, None)
        if not base.is_inference():  # PyTorch keeps no books on those.
            view.relate(base, views)
    elif deferred := defer_view(view, base):
        views = deferred
    else:
        views = _views(base, view.call, link := link_of(base))
        attach_view(view, base, link, [x.cell.node for x in views], views)
    return views if view.call.several else views[0]


def _views(base: StandIn, call: Call, link: Link | None) -> list[StandIn]:
    source, root = link.node if link else base.cell.current(), base.cell.root
    # Rows of a data set that a model has made. As data, they need no function for each position.
    is_data = not SESSION.engine.depth and call.op in _PICKS and call.arguments["dim"] == 0
    is_data = is_data and root.role is Role.VALUE and not (root.node.pending or link)
    views = []
    for index, node in enumerate(apply(call, (source,), bool(link))):
        cell = base.cell.viewed(call, index, node)
        if is_data:
            node.host = cell.on_host()
        views.append(alias_of(base, cell))
    return views


def view_on_host(invocation: Invocation) -> Any:
    """For a view that the ranks lack. It is still read and written as part of its base."""
    base: Any = invocation.tensors[0]
    call = dataclasses.replace(
        invocation.plain_call(), function=invocation.operator.overload, is_for_ranks=False
    )
    base.read()
    operand = base.cell.on_host(base.cell.root.laid_out())
    outcome = call.on_host([operand], ())
    call.several = isinstance(outcome, list | tuple)
    results = list(outcome) if call.several else [outcome]
    call.results = tuple(map(meta_of, results))
    call.offsets = tuple(x.storage_offset() - base.cell.offset for x in results)
    views = [alias_of(base, base.cell.viewed(call, index)) for index in range(len(results))]
    return views if call.several else views[0]
