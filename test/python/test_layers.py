"""Convolution, pooling, recurrent layers and routing train as they do in PyTorch."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from harness.parity import assert_matches_pytorch
from harness.subjects import Formula, export, export_by_tracing
from harness.tools import INPUT_ERROR, fails

ROWS = 11


class Branches(nn.Module):
    """Each branch has its own weights, so a wrong gradient names its layer."""

    def __init__(self, **branches):
        super().__init__()
        self.branches = nn.ModuleDict(branches)

    def forward(self, x):
        return sum((2 + branch(x).flatten(1).sin()).mean() for branch in self.branches.values())


def after_convolution(layer):
    return nn.Sequential(nn.Conv2d(4, 4, 1), layer)


def convolutions():
    return Branches(
        strided=nn.Conv2d(4, 6, 3, stride=2, padding=1),
        stacked=after_convolution(nn.Conv2d(4, 6, (2, 3), dilation=2, groups=2, bias=False)),
        uneven=after_convolution(nn.Conv2d(4, 3, 2, padding="same")),
        transposed=after_convolution(nn.ConvTranspose2d(4, 2, 3, 2, 1, output_padding=1)),
        line=nn.Sequential(nn.Flatten(2), nn.Conv1d(4, 4, 5, groups=4), nn.Conv1d(4, 2, 3, 3)),
        volume=nn.Sequential(nn.Unflatten(1, (1, 4)), nn.Conv3d(1, 2, 2), nn.Conv3d(2, 1, 2)),
    )


def pools():
    return Branches(
        largest=after_convolution(nn.MaxPool2d(3, 2, 1)),
        ties=after_convolution(nn.Sequential(nn.Hardtanh(-0.1, 0.1), nn.MaxPool2d(2, 1))),
        rounded=after_convolution(nn.MaxPool2d(2, 2, dilation=2, ceil_mode=True)),
        average=after_convolution(nn.AvgPool2d(3, 2, 1, count_include_pad=False)),
        whole=after_convolution(nn.AdaptiveAvgPool2d(1)),
        nearest=after_convolution(nn.Upsample(scale_factor=2)),
        bilinear=after_convolution(nn.Upsample(scale_factor=1.5, mode="bilinear")),
        shuffled=after_convolution(nn.PixelShuffle(2)),
    )


def recurrences():
    def over_rows(layer):
        return Formula(lambda m, x: m.layer(x.flatten(1, 2)[:, :5])[0], layer=layer)

    return Branches(
        lstm=over_rows(nn.LSTM(9, 6, 2, batch_first=True, bidirectional=True)),
        gru=over_rows(nn.GRU(9, 6, batch_first=True)),
        plain=over_rows(nn.RNN(9, 6, nonlinearity="relu", batch_first=True)),
    )


@pytest.fixture(scope="module", params=[convolutions, pools, recurrences])
def layers(request, tmp_path_factory):
    torch.manual_seed(0)
    data = {"x": torch.randn(ROWS, 4, 8, 9)}
    return export_by_tracing(request.param(), data, tmp_path_factory.mktemp("layers"))


@pytest.mark.parametrize("flags", [{"devices": 1}, {"devices": 3, "grad_accum": 2}], ids=str)
def test_layers(acc, layers, flags):
    assert_matches_pytorch(acc, layers, strategy="fsdp", **flags)


def test_routing_to_the_best_experts(acc, tmp_path):
    def mix(m, x):
        weights, chosen = (x @ m.router).softmax(-1).topk(2)
        return (weights * (m.experts[chosen] * x[:, None]).sum(-1)).square().mean()

    torch.manual_seed(0)
    model = Formula(mix, router=torch.randn(6, 5), experts=torch.randn(5, 6))
    assert_matches_pytorch(acc, export(model, {"x": torch.randn(ROWS, 6)}, tmp_path), devices=2)


@pytest.fixture(scope="module")
def normalised(tmp_path_factory):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU())
    nn.init.normal_(net[1].bias)
    nn.init.normal_(net[1].running_mean)
    nn.init.uniform_(net[1].running_var, 2, 3)
    model = Formula(lambda m, x: F.softplus(m.net(x) - 1).square().mean(), net=net)
    data = {"x": torch.randn(ROWS, 3, 6, 6)}
    return export_by_tracing(model, data, tmp_path_factory.mktemp("normalised"))


@pytest.mark.parametrize("precision", ["no", "bf16"])
def test_batch_norm_uses_the_whole_batch(acc, normalised, precision):
    assert_matches_pytorch(acc, normalised, strategy="fsdp", devices=3, mixed_precision=precision)


def test_batch_norm_under_accumulation_uses_each_micro_batch(acc, normalised):
    program = acc.compile(normalised.path, batch_size=8, grad_accum=2, devices=2, optimizer="sgd")
    run = acc.launch(program, normalised.data, steps=1, no_shuffle=True)

    model = copy.deepcopy(normalised.model)
    loss = sum(model(half) for half in normalised.data["x"][:8].split(4)) / 2
    loss.backward()
    norm = nn.utils.get_total_norm([p.grad for p in model.parameters()])
    assert run.column("loss") == pytest.approx([loss.item()], rel=2e-5)
    assert run.column("grad_norm") == pytest.approx([norm.item()], rel=2e-4)
    with fails(INPUT_ERROR, "micro-batch", "--strict"):
        acc.compile(normalised.path, batch_size=8, grad_accum=2, strict=True)
