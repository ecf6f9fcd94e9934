"""The value and gradient of each small op equal PyTorch's.

To save exports, a family of ops is one model. Each op has a weight to itself, so that a wrong
gradient names its op.
"""

import pytest
import torch
from torch import nn

from harness.op_table import FAMILIES
from harness.parity import TOLERANCES
from harness.subjects import export

ROWS = 5


class Family(nn.Module):
    def __init__(self, ops):
        super().__init__()
        self.ops = ops
        self.weights = nn.ParameterList(1 + torch.randn(4, 6) / 4 for _ in ops)

    def forward(self, x):
        loss = 0
        for op, weight in zip(self.ops.values(), self.weights, strict=True):
            y = op(x * weight)
            # Each element gets a gradient that depends on both its value and its place.
            phases = torch.arange(y.shape[1:].numel()).reshape(y.shape[1:])
            loss = loss + (2 + (y + phases).sin()).mean()
        return loss


@pytest.fixture(scope="module", params=FAMILIES)
def family(request, tmp_path_factory):
    torch.manual_seed(0)
    model = Family(FAMILIES[request.param])
    return export(model, {"x": torch.randn(ROWS, 4, 6)}, tmp_path_factory.mktemp(request.param))


@pytest.mark.parametrize(("strategy", "devices"), [("single", 1), ("fsdp", 3)])
def test_gradients(acc, family, strategy, devices):
    program = acc.compile(
        family.path, batch_size=ROWS, strategy=strategy, devices=devices, optimizer="sgd"
    )
    rate = 1024  # So high that the weight's own rounding is lost in its update.
    run = acc.launch(program, family.data, steps=1, lr=rate)

    model, trained = family.model, run.weights
    loss = model(family.data["x"])
    gradients = torch.autograd.grad(loss, list(model.weights))
    errors = {}
    for index, (name, wanted) in enumerate(zip(model.ops, gradients, strict=True)):
        got = (model.weights[index] - trained[f"weights.{index}"]) / rate
        errors[name] = ((got - wanted).norm() / wanted.norm()).item()

    tolerance = TOLERANCES["no"]
    assert {name: error for name, error in errors.items() if not error < tolerance.grad_norm} == {}
    assert run.column("loss") == pytest.approx([loss.item()], rel=tolerance.loss)
