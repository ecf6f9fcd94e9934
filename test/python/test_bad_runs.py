"""A run refuses bad data and flags before its first step, and stops when the loss is lost."""

import json

import numpy as np
import pytest
import torch

from harness.graphs import Graph
from harness.tools import INPUT_ERROR, RUN_ERROR, fails


def assert_refused(acc, program, data, *causes, **flags):
    out = acc.new_path("out")
    with fails(INPUT_ERROR, *causes):
        acc.launch(program, data, out=out, **flags)
    assert list(out.glob("*")) == []


def replaced(column, index, value):
    column = column.clone()
    column[index] = value
    return column


def test_missing_file(acc, mlp_program):
    assert_refused(acc, mlp_program, "absent.npz", "absent.npz")


def test_truncated_file(acc, mlp, mlp_program):
    path = acc.save(mlp.data)
    path.write_bytes(path.read_bytes()[:1000])
    assert_refused(acc, mlp_program, path, path.name)


def test_missing_array(acc, mlp, mlp_program):
    data = {"x": mlp.data["x"], "targets": mlp.data["labels"]}
    assert_refused(acc, mlp_program, data, "labels", "targets")


def test_misshapen_array(acc, mlp, mlp_program):
    assert_refused(acc, mlp_program, mlp.data | {"x": torch.zeros(29, 21)}, "'x'", "21", "20")


def test_arrays_of_different_lengths(acc, mlp, mlp_program):
    data = mlp.data | {"labels": mlp.data["labels"][:17]}
    assert_refused(acc, mlp_program, data, "labels", "17", "29")


def test_label_outside_the_classes(acc, mlp, mlp_program):
    data = mlp.data | {"labels": replaced(mlp.data["labels"], 27, 1234)}
    assert_refused(acc, mlp_program, data, "labels", "1234", "27")


def test_token_outside_the_table(acc):
    graph = Graph()
    table, ids = graph.weight("vocabulary", np.ones((77, 4))), graph.input("ids", 3, dtype=np.int64)
    model = graph.save(graph.mean(graph.op("Gather", table, ids)), acc.folder)
    program = acc.compile(model, batch_size=4, strategy="fsdp", devices=2)
    data = {"ids": replaced(torch.zeros(40, 3, dtype=torch.int64), (38, 1), 77)}
    assert_refused(acc, program, data, "ids", "77", "38", "vocabulary")


@pytest.mark.parametrize(
    ("flags", "causes"),
    [
        ({"epocs": 2}, ["--epocs", "--epochs"]),
        ({"lr": "fast"}, ["--lr", "fast"]),
        ({"launcher": ["--num_proceses", 2]}, ["proceses"]),
        ({"launcher": ["-n", 0]}, ["-n"]),
    ],
    ids=["unknown", "bad-value", "unknown-to-launcher", "no-ranks"],
)
def test_bad_flag(acc, mlp, mlp_program, flags, causes):
    assert_refused(acc, mlp_program, mlp.data, *causes, **flags)


def test_truncated_program(acc, mlp, mlp_program):
    damaged = acc.folder / "damaged"
    damaged.write_bytes(mlp_program.read_bytes()[:-100])
    damaged.chmod(0o755)
    assert_refused(acc, damaged, mlp.data, "damaged")


def test_nan_loss_stops_the_run(acc, mlp, mlp_program):
    data = mlp.data | {"x": replaced(mlp.data["x"], (20, 0), torch.nan)}
    out = acc.new_path("out")
    with fails(RUN_ERROR, "loss", "step 3"):
        acc.launch(mlp_program, data, out=out, no_shuffle=True, epochs=5)
    assert [path.name for path in out.iterdir()] == ["metrics.jsonl"]
    logged = [json.loads(line)["step"] for line in (out / "metrics.jsonl").read_text().splitlines()]
    assert logged in ([1, 2], [1, 2, 3])
