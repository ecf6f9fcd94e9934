"""Takes each ATen op that meets a stand-in, and records it or does it on the host."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch._decomp import core_aten_decompositions, decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode

from acc.capture.graph import ModelError
from acc.capture.views import View
from acc.script.execution.engine import SMALL
from acc.script.graph.calls import Invocation, Kind, Operator, operator_of
from acc.script.graph.nodes import (
    DETACH,
    SET_DATA,
    Call,
    Node,
    Role,
    apply,
    detached,
    fill_in,
    given,
)
from acc.script.messages import refusal, tell, where
from acc.script.session import SESSION
from acc.script.tensor.cells import Cell
from acc.script.tensor.standin import StandIn, wrap, wrap_cell

REWRITES: dict[str, Callable[[Operator, dict[str, Any]], Any]] = {}
"""By name, the ops that need more than recording. A rule may decline with NotImplemented."""

_PICKS = {"chunk", "narrow", "select", "slice", "split", "split_with_sizes", "unbind"}
_WITHOUT_GRADIENT = frozenset(["bernoulli", "histc", "normal", "poisson"])


def record(overload: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    with SESSION.engine.lock:
        operator = operator_of(overload)
        if rewrite := REWRITES.get(operator.name):
            result = rewrite(operator, operator.bind(args, kwargs))
            if result is not NotImplemented:
                return result
        return record_as_it_is(Invocation(operator, args, kwargs))


def record_as_it_is(invocation: Invocation) -> Any:
    operator = invocation.operator
    if not operator.is_imported:
        return _do_otherwise(invocation)
    if operator.kind is Kind.VIEW and type(invocation.tensors[0]) is StandIn:
        if not (call := invocation.call()):
            return invocation.tensors[0]
        if call.is_view:
            return _view(invocation.tensors[0], call)
    target = None
    if operator.written:
        target = invocation.kwargs["out"] if operator.written == ["out"] else invocation.args[0]
    is_bookkeeping = not SESSION.engine.depth and not needs_gradient(invocation.tensors)
    # It keeps its history, so that a second backward pass through it fails as in PyTorch.
    is_after_backward = is_bookkeeping and _has_history(invocation.tensors)
    stays_here = is_bookkeeping and not is_after_backward and not _is_resident(target)
    if stays_here and all(map(_is_at_hand, invocation.tensors)):
        return run_on_host(invocation)
    if target is not None and (type(target) is not StandIn or not target.meta.count):
        return _do_otherwise(invocation)
    if not (call := invocation.call()):
        return invocation.tensors[0]

    tracks = torch.is_grad_enabled()
    inputs = tuple([node_of(x, tracks) for x in invocation.tensors])
    numbers = (int(torch.randint(2**62, ())),) if call.draws else tuple(invocation.numbers)
    nodes = apply(call, inputs, tracks and any(x.differentiable for x in inputs), numbers)
    for node in nodes if is_after_backward else ():
        node.spent = True
    if is_bookkeeping and not call.draws and (target is None or _role(target) is Role.VALUE):
        whole = nodes[0].inputs[0] if call.several else nodes[0]
        whole.light = all(x.meta.count <= SMALL for x in (*inputs, *nodes))
    if target is not None:
        assign(target.cell, nodes[0], builds_on_old=operator.written == ["self"])
        return target
    return [wrap(node) for node in nodes] if call.several else wrap(nodes[0])


def needs_gradient(tensors: Sequence[torch.Tensor]) -> bool:
    """What a backward pass has used up, as a loss that is added to a total, needs none."""
    if torch.is_grad_enabled():
        for x in tensors:
            if type(x) is not StandIn:
                if x.requires_grad:
                    return True
            elif x.cell.tracked().differentiable and not x.cell.is_spent:
                return True
    return False


def _has_history(tensors: Sequence[torch.Tensor]) -> bool:
    standins = (x for x in tensors if type(x) is StandIn)
    return torch.is_grad_enabled() and any(x.cell.current().differentiable for x in standins)


def node_of(tensor: torch.Tensor, tracks: bool = False) -> Node:
    if type(tensor) is StandIn:
        return tensor.cell.tracked() if tracks else tensor.cell.current()
    if tracks and tensor.requires_grad:
        raise refusal(
            "a tensor that requires a gradient is used where acc cannot take it over",
            "run this part as ordinary Python, without TorchScript",
        )
    return snapshot(tensor)


def snapshot(real: torch.Tensor) -> Node:
    """The script may change its tensor before the op runs. Equal uses share one copy."""
    if real.layout is not torch.strided:
        tell("sparse tensors are sent to the ranks as dense ones")
        return given(real.detach().cpu().to_dense())
    if real.is_complex():
        raise refusal("the ranks have no complex numbers", "use pairs of real ones")
    real = real.detach().cpu()
    key = real.data_ptr(), *real.shape, *real.stride()
    known = SESSION.engine.snapshots.get(key)
    if not known or known.meta.dtype != real.dtype or not torch.equal(known.value(), real):
        known = SESSION.engine.snapshots[key] = given(real.clone())
    return known


def assign(cell: Cell, node: Node, builds_on_old: bool = False) -> None:
    """Gives a tensor, and whatever shares its memory, new elements."""
    tracks = torch.is_grad_enabled()
    if tracks and cell.is_trained:
        raise RuntimeError(
            "a leaf Variable that requires grad is being used in an in-place operation."
        )
    if cell.base:
        with torch.set_grad_enabled(tracks and cell.tracks):
            whole = node if cell.view is DETACH else _written_through(cell, node)
            return assign(cell.base, whole, builds_on_old and cell.view is DETACH)
    old = cell.node
    if old.differentiable and not tracks and not old.spent:
        node = Node(SET_DATA, (old, detached(node)), old.meta, differentiable=True)
    elif not tracks:
        node = detached(node)
    if node.pending:
        SESSION.engine.track(cell, old)
        if builds_on_old:
            node.replaces = old.replaces if old.pending else old
    elif node.remote is None and cell.role is not Role.VALUE:
        node.role = cell.role
    node.name = old.name or node.name
    cell.node, cell.copy = node, None


def _written_through(cell: Cell, part: Node) -> Node:
    def emit(op: str, arguments: dict[str, Any], count: int = 1) -> Any:
        result = getattr(torch.ops.aten, op.removeprefix("aten."))(**arguments)
        return list(result) if isinstance(result, list | tuple) else [result]

    assert cell.base
    others = {name: value for name, value in cell.view.arguments.items() if name != "self"}
    op = cell.view.op
    if op == "narrow":
        dim, start = others["dim"], others["start"]
        start += cell.base.meta.shape[dim] if start < 0 else 0
        op, others = "slice", {"dim": dim, "start": start, "end": start + others["length"]}
    view = View(op, others, cell.index, len(cell.view.results))
    tracks = torch.is_grad_enabled()
    base: Any = wrap(cell.base.tracked() if tracks else cell.base.current())
    try:
        with torch._C._AutoDispatchBelowADInplaceOrView():
            whole: Any = view.write(emit, base, cast(Any, wrap(part)))
    except ModelError as error:
        raise refusal(*str(error).split("; ")) from None
    return node_of(whole, tracks)


def _view(base: StandIn, call: Call) -> Any:
    tracks = torch.is_grad_enabled()
    source = base.cell.tracked() if tracks else base.cell.current()
    root = base.cell.root
    # Rows of a data set that a model has made. As data, they need no function for each position.
    is_data = not SESSION.engine.depth and call.op in _PICKS and call.arguments["dim"] == 0
    is_data = (
        is_data and root.role is Role.VALUE and not (root.node.pending or source.differentiable)
    )
    views = []
    for index, node in enumerate(apply(call, (source,), tracks and source.differentiable)):
        cell = Cell(node)
        cell.become_view(base.cell, call, index, source, tracks)
        if is_data:
            node.host = cell.on_host()
        views.append(wrap_cell(cell, node.meta))
    return views if call.several else views[0]


def _role(tensor: StandIn) -> Role:
    return tensor.cell.root.role


def _is_at_hand(tensor: torch.Tensor) -> bool:
    if type(tensor) is not StandIn:
        return True
    root = tensor.cell.root.node
    if root.remote is None:
        return root.host is not None and (tensor.meta.count <= SMALL or any(root.host.stride()))
    return tensor.meta.count <= SMALL


def _is_resident(target: torch.Tensor | None) -> bool:
    """Whether it belongs on the ranks, so that changing it here would cost two transfers."""
    if type(target) is not StandIn:
        return False
    return _role(target) is not Role.VALUE and target.cell.root.node.remote is not None


class _MakingStandIns(TorchDispatchMode):
    """PyTorch's C++ may make a tensor and then fill it from stand-ins, as pad_sequence does."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        is_blank = func._schema.name in ("aten::empty", "aten::full", "aten::ones", "aten::zeros")
        return wrap(given(result)) if is_blank else result


