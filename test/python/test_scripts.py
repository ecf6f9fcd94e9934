"""A script prints under acc what it prints under python, and ends with the same weights."""

import functools
import importlib.util

import pytest

from harness.script_runs import (
    SCRIPTS,
    assert_same_output,
    assert_same_weights,
    outcome_of,
    outcome_under,
)

RUNS = [
    ("accelerated", {"devices": 2, "strategy": "fsdp"}),
    ("accelerated", {"devices": 2, "strategy": "zero2", "grad_accum": 2}),
    ("accelerated", {"mesh": "dp=2,pp=2", "recompute": "blocks", "offload": "optimizer"}),
    ("layers", {"mesh": "pp=3"}),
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


def skip_if_missing(name):
    for package in NEEDS.get(name, []):
        if not importlib.util.find_spec(package):
            pytest.skip(f"{package} is not installed")


@pytest.fixture(scope="module")
def under_python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("python")
    return functools.cache(lambda name: outcome_of(SCRIPTS / f"{name}.py", folder / name))


@pytest.mark.parametrize(
    ("name", "flags"), RUNS, ids=[f"{x}-{y.get('strategy', 'mesh')}" for x, y in RUNS]
)
def test_does_the_same(acc, under_python, name, flags):
    skip_if_missing(name)
    got, wanted = outcome_under(acc, SCRIPTS / f"{name}.py", **flags), under_python(name)
    assert_same_output(got.printed, wanted.printed)
    assert_same_weights(got, wanted)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("name", sorted(dict(RUNS)))
def test_each_update_is_near_in_16_bits(acc, under_python, name, precision):
    skip_if_missing(name)
    flags = {"devices": 2, "strategy": "fsdp" if precision == "fp16" else "ddp"}
    got = outcome_under(acc, SCRIPTS / f"{name}.py", mixed_precision=precision, **flags)
    assert_same_weights(got, under_python(name), precision)
