"""--check: a loss and its gradients, from the ranks and from eager PyTorch on the same ops."""

import dataclasses
import functools
from typing import Any

import torch

from acc.errors import AccError
from acc.script.autograd.segments import Segment
from acc.script.graph.calls import DROPS
from acc.script.graph.nodes import BACKWARD, VARIABLE, Call, Node, Role, variables_of
from acc.script.graph.plan import Output, Plan
from acc.script.integrations.models import name_of
from acc.script.messages import tell, where
from acc.script.session import SESSION

_TOLERANCE = {"no": 2e-2, "bf16": 1e-1, "fp16": 1e-1, "fp8": 3e-1}
"""One ReLU that rounds to the other side of zero can make half a percent."""
_NEGLIGIBLE = {"no": 1e-3, "bf16": 5e-2, "fp16": 5e-2, "fp8": 2e-1}
"""A gradient this much smaller than the largest may be all rounding."""
_TIMES_PYTORCHS_ERROR = 10


def compare_if_due(segments: list[Segment]) -> None:
    """Once for each model that is trained."""
    if "--check" not in SESSION.engine.runner.settings.values:
        return
    leaves = [
        (tensor, gradient)
        for segment in segments
        for variable, gradient in segment.gradients.items()
        if variable.call is VARIABLE and gradient.pending
        if (tensor := variable.note()) is not None and tensor.is_leaf
    ]
    weights = {
        id(x): x for x, _ in leaves if isinstance(x, torch.nn.Parameter) or not SESSION.checked
    }
    if weights.keys() - SESSION.checked.keys():
        SESSION.checked.update(weights)
        _compare(segments[0].seeds[0][0], leaves)


def _without_dropout(call: Call) -> Call:
    """PyTorch would draw other masks."""
    if not call.draws:
        return call
    return dataclasses.replace(call, arguments=call.arguments | {DROPS[call.op]: 0.0}, draws=False)


def _copy(plan: Plan) -> dict[Node, Node]:
    """The check must leave the script's own tensors as they are."""
    copies: dict[Node, Node] = {}
    for node in plan.nodes:
        copies[node] = node
        if node in plan.computed and node.call:
            inputs = tuple(copies[x] for x in node.inputs)
            numbers = () if node.call.draws else node.numbers
            call = _without_dropout(node.call)
            copies[node] = Node(call, inputs, node.meta, node.differentiable, numbers)
            copies[node].is_checkpointed = node.is_checkpointed
            copies[node].wants_float32 = node.wants_float32
            if call.op == BACKWARD:
                copies[node].note = [copies[x] for x in node.note]
    return copies


def _as(value: Any, precision: torch.dtype) -> Any:
    """A tensor or a type, with any kind of float replaced."""
    if isinstance(value, torch.dtype):
        return precision if value.is_floating_point else value
    return value.to(_as(value.dtype, precision)) if isinstance(value, torch.Tensor) else value


def _stored(node: Node) -> torch.Tensor:
    is_wider = node.remote and node.meta.dtype.is_floating_point
    return node.remote.read() if node.remote and is_wider else node.value()


def _backward(node: Node, values: dict[Node, Any]) -> list[torch.Tensor]:
    variables = [values[x] for x in variables_of(node)]
    given = [values[x] for x in node.inputs[: -len(variables)]]
    found = [torch.zeros_like(x) for x in variables]

    def stop(index: int, gradient: torch.Tensor | None) -> torch.Tensor | None:
        found[index] = found[index] if gradient is None else gradient
        return None if gradient is None else torch.zeros_like(gradient)

    hooks = [x.register_hook(functools.partial(stop, index)) for index, x in enumerate(variables)]
    outputs, seeds = given[: len(given) // 2], given[len(given) // 2 :]
    torch.autograd.grad(outputs, variables, seeds, True, node.differentiable, allow_unused=True)
    for hook in hooks:
        hook.remove()
    return found


def _eagerly(plan: Plan, precision: torch.dtype) -> list[torch.Tensor]:
    values: dict[Node, Any] = {}
    variables = {x for node in plan.computed for x in variables_of(node)}
    for node in plan.nodes:
        if node not in plan.computed or not node.call:
            value: Any = _stored(node)
        elif node.call.op == BACKWARD:
            value = _backward(node, values)
        else:
            arguments = {name: _as(x, precision) for name, x in node.call.arguments.items()}
            call = dataclasses.replace(node.call, arguments=arguments)
            value = call.on_host([values[x] for x in node.inputs], node.numbers)
        if isinstance(value, torch.Tensor) and (node.call is VARIABLE or not node.differentiable):
            value = value.detach()
        if node in variables and not value.requires_grad:
            value = value.detach().requires_grad_()
        values[node] = _as(value, precision)
    return [values[output.node].detach() for output in plan.outputs]


def _errors(found: list[torch.Tensor], wanted: list[torch.Tensor], mode: str) -> list[float]:
    """Of the loss and then of each gradient, relative to its size."""
    sizes = [float(x.nan_to_num(0, 0, 0).norm()) for x in wanted]
    # A loss may be near zero only because its terms cancel.
    floors = [_NEGLIGIBLE[mode], *[_NEGLIGIBLE[mode] * max(sizes[1:])] * len(sizes)]
    return [
        float((x - y).nan_to_num(0, 0, 0).norm()) / max(size, floor, 1e-30)
        if torch.equal(x.isfinite(), y.isfinite())
        else torch.inf
        for x, y, size, floor in zip(found, wanted, sizes, floors, strict=False)
    ]


def _compare(loss: Node, gradients: list[tuple[torch.Tensor, Node]]) -> None:
    """Raises AccError if they differ by more than rounding."""
    copies = _copy(Plan(nodes := [loss, *(x for _, x in gradients)]))
    plan = Plan(wanted := [copies[x] for x in nodes])
    plan.outputs = [Output(x, Role.MOMENT if x is not wanted[0] else Role.VALUE) for x in wanted]
    mode = SESSION.engine.runner.precision(plan)
    with torch._C.DisableTorchFunction(), torch.autocast("cpu", enabled=False), torch.enable_grad():
        runner = SESSION.engine.runner
        rows, runner.rows_of_first_step = runner.rows_of_first_step, None  # This is no batch.
        runner.run(plan, lambda: None)
        runner.rows_of_first_step = rows
        eager = _eagerly(plan, torch.float32)
        errors = _errors([_stored(x) for x in wanted], eager, mode)
        allowed = _TOLERANCE[mode]
        if max(errors) > allowed:
            # A deep network can magnify rounding, in PyTorch too.
            noise = max(_errors(eager, _eagerly(plan, torch.float64), mode))
            allowed = max(allowed, min(_TIMES_PYTORCHS_ERROR * noise, _TOLERANCE["bf16"]))
    worst = max(range(len(errors)), key=errors.__getitem__)
    if errors[worst] > allowed:
        subject = f"the gradient of {name_of(gradients[worst - 1][0])}" if worst else "the loss"
        raise AccError(
            f"{where()}: --check: {subject} differs from PyTorch's by {errors[worst]:.1e} of its "
            "size. Unless the model is numerically unstable, that is a fault in acc"
        )
    tell(
        f"--check: at {where()}, the loss and {len(gradients)} gradients agree with PyTorch's to "
        f"{errors[worst]:.1e}"
    )
