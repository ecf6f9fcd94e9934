"""Ops that the compiler lacks and PyTorch does not decompose, in terms of others."""

import math
from collections.abc import Callable
from typing import Any

import torch

from acc.script.graph.calls import Operator
from acc.script.graph.recording import needs_gradient
from acc.script.graph.rewrites import Rule, real, rewrites
from acc.script.messages import refusal, tell
from acc.script.tensor.printing import with_autograd


def defines(names: str) -> Callable[[Rule], Rule]:
    """For where a gradient is needed. Otherwise the host does the op itself."""

    def enter(rule: Rule) -> Rule:
        @rewrites(names)
        def with_gradient(operator: Operator, a: dict[str, Any]) -> Any:
            if not needs_gradient([x for x in a.values() if isinstance(x, torch.Tensor)]):
                return NotImplemented
            result = rule(operator, a)
            return a["self"].copy_(result) if operator.written else result

        return rule

    return enter


@defines("median kthvalue")
def _order_statistic(operator: Operator, a: dict[str, Any]) -> Any:
    x, dim = (a["self"], a["dim"]) if "dim" in a else (a["self"].flatten(), 0)
    place = a["k"] - 1 if "k" in a else (x.size(dim) - 1) // 2
    found = [part.narrow(dim, place, 1) for part in x.sort(dim=dim, stable=True)]
    values, indices = (part if a.get("keepdim") else part.squeeze(dim) for part in found)
    return (values, indices) if "dim" in a else values


@defines("mode")
def _chosen_on_host(operator: Operator, a: dict[str, Any]) -> Any:
    x, dim = a["self"], a["dim"]
    _, indices = operator.overload(**a | {"self": real(x)})
    if indices.dim() == x.dim():
        return x.gather(dim, indices), indices
    return x.gather(dim, indices.unsqueeze(dim)).squeeze(dim), indices


@rewrites("max_pool1d_with_indices max_pool2d_with_indices max_pool3d_with_indices")
def _pool_with_indices(operator: Operator, a: dict[str, Any]) -> Any:
    _, indices = operator.overload(**a | {"self": real(a["self"])})
    return getattr(torch.ops.aten, operator.name.removesuffix("_with_indices"))(**a), indices


@defines("logcumsumexp")
def _logcumsumexp(operator: Operator, a: dict[str, Any]) -> Any:
    x = a["self"].movedim(a["dim"], -1)
    is_earlier = torch.ones(x.size(-1), x.size(-1), dtype=torch.bool).tril()
    terms = torch.where(is_earlier, x.unsqueeze(-2), -torch.inf)
    return terms.logsumexp(-1).movedim(-1, a["dim"])


@defines("scatter_reduce")
def _scatter_reduce(operator: Operator, a: dict[str, Any]) -> Any:
    x, dim, index, how = a["self"], a["dim"], a["index"], a["reduce"]
    source = a["src"][tuple(map(slice, index.shape))]

    def total(own: torch.Tensor, others: torch.Tensor) -> torch.Tensor:
        return own.to(x.dtype).scatter_add(dim, index, others.to(x.dtype))

    own_counts = (total(torch.zeros_like(x), torch.ones_like(source)) == 0) | a["include_self"]
    counts = torch.ones_like(source, dtype=torch.bool)
    if how in ("amax", "amin"):
        # The host picks the winners: in 16 bits, the backward pass may round them otherwise.
        known = {name: real(a[name]).clone() for name in ("self", "index", "src")}
        extremes = operator.overload(**a | known)
        own_counts = own_counts & (known["self"] == extremes)
        counts = known["src"][tuple(map(slice, index.shape))] == extremes.gather(
            dim, known["index"]
        )
    elif how not in ("sum", "mean"):
        raise refusal(f"acc has no gradient for scatter_reduce with '{how}'", "sum logarithms")
    result = total(torch.where(own_counts, x, 0), torch.where(counts, source, 0))
    return result if how == "sum" else result / total(own_counts, counts)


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


@defines("lgamma digamma")
def _gamma(operator: Operator, a: dict[str, Any]) -> Any:
    """Stirling's series, four places on, and the reflection formula for negative numbers."""
    given = a["self"]
    is_reflected = given < 0
    x = torch.where(is_reflected, 1 - given, given)
    angle = math.pi * torch.where(is_reflected, given, 0.5)
    z = x + 4
    w = 1 / z.square()
    if operator.name == "digamma":
        y = z.log() - 0.5 / z - w * (1 / 12 - w * (1 / 120 - w / 252))
        y = y - sum(1 / (x + step) for step in range(4))
        return torch.where(is_reflected, y - math.pi / angle.tan(), y)
    y = (
        (z - 0.5) * z.log()
        - z
        + math.log(2 * math.pi) / 2
        + (1 / 12 - w * (1 / 360 - w / 1260)) / z
    )
    y = y - sum((x + step).log() for step in range(4))
    return torch.where(is_reflected, (math.pi / angle.sin().abs()).log() - y, y)


@rewrites("_grouped_mm")
def _grouped_product(operator: Operator, a: dict[str, Any]) -> Any:
    """Every expert sees every row, so that no shape depends on the routing."""
    rows, weights = a["self"], a["mat2"]
    if rows.dim() != 2 or weights.dim() != 3 or a["bias"] is not None:
        return NotImplemented
    tell("each expert of a mixture computes all tokens, which multiplies its cost")
    group = (torch.arange(len(rows))[:, None] >= a["offs"]).sum(1, keepdim=True)
    return sum(torch.where(group == i, rows @ weight, 0) for i, weight in enumerate(weights))


@defines("ctc_loss")
def _ctc_loss(operator: Operator, a: dict[str, Any]) -> Any:
    """The host finds the losses and their slopes, and the ranks go on from there."""
    tell("the script's own process computes ctc_loss, which the ranks lack")
    scores = a["log_probs"]
    given = {name: real(value) for name, value in a.items()}
    given["log_probs"] = given["log_probs"].detach().requires_grad_()
    with with_autograd():
        losses = operator.overload(**given)
        (slopes,) = torch.autograd.grad(losses.sum(), given["log_probs"])
    change = torch.where(slopes != 0, scores - scores.detach(), 0) * slopes
    return losses.detach() + (change.sum((0, 2)) if losses.dim() else change.sum())
