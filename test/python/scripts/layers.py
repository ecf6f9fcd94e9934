"""Blocks with packed projections, whose weights many different functions use."""

import copy

import torch
from torch import nn
from torch.nn import functional as F


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(24)
        self.qkv, self.out = nn.Linear(24, 72), nn.Linear(24, 24)
        self.up, self.down = nn.Linear(24, 50), nn.Linear(50, 24)

    def forward(self, x):
        parts = (y.unflatten(2, (3, 8)).transpose(1, 2) for y in self.qkv(self.norm(x)).chunk(3, 2))
        mixed = F.scaled_dot_product_attention(*parts, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(x)))


torch.manual_seed(0)
model = nn.Sequential(nn.Embedding(37, 24), Block(), Block(), nn.Linear(24, 37, bias=False))
model[3].weight = model[0].weight
tokens = torch.randint(37, (4, 7, 7))


def loss_on(rows, network=model):
    return F.cross_entropy(network(rows[:, :-1]).flatten(0, 1), rows[:, 1:].flatten()) / 10


# An update before any layer has used the weights.
shrinking = torch.optim.SGD(model.parameters(), 0.5, weight_decay=1)
for weight in model.parameters():
    weight.grad = torch.zeros_like(weight)
shrinking.step()
shrinking.zero_grad()
print(f"shrunk {model[1].qkv.weight.abs().sum().item():.4f}")

with torch.no_grad():
    print(f"before {loss_on(tokens[0]).item():.5f}")
average = copy.deepcopy(model).requires_grad_(False)
optimizer = torch.optim.AdamW(model.parameters(), 0.01, eps=1e-4)
for step in range(2):
    for rows in tokens[2 * step : 2 * step + 2]:
        loss_on(rows).backward()
    print(f"norm {nn.utils.clip_grad_norm_(model.parameters(), 0.5).item():.5f}")
    optimizer.step()
    optimizer.zero_grad()
    with torch.no_grad():
        for mean, weight in zip(average.parameters(), model.parameters(), strict=True):
            mean.lerp_(weight, 0.5)

print(f"average {loss_on(tokens[0], average).item():.5f}")
packed = model[2].qkv.weight
ramp = torch.linspace(0, 1, packed.numel()).view_as(packed)
for tensor in (packed, optimizer.state[packed]["exp_avg"]):
    print(f"in order {(torch.tensor(tensor.tolist()) * ramp).sum().item():.5f}")
