"""acc-compile refuses bad input with a message that names the cause, and writes nothing."""

import shutil

import numpy as np
import onnx
import pytest

from harness.graphs import Graph
from harness.tools import INPUT_ERROR, fails


def assert_refused(acc, model, *causes, **flags):
    output = acc.folder / "output"
    output.mkdir(exist_ok=True)
    with fails(INPUT_ERROR, *causes):
        acc.run_compiler(model, "-o", output / "train", **flags)
    assert list(output.iterdir()) == []


@pytest.fixture
def model(acc, mlp):
    """A copy that a test may damage, with its weights in model.onnx.data."""
    return shutil.copytree(mlp.path.parent, acc.folder / "copy") / mlp.path.name


def test_missing_file(acc):
    assert_refused(acc, "absent.onnx", "absent.onnx")


@pytest.mark.parametrize("kept", [0, 0.01, 0.5, 0.99])
def test_truncated_file(acc, model, kept):
    content = model.read_bytes()
    model.write_bytes(content[: int(kept * len(content))])
    assert_refused(acc, model, model.name)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("page.onnx", b"<!DOCTYPE html><html><body>Not found</body></html>"),
        ("archive.onnx", b"PK\x03\x04" + bytes(100)),
        ("noise.onnx", np.random.default_rng(0).bytes(4096)),
        ("prose.mlir", b"This is not a program."),
        ("notes.txt", b"Neither is this."),
    ],
    ids=["page", "archive", "noise", "prose", "notes"],
)
def test_foreign_file(acc, name, content):
    (acc.folder / name).write_bytes(content)
    assert_refused(acc, name, name)


@pytest.mark.parametrize("strategy", ["ddp", "auto"])
def test_fewer_devices_than_machines(acc, mlp, strategy):
    assert_refused(acc, mlp.path, "divided evenly", devices=1, num_machines=2, strategy=strategy)


def test_missing_weights(acc, model):
    model.with_suffix(".onnx.data").unlink()
    assert_refused(acc, model, "model.onnx.data", "net.")


def test_short_weights(acc, model):
    weights = model.with_suffix(".onnx.data")
    weights.write_bytes(weights.read_bytes()[:-4])
    assert_refused(acc, model, "model.onnx.data", "net.")


def test_weights_outside_the_models_folder(acc, model):
    model.with_suffix(".onnx.data").rename(acc.folder / "outside.data")
    proto = onnx.load(model, load_external_data=False)
    for tensor in proto.graph.initializer:
        for entry in tensor.external_data:
            if entry.key == "location":
                entry.value = "../outside.data"
    model.write_bytes(proto.SerializeToString())
    assert_refused(acc, model, "../outside.data")


def test_all_unsupported_ops_are_listed_with_their_nodes(acc):
    graph = Graph()
    value = graph.op("Mul", graph.input("x", 3, 3), graph.weight("w", np.ones((3, 3))))
    value = graph.op("Frobnicate", value, name="first_culprit", domain="org.example")
    value = graph.op("Det", graph.op("Tanh", value), name="second_culprit")
    model = graph.save(graph.mean(value), acc.folder)
    assert_refused(acc, model, "Frobnicate", "first_culprit", "Det", "second_culprit")


def test_shapes_that_do_not_fit(acc):
    graph = Graph()
    operands = graph.input("x", 3), graph.weight("w", np.ones((4, 2)))
    model = graph.save(graph.mean(graph.op("MatMul", *operands, name="misfit")), acc.folder)
    assert_refused(acc, model, "misfit")


def test_value_that_nothing_defines(acc):
    graph = Graph()
    product = graph.op("Mul", graph.input("x", 3), graph.weight("w", np.ones(3)))
    model = graph.save(graph.mean(graph.op("Add", product, "phantom")), acc.folder)
    assert_refused(acc, model, "phantom")


@pytest.mark.parametrize(
    ("flags", "causes"),
    [
        ({"stratgy": "fsdp"}, ["--stratgy", "--strategy"]),
        ({"strategy": "fdsp"}, ["fdsp", "fsdp"]),
        ({"devices": 0}, ["--devices"]),
        ({"batch_size": "many"}, ["--batch-size", "many"]),
        ({"batch_size": 2, "grad_accum": 3}, ["--grad-accum"]),
        ({"strategy": "single", "devices": 2}, ["single", "--devices"]),
        ({"dim": "depth=3"}, ["depth"]),
        ({"freeze": "("}, ["--freeze"]),
        ({"memory_limit": "1KiB"}, ["--memory-limit"]),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
def test_bad_flag(acc, mlp, flags, causes):
    assert_refused(acc, mlp.path, *causes, **flags)


def test_output_in_a_missing_folder(acc, mlp):
    with fails(INPUT_ERROR, "nowhere"):
        acc.run_compiler(mlp.path, "-o", "nowhere/train")


def test_failure_keeps_the_previous_executable(acc, model):
    program = acc.compile(model)
    before = program.read_bytes()
    model.with_suffix(".onnx.data").write_bytes(b"")
    with fails(INPUT_ERROR):
        acc.run_compiler(model, "-o", program)
    assert program.read_bytes() == before
