"""acc follows the rows of a batch through any op, to see whether a loss adds them up."""

import pytest
import torch
from torch import nn

from acc.script.graph.degrees import Degrees
from acc.script.graph.scalars import Scalars
from harness import aten_table, op_table

ROWS = 14


def degree_of(loss, scalars):
    return Degrees(
        loss.cell.current(), 2, {ROWS}, {1000}, lambda _: False, scalars.has_held
    ).of_loss


@pytest.mark.parametrize("table", [op_table, aten_table], ids=["common", "aten"])
def test_only_a_sum_over_the_rows_grows_with_them(enable, table):
    enable()
    layer, x, wrong = nn.Linear(6, 6), torch.randn(ROWS, 4, 6), {}
    for family, expressions in table.FAMILIES.items():
        for name, expression in expressions.items():
            y = expression(layer(x)).square()
            losses = y.sum(), y.sum(0).mean(), y.mean(), y.mean(0).sum(), y.sum() / y.numel()
            degrees = [degree_of(loss, Scalars()) for loss in losses]
            if degrees != [1, 1, 0, 0, 0]:
                wrong[f"{family} {name}"] = degrees
    assert wrong == {}


def test_a_sum_over_rows_that_depend_on_each_other_is_left_alone(enable):
    enable()
    y, weights = nn.Linear(6, 1)(torch.randn(ROWS, 6))[:, 0], torch.rand(ROWS)
    losses = y.sort().values.exp() @ weights, (y.softmax(0) * y).sum(), y.cumsum(0).sum()
    assert [degree_of(loss, Scalars()) for loss in losses] == [0, 0, 0]


def test_a_norm_grows_as_the_root_of_a_sum(enable):
    enable()
    y = nn.Linear(6, 6)(torch.randn(ROWS, 6))
    losses = y.norm(), y.square().sum().sqrt(), y.norm() ** 2, y.norm(torch.inf), y.sum().log()
    assert [degree_of(loss, Scalars()) for loss in losses] == [0.5, 0.5, 1, 0, 0]


@pytest.mark.parametrize(
    ("divisors", "degrees"),
    [
        ([2, 2, 2], [1, 1, 1]),
        ([ROWS // 2] * 2, [1, 1]),
        ([37, 2, 2], [0, 0, 0]),
        ([1000, 1000], [1, 1]),
        ([3, 3], [0, 0]),
        ([ROWS / 2], [0]),
        ([37, ROWS * 4 // 2], [0, 0]),
    ],
)
def test_a_divisor_that_changes_is_a_count(enable, divisors, degrees):
    enable()
    layer, x, scalars = nn.Linear(6, 6), torch.randn(ROWS, 4, 6), Scalars()
    assert [degree_of(layer(x).sum() / number, scalars) for number in divisors] == degrees
