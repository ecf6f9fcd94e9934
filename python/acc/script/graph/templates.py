"""Plans that differ only in numbers: which of those vary, and their values in a given plan.

Nothing is fitted or extrapolated. Two numbers are one variable for as long as they have been equal
in every plan, and each plan is checked against that in full.
"""

import collections
import dataclasses
import math
from typing import Any

from acc.script.graph.batches import PRODUCTS
from acc.script.graph.forms import Sample, find_forms
from acc.script.graph.nodes import Call, Role
from acc.script.graph.plan import Plan

FIXED = -1
Values = tuple[int, ...]
"""One for each variable."""

_PRODUCTS_FOR_AN_ELEMENT = 8
"""The multiplications that take as long as moving one element."""
_PASSES_OVER_ZEROS = 8
"""What padding costs a product that skips it."""


class Outline:
    """A plan apart from its numbers. Weights and their like keep their shapes."""

    def __init__(self, plan: Plan) -> None:
        self.samples: list[Sample] = []
        known: dict[Any, Sample] = {}
        parts: list[Any] = []
        for node, label in zip(plan.nodes, plan.labels, strict=True):
            if is_computed := type(label) is Call:
                parts.append(label.op)
            else:
                is_state = label[2] == "state" and label[3] is not Role.VALUE
                parts.append(label if is_state else (*[min(x, 2) for x in label[0]], *label[1:]))
            key = (node.call, node.meta) if is_computed else node.meta
            if not (sample := known.get(key)):
                sample = known[key] = Sample.of(node) if is_computed else Sample(None, node.meta)
            self.samples.append(sample)
        kept = [x.is_fetched if x.role is Role.VALUE else x.node.meta.shape for x in plan.outputs]
        self.key = tuple(parts), tuple(kept), *plan.key()[1:]


@dataclasses.dataclass(eq=False, slots=True)
class Pattern:
    example: Sample
    variables: tuple[int, ...] = ()
    """For each of the example's numbers, unless all are fixed."""

    @property
    def of_shape(self) -> tuple[int, ...]:
        rank = len(self.example.meta.stored_shape)
        return self.variables[:rank] if self.variables else (FIXED,) * rank

    @property
    def of_call(self) -> tuple[int, ...]:
        rank = len(self.example.meta.stored_shape)
        return (
            self.variables[rank:] if self.variables else (FIXED,) * len(self.example.form.numbers)
        )

    @property
    def has_varying_shape(self) -> bool:
        return max(self.of_shape, default=FIXED) != FIXED

    def shape_at(self, values: Values) -> tuple[int, ...]:
        pairs = zip(self.example.meta.stored_shape, self.of_shape, strict=True)
        return tuple([size if variable == FIXED else values[variable] for size, variable in pairs])

    def is_just(self, sample: Sample) -> bool:
        example = self.example
        return not self.variables and example.call is sample.call and example.meta is sample.meta

    def has_form_of(self, sample: Sample) -> bool:
        example = self.example
        return example.form.digest == sample.form.digest and example.meta.dtype is sample.meta.dtype

    def beside(self, sample: Sample) -> "zip[tuple[int, int, int]]":
        """Each number's variable, its value in the example, and that in the sample."""
        old = self.example.all_numbers
        return zip(self.variables or (FIXED,) * len(old), old, sample.all_numbers, strict=True)


class Template:
    def __init__(self, patterns: list[Pattern], count: int = 0) -> None:
        self.patterns = patterns
        """One for each place of a plan."""
        self.count = count
        """Of its variables."""
        self.sizes: set[int] = set()
        """The variables that need a bound."""
        self._weights: dict[Pattern, tuple[float, int]] = {}
        for pattern, uses in collections.Counter(patterns).items():
            if pattern.variables:
                own = pattern.of_call
                self.sizes.update(pattern.of_shape, [own[x] for x in pattern.example.form.sizes])
            self._weights[pattern] = _weight_of(pattern.example), uses
        self.sizes.discard(FIXED)
        self.padded_sources = [
            at for at, x in enumerate(patterns) if not x.example.call and x.has_varying_shape
        ]

    @classmethod
    def of(cls, outline: Outline) -> "Template":
        patterns = {sample: Pattern(sample) for sample in outline.samples}
        return cls([patterns[sample] for sample in outline.samples])

    def _differences(self, outline: Outline) -> list[tuple[Pattern, Sample]]:
        pairs = dict.fromkeys(zip(self.patterns, outline.samples, strict=True))
        found = [(pattern, sample) for pattern, sample in pairs if not pattern.is_just(sample)]
        find_forms(x for pattern, sample in found for x in (pattern.example, sample))
        return found

    def other_form_in(self, outline: Outline) -> Sample | None:
        """The first call that differs in more than its numbers."""
        return next((y for x, y in self._differences(outline) if not x.has_form_of(y)), None)

    def values_in(self, outline: Outline) -> Values | None:
        """None unless the plan is this template with values for its variables."""
        found: dict[int, int] = {}
        for pattern, sample in self._differences(outline):
            if not pattern.has_form_of(sample):
                return None
            for variable, old, new in pattern.beside(sample):
                if new != (old if variable == FIXED else found.setdefault(variable, new)):
                    return None
        return tuple([found[variable] for variable in range(self.count)])

    def widened_for(self, outline: Outline, largest: Values) -> tuple["Template", Values]:
        """The narrowest template that takes this one's plans and the given one, of the same forms.

        Also turns the largest values of these variables into those of its own.
        """
        variables: dict[tuple[int, int, int], int] = {}
        widened = {}
        for pattern, sample in self._differences(outline):
            found = tuple(
                FIXED
                if variable == FIXED and old == new
                else variables.setdefault((variable, old, new), len(variables))
                for variable, old, new in pattern.beside(sample)
            )
            widened[pattern, sample] = Pattern(sample, found if set(found) - {FIXED} else ())
        pairs = zip(self.patterns, outline.samples, strict=True)
        template = Template([widened.get(pair, pair[0]) for pair in pairs], len(variables))
        return template, tuple([old if x == FIXED else largest[x] for x, old, _ in variables])

    def work_at(self, values: Values, with_products: bool = True) -> float:
        """In no unit: only ratios count. Convolutions always count."""
        return sum(
            (weight if with_products or _convolves(x.example) else min(weight, _PASSES_OVER_ZEROS))
            * uses
            * math.prod(x.shape_at(values))
            for x, (weight, uses) in self._weights.items()
        )


def _convolves(sample: Sample) -> bool:
    return bool(sample.call and sample.call.op.startswith("conv"))


def _weight_of(sample: Sample) -> float:
    """The work for each element of the result."""
    call = sample.call
    if call and (call.is_view or call.several):
        return 0
    if not (call and call.op in PRODUCTS and sample.meta.count):
        return 1
    operands = math.prod(sorted(x.count for x in sample.operands)[-2:])
    return max(1, math.sqrt(operands / sample.meta.count) / _PRODUCTS_FOR_AN_ELEMENT)


@dataclasses.dataclass(frozen=True)
class Sizing:
    """What a function with variables is compiled for."""

    template: Template
    bounds: Values
    """0 for a variable that is no size."""

    def takes(self, values: Values) -> bool:
        return all(values[x] <= self.bounds[x] for x in self.template.sizes)


def padded_shape(plan: Plan, position: int, sizing: Sizing | None) -> tuple[int, ...]:
    if sizing:
        return sizing.template.patterns[position].shape_at(sizing.bounds)
    return tuple(plan.nodes[position].meta.stored_shape)
