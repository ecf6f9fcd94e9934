"""Whatever happens to a job, all its processes end, and the first cause is named."""

import contextlib
import signal
import subprocess
import time

import psutil
import pytest

from harness.tools import HANG_SECONDS, RUN_ERROR, Run


def wait_until(condition):
    deadline = time.monotonic() + HANG_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "the job hangs"
        time.sleep(0.01)


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Job:
    """Two ranks, which train until something stops them."""

    def __init__(self, acc, program, data, launcher):
        self.out, self.errors = acc.new_path("out"), acc.new_path("errors")
        command = acc.launch_command(program, data, self.out, launcher, steps=10**9, lr=0)
        with self.errors.open("w") as errors:
            self.launcher = acc.start(*command, stdout=subprocess.DEVNULL, stderr=errors)
        self.ranks = []

    def wait_for(self, condition):
        def reached():
            assert self.launcher.poll() is None, self.errors.read_text()
            return condition()

        wait_until(reached)

    def find_ranks(self):
        self.ranks = psutil.Process(self.launcher.pid).children()
        return len(self.ranks) == 2

    def has_reached_step_3(self):
        log = self.out / "metrics.jsonl"
        return log.exists() and log.read_text().count("\n") >= 3

    def rank(self, number):
        (process,) = (rank for rank in self.ranks if rank.environ()["ACC_RANK"] == str(number))
        return process

    def end(self):
        """Waits for every process, and returns the launcher's status and messages."""
        status = self.launcher.wait(HANG_SECONDS)
        wait_until(lambda: not any(map(is_alive, self.ranks)))
        return status, self.errors.read_text()

    def close(self):
        for process in (self.launcher, *self.ranks):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self.launcher.wait()


@pytest.fixture
def start_job(acc, mlp, mlp_program):
    with contextlib.ExitStack() as jobs:

        def start(*launcher, training=True):
            job = Job(acc, mlp_program, mlp.data, launcher)
            jobs.callback(job.close)
            job.wait_for(job.find_ranks)
            if training:
                job.wait_for(job.has_reached_step_3)
            return job

        yield start


def test_rank_killed_while_training(start_job):
    job = start_job()
    job.rank(1).kill()
    status, messages = job.end()
    assert status == RUN_ERROR
    assert "rank 1" in messages.splitlines()[-1]
    assert not (job.out / "model.safetensors").exists()


def test_rank_killed_at_start_up(start_job):
    job = start_job(training=False)
    job.ranks[0].kill()
    status, messages = job.end()
    assert status == RUN_ERROR
    assert "kill" in messages.lower()


def test_stopped_rank_times_out(acc, start_job):
    job = start_job("--timeout", 60 if acc.target == "cuda" else 5)  # It bounds start-up too.
    job.rank(1).suspend()
    status, messages = job.end()
    assert status == RUN_ERROR
    assert "stopped" in messages


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=repr)
def test_no_rank_outlives_the_launcher(start_job, ending):
    job = start_job()
    job.launcher.send_signal(ending)
    status, _ = job.end()
    assert status != 0


def test_job_listens_on_loopback_only(start_job):
    job = start_job()
    addresses = {
        connection.laddr.ip
        for process in (psutil.Process(job.launcher.pid), *job.ranks)
        for connection in process.net_connections()
    }
    assert addresses
    assert addresses <= {"127.0.0.1", "::1"}


def test_two_jobs_at_once_do_not_mix(acc, mlp, mlp_program, start_job):
    alone = acc.launch(mlp_program, mlp.data, epochs=3)
    other = start_job()
    beside = acc.launch(mlp_program, mlp.data, epochs=3)
    assert beside.column("loss") == alone.column("loss")
    assert other.launcher.poll() is None


def test_one_rank_runs_without_the_launcher(acc, mlp):
    program = acc.compile(mlp.path, devices=1, batch_size=8)
    direct = Run(acc.new_path("out"))
    acc.run(program, "--data", acc.save(mlp.data), "--out", direct.out)
    assert direct.column("loss") == acc.launch(program, mlp.data).column("loss")
    assert direct.column("step") == [1, 2, 3, 4]
    assert direct.steps[0].keys() >= {"step", "loss", "grad_norm", "lr", "step_ms"}


def test_no_save_writes_the_log_alone(acc, mlp_program):
    run = acc.launch(mlp_program, "synthetic", steps=5, no_save=True)
    assert run.column("step") == [1, 2, 3, 4, 5]
    assert [path.name for path in run.out.iterdir()] == ["metrics.jsonl"]
