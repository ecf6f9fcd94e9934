"""No process or file outlives its reason, and the cache has a bound."""

import os
import signal

import numpy as np
import psutil
import pytest
import torch

from harness.graphs import weighted_mean
from harness.jobs import is_alive, wait_until
from harness.pytorch_files import saved
from harness.tools import BIN

DEEP = """
import torch
net = torch.nn.Sequential(*(torch.nn.Linear(2, 2) for _ in range(400)))
net(torch.ones(2, 2)).sum().backward()
print(net[0].bias.grad)
"""


def assert_ends_with_its_parent(job, is_wanted, number):
    def find():
        for child in psutil.Process(job.launcher.pid).children():
            try:
                job.ranks += [child] * is_wanted(child)
            except psutil.Error:
                continue
        return job.ranks

    job.wait_for(find)
    job.ranks[0].suspend()  # So that it cannot just finish.
    job.launcher.send_signal(number)
    job.launcher.wait()
    wait_until(lambda: not is_alive(job.ranks[0]))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_the_compiler_ends_with_a_script(acc, background, number):
    (scratch := acc.folder / "scratch").mkdir()
    acc.environment["TMPDIR"] = str(scratch)
    (acc.folder / "deep.py").write_text(DEEP)
    job = background([BIN / "acc-launch", "--target", "cpu", "-n", 1, "deep.py"], acc.folder)
    assert_ends_with_its_parent(
        job, lambda x: "--serve" in x.cmdline() and x.cpu_times().user > 0.1, number
    )
    assert not list(scratch.glob("acc*"))


def test_python_ends_with_the_compiler(acc, background):
    path = saved(acc, torch.nn.Linear(2, 2), {"x": torch.ones(3, 2)}, "export")
    job = background([BIN / "acc-compile", path], acc.folder)
    assert_ends_with_its_parent(job, lambda x: x.cpu_times().user > 0.5, signal.SIGTERM)


def test_the_cache_drops_what_was_used_longest_ago(acc):
    program = acc.compile(weighted_mean([1, 2], acc.folder), devices=1, batch_size=4)
    folder = acc.folder / "cache/programs"

    def launch(ranks):
        acc.launch(program, {"x": np.ones((4, 2))}, launcher=("-n", ranks))
        return "Specialising" in acc.said

    assert [launch(2), launch(3), launch(2)] == [True, True, False]
    (notes := folder / "notes.txt").write_text("not acc's")
    os.utime(notes, (0, 0))
    acc.environment["ACC_CACHE_LIMIT"] = str(
        max(512 * x.stat().st_blocks for x in folder.iterdir())
    )
    assert [launch(4), launch(2), launch(3)] == [True, False, True]
    assert notes.exists()


def test_a_script_has_the_same_bound(acc):
    (acc.folder / "shapes.py").write_text(
        "import torch\nlayer = torch.nn.Linear(2, 2)\n"
        "for rows in range(1, 5): layer(torch.ones(rows, 2)).sum().item()"
    )
    acc.environment["ACC_CACHE_LIMIT"] = "1"
    acc.run(BIN / "acc-launch", "--target", "cpu", "-n", 1, "shapes.py")
    assert len(list(acc.folder.glob("cache/scripts/*"))) == 1
