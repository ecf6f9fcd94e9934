"""A script outlives its ranks and their machines, and starts under any launcher."""

import contextlib
import random
import signal
import socket
import sys

import psutil
import pytest

from harness.machines import ADDRESSES, Machines
from harness.tools import BIN, RUN_ERROR, Run, fails

SCRIPT = """
import hashlib, os, signal, sys, time, torch
signal.signal(signal.SIGTERM, lambda *_: open("stop", "w").close())
torch.manual_seed(0)
layers = torch.nn.Linear(6, 9), torch.nn.Dropout(0.1), torch.nn.Linear(9, 5)
model = torch.nn.Sequential(*layers)
optimizer = torch.optim.AdamW(model.parameters(), 0.01)
step = 0
while not os.path.exists("stop") if sys.argv[1] == "open" else step < int(sys.argv[1]):
    scores = model(torch.randn(8, 6))
    scores.square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    step += 1
    time.sleep(0.01 * (sys.argv[1] == "open"))
print("result", step, hashlib.sha1(repr(layers[0].weight.tolist()).encode()).hexdigest())
"""


@pytest.fixture
def launch(acc):
    (acc.folder / "train.py").write_text(SCRIPT)
    return [BIN / "acc-launch", "--target", acc.target, "--share-gpu"]


class TwoMachines:
    def __init__(self, acc, background, machines, command):
        self._acc, self._background, self._machines = acc, background, machines
        self._command = command
        self.jobs = [self.start(0), self.start(1)]

    def start(self, number):
        place = ["--num_machines", 2, "--machine_rank", number, "--main_process_ip", ADDRESSES[0]]
        words = [*self._command, *place, "--out", "out", "--max_restarts", 30, "train.py", "open"]
        return self._background([*self._machines.on(number), *words], self._acc.folder / "out")

    def go_on(self, steps):
        self.jobs[0].wait_for_step(self.jobs[0].steps_logged() + steps)

    def ranks(self):
        family = [x for job in self.jobs for x in psutil.Process(job.launcher.pid).children(True)]
        return [x for x in family if x.name().startswith("acc-runtime")]

    def result(self):
        self.jobs[0].launcher.send_signal(signal.SIGTERM)
        status, said = self.jobs[0].end()
        assert (status, self.jobs[1].end()[0]) == (0, 0), said
        return said[said.index("result") :].splitlines()[0], said


@pytest.fixture
def cluster(acc, background, launch):
    acc.environment["ACC_JOB_TOKEN"] = "a secret of this test"
    with contextlib.closing(Machines()) as machines:
        yield lambda *flags: TwoMachines(acc, background, machines, [*launch, "-n", 4, *flags])


def assert_is_calm_run(acc, launch, result):
    steps = int(result.split()[1])
    flags = ["--strategy", "hsdp", "--mesh", "dp=2,fsdp=2", "--out", "calm"]
    assert acc.run(*launch, *flags, "train.py", steps).strip() == result
    logs = (Run(acc.folder / x).column("loss") for x in ("out", "calm"))
    assert next(logs) == next(logs)


def test_twenty_killed_ranks_and_a_lost_machine_change_no_bit(acc, launch, cluster):
    job, draw = cluster("--strategy", "hsdp"), random.Random(0)
    for turn in range(21):
        job.go_on(draw.randint(3, 12))
        if turn == 10:
            job.jobs[1].close()
            job.jobs[1] = job.start(1)
        else:
            draw.choice(job.ranks()).kill()
    job.go_on(3)
    result, said = job.result()
    assert "restart 21 of 30" in said
    assert_is_calm_run(acc, launch, result)


def test_without_a_replica_a_lost_machine_restarts_the_script(cluster):
    job = cluster("--strategy", "fsdp")
    job.go_on(3)
    job.jobs[1].close()
    job.jobs[1] = job.start(1)
    job.jobs[0].wait_for(lambda: "acc-launch: restart 1" in job.jobs[0].errors.read_text())
    assert "no replica has it" in job.jobs[0].errors.read_text()


def test_the_restarts_run_out(acc, launch):
    killer = "for x in psutil.Process().children(True)[-1:]: x.kill()"
    source = SCRIPT.replace("step += 1", f"scores.tolist()\n    {killer}")
    (acc.folder / "train.py").write_text("import psutil" + source)
    with fails(RUN_ERROR, "restart 1 of 1: new ranks", "RankError"):
        acc.run(*launch, "-n", 2, "--max_restarts", 1, "train.py", 5)


def test_a_script_can_go_on_when_every_process_gets_sigterm(acc, background, launch):
    more = (
        "print('saved', model(torch.ones(3, 6)).shape[0], model(torch.ones(3, 6)).sum().isfinite())"
    )
    (acc.folder / "train.py").write_text(SCRIPT + more)
    job = background([*launch, "-n", 2, "--out", "out", "train.py", "open"], acc.folder / "out")
    job.wait_for_step(2)
    script = psutil.Process(job.launcher.pid)
    for process in (*script.children(recursive=True), script):
        process.terminate()
    status, said = job.end()
    assert (status, said.splitlines()[-1]) == (0, "saved 3 tensor(True)")


@pytest.mark.parametrize("engine", ["torchrun", "mpirun"])
def test_an_engine_runs_a_script_once(acc, launch, engine):
    with socket.create_server(("127.0.0.1", 0)) as free:
        place = ["--master-addr", "127.0.0.1", "--master-port", free.getsockname()[1]]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--no-python"]
    start = {
        "torchrun": [*torchrun, *place, "--nproc-per-node"],
        "mpirun": ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n"],
    }[engine]  # fmt: skip
    with contextlib.closing(Machines()) as machines:
        output = acc.run(*machines.on(0), *start, 3, *launch, "train.py", 3)
    assert "on 3 devices" in acc.said
    assert output == acc.run(*launch, "-n", 3, "train.py", 3)


def place_in(scheduler, number):
    """The variables that it gives the one process of each of two machines."""
    if scheduler == "slurm":
        counts = ["SLURM_STEP_NUM_TASKS=2", "SLURM_STEP_TASKS_PER_NODE=1(x2)", "SLURM_STEP_ID=0"]
        return [*counts, f"SLURM_PROCID={number}", f"MASTER_ADDR={ADDRESSES[0]}"]
    return [f"RANK={number}", "WORLD_SIZE=2", f"MASTER_ADDR={ADDRESSES[0]}", "MASTER_PORT=23456"]


@pytest.mark.parametrize("scheduler", ["slurm", "kubeflow"])
def test_a_schedulers_variables_place_each_machine(acc, background, launch, scheduler):
    with contextlib.closing(Machines()) as machines:
        first, second = (
            [*machines.on(x), "env", *place_in(scheduler, x), *launch, "-n", 4, "train.py", 3]
            for x in (0, 1)
        )
        other = background(second, acc.folder)
        output = acc.run(*first)
        assert other.end() == (0, "")
    assert output == acc.run(*launch, "-n", 4, "train.py", 3)


def test_a_limit_on_address_space(acc, launch):
    if acc.target != "cpu":
        pytest.skip("CUDA reserves more than such a limit")
    assert "result 2" in acc.run("prlimit", f"--as={8 << 30}", *launch, "-n", 1, "train.py", 2)
