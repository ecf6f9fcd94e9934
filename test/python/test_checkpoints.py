"""A run that is stopped or killed goes on as if nothing had happened, and nothing is lost."""

import contextlib
import json
import os
import random
import shutil
import subprocess
import time
import zlib
from pathlib import Path

import psutil
import pytest
import torch
from safetensors.torch import load_file, save_file

from harness.jobs import messages_of
from harness.parity import assert_same_run
from harness.tools import BIN, HANG_SECONDS, INPUT_ERROR, RUN_ERROR, Run, elements_of, fails

STORED = Path(__file__).parents[1] / "checkpoints"
KILLS = int(os.environ.get("ACC_TEST_KILLS", 6))
FSDP = {"strategy": "fsdp", "devices": 2, "batch_size": 8}


@pytest.fixture(scope="module")
def subject(exported):
    return exported("gpt2-dropout")


@pytest.fixture(scope="module")
def program(new_acc, subject):
    return new_acc().compile(subject.path, **FSDP)


def steps_kept(run):
    names = [path.name for path in (run.out / "checkpoints").iterdir()]
    return sorted(int(name.removeprefix("step-")) for name in names)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def cut_short(run, step):
    """Leaves the folder as a kill would, some steps after that checkpoint."""
    for path in run.out.glob("model.*"):
        path.unlink()
    for later in (x for x in steps_kept(run) if x > step):
        shutil.rmtree(run.out / f"checkpoints/step-{later}")
    log = run.out / "metrics.jsonl"
    log.write_bytes(log.read_bytes()[:-20])


@pytest.mark.parametrize(
    ("compiled", "flags"),
    [
        (FSDP, {"eval_every": 13}),
        (
            {"mesh": "dp=2,pp=2", "batch_size": 8, "mixed_precision": "fp16", "offload": "params"},
            {"loss_scale": 2**24, "loss_scale_window": 5, "checkpoint_memory": 0},
        ),
    ],
    ids=["fsdp", "fp16"],
)
def test_resuming_in_mid_epoch_repeats_the_bits(acc, subject, compiled, flags):
    program = acc.compile(subject.path, **compiled)
    flags = flags | {"steps": 25, "schedule": "cosine", "eval_data": acc.save(subject.data)}
    wanted = acc.launch(program, subject.data, **flags).outcome
    run = acc.launch(program, subject.data, checkpoint_every=13, **flags)
    assert run.outcome == wanted
    cut_short(run, 13)
    command = acc.launch_command(program, subject.data, run.out, checkpoint_every=13, **flags)
    assert "Resuming from" in messages_of(acc, command)
    assert run.outcome == wanted


def test_kills_at_random_moments_change_no_bit(acc, background, subject, program):
    choose = random.Random(0)
    flags = {"steps": 12 * KILLS + 50, "schedule": "linear", "lr": 1e-4}
    run = Run(acc.new_path("out"))
    saving = {"checkpoint_every": 2, "keep_checkpoints": 1}
    command = acc.launch_command(program, subject.data, run.out, **flags, **saving)
    for kill in range(KILLS):
        job = background(command, run.out)
        job.wait_for(job.find_ranks)
        if kill % 4:  # The others strike while it starts.
            job.wait_for_step(job.steps_logged() + choose.randint(1, 6))
        if kill % 4 == 1:
            job.wait_for(lambda: any(run.out.glob("checkpoints/.partial-*")))
        else:
            time.sleep(choose.random() / 50)
        choose.choice([job.launcher, *job.ranks]).kill()
        assert job.end()[0] != 0
    acc.run(*command)
    assert run.outcome == acc.launch(program, subject.data, **flags).outcome
    assert steps_kept(run) == [flags["steps"]]


def terminate_over_and_over(job):
    """So that some of the signals arrive in the middle of a matrix product."""
    deadline = time.monotonic() + HANG_SECONDS
    while job.launcher.poll() is None and time.monotonic() < deadline:
        for rank in job.ranks:
            with contextlib.suppress(psutil.NoSuchProcess):
                rank.terminate()


