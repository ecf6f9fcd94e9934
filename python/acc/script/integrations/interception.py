"""Sees every call of PyTorch's Python interface, and decides whether it concerns the ranks."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from acc.script.graph.nodes import Role
from acc.script.graph.recording import needs_gradient
from acc.script.integrations.placement import IDLE_METHODS, KEYWORDS, METHODS, on_host
from acc.script.messages import refusal
from acc.script.session import SESSION
from acc.script.tensor import autograd
from acc.script.tensor.adoption import NO_HOOKS, ORDINARY, adopt, sharers
from acc.script.tensor.standin import StandIn

_NoOverrides: Any = torch._C.DisableTorchFunction
_NoAutograd = torch._C._AutoDispatchBelowADInplaceOrView
_any_requires_grad = torch._C._any_requires_grad
_AUGMENTED = {
    f"__i{x}__"
    for x in ["add", "and", "div", "floordiv", "mod", "mul", "or", "pow", "sub", "truediv", "xor"]
}


def _tensors(args: Any, kwargs: dict[str, Any]) -> Iterator[torch.Tensor]:
    for value in (*args, *kwargs.values()):
        for part in value if isinstance(value, list | tuple) else (value,):
            if isinstance(part, torch.Tensor):
                yield part


def _adopt_leaves(args: Any, kwargs: dict[str, Any]) -> None:
    leaves = [x for x in _tensors(args, kwargs) if type(x) is not StandIn and x.requires_grad]
    if torch._C._are_functorch_transforms_active():
        raise refusal("acc cannot follow torch.func's transforms", "use torch.autograd.grad")
    for leaf in leaves:
        if type(leaf) not in ORDINARY:
            raise refusal(f"acc cannot train a {type(leaf).__name__}", "use nn.Parameter")
    adopt((x for x in leaves if isinstance(x, torch.nn.Parameter)), Role.PARAMETER)
    adopt(leaves, Role.VALUE, with_views=False)


@functools.cache
def _changes_first_argument(func: Any) -> bool:
    name = getattr(func, "__name__", "")
    in_place = name.endswith("_") and not name.endswith("__") and name != "requires_grad_"
    return in_place or name == "__setitem__" or name in _AUGMENTED


def _adopt_target(target: torch.Tensor, sources: list[torch.Tensor]) -> None:
    """An ordinary tensor that is about to take a stand-in's elements."""
    base = target if target._base is None else target._base
    role = Role.PARAMETER if isinstance(base, torch.nn.Parameter) else Role.VALUE
    is_alone = base is target and not sharers(base) and base.untyped_storage().resizable()
    is_early = any(type(x) is StandIn and x.cell.root.node.pending for x in sources)
    if (needs_gradient(sources) and target.is_floating_point()) or (is_alone and is_early):
        adopt([base], role)


def intercept(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """A call that involves a stand-in."""
    if special := _SPECIAL.get(func):
        with SESSION.engine.lock:
            return special(*args, **kwargs)
    if kwargs.get("requires_grad") and func is not torch.Tensor.requires_grad_:
        # A factory would set only PyTorch's own flag, which a stand-in does not read.
        return intercept(func, args, kwargs | {"requires_grad": False}).requires_grad_()
    if func in METHODS or (kwargs and not KEYWORDS.isdisjoint(kwargs)):
        args, kwargs = on_host(func, args, kwargs)
    with _NoOverrides():
        if _any_requires_grad(*args, **kwargs) and torch.is_grad_enabled():
            _adopt_leaves(args, kwargs)
        if args and type(args[0]) in ORDINARY and _changes_first_argument(func):
            _adopt_target(args[0], list(_tensors(args[1:], kwargs)))
        if func is torch.nn.functional.batch_norm:
            adopt(_tensors(args[1:3], {}), Role.BUFFER)
        with _NoAutograd():
            return func(*args, **kwargs)


class Watch(TorchFunctionMode):
    """Whatever would get a gradient goes to the ranks, so that none is left to PyTorch."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if StandIn in types or func in _SPECIAL:
            return intercept(func, args, kwargs)
        if func in METHODS or (kwargs and not KEYWORDS.isdisjoint(kwargs)):
            args, kwargs = on_host(func, args, kwargs)
        if not (torch.is_grad_enabled() and _any_requires_grad(*args, **kwargs)):
            return func(*args, **kwargs)
        if any(x.is_meta for x in _tensors(args, kwargs)):
            return func(*args, **kwargs)
        if not _changes_first_argument(func):
            state = torch.get_rng_state() if func not in SESSION.functions_that_only_read else None
            result = func(*args, **kwargs)
            if not any(x.grad_fn for x in _tensors([result], {})):
                SESSION.functions_that_only_read.add(func)
                return result
            del result
            if state is not None:
                torch.set_rng_state(state)
        return intercept(func, args, kwargs)


def _refuse_hook(tensor: torch.Tensor, hook: Any) -> None:
    raise refusal("acc cannot run a gradient hook", NO_HOOKS)


def _backward(tensor: torch.Tensor, gradient: Any = None, *args: Any, **kwargs: Any) -> None:
    autograd.backward(tensor, gradient, *args, **kwargs)


def _cpu(tensor: torch.Tensor, **options: Any) -> torch.Tensor:
    """What a script takes off its GPU is to leave the GPUs."""
    if type(tensor) is not StandIn:
        return tensor.cpu(**options)
    leaves = SESSION.engine.runner.machine.target == "cuda" and not needs_gradient([tensor])
    return tensor.copied() if leaves else tensor


def _set_data(tensor: torch.Tensor, data: torch.Tensor) -> None:
    with _NoOverrides():
        if type(data) is StandIn:
            adopt([tensor], Role.PARAMETER if tensor.requires_grad else Role.VALUE)
        tensor.data = data


def _set_grad(tensor: torch.Tensor, gradient: torch.Tensor | None) -> None:
    with _NoOverrides():
        tensor.grad = gradient


def _unchanged(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
    return tensor


_SPECIAL: dict[Any, Callable[..., Any]] = {
    torch.Tensor.backward: _backward,
    torch.autograd.backward: autograd.backward,
    torch.autograd.grad: autograd.grad,
    torch.Tensor.retain_grad: autograd.retain_grad,
    torch.Tensor.register_hook: _refuse_hook,
    torch.Tensor.register_post_accumulate_grad_hook: _refuse_hook,
    **dict.fromkeys(IDLE_METHODS, _unchanged),
    torch.Tensor.cpu: _cpu,
    torch.Tensor.grad.__set__: _set_grad,  # type: ignore[union-attr]
    torch.Tensor.data.__set__: _set_data,  # type: ignore[attr-defined]
}
