"""Small seeded programs of views, writes, `data`, hooks, casts and reads, as Python source."""

import random

import torch
from torch import nn

HEADER = """
w, b = nn.Parameter(torch.randn(4, 4)), nn.Parameter(torch.randn(4))
free = torch.randn(4, 4, requires_grad=True)
t0, t1, t2 = torch.randn(4, 4) @ w + b, free * 2, torch.randn(4, 4)
"""
"""Each `t` is a 4 x 4 matrix."""

NEW = [
    "{x} + {y}", "{x} * {y}", "{x}.tanh()", "{x} @ w", "nn.functional.linear({x}, w.t(), b)",
    "{x}.softmax(1)", "{x}.clone()", "{x}.detach()", "{x}.data", "{x}.t()", "{x}.flip(0)",
    "{x}.reshape(16).view(4, 4)", "{x}.t().reshape(2, 8).view(4, 4)", "{x}[:, [2, 0, 1, 1]]",
    "torch.cat({x}.chunk(2)[::-1])", "torch.stack({x}.unbind(1))", "{x}[1].expand(4, 4) * 1",
    "w[2] * {x}", "w.t()", "{x}.double().sin().float()", "{x}.contiguous()", "{x}.sort(1).values",
    "{x} + ({x}.floor().to(torch.int8) * 100).float() / 100", "Doubling.apply({x})",
    "Reversing.apply({x})", "({x} / 8).matrix_exp()", "{x}.view(torch.int32).view(torch.float32)",
    "{x}.contiguous().as_strided((4, 4), (2, 1)) * 1", "torch.fft.fft({x} + 1).real / 4",
]  # fmt: skip
PARTS = ["{x}", "{x}[1]", "{x}[:, 1:3]", "{x}.t()[::2]", "{x}.diagonal()", "{x}.unfold(0, 2, 2)[0]"]
WRITES = [".mul_(0.5)", ".add_(b.sum())", ".zero_()", ".clamp_(-0.3, 0.7)", ".copy_({y}[0, 0] * 2)"]
EFFECTS = [
    "seen.append({x}.clone())", "seen.append({x}.sum() > 0.123)", "seen.append({x}.requires_grad)",
    "{x}[2] = {y}[0] * 3", "{x}[:, 0] += b", "{x}.data = {y}.data.sin()",
    "{x}.detach().numpy()[0, 1] = 2",
    "if {x}.requires_grad: {x}.register_hook(lambda g: None if g is None else g * 0.5)",
    "if {x}.requires_grad: {x}.retain_grad(); kept.append({x})",
    "if {x}.requires_grad: {x}.square().sum().backward(retain_graph=True)",
    "if {x}.requires_grad: seen.extend(torch.autograd.grad({x}.sum(), [w, b], None, True, "
    "allow_unused=True))",
    "with torch.no_grad(): {x}.add_(0.25)",
]  # fmt: skip

PLAIN = [
    "{x} + {y}", "{x} * {y}", "{x}.tanh()", "{x} @ w", "nn.functional.linear({x}, w.t(), b)",
    "{x}.t()", "{x}.reshape(16).view(4, 4)", "torch.cat({x}.chunk(2)[::-1])", "w[2] * {x}",
    "torch.cat([{x}.chunk(2)[1]] * 2)", "{x}.sort(1).values", "{x}[:, None][:, 0]", "{x} + free",
    "({x} + 1).relu_()", "({x} * 2).mul_({y})", "{x}.add_({y}.sin())", "{x}.detach()", "{x} * t2",
]  # fmt: skip
"""Ops that stay off PyTorch's tape."""
LATE = [
    "if {x}.requires_grad: {x}.sum().backward()", "seen.append({x}.sum().item() > 0.123)",
    "seen.append(({x}.is_leaf, {x}._is_view()))", "with torch.no_grad(): w.mul_(0.5)",
    "w.data.mul_(0.5)", "t2.mul_(2)", "w.grad = None", "b.requires_grad_(not b.requires_grad)",
    "free.register_hook(lambda g: None if g is None else g * 3)", "{x}.detach().mul_(2)",
]  # fmt: skip
"""What may happen before that tape has caught up."""


class Doubling(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x.sin()

    @staticmethod
    def backward(context, gradient):
        return 2 * gradient * context.saved_tensors[0].cos()


class Reversing(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.view_as(x))
    backward = staticmethod(lambda _, gradient: -gradient)


def random_program(seed, length=10):
    draw, names, lines = random.Random(seed), ["t0", "t1", "t2"], HEADER.split("\n")
    for _ in range(length):
        kind = draw.random()
        if kind < 0.5:
            line = f"t{len(names)} = {draw.choice(NEW)}"
        elif kind < 0.7:
            line = draw.choice(PARTS) + draw.choice(["", "", ".data"]) + draw.choice(WRITES)
        else:
            line = draw.choice(EFFECTS)
        lines.append(line.format(x=draw.choice(names[-3:]), y=draw.choice(names)))
        names += [f"t{len(names)}"] if kind < 0.5 else []
    last = " + ".join(f"{name}.sin().sum()" for name in names[-3:])
    lines += [f"({last} + b.sum()).backward()", f"seen += [{', '.join(names)}]"]
    return [*filter(None, lines), "seen += [w, w.grad, b.grad, free.grad, *(x.grad for x in kept)]"]


def plain_program(seed, length=12):
    """Mostly plain ops, whose results die as their names are used again."""
    draw, names, lines = (
        random.Random(seed),
        ["t0", "t1", "t3"],
        [*HEADER.split("\n"), "t1, t3 = free.sin(), w + 1"],
    )
    for _ in range(length):
        kind = draw.random()
        if kind < 0.75:
            line = f"{draw.choice(names)} = {draw.choice(PLAIN)}"
        else:
            line = draw.choice(LATE if kind < 0.93 else EFFECTS)
        lines.append(line.format(x=draw.choice(names), y=draw.choice(names)))
    lines += ["(t0.sin().sum() + t1.sum() + free.sum()).backward()", "seen += [t0, t1, t3]"]
    return [*filter(None, lines), "seen += [w, w.grad, b.grad, free.grad, *(x.grad for x in kept)]"]


class Running(nn.Linear):
    """Within a model's call, ops take shortcuts."""

    def forward(self, lines):
        return run_program(lines)


def run_program(lines):
    """What it has seen; or the number of the line that raised, and the error."""
    scope = {"torch": torch, "nn": nn, "Doubling": Doubling, "Reversing": Reversing}
    scope |= {"seen": [], "kept": []}
    torch.manual_seed(0)
    for number, line in enumerate(lines):
        try:
            exec(line, scope)
        except RuntimeError as error:
            return None, number, error.with_traceback(None)  # Its frames would hold the tensors.
    return scope["seen"], None, None
