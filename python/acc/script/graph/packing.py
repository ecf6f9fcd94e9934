"""Packed sequences. Recurrent layers run on the padded rows, whose shape changes far less often."""

from typing import Any

import torch

from acc.script.graph.calls import Operator
from acc.script.graph.rewrites import decomposed, rewrites
from acc.script.tensor.standin import StandIn

aten = torch.ops.aten


def _is_real(batch_sizes: torch.Tensor) -> torch.Tensor:
    """By time and row."""
    return torch.arange(int(batch_sizes[0])) < batch_sizes[:, None]


def _pack(padded: torch.Tensor, batch_sizes: torch.Tensor) -> torch.Tensor:
    data = padded[_is_real(batch_sizes)]
    if isinstance(data, StandIn):
        data.padded = padded.clone(), data.cell.node
    return data


def _unpack(data: torch.Tensor, batch_sizes: torch.Tensor) -> Any:
    """Time comes first. The padding holds anything."""
    padded, packed = getattr(data, "padded", None) or (None, None)
    if isinstance(data, StandIn) and packed is data.cell.node:
        return padded
    is_real = _is_real(batch_sizes)
    return data[(is_real.flatten().cumsum(0) - 1).view_as(is_real)]


def _where_real(batch_sizes: torch.Tensor, padded: torch.Tensor, other: float) -> torch.Tensor:
    """The mask has the rows first, so that it is divided among the devices as they are."""
    is_real = _is_real(batch_sizes).T.contiguous()
    is_real = is_real.view(*is_real.shape, *[1] * (padded.dim() - 2))
    return torch.where(is_real, padded.transpose(0, 1), other).transpose(0, 1)


@rewrites("_pack_padded_sequence")
def _pack_padded(operator: Operator, a: dict[str, Any]) -> Any:
    padded = a["input"].transpose(0, 1) if a["batch_first"] else a["input"]
    lengths = torch.tensor(a["lengths"].tolist())
    _, batch_sizes = operator.overload(torch.empty(padded.shape[:2]), lengths, False)
    return _pack(padded[: len(batch_sizes)], batch_sizes), batch_sizes


@rewrites("_pad_packed_sequence")
def _pad_packed(operator: Operator, a: dict[str, Any]) -> Any:
    batch_sizes = a["batch_sizes"]
    padded = _where_real(batch_sizes, _unpack(a["data"], batch_sizes), a["padding_value"])
    if (missing := a["total_length"] - len(padded)) > 0:
        padded = torch.cat(
            [padded, padded.new_full((missing, *padded.shape[1:]), a["padding_value"])]
        )
    padded = padded.contiguous()
    return padded.transpose(0, 1) if a["batch_first"] else padded, _is_real(batch_sizes).sum(0)


@rewrites("lstm gru rnn_tanh rnn_relu")
def _recurrent(operator: Operator, a: dict[str, Any]) -> Any:
    is_lstm = operator.name == "lstm"
    first = list(a["hx"]) if is_lstm else [a["hx"]]
    if first[0].shape != first[-1].shape:  # It has proj_size.
        return decomposed(operator, a)
    if "batch_sizes" not in a:
        return NotImplemented

    batch_sizes, cell = a["batch_sizes"], getattr(aten, f"{operator.name}_cell")
    directions, each = 1 + a["bidirectional"], 4 if a["has_biases"] else 2
    x = _where_real(batch_sizes, _unpack(a["data"], batch_sizes), 0)
    goes_on = _is_real(batch_sizes)[..., None]
    last = []
    for layer in range(a["num_layers"]):
        steps = (torch.dropout(x, a["dropout"], a["train"]) if layer else x).unbind()
        halves = []
        for direction in range(directions):
            index = layer * directions + direction
            weights = a["params"][index * each : (index + 1) * each]
            state, outputs = [part[index] for part in first], {}
            for time in sorted(range(len(steps)), reverse=bool(direction)):
                new = cell(steps[time], state if is_lstm else state[0], *weights)
                pairs = zip(new if is_lstm else [new], state, strict=True)
                state = [torch.where(goes_on[time], *pair) for pair in pairs]
                outputs[time] = state[0]
            halves.append(torch.stack([outputs[time] for time in sorted(outputs)]))
            last.append(state)
        x = torch.cat(halves, dim=-1)
    return _pack(x, batch_sizes), *(torch.stack(parts) for parts in zip(*last, strict=True))
