"""What makes a step quick takes effect on real architectures, and leaves the result alone."""

import re

import pytest
import torch
from torch import nn

from harness import zoo
from harness.parity import assert_matches_pytorch, launch_epoch, update_errors
from harness.subjects import Formula, export, export_by_tracing

BF16 = {"mixed_precision": "bf16", "batch_size": 8, "optimizer": "sgd"}


def planned_for_gpu(acc, subject):
    return acc.run_compiler(subject.path, target="cuda", devices=1, emit="plan", **BF16)


@pytest.mark.parametrize(("model", "products"), [("gpt2", 9), ("llama", 9), ("bert", 10)])
def test_a_block_has_four_products_and_writes_their_gradient_packed(acc, exported, model, products):
    plan = planned_for_gpu(acc, exported(model))
    # Each product has two more in the backward pass.
    assert len(re.findall(r"step\.matmul .*xbf16>\) ->", plan)) == 3 * products
    assert len(re.findall(r"step\.assemble .* in 256 rows .*x16xbf16>", plan)) == 2


def test_grouped_heads_are_not_repeated(acc, exported):
    [call, _] = re.findall(r"step\.attention causal .*", planned_for_gpu(acc, exported("llama")))
    assert "tensor<8x32x4x16xbf16>, tensor<8x32x2x16xbf16>, tensor<8x32x2x16xbf16>" in call


@pytest.mark.gpu_parity
@pytest.mark.parametrize("model", ["gpt2", "llama", "bert"])
def test_each_tensor_moves_as_without_merged_and_kept_weights(acc, exported, model):
    """Gathered weights are neither merged nor kept, and round at almost the same points."""
    subject = exported(model)
    fast, plain = (
        launch_epoch(acc, acc.compile(subject.path, **BF16, **mesh), subject.data)
        for mesh in ({"devices": 1}, {"devices": 2, "strategy": "fsdp"})
    )
    each, _ = update_errors(subject.model.state_dict(), plain.weights, fast.weights)
    assert {name: error for name, error in each.items() if error > 0.1} == {}


@pytest.mark.gpu_parity
def test_runs_repeat_bit_for_bit_also_around_evaluations(acc, exported):
    subject = exported("gpt2-dropout")
    program = acc.compile(subject.path, devices=2, **BF16)
    plain = launch_epoch(acc, program, subject.data)
    evaluated = launch_epoch(
        acc, program, subject.data, eval_data=acc.save(subject.data), eval_every=1
    )
    assert [step["loss"] for step in evaluated.steps if "loss" in step] == plain.column("loss")
    for name, tensor in plain.weights.items():
        assert torch.equal(evaluated.weights[name], tensor), name


@pytest.mark.parametrize("precision", ["no", "bf16"])
def test_shifted_logits_with_a_bias_over_an_odd_vocabulary(acc, precision):
    def loss(model, ids):
        logits = model.head(model.table(ids))[:, :-1].reshape(-1, zoo.VOCABULARY)
        smoothing = -0.1 * logits.log_softmax(1).mean()
        return nn.functional.cross_entropy(logits, ids[:, 1:].reshape(-1)) + smoothing

    torch.manual_seed(0)
    model = Formula(
        loss, table=nn.Embedding(zoo.VOCABULARY, 32), head=nn.Linear(32, zoo.VOCABULARY)
    )
    subject = export(model, {"ids": torch.randint(zoo.VOCABULARY, (19, 16))}, acc.folder)
    assert_matches_pytorch(acc, subject, devices=2, mixed_precision=precision)


@pytest.mark.parametrize("strategy", ["single", "zero1"])
def test_concatenations_written_in_place(acc, strategy):
    """Parts that are also read elsewhere, that repeat, and that need each other."""

    def loss(model, x):
        first = model.inner(x).tanh()
        second = first.sin()
        joined = model.outer(torch.cat([first, second, first], 1))
        stacked = model.inner(torch.cat([x.cos(), x], 0)[..., :16])
        return joined.square().mean() + (second * first).mean() + stacked.square().mean()

    torch.manual_seed(0)
    model = Formula(loss, inner=nn.Linear(16, 256), outer=nn.Linear(768, 300))
    subject = export_by_tracing(model, {"x": torch.randn(32, 16)}, acc.folder)
    devices = 1 if strategy == "single" else 2
    assert_matches_pytorch(acc, subject, batch_size=16, strategy=strategy, devices=devices)
