"""What a number that was computed from the whole batch says of each process's part of it.

Every process would have about the same mean, and their sums would add up to the whole.
"""

import collections
import enum
import weakref
from collections.abc import Hashable, Iterator, Sequence

import torch

from acc.script.graph.degrees import is_sum
from acc.script.graph.nodes import Node
from acc.script.tensor.standin import StandIn

_LONGEST_FORMULA = 256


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


class Scalars:
    def __init__(self) -> None:
        self._known: weakref.WeakKeyDictionary[Node, Kind] = weakref.WeakKeyDictionary()
        self.totals: collections.deque[float] = collections.deque(maxlen=8)
        """The last counts that the script has gathered."""
        self._explanations: dict[Hashable, set[Hashable]] = {}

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

    def is_share(self, node: Node, processes: int) -> bool:
        return processes > 1 and bool(self.totals) and self._kind_of(node, processes) is Kind.SHARE

    def has_held(self, place: Hashable, explanations: set[Hashable]) -> bool:
        """Whether one of them has fitted the number at that place of a loss in every step."""
        self._explanations[place] = self._explanations.get(place, explanations) & explanations
        return bool(self._explanations[place])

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
                kinds.add(Kind.SUM if is_sum(call) else Kind.MEAN)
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
