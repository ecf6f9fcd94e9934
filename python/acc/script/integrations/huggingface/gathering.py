"""Accelerate's `gather` and `reduce`. The rows of all processes are here already."""

import functools
import sys
from typing import Any

import torch

from acc.script.graph.scalars import Kind
from acc.script.integrations.huggingface.batches import rows_of_step
from acc.script.integrations.patching import Patches
from acc.script.messages import tell, where
from acc.script.session import SESSION
from acc.script.tensor.standin import StandIn


def _kind_of(tensor: torch.Tensor, count: int) -> Kind | None:
    """For a single number."""
    scalars = SESSION.engine.scalars
    if not isinstance(tensor, StandIn) or not tensor.cell.root.node.pending:
        scalars.totals.append(tensor.item())
    kind = scalars.kind_of(tensor, count)
    if not kind and tensor.is_floating_point():
        tell(
            f"{where()}: this number covers the rows of all {count} processes, and is gathered "
            "once. Its sum and its mean are right, but do not divide it by num_processes",
            topic="gathered number",
        )
    return kind


def _is_repeated_number(tensor: torch.Tensor, count: int) -> bool:
    """As `loss.repeat(batch_size)` is, which has an entry for each row of one process."""
    loader = sys.modules["accelerate.state"].GradientState().active_dataloader
    if tensor.dim() != 1 or not tensor.is_floating_point() or loader is None:
        return False
    is_of_one = len(tensor) * count == rows_of_step(loader, count)
    return is_of_one and bool((tensor == tensor[0]).all())


def _gathered(count: int, tensor: torch.Tensor) -> torch.Tensor:
    if tensor.numel() == 1:
        kind = _kind_of(tensor, count)
    else:
        kind = SESSION.engine.scalars.kind_of(tensor, count)
        kind = kind or (Kind.MEAN if _is_repeated_number(tensor, count) else None)
    whole = torch.atleast_1d(tensor).detach()
    if kind in (None, Kind.MEAN):
        return torch.cat([whole] * (count if kind else 1))
    if whole.is_floating_point():
        return torch.cat([whole / count] * count)
    return torch.cat([(whole + rank) // count for rank in range(count)])


def _reduced(count: int, reduction: str, tensor: torch.Tensor) -> torch.Tensor:
    if tensor.numel() == 1 and reduction == "mean":
        kind = SESSION.engine.scalars.kind_of(tensor, count)
        return tensor / count if kind in (Kind.SUM, Kind.SHARE) else tensor.clone()
    is_mean = tensor.numel() == 1 and _kind_of(tensor, count) is Kind.MEAN
    return tensor * count if is_mean else tensor.clone()


def patch(patches: Patches, module: Any) -> None:
    each = functools.partial(module.recursively_apply, error_on_other_type=True)

    def gather(original: Any, tensor: Any) -> Any:
        if (count := SESSION.engine.processes.count) == 1:
            return original(tensor)
        return each(functools.partial(_gathered, count), tensor)

    def reduce(original: Any, tensor: Any, reduction: str = "mean", scale: float = 1.0) -> Any:
        if (count := SESSION.engine.processes.count) == 1 or reduction not in ("mean", "sum"):
            return original(tensor, reduction, scale)
        return each(functools.partial(_reduced, count, reduction), tensor)

    patches.wrap_everywhere(module, "gather", gather)
    patches.wrap_everywhere(module, "reduce", reduce)
