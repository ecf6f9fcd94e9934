"""Runs scripts with and without acc, each in a fork of one process that has done the imports."""

import contextlib
import dataclasses
import io
import multiprocessing
import re
import runpy
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest
import torch

from harness.parity import assert_same_updates
from harness.tools import BIN

SCRIPTS = Path(__file__).parents[1] / "scripts"
NUMBER = re.compile(r"-?\d+\.\d+")

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(["torch._dynamo", "transformers.trainer"])


@dataclasses.dataclass
class Outcome:
    printed: str
    before: dict
    after: dict
    """Each tensor that an optimizer was given, as it was then and at the end."""

    def updates(self):
        return {x: torch.tensor(self.after[x]) - torch.tensor(self.before[x]) for x in self.after}


def _watch_optimizers():
    """A list that fills with each of their tensors, and its first value."""
    watched, add = [], torch.optim.Optimizer.add_param_group

    def add_and_watch(optimizer, group):
        add(optimizer, group)
        watched.extend((x, x.tolist()) for x in optimizer.param_groups[-1]["params"])

    torch.optim.Optimizer.add_param_group = add_and_watch
    return watched


def _run(script, folder, settings):
    from acc.script import lifecycle

    multiprocessing.set_start_method("fork", force=True)  # For a DataLoader, as by default.
    watched = _watch_optimizers()
    if settings:
        lifecycle.enable(settings)
    with contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()) as output:
        runpy.run_path(str(script), run_name="__main__")
    lifecycle.disable()
    named = {f"{number} {list(x.shape)}": (x, first) for number, (x, first) in enumerate(watched)}
    before = {name: first for name, (_, first) in named.items()}
    return Outcome(output.getvalue(), before, {name: x.tolist() for name, (x, _) in named.items()})


def outcome_of(script, folder, settings=None):
    folder.mkdir()
    with ProcessPoolExecutor(1, _forks) as pool:
        return pool.submit(_run, script, folder, settings).result()


def outcome_under(acc, script, **flags):
    from acc.script.settings import Settings, flags_of

    settings = Settings(
        flags_of(flags | {"target": acc.target, "share_gpu": True, "tools": BIN}),
        environment=acc.environment,
    )
    outcome = outcome_of(script, acc.folder / "acc", settings)
    assert list(acc.folder.glob("cache/scripts/*")), "nothing ran on the ranks"
    return outcome


def assert_same_weights(got, wanted, precision="no"):
    assert got.after.keys() == wanted.after.keys()
    assert_same_updates(dict.fromkeys(wanted.after, 0), wanted.updates(), got.updates(), precision)


def assert_same_output(got, wanted):
    """The same words, and numbers that differ by rounding."""
    assert NUMBER.sub("#", got) == NUMBER.sub("#", wanted), f"{got}\nfor\n{wanted}"
    got, wanted = ([float(x) for x in NUMBER.findall(text)] for text in (got, wanted))
    assert wanted
    assert got == pytest.approx(wanted, rel=1e-3, abs=2e-4), (got, wanted)
