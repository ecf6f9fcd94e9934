"""One op's gradient by PyTorch's own formula, for when its recorded nodes no longer tell it."""

from collections.abc import Sequence

import torch

from acc.script.autograd.tape import Op
from acc.script.graph.nodes import Node, filled
from acc.script.messages import refusal
from acc.script.native import assign, detached, wrap


def replay(
    op: Op, gradients: Sequence[torch.Tensor | None], changes: Sequence[Node | None]
) -> list[torch.Tensor | None]:
    """`changes` are the new values of saved tensors. A released op is one that saves none."""
    formula = op.formula
    assert formula
    outgoing: list[torch.Tensor | None] = [None] * op.edges
    if all(x is None for x in gradients):
        return outgoing
    if any(changes) and (formula.call.draws or torch.is_grad_enabled()):
        raise refusal(
            f"a tensor that {formula.name} saved has been changed without autograd's knowledge, "
            "which acc cannot follow under dropout or create_graph",
            "change it after backward()",
        )
    values = op.whole.inputs if op.results else [filled(x, 0) for x, _ in formula.signature]
    operands = [wrap(detached(x)) for x in values]
    wanted = [index for index, (_, wants) in enumerate(formula.signature) if wants]
    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(_itself, _itself):
        for index in wanted:
            operands[index].requires_grad = True
        outcome = formula.call.on_host(operands, op.numbers)
    results = list(outcome) if formula.call.several else [outcome]
    saved = [(*operands, *results)[index] for index, _ in formula.saved]
    for tensor, change in zip(saved, changes, strict=False):
        if change:
            assign(tensor.cell, detached(change))
    pairs = zip(formula.differentiable, gradients, strict=True)
    outputs, seeds = zip(*[(results[i], x) for i, x in pairs if x is not None], strict=True)
    found = torch.autograd.grad(
        outputs,
        [operands[index] for index in wanted],
        seeds,
        create_graph=torch.is_grad_enabled(),
        allow_unused=True,
    )
    for index, gradient in zip(wanted, found, strict=True):
        outgoing[index] = gradient
    return outgoing


def _itself(tensor: torch.Tensor) -> torch.Tensor:
    """In place of the script's hooks, which have had their turn."""
    return tensor
