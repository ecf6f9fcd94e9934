"""Sees every call of PyTorch's Python interface, and decides whether it concerns the ranks."""

import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from acc.script.autograd.tape import is_deferred
from acc.script.graph.fallback import WithOrdinaryHistory
from acc.script.graph.nodes import Role, filled, meta_of
from acc.script.graph.shortcuts import take_and_learn
from acc.script.integrations.methods import REPLACED
from acc.script.integrations.placement import KEYWORDS, METHODS, on_host
from acc.script.integrations.tripwires import CHANGE_LEAVES, SHOW_AUTOGRAD
from acc.script.native import Interceptor, intercept, wrap
from acc.script.session import SESSION, Taping
from acc.script.tensor.adoption import (
    adopt,
    adopt_for_writing,
    can_adopt,
    is_alone,
    release,
)
from acc.script.tensor.dispatch import below_autograd, under, without_overrides
from acc.script.tensor.memory import note_array
from acc.script.tensor.standin import StandIn, ordinary_class
from acc.script.tensor.unseen import reveal

_any_requires_grad = torch._C._any_requires_grad
_is_transforming = torch._C._are_functorch_transforms_active
_ARITHMETIC = ["add", "and", "div", "floordiv", "matmul", "mod", "mul", "or", "pow", "sub"]
_ARITHMETIC += ["truediv", "xor"]
_AUGMENTED = {f"__i{x}__" for x in _ARITHMETIC}
_VIEW_NAMES = ["__getitem__", "chunk", "detach", "expand", "flatten", "narrow", "permute"]
_VIEW_NAMES += ["reshape", "select", "split", "squeeze", "t", "transpose", "unbind", "unsqueeze"]
_VIEWS = {
    getattr(owner, x, None) for owner in (torch, torch.Tensor) for x in (*_VIEW_NAMES, "view")
}
_VIEWS |= {getattr(torch.Tensor, x).__get__ for x in ("T", "data", "mT")}
_DETACHING = {torch.detach, torch.Tensor.detach, torch.Tensor.data.__get__}  # type: ignore[attr-defined]
"""PyTorch would be handed these back in any case, so they go straight to it."""
_BLANKS = {torch.empty: 0, torch.full: None, torch.ones: 1, torch.zeros: 0}


def _tensors(args: Any, kwargs: dict[str, Any]) -> Iterator[torch.Tensor]:
    for value in (*args, *kwargs.values()):
        for part in value if isinstance(value, list | tuple) else (value,):
            if isinstance(part, torch.Tensor):
                yield part


@functools.cache
def _changes_first_argument(func: Any) -> bool:
    name = getattr(func, "__name__", "")
    in_place = name.endswith("_") and not name.endswith("__") and name != "requires_grad_"
    return in_place or name == "__setitem__" or name in _AUGMENTED


@functools.cache
def _computes(func: Any) -> bool:
    """Whether it derives tensors from its operands' elements. A wrong answer costs only time."""
    name = getattr(func, "__name__", "")
    if getattr(func, "__module__", None) == "torch.nn.functional":
        return True
    if name.startswith("__"):
        return func in _VIEWS - {torch.Tensor.data.__get__} or any(  # type: ignore[attr-defined]
            name in (f"__{x}__", f"__r{x}__") for x in _ARITHMETIC
        )
    if name.startswith(("new_", "detach", "requires_grad")) or name.endswith(("_like", "_")):
        return False
    schemas = torch._C._jit_get_schemas_for_operator(f"aten::{name}")
    return any("Tensor" in str(result.type) for x in schemas for result in x.returns)


def _adopt_leaves(tensors: list[torch.Tensor]) -> None:
    """Those that will get gradients. The others' aliases would have to be searched for."""
    leaves = [x for x in tensors if can_adopt(x) and x.requires_grad]
    adopt((x for x in leaves if isinstance(x, torch.nn.Parameter)), Role.PARAMETER)
    adopt((x for x in leaves if type(x) is torch.Tensor and is_alone(x)), Role.VALUE)


def _adopt_target(target: torch.Tensor, sources: list[torch.Tensor]) -> None:
    """An ordinary tensor that is about to take a stand-in's elements."""
    is_early = any(isinstance(x, StandIn) and x.cell.root.node.pending for x in sources)
    is_taped = torch.is_grad_enabled() and any(x.requires_grad for x in sources)
    if is_early or (is_taped and target.is_floating_point()):
        adopt_for_writing(target)


