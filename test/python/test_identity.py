"""The same run means the same inputs, all of them, and damage to one is named."""

import json
import os
import shutil

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file
from torch import nn

from harness.graphs import weighted_mean
from harness.pytorch_files import saved
from harness.tools import BIN, INPUT_ERROR, ToolError, fails

WIDTH = 2048


@pytest.fixture(scope="module")
def program(new_acc, tmp_path_factory):
    path = weighted_mean(np.linspace(1, 2, WIDTH), tmp_path_factory.mktemp("mean"))
    return new_acc().compile(path, strategy="fsdp", devices=2, batch_size=100, optimizer="sgd")


@pytest.fixture
def x():
    return np.random.default_rng(0).standard_normal((300, WIDTH), "f4")


def with_one_change(array):
    changed = array.copy()
    changed.flat[array.size // 2 + 1] += 1
    return changed


def overwrite(path, offset, count=64):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(bytes(count))


@pytest.mark.parametrize("flags", [{}, {"checkpoint_every": 2}], ids=["finished", "checkpoint"])
def test_one_changed_number_makes_another_run(acc, program, x, flags):
    def weights(array):
        save_file({"w": array}, path := acc.new_path("weights", ".safetensors"))
        return path

    w = x[0, :, None]
    run = acc.launch(program, {"x": x}, weights=weights(w), **flags)
    before = run.outcome
    for flag, data, first in (
        ("--data", with_one_change(x), w),
        ("--weights", x, with_one_change(w)),
    ):
        with fails(INPUT_ERROR, "another", flag):
            acc.launch(program, {"x": data}, weights=weights(first), out=run.out, **flags)
    np.save(acc.folder / "x.npy", x)
    acc.launch(program, "x.npy", weights=weights(w), out=run.out, **flags)
    assert "finished already" in acc.said
    assert run.outcome == before


def test_other_frozen_tensors_make_another_run(acc, mlp):
    run = acc.launch(acc.compile(mlp.path), mlp.data)
    with fails(INPUT_ERROR, "what is trained"):
        acc.launch(acc.compile(mlp.path, freeze="bias"), mlp.data, out=run.out)


def test_a_finished_model_is_evaluated_on_the_data_that_is_given(acc, program, x):
    def launch(evaluated, **flags):
        return acc.launch(
            program, {"x": x}, eval_data=acc.save({"x": evaluated}), predict="y.npz", **flags
        )

    run = launch(x[:100])
    lines, model = run.steps, (run.out / "model.safetensors").stat()
    assert launch(x[:100], out=run.out).steps == lines
    *kept, added = launch(x[200:], out=run.out).steps
    wanted = (x[200:] @ run.weights["w"].numpy()).mean()
    assert kept == lines
    assert [added["eval_loss"], np.load(acc.folder / "y.npz")["loss"]] == pytest.approx(
        [wanted] * 2, rel=1e-4
    )
    assert (run.out / "model.safetensors").stat().st_mtime_ns == model.st_mtime_ns


def sparse_rows(path, gibibytes):
    shape = ((gibibytes << 30) // (4 * WIDTH), WIDTH)
    np.lib.format.open_memmap(path, "w+", np.float32, shape).flush()
    return path


def test_a_huge_file_is_not_waited_for_and_is_known_by_its_times(acc, program):
    data = sparse_rows(acc.folder / "x.npy", 1000)
    run = acc.launch(program, data, steps=2, checkpoint_every=2)
    acc.launch(program, data, steps=4, checkpoint_every=2, out=run.out)
    assert "Resuming" in acc.said
    overwrite(data, 500 << 30)
    with fails(INPUT_ERROR, "--data", "touched"):
        acc.launch(program, data, steps=4, out=run.out)
    data.unlink()


def test_a_large_file_that_was_read_is_known_by_its_bytes(acc, background, program):
    data = sparse_rows(acc.folder / "x.npy", 2)
    flags = {"steps": 10**9, "checkpoint_every": 50, "keep_checkpoints": 1}
    job = background(acc.launch_command(program, data, "out", **flags), acc.folder / "out")

    def has_read_all():
        try:
            manifest = max(job.out.glob("checkpoints/step-*/manifest.json"))
            return json.loads(manifest.read_text())["inputs"]["--data"]["checksum"]
        except (ValueError, FileNotFoundError):
            return False

    job.wait_for(has_read_all)
    job.launcher.terminate()
    assert job.end()[0] == 143
    steps = job.steps_logged() + 1
    os.utime(data)
    acc.launch(program, data, steps=steps, out=job.out)
    assert "Resuming" in acc.said
    with data.open("r+b") as file:
        file.seek(1 << 30)
        file.write(b"\1")
    with fails(INPUT_ERROR, "--data"):
        acc.launch(program, data, steps=steps + 1, out=job.out)


@pytest.mark.parametrize("flag", ["data", "eval_data", "weights"])
@pytest.mark.parametrize("order", "CF")
def test_an_array_that_does_not_match_its_crc(acc, program, x, flag, order):
    files = {"data": {"x": x}, "eval_data": {"x": x[:99]}, "weights": {"w": x[0, :, None]}}
    paths = {
        name: acc.save({key: np.array(one, order=order) for key, one in arrays.items()})
        for name, arrays in files.items()
    }
    overwrite(paths[flag], 4096)
    with fails(INPUT_ERROR, paths[flag].name, "damaged"):
        acc.launch(program, **paths)


def test_damage_that_is_found_late_saves_no_model(acc, program):
    data = acc.save({"x": np.broadcast_to(np.float32(1), (132_000, WIDTH))})
    overwrite(data, 1 << 30)
    # The status tells whether step 1 had begun, which depends on the speed of the reading.
    with pytest.raises(ToolError, match="damaged"):
        acc.launch(program, data, steps=1, out="out")
    assert not (acc.folder / "out/model.safetensors").exists()
    data.unlink()


@pytest.mark.parametrize("part", ["weight", "runtime"])
def test_a_damaged_executable(acc, program, x, part):
    copy = acc.folder / "copy"
    shutil.copy(program, copy)
    sought = (
        np.linspace(1, 2, WIDTH, dtype="f4")[-64:].tobytes()
        if part == "weight"
        else b"cannot unpack the runtime"
    )
    overwrite(copy, copy.read_bytes().index(sought), 16)
    with fails(INPUT_ERROR, "copy is damaged", part):
        acc.launch(copy, {"x": x})


@pytest.mark.parametrize("how", ["export", "trace"])
def test_a_damaged_file_of_pytorch(acc, how):
    layer = nn.Linear(64, 4)
    path = saved(acc, layer, {"x": torch.ones(3, 64)}, how)
    overwrite(path, path.read_bytes().index(layer.weight.detach().numpy().tobytes()))
    with fails(INPUT_ERROR, "damaged"):
        acc.run(BIN / "acc-compile", path)


def test_a_damaged_model_is_not_taken_for_finished(acc, program, x):
    data = acc.save({"x": x})
    run = acc.launch(program, data)
    model = run.out / "model.safetensors"
    overwrite(model, model.stat().st_size - 100, 4)
    with fails(INPUT_ERROR, "model.safetensors is damaged"):
        acc.launch(program, data, out=run.out)


def test_micro_batches_count_where_they_change_the_result(acc):
    model = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3))
    data = {"input": torch.randn(16, 4)}
    path = saved(acc, model, data, "export")
    whole, halved = (acc.compile(path, devices=1, batch_size=8, grad_accum=k) for k in (1, 2))
    data = acc.save(data | {"labels": torch.randint(3, (16,))})
    with fails(INPUT_ERROR, "another finished run"):
        acc.launch(halved, data, out=acc.launch(whole, data).out)
