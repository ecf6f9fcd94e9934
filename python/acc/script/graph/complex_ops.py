"""Complex arithmetic and Fourier transforms, as real ops on the pairs that the ranks keep."""

import math
from typing import Any

import torch

from acc.script.graph.calls import Operator
from acc.script.graph.definitions import defines
from acc.script.session import SESSION

Parts = tuple[torch.Tensor, torch.Tensor]

_LARGEST_MATRIX = 64


def _is_complex(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_complex()


def _parts(x: torch.Tensor) -> Parts:
    if not x.is_complex():
        return x, torch.zeros_like(x)
    pairs = torch.view_as_real(x.resolve_conj())
    return pairs.select(-1, 0), pairs.select(-1, 1)


def _joined(real: torch.Tensor, imaginary: torch.Tensor) -> torch.Tensor:
    # A view would share the pairs' memory, and PyTorch's result is a tensor of its own.
    pairs = torch.stack(torch.broadcast_tensors(real, imaginary), -1).contiguous()
    return torch.view_as_complex(pairs).clone()


def _times(x: Parts, y: Parts) -> Parts:
    return x[0] * y[0] - x[1] * y[1], x[0] * y[1] + x[1] * y[0]


@defines("mul", on_complex=True)
def _multiply(operator: Operator, a: dict[str, Any]) -> Any:
    x, y = (a["self"], a["other"]) if _is_complex(a["self"]) else (a["other"], a["self"])
    if isinstance(y, complex):
        return NotImplemented
    if not _is_complex(y):
        return _joined(*(part * y for part in _parts(x)))
    return _joined(*_times(_parts(x), _parts(y))) if x.dtype == y.dtype else NotImplemented


@defines("abs", on_complex=True)
def _magnitude(operator: Operator, a: dict[str, Any]) -> Any:
    return torch.linalg.vector_norm(torch.view_as_real(a["self"]), dim=-1)


@defines("_conj")
def _conjugate(operator: Operator, a: dict[str, Any]) -> Any:
    real, imaginary = _parts(a["self"])
    return _joined(real, -imaginary)


@defines("_to_copy to", on_complex=True)
def _to_complex(operator: Operator, a: dict[str, Any]) -> Any:
    if not (dtype := a.get("dtype")) or not dtype.is_complex:
        return NotImplemented
    return _joined(*(part.to(dtype.to_real()) for part in _parts(a["self"])))


@defines("complex")
def _complex(operator: Operator, a: dict[str, Any]) -> Any:
    return _joined(a["real"], a["imag"])


@defines("polar")
def _polar(operator: Operator, a: dict[str, Any]) -> Any:
    return _joined(a["abs"] * a["angle"].cos(), a["abs"] * a["angle"].sin())


def _roots(rows: int, columns: int, length: int, sign: int, like: torch.Tensor) -> Parts:
    turns = torch.outer(torch.arange(rows), torch.arange(columns)) % length
    angles = turns.double() * (sign * 2 * math.pi / length)
    return angles.cos().to(like.dtype), angles.sin().to(like.dtype)


def _transform(x: Parts, sign: int) -> Parts:
    """Along the last dimension: one product if that is short, and else by Cooley and Tukey."""
    length = x[0].size(-1)
    rows = next((n for n in range(_LARGEST_MATRIX, 1, -1) if length % n == 0), length)
    if rows == length:
        cos, sin = _roots(length, length, length, sign, x[0])
        return x[0] @ cos - x[1] @ sin, x[0] @ sin + x[1] @ cos
    real, imaginary = (part.unflatten(-1, (rows, -1)).mT for part in x)
    real, imaginary = _transform((real, imaginary), sign)
    x = _times((real.mT, imaginary.mT), _roots(rows, length // rows, length, sign, real))
    real, imaginary = (part.mT.flatten(-2) for part in _transform(x, sign))
    return real, imaginary


def _along(x: Parts, dims: list[int], sign: int, normalization: int) -> Parts:
    """PyTorch's `normalization` is twice the power of the length that divides the result."""
    with SESSION.in_float32():
        for dim in dims:
            scale = x[0].size(dim) ** (-normalization / 2)
            moved = _transform((x[0].movedim(dim, -1), x[1].movedim(dim, -1)), sign)
            x = moved[0].movedim(-1, dim) * scale, moved[1].movedim(-1, dim) * scale
    return x


@defines("_fft_c2c _fft_r2c")
def _fourier(operator: Operator, a: dict[str, Any]) -> Any:
    sign = -1 if a.get("forward", True) else 1
    parts = _along(_parts(a["self"]), a["dim"], sign, a["normalization"])
    if not a.get("onesided"):
        return _joined(*parts)
    last = a["dim"][-1]
    return _joined(*(part.narrow(last, 0, part.size(last) // 2 + 1) for part in parts))


@defines("_fft_c2r")
def _fourier_to_real(operator: Operator, a: dict[str, Any]) -> Any:
    """Each frequency but the first and Nyquist's stands for its mirror image too."""
    *others, last = a["dim"]
    length, kept = a["last_dim_size"], a["last_dim_size"] // 2 + 1
    parts = _along(_parts(a["self"]), others, 1, a["normalization"])
    copies = torch.where(2 * torch.arange(kept) % length == 0, 1, 2)
    real, imaginary = (
        torch.constant_pad_nd(part.movedim(last, -1)[..., :kept] * copies, [0, length - kept])
        for part in parts
    )
    return _along((real, imaginary), [-1], 1, a["normalization"])[0].movedim(-1, last).clone()
