"""The places in PyTorch that acc takes over while it is enabled."""

import ctypes
import gc
import inspect
import os
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.utils.checkpoint
from torch.nn.utils import clip_grad
from torch.overrides import _get_current_function_mode_stack
from torch.utils._device import DeviceContext

from acc.script.autograd import backward
from acc.script.integrations import models, optimizers, placement, profiler, tripwires
from acc.script.integrations.interception import Watch
from acc.script.integrations.patching import Patches
from acc.script.integrations.placement import host_for
from acc.script.session import SESSION
from acc.script.tensor.adoption import release_data
from acc.script.tensor.dispatch import without_overrides
from acc.script.tensor.memory import note_array
from acc.script.tensor.standin import StandIn, ordinary_class, swap

_OBJECTS_OF_A_STEP = 50_000


def _optimizer_classes(base: type = torch.optim.Optimizer) -> set[type]:
    return {base}.union(*map(_optimizer_classes, base.__subclasses__()))


def _patch_optimizers(patches: Patches) -> None:
    patches.wrap(sys.modules["torch.optim.sgd"], "sgd", optimizers.sgd)
    patches.wrap(sys.modules["torch.optim.adam"], "adam", optimizers.adam)
    patches.wrap(torch.optim.Adam, "_init_group", optimizers.gather_state)
    for owner, prefix in ((clip_grad, "_"), (torch.nn.utils, "")):
        patches.wrap(owner, f"{prefix}get_total_norm", optimizers.total_norm)
        patches.wrap(owner, f"{prefix}clip_grads_with_norm_", optimizers.clip_with_norm)

    def on_first_use(original: Callable[..., None], optimizer: Any) -> None:
        original(optimizer)
        if (kind := type(optimizer)) not in wrapped:
            wrapped.add(kind)
            patches.wrap(kind, "step", optimizers.step)

    wrapped = {x for x in _optimizer_classes() if getattr(vars(x).get("step"), "hooked", False)}
    for kind in wrapped:
        patches.wrap(kind, "step", optimizers.step)
    patches.wrap(torch.optim.Optimizer, "_patch_step_function", on_first_use)


def _compile(model: Any = None, **options: Any) -> Any:
    """A module still gets PyTorch's wrapper, which shows in the names of its weights."""
    if model is None:
        return _compile
    return torch._dynamo.disable(model) if isinstance(model, torch.nn.Module) else model


def _has_accelerator() -> bool:
    """Without one, PyTorch turns off what is asked of "cuda", and so does acc."""
    return SESSION.engine.runner.machine.target != "cpu" or torch.cuda.is_available()


def _autocast(
    original: Any,
    self: Any,
    device_type: str,
    dtype: Any = None,
    enabled: bool = True,
    cache_enabled: bool | None = None,
) -> None:
    if device_type == "xla" or (device_type == "cuda" and _has_accelerator()):
        device_type, dtype = "cpu", dtype or torch.get_autocast_dtype(device_type)
    is_overridden = SESSION.engine.runner.settings.values.get("--mixed-precision") == "no"
    # A cached cast would count as a tensor that the script holds, and be computed and kept.
    original(self, device_type, dtype, enabled and not is_overridden, False)
    self._acc_wants_float32 = not enabled


def _enter_autocast(original: Any, self: Any) -> Any:
    self._acc_before = SESSION.thread.wants_float32
    SESSION.thread.wants_float32 = getattr(self, "_acc_wants_float32", False)
    return original(self)


def _exit_autocast(original: Any, self: Any, *error: Any) -> Any:
    SESSION.thread.wants_float32 = getattr(self, "_acc_before", False)
    return original(self, *error)


def _scaler(original: Any, self: Any, device: str = "cuda", *args: Any, **kwargs: Any) -> None:
    original(self, "cpu" if _has_accelerator() else device, *args, **kwargs)
    if self.is_enabled():
        SESSION.scalers.add(self)


def _parse_to(original: Any, *args: Any, **kwargs: Any) -> Any:
    if args:
        args = (host_for(args[0]), *args[1:])
    if "device" in kwargs:
        kwargs["device"] = host_for(kwargs["device"])
    return original(*args, **kwargs)


def _restore(original: Any, storage: Any, location: str) -> Any:
    restored = original(storage, str(host_for(location)))
    is_whole = type(restored) is torch.UntypedStorage and restored.device.type == "cpu"
    return SESSION.scratch.kept_storage(restored) if is_whole else restored


