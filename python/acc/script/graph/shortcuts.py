"""A model's call of PyTorch that has come to plain recorded ops is recorded as those from then on.

That spares it the dispatcher, and all the questions whose answers its key already settles.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import torch

from acc.script.autograd.formulas import Formula
from acc.script.autograd.tape import attach, link_of, requires_grad
from acc.script.graph.nodes import Call, Node, detached
from acc.script.session import SESSION
from acc.script.tensor.standin import StandIn, wrap

_MOST = 1 << 14
"""A number that changes in every step makes a new key each time."""
_SIMPLE = frozenset([bool, float, int, str, type(None), torch.dtype, torch.device])


@dataclasses.dataclass(slots=True)
class _Step:
    call: Call
    numbers: tuple[Any, ...]
    operands: list[int]
    """Among the call's tensors, and then the earlier steps' results."""
    formula: Formula | None


@dataclasses.dataclass(slots=True)
class Shortcut:
    steps: list[_Step]
    result: int

    def take(self, tensors: list[StandIn]) -> StandIn:
        for step in self.steps:
            call, formula, operands = step.call, step.formula, [tensors[i] for i in step.operands]
            if formula:
                links, inputs = [], []
                for x, (_, wants) in zip(operands, formula.signature, strict=True):
                    links.append(link := link_of(x) if wants else None)
                    inputs.append(link.node if link else detached(x.cell.current()))
            else:
                inputs = [x.cell.current() for x in operands]
            node = Node(call, tuple(inputs), call.results[0], bool(formula), step.numbers)
            tensors.append(result := wrap(node))
            if formula:
                attach(formula, operands, links, (node,), (result,))
        return tensors[self.result]


def add_to_key(values: Any, key: list[Any], tensors: list[StandIn]) -> bool:
    """False if one of the values rules a shortcut out."""
    for value in values:
        if (kind := type(value)) is StandIn:
            tensors.append(value)
            key += value.cell.meta, requires_grad(value)
        elif kind in _SIMPLE:
            key += kind, value
        elif kind is tuple or kind is list or kind is torch.Size:
            key.append(len(value))
            if not add_to_key(value, key, tensors):
                return False
        else:
            return False
    return True


def learn(key: tuple[Any, ...], tensors: list[StandIn], action: Callable[[], Any]) -> Any:
    """Takes the long way, and notes the short one, or that there is none."""
    thread = SESSION.thread
    before = thread.trace
    trace: list[Any] = []
    try:
        thread.trace = trace
        result = action()
    finally:
        thread.trace = before
    places = {id(x): index for index, x in enumerate(tensors)}
    if len(places) == len(tensors):  # Otherwise it cannot tell which of two is which operand.
        if len(SESSION.shortcuts) >= _MOST:
            SESSION.shortcuts.clear()
        SESSION.shortcuts[key] = _shortcut_of(trace, places, result)
    return result


def _shortcut_of(trace: list[Any], places: dict[int, int], result: Any) -> Shortcut | None:
    steps = []
    for entry in trace:
        if not entry or not all(id(x) in places for x in entry[2]):
            return None
        call, numbers, operands, made = entry
        if call:
            wanted = tuple(map(requires_grad, operands))
            formula = call.formulas[wanted] if requires_grad(made) else None
            steps.append(_Step(call, numbers, [places[id(x)] for x in operands], formula))
            places[id(made)] = len(places)
    return Shortcut(steps, places[id(result)]) if trace and id(result) in places else None
