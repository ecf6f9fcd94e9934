"""A script prints under acc what it prints under python."""

import functools
import importlib.util

import pytest

from harness.script_runs import SCRIPTS, assert_same_output, printed, printed_under

RUNS = [
    ("accelerated", {"devices": 2, "strategy": "fsdp"}),
    ("accelerated", {"devices": 2, "strategy": "zero2", "grad_accum": 2}),
    ("accelerated", {"mesh": "dp=2,pp=2", "recompute": "blocks", "offload": "optimizer"}),
    ("adversarial", {"devices": 2, "strategy": "auto"}),
    ("adversarial", {"devices": 3, "strategy": "fsdp", "check": True}),
    ("conveniences", {"devices": 2, "strategy": "zero1"}),
    ("layers", {"mesh": "fsdp=2,tp=2", "sequence_parallel": True, "grad_accum": 2}),
    ("optimizers", {"devices": 2, "strategy": "pp", "offload": "params"}),
    ("optimizers", {"devices": 2, "strategy": "fsdp"}),
    ("preferences", {"devices": 2, "strategy": "fsdp"}),
    ("rare_ops", {"devices": 2, "strategy": "fsdp"}),
    ("sequences", {"devices": 3, "strategy": "ddp", "check": True}),
    ("shuffled", {"devices": 2, "strategy": "fsdp"}),
    ("tensors", {"devices": 2, "strategy": "fsdp"}),
    ("tensors", {"devices": 1, "strategy": "single"}),
    ("trainer", {"devices": 3, "strategy": "fsdp", "check": True}),
]
NEEDS = {"accelerated": ["peft"], "preferences": ["datasets", "trl"]}


@pytest.fixture(scope="module")
def under_python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("python")
    return functools.cache(lambda name: printed(SCRIPTS / f"{name}.py", folder / name))


@pytest.mark.parametrize(
    ("name", "flags"), RUNS, ids=[f"{x}-{y.get('strategy', 'mesh')}" for x, y in RUNS]
)
def test_prints_the_same(acc, under_python, name, flags):
    for package in NEEDS.get(name, []):
        if not importlib.util.find_spec(package):
            pytest.skip(f"{package} is not installed")
    assert_same_output(printed_under(acc, SCRIPTS / f"{name}.py", **flags), under_python(name))