@pytest.mark.parametrize(
    "terminate",
    [
        lambda job: job.launcher.terminate(),
        lambda job: job.rank(1).terminate(),
        terminate_over_and_over,
    ],
    ids=["launcher", "rank", "repeated"],
)
def test_sigterm_saves_the_step_under_way(acc, background, subject, program, terminate):
    run = Run(acc.new_path("out"))
    job = background(acc.launch_command(program, subject.data, run.out, steps=10**6), run.out)
    job.wait_for_step(3)
    job.find_ranks()
    terminate(job)
    status, messages = job.end()
    assert status == 143, messages
    assert steps_kept(run) == [len(run.steps)]
    steps = len(run.steps) + 3
    acc.launch(program, subject.data, steps=steps, out=run.out)
    assert run.outcome == acc.launch(program, subject.data, steps=steps).outcome


def test_max_restarts_goes_on_from_the_checkpoint(acc, background, subject, program):
    run, flags = Run(acc.new_path("out")), {"steps": 150, "checkpoint_every": 5}
    command = acc.launch_command(program, subject.data, run.out, ["--max_restarts", 1], **flags)
    job = background(command, run.out)
    job.wait_for(lambda: (run.out / "checkpoints/step-5").exists() and job.find_ranks())
    job.rank(1).kill()
    status, messages = job.end()
    assert status == 0
    assert messages.index("rank 1 was killed") < messages.index("Resuming from")
    assert run.outcome == acc.launch(program, subject.data, steps=150).outcome


@pytest.fixture(scope="module")
def saved(new_acc, subject):
    """Saved after 3 steps by 6 ranks that divide the tensors unevenly, and then run on to 6."""
    acc = new_acc()
    program = acc.compile(subject.path, mesh="fsdp=3,tp=2", batch_size=8)
    return acc.launch(program, subject.data, steps=6, checkpoint_every=3, eps=1e-5)


@pytest.mark.parametrize("mesh", ["dp=1", "dp=2", "fsdp=2", "cp=2", "dp=2,tp=2,pp=2"])
def test_any_mesh_resumes_it(acc, subject, saved, mesh):
    program = acc.compile(subject.path, mesh=mesh, batch_size=8)

    def resume(step, **flags):
        run = Run(shutil.copytree(saved.out, acc.new_path("out")))
        cut_short(run, step)
        return acc.launch(program, subject.data, steps=6, eps=1e-5, out=run.out, **flags)

    assert resume(6).outcome[1] == saved.outcome[1]
    run = resume(3, checkpoint_every=3)
    assert_same_run(run, saved, subject.model.state_dict())
    acc.run(BIN / "acc-merge", run.out, "-o", "merged")
    assert elements_of(acc.folder / "merged") == elements_of(run.out / "model.safetensors")
    assert load_file(acc.folder / "merged").keys() == run.weights.keys()


def test_replicas_share_the_writing(acc, mlp):
    program = acc.compile(mlp.path, devices=2, batch_size=8)
    run = acc.launch(program, mlp.data, steps=11, checkpoint_every=1, keep_checkpoints=3)
    assert steps_kept(run) == [9, 10, 11]
    first, second = map(load_file, run.out.glob("checkpoints/step-11/*.safetensors"))
    assert first
    assert second
    assert not first.keys() & second.keys()


