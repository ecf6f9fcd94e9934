"""Which bounds to compile a template for. Padding costs time in every call, and compiling once.

All times are predicted and none is measured, so a run makes the same choices whenever it repeats.
"""

import dataclasses
import math
from collections.abc import Iterator

from acc.script.client.compiler import Function
from acc.script.client.devices import Resident
from acc.script.graph.plan import Plan
from acc.script.graph.templates import FIXED, Pattern, Template, Values
from acc.script.session import SESSION

_SECONDS_TO_COMPILE, _SECONDS_FOR_A_NODE = 0.08, 0.0007
_COST_OF_ANOTHER_COMPILER = 30
"""XLA compiles that much longer on a CPU, and longer still for an accelerator."""
_CALLS_EXPECTED = 64
"""A new function may waste as much over this many calls as compiling it takes."""
_HEADROOMS = ((2, 128), (2, 64), (2, 2), (1.25, 2))
"""Each a factor on the largest size so far, and the least bound, the most generous first."""
_SHARE_OF_MEMORY = 1 / 8
"""A function that needs more to work in gets no headroom."""
_STEPS_IN_AN_OCTAVE = 4
_NEIGHBOURLY = 2
"""Sizes this close share a bound, so that a cache that grows by a token keeps its padded shape."""
_CALLS_TO_SETTLE = 8
_WORTHWHILE = 0.85
_COST_OF_MASKS = 1.1
_MOST_CANDIDATES = 64
_REPADDED_IN_A_SECOND = 5e7


def _next_step(size: int) -> int:
    step = max(1, (1 << (size - 1).bit_length()) // (2 * _STEPS_IN_AN_OCTAVE))
    return -(-size // step) * step


@dataclasses.dataclass(frozen=True)
class Rates:
    """For each unit of a template's work, going by the first function of its kind."""

    seconds: float
    bytes: float

    @classmethod
    def of(cls, function: Function, template: Template) -> "Rates":
        seconds = function.seconds / max(template.work_at(()), 1)
        return cls(seconds, function.work_bytes / max(template.work_at((), with_products=False), 1))


class Bounds:
    def __init__(self, template: Template, largest: Values, rates: Rates) -> None:
        self._template = template
        self.largest = largest
        """Of each variable's values so far."""
        self.rates = rates
        self._to_compile = _SECONDS_TO_COMPILE + _SECONDS_FOR_A_NODE * len(template.patterns)
        if SESSION.engine.runner.machine.has_own_compiler:
            self._to_compile *= _COST_OF_ANOTHER_COMPILER
        self._work: dict[Values, float] = {}
        self._savings: dict[Values, float] = {}
        """What each of some tighter bounds would have saved since the last compilation."""
        self._repadding = 0.0
        self._last: Values = ()
        self._repeats = 0

    def seconds_for(self, plan: Plan, bounds: Values) -> float:
        return self.seconds_at(bounds) + self.seconds_to_repad(plan, bounds)

    def seconds_at(self, bounds: Values) -> float:
        """As far as the bounds, and not the real sizes, decide them."""
        if bounds not in self._work:
            if len(self._work) > 4 * _MOST_CANDIDATES:
                self._work.clear()
            is_skipped = SESSION.engine.runner.machine.skips_padding
            self._work[bounds] = self._template.work_at(bounds, with_products=not is_skipped)
        return self._work[bounds] * self.rates.seconds

    def _sizes_in(self, values: Values) -> Values:
        return tuple([x if at in self._template.sizes else 0 for at, x in enumerate(values)])

    def _shared(self, values: Values) -> Values:
        sizes = self._sizes_in(values)
        return tuple([x and max(y for y in sizes if y <= x + _NEIGHBOURLY) for x in sizes])

    def tight(self, values: Values) -> Values:
        return tuple([x and _next_step(x) for x in self._shared(values)])

    def generous(self, values: Values) -> Values:
        """For sizes that no function takes: with as much room to grow as is cheap."""
        self.largest = tuple(map(max, self.largest, values))
        self._savings.clear()
        largest = self._shared(self.largest)
        affordable = self.seconds_at(largest) + self._to_compile / _CALLS_EXPECTED
        room = _SHARE_OF_MEMORY * SESSION.engine.runner.machine.memory
        for factor, least in _HEADROOMS:
            bounds = tuple([x and max(least, _next_step(int(factor * x))) for x in largest])
            memory = self._template.work_at(bounds, with_products=False) * self.rates.bytes
            if self.seconds_at(bounds) <= affordable and memory <= room:
                return bounds
        return self.tight(largest)

    def _residents(self, plan: Plan) -> Iterator[tuple[Pattern, list[int]]]:
        """The varying tensors that are on the ranks, each with its padded shape there."""
        for position in self._template.padded_sources:
            if isinstance(resident := plan.nodes[position].remote, Resident):
                yield self._template.patterns[position], resident.slot.shape

    def seconds_to_repad(self, plan: Plan, bounds: Values) -> float:
        """A tensor with other padding than its function wants goes through the script's process."""
        moved = (math.prod(y) for x, y in self._residents(plan) if x.shape_at(bounds) != tuple(y))
        return sum(moved) / _REPADDED_IN_A_SECOND

    def matching(self, plan: Plan, values: Values, bounds: Values) -> Values:
        """These bounds, or else those that the tensors on the ranks have, if that saves time."""
        if self.seconds_to_repad(plan, bounds) < self._to_compile / _CALLS_EXPECTED:
            return bounds
        shared = self._shared(values)
        sizes = {
            shared[variable]: size
            for pattern, shape in self._residents(plan)
            for variable, size in zip(pattern.of_shape, shape, strict=True)
            if variable != FIXED and size >= shared[variable]
        }
        return tuple([sizes.get(*pair) for pair in zip(shared, bounds, strict=True)])

    def better(self, plan: Plan, values: Values, bounds: Values) -> Values | None:
        """For a call at `bounds`: others, once those would have saved the time to compile them."""
        self._repadding += self.seconds_to_repad(plan, bounds)
        found = self._tighter(values, bounds)
        if not found and self._repadding < self._to_compile:
            return None
        self._repadding = 0
        return None if (found := self.matching(plan, values, found or bounds)) == bounds else found

    def _tighter(self, values: Values, bounds: Values) -> Values | None:
        self.largest = tuple(map(max, self.largest, values))
        if len(self._savings) < _MOST_CANDIDATES:
            self._savings.setdefault(self.tight(values), 0)
        spent, sizes = self.seconds_at(bounds), self._sizes_in(values)
        best, most = None, self._to_compile
        for other in self._savings:
            seconds = self.seconds_at(other)
            if seconds < _WORTHWHILE * spent and all(map(int.__le__, sizes, other)):
                self._savings[other] += spent - seconds
                if self._savings[other] > most:
                    best, most = other, self._savings[other]
        if best:
            self._savings.clear()
        return best

    def has_settled(self, plan: Plan, values: Values, bounds: Values) -> bool:
        """For a call at `bounds`: whether the values have stood for long enough to compile them."""
        self._repeats = self._repeats + 1 if values == self._last else 0
        self._last = values
        if self._repeats < _CALLS_TO_SETTLE:
            return False
        waste = _COST_OF_MASKS * self.seconds_at(bounds) - self.seconds_at(self._sizes_in(values))
        waste -= self.seconds_to_repad(plan, values)
        return self._repeats * waste > self._to_compile
