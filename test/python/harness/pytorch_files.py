"""Writes torch.export and TorchScript files."""

import copy
import warnings

import torch
from torch import nn


def save(model, data, path, how):
    example = tuple(column[:3].clone() for column in data.values())
    with warnings.catch_warnings(action="ignore"):
        if how == "export":
            any_batch = tuple({0: torch.export.Dim.DYNAMIC} for _ in data)
            torch.export.save(torch.export.export(model, example, dynamic_shapes=any_batch), path)
        elif how == "trace":
            traced = torch.jit.trace(copy.deepcopy(model), example, check_trace=False)
            traced.load_state_dict(model.state_dict())  # Tracing has moved the buffers.
            traced.save(path)
        else:
            torch.jit.script(model).save(path)
    return path


def saved(acc, model, data, how):
    return save(model, data, acc.new_path("model", ".pt2" if how == "export" else ".pt"), how)


class AllOps(nn.Module):
    """Each op has a weight to itself, so that a wrong gradient names its op."""

    def __init__(self, families, bend=torch.sin):
        super().__init__()
        self.bend = bend
        self.ops = {
            f"{family}_{name}": op for family, ops in families.items() for name, op in ops.items()
        }
        self.weights = nn.ParameterDict({name: 1 + torch.randn(4, 6) / 4 for name in self.ops})
        self.phases = torch.arange(1024)

    def forward(self, x):
        losses = []
        for name, op in self.ops.items():
            y = op(x * self.weights[name]).reshape(x.shape[0], -1)
            losses.append(self.bend(y + self.phases[: y.shape[1]]).mean())
        return torch.stack(losses).sum()
