"""For Accelerate on two processes: the gradients of losses that do or do not grow with the rows."""

import math
import os
import sys

import torch
from accelerate import Accelerator
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

ROWS, LENGTH, CLASSES = 4, 5, 8  # As many classes as both processes have rows.
accelerator = Accelerator(cpu=True)
count = accelerator.num_processes
torch.manual_seed(0)
x, labels = torch.randn(8, LENGTH, 3), torch.randint(CLASSES, (8, LENGTH))
mask = (torch.rand(8, LENGTH).argsort() < 3).float()
model = nn.Sequential(nn.Linear(3, CLASSES), nn.Tanh(), nn.Linear(CLASSES, CLASSES))
weight = model[2].weight
anchor = torch.rand(CLASSES, CLASSES)
model, loader = accelerator.prepare(model, DataLoader(TensorDataset(x, labels, mask), ROWS))
other_data = range(23)
next(iter(DataLoader(other_data)))


class Batch:
    def __init__(self, x, labels, mask):
        self.x, self.scores, self.labels, self.mask = x, model(x), labels, mask

    def entropy(self, reduction):
        return F.cross_entropy(self.scores.flatten(0, 1), self.labels.view(-1), reduction=reduction)

    @property
    def first(self):
        return self.scores[:, 0]

    @property
    def by_token(self):
        return self.entropy("none").view_as(self.mask)

    @property
    def by_row(self):
        return self.by_token.mean(1)

    def balance(self):
        """As a mixture's router is trained."""
        chances = model(self.x.flatten(0, 1)).softmax(1)
        experts = (chances * 0).argmax(1)  # The same on each process.
        chosen = torch.zeros(CLASSES).scatter_add(0, experts, self.mask.view(-1)) / self.mask.sum()
        total = torch.zeros(CLASSES) + chances.sum(0)
        return (chosen * (total / len(chances))[None]).sum() * CLASSES

    def by_image(self):
        """As a detector's: each row has a target of its own, and its own count."""
        targets = torch.ones(CLASSES)
        sums = [F.mse_loss(row, targets, reduction="sum") for row in self.first]
        return sum(
            x / (1 + int(y) % 3) for x, y in zip(sums, self.labels[:, 0], strict=True)
        ) / len(sums)

    def share(self):
        total = accelerator.gather(self.mask.sum()).sum().item()
        return (self.by_token * self.mask).sum() * count / total


SUMS = [
    lambda b: b.entropy("sum"),
    lambda b: b.by_row.sum(),
    lambda b: b.by_row.sum() * 0.01,
    lambda b: b.first.square().sum(0).mean(),
    lambda b: b.first.t().square().sum(1).mean(),
    lambda b: -0.5 * torch.sum(1 + b.first - b.first.exp()),
    lambda b: b.first.square().sum() / 2,
    lambda b: b.entropy("sum") / ROWS,
    lambda b: b.entropy("sum") / (ROWS * LENGTH),
    lambda b: b.by_token.sum() / LENGTH,
    lambda b: b.by_row.abs().sum() / len(other_data),
    lambda b: b.entropy("sum") / math.log(2),
    lambda b: b.first.norm(1),
    lambda b: b.first.norm(dim=1).sum(),
    lambda b: torch.einsum("rtc,rt->c", b.scores, b.mask).mean(),
    lambda b: b.by_row @ b.mask[:, 0],
    lambda b: sum(row.square().mean() for row in b.first),
    lambda b: torch.stack([b.first[i].square().mean() for i in range(len(b.mask))]).sum(),
]
MEANS = [
    lambda b: b.entropy("sum") / len(b.mask),
    lambda b: b.first.square().sum() * (1 / len(b.mask)),
    lambda b: (b.by_row / len(b.mask)).sum(),
    lambda b: b.first.square().mean(0).sum(),
    lambda b: b.first.square().sum(1).mean(),
    lambda b: (b.first / 8).square().mean(),
    lambda b: torch.stack([b.first.mean()] * 8).sum(),
    lambda b: (b.by_token * b.mask).sum() / b.mask.sum(),
    lambda b: (b.by_token * b.mask).sum() / int(b.mask.sum()),
    lambda b: (b.by_token * b.mask).sum() / (b.mask.sum().item() + 1e-8),
    lambda b: (b.by_token * b.mask).sum() / (b.by_token * 0 + b.mask).sum().clamp(min=1),
    lambda b: (b.by_token * (b.mask / b.mask.sum())).sum(),
    lambda b: b.by_token[b.mask.bool()].sum() / b.mask.count_nonzero(),
    lambda b: b.entropy("sum") / (b.labels.numel() * math.log(2)),
    lambda b: F.kl_div(
        b.first.log_softmax(1), anchor[:1].expand_as(b.first), reduction="batchmean"
    ),
    lambda b: sum(row.square().mean() for row in b.first) / len(b.mask),
    lambda b: b.entropy("mean") + (anchor * (weight - anchor).square()).sum(),
    lambda b: b.entropy("mean") + (weight @ weight.t()).abs().sum(),
    lambda b: b.entropy("mean") + (b.first.softmax(1).mean(0) * anchor[:, :1].t()).sum(),
    lambda b: b.entropy("mean") * count,
    lambda b: b.entropy("mean") + 8 * b.by_row.square().mean(),
    lambda b: b.by_token[b.mask.bool()].sum() / (b.mask.sum() / count).item(),
    Batch.by_image,
    lambda b: b.entropy("mean") + b.balance(),
    Batch.share,
]
MIXED = [
    lambda b: b.entropy("mean") + 0.1 * b.first.abs().sum(),
    lambda b: (b.entropy("sum") + weight.square().sum()) / len(b.mask),
    lambda b: torch.stack([b.by_row.sum(), b.by_row.square().mean()]).mean(),
    lambda b: b.share() - b.first.mean(),
]
LOSSES = {"sum": SUMS, "mean": MEANS, "mixed": MIXED}

for batch in loader:
    for name in sys.argv[1:] or LOSSES:
        for index, loss_of in enumerate(LOSSES[name]):
            loss = loss_of(Batch(*batch))
            if index % 2:
                loss.item()
            accelerator.backward(loss)
            size = sum(x.grad.square().sum() for x in model.parameters()).sqrt()
            accelerator.print(f"{name} {index}: {size.item():.5f}")
            model.zero_grad()
accelerator.wait_for_everyone()
sys.stdout.flush()
os._exit(0)  # Gloo's threads sometimes abort an ordinary exit.
