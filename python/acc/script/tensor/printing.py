"""A stand-in prints as PyTorch's tensor would, the name of its `grad_fn` included."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch import _tensor_str

from acc.script.graph.nodes import Call

_PREFIX = "tensor("


@contextlib.contextmanager
def with_autograd() -> Iterator[None]:
    """PyTorch's own, for ordinary tensors, wherever in a dispatch this is."""
    with torch._C.DisableTorchFunction(), torch.inference_mode(False), torch.enable_grad():
        yield


@functools.cache
def gradient_function(call: Call | None) -> Any:
    """An object with the name of PyTorch's. The graph is acc's own, so there is nothing to walk."""
    name = "CopySlices"
    if call and call.example:
        operands, numbers = call.example
        with with_autograd():
            examples = [x.empty("meta").requires_grad_(x.dtype.is_floating_point) for x in operands]
            try:
                result = call.on_host(examples, numbers)
                name = type((result[0] if call.several else result).grad_fn).__name__
            except RuntimeError:
                name = f"{call.op.title()}Backward0"
    return type(name, (), {"next_functions": (), "name": lambda _: name})()


def with_gradient_function(real: torch.Tensor, function: Any) -> str:
    suffixes = [f"dtype={real.dtype}"] if real.dtype != torch.get_default_dtype() else []
    suffixes.append(f"grad_fn=<{function.name()}>")
    elements = _PREFIX + _tensor_str._tensor_str(real, len(_PREFIX))
    return str(_tensor_str._add_suffixes(elements, suffixes, len(_PREFIX), force_newline=False))
