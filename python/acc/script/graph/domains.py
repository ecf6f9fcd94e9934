"""Ops that PyTorch refuses for some values. acc must, too, before a weight or a count changes."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import torch

from acc.script.graph.calls import Invocation
from acc.script.graph.nodes import Call, Meta, Node
from acc.script.graph.values import real
from acc.script.messages import where
from acc.script.session import SESSION, Taping
from acc.script.tensor.cells import Cell
from acc.script.tensor.dispatch import below_autograd
from acc.script.tensor.standin import StandIn


@dataclasses.dataclass
class _Domain:
    operand: torch.Tensor
    lowest: int
    highest: int
    error: type[Exception] = IndexError
    exception: int | None = None
    what: str = "an index"

    def offenders(self, x: torch.Tensor) -> torch.Tensor:
        """A count, which micro-batches can add up. NaN is outside any range."""
        inside = (x >= self.lowest) & (x <= self.highest)
        allowed = inside if self.exception is None else inside | (x == self.exception)
        return torch.where(allowed, 0.0, 1.0).sum()

    def holds(self, x: torch.Tensor) -> bool:
        lowest, highest = x.aminmax()
        is_inside = self.lowest <= lowest.item() and highest.item() <= self.highest
        return is_inside or not self.offenders(x)

    def includes(self, bounds: "Bounds | None") -> bool:
        return bool(bounds and self.lowest <= bounds[0] and bounds[1] <= self.highest)

    def violation(self, op: str) -> Exception:
        return self.error(
            f"{where()}: {op} has {self.what} that is out of range [{self.lowest}, {self.highest}]"
        )


def _size(x: torch.Tensor, dim: int) -> int:
    return x.shape[dim] if x.dim() else 1


def _along_dim(error: type[Exception]) -> Callable[[dict[str, Any]], list[_Domain]]:
    return lambda a: [_Domain(a["index"], 0, _size(a["self"], a["dim"]) - 1, error)]


def _from_either_end(name: str) -> Callable[[dict[str, Any]], list[_Domain]]:
    def domains(a: dict[str, Any]) -> list[_Domain]:
        size = a["self"].numel() if a["dim"] is None else _size(a["self"], a["dim"])
        return [_Domain(a[name], -size, size - 1)]

    return domains


def _subscripts(a: dict[str, Any]) -> Iterator[_Domain]:
    for size, index in zip(a["self"].shape, a["indices"], strict=False):
        if index is not None and index.dtype is not torch.bool:
            yield _Domain(index, -size, size - 1)


def _labels(a: dict[str, Any]) -> Iterator[_Domain]:
    if not a["target"].is_floating_point():
        classes = a["self"].shape[min(1, a["self"].dim() - 1)]
        yield _Domain(a["target"], 0, classes - 1, exception=a["ignore_index"])


def _divisor(a: dict[str, Any]) -> list[_Domain]:
    other = torch.as_tensor(a["other"]).long()
    return [
        _Domain(other.abs(), 1, torch.iinfo(other.dtype).max, RuntimeError, what="a divisor's size")
    ]


_DIVISIONS = frozenset(["div", "floor_divide", "fmod", "remainder"])
_RESTRICTED: dict[str, Callable[[dict[str, Any]], Any]] = {
    "embedding": lambda a: [_Domain(a["indices"], 0, len(a["weight"]) - 1)],
    "one_hot": lambda a: [_Domain(a["self"], 0, a["num_classes"] - 1, RuntimeError)],
    "binary_cross_entropy": lambda a: [
        _Domain(a[name], 0, 1, RuntimeError, what="a value") for name in ("self", "target")
    ],
    "index_fill": _from_either_end("index"),
    "take_along_dim": _from_either_end("indices"),
    **dict.fromkeys(_DIVISIONS, _divisor),
    **dict.fromkeys(["gather", "scatter", "scatter_add"], _along_dim(RuntimeError)),
    **dict.fromkeys(["index_add", "index_copy", "index_select"], _along_dim(IndexError)),
    **dict.fromkeys(["_index_put_impl", "index", "index_put"], _subscripts),
    **dict.fromkeys(["cross_entropy_loss", "nll_loss", "nll_loss2d", "nll_loss_nd"], _labels),
}

_MOVE_ELEMENTS = {"_unsafe_view", "clone", "contiguous", "flatten", "flip", "gather", "index"}
_MOVE_ELEMENTS |= {"index_select", "repeat", "reshape", "roll", "take_along_dim"}
_FIND_PLACES = {"argmax": 0, "argmin": 0, "argsort": 0, "max": 1, "min": 1, "sort": 1, "topk": 1}
"""By op, the result that holds places along a dimension of the operand."""


Bounds = tuple[float, ...]
"""The least and the greatest element, or looser ones."""


def _places_along(call: Call, operand: Meta) -> Bounds:
    return 0, (operand.shape[call.arguments["dim"]] if operand.shape else 1) - 1


def bounds_after(call: Call, operands: list[Cell]) -> Bounds | None:
    """Of indices that the host is yet to compute."""
    if _FIND_PLACES.get(call.op) == 0 and call.arguments.get("dim") is not None:
        return _places_along(call, operands[0].meta)
    if call.op not in ("cat", "clone", "stack") or call.results[0].dtype is not torch.int64:
        return None
    parts = [_bounds_at_hand(x.root.node) for x in operands if x.meta.count]
    ends = [end for part in parts for end in part or ()]
    return (min(ends), max(ends)) if parts and all(parts) else None


def _bounds_at_hand(node: Node) -> Bounds | None:
    if node.host is None:
        return getattr(node.remote, "bounds", None)
    return tuple(x.item() for x in node.host.aminmax())


def _bounds(node: Node) -> Bounds | None:
    """As far as they follow from the ops that make it."""
    index = 0
    while node.pending and (call := node.call) and node.inputs:
        source = node.inputs[0]
        if _FIND_PLACES.get(call.op) == index and call.arguments.get("dim") is not None:
            return _places_along(call, source.meta)
        if not (call.is_view or call.op == "item" or call.op in _MOVE_ELEMENTS):
            return None
        node, index = source, call.arguments["index"] if call.op == "item" else 0
    return None if node.pending else tuple(x.item() for x in node.value().aminmax())


def _is_known(x: torch.Tensor) -> bool:
    return not isinstance(x, StandIn) or not x.cell.root.current().pending


def is_restricted(call: Call) -> bool:
    return call.op in _RESTRICTED and not (call.op in _DIVISIONS and call.results[0].is_continuous)


def admit(invocation: Invocation) -> bool:
    """Raises what is known to be wrong, and leaves the rest for the next flush to confirm.

    False if the op is valid, but the ranks would give another result than PyTorch.
    """
    op = invocation.operator.name
    arguments = invocation.arguments()
    domains = [x for x in _RESTRICTED[op](arguments) if x.operand.numel()]
    for domain in domains:
        if _is_known(x := domain.operand):
            node = x.cell.root.node if isinstance(x, StandIn) else None
            is_proven = node and node.host is None and domain.includes(_bounds_at_hand(node))
            if not (is_proven or domain.holds(real(x))):
                raise domain.violation(op)
            continue
        assert isinstance(x, StandIn)
        if not domain.includes(_bounds(x.cell.current())):
            count = below_autograd(Taping.HOSTED, domain.offenders, (x,), {})
            SESSION.engine.assume_zero(count.cell.current(), domain.violation(op))
    return not _writes_one_place_twice(op, arguments, domains)


def _writes_one_place_twice(op: str, a: dict[str, Any], domains: list[_Domain]) -> bool:
    """PyTorch keeps one of the values, and the ranks would take their mean."""
    written = a.get("values", a.get("src", a.get("source")))
    overwrites = op in ("_index_put_impl", "index_copy", "index_put", "scatter")
    if not overwrites or a.get("accumulate") or a.get("reduce") or written is None:
        return False
    if written.numel() < 2 or not domains:
        return False
    first = domains[0].operand
    is_line = len(domains) == 1 and first.dim() == 1
    if (is_line or op == "scatter") and _are_distinct(first, 0 if is_line else a["dim"]):
        return False
    places = torch.zeros((), dtype=torch.int64)
    for domain in domains:
        size = domain.highest + 1
        places = places * size + real(domain.operand) % size
    is_by_row = op == "scatter" and places.dim()
    ordered = (
        places.movedim(a["dim"], -1).sort().values if is_by_row else places.flatten().sort()[0]
    )
    return bool((ordered.diff() == 0).any())


def _are_distinct(indices: torch.Tensor, dim: int) -> bool:
    """Along `dim`, without a read that would end the function: a sort gives each place once."""
    node = indices.cell.current() if isinstance(indices, StandIn) else None
    if node and node.call and node.call.op == "item":
        node = node.inputs[0] if node.call.arguments["index"] == 1 else None
    if not (node and node.call and node.call.op in ("argsort", "sort", "topk") and indices.dim()):
        return False
    return bool((node.call.arguments["dim"] - dim) % indices.dim() == 0)
