"""What PyTorch's own gradient of an op is called and what it saves, found by asking PyTorch."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch

from acc.script.graph.nodes import Call, Meta
from acc.script.tensor.dispatch import with_autograd

RECURRENT = frozenset(["gru", "lstm", "rnn_relu", "rnn_tanh"])
"""Without data, PyTorch would go through them step by step."""


@dataclasses.dataclass(frozen=True, slots=True)
class Formula:
    name: str
    call: Call
    signature: tuple[tuple[Meta, bool], ...]
    """Each operand, and whether it needs a gradient."""
    differentiable: tuple[int, ...]
    """The results that get a `grad_fn`."""
    saves: bool = True
    """Whether a backward pass frees anything, which then forbids a second one."""
    saved: tuple[tuple[int, bool], ...] = ()
    """Places among the operands and then the results, each with whether it is the tensor itself
    that is saved, and not a view of it."""


def formula_of(
    call: Call, operands: Sequence[Meta], numbers: Sequence[Any], wanted: tuple[bool, ...]
) -> Formula:
    """The call keeps only the parts that its whole family shares, and so is in no cycle."""
    signature = tuple(zip(operands, wanted, strict=True))
    if wanted not in call.formulas:
        found = _try_out(call, signature, numbers)
        call.formulas[wanted] = found.name, found.differentiable, found.saves, found.saved
    name, *rest = call.formulas[wanted]
    return Formula(name, call, signature, *rest)


def storage_of(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def _try_out(
    call: Call, signature: tuple[tuple[Meta, bool], ...], numbers: Sequence[Any]
) -> Formula:
    floats = (i for i, x in enumerate(call.results) if x.is_continuous)
    saves_operands = Formula(
        f"{call.op.title().replace('_', '')}Backward0",
        call,
        signature,
        tuple(floats),
        saved=tuple((index, True) for index in range(len(signature))),
    )
    if call.op in RECURRENT or call.op == "_acc_alignments":
        return saves_operands
    saved: list[torch.Tensor] = []
    with with_autograd(), torch.autograd.graph.saved_tensors_hooks(saved.append, lambda x: x):
        examples = [x.empty("meta").requires_grad_(wants) for x, wants in signature]
        try:
            outcome = call.on_host(examples, numbers)
        except (RuntimeError, AssertionError, IndexError, ValueError, TypeError):
            return saves_operands  # It needs data.
    results = list(outcome) if call.several else [outcome]
    differentiable = tuple(index for index, x in enumerate(results) if x.requires_grad)
    storages = {storage_of(x) for x in saved if x.layout is torch.strided}
    function = results[differentiable[0]].grad_fn if differentiable else None
    # A number, as in `x * 2`, is saved as a tensor too, but no hook sees it.
    unseen = (getattr(function, x) for x in dir(function) if x.startswith("_saved_"))
    return Formula(
        type(function).__name__ if function else "",
        call,
        signature,
        differentiable,
        bool(saved) or any(map(torch.is_tensor, unseen)),
        tuple(
            (index, index < len(examples) and any(x is other for other in saved))
            for index, x in enumerate([*examples, *results])
            if storage_of(x) in storages
        ),
    )
