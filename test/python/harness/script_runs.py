"""Runs scripts with and without acc, each in a fork of one process that has done the imports."""

import contextlib
import io
import multiprocessing
import re
import runpy
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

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


def assert_same_output(got, wanted):
    """The same words, and numbers that differ by rounding."""
    assert NUMBER.sub("#", got) == NUMBER.sub("#", wanted)
    got, wanted = ([float(x) for x in NUMBER.findall(text)] for text in (got, wanted))
    assert wanted
    assert got == pytest.approx(wanted, rel=1e-3, abs=2e-4)
