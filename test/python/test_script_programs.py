"""Seeded programs give under acc what they give in eager PyTorch, or fail at the same line."""

import os

import pytest

import acc as package
from harness.random_programs import Running, plain_program, random_program, run_program
from harness.script_sessions import as_numbers, assert_same

SEEDS = range(*map(int, os.environ.get("ACC_PROGRAM_SEEDS", "0:120").split(":")))


@pytest.mark.parametrize("make", [random_program, plain_program])
def test_random_programs(enable, make):
    programs = {seed: make(seed) for seed in SEEDS}
    outcomes = {seed: run_program(lines) for seed, lines in programs.items()}
    assert sum(seen is not None for seen, _, _ in outcomes.values()) > len(SEEDS) / 2
    enable(2, "fsdp")
    model = Running(1, 1)
    failures = []
    for seed, lines in programs.items():
        wanted, wanted_line, wanted_error = outcomes[seed]
        got, line, error = model(lines) if seed % 2 else run_program(lines)
        try:
            assert line == wanted_line, f"line {line}: {error!r}; PyTorch: {wanted_error!r}"
            assert not isinstance(error, package.AccError), error
            assert_same(as_numbers(got), as_numbers(wanted), tolerance=1e-3)
        except AssertionError as failure:
            failures.append("\n".join([f"seed {seed}: {failure}", *lines[3:-2]]))
    assert not failures, "\n\n".join(failures)
