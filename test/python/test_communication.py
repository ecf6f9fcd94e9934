"""What the strategies send, and when."""

import re

import pytest
import torch
from torch import nn

from harness import zoo
from harness.parity import assert_same_run, launch_epoch
from harness.subjects import Formula, export, export_by_tracing
from harness.tools import STRATEGIES

LAYERS, WIDTH, DEVICES = 24, 128, 4


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    torch.manual_seed(0)
    layers = [
        part for _ in range(LAYERS) for part in (nn.Linear(WIDTH, WIDTH), nn.LayerNorm(WIDTH))
    ]
    data = {"x": torch.randn(20, WIDTH), "labels": torch.randint(WIDTH, (20,))}
    model = zoo.Classify(nn.Sequential(*layers))
    return export_by_tracing(model, data, tmp_path_factory.mktemp("deep"))


def textbook_bytes(subject, strategy, precision="no", micro_batches=1):
    """Gradients and updated weights travel in fp32, and FSDP's weights in the compute type."""
    gathered = 2 if precision == "bf16" else 4
    per_parameter = {
        "ddp": 4 + 4,
        "zero1": 4 + 4,
        "zero2": 4 * micro_batches + 4,
        "fsdp": (2 * gathered + 4) * micro_batches,
    }
    parameters = sum(parameter.numel() for parameter in subject.model.parameters())
    return per_parameter[strategy] * parameters * (DEVICES - 1) / DEVICES


@pytest.mark.parametrize(("precision", "micro_batches"), [("no", 1), ("bf16", 1), ("bf16", 3)])
@pytest.mark.parametrize("strategy", STRATEGIES[1:])
def test_traffic_is_the_textbooks(acc, deep, exported, strategy, precision, micro_batches):
    def share_of_textbook(subject):
        plan = acc.plan(
            subject.path,
            strategy=strategy,
            devices=DEVICES,
            batch_size=24,
            mixed_precision=precision,
            grad_accum=micro_batches,
        )
        return plan["traffic_bytes"] / textbook_bytes(subject, strategy, precision, micro_batches)

    assert share_of_textbook(deep) == pytest.approx(1, abs=0.05)
    # These may send less: the backward pass needs no embedding, nor the head a second time.
    for name in ("gpt2", "llama", "bert"):
        assert 0.85 < share_of_textbook(exported(name)) <= 1.05, name


def test_a_weight_of_many_uses_is_gathered_at_most_twice(acc):
    def recur(self, x):
        for _ in range(12):
            x = self.second(self.first(x).tanh())
        return x.square().mean()

    model = Formula(recur, first=nn.Linear(WIDTH, WIDTH), second=nn.Linear(WIDTH, WIDTH))
    subject = export_by_tracing(model, {"x": torch.randn(8, WIDTH)}, acc.folder)
    plan = acc.plan(subject.path, strategy="fsdp", devices=DEVICES, batch_size=8)
    assert plan["traffic_bytes"] <= 1.05 * textbook_bytes(subject, "fsdp")


def test_attention_that_puts_the_batch_second_sends_only_gradients(acc):
    """nn.MultiheadAttention flattens [length, batch, heads, width] for its last product."""
    torch.manual_seed(0)
    model = Formula(
        lambda self, x: self.layer(x).pow(3).mean(),
        layer=nn.TransformerEncoderLayer(16, 2, 32, dropout=0.0, batch_first=True),
    )
    subject = export(model, {"x": torch.randn(16, 6, 16)}, acc.folder)
    plan = acc.plan(subject.path, strategy="ddp", devices=DEVICES, batch_size=8, grad_accum=2)
    assert plan["traffic_bytes"] == pytest.approx(textbook_bytes(subject, "ddp"), rel=0.05)


@pytest.mark.parametrize("strategy", STRATEGIES[1:])
def test_small_tensors_travel_together(acc, deep, strategy):
    plan = acc.plan(deep.path, strategy=strategy, devices=DEVICES, batch_size=8)
    for name, total in plan["collectives"].items():
        passes = 2 if (strategy, name) == ("fsdp", "all_gather") else 1
        # Each layer has four tensors.
        assert total["calls"] <= 1.5 * LAYERS * passes, name


def scheduled(acc, subject, **flags):
    """The step's products, collectives and awaits in order, as (op, the collective's name)."""
    ir = acc.run_compiler(subject.path, devices=DEVICES, batch_size=8, emit="schedule", **flags)
    pattern = r"(%\w+) = step\.(matmul|all_reduce|all_gather|reduce_scatter|await) (%\w+)?"
    return [(op, read if op == "await" else name) for name, op, read in re.findall(pattern, ir)]


def products_overlapped(order, kind):
    """For each collective of the kind, the products between its start and its await."""
    counts = []
    for start, (op, name) in enumerate(order):
        if op == kind:
            between = order[start : order.index(("await", name), start)]
            counts.append(sum(op == "matmul" for op, _ in between))
    return counts


@pytest.mark.parametrize(
    ("strategy", "micro_batches", "kind"),
    [
        ("ddp", 1, "all_reduce"),
        ("ddp", 2, "all_reduce"),
        ("zero1", 2, "reduce_scatter"),
        ("zero2", 2, "reduce_scatter"),
        ("fsdp", 1, "reduce_scatter"),
        ("fsdp", 2, "all_gather"),
    ],
)
def test_collectives_overlap_products(acc, deep, strategy, micro_batches, kind):
    order = scheduled(acc, deep, strategy=strategy, grad_accum=micro_batches)
    counts = products_overlapped(order, kind)
    assert len(counts) >= 8
    # The first gathers and the last reductions have nothing to overlap.
    assert counts.count(0) <= 4


def test_overlap_keeps_few_whole_tensors(acc, deep):
    plan = acc.plan(deep.path, strategy="fsdp", devices=DEVICES, batch_size=4)
    weights = sum(parameter.nbytes for parameter in deep.model.parameters())
    fixed = plan["state_bytes"] + plan["memory"]["workspace"]
    whole_tensors = plan["peak_bytes"] - fixed - weights / DEVICES
    assert whole_tensors < weights / 2


@pytest.mark.parametrize("strategy", STRATEGIES[1:])
def test_buckets_and_overlap_change_no_result(acc, deep, strategy):
    def train(**flags):
        program = acc.compile(deep.path, batch_size=8, optimizer="sgd", **flags)
        return launch_epoch(acc, program, deep.data)

    shared = train(strategy=strategy, devices=3, grad_accum=3)
    assert_same_run(shared, train(devices=1), deep.model.state_dict())
