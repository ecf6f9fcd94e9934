"""No output destroys an input, or a result that has no whole replacement yet."""

import shutil
import subprocess

import numpy as np
import onnx
import pytest
import torch
from safetensors.torch import save_file

from harness.jobs import messages_of
from harness.tools import BIN, HANG_SECONDS, INPUT_ERROR, RUN_ERROR, Run, ToolError, fails


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.fixture
def source(acc, mlp):
    """In a folder of its own, with its weights beside it."""
    path = acc.folder / "source/model.onnx"
    path.parent.mkdir()
    onnx.save(onnx.load(mlp.path), path, save_as_external_data=True, location="model.onnx.data")
    return path


@pytest.mark.parametrize("flag", ["output", "report", "explain_json"])
def test_the_compiler_spares_its_inputs(acc, source, flag):
    before = contents(source.parent)
    (acc.folder / "link").symlink_to(source.parent)
    for name in before:
        with fails(INPUT_ERROR, "would overwrite the model"):
            acc.run_compiler(source, **{flag: f"link/{name}"})
    assert contents(source.parent) == before


def test_two_outputs_have_two_names(acc, source):
    with fails(INPUT_ERROR, "--explain-json ./plan would overwrite the file of --report"):
        acc.run_compiler(source, report="plan", explain_json="./plan")


def test_the_default_name_replaces_only_an_executable(acc, source):
    (acc.folder / "model").write_text("notes")
    acc.run_compiler(source, plan_only=True)
    with fails(INPUT_ERROR, "name it with -o"):
        acc.run_compiler(source)
    assert (acc.folder / "model").read_text() == "notes"
    acc.run_compiler(source, output="model")
    acc.run_compiler(source)


@pytest.mark.parametrize("flags", [{}, {"overwrite": True}], ids=["plain", "overwrite"])
def test_a_run_spares_model_files_that_are_not_results(acc, mlp, mlp_program, source, flags):
    def assert_refused(program, out, cause, **more):
        before = contents(out)
        with fails(INPUT_ERROR, cause):
            acc.launch(program, mlp.data, out=out, **flags | more)
        assert contents(out) == before

    assert_refused(mlp_program, source.parent, "which no run there has saved")
    run = acc.launch(mlp_program, mlp.data, steps=1)
    assert_refused(acc.compile(run.out / "model.onnx", devices=2), run.out, "was compiled from")
    weights = acc.folder / "pretrained/model.safetensors"
    weights.parent.mkdir()
    save_file({"net.3.bias": torch.ones(10)}, weights)
    assert_refused(mlp_program, weights.parent, "the first weights", weights=weights)


def test_a_run_goes_on_from_the_model_that_it_overwrites(acc, mlp, mlp_program):
    run = acc.launch(mlp_program, mlp.data, steps=2)
    model = run.out / "model.safetensors"
    wanted = acc.launch(mlp_program, mlp.data, weights=shutil.copy(model, acc.folder)).outcome
    got = acc.launch(mlp_program, mlp.data, weights=model, out=run.out, overwrite=True)
    assert got.outcome == wanted


def test_an_old_result_outlives_a_replacement_that_fails(acc, mlp, mlp_program):
    run = acc.launch(mlp_program, mlp.data, steps=2, checkpoint_every=2)
    before, checkpoint = contents(run.out), contents(run.out / "checkpoints/step-2")
    flags = {"steps": 4, "checkpoint_every": 1, "seed": 1}
    for _ in range(2):
        with pytest.raises(ToolError):
            acc.launch(mlp_program, mlp.data, out=run.out, overwrite=True, lr=1e30, **flags)
    before["superseded-metrics.jsonl"] = before.pop("metrics.jsonl")
    assert contents(run.out).items() >= before.items()
    assert contents(run.out / "checkpoints/superseded-step-2.1") == checkpoint

    got = acc.launch(mlp_program, mlp.data, out=run.out, overwrite=True, **flags)
    assert got.outcome == acc.launch(mlp_program, mlp.data, **flags).outcome
    assert not list(run.out.rglob("superseded*"))


