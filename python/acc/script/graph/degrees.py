"""The power of a batch's rows that a loss grows with: 0 for a mean over them, and 1 for a sum.

It is a dimensional analysis of the ops between the model's last layers and the loss. Most losses
are means, so whatever is in doubt counts towards 0.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable, Collection, Hashable
from typing import Any

from acc.script.graph.batches import PRODUCTS
from acc.script.graph.nodes import BACKWARD, VARIABLE, Call, Node, Role, fill_in
from acc.script.graph.rows import CONTRACTIONS, PICKS, RESHAPES, SCATTERS, dim_after
from acc.script.messages import where
from acc.script.native import ancestors

_SUMS = frozenset(["count_nonzero", "nansum", "sum"])
_REDUCED_BY_SUM = 2
"""ATen's code for a loss's `reduction`."""

_LAYERS = (PRODUCTS - CONTRACTIONS) | {BACKWARD, "embedding", "embedding_bag"}
_LINEAR = _SUMS | RESHAPES | SCATTERS | {
    "_to_copy", "abs", "add", "amax", "amin", "cat", "clamp", "clamp_max", "clamp_min", "clone",
    "contiguous", "gather", "index", "index_select", "masked_fill", "masked_select", "max",
    "maximum", "mean", "min", "minimum", "nan_to_num", "nanmean", "neg", "relu", "rsub", "stack",
    "sub", "to", "where",
}  # fmt: skip
_ALONG_A_DIM = {"_softmax", "cumprod", "cumsum", "logcumsumexp", "softmax", "sort"}
_NORMS = {"linalg_matrix_norm", "linalg_norm", "linalg_vector_norm", "norm"}
_POWERS = {"reciprocal": -1.0, "rsqrt": -0.5, "sqrt": 0.5, "square": 2.0}


def is_sum(call: Call) -> bool:
    return call.op in _SUMS or call.arguments.get("reduction") == _REDUCED_BY_SUM


@dataclasses.dataclass(frozen=True)
class _Growth:
    """Of a tensor that depends on the rows."""

    sizes: tuple[int, ...]
    """Of the last tensor on the way that had rows, theirs first."""
    degree: float = 0
    dim: int | None = None
    """The one that still holds rows."""
    picked: frozenset[int] = frozenset()
    """The rows that a loop in Python has taken so far."""
    is_entangled: bool = False
    """Whether a row's entries depend on the other rows, so that their sum need not grow."""

    @property
    def is_reduced(self) -> bool:
        return self.dim is None and not self.picked


def _with_rows(node: Node, dim: int, degree: float = 0, is_entangled: bool = False) -> _Growth:
    shape = node.meta.shape
    sizes = shape[dim], *shape[:dim], *shape[dim + 1 :]
    return _Growth(sizes, degree, dim, is_entangled=is_entangled)


def _products(sizes: Collection[int]) -> set[int]:
    subsets = (itertools.combinations(sizes, length) for length in range(len(sizes) + 1))
    return set(map(math.prod, itertools.chain(*subsets)))


def _is_whole(number: float) -> bool:
    """A count may have a little added, against division by zero."""
    return math.isfinite(number) and number > 0.5 and abs(number - round(number)) < 1e-3


def _is_state(node: Node) -> bool:
    value = node.inputs[0] if node.call is VARIABLE else node
    return value.role is not Role.VALUE


def _is_formula(node: Node) -> bool:
    return bool(node.call and node.call.op not in _LAYERS and not _is_state(node))


def _known_number(operand: Any) -> float | None:
    if isinstance(operand, Node):
        is_known = operand.host is not None and operand.meta.count == 1
        operand = operand.value().item() if is_known and not operand.differentiable else None
    return operand if isinstance(operand, int | float) else None


def _adds_up_to_one(node: Node) -> bool:
    """As the weights of a mean do."""
    weights = node.host if node.meta.dtype.is_floating_point else None
    return weights is not None and abs(weights.sum().item() - 1) < 1e-4 and bool(weights.max() < 1)


