"""Running totals and sorting are right at any length, in any type, and along the batch too."""

import math

import numpy as np
import pytest
import torch

from harness.parity import assert_matches_pytorch
from harness.pytorch_files import saved
from harness.subjects import Formula, Subject


class Outputs(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def assert_predicts(acc, function, x, rtol=0.0):
    model = Outputs(function)
    program = acc.compile(saved(acc, model, {"x": x}, "export"), inference=True, batch_size=len(x))
    acc.run(program, "--data", acc.save({"x": x}), "--predict", "outputs.npz")
    got = np.load(acc.folder / "outputs.npz")
    for name, wanted in model(x).items():
        np.testing.assert_allclose(got[name], wanted, rtol=rtol, err_msg=name)


def with_ties(dtype, length):
    generator = torch.Generator().manual_seed(0)
    if dtype == torch.int64:
        words = torch.randint(-9, 9, (2, 3, length), generator=generator)
        return words[0] * 2**40 + words[1] * 2**29
    x = torch.randn(3, length, generator=generator, dtype=dtype)
    x[1] = x[1].round()
    x[2, ::7], x[2, 1::11], x[2, 2::13] = math.nan, -math.inf, math.inf
    return x


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int64], ids=str)
def test_sorting_is_stable_at_any_length(acc, dtype):
    def orders(x):
        found = {}
        for length in (1, 2, 37, 1000):
            found[f"up {length}"] = x[:, :length].argsort(dim=1, stable=True)
        found["down"] = x.argsort(dim=1, descending=True, stable=True)
        found["columns"] = x.argsort(dim=0, stable=True)
        for count in (1, 3, 70):
            found[f"largest {count}"] = x.topk(count).values
            found[f"smallest {count}"] = x.topk(count, largest=False).values
        return found

    assert_predicts(acc, orders, with_ties(dtype, 1000))


def test_running_totals_at_any_length(acc):
    def totals(x):
        return {
            "short": x[:, :5].cumsum(1),
            "long": x.cumsum(1),
            "columns": x.view(-1, 1000, 21).cumsum(1),
            "counts": (x > 1).cumsum(1),
            "product": (1 + (x - 1) / 100).cumprod(1),
            "largest": x.cummax(1).values,
            "place": x.round().cummin(1).indices,
        }

    x = torch.rand(3, 21_000, generator=torch.Generator().manual_seed(0)) + 0.5
    assert_predicts(acc, totals, x, rtol=2e-5)


def trained(acc, loss, width, **flags):
    torch.manual_seed(0)
    model = Formula(lambda m, x: loss(x * m.w), w=torch.randn(width))
    data = {"a": torch.randn(13, width)}
    assert_matches_pytorch(acc, Subject(model, data, saved(acc, model, data, "export")), **flags)


def test_gradients_of_long_rows(acc):
    def loss(y):
        weights = torch.linspace(0, 1, 700)
        with_zeros = y[:, :6] * (y[:, :6] > -0.5).float().detach()
        terms = [
            (y.sort().values * weights).mean(),
            y.topk(3).values.square().mean(),
            (y.cumsum(1) / 20).sin().mean(),
            (with_zeros + y[:, 6:12] - y[:, 6:12].detach()).cumprod(1).sin().mean(),
            (y.cummax(1).values * weights).mean(),
        ]
        return sum(terms)

    trained(acc, loss, 700, devices=3, strategy="fsdp", grad_accum=2)


def test_along_a_short_batch(acc):
    def loss(y):
        hardest = y.square().mean(1).topk(3).values.mean()
        return hardest + y.cumsum(0).sin().mean() + (y.sort(0).values * y).mean()

    trained(acc, loss, 4, devices=3)


def test_the_best_of_many_take_no_memory_of_their_own(acc):
    model = Formula(lambda m, x: (x * m.w).topk(5).values.mean(), w=torch.ones(50_000))
    path = saved(acc, model, {"a": torch.ones(3, 50_000)}, "export")
    scores = 8 * 50_000 * 4
    assert acc.plan(path, devices=1, batch_size=8)["memory"]["activations"] < 2 * scores
