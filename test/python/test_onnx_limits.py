"""An ONNX file cannot make the compiler run away, or read outside the model's folder."""

import numpy as np
import onnx
import pytest
from onnx import helper

from harness.graphs import Graph, weighted_mean
from harness.tools import INPUT_ERROR, fails


def with_functions(bodies, folder):
    """Function i calls, in a chain, the functions or ops that `bodies[i]` lists."""
    graph = Graph()
    product = graph.op("MatMul", graph.input("x", 2), graph.weight("w", np.eye(2)))
    model = graph.model(graph.mean(graph.op("f0", product, domain="local")))
    for number, body in enumerate(bodies):
        nodes = [
            helper.make_node(op, [f"v{i}"], [f"v{i + 1}"], domain="local" * op.islower())
            for i, op in enumerate(body)
        ]
        model.functions.append(
            helper.make_function(
                "local", f"f{number}", ["v0"], [f"v{len(body)}"], nodes, model.opset_import
            )
        )
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def test_function_that_calls_itself(acc):
    with fails(INPUT_ERROR, "calls itself", "f0"):
        acc.plan(with_functions([["f0"]], acc.folder))


def test_functions_that_multiply(acc):
    bodies = [[f"f{level + 1}"] * 10 for level in range(12)] + [["Relu"]]
    with fails(INPUT_ERROR, "grows past"):
        acc.plan(with_functions(bodies, acc.folder))


def test_deeply_nested_graphs(acc):
    path = weighted_mean([1, 2], acc.folder)
    model = onnx.load(path)
    graph = model.graph
    for _ in range(30):
        graph = graph.node.add(op_type="If").attribute.add(name="then_branch").g
    path.write_bytes(model.SerializeToString())
    with fails(INPUT_ERROR, "nests graphs"):
        acc.plan(path)


def test_millions_of_empty_nodes(acc):
    path = acc.folder / "model.onnx"
    one_node = onnx.ModelProto(graph=onnx.GraphProto(node=[onnx.NodeProto()]))
    path.write_bytes(one_node.SerializeToString() * 2_000_000)
    with fails(INPUT_ERROR, "more than", "nodes"):
        acc.plan(path)


@pytest.fixture
def external(acc):
    """A model in a folder of its own, with its weight in `weights/data`."""
    path = acc.folder / "snapshot" / "model.onnx"
    (path.parent / "weights").mkdir(parents=True)
    model = onnx.load(weighted_mean([1, 2], acc.folder))
    onnx.save(model, path, save_as_external_data=True, location="weights/data", size_threshold=0)
    return path


def move_and_link(path, target):
    target.parent.mkdir(exist_ok=True)
    path.rename(target)
    path.symlink_to(target)


@pytest.mark.parametrize("linked", ["weights", "weights/data"])
def test_link_out_of_the_folder(acc, external, linked):
    move_and_link(external.parent / linked, acc.folder / "elsewhere" / "moved")
    with fails(INPUT_ERROR, "'w'", "outside the model's folder"):
        acc.compile(external)


def test_hugging_face_cache(acc, external):
    move_and_link(external, acc.folder / "blobs" / "0a")
    move_and_link(external.parent / "weights/data", acc.folder / "blobs" / "0b")
    run = acc.launch(acc.compile(external), "synthetic", steps=1, lr=0)
    assert run.weights["w"].flatten().tolist() == [1, 2]
