"""A PyTorch model, its data, and its ONNX file."""

import dataclasses
import warnings
from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn


def own_loss(model, batch):
    return model(*batch.values())


@dataclasses.dataclass(frozen=True)
class Subject:
    model: nn.Module
    data: dict[str, torch.Tensor]
    path: Path
    loss: Callable = own_loss
    """PyTorch's way from the model and a batch to the loss that acc is expected to train."""


def export(model, data, folder, outputs=("loss",), dims=None):
    """The model takes the columns of `data` in order. `dims` names its symbolic dimensions."""
    path = folder / "model.onnx"
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model.train(),
            tuple(column.clone() for column in data.values()),
            path,
            input_names=list(data),
            output_names=list(outputs),
            dynamic_shapes=tuple(dims or {0: torch.export.Dim.DYNAMIC} for _ in data),
            optimize=False,
            verbose=False,
        )
    return Subject(model, data, path)


def export_by_tracing(model, data, folder, output="loss"):
    """Through PyTorch's older exporter, which is quicker and keeps BatchNorm in training mode."""
    path = folder / "model.onnx"
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model.train(),  # Not a copy: tracing moves the running statistics.
            tuple(data.values()),
            path,
            input_names=list(data),
            output_names=[output],
            dynamic_axes={name: {0: "batch"} for name in data},
            dynamo=False,
            training=torch.onnx.TrainingMode.TRAINING,
            do_constant_folding=False,
        )
    return Subject(model, data, path)


class Formula(nn.Module):
    """A model in one expression: `function(self, *inputs)`, over the named weights and layers."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part if isinstance(part, nn.Module) else nn.Parameter(part))

    def forward(self, a, b=None):
        return self.function(self, a) if b is None else self.function(self, a, b)
