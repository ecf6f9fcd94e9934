"""Tensor and sequence parallelism, and meshes of several axes, give the one-device run."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

from harness.parity import assert_agrees, assert_matches_pytorch, launch_epoch, train_in_pytorch
from harness.subjects import Formula, export
from harness.tools import INPUT_ERROR, fails

TP = {"strategy": "tp", "devices": 2}


@pytest.mark.gpu_parity
@pytest.mark.parametrize(
    ("model", "flags"),
    [
        ("gpt2", TP),
        ("gpt2", {"mesh": "fsdp=2,tp=3", "sequence_parallel": True, "optimizer": "adamw"}),
        ("gpt2", {"mesh": "dp=2,tp=2", "strategy": "zero1", "mixed_precision": "bf16"}),
        ("llama", TP | {"sequence_parallel": True, "grad_accum": 2}),
        ("llama", {"strategy": "hsdp", "devices": 4, "grad_accum": 2}),
        ("bert", {"mesh": "dp=2,fsdp=2,tp=2"}),
    ],
    ids=str,
)
def test_model(acc, exported, model, flags):
    assert_matches_pytorch(acc, exported(model), **flags)


def test_prediction_joins_split_rows_and_columns(acc):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(6, 48), nn.Tanh(), nn.Linear(48, 40), nn.Linear(40, 131))
    subject = export(model, {"x": torch.randn(13, 6)}, acc.folder, outputs=["y"])
    program = acc.compile(subject.path, inference=True, mesh="dp=2,fsdp=2,tp=2", batch_size=7)
    out = acc.new_path("out", ".npz")
    acc.run(*acc.launch_command(program, subject.data, acc.new_path("out"), predict=out))
    torch.testing.assert_close(torch.from_numpy(np.load(out)["y"]), model(subject.data["x"]))


def shardings(plan):
    return {tensor["name"]: tensor["sharding"] for tensor in plan["state"]}


def test_layers_are_paired_by_their_structure(acc, exported):
    found = shardings(acc.plan(exported("llama").path, **TP))
    columns, rows = "dim 0 over tp", "dim 1 over tp"
    wanted = {"embed_tokens": columns, "lm_head": columns, "norm": "whole"}
    wanted |= dict.fromkeys(["q_proj", "k_proj", "v_proj", "gate_proj", "up_proj"], columns)
    wanted |= dict.fromkeys(["o_proj", "down_proj"], rows)
    for layer, sharding in wanted.items():
        assert {found[name] for name in found if f"{layer}.weight" in name} == {sharding}, layer


@pytest.mark.parametrize("model", ["gpt2", "llama", "bert"])
def test_a_block_sums_its_activations_twice_each_way(acc, exported, model):
    def count(collective, **flags):
        text = acc.run_compiler(exported(model).path, batch_size=8, emit="partition", **TP, **flags)
        lines = [line for line in text.splitlines() if f"step.{collective} " in line]
        return sum("x8x64xf32>" in line or "8x32x64xf32>" in line for line in lines)

    # The embedding has one more forward, and a language model's head one more backward.
    wanted = 2 * 4 + (1 if model == "bert" else 2)
    assert count("all_reduce") == wanted
    assert count("all_reduce", sequence_parallel=True) == 0
    assert count("reduce_scatter", sequence_parallel=True) == wanted


def test_residual_layers_without_partners_are_split_too(acc):
    torch.manual_seed(0)

    def loss(m, x):
        for layer in (m.first, m.second):
            x = x + layer(x).tanh()
        return x.square().mean()

    model = Formula(loss, first=nn.Linear(33, 33), second=nn.Linear(33, 33))
    subject = export(model, {"a": torch.randn(13, 33)}, acc.folder)
    assert shardings(acc.plan(subject.path, **TP))["second.weight"] == "dim 1 over tp"
    assert_matches_pytorch(acc, subject, **TP)


def test_too_few_heads_leave_attention_whole(acc, exported):
    found = shardings(acc.plan(exported("llama").path, strategy="tp", devices=4))
    assert found["net.model.layers.0.self_attn.q_proj.weight"] == "whole"
    assert found["net.model.layers.0.mlp.up_proj.weight"] == "dim 0 over tp"


def test_replicas_exchange_only_their_shard(acc, exported):
    plan = acc.plan(exported("llama").path, mesh="dp=2,fsdp=4")
    assert plan["mesh"] == {"dp": 2, "fsdp": 4}
    assert plan["collectives"]["all_reduce"]["bytes"] < 1.1 * plan["parameters"] * 4 / 4


def test_pins_go_before_the_strategy(acc, mlp):
    flags = {"mesh": "fsdp=2,tp=2", "shard": r"0\.weight=tp,fsdp"}
    found = shardings(acc.plan(mlp.path, **flags))
    assert found["net.0.weight"] == "dim 0 over tp, dim 1 over fsdp"
    assert found["net.0.weight:exp_avg"] == found["net.0.weight"]
    assert found["net.3.weight"].startswith("dim 1 over tp")
    assert_matches_pytorch(acc, mlp, **flags)

    found = shardings(acc.plan(mlp.path, mesh="fsdp=2", shard="bias=whole"))
    assert found["net.0.bias"] == "whole"
    assert found["net.0.weight"] == "dim 0 over fsdp"


def test_more_ranks_become_replicas_that_evaluate(acc, exported):
    subject = exported("gpt2")
    program = acc.compile(subject.path, batch_size=8, optimizer="sgd", **TP)
    run = launch_epoch(acc, program, subject.data, launcher=["-n", 4])
    assert_agrees(run, subject.model.state_dict(), *train_in_pytorch(subject, "sgd", 8))

    run = launch_epoch(
        acc, program, subject.data, eval_data=acc.save(subject.data), launcher=["-n", 4]
    )
    trained = copy.deepcopy(subject.model)
    trained.load_state_dict(run.weights)
    loss = trained(*subject.data.values())
    assert run.steps[-1]["eval_loss"] == pytest.approx(loss.item(), rel=2e-5)

    with fails(INPUT_ERROR, "multiple of 2", "not on 3"):
        launch_epoch(acc, program, subject.data, launcher=["-n", 3])


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"mesh": "dp=2,dp=2"}, "at most once"),
        ({"mesh": "sp=2"}, "sp=2"),
        ({"mesh": "pp=3"}, "2 layers with weights, too few for a pipeline of 3"),
        ({"mesh": "dp=2,tp=2", "devices": 6}, "has 4 devices"),
        ({"mesh": "dp=2", "strategy": "fsdp"}, "leave out --strategy"),
        ({"strategy": "hsdp", "devices": 3}, "two replicas"),
        ({"strategy": "tp", "devices": 128}, "for 128 devices"),
        ({"sequence_parallel": True}, "--strategy tp"),
        ({"shard": "nothing=whole"}, "matches no parameter"),
        ({"shard": "weight=tp,_", "devices": 2}, "axis of the mesh (dp)"),
        ({"shard": "weight=dp,_", "devices": 1}, "one device has no axes"),
        ({"shard": "weight=dp", "devices": 2}, "[64, 20]"),
    ],
    ids=str,
)
def test_refusal(acc, mlp, flags, cause):
    with fails(INPUT_ERROR, cause):
        acc.plan(mlp.path, **flags)
