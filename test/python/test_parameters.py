"""Frozen and tied parameters."""

import copy
import dataclasses

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from harness.parity import assert_matches_pytorch
from harness.subjects import Formula, export
from harness.tools import INPUT_ERROR, fails


def training_only(subject, names):
    model = copy.deepcopy(subject.model)
    for name, parameter in model.named_parameters():
        parameter.requires_grad = name in names
    return dataclasses.replace(subject, model=model)


@pytest.mark.parametrize(
    ("flags", "trained"),
    [
        ({"train": "bias"}, {"net.0.bias", "net.1.bias", "net.3.bias"}),
        ({"freeze": r"^net\.[01]\."}, {"net.3.weight", "net.3.bias"}),
        ({"train": "weight", "freeze": r"net\.1"}, {"net.0.weight", "net.3.weight"}),
    ],
    ids=["train", "freeze", "both"],
)
def test_choice_of_parameters(acc, mlp, flags, trained):
    subject = training_only(mlp, trained)
    weights = assert_matches_pytorch(acc, subject, strategy="fsdp", devices=2, **flags).weights
    moved = {name for name, p in mlp.model.named_parameters() if not torch.equal(weights[name], p)}
    assert moved == trained


def test_pattern_that_matches_nothing_is_refused(acc, mlp):
    with fails(INPUT_ERROR, "--train", "lora_"):
        acc.compile(mlp.path, train="lora_")


def test_frozen_base_is_untouched_and_has_no_moments(acc):
    torch.manual_seed(0)
    width, devices = 256, 2
    model = Formula(
        lambda m, x: (m.base(x) + x @ m.adapter_down @ m.adapter_up).tanh().square().mean(),
        base=nn.Linear(width, width, bias=False).requires_grad_(False),
        adapter_down=torch.randn(width, 2) / 16,
        adapter_up=torch.randn(2, width) / 16,
    )
    subject = export(model, {"x": torch.randn(13, width)}, acc.folder)
    flags = {"train": "adapter", "strategy": "fsdp", "devices": devices, "optimizer": "adamw"}

    run = assert_matches_pytorch(acc, subject, **flags)
    assert torch.equal(run.weights["base.weight"], model.base.weight)
    shard_bytes = model.base.weight.nbytes / devices
    assert shard_bytes <= acc.plan(subject.path, **flags)["state_bytes"] < 1.5 * shard_bytes


def test_tied_weights_are_one_tensor(acc):
    torch.manual_seed(0)
    model = Formula(
        lambda m, ids, labels: F.cross_entropy(m.head(m.embed(ids).tanh()), labels),
        embed=nn.Embedding(11, 8),
        head=nn.Linear(8, 11, bias=False),
    )
    model.head.weight = model.embed.weight
    data = {"ids": torch.randint(11, (13,)), "labels": torch.randint(11, (13,))}
    run = assert_matches_pytorch(acc, export(model, data, acc.folder), strategy="fsdp", devices=3)
    assert run.weights.keys() == {"embed.weight", "head.weight"}
    assert torch.equal(run.weights["embed.weight"], run.weights["head.weight"])