def after_subclasses(func: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Another subclass of Tensor comes first. It turns the subclasses off, but not a mode."""
    for kind in map(ordinary_class, types):
        if kind is not torch.Tensor and torch._C._is_torch_function_enabled():
            with Watch():
                result = kind.__torch_function__(func, (kind,), args, kwargs)
            if result is not NotImplemented:
                return result
    return intercept(func, args, kwargs)


def without_ranks(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """As in a forked process."""
    release([x for x in _tensors(args, kwargs) if isinstance(x, StandIn)])
    args, kwargs = tree_map_only(StandIn, StandIn.lent, (args, kwargs))
    return func(*args, **kwargs)


def learn(key: Any, tensors: list[Any], func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """A call that has no shortcut yet."""
    reveal()
    if func in SHOW_AUTOGRAD or func in REPLACED or _is_view_for_pytorch(func, args):
        SESSION.shortcuts[key] = None
        return by_long_way(func, args, kwargs)
    return take_and_learn(key, tensors, functools.partial(_by_long_way, func, args, kwargs))


def by_long_way(func: Any, args: Any, kwargs: dict[str, Any], is_pytorchs: bool = False) -> Any:
    reveal()
    if func in SHOW_AUTOGRAD and (
        func in CHANGE_LEAVES or any(map(is_deferred, _tensors(args, kwargs)))
    ):
        SESSION.deferred.catch_up()
    if is_pytorchs:
        return _by_long_way(func, args, kwargs, Taping.PYTORCH)
    if _is_view_for_pytorch(func, args):
        return under(Taping.FOLLOWED, func, args, kwargs)
    return _by_long_way(func, args, kwargs)


def _is_view_for_pytorch(func: Any, args: Any) -> bool:
    return func in _VIEWS and (func in _DETACHING or not (args and isinstance(args[0], StandIn)))


def _by_long_way(func: Any, args: Any, kwargs: dict[str, Any], taping: Taping = Taping.ACC) -> Any:
    if func in METHODS or (kwargs and not KEYWORDS.isdisjoint(kwargs)):
        args, kwargs = on_host(func, args, kwargs)
    if replacement := REPLACED.get(func):
        return replacement(*args, **kwargs)
    result = (
        _bypassing_autograd(func, args, kwargs)
        if taping is Taping.ACC
        else under(taping, func, args, kwargs)
    )
    if SESSION.engine.out_of_step:
        SESSION.engine.write_back()
    return result


def _bypassing_autograd(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if ordinary := [x for x in _tensors(args, kwargs) if not isinstance(x, StandIn)]:
        if any(type(x).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ for x in ordinary):
            return under(Taping.PYTORCH, func, args, kwargs)
        if torch.is_grad_enabled():
            _adopt_leaves(ordinary)
        if func is torch.nn.functional.batch_norm:
            adopt(_tensors(args[1:3], {}), Role.BUFFER)
        target: Any = args[0] if args and _changes_first_argument(func) else kwargs.get("out")
        if any(target is x for x in ordinary):
            _adopt_target(target, list(_tensors(args, kwargs)))
            if not isinstance(target, StandIn):
                return under(Taping.PYTORCH, func, args, kwargs)
        if torch.is_grad_enabled() and any(
            not isinstance(x, StandIn) and x.requires_grad for x in ordinary
        ):
            with WithOrdinaryHistory():
                return below_autograd(Taping.ACC, func, args, kwargs)
    return below_autograd(Taping.ACC, func, args, kwargs)


class Watch(Interceptor, TorchFunctionMode):
    """A leaf goes to the ranks with the first op that would give it a gradient."""

    def on_mixed_call(self, func: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if StandIn in types or func in REPLACED or _has_standin(types, args, kwargs):
            return after_subclasses(func, types, args, kwargs)
        if func in METHODS or (kwargs and not KEYWORDS.isdisjoint(kwargs)):
            args, kwargs = on_host(func, args, kwargs)
        is_taped = torch.is_grad_enabled() and _any_requires_grad(*args, **kwargs)
        if is_taped and _computes(func) and not _is_transforming():
            _adopt_leaves(tensors := list(_tensors(args, kwargs)))
            if any(isinstance(x, StandIn) for x in tensors):
                return after_subclasses(func, types, args, kwargs)
        if func in _BLANKS and _is_in_users_gradient():
            return _blank(func, args, kwargs)
        result = func(*args, **kwargs)
        if func in (torch.as_tensor, torch.asarray) and args:
            note_array(result, args[0])
        return result


def _has_standin(types: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    if torch._C._is_torch_function_enabled():
        return any(issubclass(kind, StandIn) for kind in types)
    return any(isinstance(x, StandIn) for x in _tensors(args, kwargs))


def _is_in_users_gradient() -> bool:
    """Only an autograd.Function's `forward` and inference turn the forward mode off."""
    is_in_forward = not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()
    return (is_in_forward and bool(SESSION.models)) or bool(SESSION.thread.passes)


def _blank(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Such code fills its buffers piece by piece through views, which are costly to adopt."""
    with without_overrides():
        like = func(*args, **kwargs | {"device": "meta"})
        is_special = kwargs.keys() - {"device", "dtype", "fill_value", "size"}
        if is_special or str(kwargs.get("device")) == "meta" or not like.numel():
            return func(*args, **kwargs)
        number = (
            kwargs.get("fill_value", args[-1] if args else 0)
            if func is torch.full
            else _BLANKS[func]
        )
        return wrap(filled(meta_of(like), number))
