"""Recomputation and offload change no result, and the plan says what a run takes."""

import re

import pytest
import torch
from torch import nn

from harness import zoo
from harness.parity import assert_matches_pytorch, assert_same_run, launch_epoch
from harness.subjects import export, export_by_tracing
from harness.tools import INPUT_ERROR, fails


@pytest.mark.gpu_parity
@pytest.mark.parametrize(
    ("model", "flags"),
    [
        ("gpt2", {"devices": 1, "recompute": "blocks", "offload": "optimizer"}),
        ("llama", {"strategy": "fsdp", "devices": 2, "offload": "params", "optimizer": "adamw"}),
        ("bert", {"devices": 2, "offload": "params", "mixed_precision": "bf16", "grad_accum": 2}),
        ("llama", {"mesh": "tp=2,pp=2", "recompute": "blocks", "offload": "optimizer"}),
        ("gpt2", {"devices": 2, "offload": "params", "offload_dir": "a/b", "optimizer": "adamw"}),
    ],
    ids=str,
)
def test_model(acc, exported, model, flags):
    assert_matches_pytorch(acc, exported(model), **flags)


def assert_recomputing_changes_nothing(acc, subject):
    def train(recompute):
        flags = {"strategy": "fsdp", "devices": 2, "batch_size": 8, "optimizer": "sgd"}
        return launch_epoch(
            acc, acc.compile(subject.path, recompute=recompute, **flags), subject.data
        )

    assert acc.plan(subject.path, recompute="blocks")["recomputed_blocks"] >= 2
    assert_same_run(train("blocks"), train("none"), subject.model.state_dict())


def test_recomputed_dropout_has_the_same_masks(acc, exported):
    assert_recomputing_changes_nothing(acc, exported("gpt2-dropout"))


def test_recomputed_batch_norm_updates_its_statistics_once(acc, tmp_path):
    torch.manual_seed(0)
    layers = (x for _ in range(6) for x in (nn.Linear(8, 8, False), nn.BatchNorm1d(8), nn.Tanh()))
    data = {"x": torch.randn(24, 8), "labels": torch.randint(8, (24,))}
    model = zoo.Classify(nn.Sequential(*layers))
    assert_recomputing_changes_nothing(acc, export_by_tracing(model, data, tmp_path))


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    """Six blocks, and logits that outweigh several of them."""
    torch.manual_seed(0)
    model, data = zoo.causal_lm("llama", num_hidden_layers=6, vocab_size=4001)
    return export(model, data, tmp_path_factory.mktemp("deep"))


def test_auto_recomputes_the_least_that_fits(acc, deep):
    flags = {"devices": 1, "batch_size": 64}
    whole = acc.plan(deep.path, **flags)
    least = acc.plan(deep.path, recompute="blocks", **flags)
    assert least["recomputed_blocks"] == 6
    assert least["logit_chunks"] > 1
    assert least["flops"] < 1.35 * whole["flops"]
    assert (
        2 * (least["peak_bytes"] - least["state_bytes"])
        < whole["peak_bytes"] - whole["state_bytes"]
    )

    limits = [
        whole["peak_bytes"],
        (least["peak_bytes"] * 3 + whole["peak_bytes"]) // 4,
        least["peak_bytes"],
    ]
    plans = [acc.plan(deep.path, recompute="auto", memory_limit=x, **flags) for x in limits]
    assert all(plan["peak_bytes"] <= limit for plan, limit in zip(plans, limits, strict=True))
    assert whole["flops"] == plans[0]["flops"] < plans[1]["flops"] <= plans[2]["flops"]
    assert plans[1]["recomputed_blocks"] < 6


def test_chunked_logits_give_the_same_run(acc, deep):
    flags = {"devices": 2, "strategy": "fsdp", "recompute": "blocks", "batch_size": 32}
    assert acc.plan(deep.path, **flags)["logit_chunks"] > 1
    assert_matches_pytorch(acc, deep, **flags)


def test_offloaded_state_leaves_the_device(acc, deep):
    none, moments, both = (
        acc.plan(deep.path, devices=1, batch_size=1, offload=what)
        for what in ("none", "optimizer", "params")
    )
    weights = 4 * none["parameters"]
    assert (moments["host_bytes"], both["host_bytes"]) == (2 * weights, 3 * weights)
    assert both["peak_bytes"] < moments["peak_bytes"] < none["peak_bytes"]


@pytest.mark.gpu_parity
@pytest.mark.parametrize(
    "flags",
    [{}, {"grad_accum": 2, "offload_activations": True, "offload_dir": "offloaded"}],
    ids=str,
)
def test_offloaded_activations_come_back(acc, deep, flags):
    everything = "schedule=offload-activations{least-bytes=1024}"
    flags |= {"mesh": "cp=2", "recompute": "blocks", "run_pass": everything}
    assert acc.plan(deep.path, batch_size=8, **flags)["host_bytes"] > 0
    assert_matches_pytorch(acc, deep, **flags)


def test_offloaded_activations_leave_the_device(acc, deep):
    kept, sent = (
        acc.plan(deep.path, devices=1, batch_size=4096, recompute="blocks", **flags)
        for flags in ({}, {"offload_activations": True})
    )
    assert sent["peak_bytes"] < kept["peak_bytes"] - sent["host_bytes"] / 4
    assert sent["state"] == kept["state"]


def test_a_feed_forward_layer_in_chunks(acc, tmp_path):
    torch.manual_seed(0)
    subject = export(*zoo.causal_lm("llama", intermediate_size=512), tmp_path)
    chunked = "partition=recompute-blocks,chunk-feed-forward{most-elements=8192}"
    flags = {"mesh": "cp=2", "batch_size": 8, "recompute": "blocks"}
    whole = acc.plan(subject.path, **flags)
    divided = acc.plan(subject.path, run_pass=chunked, **flags)
    assert divided["library_calls"] > 2 * whole["library_calls"]
    assert divided["flops"] == pytest.approx(whole["flops"], rel=0.01)
    assert_matches_pytorch(acc, subject, run_pass=chunked, **flags)


def test_a_refusal_offers_flags_that_fit(acc, deep):
    flags = {"devices": 2, "batch_size": 64}
    plan = acc.plan(deep.path, **flags)
    flags["memory_limit"] = int(0.7 * plan["peak_bytes"] + 0.3 * plan["memory"]["communicators"])
    with fails(INPUT_ERROR, "--memory-limit", "it fits with") as refusal:
        acc.compile(deep.path, **flags)
    offers = re.findall(r"^  (--.*)  \(", refusal.value.message, re.M)
    assert len(offers) >= 2
    for offer in offers:
        acc.run_compiler(deep.path, *offer.split(), plan_only=True, **flags)


def test_the_peak_is_broken_down(acc, deep):
    plan = acc.plan(deep.path, strategy="fsdp", devices=2, batch_size=64)
    assert sum(plan["memory"].values()) == plan["peak_bytes"]
    assert min(plan["memory"].values()) >= 0
    assert plan["memory"]["optimizer"] == pytest.approx(2 * plan["memory"]["weights"], rel=0.01)
    staged = acc.plan(deep.path, strategy="pp", devices=3, batch_size=96)
    assert 0 <= staged["memory"]["gaps"] < 0.1 * staged["peak_bytes"]
    largest = plan["largest_tensors"][0]
    assert largest["kind"] == "activations"
    assert largest["bytes"] >= 32 * 31 * 4001 * 4
