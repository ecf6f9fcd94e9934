"""A pipeline gives the one-device run, and a rank holds only its own stage."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from harness.jobs import messages_of
from harness.parity import assert_matches_pytorch, launch_epoch
from harness.subjects import Formula, export, export_by_tracing
from harness.tools import BIN
from harness.zoo import Classify


@pytest.mark.gpu_parity
@pytest.mark.parametrize(
    ("model", "flags"),
    [
        ("gpt2", {"mesh": "dp=2,tp=2,pp=2"}),
        ("llama", {"strategy": "pp", "devices": 3, "optimizer": "adamw"}),
        ("bert", {"mesh": "fsdp=2,pp=2", "mixed_precision": "bf16"}),
        ("gpt2", {"strategy": "pp", "devices": 2, "batch_size": 10, "grad_accum": 4}),
        ("llama", {"strategy": "pp", "devices": 4, "grad_accum": 1}),
    ],
    ids=str,
)
def test_model(acc, exported, model, flags):
    assert_matches_pytorch(acc, exported(model), **{"grad_accum": 4} | flags)


def test_the_stages_print_as_ir_that_parses_back(acc, mlp):
    path = acc.folder / "stages.mlir"
    path.write_text(acc.run_compiler(mlp.path, mesh="pp=2", offload="params", emit="plan"))
    assert (
        acc.run(BIN / "acc-opt", path).count("step.send") == path.read_text().count("step.send") > 0
    )


def test_a_weight_tied_across_stages_is_one_state(acc, tmp_path):
    def loss(m, ids):
        hidden = m.second(m.first(m.table(ids) * m.table(10 - ids)).tanh())
        return F.cross_entropy(m.head(hidden), ids)

    torch.manual_seed(0)
    layers = {"table": nn.Embedding(11, 8), "first": nn.Linear(8, 8), "second": nn.Linear(8, 8)}
    model = Formula(loss, **layers, head=nn.Linear(8, 11, bias=False))
    model.head.weight = model.table.weight
    subject = export(model, {"a": torch.randint(11, (16,))}, tmp_path)
    plan = acc.plan(subject.path, strategy="pp", devices=3)
    assert [x["stage"] for x in plan["state"] if x["shape"] == [11, 8]] == [
        0,
        0,
        0,
    ]  # With moments.
    weights = assert_matches_pytorch(acc, subject, strategy="pp", devices=3, grad_accum=4).weights
    assert torch.equal(weights["table.weight"], weights["head.weight"])


@pytest.fixture(scope="module")
def chain(tmp_path_factory):
    torch.manual_seed(0)
    net = nn.Sequential(*(x for _ in range(16) for x in (nn.Linear(64, 64), nn.Tanh())))
    data = {"x": torch.randn(29, 64), "labels": torch.randint(64, (29,))}
    return export_by_tracing(Classify(net), data, tmp_path_factory.mktemp("chain"))


def test_stages_are_balanced_and_hold_only_their_own(acc, chain):
    alone = acc.plan(chain.path, devices=1)
    # On a GPU the loss would weigh as much as one of these small layers.
    plan = acc.plan(chain.path, strategy="pp", devices=4, target="cpu")
    assert [stage["parameters"] for stage in plan["stages"]] == [4 * 65 * 64] * 4
    assert plan["state_bytes"] == alone["state_bytes"] // 4
    assert plan["grad_accum"] == 16


SCHEDULES = "1f1b", "interleaved", "zero-bubble"


@pytest.mark.gpu_parity
@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize(("stages", "count"), [(2, 4), (3, 5), (4, 2)])
def test_each_schedule(acc, chain, schedule, stages, count):
    flags = {"mesh": f"pp={stages}", "grad_accum": count, "pipeline_schedule": schedule}
    assert_matches_pytorch(acc, chain, **flags)


def test_better_schedules_idle_less(acc, chain):
    flags = {"mesh": "pp=4", "grad_accum": 8, "batch_size": 1 << 16, "target": "cpu"}
    usual, interleaved, zero_bubble = (
        acc.plan(chain.path, pipeline_schedule=x, **flags)["predicted"]["stage_wait_seconds"]
        for x in SCHEDULES
    )
    assert interleaved < usual
    assert zero_bubble < usual / 2


def test_more_micro_batches_keep_no_more_activations(acc, chain):
    def kept(count):
        plan = acc.plan(chain.path, mesh="pp=2", batch_size=512 * count, grad_accum=count)
        return plan["peak_bytes"] - plan["memory"]["batch"]

    assert kept(32) == pytest.approx(kept(4), rel=0.02)


def test_it_evaluates_and_predicts_on_more_ranks(acc, tmp_path):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(6, 48), nn.Tanh(), nn.Linear(48, 40), nn.Linear(40, 9))
    subject = export(model, {"x": torch.randn(13, 6)}, tmp_path, outputs=["y"])
    data = subject.data | {"labels": torch.randint(9, (13,))}
    program = acc.compile(subject.path, strategy="pp", devices=2, batch_size=6, optimizer="sgd")
    flags = {"eval_data": acc.save(data), "predict": tmp_path / "y.npz", "profile": True}
    run = launch_epoch(acc, program, data, launcher=["-n", 4], **flags)
    trained = copy.deepcopy(model)
    trained.load_state_dict(run.weights)
    logits = trained(data["x"])
    torch.testing.assert_close(torch.from_numpy(np.load(tmp_path / "y.npz")["y"]), logits)
    wanted = F.cross_entropy(logits, data["labels"]).item()
    assert run.steps[-1]["eval_loss"] == pytest.approx(wanted, rel=2e-5)


def test_assigning_to_columns_does_not_mix_the_rows(acc, tmp_path):
    def loss(m, x):
        shifted = x.new_zeros(x.shape)
        shifted[..., 1:] = m.first(x)[..., :-1]
        return m.second(shifted).square().mean()

    torch.manual_seed(0)
    model = Formula(loss, first=nn.Linear(5, 5), second=nn.Linear(5, 3))
    subject = export_by_tracing(model, {"a": torch.randn(13, 5)}, tmp_path)
    assert_matches_pytorch(acc, subject, strategy="pp", grad_accum=4)


def test_batch_norm_gets_no_micro_batches_unasked(acc, tmp_path):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 3))
    data = {"x": torch.randn(16, 5), "labels": torch.randint(3, (16,))}
    subject = export_by_tracing(Classify(net), data, tmp_path)
    assert_matches_pytorch(acc, subject, strategy="pp")
    command = [BIN / "acc-compile", subject.path, "--strategy=pp", "--devices=2", "--plan-only"]
    assert "the stages take turns" in messages_of(acc, command)
