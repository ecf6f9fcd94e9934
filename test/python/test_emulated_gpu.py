"""The CUDA runtime and the kernels' PTX, on the emulated GPU."""

import json

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from harness.parity import assert_matches_pytorch, launch_epoch
from harness.script_runs import SCRIPTS, assert_same_output, printed, printed_under
from harness.subjects import export_by_tracing
from harness.tools import Acc, needs_emulator
from harness.zoo import Classify

pytestmark = needs_emulator


@pytest.fixture
def acc(tmp_path):
    return Acc(tmp_path, "emulated", [])


@pytest.mark.parametrize(
    ("model", "flags"),
    [
        ("gpt2", {"devices": 1, "mixed_precision": "bf16", "optimizer": "adamw"}),
        ("gpt2", {"mesh": "dp=2,tp=2,pp=2"}),
        ("llama", {"mesh": "fsdp=2", "mixed_precision": "fp8", "recompute": "blocks"}),
        ("bert", {"mesh": "fsdp=2", "mixed_precision": "fp16", "offload": "params"}),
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
    got = printed_under(acc, script, devices=2, strategy="fsdp")
    assert_same_output(got, printed(script, acc.folder / "python"))


class Attending(nn.Module):
    """Eight heads that share two key heads. It is causal, or else it masks and drops."""

    def __init__(self, causal):
        super().__init__()
        self.causal, self.project = causal, nn.Linear(4, 12 * 64)

    def forward(self, x):
        q, k, v = self.project(x).unflatten(2, (12, 64)).transpose(1, 2).split([8, 2, 2], 1)
        padded = {"attn_mask": x[:, None, None, :, 0] > 0, "dropout_p": 0.1}
        options = {"is_causal": True} if self.causal else padded
        return F.scaled_dot_product_attention(q, k, v, enable_gqa=True, **options).square().mean()


@pytest.mark.parametrize(
    ("capability", "causal", "length"),
    [(80, False, 577), (90, False, 577), (100, False, 577), (90, True, 16384), (120, True, 4100)],
)
def test_cudnn_takes_the_attention_within_the_plan(acc, capability, causal, length):
    x = torch.zeros(16, length, 4)
    path, plan_path = acc.folder / "model.pt2", acc.folder / "plan.json"
    rows = {0: torch.export.Dim("rows")}
    torch.export.save(torch.export.export(Attending(causal), (x,), dynamic_shapes=[rows]), path)
    acc.environment |= {"ACC_EMULATED_SM": str(capability), "ACC_EMULATED_DRY": "1"}
    program = acc.compile(path, batch_size=16, mixed_precision="bf16", explain_json=plan_path)
    plan = json.loads(plan_path.read_text())
    assert plan["memory"]["workspace"] < 5 << 30  # All 128 heads' scores would take 64 GiB.

    acc.environment["ACC_EMULATED_BYTES"] = str(plan["peak_bytes"] + 4096)
    assert acc.launch(program, {"x": x}, no_save=True).column("step") == [1]
