"""Finds the function for a plan. Plans that differ only in sizes and numbers come to share one."""

import collections
import dataclasses
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from acc.script.client.compiler import Function
from acc.script.client.devices import Resident
from acc.script.execution.bounds import Bounds, Rates
from acc.script.graph.batches import MAP
from acc.script.graph.forms import Sample
from acc.script.graph.lowering import Signature
from acc.script.graph.nodes import VARIABLE, Node
from acc.script.graph.plan import Plan, decided_layout
from acc.script.graph.templates import Outline, Sizing, Template, Values

MOST_FUNCTIONS = 256
"""Beyond that many, the one that was called longest ago is unloaded. It stays in the cache."""
_MOST_VARIANTS = 8
_MANY_ARRANGEMENTS = 2
_CALLS_OF_A_HABIT = 4
"""After so many calls at one size, the first other size is taken for an exception."""
_SAME_SIZES = "a number has changed, or the layout of a tensor"


@dataclasses.dataclass(eq=False)
class Compiled:
    function: Function
    signature: Signature
    constants: tuple[Any, ...]
    sizing: Sizing | None
    calls: int = 0

    def __post_init__(self) -> None:
        loads, stores = self.signature.loads, self.signature.stores
        slots = list(enumerate(self.function.slots))
        self.loads = [(at, x, loads[x.name]) for at, x in slots if x.name in loads]
        """Each slot that it reads, after its number and before the position of its source."""
        self.stores = [(at, x, stores[x.name]) for at, x in slots if x.name in stores]
        """The same for those that it fills, with the index of the output."""

    def fits(self, plan: Plan) -> bool:
        """Whether it takes each tensor in the layout that an earlier function has decided on."""
        nodes = plan.nodes
        for _, slot, position in self.loads:
            source = nodes[position]
            if getattr(source.remote, "slot", None) is slot:
                continue
            if decided_layout(source, slot.shape) not in (None, slot.layout):
                return False
        return True


class RefusedSizing(Exception):
    """A function with variables does not compile, or does not fit."""


Compile = Callable[[Sizing | None, str], Compiled]
"""For the plan at hand. It takes the cause, in words."""


@dataclasses.dataclass(eq=False)
class _Variant:
    template: Template
    bounds: Bounds
    change: str = ""
    """What has given it variables."""
    functions: list[Compiled] = dataclasses.field(default_factory=list)
    refusal: str = ""
    """Why it cannot have a function with variables."""
    first: "weakref.ref[Compiled] | None" = None
    """Without variables: the function of its one plan."""

    @property
    def is_habit(self) -> bool:
        function = self.first and self.first()
        return bool(function and function.calls >= _CALLS_OF_A_HABIT)


def _ops_of(plan: Plan) -> frozenset[str]:
    return frozenset(node.call.op for node in plan.computed if node.call)


def _place_of(sample: Sample) -> str:
    if not sample.call or sample.call is VARIABLE:
        return "an input"
    op = "an episode" if sample.call.op == MAP else sample.call.op.removeprefix("_acc_")
    return f"{op} at {sample.call.site}"


def _first_change(old: Template, outline: Outline) -> str:
    for pattern, sample in zip(old.patterns, outline.samples, strict=True):
        example = pattern.example
        if sample.call and not pattern.is_just(sample):
            if example.meta.shape != sample.meta.shape:
                shapes = f"{list(example.meta.shape)}, and is {list(sample.meta.shape)}"
                return f"the shape of {_place_of(sample)} was {shapes}"
            if example.all_numbers != sample.all_numbers:
                return f"a number in {_place_of(sample)} has changed"
    return "the shape of an input has changed"


