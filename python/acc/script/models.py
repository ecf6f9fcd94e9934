"""Calls of modules: where parameters move to the ranks, and where one function ends."""

import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

from acc.script import pins
from acc.script.adoption import NO_HOOKS, ORDINARY, adopt, adopt_as
from acc.script.cells import Variable
from acc.script.engine import ENGINE
from acc.script.messages import refusal, tell
from acc.script.nodes import CHECKPOINT, Role
from acc.script.standin import StandIn

_LARGEST_HOST_BUFFER = 1 << 12
_adopted: "weakref.WeakValueDictionary[int, nn.Module]" = weakref.WeakValueDictionary()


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
        _adopted[id(module)] = module
    return bool(parameters)


def _label_parameters(module: nn.Module) -> None:
    """Names are for --shard and for messages. One from a larger module is the better one."""
    parameter: torch.Tensor
    for name, parameter in module.named_parameters():
        if isinstance(parameter, StandIn):
            node = parameter.cell.root.node
            node.name = max(node.name, name, key=len)
            node.is_frozen = not parameter.requires_grad
            pins.NAMES.add(name)


def _belongs_on_ranks(buffer: torch.Tensor) -> bool:
    if buffer.is_complex() or buffer.dtype == torch.float64 or buffer.grad_fn is not None:
        return False
    return buffer.is_floating_point() or buffer.numel() > _LARGEST_HOST_BUFFER


def name_of(variable: Variable) -> str:
    for module in _adopted.values():
        for name, parameter in module.named_parameters():
            if isinstance(parameter, StandIn) and parameter.cell.variable is variable:
                return name
    return "a tensor outside the models"


def forget_models() -> None:
    _adopted.clear()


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
    is_outermost = ENGINE.depth == ENGINE.updates
    if not is_outermost or not (id(module) in _adopted or _adopt_module(module)):
        return original(module, *args, **kwargs)

    if ENGINE.has_gradients or ENGINE.is_far_behind:
        ENGINE.flush()
    ENGINE.forwards += 1
    with ENGINE.within(is_update=False):
        result = original(module, *args, **kwargs)
    # Next to a forward pass that awaits its backward, it waits too, and joins that function.
    if not any(cell.node.differentiable for cell in ENGINE.pending_cells()):
        ENGINE.flush()
    return result


def encode(
    original: Callable[..., Any],
    encoder: nn.TransformerEncoder,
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


def around_checkpoint(*args: Any, **kwargs: Any) -> Iterator[None]:
    """In place of the generator that a checkpoint without re-entry steps before and after."""
    with CHECKPOINT.within():
        yield


def apply_function(kind: Any, *args: Any, **kwargs: Any) -> Any:
    """In place of the `apply` that every autograd.Function ends in."""
    if kind is torch.utils.checkpoint.CheckpointFunction:
        with CHECKPOINT.within():
            return args[0](*args[2:])
    tensors = [x for x in (*args, *kwargs.values()) if isinstance(x, torch.Tensor)]
    if torch.is_grad_enabled() and any(x.requires_grad for x in tensors):
        raise refusal(
            f"acc cannot run the backward of the autograd.Function {kind.__name__}",
            "write it with ordinary ops, as in x + (x.round() - x).detach()",
        )
    return super(torch.autograd.function._SingleLevelFunction, kind).apply(*args, **kwargs)
