"""Jobs on several machines, and under the engines that clusters have."""

import contextlib
import sys

import pytest

from harness.machines import ADDRESSES, Machines
from harness.parity import assert_same_run
from harness.script_runs import SCRIPTS, assert_same_output, outcome_of
from harness.tools import BIN, INPUT_ERROR, RUN_ERROR, Run, fails, words


@pytest.fixture
def machines(acc):
    acc.environment["ACC_JOB_TOKEN"] = "a secret of this test"
    with contextlib.closing(Machines()) as made:
        yield made


def place(number):
    return ["--num_machines", 2, "--machine_rank", number, "--main_process_ip", ADDRESSES[0]]


@pytest.fixture
def start_on(acc, background, machines, mlp, mlp_program):
    data = acc.save(mlp.data)

    def start(number, program=mlp_program, launcher=(), out=acc.folder / "out", under=(), **flags):
        command = acc.launch_command(program, data, out, [*place(number), *launcher], **flags)
        return background([*machines.on(number), *under, *command], acc.folder / "out")

    return start


@pytest.mark.parametrize(("first", "mesh"), [(0, "dp=2,fsdp=2"), (1, "tp=2,pp=2")])
def test_two_machines_in_either_order_give_the_run_of_one(acc, start_on, mlp, first, mesh):
    program = acc.compile(mlp.path, mesh=mesh, batch_size=8)
    flags = {"steps": 6, "checkpoint_every": 3}
    early = start_on(first, program, **flags)
    early.wait_for(lambda: "waiting for" in early.errors.read_text())
    late = start_on(1 - first, program, **flags)
    for job in (early, late):
        assert job.end()[0] == 0, job.errors.read_text()
    assert Run(early.out).outcome == acc.launch(program, mlp.data, **flags).outcome


def test_a_cut_link_ends_both_sides(start_on, machines):
    jobs = [start_on(x, launcher=["--timeout", 5], steps=10**9, lr=0) for x in (0, 1)]
    jobs[0].wait_for_step(3)
    assert all(job.find_ranks(1) for job in jobs)
    machines.cut_link()
    for job, other in zip(jobs, (1, 0), strict=True):
        status, messages = job.end()
        assert status == RUN_ERROR
        assert f"machine {other}" in messages


def test_a_death_on_one_machine_restarts_both(acc, start_on, mlp, mlp_program):
    flags = {"steps": 3000, "checkpoint_every": 100}
    jobs = [start_on(x, launcher=["--max_restarts", 1], **flags) for x in (0, 1)]
    jobs[0].wait_for(lambda: (jobs[0].out / "checkpoints/step-100").exists())
    assert jobs[1].find_ranks(1)
    jobs[1].rank(1).kill()
    for job in jobs:
        status, messages = job.end()
        assert status == 0
        assert "rank 1 was killed by SIGKILL" in messages
    assert Run(jobs[0].out).outcome == acc.launch(mlp_program, mlp.data, steps=3000).outcome


def test_sigterm_to_one_machine_saves_on_both(start_on):
    jobs = [start_on(x, steps=10**9, lr=0) for x in (0, 1)]
    jobs[0].wait_for_step(3)
    jobs[1].launcher.terminate()
    assert [job.end()[0] for job in jobs] == [143, 143]
    assert len(list(jobs[0].out.glob("checkpoints/step-*/rank-*"))) == 2


def test_strangers_are_refused_and_the_job_goes_on(acc, start_on, mlp):
    leader = start_on(0)
    strangers = {
        "another program": start_on(1, acc.compile(mlp.path, batch_size=4, devices=2)),
        "another job": start_on(1, under=["env", "ACC_JOB_TOKEN=a guess"]),
    }
    for cause, stranger in strangers.items():
        status, messages = stranger.end()
        assert status == INPUT_ERROR
        assert cause in messages
    assert [job.end()[0] for job in (start_on(1), leader)] == [0, 0]


