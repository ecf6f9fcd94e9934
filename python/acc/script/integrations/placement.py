"""The devices that a script names. Its own tensors stay on the host, and acc fills the GPUs."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from acc.script.messages import refusal
from acc.script.session import SESSION

HOST = torch.device("cpu")
METHODS: set[Any] = {torch.Tensor.to, torch.Tensor.type}
KEYWORDS = frozenset(["device", "generator", "pin_memory"])
"""A call can name a device only if it is one of those methods, or has one of these."""
IDLE_METHODS: set[Any] = {torch.Tensor.cuda, torch.Tensor.pin_memory}

_Generator = torch.Generator
_TensorType = type(torch.FloatTensor)
_SEED_STEP = 0x9E3779B9
_OFFSET_STEP = 4
"""CUDA's generators take only multiples of it."""


def host_for(device: Any) -> Any:
    if isinstance(device, int) and not isinstance(device, bool):
        return HOST
    if not isinstance(device, str | torch.device):
        return device
    kind = device.partition(":")[0] if isinstance(device, str) else device.type
    if kind in ("cpu", "meta"):
        return device
    if kind == "xla":
        ask_for_tpus()
    elif kind != "cuda":
        raise refusal(f"acc has no back end for {kind.upper()}", "use 'cuda', 'xla' or 'cpu'")
    return HOST


def ask_for_tpus() -> None:
    """Unless a flag has chosen the target, or a plugin."""
    if not SESSION.engine.runner.settings.only("--target", "--pjrt-plugin", "--arch"):
        SESSION.request("--target=tpu")


def _host_type_for(kind: Any) -> Any:
    """For torch.cuda.FloatTensor and its kin, or their names."""
    name = f"{kind.__module__}.{kind.__name__}" if isinstance(kind, _TensorType) else kind
    return name.replace("torch.cuda.", "torch.") if isinstance(name, str) else kind


def _host_generator_for(generator: Any) -> Any:
    """Good for one draw. The state stays in the GPU's, so seeding or restoring that one works."""
    if not isinstance(generator, _Generator) or generator.device.type == "cpu":
        return generator
    offset = generator.get_offset()
    generator.set_offset(offset + _OFFSET_STEP)
    return _Generator().manual_seed((generator.initial_seed() + offset * _SEED_STEP) % 2**64)


def on_host(func: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The arguments of a call that names a device."""
    if func in METHODS and len(args) > 1:
        redirect = host_for if func is torch.Tensor.to else _host_type_for
        args = (args[0], redirect(args[1]), *args[2:])
    kwargs = dict(kwargs)
    if func is torch.Tensor.type and "dtype" in kwargs:
        kwargs["dtype"] = _host_type_for(kwargs["dtype"])
    if "device" in kwargs:
        kwargs["device"] = host_for(kwargs["device"])
    if "generator" in kwargs:
        kwargs["generator"] = _host_generator_for(kwargs["generator"])
    if "pin_memory" in kwargs:
        kwargs["pin_memory"] = False
    return args, kwargs


def _call_on_host(func: Any, /, *args: Any, **kwargs: Any) -> Any:
    if SESSION.is_patched:
        if func in IDLE_METHODS:
            return args[0]
        args, kwargs = on_host(func, args, kwargs)
    return func(*args, **kwargs)


class _Placing(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _call_on_host(func, *args, **kwargs or {})


def run_thread(original: Callable[[threading.Thread], None], thread: threading.Thread) -> None:
    """A mode holds in one thread, and only that thread can enter it."""
    with _Placing():
        original(thread)


class PlacingMethod:
    """Reaches the threads that are already running, which have no mode.

    The class still shows PyTorch's method, since subclasses of Tensor know it by its identity.
    """

    def __init__(self, method: Any) -> None:
        self._method = method

    def __get__(self, tensor: torch.Tensor | None, owner: type | None = None) -> Any:
        if tensor is None:
            return self._method
        return functools.partial(_call_on_host, self._method, tensor)


class _LikeGenerator(type(torch.Generator)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: Any) -> bool:
        return issubclass(type(instance), cls)

    def __subclasscheck__(cls, kind: type) -> bool:
        return type.__subclasscheck__(_Generator if cls is Generator else cls, kind)


class Generator(torch.Generator, metaclass=_LikeGenerator):
    """In place of torch.Generator, whose construction no mode sees. It makes PyTorch's own."""

    def __new__(cls, device: Any = HOST) -> Any:
        device = host_for(device) if SESSION.is_patched else device
        make: Any = _Generator.__new__
        return make(_Generator if cls is Generator else cls, device)
