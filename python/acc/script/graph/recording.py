"""Takes each ATen op that meets a stand-in, and records it or has it done otherwise."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from acc.script.autograd.formulas import Formula, formula_of
from acc.script.autograd.tape import (
    attach,
    follow,
    has_history,
    has_watched_view,
    is_deferred,
    is_plain_view,
    link_of,
    needs_gradient,
    requires_grad,
    shows_gradient,
)
from acc.script.execution.engine import SMALL
from acc.script.graph import domains
from acc.script.graph.backlog import are_scripts_own, do_later
from acc.script.graph.calls import Invocation, Kind, Operator, operator_of
from acc.script.graph.fallback import do_otherwise, hand_back, run_on_host
from acc.script.graph.nodes import Call, Node, Role, given
from acc.script.graph.viewing import is_followed, make_view, view_on_host, view_on_ranks
from acc.script.graph.writing import is_invertible, with_part, write
from acc.script.native import apply, defer, detached, node_of, wrap
from acc.script.session import SESSION, Taping
from acc.script.tensor.dispatch import View, below_autograd, by_pytorch, without_overrides
from acc.script.tensor.standin import StandIn

REWRITES: dict[str, Callable[[Operator, dict[str, Any]], Any]] = {}
"""The ops that need more than recording, by name; "add_" is the in-place form alone.

A rule may decline with NotImplemented.
"""
COMPLEX_REWRITES: dict[str, Callable[[Operator, dict[str, Any]], Any]] = {}
"""The same, for ops that the ranks have only on real numbers."""

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_COPIES_FOR_VIEWS = frozenset(["_unsafe_view", "clone", "index"])
"""What `reshape` and indexing come to where they cannot make a view."""
_ACCUMULATES = frozenset(["add", "copy", "detach"])
"""How PyTorch's engine gives a leaf its gradient."""


