"""Seeded chains of reshapes, slices, pads and the like equal PyTorch's, forward and backward.

They fuse into few kernels, so this tests the index arithmetic of generated code: sizes are chosen
to fall on and off the width of a vector.
"""

import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from harness.parity import assert_matches_pytorch
from harness.subjects import export_by_tracing

SHAPES = [(4, 32), (3, 16, 2), (5, 19), (2, 3, 48), (35, 4)]
LARGEST = 3000


def random_step(rng, shape):
    """A function of a tensor whose samples have this shape."""
    rank, count = len(shape), torch.Size(shape).numel()
    dim = rng.randint(1, rank)
    size = shape[dim - 1]
    start = rng.choice([0, size // 2, rng.randrange(size)])
    part = (slice(None),) * dim + (
        slice(start, rng.randint(start + 1, size), rng.choice([1, 1, 3])),
    )
    order = [0, *rng.sample(range(1, rank + 1), rank)]
    divisor = rng.choice([d for d in range(1, count + 1) if count % d == 0])
    amounts = [0, 0] * (rank - dim) + [rng.choice([0, 1, 16]), rng.choice([0, 3, 16])]
    picks = torch.tensor([rng.randrange(size) for _ in range(rng.choice([3, 16]))])
    steps = [
        lambda x: x[part],
        lambda x: x.permute(order),
        lambda x: x.reshape(-1, divisor, count // divisor),
        lambda x: x.flip(dim),
        lambda x: x.sin() * x,
        lambda x: x.softmax(dim) + x,
        lambda x: x - x.mean(dim, keepdim=True) / 2,
        lambda x: x.sum(dim, keepdim=True) / 4,
        lambda x: x.index_select(dim, picks),
    ]
    growing = [
        lambda x: F.pad(x, amounts, value=0.5),
        lambda x: torch.cat([-x[part], x], dim),
        lambda x: x.repeat([2 if d == dim else 1 for d in range(rank + 1)]),
    ]
    return rng.choice(steps + growing * 2 * (count < LARGEST))


class Chains(nn.Module):
    def __init__(self, rng):
        super().__init__()
        self.weights = nn.ParameterList(torch.randn(shape) for shape in SHAPES * 2)
        self.chains = []
        for weight in self.weights:
            sample, chain = weight[None], []
            for _ in range(6):
                chain.append(random_step(rng, sample.shape[1:]))
                sample = chain[-1](sample)
            self.chains.append((chain, torch.randn(sample.shape[1:])))

    def forward(self, x):
        loss = 0
        for weight, (chain, phases) in zip(self.weights, self.chains, strict=True):
            y = x.reshape([-1] + [1] * weight.dim()) * weight
            for step in chain:
                y = step(y)
            loss = loss + (2 + (y + phases).sin()).mean()
        return loss


@pytest.mark.parametrize("seed", range(4))
def test_chains(acc, tmp_path, seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    subject = export_by_tracing(Chains(rng), {"x": 1 + torch.rand(7, 1)}, tmp_path)
    assert_matches_pytorch(acc, subject, batch_size=4, devices=rng.randint(1, 3), strategy="fsdp")