def test_a_shared_folder_passes_on_a_secret(acc, start_on):
    del acc.environment["ACC_JOB_TOKEN"]
    leader = start_on(0)
    leader.wait_for(lambda: "waiting for" in leader.errors.read_text())
    secrets = list(acc.folder.rglob(".acc-secret-*"))
    assert {path.stat().st_mode & 0o777 for path in secrets} == {0o600}

    (elsewhere := acc.folder / "elsewhere").mkdir()
    (elsewhere / secrets[0].name).write_text("stale")
    apart = ["env", "-C", elsewhere, f"ACC_CACHE_DIR={elsewhere}"]
    status, messages = start_on(1, launcher=["--timeout", 2], out=elsewhere, under=apart).end()
    assert status == INPUT_ERROR
    assert "set ACC_JOB_TOKEN" in messages
    assert [job.end()[0] for job in (start_on(1, under=apart), leader)] == [0, 0]
    assert not any(path.exists() for path in secrets)


def test_a_name_is_listened_on_alone(acc, background, machines, mlp_program):
    (hosts := acc.folder / "hosts").write_text(f"127.0.1.1 node0\n{ADDRESSES[0]} node0\n")
    with_hosts = [
        "unshare",
        "--mount",
        "sh",
        "-c",
        f'mount --bind {hosts} /etc/hosts && exec "$@"',
        "sh",
    ]
    launcher = ["--num_machines", 2, "--main_process_ip", "node0"]
    command = acc.launch_command(mlp_program, "synthetic", "out", launcher)
    job = background([*machines.on(0), *with_hosts, *command], acc.folder)
    job.wait_for(lambda: "waiting for" in job.errors.read_text())
    listeners = acc.run(*machines.on(0), "ss", "--listening", "--tcp", "--numeric", "--no-header")
    assert [line.split()[3] for line in listeners.splitlines()] == [f"{ADDRESSES[0]}:29500"]


def test_a_folder_that_is_not_shared_is_found_at_the_start(acc, start_on):
    jobs = [start_on(0), start_on(1, out=acc.folder / "elsewhere")]
    for job in jobs:
        status, messages = job.end()
        assert status == INPUT_ERROR
        assert "shared file system" in messages
    assert jobs[0].steps_logged() == 0


def test_a_script_runs_once_with_the_ranks_of_both(acc, background, machines):
    script = SCRIPTS / "layers.py"
    flags = ["-n", 4, "--strategy", "hsdp", "--target", acc.target, "--share-gpu"]
    launch = [BIN / "acc-launch", *flags]
    other = background([*machines.on(1), *launch, *place(1), script], acc.folder)
    output = acc.run(*machines.on(0), *launch, *place(0), script)
    assert_same_output(output, outcome_of(script, acc.folder / "plain").printed)
    assert other.end()[0] == 0


def test_a_script_restarts_from_its_top(acc):
    script = acc.folder / "flaky.py"
    script.write_text("import os; print('top'); exit(os.environ['ACC_RESTART_COUNT'] == '0')")
    assert acc.run(BIN / "acc-launch", "--max_restarts", 1, script) == "top\ntop\n"


ENGINES = {
    "torchrun": [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--no-python",
        "--nproc-per-node=3",
    ],
    "mpirun": ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", 3],
}


@pytest.mark.parametrize("engine", ENGINES)
def test_an_engine_runs_the_executable(acc, machines, mlp, mlp_program, engine):
    acc.environment["ACC_SHARE_GPU"] = "1"
    start = [*machines.on(0), *ENGINES[engine], mlp_program]
    run, data = Run(acc.new_path("out")), acc.save(mlp.data)
    acc.run(*start, *words({"data": data, "out": run.out, "checkpoint_every": 4}))
    assert len(list(run.out.glob("checkpoints/step-4/rank-*"))) == 3
    assert_same_run(run, acc.launch(mlp_program, data), mlp.model.state_dict())
    assert not list(run.out.glob(".*"))

    with fails(RUN_ERROR if engine == "torchrun" else INPUT_ERROR, "absent.npz"):
        acc.run(*start, "--data", "absent.npz")
