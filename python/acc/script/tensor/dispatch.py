"""Calling PyTorch with its own autograd, or without it, wherever in a dispatch the thread is."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._C import DispatchKey

from acc.script.graph.nodes import Call
from acc.script.session import SESSION, Taping

without_overrides: Any = torch._C.DisableTorchFunction
without_keys: Any = torch._C._ExcludeDispatchKeyGuard
_WithKeys: Any = torch._C._ForceDispatchKeyGuard
grad_fn_of = vars(torch._C.TensorBase)["grad_fn"].__get__

TRIPWIRE_KEY = torch._C._dispatch_key_parse("DeferredInit")
"""Deferred and unseen tensors carry it. It comes before autograd, and PyTorch has no use for it."""
TRIPWIRE: Any = torch._C.DispatchKeySet(TRIPWIRE_KEY)
WITH_TRIPWIRE = {"_extra_dispatch_keys": TRIPWIRE}
_AUTOGRAD = TRIPWIRE.add(DispatchKey.AutogradFunctionality).add(DispatchKey.ADInplaceOrView)
_AUTOGRAD = _AUTOGRAD.add(DispatchKey.AutogradOther).add(DispatchKey.AutogradNestedTensor)


def _usual_keys(in_inference: bool) -> tuple[Any, Any]:
    with torch.inference_mode(in_inference), torch.autocast("cpu", enabled=False):
        return (
            torch._C._dispatch_tls_local_include_set(),
            torch._C._dispatch_tls_local_exclude_set(),
        )


_USUAL = _usual_keys(False), _usual_keys(True)
_WITHOUT_TRIPWIRE = [(included, excluded | TRIPWIRE) for included, excluded in _USUAL]
_PLAIN = _USUAL[0][0], _USUAL[0][1].add(DispatchKey.Python) | TRIPWIRE


def with_autograd() -> Any:
    """A context in which ops dispatch as at the top of a script, without autocast or torch.func.

    It is one of C++, since Ctrl-C can leave one written in Python entered.
    """
    return _WithKeys(*_USUAL[torch.is_inference_mode_enabled()])


def as_plain_tensors() -> Any:
    """A context in which a stand-in is a tensor without memory."""
    return _WithKeys(*_PLAIN)


def below_autograd(taping: Taping, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Composite ops, such as `linear`, then reach the recorder whole."""
    thread = SESSION.thread
    before = thread.taping
    try:
        thread.taping = taping
        with without_keys(_AUTOGRAD):
            return function(*args, **kwargs)
    finally:
        thread.taping = before


def under(taping: Taping, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Leaves the dispatch as it is."""
    thread = SESSION.thread
    before, followed = thread.taping, thread.followed
    try:
        thread.taping, thread.followed = taping, []
        result = function(*args, **kwargs)
        for tensor in thread.followed:
            if tensor.link:
                tensor.link.function = grad_fn_of(tensor)
        return result
    finally:
        thread.taping, thread.followed = before, followed


def by_pytorch(taping: Taping, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Hands an op that has bypassed autograd back to it."""
    with with_autograd():
        return under(taping, function, args, kwargs)


@dataclasses.dataclass(slots=True)
class View:
    """A call of one of the view ops that autograd itself knows."""

    call: Call
    overload: Any
    args: Sequence[Any]
    """Those after the base."""
    kwargs: dict[str, Any]

    def relate(self, base: torch.Tensor, results: Sequence[torch.Tensor]) -> None:
        """Has PyTorch make these new tensors views of the base, with its version and gradient."""
        thread = SESSION.thread
        try:
            thread.prepared = self.overload, results if self.call.several else results[0]
            with _WithKeys(*_WITHOUT_TRIPWIRE[torch.is_inference_mode_enabled()]):
                self.overload(base, *self.args, **self.kwargs)
        finally:
            thread.prepared = None
