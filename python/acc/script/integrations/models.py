"""Calls of modules: where parameters move to the ranks, and where one function ends."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from acc.script.graph.nodes import Role
from acc.script.messages import refusal, tell
from acc.script.session import SESSION
from acc.script.tensor.adoption import NO_HOOKS, ORDINARY, adopt, adopt_as
from acc.script.tensor.cells import Variable
from acc.script.tensor.standin import StandIn

_LARGEST_HOST_BUFFER = 1 << 12


def _adopt_module(module: nn.Module) -> bool:
    """Small counters and flags stay with the script. Returns whether it has any parameters."""
    parameters = list(module.parameters())
    scripted = [x for x in module.modules() if isinstance(x, torch.jit.ScriptModule)]
    if hidden := [x for part in scripted for x in part.parameters()]:
        if torch.is_grad_enabled() and any(x.requires_grad for x in hidden):
            raise refusal(
                "acc cannot train a TorchScript module",
                "train the module unscripted, or call it under torch.no_grad()",
            )
        tell("the weights of a TorchScript module stay in the script's process")
        return False
    if parameters:
        adopt_as(parameters, Role.PARAMETER)
        _label_parameters(module)
        buffers = (x for x in module.buffers() if type(x) in ORDINARY and not x.is_sparse)
        adopt((x for x in buffers if _belongs_on_ranks(x)), Role.BUFFER)
        SESSION.models[id(module)] = module
    return bool(parameters)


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
    if buffer.is_complex() or buffer.dtype == torch.float64 or buffer.grad_fn is not None:
        return False
    return buffer.is_floating_point() or buffer.numel() > _LARGEST_HOST_BUFFER


def name_of(variable: Variable) -> str:
    for module in SESSION.models.values():
        for name, parameter in module.named_parameters():
            if isinstance(parameter, StandIn) and parameter.cell.variable is variable:
                return name
    return "a tensor outside the models"


def call_module(original: Callable[..., Any], module: nn.Module, *args: Any, **kwargs: Any) -> Any:
    """In place of Module._call_impl."""
    if (module._backward_hooks or module._backward_pre_hooks) and torch.is_grad_enabled():
        raise refusal(
            f"{type(module).__name__} has a backward hook, which acc cannot run", NO_HOOKS
        )
    for parameter in module._parameters.values():
        if type(parameter) in ORDINARY:
            _adopt_module(module)
            break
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