@pytest.mark.parametrize(
    "name", ["manifest.json", "rank-00000.safetensors", "rank-00001.safetensors"]
)
@pytest.mark.parametrize("harm", ["flip", "cut", "remove"])
def test_damage_is_named_and_the_one_before_is_used(acc, mlp, mlp_program, name, harm):
    flags = {"steps": 5, "checkpoint_every": 2, "momentum": 0.9}
    run = acc.launch(mlp_program, mlp.data, **flags)
    wanted = run.outcome
    cut_short(run, 4)
    path = run.out / "checkpoints/step-4" / name
    content = bytearray(path.read_bytes())
    content[random.Random(name).randrange(len(content))] ^= 1
    path.unlink() if harm == "remove" else path.write_bytes(
        content if harm == "flip" else content[:9]
    )
    with fails(INPUT_ERROR, name):
        acc.run(BIN / "acc-merge", path.parent)

    messages = messages_of(acc, acc.launch_command(mlp_program, mlp.data, run.out, **flags))
    assert f"is damaged: {path}" in messages
    assert f"Resuming from {run.out}/checkpoints/step-2" in messages
    assert run.outcome == wanted
    assert (run.out / "checkpoints/damaged-step-4.1").is_dir()


def test_another_run_is_neither_misread_nor_overwritten(acc, mlp, mlp_program, subject, program):
    def assert_refused(*causes, program=mlp_program, data=mlp.data, **flags):
        before = contents(run.out)
        with fails(INPUT_ERROR, *causes):
            acc.launch(program, data, out=run.out, **{"steps": 4} | flags)
        assert contents(run.out) == before

    run = acc.launch(mlp_program, mlp.data, steps=4, checkpoint_every=2)
    before = contents(run.out)
    command = acc.launch_command(mlp_program, mlp.data, run.out, steps=4, checkpoint_every=2)
    assert "finished already" in messages_of(acc, command)
    assert contents(run.out) == before

    assert_refused("finished run", "--overwrite", lr=0.5)
    assert_refused("another model", program=program, data=subject.data)
    assert_refused("--seed was 0, and is 1", "--resume-anyway", seed=1, steps=8)
    assert_refused("--data was", data=mlp.data | {"x": -mlp.data["x"]}, steps=8)
    assert_refused("past this run's last step", steps=3)
    assert acc.launch(mlp_program, mlp.data, steps=6, out=run.out).column("step") == [
        1,
        2,
        3,
        4,
        5,
        6,
    ]

    for manifest in run.out.glob("checkpoints/*/manifest.json"):
        manifest.write_text("")
    (run.out / "model.safetensors").unlink()
    assert_refused("no checkpoint", "is whole")
    (run.out / "model.onnx.data").write_bytes(b"of a model above 2 GiB")
    assert acc.launch(mlp_program, mlp.data, steps=1, out=run.out, overwrite=True).column(
        "step"
    ) == [1]
    assert steps_kept(run) == []
    assert not (run.out / "model.onnx.data").exists()


def test_other_initial_weights_make_another_run(acc, mlp, mlp_program):
    def weights_file(value):
        unused = torch.zeros(2, dtype=torch.float8_e4m3fn)
        path = acc.new_path("weights", ".safetensors")
        save_file({"net.3.bias": torch.full((10,), value), "unused": unused}, path)
        return path

    run = acc.launch(mlp_program, mlp.data, steps=2, checkpoint_every=2, weights=weights_file(1.0))
    with fails(INPUT_ERROR, "--weights was"):
        acc.launch(mlp_program, mlp.data, steps=4, weights=weights_file(2.0), out=run.out)
    acc.launch(mlp_program, mlp.data, steps=4, weights=weights_file(1.0), out=run.out)


def test_the_default_folder_keeps_the_runs_before(acc, mlp, mlp_program):
    command = [BIN / "acc-launch", "--share-gpu", mlp_program, "--data", acc.save(mlp.data)]
    acc.run(*command)
    first = Run(acc.folder / f"{mlp_program.name}-out").outcome
    acc.run(*command, "--lr", 0.5)
    assert Run(acc.folder / f"{mlp_program.name}-out").outcome != first
    assert Run(acc.folder / f"{mlp_program.name}-out.previous").outcome == first
    acc.run(*command, "--lr", 0.25)
    assert Run(acc.folder / f"{mlp_program.name}-out.previous.1").outcome == first


