"""`ctc_loss`: the sum over all alignments of labels to times, as one scan on the ranks."""

from typing import Any

import torch
from torch.nn import functional as F

from acc.script.graph.calls import Operator
from acc.script.graph.definitions import defines
from acc.script.graph.nodes import Call, Meta, Operand, dense
from acc.script.graph.recording import record_call
from acc.script.graph.values import real
from acc.script.tables import interned

_NEVER = -1e30
"""The logarithm of no chance. Infinity would make gradients NaN."""
_MEAN, _SUM = 1, 2


def _on_host(
    emissions: torch.Tensor, is_running: torch.Tensor, may_skip: torch.Tensor, never: float
) -> torch.Tensor:
    """The states are the labels with blanks around them. The first two operands are by time."""
    alpha = F.pad(torch.zeros_like(emissions[0, :, :1]), (0, may_skip.size(1) - 1), value=never)
    for emitted, runs in zip(emissions, is_running, strict=True):
        step, skip = (F.pad(alpha, (distance, -distance), value=never) for distance in (1, 2))
        ways = torch.stack([alpha, step, torch.where(may_skip, skip, never)])
        alpha = torch.where(runs, (ways.logsumexp(0) + emitted).clamp(min=never), alpha)
    return alpha


@interned(1 << 8)
def _call(shaped: Meta) -> Call:
    arguments = {"emissions": Operand(0), "is_running": Operand(1), "may_skip": Operand(2)}
    result = dense(shaped.shape[1:], shaped.dtype)
    return Call("_acc_alignments", arguments | {"never": _NEVER}, (result,), function=_on_host)


def _states(targets: torch.Tensor, lengths: torch.Tensor, blank: int) -> torch.Tensor:
    """Padded to a power of two, so that few lengths need functions."""
    width = 1 << max(int(lengths.max()) - 1, 1).bit_length()
    is_label = torch.arange(width) < lengths[:, None]
    if targets.dim() == 2:
        targets = targets[torch.arange(targets.size(1)) < lengths[:, None]]
    states = torch.full((len(lengths), 2 * width + 1), blank)
    states[:, 1::2][is_label] = targets.long()
    return states


@defines("ctc_loss")
def _ctc_loss(operator: Operator, a: dict[str, Any]) -> Any:
    scores, targets = a["log_probs"], real(a["targets"])
    times, lengths = (
        torch.as_tensor(real(a[x])).long() for x in ("input_lengths", "target_lengths")
    )
    is_usual = (
        scores.dim() == 3 and len(scores) > 1 and times.shape == lengths.shape == (scores.size(1),)
    )
    if not is_usual or not 0 <= times.min() <= times.max() <= len(scores) or lengths.min() < 0:
        return NotImplemented
    if lengths.max() > targets.size(1) if targets.dim() == 2 else lengths.sum() != len(targets):
        return NotImplemented  # PyTorch says what is wrong.
    states = _states(targets, lengths, a["blank"])
    places = torch.arange(states.size(1))
    may_skip = (states != states.roll(2, 1)) & (places % 2 == 1) & (places > 1)
    is_end = (places == 2 * lengths[:, None]) | (places == 2 * lengths[:, None] - 1)
    # The rows come first in what is fed, so that the devices divide it as they do the scores.
    by_row = scores.transpose(0, 1)
    emissions = by_row.gather(2, states[:, None].expand(-1, len(scores), -1))
    is_running = (torch.arange(len(scores)) < times[:, None])[..., None]
    running = torch.ones_like(emissions, dtype=torch.bool) & is_running
    operands = emissions.transpose(0, 1), running.transpose(0, 1), may_skip
    (alpha,) = record_call(_call(operands[0].cell.meta), operands)
    losses = -torch.where(is_end, alpha, 2 * _NEVER).logsumexp(1)

    # PyTorch's gradient has this term, which a log_softmax before it cancels.
    chances = torch.where(is_running, by_row.exp(), 0).sum((1, 2))
    is_possible = losses < -_NEVER / 2
    losses = losses + (chances - chances.detach())
    if a["zero_infinity"]:
        losses = torch.where(is_possible, losses, 0)
    else:
        losses = losses * torch.where(is_possible, 1, torch.inf)
    if a["reduction"] == _MEAN:
        return (losses / lengths.clamp(min=1)).mean()
    return losses.sum() if a["reduction"] == _SUM else losses
