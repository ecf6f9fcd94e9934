"""Turns the script's own tensors into stand-ins, and back."""

import functools
import gc
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.utils.data import Dataset

from acc.script.graph.nodes import Role, given, kept
from acc.script.host.files import slice_of
from acc.script.native import wrap, wrap_cell
from acc.script.session import SESSION, Taping
from acc.script.tensor.dispatch import by_pytorch, without_overrides
from acc.script.tensor.eviction import evict_all, is_leaf, is_on_device
from acc.script.tensor.memory import HostMemory, is_visible_outside, sharers
from acc.script.tensor.standin import StandIn, become

ORDINARY = (torch.Tensor, torch.nn.Parameter)

_DEEPEST_DATA = 6


def is_alone(real: torch.Tensor) -> bool:
    """Whether nothing else uses its memory."""
    return not sharers(real) and not is_visible_outside(real)


def is_writable_view(view: torch.Tensor) -> bool:
    """PyTorch refuses to tape a write to one that a Function, `split` or `no_grad` has made."""
    autograd: Any = torch._C._autograd
    return bool(autograd._get_creation_meta(view) == autograd.CreationMeta.DEFAULT)


def _holders(real: Any) -> int:
    """The script counts as one. Views, and autograd's nodes, are others."""
    return int(real._use_count())


def _is_dense(real: torch.Tensor) -> bool:
    return real.stride() == torch.empty_like(real, device="meta").stride()


def can_adopt(tensor: Any) -> bool:
    """Any other stays with the script, and its elements travel with each op that reads them."""
    if type(tensor) not in ORDINARY or tensor.layout is not torch.strided:
        return False
    is_special = tensor.is_meta or tensor.is_nested or tensor.is_quantized or tensor.is_complex()
    return not is_special and torch._C._has_storage(tensor) and is_leaf(tensor)


def adopt(tensors: Iterable[torch.Tensor], role: Role) -> None:
    """Makes each a stand-in. What else uses its memory becomes a view of it, or is kept in step."""
    with SESSION.engine.lock, without_overrides(), torch.inference_mode(False):
        fresh = list({id(x): x for x in tensors if can_adopt(x)}.values())
        if any(map(is_on_device, fresh)):  # An extension's C++ may have made it.
            evict_all()
        shared = {x.untyped_storage()._cdata for x in fresh if sharers(x) > 0}
        users = _find_users(shared) if shared else {}
        for real in fresh:
            if not isinstance(real, StandIn):  # It may have become a view of an earlier one.
                _adopt(real, role, users.get(real.untyped_storage()._cdata, [real]))


def adopt_for_writing(target: torch.Tensor) -> None:
    """Only if nothing else knows its memory: PyTorch's books on it would be left behind."""
    with SESSION.engine.lock, torch.inference_mode(False):
        base = target if target._base is None else target._base
        views = [] if base is target else [target]
        if not can_adopt(base) or is_on_device(base) or not base.untyped_storage().resizable():
            return
        SESSION.deferred.catch_up()  # So that the ops that have saved it count as its holders.
        is_unknown = sharers(base) == _holders(base) - 1 == len(views) and not base.is_shared()
        if is_unknown and all(is_writable_view(x) and _way_to(x, base) for x in views):
            is_parameter = isinstance(base, torch.nn.Parameter)
            _adopt(base, Role.PARAMETER if is_parameter else Role.VALUE, views)


def _adopt(real: torch.Tensor, role: Role, users: list[torch.Tensor]) -> None:
    SESSION.deferred.catch_up()  # A deferred op may have saved it.
    # Memory that cannot be resized is a file's or an array's, which must not be freed.
    is_own = real.untyped_storage().resizable() or SESSION.scratch.holds(real)
    is_trained = real.requires_grad
    views = [x for x in users if x is not real and _overlap(x, real)]
    ways = [
        (view, way, passes_gradients)
        for view in (views if is_own else ())
        if (way := _way_to(view, real))
        if (passes_gradients := _passes_gradients(view, real)) or is_leaf(view)
    ]
    has_graph = _holders(real) > 1 + sum(x._base is real for x, _, _ in ways)
    is_seen = (sharers(real) > len(ways) if is_own else bool(views)) or has_graph
    is_seen = is_seen or is_visible_outside(real)
    data = real.detach()
    is_safe = not is_seen and _is_dense(data) and (is_own or slice_of(data))
    old: Any = wrap(given(data if is_safe else kept(data.clone(), role), role), role)
    old.cell.memory = HostMemory(data) if is_seen else None
    become(real, old)
    for view, way, passes_gradients in ways:
        operand = real if passes_gradients else real.detach()
        with torch.enable_grad():
            become(view, by_pytorch(Taping.FOLLOWED, way, (operand,), {}))
    if is_trained and has_graph:
        old.register_post_accumulate_grad_hook(functools.partial(_pass_on, weakref.ref(real)))
    assert isinstance(real, StandIn)
    real.take_role(role)
    if is_trained and (gradient := real.grad) is not None and role is Role.PARAMETER:
        real.grad = None
        adopt([gradient], Role.VALUE)
        real.grad = gradient


