"""A model's call of PyTorch that has come to plain recorded ops is recorded as those from then on.

That spares it the dispatcher, and all the questions whose answers its key already settles.
"""

import dataclasses
import types
from collections.abc import Callable
from typing import Any

import torch

from acc.script.autograd.formulas import Formula, formula_of
from acc.script.autograd.tape import requires_grad, shows_gradient
from acc.script.graph.nodes import Call, Node, meta_of
from acc.script.graph.recording import record_taped
from acc.script.graph.values import node_of
from acc.script.graph.viewing import make_view
from acc.script.session import SESSION
from acc.script.tensor.dispatch import View
from acc.script.tensor.standin import StandIn, wrap

_NATIVE = types.BuiltinFunctionType, types.MethodDescriptorType, types.WrapperDescriptorType
_SIMPLE = frozenset([bool, float, int, str, type(None), type(...), torch.dtype, torch.device])


@dataclasses.dataclass(slots=True)
class _Step:
    call: Call
    numbers: tuple[Any, ...]
    operands: list[int]
    """Among the call's tensors, and then the earlier steps' results."""
    formula: Formula | None

    def take(self, tensors: list[Any]) -> StandIn:
        call, formula, operands = self.call, self.formula, [tensors[i] for i in self.operands]
        if not formula:
            inputs = tuple([node_of(x) for x in operands])
            return wrap(Node(call, inputs, call.results[0], False, self.numbers))
        results = SESSION.deferred.defer(formula, operands, self.numbers)
        return (results or record_taped(formula, operands, self.numbers))[0]


@dataclasses.dataclass(slots=True)
class _ViewStep:
    view: View
    base: int

    def take(self, tensors: list[Any]) -> Any:
        return make_view(tensors[self.base], self.view)


@dataclasses.dataclass(slots=True)
class Shortcut:
    steps: list[_Step | _ViewStep]
    result: int

    def take(self, tensors: list[Any]) -> Any:
        with SESSION.engine.lock:
            for step in self.steps:
                tensors.append(step.take(tensors))
        return tensors[self.result]


def add_to_key(values: Any, key: list[Any], tensors: list[Any]) -> bool:
    """False if one of the values rules a shortcut out."""
    for value in values:
        if (kind := type(value)) is StandIn:
            tensors.append(value)
            key += value.cell.meta, value.deferred is not None or shows_gradient(value)
        elif kind in _SIMPLE:
            key += kind, value
        elif kind is tuple or kind is list or kind is torch.Size:
            key.append(len(value))
            if not add_to_key(value, key, tensors):
                return False
        elif kind is torch.Tensor and _is_mere_data(value):
            tensors.append(value)
            key += kind, meta_of(value)
        elif kind is slice:
            key.append(slice)
            if not add_to_key((value.start, value.stop, value.step), key, tensors):
                return False
        else:
            return False
    return True


def _is_mere_data(plain: torch.Tensor) -> bool:
    """PyTorch would take one without dimensions for a number, and read it past acc."""
    is_special = plain.requires_grad or plain.is_nested or plain.layout is not torch.strided
    return not is_special and plain.is_cpu and plain.dim() > 0


def take_or_learn(key: tuple[Any, ...], tensors: list[Any], long_way: Callable[[], Any]) -> Any:
    """At first it takes the long way, and notes the short one, or that there is none."""
    places = {id(x): index for index, x in enumerate(tensors)}
    if len(places) < len(tensors):  # Which of two is which operand then holds only for such calls.
        key = *key, tuple([places[id(x)] for x in tensors])
    if key in SESSION.shortcuts:
        shortcut = SESSION.shortcuts.get(key)
        return shortcut.take(tensors) if shortcut else long_way()
    thread = SESSION.thread
    before = thread.trace
    trace: list[Any] = []
    try:
        thread.trace = trace
        result = long_way()
    finally:
        thread.trace = before
    shortcut = _shortcut_of(trace, places, len(tensors), result)
    is_sound = shortcut and _only_passes_data(key[0], tensors, trace)
    SESSION.shortcuts[key] = shortcut if is_sound else None
    return result


def _only_passes_data(func: Any, tensors: list[Any], trace: list[Any]) -> bool:
    """Whether ordinary tensors were no more than operands. Python code may have read them."""
    plain = {id(x) for x in tensors if type(x) is not StandIn}
    used = {id(x) for entry in trace for x in entry[2]}
    return not plain or (isinstance(func, _NATIVE) and plain <= used)


def _shortcut_of(
    trace: list[Any], places: dict[int, int], count: int, result: Any
) -> Shortcut | None:
    steps: list[_Step | _ViewStep] = []
    for entry in trace:
        if not entry or not all(id(x) in places for x in entry[2]):
            return None
        call, numbers, operands, made = entry
        if isinstance(call, View):
            is_taped = torch.is_grad_enabled() and requires_grad(operands[0])
            if is_taped != bool(made.deferred or made.link):  # The call has its own grad mode.
                return None
            steps.append(_ViewStep(call, places[id(operands[0])]))
        elif call:
            wanted = tuple(map(requires_grad, operands))
            metas = [meta_of(x) for x in operands]
            formula = formula_of(call, metas, numbers, wanted) if requires_grad(made) else None
            steps.append(_Step(call, numbers, [places[id(x)] for x in operands], formula))
        if call:
            places[id(made)] = count + len(steps) - 1
    return Shortcut(steps, places[id(result)]) if trace and id(result) in places else None
