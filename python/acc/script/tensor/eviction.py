"""Moves the tensors that are already on a device to the host, for all who hold them."""

import gc
from typing import Any

import torch

_NO_HISTORY = "this tensor was computed on a device before acc.enable(); compute it again"


def is_on_device(tensor: torch.Tensor) -> bool:
    return not (tensor.is_cpu or tensor.is_meta)


def evict_all() -> None:
    """All at once, so that no op has to look at its operands, and the ranks find the GPU free."""
    with torch._C.DisableTorchFunction(), torch.inference_mode(False), torch.enable_grad():
        _evict_all()
    torch.cuda.empty_cache()


def _evict_all() -> None:
    for module in _instances(torch.jit.ScriptModule):
        if any(map(is_on_device, (*module.parameters(), *module.buffers()))):
            module.cpu()  # C++ holds its weights.
    # A subclass with its own dispatch keeps its elements in other tensors.
    plain = torch.Tensor.__torch_dispatch__
    tensors = [x for x in _instances(torch.Tensor) if type(x).__torch_dispatch__ is plain]
    storages: dict[int, torch.UntypedStorage] = {}
    bases = [(x, x._base) for x in tensors if is_on_device(x)]
    for tensor, base in bases:
        _evict(tensor, base, storages)


def _instances(kind: type) -> list[Any]:
    return [x for x in gc.get_objects() if issubclass(type(x), kind)]


def _evict(
    tensor: torch.Tensor, base: torch.Tensor | None, storages: dict[int, torch.UntypedStorage]
) -> None:
    if not is_on_device(tensor):
        return
    if tensor.retains_grad:  # A hook points to it, which forbids a swap.
        tensor.data = _host_copy(tensor.detach(), storages)
        return
    was_leaf = is_leaf(tensor)
    gradient = tensor.grad if was_leaf else None
    if not was_leaf and base is not None and _is_plain(tensor) and base.dtype == tensor.dtype:
        _evict(base, None, storages)
        moved = base.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
    else:
        moved = _host_copy(tensor.detach(), storages).requires_grad_(tensor.requires_grad)
        if not was_leaf:  # Its graph would keep the weights on the device.
            moved = torch._C._functions.DelayedError(_NO_HISTORY, 1)(moved)
    torch._C._swap_tensor_impl(tensor, moved)
    if gradient is not None:
        _evict(gradient, None, storages)
        tensor.grad = gradient


def is_leaf(tensor: torch.Tensor) -> bool:
    try:
        return tensor.is_leaf
    except RuntimeError:  # For some views of a weight, once an optimizer has changed it.
        return False


def _is_plain(tensor: torch.Tensor) -> bool:
    """Whether its storage and its strides say all about its elements."""
    is_special = tensor.is_quantized or tensor.is_nested or tensor.is_conj() or tensor.is_neg()
    return tensor.layout is torch.strided and not is_special and tensor.data_ptr() != 0


def _host_copy(tensor: torch.Tensor, storages: dict[int, torch.UntypedStorage]) -> torch.Tensor:
    """Those that shared memory still do."""
    if not _is_plain(tensor):
        return tensor.cpu()
    storage = tensor.untyped_storage()
    if storage._cdata not in storages:
        storages[storage._cdata] = torch.UntypedStorage(storage.nbytes(), device="cpu")
        storages[storage._cdata].copy_(storage)
    empty = torch.empty(0, dtype=tensor.dtype, device="cpu")
    place = tensor.storage_offset(), tensor.shape, tensor.stride()
    return empty.set_(storages[storage._cdata], *place)