def record(overload: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    with SESSION.engine.lock, without_overrides():
        operator, thread = operator_of(overload), SESSION.thread
        if (trace := thread.trace) is not None:
            trace.append(None)
        if operator.written and _writes_past_deferral(operator, (*args, *kwargs.values())):
            SESSION.deferred.catch_up()
        if thread.passes and thread.taping is Taping.PYTORCH and operator.name in _ACCUMULATES:
            _divide_gradient(args[0])
        if operator.changes_geometry and thread.taping is Taping.ACC:
            return by_pytorch(Taping.HOSTED, overload, args, kwargs)
        if rewrite := REWRITES.get(operator.name) or REWRITES.get(operator.full_name):
            result = rewrite(operator, operator.bind(args, kwargs))
            if result is not NotImplemented:
                return result
        invocation = Invocation(operator, args, kwargs)
        if (
            operator.kind is Kind.VIEW
            and (view := _as_view(invocation, trace)) is not NotImplemented
        ):
            return view
        return record_as_it_is(invocation, trace)


def _writes_past_deferral(operator: Operator, values: Sequence[Any]) -> bool:
    if operator.written != ["self"]:
        return any(map(is_deferred, values))
    is_taped = SESSION.thread.taping is Taping.ACC and torch.is_grad_enabled()
    return is_deferred(values[0]) and not (
        is_taped and SESSION.deferred.can_write(values[0], values)
    )


def _divide_gradient(tensor: torch.Tensor) -> None:
    """What is about to be a parameter's `grad` lies on the ranks as the strategy says."""
    leaf = getattr(torch._C._current_autograd_node(), "variable", None)
    if isinstance(tensor, StandIn) and isinstance(leaf, StandIn) and _role(leaf) is Role.PARAMETER:
        tensor.take_role(Role.MOMENT)


def record_as_it_is(invocation: Invocation, trace: list[Any] | None = None) -> Any:
    operator, tensors, thread = invocation.operator, invocation.tensors, SESSION.thread
    if not operator.is_imported:
        return do_otherwise(invocation)
    target = None
    if operator.written:
        target = invocation.kwargs["out"] if operator.written == ["out"] else invocation.args[0]
    is_in_step = SESSION.engine.depth or thread.passes or thread.taping is Taping.HOSTED
    if is_in_step and thread.taping is Taping.ACC and are_scripts_own(tensors):
        is_in_step = False
    is_bookkeeping = not is_in_step and not needs_gradient(tensors)
    stays_here = is_bookkeeping and not has_history(tensors) and not _is_resident(target)
    if stays_here and all(map(_is_at_hand, tensors)) and not _may_be_gathered(invocation):
        return run_on_host(invocation) if (later := do_later(invocation)) is None else later
    is_taped_write = target is not None and thread.taping is Taping.ACC and has_history(tensors)
    is_writable = isinstance(target, StandIn) and (target.cell.meta.count or is_taped_write)
    if target is not None and not is_writable:
        return do_otherwise(invocation)
    if not (call := invocation.call()):
        if trace:
            trace[-1] = None, (), [], tensors[0]
        return tensors[0]
    if not call.is_for_ranks and (
        call.results[0].dtype.is_complex or any(map(torch.is_complex, tensors))
    ):
        rule, arguments = COMPLEX_REWRITES.get(call.op), invocation.arguments()
        if rule and (result := rule(operator, arguments)) is not NotImplemented:
            return result
    if not call.is_for_ranks or (domains.is_restricted(call) and not domains.admit(invocation)):
        return do_otherwise(invocation)

    numbers = draw_numbers() if call.draws else tuple(invocation.numbers)
    if is_taped_write and (operator.written == ["out"] or not _can_tape_write(target)):
        return hand_back(invocation)
    is_light = is_bookkeeping and not call.draws and (target is None or _role(target) is Role.VALUE)
    results = record_call(call, tensors, numbers, target, is_light)
    if trace and target is None and not (call.several or domains.is_restricted(call)):
        trace[-1] = call, numbers, tensors, results[0]
    return results if call.several else results[0]


def _may_be_gathered(invocation: Invocation) -> bool:
    """graph/scalars.py needs to see how such a number comes about."""
    engine = SESSION.engine
    if engine.processes.library != "accelerate" or engine.processes.count == 1:
        return False
    if engine.scalars.follows_any(invocation.tensors):
        return True
    call = invocation.call() if invocation.operator.kind is not Kind.WRITES else None
    is_number = call and call.is_for_ranks and not call.several and call.results[0].count == 1
    return bool(call and is_number and call.results[0].is_continuous)


def draw_numbers() -> tuple[int]:
    """Those of a call that draws: the key of its random numbers."""
    return (int(torch.randint(2**62, ())),)


def _as_view(invocation: Invocation, trace: list[Any] | None) -> Any:
    operator, base = invocation.operator, invocation.tensors[0]
    if not isinstance(base, StandIn):
        return NotImplemented
    call = invocation.call() if operator.is_imported else None
    if call and not call.is_view:
        return NotImplemented
    overload, args, kwargs = operator.overload, invocation.args, invocation.kwargs
    is_bypassed, is_itself = SESSION.thread.taping is Taping.ACC, operator.is_imported and not call
    if is_itself or (is_bypassed and operator.is_composite):
        if trace:
            trace[-1] = None, (), [], base
        return base if is_itself else overload._op_dk(_COMPOSITE, *args, **kwargs)
    if call and call.is_for_ranks and call.results and is_bypassed:
        result = make_view(base, view := View(call, overload, args[1:], kwargs))
        if trace:
            trace[-1] = view, (), [base], result
        return result
    if is_bypassed:
        return by_pytorch(Taping.FOLLOWED, overload, args, kwargs)
    if call and call.is_for_ranks:
        return view_on_ranks(base, call)
    return NotImplemented if operator.is_composite else view_on_host(invocation)


def record_call(
    call: Call,
    tensors: Sequence[torch.Tensor],
    numbers: tuple[Any, ...] = (),
    target: StandIn | None = None,
    is_light: bool = False,
) -> list[StandIn]:
    """With a target, the one result is written there."""
    thread = SESSION.thread
    is_formula = thread.passes and thread.taping is Taping.PYTORCH
    inputs, link = list(map(_as_it_was_read if is_formula else node_of, tensors)), None
    if thread.taping is Taping.ACC and torch.is_grad_enabled():
        wanted = tuple([requires_grad(x) for x in tensors])
        metas = [x.meta for x in inputs]
        if any(wanted) and (formula := formula_of(call, metas, numbers, wanted)).differentiable:
            results = defer(formula, tensors, numbers, target)
            return results or record_taped(formula, tensors, numbers, target, is_light)
    elif call.op in _COPIES_FOR_VIEWS and is_followed(tensors[0]):
        link = link_of(tensors[0])
        inputs = [link.node, *map(detached, inputs[1:])]
    nodes = _nodes(call, inputs, bool(link), numbers, is_light)
    if target is not None:
        write(target, nodes[0], builds_on_old=target is tensors[0])
        return [target]
    results = [wrap(node) for node in nodes]
    if link:
        follow(tensors[0], link, results)
    return results


def record_own(call: Call, *tensors: torch.Tensor) -> StandIn:
    """For an op of acc's own, from wherever the script could call one of PyTorch's."""
    with SESSION.engine.lock, without_overrides():
        result: StandIn = below_autograd(Taping.ACC, record_call, (call, tensors), {})[0]
    return result


def record_taped(
    formula: Formula,
    tensors: Sequence[torch.Tensor],
    numbers: tuple[Any, ...],
    target: StandIn | None = None,
    is_light: bool = False,
) -> list[StandIn]:
    """For an op that gets its node on PyTorch's tape at once."""
    links, inputs = [], []
    for x, (_, wants) in zip(tensors, formula.signature, strict=True):
        links.append(link := link_of(x) if wants else None)
        inputs.append(link.node if link else detached(node_of(x)))
    nodes = _nodes(formula.call, inputs, True, numbers, is_light)
    if formula.call.several:
        for index, node in enumerate(nodes):
            node.differentiable = index in formula.differentiable
    base: Any = None if target is None else target._base
    results = [target] if target is not None and base is None else [wrap(node) for node in nodes]
    attach(formula, tensors, links, nodes, results)
    if target is None or base is None:
        return results
    base.copy_(with_part(base, target.cell.path_from(base.cell) or [], results[0]))
    return [target]


def _nodes(
    call: Call, inputs: list[Node], differentiable: bool, numbers: tuple[Any, ...], is_light: bool
) -> list[Node]:
    nodes = apply(call, tuple(inputs), differentiable, numbers)
    if is_light:
        whole = nodes[0].inputs[0] if call.several else nodes[0]
        whole.light = all(x.meta.count <= SMALL for x in (*inputs, *nodes))
    return nodes


def _as_it_was_read(tensor: Any) -> Node:
    """A backward pass computes it again, maybe with other rounding, and a formula may compare it
    with what the host has made of it, as those of `median` and `amax` do."""
    root = tensor.cell.root.node if isinstance(tensor, StandIn) else None
    was_read = root and root.differentiable and root.host is not None
    return given(tensor.copied()) if was_read else node_of(tensor)


def _can_tape_write(target: Any) -> bool:
    if (base := target._base) is None:
        return not (target.is_leaf and shows_gradient(target))
    if not is_plain_view(target) or any(x.is_leaf and requires_grad(x) for x in (base, target)):
        return False
    path = target.cell.path_from(base.cell)
    return bool(path and is_invertible(base.cell, path)) and not has_watched_view(target)


def _role(tensor: StandIn) -> Role:
    return tensor.cell.root.role


def _is_at_hand(tensor: torch.Tensor) -> bool:
    if not isinstance(tensor, StandIn):
        return True
    root = tensor.cell.root.node
    if root.remote is None:
        return root.host is not None and (
            tensor.cell.meta.count <= SMALL or any(root.host.stride())
        )
    return tensor.cell.meta.count <= SMALL


def _is_resident(target: torch.Tensor | None) -> bool:
    """Whether it belongs on the ranks, so that changing it here would cost two transfers."""
    if not isinstance(target, StandIn):
        return False
    return _role(target) is not Role.VALUE and target.cell.root.node.remote is not None
