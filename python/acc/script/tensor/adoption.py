"""Turns the script's own tensors into stand-ins, and back."""

import gc
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.utils.data import Dataset

from acc.script.graph.nodes import Role, given
from acc.script.messages import refusal, tell, where
from acc.script.session import SESSION
from acc.script.tensor.eviction import evict_all, is_on_device
from acc.script.tensor.standin import StandIn, become, wrap

ORDINARY = (torch.Tensor, torch.nn.Parameter)

_DEEPEST_DATA = 6
NO_HOOKS = "change the .grad of the parameters after backward() instead"


def sharers(real: torch.Tensor) -> int:
    """How many other tensors use its memory."""
    return int(torch._C._storage_Use_Count(real.untyped_storage()._cdata)) - 2


def _is_dense(real: torch.Tensor) -> bool:
    return real.stride() == torch.empty_like(real, device="meta").stride()


def adopt(tensors: Iterable[torch.Tensor], role: Role, with_views: bool = True) -> None:
    """Makes each a stand-in. Whatever else views its memory becomes a view of that."""
    with torch._C.DisableTorchFunction(), torch.inference_mode(False):
        fresh = list({id(x): x for x in tensors if type(x) in ORDINARY and not x.is_meta}.values())
        for real in fresh:
            _check_adoptable(real)
        if any(map(is_on_device, fresh)):  # An extension's C++ may have made it.
            evict_all()
        shared = {x.untyped_storage()._cdata for x in fresh if with_views and sharers(x) > 0}
        users = _find_users(shared) if shared else {}
        for real in fresh:
            if isinstance(real, StandIn):  # As a view of an earlier one.
                continue
            others = users.get(real.untyped_storage()._cdata, [])
            is_safe = with_views and not others and real.untyped_storage().resizable()
            data = real.detach() if is_safe and _is_dense(real) else real.detach().clone()
            views = [x for x in others if x is not real and _overlap(x, real)]
            found = [(x, _way_to(x, real), _passes_gradients(x, real)) for x in views]
            _replace(real, wrap(given(data, role), role))
            for view, way, passes_gradients in found:
                if way:
                    with torch._C._AutoDispatchBelowADInplaceOrView():
                        _replace(view, way(real if passes_gradients else real.detach()))
                else:
                    tell(f"{where()}: a tensor that shares memory with one that has moved to the "
                         "devices no longer follows it", "warning")  # fmt: skip


def _passes_gradients(view: torch.Tensor, base: torch.Tensor) -> bool:
    return view._base is base and (view.grad_fn is not None or not base.requires_grad)


def adopt_as(tensors: Iterable[Any], role: Role) -> None:
    """Also gives the role to those that are stand-ins already."""
    tensors = list(tensors)
    if any(type(x) is not StandIn for x in tensors):
        adopt(tensors, role)
    for x in tensors:
        if type(x) is StandIn:
            x.take_role(role)


def _check_adoptable(real: torch.Tensor) -> None:
    if real.grad_fn is not None:
        raise refusal(
            "PyTorch has recorded the gradient of this tensor, which acc cannot continue",
            "compute it in the main thread, without TorchScript, and after acc.enable()",
        )
    if real._backward_hooks or real._post_accumulate_grad_hooks:
        raise refusal("a tensor has a gradient hook, which acc cannot run", NO_HOOKS)
    if real.layout != torch.strided or real.is_complex():
        raise refusal("acc trains only dense tensors of real numbers", "store it as one")


def _replace(real: torch.Tensor, standin: StandIn) -> None:
    is_trained, gradient = real.requires_grad and real.is_leaf, real.grad if real.is_leaf else None
    become(real, standin)
    if is_trained:
        real.requires_grad = True
    if gradient is not None:
        real.grad = gradient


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
        found += [x for x in level if type(x) is StandIn and not x.requires_grad]
        holders = [x for x in level if isinstance(x, Dataset | dict | list | tuple)]
        level = gc.get_referents(*holders)
    release([x for x in {id(x): x for x in found}.values() if x.cell.root.role is Role.VALUE])


def release_all() -> None:
    release([x for x in gc.get_objects() if type(x) is StandIn and "cell" in vars(x)])


def release(standins: list[StandIn]) -> None:
    """Makes them ordinary tensors again. Those that shared memory still do."""
    with torch._C.DisableTorchFunction():
        lost = [x for x in standins if x.cell.root.node.pending and not x.cell.root.node.call]
        for standin in lost:
            become(standin, torch.full(standin.shape, torch.nan))  # An error has lost its value.
        standins = [x for x in standins if type(x) is StandIn]
        for standin in standins:
            SESSION.engine.compute(standin.cell)
        roots = {root: root.laid_out() for root in {standin.cell.root for standin in standins}}
        reals = []
        for standin in standins:
            real = standin.cell.on_host(roots[standin.cell.root]).data
            reals.append((real.requires_grad_(standin.cell.is_trained), standin.grad))
        for standin, (real, _) in zip(standins, reals, strict=True):
            become(standin, real)
        for tensor, (_, gradient) in zip(standins, reals, strict=True):
            if gradient is not None:
                tensor.grad = gradient
