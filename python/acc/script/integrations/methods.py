"""The few methods of a tensor that come to no ATen op, and that acc must still see."""

from collections.abc import Callable
from typing import Any

import torch

from acc.script.autograd.tape import TapeNode, watch
from acc.script.graph.nodes import Role
from acc.script.integrations.placement import IDLE_METHODS
from acc.script.session import SESSION, Taping
from acc.script.tensor.adoption import adopt, adopt_for_writing, sharing_memory_with
from acc.script.tensor.dispatch import grad_fn_of, under
from acc.script.tensor.standin import StandIn, rebind


def _cpu(tensor: torch.Tensor, **options: Any) -> torch.Tensor:
    """What a script takes off its GPU is to leave the GPUs."""
    if not isinstance(tensor, StandIn):
        return tensor.cpu(**options)
    is_taped = torch.is_grad_enabled() and tensor.requires_grad
    leaves = SESSION.engine.runner.machine.target == "cuda" and not is_taped
    return tensor.copied() if leaves else tensor


def _set_data(tensor: torch.Tensor, data: torch.Tensor) -> None:
    with SESSION.engine.lock:
        if isinstance(data, StandIn) and isinstance(tensor, torch.nn.Parameter):
            adopt([tensor], Role.PARAMETER)
        elif isinstance(data, StandIn) and not isinstance(tensor, StandIn):
            adopt_for_writing(tensor)
        if isinstance(tensor, StandIn):
            rebind(tensor, data if isinstance(data, StandIn) else sharing_memory_with(data))
        else:
            tensor.data = data.lent() if isinstance(data, StandIn) else data


def _watching(method: Any) -> Callable[..., Any]:
    def call(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        watch(tensor)
        return method(tensor, *args, **kwargs)

    return call


def _grad_fn(tensor: torch.Tensor) -> Any:
    """acc would not learn of a hook on one of PyTorch's own nodes."""
    if not isinstance(function := grad_fn_of(tensor), TapeNode):
        watch(tensor)
    return function


def _differentiating(func: Any) -> Callable[..., Any]:
    """The script's hooks and functions run within."""
    return lambda *args, **kwargs: under(Taping.PYTORCH, func, args, kwargs)


def _grad(outputs: Any, inputs: Any, **options: Any) -> tuple[torch.Tensor | None, ...]:
    """A batch of gradients takes a pass for each."""
    if not options.pop("is_grads_batched", False):
        return _differentiating(torch.autograd.grad)(outputs, inputs, **options)  # type: ignore[no-any-return]
    given = options.pop("grad_outputs")
    seeds = [given] if isinstance(given, torch.Tensor) else given
    with torch._C._EnableTorchFunction():
        rows = list(zip(*seeds, strict=True))
    found = [
        _grad(outputs, inputs, **options | {"retain_graph": True}, grad_outputs=x)
        for x in rows[:-1]
    ]
    found.append(_grad(outputs, inputs, **options, grad_outputs=rows[-1]))
    with torch._C._EnableTorchFunction():
        return tuple(None if x[0] is None else torch.stack(x) for x in zip(*found, strict=True))


def _unchanged(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
    return tensor


REPLACED: dict[Any, Callable[..., Any]] = {
    **{x: _differentiating(x) for x in (torch.Tensor.backward, torch.autograd.backward)},
    torch.autograd.grad: _grad,
    **{x: _watching(x) for x in (torch.Tensor.register_hook, torch.Tensor.retain_grad)},
    **dict.fromkeys(IDLE_METHODS, _unchanged),
    torch.Tensor.cpu: _cpu,
    torch.Tensor.grad_fn.__get__: _grad_fn,  # type: ignore[union-attr]
    torch.Tensor.data.__set__: _set_data,  # type: ignore[attr-defined]
}
