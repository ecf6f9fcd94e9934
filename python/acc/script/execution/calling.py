"""Hands a plan's known values to its function, and gives its outputs their places."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from acc.script.client.compiler import Function
from acc.script.client.devices import ByMicroBatch, Devices, Fetched, Resident
from acc.script.execution.functions import Compiled
from acc.script.graph.nodes import Node, Role, as_pairs, filling
from acc.script.graph.plan import Plan
from acc.script.graph.templates import Values, padded_shape

_VARIABLE = "variable."


def _padded(real: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    real = as_pairs(real)
    if list(real.shape) == list(shape):
        return real
    padded = real.new_zeros(shape)
    padded[tuple(map(slice, real.shape))] = real
    return padded


def _table(plan: Plan, number: int) -> torch.Tensor:
    forms = (node.call.form for node in plan.computed if node.call and node.call.form)
    return next(form.tables[number] for form in forms if number in form.tables)  # type: ignore[no-any-return]


def inputs_of(plan: Plan, compiled: Compiled, values: Values) -> list[torch.Tensor]:
    nodes, signature = plan.nodes, compiled.signature
    inputs = {}
    for name, position in signature.inputs.items():
        real = _padded(nodes[position].value(), padded_shape(plan, position, compiled.sizing))
        real = real.to(nodes[position].meta.stored)
        inputs[name] = (real.transpose(0, 1) if name in signature.transposed else real).contiguous()
    for name, (position, index) in signature.numbers.items():
        number = nodes[position].numbers[index]
        dtype = torch.float64 if isinstance(number, float) else torch.int64
        inputs[name] = torch.tensor(number, dtype=dtype)
    for wanted in compiled.function.inputs:
        if wanted.name not in inputs:
            table = _table(plan, values[int(wanted.name.removeprefix(_VARIABLE))])
            inputs[wanted.name] = _padded(table, wanted.row_shape).to(wanted.stored)
    return [inputs[x.name] for x in compiled.function.inputs]


def call(
    devices: Devices,
    plan: Plan,
    compiled: Compiled,
    values: Values,
    inputs: list[torch.Tensor],
    on_arrival: Callable[[], None],
) -> None:
    function, signature = compiled.function, compiled.signature
    tensors: list[Any] = [None] * len(function.slots)  # The rest are the ranks', as the loss scale.
    for number, slot, position in compiled.loads:
        source = plan.nodes[position]
        is_in_place = getattr(source.remote, "slot", None) is slot
        tensors[number] = (
            source.remote if is_in_place else _place(devices, source, function, number)
        )
    for number, slot, index in compiled.stores:
        if not tensors[number]:
            output = plan.outputs[index]
            tensors[number] = Resident(devices, slot, output.role, output.node.meta.stored_shape)
    scalars = {name: plan.nodes[at].numbers[-1] for name, at in signature.keys.items()}
    scalars |= {f"{_VARIABLE}{number}": value for number, value in enumerate(values)}
    running = devices.call(function, tensors, inputs, scalars, on_arrival)

    def shape_of(node: Node) -> tuple[int, ...]:
        return padded_shape(plan, plan.positions[node], compiled.sizing)

    for slot, resident in zip(function.slots, tensors, strict=True):
        if resident and (resident.slot is not slot or not resident.is_decided):
            resident.lie_as(slot)
    for number, slot, index in compiled.stores:
        output, resident = plan.outputs[index], tensors[number]
        is_whole = output.takes or tuple(slot.shape) == shape_of(output.node)
        output.node.remote = resident if is_whole else ByMicroBatch(resident)
    for index, name in enumerate(function.results):
        if name in signature.results:
            node = plan.outputs[signature.results[name]].node
            node.remote = Fetched(running, index, node.meta, shape_of(node))
    for output in plan.outputs:
        node, old = output.node, output.takes
        node.role = output.role if old or not output.is_fetched else Role.VALUE
        if old:
            node.remote, old.remote, old.host = old.remote, None, None
            old.forget_history()


def _place(devices: Devices, source: Node, function: Function, number: int) -> Resident:
    """Sends a tensor to the ranks, unless it is there with the padding that the function wants."""
    resident, shape = source.remote, function.slots[number].shape
    if isinstance(resident, Resident) and resident.slot.shape == shape:
        return resident
    role = resident.role if isinstance(resident, Resident) else source.role
    elements = None if filling(source) == 0 else _padded(source.value(), shape)
    resident = Resident(devices, function.slots[number], role, source.meta.stored_shape)
    devices.write(resident, function, number, elements)
    source.remote, source.host = resident, None
    return resident
