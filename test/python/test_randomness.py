"""Randomness is a function of the seed and the step, and of nothing else."""

import hashlib

import pytest
import torch
import torch.nn.functional as F

from harness.parity import assert_same_run, launch_epoch
from harness.subjects import Formula, export

ROWS, COLUMNS, DROPPED = 8, 512, 0.25


@pytest.fixture(scope="module")
def dropout_of_ones(tmp_path_factory):
    """Row i of the batch selects row i of w, so w's gradient is the scaled mask itself."""
    model = Formula(
        lambda m, x: F.dropout(x @ m.w + 1, DROPPED).sum(), w=torch.zeros(ROWS, COLUMNS)
    )
    return export(model, {"x": torch.eye(ROWS)}, tmp_path_factory.mktemp("dropout"))


@pytest.fixture(scope="module")
def one_device(new_acc, dropout_of_ones):
    return new_acc().compile(dropout_of_ones.path, batch_size=ROWS, devices=1, optimizer="sgd")


def times_kept(acc, program, subject, steps, seed=0):
    run = acc.launch(program, subject.data, steps=steps, seed=seed, lr=1 - DROPPED, no_shuffle=True)
    counts = -run.weights["w"]
    torch.testing.assert_close(counts, counts.round())
    return counts.round()


def assert_chance(events, probability):
    """Within five standard deviations."""
    deviation = (probability * (1 - probability) / events.numel()) ** 0.5
    assert events.float().mean().item() == pytest.approx(probability, abs=5 * deviation)


def test_masks_are_independent_across_rows_steps_and_seeds(acc, one_device, dropout_of_ones):
    first = times_kept(acc, one_device, dropout_of_ones, steps=1)
    second = times_kept(acc, one_device, dropout_of_ones, steps=2) - first
    reseeded = times_kept(acc, one_device, dropout_of_ones, steps=1, seed=1)
    assert first.unique().tolist() == [0, 1]
    assert_chance(first == 0, DROPPED)
    for one, other in [(first[:4], first[4:]), (first, second), (first, reseeded)]:
        assert_chance(one != other, 2 * DROPPED * (1 - DROPPED))


@pytest.mark.parametrize(
    ("strategy", "devices", "grad_accum"), [("ddp", 2, 1), ("fsdp", 3, 1), ("zero2", 2, 3)]
)
def test_masks_are_the_same_on_every_mesh(
    acc, one_device, dropout_of_ones, strategy, devices, grad_accum
):
    flags = {"strategy": strategy, "devices": devices, "grad_accum": grad_accum}
    program = acc.compile(dropout_of_ones.path, batch_size=ROWS, optimizer="sgd", **flags)
    got, wanted = (times_kept(acc, p, dropout_of_ones, steps=2) for p in (program, one_device))
    assert torch.equal(got, wanted)


def test_transformer_with_dropout_is_the_same_on_another_mesh(acc, exported):
    subject = exported("gpt2-dropout")

    def train(**mesh):
        program = acc.compile(subject.path, batch_size=8, optimizer="sgd", **mesh)
        return launch_epoch(acc, program, subject.data)

    sharded = train(strategy="fsdp", devices=3, grad_accum=2)
    assert_same_run(sharded, train(devices=1), subject.model.state_dict())


def test_runs_repeat_bit_for_bit(new_acc, exported):
    subject = exported("gpt2-dropout")

    def train():
        acc = new_acc()
        flags = {"strategy": "fsdp", "devices": 3, "mixed_precision": "bf16"}
        run = acc.launch(acc.compile(subject.path, batch_size=8, **flags), subject.data, epochs=2)
        weights = (run.out / "model.safetensors").read_bytes()
        return run.column("loss"), run.column("grad_norm"), hashlib.sha256(weights).digest()

    assert train() == train()