def test_a_replacement_resumes(acc, mlp, mlp_program):
    run = acc.launch(mlp_program, mlp.data, steps=2)
    flags = {"seed": 1, "checkpoint_every": 2}
    acc.launch(mlp_program, mlp.data, out=run.out, overwrite=True, no_save=True, steps=2, **flags)
    command = acc.launch_command(mlp_program, mlp.data, run.out, steps=4, **flags)
    assert "Resuming from" in messages_of(acc, command)
    assert run.outcome == acc.launch(mlp_program, mlp.data, steps=4, **flags).outcome


def test_data_that_is_written_to_stops_the_run(acc, mlp, mlp_program):
    data = acc.save(mlp.data)
    command = acc.launch_command(mlp_program, data, "out", steps=10**9)
    with acc.start(*command, stderr=subprocess.PIPE) as job:
        assert any("step" in line for line in job.stderr)
        other = acc.save({name: np.asarray(x)[::-1] for name, x in mlp.data.items()}).read_bytes()
        with data.open("r+b") as file:
            file.write(other)
        said = job.communicate(timeout=HANG_SECONDS)[1]
    assert job.returncode == RUN_ERROR
    assert "was written to while the run was reading it" in said


def test_a_script_keeps_earlier_logs(acc):
    script = acc.folder / "train.py"
    script.write_text("""
import sys, torch
layer = torch.nn.Linear(2, 2)
optimizer = torch.optim.SGD(layer.parameters(), 0.1)
for _ in range(int(sys.argv[1])):
    layer(torch.ones(2, 2)).sum().backward()
    optimizer.step()
""")
    for steps in (1, 2, 3, 0):
        acc.run(BIN / "acc-launch", "--target", "cpu", "-n", 1, "--out", "out", script, steps)
    lines = {name: log.count(b"\n") for name, log in contents(acc.folder / "out").items()}
    assert lines == {"metrics.1.jsonl": 1, "metrics.2.jsonl": 2, "metrics.jsonl": 3}


def test_the_command_that_began_a_replacement_resumes_it(acc, background, mlp, mlp_program):
    flags = {"steps": 10**6, "overwrite": True}
    out, reached = acc.new_path("out"), 0
    for _ in range(2):
        job = background(acc.launch_command(mlp_program, mlp.data, out, **flags), out)
        job.wait_for_step(reached + 3)
        job.launcher.terminate()
        _, messages = job.end()
        assert ("Resuming from" in messages) == (reached > 0)
        reached = len(Run(out).steps)


def test_no_log_is_lost(acc, mlp, mlp_program):
    first = acc.launch(mlp_program, mlp.data, steps=3, no_save=True)
    before = (first.out / "metrics.jsonl").read_text()
    acc.launch(mlp_program, mlp.data, steps=1, no_save=True, out=first.out)
    assert (first.out / "metrics.1.jsonl").read_text() == before


def test_no_output_replaces_a_file_of_another_kind(acc, mlp, mlp_program, source):
    run, data = acc.launch(mlp_program, mlp.data, steps=2, checkpoint_every=2), acc.save(mlp.data)
    config = acc.folder / "config.json"
    config.write_text('{"gradient_clipping": 1}')
    weights = shutil.copy(run.out / "model.safetensors", run.out / "checkpoints/step-2")
    first_batch = {name: column[:8] for name, column in mlp.data.items()}
    before = contents(run.out), data.read_bytes(), config.read_text()
    for attempt in (
        lambda: acc.run_compiler(source, report=data),
        lambda: acc.run_compiler(source, config_file=config, explain_json=config),
        lambda: acc.run(BIN / "acc-merge", run.out, "-o", data),
        lambda: acc.run(BIN / "acc-merge", run.out, "-o", run.out / "model.safetensors"),
        lambda: acc.launch(mlp_program, first_batch, predict=data),
    ):
        with fails(INPUT_ERROR, "would overwrite"):
            attempt()
    with fails(INPUT_ERROR, "among the checkpoints"):
        acc.launch(mlp_program, mlp.data, out=run.out, weights=weights, overwrite=True)
    assert (contents(run.out), data.read_bytes(), config.read_text()) == before


def test_dumps_spare_a_model_that_was_one(acc, mlp):
    acc.plan(mlp.path, dump_passes="ir")
    with fails(INPUT_ERROR, "would overwrite the model"):
        acc.plan(acc.folder / "ir/00-import.mlir", dump_passes="ir")
