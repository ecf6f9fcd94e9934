"""An executable meets another device count or shape by having itself compiled again."""

import dataclasses
import shlex
import shutil

import pytest

from harness import zoo
from harness.parity import assert_agrees, launch_epoch, train_in_pytorch
from harness.subjects import export
from harness.tools import BIN, INPUT_ERROR, fails


def assert_trains(acc, program, subject, **flags):
    run = launch_epoch(acc, program, subject.data, **flags)
    assert_agrees(run, subject.model.state_dict(), *train_in_pytorch(subject, "sgd", 8))


def hide_compiler(acc):
    acc.environment["ACC_COMPILE"] = str(acc.folder / "no-compiler")


def test_short_last_batch_needs_no_compiler(acc, mlp, mlp_program):
    hide_compiler(acc)
    assert_trains(acc, mlp_program, mlp)


@pytest.mark.parametrize("ranks", [1, 3])
def test_other_device_count_is_compiled_once(acc, mlp, mlp_program, ranks):
    assert_trains(acc, mlp_program, mlp, launcher=["-n", ranks])
    hide_compiler(acc)
    assert_trains(acc, mlp_program, mlp, launcher=["-n", ranks])


def test_executable_needs_no_model_file(acc, mlp):
    copy = shutil.copytree(mlp.path.parent, acc.folder / "copy")
    program = acc.compile(copy / mlp.path.name, devices=2, batch_size=8, optimizer="sgd")
    shutil.rmtree(copy)
    assert_trains(acc, program, mlp, launcher=["-n", 3])


def test_other_length_is_compiled_once(acc):
    subject = export(*zoo.build("gpt2"), acc.folder, dims={0: "batch", 1: "length"})
    flags = {"strategy": "fsdp", "devices": 2, "batch_size": 8, "optimizer": "sgd"}
    program = acc.compile(subject.path, dim=f"length={zoo.LENGTH}", **flags)
    shorter = dataclasses.replace(subject, data=zoo.padded_text(length=19))

    assert_trains(acc, program, shorter)
    hide_compiler(acc)
    assert_trains(acc, program, shorter)
    assert_trains(acc, program, subject)
    with fails(INPUT_ERROR, "acc-compile", "length=23"):
        launch_epoch(acc, program, zoo.padded_text(length=23))


def test_without_a_compiler_it_prints_a_command_that_works(acc, mlp, mlp_program):
    hide_compiler(acc)
    out = acc.new_path("out")
    with fails(INPUT_ERROR, "acc-compile") as caught:
        launch_epoch(acc, mlp_program, mlp.data, launcher=["-n", 3], out=out)
    assert not out.exists()

    _, *arguments = shlex.split(caught.value.message.strip().splitlines()[-1])
    acc.run(BIN / "acc-compile", *arguments)
    assert_trains(acc, mlp_program, mlp, launcher=["-n", 3])


def test_kernels_are_cached_and_the_cache_cannot_change_them(acc, mlp):
    def compiled():
        return acc.compile(mlp.path, devices=1).read_bytes()

    def stamps():
        return {path: path.stat().st_mtime_ns for path in acc.folder.glob("cache/kernels/*")}

    first, before = compiled(), stamps()
    assert compiled() == first
    # Now and then two kernels have the same file, and take it from each other.
    assert len(stamps().items() & before.items()) >= len(before) - 3 > 0

    for path in before:
        path.write_bytes(path.read_bytes()[:-9] + b"\xcc" * 9)
    assert compiled() == first
    acc.environment["ACC_CACHE_DIR"] = str(mlp.path / "not a folder")
    assert compiled() == first
