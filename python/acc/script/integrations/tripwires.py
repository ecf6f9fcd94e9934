"""The ways in which PyTorch's own autograd can meet a deferred tensor. Each first catches up."""

import functools
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from acc.script.autograd.tape import is_deferred
from acc.script.messages import refusal
from acc.script.session import SESSION
from acc.script.tensor.dispatch import TRIPWIRE, TRIPWIRE_KEY, without_keys, without_overrides

_ATTRIBUTES = ["_backward_hooks", "_base", "_grad", "_grad_fn", "_post_accumulate_grad_hooks"]
_ATTRIBUTES += ["_version", "grad", "grad_dtype", "grad_fn", "is_leaf", "name"]
_ATTRIBUTES += ["output_nr", "requires_grad", "retains_grad"]
_ATTRIBUTES += {"_has_grad_dtype_override"} & vars(torch._C.TensorBase).keys()  # Newer releases'.
_METHODS = ["_is_view", "_view_func", "_view_func_unsafe", "detach_", "register_hook"]
_METHODS += ["register_post_accumulate_grad_hook", "requires_grad_", "retain_grad"]

SHOW_AUTOGRAD: set[Any] = {
    *(getattr(getattr(torch.Tensor, x), y) for x in _ATTRIBUTES for y in ("__get__", "__set__")),
    *(getattr(torch.Tensor, x) for x in _METHODS),
    torch.asarray,
    torch.autograd.grad,
}
"""They look at a tensor's place in autograd, or change it, and come to no ATen op."""
CHANGE_LEAVES: set[Any] = {
    torch.Tensor.detach_,
    torch.Tensor.requires_grad_,
    torch.Tensor.requires_grad.__set__,  # type: ignore[attr-defined]
}
"""After these, an op's node could no longer get the edge that it would have had."""


def attribute_of_function(cls: type, name: str) -> Any:
    """For the classes of autograd.Functions. No override sees their `apply`, and a script may have
    bound it before any patch. But it asks for `setup_context` before it looks at its operands."""
    if name == "setup_context":
        SESSION.deferred.catch_up()
    return type.__getattribute__(cls, name)


@functools.cache
def register_kernels() -> list[Any]:
    """For calls from C++, as TorchScript and extensions make. They last as long as the result.

    PyTorch cannot call a fallback in Python with a subclass of Tensor, so each op gets a kernel.
    """
    others = torch.library.Library("_", "IMPL")
    others.fallback(torch.library.fallthrough_kernel, "DeferredInit")
    aten: Any = torch._C._dispatch_library("IMPL", "aten", "DeferredInit")
    for name in torch._C._dispatch_get_all_op_names():
        domain, _, op = name.partition("::")
        gives_no_gradient = op == "detach" or op.startswith("new_") or "_like" in op
        if domain == "aten" and not gives_no_gradient:
            aten.impl(name, TRIPWIRE_KEY, functools.partial(_kernel, op), False)
    return [others, aten]


def _kernel(op: str, /, *args: Any, **kwargs: Any) -> Any:
    is_in_function = not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())
    if is_in_function and any(map(is_deferred, tree_leaves((args, kwargs)))):
        raise refusal(
            "an autograd function in C++ was called past PyTorch's dispatcher, and has missed the "
            "gradient of an operand",
            "call it through torch.ops, or look at the operand's `grad_fn` before the call",
        )
    SESSION.deferred.catch_up()
    name, _, overload = op.partition(".")
    with without_overrides(), without_keys(TRIPWIRE):
        return getattr(getattr(torch.ops.aten, name), overload or "default")(*args, **kwargs)
