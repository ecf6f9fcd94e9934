"""Whatever happens to a job, all its processes end, and the first cause is named."""

import re
import signal
import socket
from pathlib import Path

import psutil
import pytest

from harness.tools import INPUT_ERROR, RUN_ERROR, Run, fails


@pytest.fixture
def start_job(acc, background, mlp, mlp_program):
    """Two ranks, which train until something stops them."""

    def start(*launcher, training=True):
        out = acc.new_path("out")
        command = acc.launch_command(mlp_program, mlp.data, out, launcher, steps=10**9, lr=0)
        job = background(command, out)
        job.wait_for(job.find_ranks)
        if training:
            job.wait_for_step(3)
        return job

    return start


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


def test_signal_handlers_run_on_one_idle_thread(start_job):
    """On a thread that is inside oneDNN, a handler's frame would overwrite the heap."""

    def blocks(thread, number):
        (mask,) = re.findall(r"SigBlk:\s*(\w+)", (thread / "status").read_text())
        return int(mask, 16) >> (number - 1) & 1

    for rank in start_job().ranks:
        threads = list(Path(f"/proc/{rank.pid}/task").iterdir())
        for number in (signal.SIGINT, signal.SIGTERM):
            (receiver,) = (thread for thread in threads if not blocks(thread, number))
            assert receiver.name != str(rank.pid)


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


def test_a_taken_port_is_named(acc, mlp, mlp_program):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with fails(INPUT_ERROR, f"port {port}"):
            acc.launch(mlp_program, mlp.data, launcher=["--main_process_port", port])


def test_stray_connections_hold_nothing_up(start_job):
    job = start_job()
    (door,) = (x for x in psutil.Process(job.launcher.pid).net_connections() if not x.raddr)
    with (
        socket.create_connection(door.laddr) as silent,
        socket.create_connection(door.laddr) as loud,
    ):
        silent.send(b"\0")
        loud.send(b"\xff" * 4096)
        job.launcher.terminate()
        status, messages = job.end()
    assert status == 143
    assert "which is saved" in messages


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
