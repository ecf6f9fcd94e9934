"""The CUDA runtime and the kernels' PTX, on the emulated GPU."""

import pytest
import torch
from torch import nn

from harness.parity import assert_matches_pytorch, launch_epoch
from harness.script_runs import SCRIPTS, assert_same_output, outcome_of, outcome_under
from harness.subjects import export_by_tracing
from harness.zoo import Classify


@pytest.fixture
def acc(emulated):
    return emulated


@pytest.mark.parametrize(
    ("model", "flags"),
    [
        ("gpt2", {"devices": 1, "mixed_precision": "bf16", "optimizer": "adamw"}),
        ("gpt2", {"mesh": "dp=2,tp=2,pp=2"}),
        ("llama", {"mesh": "fsdp=2", "mixed_precision": "fp8", "recompute": "blocks"}),
        ("bert", {"mesh": "fsdp=2", "mixed_precision": "fp16", "offload": "params"}),
        ("llama", {"mesh": "pp=2", "grad_accum": 4, "pipeline_schedule": "zero-bubble"}),
        ("gpt2", {"mesh": "cp=2", "offload": "params", "offload_dir": "offloaded"}),
    ],
    ids=str,
)
def test_model(acc, exported, model, flags):
    assert_matches_pytorch(acc, exported(model), **flags)


def test_convolutions(acc):
    torch.manual_seed(0)
    net = nn.Sequential(
        *(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(8, 8, 3, stride=2, groups=2), nn.Flatten(), nn.Linear(32, 5)),
    )
    data = {"x": torch.randn(21, 3, 10, 10), "labels": torch.randint(5, (21,))}
    assert_matches_pytorch(acc, export_by_tracing(Classify(net), data, acc.folder), devices=2)


def test_profiling_and_resuming_change_no_bit(acc, mlp):
    program = acc.compile(mlp.path, mesh="fsdp=2", batch_size=8, optimizer="sgd", offload="params")
    whole = launch_epoch(acc, program, mlp.data, profile=True)
    part = launch_epoch(acc, program, mlp.data, steps=2, checkpoint_every=2)
    assert launch_epoch(acc, program, mlp.data, out=part.out).outcome == whole.outcome


def test_script(acc):
    script = SCRIPTS / "tensors.py"
    got = outcome_under(acc, script, devices=2, strategy="fsdp").printed
    assert_same_output(got, outcome_of(script, acc.folder / "python").printed)
