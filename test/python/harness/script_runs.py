"""Runs scripts with and without acc, each in a fork of one process that has done the imports."""

import contextlib
import io
import multiprocessing
import re
import runpy
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

from harness.tools import BIN

SCRIPTS = Path(__file__).parents[1] / "scripts"
NUMBER = re.compile(r"-?\d+\.\d+")

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(["torch._dynamo", "transformers.trainer"])


def _run(script, folder, settings):
    from acc.script import session

    multiprocessing.set_start_method("fork", force=True)  # For a DataLoader, as by default.
    if settings:
        session.enable(settings)
    with contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()) as output:
        runpy.run_path(str(script), run_name="__main__")
    session.disable()
    return output.getvalue()


def printed(script, folder, settings=None):
    folder.mkdir()
    with ProcessPoolExecutor(1, _forks) as pool:
        return pool.submit(_run, script, folder, settings).result()


def printed_under(acc, script, **flags):
    from acc.script.settings import Settings

    settings = Settings(
        **flags, target=acc.target, share_gpu=True, tools=BIN, environment=acc.environment
    )
    output = printed(script, acc.folder / "acc", settings)
    assert list(acc.folder.glob("cache/scripts/*")), "nothing ran on the ranks"
    return output


def assert_same_output(got, wanted):
    """The same words, and numbers that differ by rounding."""
    assert NUMBER.sub("#", got) == NUMBER.sub("#", wanted)
    got, wanted = ([float(x) for x in NUMBER.findall(text)] for text in (got, wanted))
    assert wanted
    assert got == pytest.approx(wanted, rel=1e-3, abs=2e-4)