def _pass_on(reference: Callable[[], torch.Tensor | None], old: torch.Tensor) -> None:
    """From a graph that PyTorch recorded before the tensor became a stand-in."""
    gradient, old.grad = old.grad, None
    if (tensor := reference()) is not None and tensor.requires_grad:
        tensor.backward(gradient)


def _passes_gradients(view: torch.Tensor, base: torch.Tensor) -> bool:
    return view._base is base and (view.grad_fn is not None or not base.requires_grad)


def adopt_as(tensors: Iterable[Any], role: Role) -> None:
    """Also gives the role to those that are stand-ins already."""
    tensors = [x for x in tensors if type(x) is not StandIn or x.cell.role is not role]
    if any(not isinstance(x, StandIn) for x in tensors):
        adopt(tensors, role)
    for x in tensors:
        if isinstance(x, StandIn):
            x.take_role(role)


def sharing_memory_with(real: torch.Tensor) -> StandIn:
    """For `data = real`."""
    data = real.detach()
    cell = wrap(given(data.cpu().clone())).cell
    if data.is_cpu:
        cell.memory = HostMemory(data)
    return wrap_cell(cell)


def _find_users(storages: set[int]) -> dict[int, list[torch.Tensor]]:
    users: dict[int, list[torch.Tensor]] = {}
    for x in gc.get_objects():
        has_storage = type(x) in ORDINARY and torch._C._has_storage(x)
        if has_storage and (storage := x.untyped_storage()._cdata) in storages:
            users.setdefault(storage, []).append(x)
    return users


def _span(real: torch.Tensor) -> tuple[int, int]:
    last = sum((size - 1) * stride for size, stride in zip(real.shape, real.stride(), strict=True))
    return real.data_ptr(), real.data_ptr() + (last + 1) * real.itemsize


def _overlap(first: torch.Tensor, second: torch.Tensor) -> bool:
    if isinstance(first, StandIn) or not first.numel():
        return False
    return _span(first)[0] < _span(second)[1] and _span(second)[0] < _span(first)[1]


def _geometry(real: torch.Tensor) -> Any:
    strides = [stride for size, stride in zip(real.shape, real.stride(), strict=True) if size > 1]
    return real.dtype, real.shape, strides, real.data_ptr()


def _way_to(view: torch.Tensor, base: torch.Tensor) -> Callable[[Any], Any] | None:
    """The indexing that makes `view` of `base`, if it is of an ordinary kind."""
    shape, first = view.shape, int(view.storage_offset() - base.storage_offset())
    steps = {stride: size for size, stride in zip(shape, view.stride(), strict=True) if size > 1}
    index: list[Any] = [0] * base.dim()
    places, rest = {}, first
    for dim in sorted(range(base.dim()), key=base.stride, reverse=True):
        if base.size(dim) > 1 and (unit := base.stride(dim)):
            index[dim], rest = divmod(rest, unit)
            for stride, size in steps.items():
                if stride % unit == 0 and unit <= stride < unit * base.size(dim):
                    index[dim] = slice(
                        index[dim], index[dim] + size * stride // unit, stride // unit
                    )
                    places[stride] = dim
                    break
    order = [sorted(places.values()).index(places[stride]) for stride in steps if stride in places]
    ways: list[Callable[[Any], Any]] = [
        lambda x: x.view(shape),
        lambda x: x[tuple(index)].permute(order).view(shape),
        lambda x: x.view(-1)[first : first + shape.numel()].view(shape),
    ]
    if _is_dense(base) and _span(base)[0] <= _span(view)[0] and _span(view)[1] <= _span(base)[1]:
        strides = view.stride()
        ways.append(lambda x: x.as_strided(shape, strides, x.storage_offset() + first))
    for way in ways:
        try:
            if _geometry(way(base.detach())) == _geometry(view):
                return way
        except (RuntimeError, IndexError):
            continue
    return None


def release_data(dataset: Any) -> None:
    """What a model has computed becomes ordinary in a data set, which other processes may read."""
    level, found = [dataset], []
    for _ in range(_DEEPEST_DATA):
        found += [x for x in level if issubclass(type(x), StandIn) and not x.requires_grad]
        holders = [x for x in level if isinstance(x, Dataset | dict | list | tuple)]
        level = gc.get_referents(*holders)
    release([x for x in {id(x): x for x in found}.values() if x.cell.root.role is Role.VALUE])


def release_all() -> None:
    release([x for x in gc.get_objects() if issubclass(type(x), StandIn) and hasattr(x, "cell")])


def release(standins: list[StandIn]) -> None:
    """Makes them ordinary tensors again. Those that shared memory still do."""
    SESSION.deferred.catch_up()
    with without_overrides(), torch.inference_mode(False):
        lost = [x for x in standins if x.cell.root.node.pending and not x.cell.root.node.call]
        for standin in lost:
            become(standin, torch.full(standin.shape, torch.nan))  # An error has lost its value.
        standins = [x for x in standins if isinstance(x, StandIn)]
        for standin, real in [(x, x.lent().data) for x in standins]:
            if not standin.retains_grad:  # A hook points to it, which forbids a swap.
                become(standin, real)
