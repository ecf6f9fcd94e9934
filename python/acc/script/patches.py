"""The places in PyTorch that acc takes over while it is enabled."""

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any

import torch
import torch.utils.checkpoint
from torch.nn.utils import clip_grad
from torch.utils._device import DeviceContext

from acc.script import models, optimizers, scaling
from acc.script.adoption import release_data
from acc.script.engine import ENGINE
from acc.script.placement import host_for

_ABSENT = object()


class Patches(contextlib.ExitStack):
    """Closing it undoes them."""

    def set(self, owner: Any, name: str, value: Any) -> None:
        before = vars(owner).get(name, _ABSENT)
        setattr(owner, name, value)
        if before is _ABSENT:
            self.callback(delattr, owner, name)
        else:
            self.callback(setattr, owner, name, before)

    def wrap(self, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        """The wrapper gets the original first. Who kept it gets the original, once undone."""
        original = getattr(owner, name)
        is_active = [True]
        self.callback(is_active.clear)

        @functools.wraps(original)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            return wrapper(original, *args, **kwargs) if is_active else original(*args, **kwargs)

        self.set(owner, name, wrapped)


def _optimizer_classes(base: type = torch.optim.Optimizer) -> set[type]:
    return {base}.union(*map(_optimizer_classes, base.__subclasses__()))


def _patch_optimizers(patches: Patches) -> None:
    patches.set(sys.modules["torch.optim.sgd"], "sgd", optimizers.sgd)
    patches.set(sys.modules["torch.optim.adam"], "adam", optimizers.adam)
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


def _has_gpu() -> bool:
    """Without one, PyTorch turns off what is asked of "cuda", and so does acc."""
    return ENGINE.runner.machine.target == "cuda" or torch.cuda.is_available()


def _autocast(
    original: Any,
    self: Any,
    device_type: str,
    dtype: Any = None,
    enabled: bool = True,
    cache_enabled: bool | None = None,
) -> None:
    if device_type == "cuda" and _has_gpu():
        device_type, dtype = "cpu", dtype or torch.get_autocast_dtype("cuda")
    is_overridden = ENGINE.runner.settings.mixed_precision == "no"
    original(self, device_type, dtype, enabled and not is_overridden, cache_enabled)


def _scaler(original: Any, self: Any, device: str = "cuda", *args: Any, **kwargs: Any) -> None:
    original(self, "cpu" if _has_gpu() else device, *args, **kwargs)
    if self.is_enabled():
        scaling.SCRIPTS_SCALERS.add(self)


def _parse_to(original: Any, *args: Any, **kwargs: Any) -> Any:
    if args:
        args = (host_for(args[0]), *args[1:])
    if "device" in kwargs:
        kwargs["device"] = host_for(kwargs["device"])
    return original(*args, **kwargs)


def _restore(original: Any, storage: Any, location: str) -> Any:
    return original(storage, str(host_for(location)))


def _loader(original: Any, self: Any, dataset: Any, *args: Any, **kwargs: Any) -> None:
    if ENGINE.runner.devices:
        release_data(dataset)
    original(self, dataset, *args, **kwargs)


def _call_inner(wrapper: Any, *args: Any, **kwargs: Any) -> Any:
    return wrapper.module(*args, **kwargs)


def patch_torch(patches: Patches) -> None:
    _patch_optimizers(patches)
    patches.wrap(torch.nn.Module, "_call_impl", models.call_module)
    function = torch.autograd.function._SingleLevelFunction
    patches.set(function, "apply", classmethod(models.apply_function))
    hooks = "_checkpoint_without_reentrant_generator"
    patches.set(torch.utils.checkpoint, hooks, models.around_checkpoint)

    patches.set(torch, "compile", _compile)
    patches.set(torch.nn.Module, "compile", lambda *args, **kwargs: None)
    patches.set(torch.nn.DataParallel, "forward", _call_inner)
    patches.set(torch.nn.parallel.DistributedDataParallel, "forward", _call_inner)

    patches.wrap(torch.nn.TransformerEncoder, "forward", models.encode)
    patches.wrap(torch.utils.data.DataLoader, "__init__", _loader)
    patches.wrap(torch.autocast, "__init__", _autocast)
    patches.wrap(torch.amp.grad_scaler.GradScaler, "__init__", _scaler)
    patches.wrap(torch._C._nn, "_parse_to", _parse_to)
    patches.wrap(torch.serialization, "default_restore_location", _restore)
    patches.wrap(DeviceContext, "__init__", lambda init, self, device: init(self, host_for(device)))
    patches.set(torch.cuda, "set_device", lambda device: None)
    patches.wrap(torch.cuda, "device_count", lambda original: min(original(), 1))
    for backend in (torch.cuda, torch.cpu, torch.accelerator):
        patches.set(backend, "synchronize", lambda device=None: ENGINE.synchronize())
