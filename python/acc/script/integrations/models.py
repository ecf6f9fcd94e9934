"""Calls of modules: where parameters move to the ranks, and where one function ends."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from acc.script.graph.nodes import Role
from acc.script.session import SESSION
from acc.script.tensor.adoption import ORDINARY, adopt, adopt_as
from acc.script.tensor.standin import StandIn

_LARGEST_HOST_BUFFER = 1 << 12
_ORDINARY = frozenset(ORDINARY)


def _adopt_module(module: nn.Module) -> bool:
    """Small counters and flags stay with the script. Returns whether it has any parameters."""
    if not (parameters := list(module.parameters())):
        return False
    scripted = [
        (part, name, tensor)
        for part in module.modules()
        if isinstance(part, torch.jit.ScriptModule)
        for name, tensor in (*part._parameters.items(), *part._buffers.items())
    ]
    buffers = [x for x in module.buffers() if type(x) in ORDINARY and _belongs_on_ranks(x)]
    adopt_as(parameters, Role.PARAMETER)
    adopt(buffers, Role.BUFFER)
    for part, name, tensor in scripted:  # Its C++ holds what the tensor was before.
        setattr(part, name, tensor)
    _label_parameters(module)
    SESSION.models[id(module)] = module
    return True


def _label_parameters(module: nn.Module) -> None:
    """Names are for --shard and for messages. One from a larger module is the better one."""
    parameter: torch.Tensor
    for name, parameter in module.named_parameters():
        if isinstance(parameter, StandIn):
            node = parameter.cell.root.node
            node.name = max(node.name, name, key=len)
            node.is_frozen = not parameter.requires_grad
            SESSION.parameter_names.add(name)


def _belongs_on_ranks(buffer: torch.Tensor) -> bool:
    return buffer.is_floating_point() or buffer.numel() > _LARGEST_HOST_BUFFER


def name_of(tensor: torch.Tensor) -> str:
    for module in SESSION.models.values():
        for name, parameter in module.named_parameters():
            if parameter is tensor:
                return name
    return "a tensor outside the models"


def _call_scripted(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """TorchScript's fused kernels would read a stand-in's memory."""
    with torch.jit.optimized_execution(False):  # type: ignore[attr-defined]
        return original(*args, **kwargs)


def around_calls(original: Callable[..., Any]) -> Callable[..., Any]:
    """What takes the place of Module._call_impl. Most calls are inner ones that need nothing."""

    @functools.wraps(original)
    def call(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        engine = SESSION.engine
        is_plain = engine.depth > engine.updates and not isinstance(module, torch.jit.ScriptModule)
        is_adopted = _ORDINARY.isdisjoint(map(type, module._parameters.values()))
        if (is_plain and is_adopted) or not SESSION.is_patched:
            return original(module, *args, **kwargs)
        return _call_module(original, module, is_adopted, args, kwargs)

    return call


def _call_module(
    original: Callable[..., Any], module: nn.Module, is_adopted: bool, args: Any, kwargs: Any
) -> Any:
    if isinstance(module, torch.jit.ScriptModule):
        original = functools.partial(_call_scripted, original)
    if not is_adopted:
        _adopt_module(module)
    is_outermost = SESSION.engine.depth == SESSION.engine.updates
    if not is_outermost or not (id(module) in SESSION.models or _adopt_module(module)):
        return original(module, *args, **kwargs)

    if SESSION.engine.has_gradients or SESSION.engine.is_far_behind:
        SESSION.engine.flush()
    SESSION.engine.forwards += 1
    with SESSION.engine.within(is_update=False):
        result = original(module, *args, **kwargs)
    # Next to a forward pass that awaits its backward, it waits too, and joins that function.
    if not any(cell.node.differentiable for cell in SESSION.engine.pending_cells()):
        SESSION.engine.flush()
    return result
