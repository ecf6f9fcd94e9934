"""A loss arrives before its step has ended, and torch.profiler shows what the ranks did."""

import json

import pytest
import torch
from torch import nn

from acc.script.session import SESSION
from harness.script_sessions import Trainee, assert_same, enabling, seeded_outcome


def training():
    trainee = Trainee()
    losses = [torch.tensor(trainee.step()) for _ in range(4)]
    return losses, [*trainee.model.parameters()]


def assert_loss_is_early(enable, *args, **options):
    wanted = seeded_outcome(training)
    enable(*args, **options)
    assert_same(seeded_outcome(training), wanted)

    trainee = Trainee()
    loss = trainee.loss()
    loss.backward()
    norm = nn.utils.clip_grad_norm_(trainee.model.parameters(), 0.5)
    trainee.optimizer.step()
    loss.item()
    call = loss.cell.node.remote.call
    assert call.replies.keys() == {"peek"}
    assert norm.item() > 0
    assert "finish" in call.replies


@pytest.mark.parametrize("strategy", ["ddp", "fsdp"])
def test_a_loss_does_not_wait_for_the_update(enable, strategy):
    assert_loss_is_early(enable, 2, strategy)


@pytest.fixture
def enable_on_gpu(gpu, monkeypatch):
    yield from enabling(gpu, monkeypatch)


def test_nor_does_it_on_a_gpu(enable_on_gpu):
    assert_loss_is_early(enable_on_gpu, 2, "fsdp")


def test_the_profiler_shows_the_ranks(enable, tmp_path):
    enable(2, "fsdp")
    trainee = Trainee()
    trainee.step()
    with torch.profiler.profile(with_flops=True) as profile:
        trainee.step()
        trainee.step()
    totals = {x.key: x for x in profile.key_averages()}
    assert "acc: waiting for the ranks" in totals
    assert any(x.flops for name, x in totals.items() if name.startswith("rank 0: "))

    profile.export_chrome_trace(str(path := tmp_path / "trace.json"))
    events = [x for x in json.loads(path.read_text())["traceEvents"] if x["ph"] == "X"]
    (whole,) = [x for x in events if x["name"].startswith("PyTorch Profiler")]
    work = [x for x in events if "work" in x.get("args", {})]
    assert len({x["pid"] for x in work}) == 2
    assert all(whole["ts"] < x["ts"] < whole["ts"] + whole["dur"] for x in work)


def test_a_scheduled_profiler_shows_only_its_steps(enable):
    def products_in(active):
        schedule = torch.profiler.schedule(wait=1, warmup=1, active=active, repeat=1)
        with torch.profiler.profile(schedule=schedule, with_flops=True) as profile:
            for _ in range(6):
                trainee.step()
                profile.step()
        return sum(x.flops for x in profile.events() if x.name.startswith("rank 0: "))

    enable(2)
    trainee = Trainee()
    trainee.step()
    assert products_in(active=3) == 3 * products_in(active=1) > 0
    assert not SESSION.engine.runner.stop_observing()
