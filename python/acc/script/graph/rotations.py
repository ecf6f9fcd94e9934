"""As much of complex numbers as rotary embeddings use: pairs, viewed as one and multiplied."""

from typing import Any

import torch

from acc.script.graph.calls import Operator
from acc.script.graph.definitions import defines
from acc.script.messages import refusal

aten = torch.ops.aten


class _Pairs(torch.Tensor):
    parts: torch.Tensor

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is aten.view_as_real.default:
            return args[0].parts
        if func is not aten.mul.Tensor or not all(map(_is_complex, args)):
            raise refusal(f"acc has no gradient for a complex {func}", "use pairs of real numbers")
        (a, b), (c, d) = (_parts_of(x).unbind(-1) for x in args)
        return _pairs(torch.stack([a * c - b * d, a * d + b * c], dim=-1))


def _is_complex(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_complex()


def _parts_of(x: torch.Tensor) -> torch.Tensor:
    return x.parts if isinstance(x, _Pairs) else torch.view_as_real(x.resolve_conj())


def _pairs(parts: torch.Tensor) -> _Pairs:
    pairs = torch.Tensor._make_wrapper_subclass(_Pairs, parts.shape[:-1], dtype=torch.complex64)
    pairs.parts = parts
    return pairs


@defines("view_as_complex")
def _view_as_complex(operator: Operator, a: dict[str, Any]) -> Any:
    return _pairs(a["self"])
