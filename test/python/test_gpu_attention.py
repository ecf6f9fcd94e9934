"""Attention in cuDNN is right, and within the plan, wherever cuDNN itself is not."""

import functools
import json

import pytest
from torch.nn import functional as F

from harness.attention import causal, masked, subject_of
from harness.parity import assert_matches_pytorch
from harness.tools import BIN

BF16 = {"devices": 1, "mixed_precision": "bf16"}


def assert_right_in_cudnn(acc, subject, **flags):
    """Without the first run's check, which would rescue the run by a decomposition."""
    acc.environment["ACC_GPU_CHECK"] = "off"
    assert "step.attention" in acc.run_compiler(subject.path, emit="fuse", **BF16)
    assert_matches_pytorch(acc, subject, **BF16 | flags)
    assert "decomposed" not in acc.said


def filled(q, k, v, keep):
    return (q @ k.mT).masked_fill(~keep, -1e38).softmax(-1) @ v


def lowered(lowest):
    return lambda q, k, v, keep: (q @ k.mT + (1 - keep.float()) * lowest).softmax(-1) @ v


MASKS = {"boolean": masked, "filled": filled, "-1e4": lowered(-1e4), "-3e38": lowered(-3e38)}


@pytest.mark.parametrize("mask", MASKS)
def test_a_query_whose_keys_are_all_masked(gpu, mask):
    assert_right_in_cudnn(gpu, subject_of(gpu.folder, MASKS[mask], length=24))


@pytest.mark.parametrize("key_heads", [1, 2])
def test_such_a_query_has_its_gradient_and_gives_the_keys_theirs(gpu, key_heads):
    def attend(q, k, v, keep):
        k, v = (x.repeat_interleave(2 // key_heads, 1) for x in (k, v))
        return lowered(-3e38)(4 * q, 4 * k, v.detach(), keep) * q.detach()

    subject = subject_of(gpu.folder, attend, length=24, rows=4, key_heads=key_heads)
    subject.data["x"][..., 0] = -1
    assert_right_in_cudnn(gpu, subject)


def test_the_same_on_any_target(acc):
    subject = subject_of(acc.folder, filled, length=24)
    assert_matches_pytorch(acc, subject, devices=1)


def test_very_low_scores_in_half_a_tile(gpu):
    def attend(q, k, v, keep):
        q, k = (F.pad(x[..., 1:], (1, 0), value=first) for x, first in ((q, 18), (k, -18)))
        return masked(q, k, v, keep)

    assert_right_in_cudnn(gpu, subject_of(gpu.folder, attend, length=64))


def test_more_rows_than_a_grid_has(gpu):
    """At this length a piece's statistics and bias start between 16-byte boundaries."""
    rows = 65539
    subject = subject_of(gpu.folder, masked, length=3, rows=rows, heads=1, key_heads=1)
    assert_right_in_cudnn(gpu, subject, batch_size=rows)


def test_a_cudnn_before_9_16_reads_no_freed_memory(emulated):
    emulated.emulate(cudnn=91002)
    assert_right_in_cudnn(emulated, subject_of(emulated.folder, causal, length=24))


def share_that_dropout_keeps(acc):
    def attend(q, k, v, keep):
        weights = F.scaled_dot_product_attention(0 * q, k, 0 * v + 1, dropout_p=0.1)
        return 1 + weights.mean()

    subject = subject_of(acc.folder, attend, length=64, rows=8)
    run = acc.launch(acc.compile(subject.path, batch_size=8, **BF16), subject.data)
    return 0.9 * run.column("loss")[0] ** 0.5


def test_dropout_has_its_rate(gpu):
    assert share_that_dropout_keeps(gpu) == pytest.approx(0.9, abs=0.008)


def test_dropout_stays_in_a_cudnn_that_does_not_round_it(emulated):
    emulated.emulate(dropout_steps=256)
    assert share_that_dropout_keeps(emulated) == pytest.approx(0.9, abs=0.008)
    assert "decomposed" not in emulated.said


@pytest.mark.parametrize(
    ("capability", "is_causal", "length"),
    [
        (80, False, 577),
        (90, False, 4001),
        (100, False, 577),
        (100, True, 577),
        (90, True, 16384),
        (120, True, 4100),
    ],
)
def test_cudnn_takes_the_attention_within_the_plan(emulated, capability, is_causal, length):
    attend = causal if is_causal else functools.partial(masked, rate=0.1)
    subject = subject_of(emulated.folder, attend, length, rows=16, heads=8, width=64)
    emulated.emulate(sm=capability, dry=1)
    plan_path = emulated.folder / "plan.json"
    program = emulated.compile(subject.path, batch_size=16, explain_json=plan_path, **BF16)
    assert ("decomposed" in emulated.said) == (capability == 100 and not is_causal)
    plan = json.loads(plan_path.read_text())
    assert plan["memory"]["workspace"] < 3 << 30  # All 128 heads' scores would take up to 64 GiB.

    emulated.emulate(bytes=plan["peak_bytes"] + 4096)
    assert emulated.launch(program, subject.data, no_save=True).column("step") == [1]
    assert "decomposed" not in emulated.said


ODD_LENGTH = """
import torch
from torch.nn import functional as F
project = torch.nn.Linear(4, 3 * 32 * 64)
with torch.autocast("cuda", torch.bfloat16):
    q, k, v = project(torch.zeros(4, 4001, 4)).unflatten(2, (96, 64)).transpose(1, 2).chunk(3, 1)
    F.scaled_dot_product_attention(q, k, v, is_causal=True).float().mean().backward()
print(len(project.bias.grad.tolist()))
"""


def test_a_script_has_its_workspace_in_its_arena(emulated):
    emulated.emulate(dry=1)
    script = emulated.folder / "odd.py"
    script.write_text(ODD_LENGTH)
    assert emulated.run(BIN / "acc-launch", script) == "6144\n"
    assert "decomposed" not in emulated.said
