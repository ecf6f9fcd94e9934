"""Small models around one attention."""

import torch
from torch import nn
from torch.nn import functional as F

from harness.subjects import Subject


class Attending(nn.Module):
    """`attend(q, k, v, keep)` gets [rows, heads, length, width], and a mask of the keys."""

    def __init__(self, attend, heads=2, key_heads=2, width=8):
        super().__init__()
        self.attend, self.heads = attend, [heads, key_heads, key_heads]
        self.project = nn.Linear(4, sum(self.heads) * width)

    def forward(self, x):
        packed = self.project(x).unflatten(2, (sum(self.heads), -1)).transpose(1, 2)
        return (
            (self.attend(*packed.split(self.heads, 1), x[:, None, None, :, 0] > 0) - 1)
            .square()
            .mean()
        )


def causal(q, k, v, keep):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)


def masked(q, k, v, keep, rate=0.0):
    return F.scaled_dot_product_attention(q, k, v, keep, rate, enable_gqa=True)


def subject_of(folder, attend, length, rows=11, **sizes):
    """The first row has no key that is kept."""
    torch.manual_seed(0)
    model, x, path = Attending(attend, **sizes), torch.randn(rows, length, 4), folder / "model.pt2"
    x[0, :, 0] = -1
    free = [{0: torch.export.Dim("rows")}]
    torch.export.save(torch.export.export(model, (x[:2].clone(),), dynamic_shapes=free), path)
    return Subject(model, {"x": x}, path)
