"""What a number that was computed from the whole batch says of each process's part of it.

Every process would have about the same mean, and their sums would add up to the whole.
"""

import collections
import enum
import weakref
from collections.abc import Iterator, Sequence

import torch

from acc.script.graph.nodes import Node
from acc.script.tensor.standin import StandIn

_SUMS = frozenset(["count_nonzero", "nansum", "sum"])
_REDUCED_BY_SUM = 2
"""ATen's code for a loss's `reduction`."""
_LONGEST_FORMULA, _DEEPEST_SUM = 256, 64


class Kind(enum.Enum):
    MEAN = enum.auto()
    SUM = enum.auto()
    SHARE = enum.auto()
    """A sum over a total of all processes, times their count, which their average then undoes."""


def _constants(node: Node) -> Iterator[float]:
    given = [x.host.item() for x in node.inputs if x.host is not None and x.meta.count == 1]
    return (x for x in (*node.numbers, *given) if not isinstance(x, complex))


def _is_one_number(node: Node) -> bool:
    repeats = node.call and node.call.op == "repeat" and node.inputs[0].meta.count == 1
    return bool(node.meta.count == 1 or repeats)


def _adds_rows(node: Node, rows: int, own_rows: int, depth: int = 0) -> bool:
    """Whether it is a sum over the batch, perhaps scaled up, or over one process's batch size."""
    if not (call := node.call) or not node.inputs or depth > _DEEPEST_SUM:
        return False
    shape = node.inputs[0].meta.shape
    if any(x.meta.count > 1 for x in node.inputs):
        if call.arguments.get("reduction") == _REDUCED_BY_SUM:
            return bool(shape) and shape[0] % rows == 0
        return call.op == "sum" and len(shape) > 1 and shape[0] == rows
    sources = [x for x in node.inputs if x.differentiable]
    if call.op == "div":
        is_own = node.numbers == (own_rows,) or call.arguments.get("other") == own_rows
        return is_own and _adds_rows(node.inputs[0], rows, own_rows, depth + 1)
    is_scaled = call.op == "mul" and len(node.inputs) == 1 and min(_constants(node), default=0) >= 1
    is_linear = is_scaled or call.op in ("add", "neg", "sub")
    return (
        is_linear
        and bool(sources)
        and all(_adds_rows(x, rows, own_rows, depth + 1) for x in sources)
    )


class Scalars:
    def __init__(self) -> None:
        self._known: weakref.WeakKeyDictionary[Node, Kind] = weakref.WeakKeyDictionary()
        self.totals: collections.deque[float] = collections.deque(maxlen=8)
        """The last counts that the script has gathered."""

    def remember(self, node: Node, processes: int) -> None:
        """Before it loses its history."""
        if _is_one_number(node) and (kind := self._kind_of(node, processes)):
            self._known[node] = kind

    def follows_any(self, tensors: Sequence[torch.Tensor]) -> bool:
        nodes = (x.cell.root.node for x in tensors if isinstance(x, StandIn))
        return any(x in self._known for x in nodes)

    def kind_of(self, tensor: torch.Tensor, processes: int) -> Kind | None:
        """Of a number, or of a tensor that repeats one."""
        node = tensor.cell.root.node if isinstance(tensor, StandIn) else None
        if not node or not (_is_one_number(node) or node in self._known):
            return None
        return self._kind_of(node, processes)

    def as_averaged(self, loss: torch.Tensor, processes: int, rows: int) -> torch.Tensor:
        """The mean of the processes' losses. `rows` counts those of all, or is 0 if unknown."""
        node = loss.cell.root.node if processes > 1 and isinstance(loss, StandIn) else None
        if node and rows and _adds_rows(node, rows, rows // processes):
            return loss / processes
        is_share = processes > 1 and self.totals and self.kind_of(loss, processes) is Kind.SHARE
        return loss / processes if is_share else loss

    def _kind_of(self, result: Node, processes: int) -> Kind | None:
        """From the reductions that it comes of, and the arithmetic on single numbers after them."""
        kinds: set[Kind] = set()
        factors: list[float] = []
        divisors: list[float] = []
        formula, divides = [result], False
        for node in formula:
            if known := self._known.get(node):
                kinds.add(known)
            elif not (call := node.call):
                continue
            elif any(x.meta.count > 1 for x in node.inputs):
                is_sum = call.op in _SUMS or call.arguments.get("reduction") == _REDUCED_BY_SUM
                kinds.add(Kind.SUM if is_sum else Kind.MEAN)
            elif len(formula) > _LONGEST_FORMULA:
                return None
            else:
                divides |= call.op == "div"
                {"mul": factors, "div": divisors}.get(call.op, []).extend(_constants(node))
                formula += [x for x in node.inputs if x not in formula]
        if kinds == {Kind.SUM} and divides:
            is_scaled = any(x and x % processes == 0 for x in factors)
            is_of_all = any((x if is_scaled else x * processes) in self.totals for x in divisors)
            return Kind.SHARE if is_of_all else Kind.MEAN
        if Kind.MEAN in kinds:  # Times a count of rows, it would be a sum again.
            return None if any(x > 1 and x % processes == 0 for x in factors) else Kind.MEAN
        return next(iter(kinds)) if len(kinds) == 1 else None