def _do_otherwise(invocation: Invocation) -> Any:
    """For what the ranks have no op for."""
    operator, args, kwargs = invocation.operator, invocation.args, invocation.kwargs
    overload = operator.overload
    if operator.name.startswith("_foreach_"):
        return _one_by_one(invocation)
    if operator.is_composite and not operator.is_imported:
        makes = (
            _MakingStandIns() if needs_gradient(invocation.tensors) else contextlib.nullcontext()
        )
        with torch._C._AutoDispatchBelowADInplaceOrView(), makes:
            return overload._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
    gives_floats = operator.gives_tensors and operator.name not in _WITHOUT_GRADIENT
    if not gives_floats or not needs_gradient(invocation.tensors):
        if (
            SESSION.engine.depth
            and gives_floats
            and not operator.is_random
            and not operator.is_imported
        ):
            tell(f"{where()}: the script's own process runs {operator.name}, which the ranks lack",
                 topic=operator.name)  # fmt: skip
        return run_on_host(invocation)
    if not operator.is_imported and (rule := _decompositions().get(overload)):
        with torch._C._AutoDispatchBelowADInplaceOrView():
            if (result := rule(*args, **kwargs)) is not NotImplemented:
                return result
    if not operator.written:
        result = run_on_host(invocation)
        results = result if isinstance(result, list | tuple) else [result]
        if not any(x.is_floating_point() or x.is_complex() for x in results):
            return result
    raise refusal(
        f"acc has no gradient for {overload} here",
        "write it with the ops of docs/ops.md, or detach its operands if it needs no gradient",
    )