def test_a_later_format_is_refused_and_left_alone(acc, mlp, mlp_program):
    run = acc.launch(mlp_program, mlp.data, steps=2, checkpoint_every=2)
    path = run.out / "checkpoints/step-2/manifest.json"
    body = path.read_text().replace('"version": 1', '"version": 99').rpartition(' "checksum"')[0]
    path.write_text(f'{body} "checksum": "{zlib.crc32(body.encode()):08x}"\n}}\n')
    assert json.loads(path.read_text())["version"] == 99
    with fails(INPUT_ERROR, "version 99", "later acc"):
        acc.launch(mlp_program, mlp.data, steps=4, out=run.out)
    assert steps_kept(run) == [2]


def test_one_checkpoint_is_written_at_a_time(acc, background, mlp, mlp_program):
    """So the disk needs room for only one more than it keeps."""
    out = acc.new_path("out")
    flags = {"steps": 300, "checkpoint_every": 1, "keep_checkpoints": 1}
    job = background(acc.launch_command(mlp_program, mlp.data, out, **flags), out)
    counts, deadline = set(), time.monotonic() + HANG_SECONDS
    while job.launcher.poll() is None and time.monotonic() < deadline:
        # A listing is not atomic, but what is still there after it was all there at once.
        listed = list(out.glob("checkpoints/*"))
        counts.add(sum(path.exists() for path in listed))
    assert job.end()[0] == 0
    assert max(counts) == 2


def test_a_full_disk_loses_nothing(acc, subject, program):
    if subprocess.run(["unshare", "--map-root-user", "--mount", "true"]).returncode:
        pytest.skip("this user cannot make a mount namespace")
    disk, flags = acc.folder / "disk", {"steps": 8, "checkpoint_every": 2}
    disk.mkdir()
    script = (
        'mount -t tmpfs -o size=3m disk disk && "$@"; status=$?; cp -r disk/out out; exit $status'
    )
    command = acc.launch_command(program, subject.data, disk / "out", **flags)
    with fails(RUN_ERROR, "step 6 could not be saved", "No space left"):
        acc.run("unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", *command)
    run = acc.launch(program, subject.data, out=acc.folder / "out", **flags)
    assert run.outcome == acc.launch(program, subject.data, steps=8).outcome
    assert steps_kept(run) == [2, 4, 6, 8]


def test_a_full_disk_for_offloading_loses_no_checkpoint(acc, subject):
    if subprocess.run(["unshare", "--map-root-user", "--mount", "true"]).returncode:
        pytest.skip("needs a mount namespace")
    (disk := acc.folder / "disk").mkdir()
    program = acc.compile(subject.path, offload="params", offload_dir=disk, **FSDP)
    run = acc.launch(program, subject.data, steps=4, checkpoint_every=2)
    command = acc.launch_command(program, subject.data, run.out, steps=8)
    script = 'mount -t tmpfs -o size=8k disk disk && "$@"'
    with fails(RUN_ERROR, str(disk), "No space left", "--offload-dir"):
        acc.run("unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", *command)
    assert steps_kept(run) == [2, 4]
    acc.run(*command)
    assert run.outcome == acc.launch(program, subject.data, steps=8).outcome
    assert not list(disk.iterdir())


@pytest.mark.parametrize("stored", sorted(STORED.glob("version-*")), ids=lambda path: path.name)
def test_a_stored_checkpoint_of_each_version_resumes(acc, stored):
    """test/checkpoints/README.md says how each was made."""
    out = acc.folder / "out"
    shutil.copytree(stored / "step-3", out / "checkpoints/step-3")
    acc.run(BIN / "acc-merge", out)
    for name, wanted in load_file(stored / "after-3.safetensors").items():
        assert torch.equal(load_file(acc.folder / "model.safetensors")[name], wanted)

    program = acc.compile(stored / "model.onnx", strategy="fsdp", devices=3, batch_size=4)
    run = acc.launch(program, stored / "data.npz", steps=6, lr=0.1, out=out)
    assert run.column("step") == [4, 5, 6]
    torch.testing.assert_close(run.weights, load_file(stored / "after-6.safetensors"))
