"""Seeded random orders of all that scripts do. Reading a value must never change any other."""

import random

import torch
from torch import nn


class Play:
    def __init__(self, seed):
        torch.manual_seed(seed)
        self.choose = random.Random(seed)
        self.first = nn.Sequential(nn.Linear(4, 4, bias=False), nn.BatchNorm1d(4), nn.Tanh())
        self.second = nn.Linear(4, 4)
        self.weights = [*self.first.parameters(), *self.second.parameters()]
        self.optimizers = [
            torch.optim.SGD(self.first.parameters(), 0.1, momentum=0.5),
            torch.optim.Adam(self.second.parameters(), 0.05, eps=0.01),
        ]
        self.x = torch.randn(5, 4)
        self.losses, self.kept = [], [torch.ones(4)]

    def weight(self):
        return self.choose.choice(self.weights)

    def forward(self):
        hidden = self.first(self.x.clone())
        output = self.second(hidden.detach() if self.choose.random() < 0.3 else hidden)
        self.losses.append((output * torch.randn(5, 4)).mean() + hidden[0].square().sum())
        self.kept.append(self.choose.choice([output, hidden]).detach())
        self.x.add_(torch.randn(5, 4), alpha=0.3)

    def evaluate(self):
        with torch.no_grad():
            self.kept.append(self.second(self.first.eval()(self.x)))
        self.first.train()

    def backward(self):
        if self.losses:
            loss = self.losses.pop(self.choose.randrange(len(self.losses)))
            if self.choose.random() < 0.5:
                print(f"loss {loss.item():.4f}")
            (loss * self.choose.choice([1.0, 0.5])).backward()
            self.kept.append(loss)

    def step(self):
        self.kept += [loss.detach() for loss in self.losses]
        self.losses.clear()
        self.choose.choice(self.optimizers).step()

    def clear(self):
        self.choose.choice(self.optimizers).zero_grad(set_to_none=self.choose.random() < 0.5)

    def clip(self):
        self.kept.append(nn.utils.clip_grad_norm_(self.weights, 0.5))

    def keep(self):
        weight = self.weight()
        choices = [weight.data, weight.detach()[1], self.first[1].running_mean, weight.grad]
        if (tensor := self.choose.choice(choices)) is not None:
            self.kept.append(self.choose.choice([torch.clone, torch.neg, lambda x: x])(tensor))

    def change(self):
        if not self.losses:
            target, source = self.weight().data, self.weight().detach()
            self.choose.choice([
                lambda: target.mul_(0.9),
                lambda: target[2].zero_(),
                lambda: target.copy_(source if source.shape == target.shape else target * 2),
            ])()  # fmt: skip

    def read(self):
        print(f"kept {self.choose.choice(self.kept).sum().item():.4f}")

    def forget(self):
        self.kept = self.kept[-2:]

    def run(self):
        common = [self.forward, self.backward, self.step, self.keep]
        rare = [self.evaluate, self.clear, self.clip, self.change, self.read, self.forget]
        for action in self.choose.choices(common * 2 + rare, k=40):
            action()
        print(*(f"{x.detach().sum().item():.4f}" for x in self.weights + self.kept))


for seed in range(3):
    Play(seed).run()