@functools.cache
def _decompositions() -> dict[Any, Any]:
    """PyTorch's definitions in simpler ATen ops. Its others lead to ops that acc lacks."""
    own = {op: rule for op, rule in decomposition_table.items() if "_decomp" in rule.__module__}
    return own | dict(core_aten_decompositions().items())


def _one_by_one(invocation: Invocation) -> Any:
    name = invocation.operator.overload._schema.name.removeprefix("aten::_foreach_")
    each = getattr(
        torch.Tensor, {"minimum_": "clamp_max_", "maximum_": "clamp_min_"}.get(name, name)
    )
    results = []
    for index in range(len(invocation.args[0])):
        args = [x[index] if isinstance(x, list | tuple) else x for x in invocation.args]
        kwargs = {key: value for key, value in invocation.kwargs.items() if value is not None}
        if name.startswith("addc") and len(args) > 3:
            scalar = args.pop()
            is_listed = isinstance(scalar, torch.Tensor) and scalar.dim()
            kwargs["value"] = scalar[index].item() if is_listed else scalar
        with torch._C._AutoDispatchBelowADInplaceOrView():
            results.append(each(*args, **kwargs))
    return None if invocation.operator.written else results


def run_on_host(invocation: Invocation) -> Any:
    """Reads the operands, and lets PyTorch do it. New tensors are ordinary ones."""
    operator, tensors = invocation.operator, invocation.tensors
    args, kwargs = invocation.templates()
    bound = operator.bind(args, kwargs)
    indices = range(len(tensors))
    written = torch.utils._pytree.tree_leaves(
        fill_in([bound[name] for name in operator.written], indices, ())
    )
    copies = operator.kind is Kind.VIEW
    reals = [
        x if type(x) is not StandIn else x.copied() if copies or index in written else x.read()
        for index, x in enumerate(tensors)
    ]
    with torch.no_grad():
        result = operator.overload(
            *fill_in(args, reals, invocation.numbers), **fill_in(kwargs, reals, invocation.numbers)
        )
    for index in written:
        if type(target := tensors[index]) is StandIn:
            if reals[index].shape != target.meta.shape:
                target.data = reals[index]
            else:
                assign(target.cell, given(reals[index]))
    originals = {id(real): tensor for real, tensor in zip(reals, tensors, strict=True)}
    if copies:
        return result
    if isinstance(result, tuple):
        return tuple(originals.get(id(part), part) for part in result)
    return originals.get(id(result), result)
