"""Ops whose results share their operand's memory."""

import dataclasses
from typing import Any

import torch

from acc.script.autograd.deferred import can_defer, defer_view
from acc.script.autograd.tape import Link, follow, link_of, requires_grad
from acc.script.graph.calls import Invocation
from acc.script.graph.nodes import Call, Role, apply, meta_of
from acc.script.session import SESSION, Taping
from acc.script.tensor.cells import Cell
from acc.script.tensor.dispatch import View, grad_fn_of
from acc.script.tensor.standin import StandIn, wrap_cell, wrap_deferred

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
    views = [alias_of(base, cell) for cell in _cells(base, call, link)]
    if link and views:
        SESSION.thread.followed += follow(base, link, views)
    return views if call.several else views[0]


def make_view(base: StandIn, view: View) -> Any:
    """For one that has bypassed it."""
    link = link_of(base) if torch.is_grad_enabled() and requires_grad(base) else None
    cells = _cells(base, view.call, link)
    if link and can_defer((link,)):
        defer_view(base, link, view, views := [*map(wrap_deferred, cells)])
    else:
        base.show_gradient()
        view.relate(base, views := [alias_of(base, cell) for cell in cells])
        for tensor in follow(base, link, views) if link else ():
            assert tensor.link
            tensor.link.function = grad_fn_of(tensor)
    return views if view.call.several else views[0]


def _cells(base: StandIn, call: Call, link: Link | None) -> list[Cell]:
    source = link.node if link else base.cell.current()
    nodes = apply(call, (source,), bool(link))
    cells = [base.cell.viewed(call, index, node) for index, node in enumerate(nodes)]
    # Rows of a data set that a model has made. As data, they need no function for each position.
    if not (link or SESSION.engine.depth) and call.op in _PICKS and call.arguments["dim"] == 0:
        root = base.cell.root
        for cell in cells if root.role is Role.VALUE and not root.node.pending else ():
            cell.node.host = cell.on_host()
    return cells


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