def _storage_to(original: Any, storage: Any, device: torch.device, non_blocking: bool) -> Any:
    return original(storage, host_for(device), non_blocking)


def _patch_placement(patches: Patches) -> None:
    patches.set(SESSION, "is_patched", True)
    patches.wrap(threading.Thread, "_bootstrap_inner", placement.run_thread)
    for method in placement.METHODS | placement.IDLE_METHODS:
        patches.set(torch.Tensor, method.__name__, placement.PlacingMethod(method))
    patches.set(torch, "Generator", placement.Generator)
    patches.wrap(torch._C._nn, "_parse_to", _parse_to)
    patches.wrap(torch.serialization, "default_restore_location", _restore)
    patches.wrap(torch.storage, "_to", _storage_to)
    patches.wrap(DeviceContext, "__init__", lambda init, self, device: init(self, host_for(device)))
    for mode in _get_current_function_mode_stack():
        if isinstance(mode, DeviceContext) and mode.device.type == "cuda":
            patches.set(mode, "device", placement.HOST)
    for name, kind in list(vars(torch.cuda).items()):
        if isinstance(kind, type(torch.FloatTensor)):
            patches.set(torch.cuda, name, getattr(torch, name))


def _loader(original: Any, self: Any, dataset: Any, *args: Any, **kwargs: Any) -> None:
    if SESSION.engine.runner.devices:
        release_data(dataset)
    original(self, dataset, *args, **kwargs)


def _call_inner(wrapper: Any, *args: Any, **kwargs: Any) -> Any:
    return wrapper.module(*args, **kwargs)


def _make_subclass(original: Any, kind: type, data: Any, *args: Any, **kwargs: Any) -> Any:
    return original(
        ordinary_class(kind), data.lent() if isinstance(data, StandIn) else data, *args, **kwargs
    )


def _as_subclass(original: Any, tensor: Any, kind: type) -> Any:
    is_standin = isinstance(tensor, StandIn)
    return (StandIn.as_subclass if is_standin else original)(tensor, ordinary_class(kind))


def _swap_tensors(original: Any, t1: Any, t2: Any) -> None:
    """PyTorch's would leave acc's attributes behind, and refuse acc's weak references."""
    if not (isinstance(t1, StandIn) or isinstance(t2, StandIn)):
        return original(t1, t2)  # type: ignore[no-any-return]
    SESSION.deferred.catch_up()
    with SESSION.engine.lock, without_overrides():
        if any(x._use_count() > 1 + x.is_leaf for x in (t1, t2)):
            raise RuntimeError("Cannot swap a tensor that a view or a gradient's graph still holds")
        swap(t1, t2)


def _encode(
    original: Callable[..., Any],
    encoder: torch.nn.TransformerEncoder,
    src: torch.Tensor,
    mask: torch.Tensor | None = None,
    src_key_padding_mask: torch.Tensor | None = None,
    is_causal: bool | None = None,
) -> Any:
    """In inference PyTorch skips the padding and leaves zeros there, which a mean then sees."""
    skips = (
        getattr(encoder, "use_nested_tensor", False) and torch.backends.mha.get_fastpath_enabled()
    )
    skips = skips and mask is None and src.dim() == 3 and not encoder.layers[0].training
    needs_gradient = any(x.requires_grad for x in (src, *encoder.layers[0].parameters()))
    if not skips or src_key_padding_mask is None or (needs_gradient and torch.is_grad_enabled()):
        return original(encoder, src, mask, src_key_padding_mask, is_causal)
    is_padding = src_key_padding_mask != 0
    if (is_padding[:, :-1] & ~is_padding[:, 1:]).any():
        return original(encoder, src, mask, src_key_padding_mask, is_causal)
    for layer in encoder.layers:
        src = layer(src, src_key_padding_mask=src_key_padding_mask)
    src = src.masked_fill(is_padding[..., None], 0)
    return encoder.norm(src) if encoder.norm else src


def _around_checkpoint(*args: Any, **kwargs: Any) -> Iterator[None]:
    """In place of the generator that a checkpoint without re-entry steps before and after."""
    with SESSION.within_checkpoint():
        yield


def _checkpoint(node: Any, function: Callable[..., Any], keeps_rng: bool, *args: Any) -> Any:
    """In place of the `apply` of a checkpoint with re-entry."""
    with SESSION.within_checkpoint():
        return function(*args)


