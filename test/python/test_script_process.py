"""acc-launch SCRIPT, as a process: arguments, input, status, signals, the log and the cache."""

import json
import signal
import subprocess

import psutil
import pytest

from harness.tools import BIN, HANG_SECONDS, INPUT_ERROR, Run, fails

TRAINING = """
import sys, torch
torch.manual_seed(0)
model = torch.nn.Linear(3, 2)
optimizer = torch.optim.SGD(model.parameters(), 0.25)
def step():
    optimizer.zero_grad()
    loss = model(torch.ones(4, 3)).square().mean()
    loss.backward()
    optimizer.step()
    return loss
"""
FOR_EVER = """
import acc
try:
    print(step().item(), flush=True)
    while True:
        step().item()
except KeyboardInterrupt:
    print("saved", model.bias.isfinite().all().item())
    raise
except acc.RankError as error:
    sys.exit(f"caught: {error}")
"""


def command(acc, source, *flags):
    (acc.folder / "train.py").write_text(source)
    return [BIN / "acc-launch", "-n", 2, "--share-gpu", "--target", acc.target, *flags]


def test_arguments_input_and_exit_status(acc):
    source = "import sys; print(__name__, sys.argv[1:], input()); sys.exit(7)"
    for program in (["train.py"], ["-m", "train"]):
        words = [*command(acc, source), *program, "-n", "--help"]
        process = acc.start(*words, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert process.communicate("hello\n")[0] == "__main__ ['-n', '--help'] hello\n"
        assert process.returncode == 7


def test_traceback_is_pythons(acc):
    with fails(1, "mat1 and mat2 shapes cannot be multiplied (4x5 and 3x2)") as caught:
        acc.run(*command(acc, TRAINING + "model(torch.ones(4, 5))"), "train.py")
    lines = caught.value.message.splitlines()
    assert lines[1] == f'  File "{acc.folder}/train.py", line 12, in <module>'
    assert "acc/script" not in caught.value.message


def test_bad_flags_stop_it_before_it_starts(acc):
    with fails(INPUT_ERROR, "--strategy", "fsdp"):
        acc.run(*command(acc, "open('ran', 'w')", "--strategy", "fdsp"), "train.py")
    with fails(INPUT_ERROR, "missing.py"):
        acc.run(*command(acc, ""), "missing.py")
    assert not (acc.folder / "ran").exists()


def test_log_has_every_step_and_a_second_run_compiles_nothing(acc):
    source = TRAINING + "first = step(); print(first.item(), model.weight.grad.norm().item())\n"
    words = [*command(acc, source + "step(); step()", "--out", "out"), "train.py"]

    def cache():
        return {x: x.stat().st_mtime_ns for x in acc.folder.glob("cache/**/*") if x.is_file()}

    output, before = acc.run(*words), cache()
    assert acc.run(*words) == output
    assert before
    assert cache() == before
    steps = Run(acc.folder / "out").steps
    assert [(x["step"], x["lr"]) for x in steps] == [(1, 0.25), (2, 0.25), (3, 0.25)]
    loss, weight_norm = map(float, output.split())
    assert steps[0]["loss"] == loss
    # With inputs of one, the bias has the gradient of each of the three columns.
    assert steps[0]["grad_norm"] == pytest.approx(weight_norm * (4 / 3) ** 0.5)


def test_enable_adds_to_the_flags(acc):
    source = f"""
import acc
from acc.script.session import SESSION
acc.enable(3, grad_accum=2, memory_limit="1GiB", out="out", check=True)
{TRAINING}
step()
used = SESSION.engine.runner.settings.values
print(used["--devices"], used["--grad-accum"], used["--memory-limit"], "--check" in used)
"""
    assert acc.run(*command(acc, source), "train.py") == "2 2 1GiB True\n"
    assert Run(acc.folder / "out").column("step") == [1]


def test_a_profile_and_a_report(acc):
    source = TRAINING + "for _ in range(5): step().item()"
    acc.run(*command(acc, source, "--profile", "--report", "plan.html"), "train.py")
    events = json.loads((acc.folder / "train-out/trace.json").read_text())["traceEvents"]
    assert len({event["pid"] for event in events}) == 2
    assert "train.py:8" in acc.said
    assert '"name":"differentiate"' in (acc.folder / "plan.html").read_text()


@pytest.fixture
def running(acc):
    """A script in the middle of training, and its ranks."""
    words = [*command(acc, TRAINING + FOR_EVER), "train.py"]
    with acc.start(*words, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as script:
        try:
            assert script.stdout.readline()
            compiler, supervisor = sorted(
                psutil.Process(script.pid).children(), key=lambda x: x.name()
            )
            ranks = supervisor.children()
            assert len(ranks) == 2
            yield script, ranks
            _, alive = psutil.wait_procs([compiler, supervisor, *ranks], timeout=10)
            assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)
        finally:
            script.kill()


def test_ctrl_c_leaves_the_ranks_usable(running):
    script, _ = running
    script.send_signal(signal.SIGINT)
    output, errors = script.communicate(timeout=HANG_SECONDS)
    assert (output, script.returncode) == ("saved True\n", -signal.SIGINT)
    assert errors.endswith("KeyboardInterrupt\n")


def test_dead_rank_is_an_exception(running):
    script, ranks = running
    next(rank for rank in ranks if rank.environ()["ACC_RANK"] == "1").kill()
    assert "caught: rank 1 was killed by SIGKILL" in script.communicate(timeout=HANG_SECONDS)[1]


def test_ranks_end_with_the_script(running):
    script, _ = running
    script.kill()
    assert script.wait() == -signal.SIGKILL