class Degrees:
    def __init__(
        self,
        loss: Node,
        processes: int,
        batches: Collection[int],
        datasets: Collection[int],
        is_share: Callable[[Node], bool],
        has_held: Callable[[Hashable, set[Hashable]], bool],
    ) -> None:
        """`batches` and `datasets` have the counts of rows in those that the script has loaded."""
        self._datasets = datasets
        self._processes, self._is_share, self._has_held = processes, is_share, has_held
        nodes = sorted(ancestors([loss], _is_formula), key=lambda x: x.serial)
        self._places = {node: place for place, node in enumerate(nodes)}
        self._ops = tuple(x.call.op for x in nodes if x.call and x.differentiable)
        shapes = [x.meta.shape for x in nodes if x.differentiable and x.call and not _is_state(x)]
        extents = next((shape[:2] for shape in shapes if shape), ())
        self._rows = max(batches, key=lambda n: (n in extents, any(x % n == 0 for x in extents), n))
        self._growths: dict[Node, _Growth] = {}
        self.lags: dict[Node, list[float]] = {}
        """For an op that joins terms of different degrees, how far each is below the highest."""
        for node in nodes:
            if not (node.call and node.call.several) and (growth := self._growth_of(node)):
                self._growths[node] = growth
        self.of_loss = max(self._degree(loss), 0)

    def _degree(self, operand: Any) -> float:
        growth = self._growths.get(operand) if isinstance(operand, Node) else None
        return growth.degree if growth else 0

    def _growth_of(self, node: Node) -> _Growth | None:
        whole = node.inputs[0] if node.call and node.call.op == "item" else node
        if not (call := whole.call) or not _is_formula(whole):
            return self._at_start(node, whole)
        sources = [x for x in whole.inputs if x in self._growths and not self._defers(x, whole)]
        if not sources:
            return None
        source = min(sources, key=lambda x: (not x.differentiable, self._growths[x].dim is None))
        given = fill_in(call.arguments, whole.inputs, whole.numbers)
        growth = self._growths[source]
        growth = dataclasses.replace(
            growth,
            degree=self._elementwise(whole, given, growth),
            is_entangled=any(self._growths[x].is_entangled for x in sources),
        )
        if growth.dim is None:
            picked = frozenset().union(*(self._growths[x].picked for x in sources))
            return self._in_loop(node, given, dataclasses.replace(growth, picked=picked))
        if (dim := dim_after(call, given, source, growth.dim, node.meta.shape)) is None:
            return self._reduced(node, call, given, growth)
        rank = len(node.meta.shape)
        entangles = call.op in _ALONG_A_DIM and given["dim"] % rank == dim
        return _with_rows(node, dim, growth.degree, growth.is_entangled or entangles)

    def _defers(self, data: Node, node: Node) -> bool:
        """Data may only seem to have rows. An operand with a gradient knows better."""
        assert node.call
        dim = self._growths[data].dim
        if data.differentiable or dim is None or node.call.op not in ("add", "div", "mul", "sub"):
            return False
        from_end = len(data.meta.shape) - dim
        shapes = (x.meta.shape for x in node.inputs if x.differentiable)
        return any(len(shape) >= from_end and shape[-from_end] > 1 for shape in shapes)

    def _at_start(self, node: Node, whole: Node) -> _Growth | None:
        """For data, and the result of a layer."""
        shape = node.meta.shape
        if node.meta.count < 2 or all(map(_is_state, whole.inputs or [whole])) or _is_state(node):
            return None
        if not whole.call and not node.differentiable:
            return _with_rows(node, 0) if shape[0] % self._rows == 0 else None
        # Time may come before the rows, and a packed row has its tokens in their place.
        follows_time = len(shape) > 2 and shape[0] != self._rows == shape[1]
        return _with_rows(node, int(follows_time or (shape[0] == 1 and len(shape) > 1)))

    def _reduced(self, node: Node, call: Call, given: dict[str, Any], growth: _Growth) -> _Growth:
        """For an op that leaves no dimension for the rows."""
        if call.op in PICKS:
            assert node.call
            index = node.call.arguments["index"] if call.several else given["index"]
            return _Growth(growth.sizes, growth.degree, None, frozenset([index % growth.sizes[0]]))
        gained = float(is_sum(call) or call.op in CONTRACTIONS | SCATTERS)
        if call.op in _NORMS:
            order = given.get("ord", given.get("p"))
            gained = 1 / order if isinstance(order, int | float) and order else 0.5
        return _Growth(growth.sizes, 0 if growth.is_entangled else max(growth.degree + gained, 0))

    def _in_loop(self, node: Node, given: dict[str, Any], growth: _Growth) -> _Growth:
        """Once all rows have been picked, they are joined, or their terms are added up."""
        if len(growth.picked) < growth.sizes[0] or not node.call:
            return growth
        if node.call.op in ("cat", "stack"):
            return _Growth(growth.sizes, growth.degree, given["dim"] % len(node.meta.shape))
        return _Growth(growth.sizes, growth.degree + (node.call.op in ("add", "sub")))

    def _elementwise(self, node: Node, given: dict[str, Any], growth: _Growth) -> float:
        """The degree of the op's result, before it reduces anything."""
        assert node.call
        op = node.call.op
        if op in ("div", "mul") and node.meta.count == 1 and self._is_share(node):
            return 1
        if op == "div":
            return self._quotient(node, given["self"], given["other"])
        if op == "mul" or op in CONTRACTIONS:
            factors = [given["self"], given["other"]] if op == "mul" else node.inputs
            return sum(self._as_factor(x, growth) for x in factors)
        if op in _LINEAR or node.call.is_view:
            return self._joined(node, growth)
        exponent = _POWERS.get(op) or _known_number(given.get("exponent"))
        return growth.degree * exponent if exponent and growth.is_reduced else 0

    def _joined(self, node: Node, growth: _Growth) -> float:
        terms = [x for x in node.inputs if x.differentiable]
        degrees = [*map(self._degree, terms or (x for x in node.inputs if x in self._growths))]
        if not growth.is_reduced:
            return min(degrees)
        if terms and max(min(degrees), 0) < (highest := max(degrees)):
            self.lags[node] = [highest - max(self._degree(x), 0) for x in node.inputs]
        return max(degrees)

    def _quotient(self, node: Node, dividend: Node, divisor: Any) -> float:
        growth = self._growths.get(dividend)
        degree = self._degree(dividend) - self._degree(divisor)
        if not growth or (growth.is_reduced and growth.degree <= 0):
            return degree
        if not isinstance(divisor, Node):
            return degree - self._counts_rows(node, divisor, growth)
        # What the script has computed by itself from the batch, as `mask.sum()`, has no history.
        known = self._growths.get(divisor)
        if divisor.differentiable or _is_state(divisor) or (known and known.is_reduced):
            return degree
        return degree - (growth.is_reduced or divisor.meta.count == 1)

    def _as_factor(self, factor: Any, growth: _Growth) -> float:
        if isinstance(factor, Node) and factor in self._growths:
            return -1 if not factor.call and _adds_up_to_one(factor) else self._degree(factor)
        if growth.is_reduced and growth.degree <= 0:
            return 0
        if not (number := _known_number(factor)) or not _is_whole(inverse := abs(1 / number)):
            return 0
        # A coefficient is typed with few digits.
        is_short = math.isclose(number, float(f"{number:.3g}"), rel_tol=1e-6)
        return -(round(inverse) in self._counts(growth) if is_short else inverse >= self._rows)

    def _counts(self, growth: _Growth) -> set[int]:
        """What `len`, `size` and `numel` can have given."""
        extent, *others = growth.sizes
        return {rows * x for rows in (self._rows, extent) for x in _products(others)}

    def _counts_rows(self, node: Node, number: float, growth: _Growth) -> bool:
        """A number of Python's does not say whether it comes of the batch."""
        if not _is_whole(abs(number)):
            return abs(number) > self._rows
        count, counts = round(abs(number)), self._counts(growth)
        if count in counts:
            return True
        # A float, or entries that were selected by value, suggest that something was counted.
        is_size = type(number) is int and growth.sizes[0] % self._rows == 0
        fits = {
            "the batch of one process": is_size and count * self._processes in counts,
            "another size": is_size and count in growth.sizes,
            "a data set": type(number) is int and count in self._datasets,
            "a half": count == 2 and growth.sizes[0] % self._rows == 0,
        }
        place = where(), self._ops, self._places[node]
        return not self._has_held(place, {name for name, does in fits.items() if does})
