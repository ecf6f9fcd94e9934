"""Every option of SGD and Adam, the other optimizers, clipping, and resuming from a file."""

import copy

import torch
from torch import nn, optim

torch.manual_seed(0)
x, y = torch.randn(2, 5, 6), torch.randn(2, 5, 3)
start = nn.Sequential(nn.Linear(6, 7), nn.Tanh(), nn.Linear(7, 3))
start.unused = nn.Parameter(torch.ones(2))
makers = {
    "dampened": lambda p: optim.SGD(p, 0.1, momentum=0.8, dampening=0.3, weight_decay=0.1),
    "ascending": lambda p: optim.SGD(p, 0.01, momentum=0.5, nesterov=True, maximize=True),
    "amsgrad": lambda p: optim.Adam(p, 0.1, (0.5, 0.3), weight_decay=0.1, amsgrad=True),
    "fused": lambda p: optim.AdamW(p, torch.tensor(0.05), maximize=True, fused=True),
    "adafactor": lambda p: optim.Adafactor(p, 0.1),
    "nadam": lambda p: optim.NAdam(p, 0.05, foreach=True),
    "lbfgs": lambda p: optim.LBFGS(p, 0.5, max_iter=2),
}


def train(model, optimizer):
    for inputs, targets in zip(x, y, strict=True):

        def closure(inputs=inputs, targets=targets):
            optimizer.zero_grad()
            loss = nn.functional.smooth_l1_loss(model(inputs), targets)
            loss.backward()
            nn.utils.clip_grad_value_(model.parameters(), 0.1)
            return loss

        loss = optimizer.step(closure)
    return loss.item()


for name, make in makers.items():
    model = copy.deepcopy(start)
    optimizer = make(model.parameters())
    train(model, optimizer)
    torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, "saved.pt")
    went_on = train(model, optimizer)

    saved = torch.load("saved.pt")
    model.load_state_dict(saved["model"])
    optimizer = make(model.parameters())
    optimizer.load_state_dict(saved["optimizer"])
    resumed = train(model, optimizer)
    size = nn.utils.parameters_to_vector(model.parameters()).detach().norm()
    print(f"{name} {went_on:.5f} resumed {resumed:.5f} size {size:.5f} {model.unused.grad}")