def _run_engine(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """The script's code that the engine calls must find acc as the rest of the script does."""
    watch = Watch()
    with torch._C._EnableTorchFunction():
        try:
            torch._C._push_on_torch_function_stack(watch)
            return backward.run_engine(original, *args, **kwargs)
        finally:
            torch._C._pop_torch_function_stack()


def _from_numpy(original: Callable[[Any], torch.Tensor], array: Any) -> torch.Tensor:
    note_array(tensor := original(array), array)
    return tensor


def _delay_collections(patches: Patches) -> None:
    """A step's records live as long as the step, and the collector would search them many times."""
    usual = gc.get_threshold()
    if usual[0]:
        gc.set_threshold(max(usual[0], _OBJECTS_OF_A_STEP), *usual[1:])
        patches.callback(gc.set_threshold, *usual)


def _let_workers_sleep(patches: Patches) -> None:
    """After an op, LLVM's and Intel's OpenMP spin for 200 ms, on cores that the ranks need."""
    library = ctypes.CDLL(inspect.getfile(torch._C))
    is_chosen = os.environ.keys() & {"KMP_BLOCKTIME", "OMP_WAIT_POLICY"}
    if hasattr(library, "kmp_set_blocktime") and not is_chosen:
        patches.callback(library.kmp_set_blocktime, library.kmp_get_blocktime())
        library.kmp_set_blocktime(1)


def _patch_profiler(patches: Patches) -> None:
    profile = torch.autograd.profiler.profile
    patches.wrap(profile, "_start_trace", profiler.start)
    patches.wrap(profile, "__exit__", profiler.stop)
    patches.wrap(profile, "_parse_kineto_results", profiler.list_events)
    patches.wrap(profile, "export_chrome_trace", profiler.export)


def patch_torch(patches: Patches) -> None:
    _delay_collections(patches)
    _let_workers_sleep(patches)
    _patch_optimizers(patches)
    _patch_placement(patches)
    _patch_profiler(patches)
    patches.set(torch.nn.Module, "_call_impl", models.around_calls(torch.nn.Module._call_impl))
    patches.wrap(torch.autograd, "_engine_run_backward", _run_engine)
    tripwires.register_kernels()
    functions = torch.autograd.function.FunctionMeta
    patches.set(functions, "__getattribute__", tripwires.attribute_of_function)
    patches.wrap(torch.utils, "swap_tensors", _swap_tensors)
    patches.wrap(torch, "from_numpy", _from_numpy)
    patches.set(torch.utils.checkpoint.CheckpointFunction, "apply", classmethod(_checkpoint))
    hooks = "_checkpoint_without_reentrant_generator"
    patches.set(torch.utils.checkpoint, hooks, _around_checkpoint)

    patches.set(torch, "compile", _compile)
    patches.set(torch.nn.Module, "compile", lambda *args, **kwargs: None)
    patches.set(torch.nn.DataParallel, "forward", _call_inner)
    patches.wrap(torch.Tensor, "as_subclass", _as_subclass)
    patches.wrap(torch.Tensor, "_make_subclass", _make_subclass)
    patches.set(torch.Tensor, "_make_subclass", staticmethod(torch.Tensor._make_subclass))

    patches.wrap(torch.nn.TransformerEncoder, "forward", _encode)
    patches.wrap(torch.utils.data.DataLoader, "__init__", _loader)
    patches.wrap(torch.autocast, "__init__", _autocast)
    patches.wrap(torch.autocast, "__enter__", _enter_autocast)
    patches.wrap(torch.autocast, "__exit__", _exit_autocast)
    patches.wrap(torch.amp.grad_scaler.GradScaler, "__init__", _scaler)
    patches.set(torch.cuda, "set_device", lambda device: None)
    patches.set(torch.accelerator, "set_device_index", lambda device: None)
    patches.set(torch.cuda, "current_device", lambda: 0)
    # Libraries use every GPU that the first reports. Scripts check the second against their needs.
    present = torch.accelerator.device_count()
    patches.wrap(torch.cuda, "device_count", lambda original: min(original(), 1))
    patches.set(torch.accelerator, "device_count", lambda: present)
    for backend in (torch.cuda, torch.cpu, torch.accelerator):
        patches.set(backend, "synchronize", lambda device=None: SESSION.engine.synchronize())
