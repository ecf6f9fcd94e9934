"""--check: a loss and its gradients, from the ranks and from eager PyTorch on the same ops."""

import dataclasses
import weakref
from typing import Any

import torch

from acc.errors import AccError
from acc.script.calls import DROPS
from acc.script.cells import Variable
from acc.script.engine import ENGINE
from acc.script.messages import tell, where
from acc.script.models import name_of
from acc.script.nodes import BACKWARD, VARIABLE, Call, Node, Role
from acc.script.plan import Output, Plan

_TOLERANCE = {"no": 2e-3, "bf16": 1e-1}
_NEGLIGIBLE = 1e-3
"""A gradient this much smaller than the largest may be all rounding."""

_checked: "weakref.WeakSet[Variable]" = weakref.WeakSet()


def is_due(leaves: list[Node]) -> bool:
    """Once for each model that is trained."""
    weights = [leaf.note() for leaf in leaves if leaf.note().is_weight or not _checked]
    is_new = any(weight not in _checked for weight in weights)
    _checked.update(weights)
    return is_new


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
            if call.op == BACKWARD:
                copies[node].note = [copies[x] for x in node.note]
    return copies


def _eagerly(plan: Plan) -> dict[Node, Any]:
    values: dict[Node, Any] = {}
    variables = {x for y in plan.computed if y.call and y.call.op == BACKWARD for x in y.inputs[1:]}
    for node in plan.nodes:
        if node not in plan.computed or not node.call:
            value: Any = node.value()
        elif node.call.op == BACKWARD:
            loss, *inputs = (values[x] for x in node.inputs)
            options: dict[str, Any] = {
                "create_graph": node.differentiable,
                "materialize_grads": True,
            }
            value = torch.autograd.grad(loss.sum(), inputs, retain_graph=True, **options)
        else:
            value = node.call.on_host([values[x] for x in node.inputs], node.numbers)
        if isinstance(value, torch.Tensor) and (node.call is VARIABLE or not node.differentiable):
            value = value.detach()
        if node in variables and not value.requires_grad:
            value = value.detach().requires_grad_()
        values[node] = value
    return values


def compare(loss: Node, gradients: dict[Node, Node]) -> None:
    """Raises AccError if they differ by more than rounding."""
    copies = _copy(Plan([loss, *gradients.values()]))
    plan = Plan(wanted := [copies[x] for x in (loss, *gradients.values())])
    plan.outputs = [Output(x, Role.MOMENT if x is not wanted[0] else Role.VALUE) for x in wanted]
    with torch._C.DisableTorchFunction(), torch.autocast("cpu", enabled=False), torch.enable_grad():
        ENGINE.runner.run(plan, lambda: None)
        values = _eagerly(plan)
        pairs = [(x.value().double(), values[x].detach().double()) for x in wanted]
        floor = _NEGLIGIBLE * max(float(eager.norm().nan_to_num()) for _, eager in pairs[1:])
        errors = [_error(*pair, floor if index else 1e-6) for index, pair in enumerate(pairs)]
    worst = max(range(len(errors)), key=errors.__getitem__)
    if errors[worst] > _TOLERANCE[ENGINE.runner.precision(plan)]:
        leaf = list(gradients)[worst - 1]
        subject = f"the gradient of {name_of(leaf.note())}" if worst else "the loss"
        raise AccError(
            f"{where()}: --check: {subject} differs from PyTorch's by {errors[worst]:.1e} "
            "of its size. Unless the model is numerically unstable, that is a fault in acc"
        )
    tell(
        f"--check: at {where()}, the loss and {len(gradients)} gradients agree with PyTorch's to "
        f"{errors[worst]:.1e}"
    )


def _error(own: torch.Tensor, eager: torch.Tensor, floor: float) -> float:
    if not torch.equal(own.isfinite(), eager.isfinite()):
        return torch.inf
    own, eager = own.nan_to_num(0, 0, 0), eager.nan_to_num(0, 0, 0)
    return float((own - eager).norm()) / max(float(eager.norm()), floor, 1e-30)
