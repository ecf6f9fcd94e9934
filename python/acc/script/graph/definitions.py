"""Ops that the compiler lacks and PyTorch does not decompose, in terms of others."""

from collections.abc import Callable
from typing import Any

import torch

from acc.script.autograd.tape import has_history
from acc.script.graph.calls import Operator
from acc.script.graph.rewrites import Rule, rewrites
from acc.script.graph.values import real
from acc.script.session import SESSION, Taping

_LARGEST_INVERSE = 512
_MOST_COMPARISONS = 1 << 26


def defines(names: str, on_complex: bool = False) -> Callable[[Rule], Rule]:
    """For a model or a gradient. Otherwise the host does the op itself."""

    def enter(rule: Rule) -> Rule:
        @rewrites(names, on_complex)
        def with_gradient(operator: Operator, a: dict[str, Any]) -> Any:
            tensors = [x for x in a.values() if isinstance(x, torch.Tensor)]
            is_taped = SESSION.thread.taping is Taping.ACC and has_history(tensors)
            is_in_step = SESSION.engine.depth and SESSION.thread.taping is Taping.ACC
            if not (is_taped or is_in_step) or operator.written not in ([], ["self"]):
                return NotImplemented
            result = rule(operator, a)
            is_done = not operator.written or result is NotImplemented
            return result if is_done else a["self"].copy_(result)

        return rule

    return enter


@rewrites("max_pool1d_with_indices max_pool2d_with_indices max_pool3d_with_indices")
def _pool_with_indices(operator: Operator, a: dict[str, Any]) -> Any:
    if SESSION.thread.taping is not Taping.ACC:
        return operator.overload(**a | {"self": real(a["self"])})
    _, indices = operator.overload(**a | {"self": real(a["self"])})
    return getattr(torch.ops.aten, operator.name.removesuffix("_with_indices"))(**a), indices


@defines("linalg_solve_triangular")
def _solve_triangular(operator: Operator, a: dict[str, Any]) -> Any:
    """Inverts the diagonal blocks of 1, 2, 4, ... rows, each size from the one before."""
    matrix, size = a["self"], a["self"].size(-1)
    if size > _LARGEST_INVERSE or matrix.is_complex():
        return NotImplemented
    places = torch.arange(size)
    is_inside = places[:, None] < places if a["upper"] else places[:, None] > places
    inverse = torch.eye(size, dtype=matrix.dtype)
    with SESSION.in_float32():
        if not a["unitriangular"]:
            inverse = inverse / matrix.diagonal(0, -2, -1).unsqueeze(-1)
        for level in range(max(1, (size - 1).bit_length())):
            joins_blocks = is_inside & ((places[:, None] ^ places) >> level == 1)
            inverse = inverse - inverse @ torch.where(joins_blocks, matrix, 0) @ inverse
        return inverse @ a["B"] if a["left"] else a["B"] @ inverse


@defines("scatter_reduce")
def _scatter_reduce(operator: Operator, a: dict[str, Any]) -> Any:
    x, dim, index = a["self"], a["dim"], a["index"]
    if a["reduce"] not in ("sum", "mean") or not (x.dim() and x.is_floating_point()):
        return NotImplemented
    counts = torch.zeros_like(x).scatter_add(dim, index, torch.ones_like(a["src"]))
    keeps_own = (counts == 0) | a["include_self"]
    total = torch.where(keeps_own, x, 0).scatter_add(dim, index, a["src"])
    return total if a["reduce"] == "sum" else total / (counts + keeps_own)


@defines("histc")
def _histogram(operator: Operator, a: dict[str, Any]) -> Any:
    """A mixture counts each expert's tokens with it, in every layer."""
    x, bins, low, high = a["self"].detach().flatten(), a["bins"], a["min"], a["max"]
    if low >= high or x.numel() * bins > _MOST_COMPARISONS or not x.is_floating_point():
        return NotImplemented
    places = ((x - low) * bins / (high - low)).floor().clamp(max=bins - 1)
    is_counted = (places[:, None] == torch.arange(bins)) & (x <= high)[:, None]
    return is_counted.sum(0).to(x.dtype)


@defines("_pdist_forward")
def _pdist(operator: Operator, a: dict[str, Any]) -> Any:
    x = a["self"]
    first, second = torch.triu_indices(len(x), len(x), 1)
    return torch.linalg.vector_norm(x[first] - x[second], a["p"], dim=-1)


@defines("asinh")
def _asinh(operator: Operator, a: dict[str, Any]) -> Any:
    sign = torch.where(a["self"] < 0, -1.0, 1.0)
    x = a["self"] * sign
    return sign * (x + x.square() / (1 + (1 + x.square()).sqrt())).log1p()


@defines("acosh")
def _acosh(operator: Operator, a: dict[str, Any]) -> Any:
    return (a["self"] + (a["self"].square() - 1).sqrt()).log()


@defines("hypot")
def _hypot(operator: Operator, a: dict[str, Any]) -> Any:
    return (a["self"].square() + a["other"].square()).sqrt()
