"""The script goes on while the ranks work, and torch.profiler shows what they did."""

import json
import multiprocessing

import pytest
import torch
from torch import nn

from acc.script.session import SESSION
from harness.script_sessions import Trainee, assert_same, enabling, seeded_outcome, work_of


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
        return sum(x.flops for x in profile.events() if x.name.startswith("rank 0: matmul"))

    enable(2)
    trainee = Trainee()
    trainee.step()
    assert products_in(active=3) == 3 * products_in(active=1) > 0
    assert not SESSION.engine.runner.stop_observing()


def generating(model, steps=6):
    tokens = torch.zeros(4, 1, dtype=torch.int64)
    with torch.no_grad():
        for _ in range(steps):
            scores = model(tokens[:, -1:].clone())[:, -1].to(torch.float32, copy=True)
            tokens = torch.cat([tokens, scores.argmax(-1)[:, None]], -1)
    return tokens


class Waiting(nn.Sequential):
    """Notes whether the last call was still under way when it had been recorded again."""

    def __init__(self, vocabulary):
        super().__init__(nn.Embedding(vocabulary, 8), nn.Linear(8, 9))
        self.was_busy = []

    def forward(self, tokens):
        scores = super().forward(tokens)
        self.was_busy.append(SESSION.engine.is_busy)
        return scores


def test_a_token_is_recorded_while_the_last_is_computed(enable):
    wanted = seeded_outcome(lambda: generating(Waiting(9)))
    enable(2, "fsdp")
    models = []
    assert_same(seeded_outcome(lambda: generating(models.append(Waiting(9)) or models[0])), wanted)
    assert all(models[0].was_busy[1:])


def test_generated_tokens_are_labels_like_any_others(enable):
    class Learning(Waiting):
        def forward(self, tokens):
            scores = super().forward(tokens)
            if not torch.is_grad_enabled():
                return scores
            labels = nn.functional.pad(tokens, (0, 1), value=-100)[:, 1:]
            return nn.functional.cross_entropy(scores.flatten(0, 1), labels.flatten())

    def learn():
        (loss := model(tokens)).backward()
        loss.item()

    enable(2, "fsdp")
    tokens = generating(model := Learning(9))
    assert work_of(learn) == (1, 1)


def test_a_token_that_may_be_out_of_range_is_checked_at_its_line(enable):
    enable(2)
    model = Waiting(1)
    model[1].bias.data[5] = 100
    with pytest.raises(IndexError, match="embedding has an index"):
        generating(model)
    assert len(model.was_busy) == 1


def test_an_op_that_waits_takes_its_operands_as_they_were(enable):
    def program():
        model, seen = nn.Linear(4, 9), []
        with torch.no_grad():
            for _ in range(3):
                offset, scores = torch.ones(9), model(torch.randn(8, 4))
                seen += [scores[2:] + offset, scores.clone(), scores.max(), scores.argmax(1) == 2]
                offset += 1
                seen[-3].mul_(2)
                scores.zero_()
                seen.append(scores + 1)
                (doubled := model(torch.randn(8, 4)) * 2).numpy()
                seen.append(doubled + 1)
        return seen

    wanted = seeded_outcome(program)
    enable(2, "fsdp")
    assert_same(seeded_outcome(program), wanted)


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_forked_process_can_read_what_waited(enable):
    enable(2)
    with torch.no_grad():
        best = nn.Linear(4, 9)(torch.ones(8, 4)).argmax(1)
    context = multiprocessing.get_context("fork")
    queue = context.SimpleQueue()
    (child := context.Process(target=lambda: queue.put(best.tolist()))).start()
    child.join()
    assert child.exitcode == 0
    assert queue.get() == best.tolist()
