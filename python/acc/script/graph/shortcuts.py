"""A model's call of PyTorch that has come to plain recorded ops is recorded as those from then on.

That spares it the dispatcher, and all the questions whose answers its key already settles.
python/native/Shortcuts.cpp makes the keys, and takes the shortcuts.
"""

import dataclasses
import types
from collections.abc import Callable
from typing import Any

import torch

from acc.script.autograd.formulas import Formula, formula_of
from acc.script.autograd.tape import requires_grad
from acc.script.graph.nodes import Call, Meta, meta_of
from acc.script.session import SESSION
from acc.script.tensor.dispatch import View
from acc.script.tensor.standin import StandIn

_NATIVE = types.BuiltinFunctionType, types.MethodDescriptorType, types.WrapperDescriptorType
SIMPLE = frozenset([bool, float, int, str, type(None), type(...), torch.dtype, torch.device])
"""The arguments that are part of a key as they are."""


@dataclasses.dataclass(slots=True)
class _Step:
    op: Call | Formula | View
    operands: tuple[int, ...]
    """Among the call's tensors, and then the earlier steps' results."""
    numbers: tuple[Any, ...] | None = ()
    """None if they are drawn."""


@dataclasses.dataclass(slots=True)
class Shortcut:
    steps: tuple[_Step, ...]
    result: int | None
    """None for a view of several results, such as `split`, which is then the only step."""


def meta_of_data(plain: torch.Tensor) -> Meta | None:
    """None rules a shortcut out. PyTorch would take a tensor without dimensions for a number, and
    read it past acc."""
    is_special = plain.requires_grad or plain.is_nested or plain.layout is not torch.strided
    return meta_of(plain) if not is_special and plain.is_cpu and plain.dim() > 0 else None


def take_and_learn(key: tuple[Any, ...], tensors: list[Any], long_way: Callable[[], Any]) -> Any:
    """Takes the long way, and notes the short one, or that there is none."""
    places = {id(x): index for index, x in enumerate(tensors)}
    thread = SESSION.thread
    before = thread.trace
    trace: list[Any] = []
    try:
        thread.trace = trace
        result = long_way()
    finally:
        thread.trace = before
    if key[0] is torch.Tensor.contiguous and result is tensors[0]:  # That takes no op.
        trace.append((None, (), [], result))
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
    steps: list[_Step] = []
    for entry in trace:
        if not entry or not all(id(x) in places for x in entry[2]):
            return None
        call, numbers, operands, made = entry
        if isinstance(call, View):
            is_taped = torch.is_grad_enabled() and requires_grad(operands[0])
            first = made[0] if call.call.several else made
            if is_taped != bool(first.deferred or first.link):  # The call has its own grad mode.
                return None
            steps.append(_Step(call, (places[id(operands[0])],)))
            if call.call.several:
                is_all = type(result) is tuple and [*map(id, result)] == [*map(id, made)]
                return Shortcut(tuple(steps), None) if is_all and len(trace) == 1 else None
        elif call:
            wanted = tuple(map(requires_grad, operands))
            metas = [meta_of(x) for x in operands]
            formula = formula_of(call, metas, numbers, wanted) if requires_grad(made) else None
            at = tuple([places[id(x)] for x in operands])
            steps.append(_Step(formula or call, at, None if call.draws else numbers))
        if call:
            places[id(made)] = count + len(steps) - 1
    return Shortcut(tuple(steps), places[id(result)]) if trace and id(result) in places else None