class Functions:
    def __init__(self) -> None:
        self._exact: dict[tuple[Any, ...], list[Compiled]] = {}
        self._variants: dict[tuple[Any, ...], list[_Variant]] = {}
        """By outline, the one that was met longest ago first."""
        self._homes: dict[Compiled, tuple[Any, ...] | _Variant] = {}
        """The one that was called longest ago first."""
        self._arrangements: collections.Counter[frozenset[str]] = collections.Counter()

    def keeps_changing(self, plan: Plan) -> bool:
        """Whether the same ops have been met in several other arrangements."""
        changing = [ops for ops, count in self._arrangements.items() if count >= _MANY_ARRANGEMENTS]
        return bool(changing) and plan.has_gradients and _ops_of(plan) in changing

    def find(
        self, plan: Plan, constants: tuple[Any, ...], context: Any, compile: Compile
    ) -> tuple[Compiled, Values]:
        """`context` is whatever else a function depends on."""
        key = plan.key(), constants, context
        values: Values = ()
        found = next((x for x in self._exact.get(key, ()) if x.fits(plan)), None)
        if not found or (plan.handed_on and _is_padded(plan.handed_on.values())):
            outline = Outline(plan)
            variants = self._variants.pop((outline.key, context), [])
            self._variants[outline.key, context] = variants
            exact = found
            found, values = self._among(
                variants,
                outline,
                plan,
                constants,
                lambda x, cause: exact if exact and not x else compile(x, cause),
            )
        if found not in self._homes and not found.sizing:
            self._exact.setdefault(key, []).append(found)
            self._homes[found] = key
        self._homes[found] = self._homes.pop(found)
        found.calls += 1
        self._forget_oldest()
        return found, values

    def _among(
        self,
        variants: list[_Variant],
        outline: Outline,
        plan: Plan,
        constants: tuple[Any, ...],
        compile: Compile,
    ) -> tuple[Compiled, Values]:
        tried = [(x, x.template.values_in(outline)) for x in variants if x.template.count]
        matches = [(x, values) for x, values in tried if values is not None]
        usable = [
            (variant.bounds.seconds_for(plan, x.sizing.bounds), x, variant, values)
            for variant, values in matches
            for x in variant.functions
            if x.sizing and x.sizing.takes(values) and x.constants == constants and x.fits(plan)
        ]
        if usable:
            _, found, variant, values = min(usable, key=lambda choice: choice[0])
            return self._improved(found, variant, plan, values, compile), values
        if matches:
            variant, values = matches[0]
            cause = _why_again(variant, values) if variant.functions else variant.change
            return self._new(variant, plan, values, compile, cause), values

        others = [x.template.other_form_in(outline) for x in variants]
        alike = [x for x, other in zip(variants, others, strict=True) if not other]
        if not alike:
            if plan.has_gradients and not variants:
                self._arrangements[_ops_of(plan)] += 1
            return self._first(variants, outline, compile, others[-1] if others else None), ()
        parent = alike[-1]
        template, largest = parent.template.widened_for(outline, parent.bounds.largest)
        if not (values := template.values_in(outline) or ()):
            return compile(None, _SAME_SIZES), ()
        bounds = Bounds(template, largest, parent.bounds.rates)
        _add(
            variants, variant := _Variant(template, bounds, _first_change(parent.template, outline))
        )
        if parent.is_habit:
            return compile(None, variant.change), ()
        return self._new(variant, plan, values, compile, variant.change), values

    def _improved(
        self, found: Compiled, variant: _Variant, plan: Plan, values: Values, compile: Compile
    ) -> Compiled:
        assert found.sizing
        if variant.bounds.has_settled(plan, values, found.sizing.bounds):
            return compile(None, "its sizes and numbers have stopped changing")
        bounds = variant.bounds.better(plan, values, found.sizing.bounds)
        if not bounds or variant.refusal:
            return found
        return self._general(variant, [bounds], compile, "other padding pays") or found

    def _new(
        self, variant: _Variant, plan: Plan, values: Values, compile: Compile, cause: str
    ) -> Compiled:
        bounds = variant.bounds
        choices = [bounds.matching(plan, values, bounds.generous(values)), bounds.tight(values)]
        made = None if variant.refusal else self._general(variant, choices, compile, cause)
        return made or compile(None, variant.refusal)

    @staticmethod
    def _first(
        variants: list[_Variant], outline: Outline, compile: Compile, other: Sample | None
    ) -> Compiled:
        cause = "its ops are new"
        made = compile(
            None,
            f"{_place_of(other)} needs other kernels, as at a size of 0 or 1" if other else cause,
        )
        template = Template.of(outline)
        bounds = Bounds(template, (), Rates.of(made.function, template))
        _add(variants, _Variant(template, bounds, first=weakref.ref(made)))
        return made

    def _general(
        self, variant: _Variant, choices: list[Values], compile: Compile, cause: str
    ) -> Compiled | None:
        """The first choice may be refused for the memory that its padding takes."""
        for bounds in dict.fromkeys(choices):
            try:
                made = compile(Sizing(variant.template, bounds), cause)
            except RefusedSizing as error:
                refusal = str(error).partition("\n")[0]
                continue
            variant.functions.append(made)
            self._homes[made] = variant
            return made
        variant.refusal = refusal
        return None

    def _forget_oldest(self) -> None:
        if len(self._variants) > MOST_FUNCTIONS:
            del self._variants[next(iter(self._variants))]
        if len(self._homes) > MOST_FUNCTIONS:
            home = self._homes.pop(oldest := next(iter(self._homes)))
            alike = home.functions if isinstance(home, _Variant) else self._exact[home]
            alike.remove(oldest)
            if not alike and not isinstance(home, _Variant):
                del self._exact[home]


def _is_padded(kept: Iterable[Node]) -> bool:
    return any(
        isinstance(x.remote, Resident) and x.remote.slot.shape != [*x.remote.shape] for x in kept
    )


def _add(variants: list[_Variant], variant: _Variant) -> None:
    variants.append(variant)
    if len(variants) > _MOST_VARIANTS:
        variants.remove(next((x for x in variants[:-1] if not x.functions), variants[0]))


def _why_again(variant: _Variant, values: Values) -> str:
    if any(x.sizing and x.sizing.takes(values) for x in variant.functions):
        return _SAME_SIZES
    return "a size has outgrown its bound"
