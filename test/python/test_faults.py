"""Mistakes that distributed trainers are known to make, on cases small enough to do by hand."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from harness.graphs import Graph, weighted_mean
from harness.parity import assert_matches_pytorch
from harness.subjects import Formula, export
from harness.tools import INPUT_ERROR, STRATEGIES, fails


def column(*values):
    return {"x": np.array(values, dtype=np.float32).reshape(-1, 1)}


@pytest.mark.parametrize(("devices", "grad_accum"), [(3, 1), (1, 3)])
def test_mean_over_tokens_is_not_a_mean_of_means(acc, devices, grad_accum):
    graph = Graph()
    logits = graph.op("Add", graph.input("x", 2, 3), graph.weight("bias", np.zeros((2, 1))))
    labels = graph.input("labels", 3, dtype=np.int64)
    loss = graph.op("SoftmaxCrossEntropyLoss", logits, labels, ignore_index=-100)
    program = acc.compile(
        graph.save(loss, acc.folder), batch_size=3, devices=devices, grad_accum=grad_accum
    )

    # Each part holds a row. Their token losses are [4], [1, 1, 1] and none at all.
    losses = np.array([[4, 9, 9], [1, 1, 1], [9, 9, 9]], dtype=np.float32)
    data = {
        "x": np.stack([np.zeros_like(losses), np.log(np.expm1(losses))], axis=1),
        "labels": np.array([[0, -100, -100], [0, 0, 0], [-100, -100, -100]]),
    }
    run = acc.launch(program, data, no_shuffle=True)
    assert run.column("loss") == pytest.approx([1.75], rel=1e-5)
    assert run.weights["bias"].isfinite().all()


class TestNineRowsInBatchesOfFour:
    """Row i holds 2 ** i and the weight stays 1, so a batch's sum spells out its rows."""

    DATA = column(*(2**row for row in range(9)))

    @pytest.fixture(scope="class")
    @staticmethod
    def program(new_acc):
        acc = new_acc()
        return acc.compile(weighted_mean([1], acc.folder), batch_size=4, devices=4, optimizer="sgd")

    def test_last_step_trains_on_one_row(self, acc, program):
        run = acc.launch(program, self.DATA, lr=0, no_shuffle=True)
        assert run.column("loss") == [15 / 4, 240 / 4, 256]
        assert run.column("grad_norm") == pytest.approx(run.column("loss"))

    def test_drop_last_leaves_it_out(self, acc, program):
        run = acc.launch(program, self.DATA, lr=0, no_shuffle=True, drop_last=True)
        assert run.column("loss") == [15 / 4, 240 / 4]

    def test_each_shuffled_epoch_uses_every_row_once(self, acc, program):
        losses = acc.launch(program, self.DATA, lr=0, epochs=3).column("loss")
        epochs = np.reshape(losses, (3, 3)) * [4, 4, 1]
        assert epochs.sum(axis=1).tolist() == [511] * 3
        assert len({tuple(epoch) for epoch in epochs}) == 3


@pytest.mark.parametrize("devices", [1, 2, 4])
def test_schedule_counts_steps_whatever_the_ranks(acc, devices):
    model = weighted_mean([0], acc.folder)
    program = acc.compile(model, batch_size=4, devices=devices, optimizer="sgd")
    run = acc.launch(program, column(1, 1, 1, 1), steps=100, lr=0.5, schedule="linear")
    rates = [0.5 * (1 - done / 100) for done in range(100)]
    assert run.column("lr") == pytest.approx(rates, rel=1e-6)
    assert run.weights["w"].item() == pytest.approx(-sum(rates), rel=1e-5)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_clipping_sees_the_whole_gradient(acc, strategy):
    devices = 1 if strategy == "single" else 2
    model = weighted_mean([0, 0], acc.folder)
    program = acc.compile(model, batch_size=2, strategy=strategy, devices=devices, optimizer="sgd")
    data = {"x": np.array([[6, 0], [0, 8]], dtype=np.float32)}
    run = acc.launch(program, data, lr=1, clip_grad_norm=1)
    assert run.column("grad_norm") == pytest.approx([5])
    assert run.weights["w"].flatten().tolist() == pytest.approx([-0.6, -0.8], rel=1e-5)


def test_small_updates_reach_the_master_weights(acc):
    """In bf16, 1 - 0.0001 is 1."""
    flags = {"strategy": "fsdp", "devices": 2, "mixed_precision": "bf16", "optimizer": "sgd"}
    program = acc.compile(weighted_mean([1], acc.folder), batch_size=2, **flags)
    weight = acc.launch(program, column(1, 1), steps=100, lr=1e-4).weights["w"]
    assert weight.dtype == torch.float32
    assert weight.item() == pytest.approx(0.99, rel=1e-5)


class TestSamplesThatInteract:
    """A contrastive loss, which scores every row against every other."""

    @pytest.fixture(scope="class")
    @staticmethod
    def subject(tmp_path_factory):
        torch.manual_seed(0)
        model = Formula(
            lambda m, a, b: F.cross_entropy(m.left(a) @ m.right(b).T, torch.arange(a.shape[0])),
            left=nn.Linear(5, 6),
            right=nn.Linear(5, 6),
        )
        data = {"a": torch.randn(16, 5), "b": torch.randn(16, 5)}
        return export(model, data, tmp_path_factory.mktemp("contrastive"))

    @pytest.mark.parametrize(("strategy", "devices"), [("ddp", 2), ("fsdp", 3)])
    def test_ranks_give_the_one_device_result(self, acc, subject, strategy, devices):
        assert_matches_pytorch(acc, subject, strategy=strategy, devices=devices)

    def test_micro_batches_are_refused(self, acc, subject):
        with fails(INPUT_ERROR, "--grad-accum"):
            acc.compile(subject.path, batch_size=8, grad_accum=2)
