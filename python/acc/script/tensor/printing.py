"""A stand-in prints as PyTorch's tensor would, the name of its `grad_fn` included."""

from typing import Any

import torch
from torch import _tensor_str

_PREFIX = "tensor("


def with_gradient_function(real: torch.Tensor, function: Any) -> str:
    is_usual = real.dtype.to_real() == torch.get_default_dtype()
    suffixes = [] if is_usual else [f"dtype={real.dtype}"]
    suffixes.append(f"grad_fn=<{type(function).__name__}>")
    elements = _PREFIX + _tensor_str._tensor_str(real, len(_PREFIX))
    return str(_tensor_str._add_suffixes(elements, suffixes, len(_PREFIX), force_newline=False))
