"""--predict writes the outputs by name, each row once and in order, on any mesh."""

import copy
import zipfile

import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper
from torch import nn

from harness import zoo
from harness.subjects import export
from harness.tools import BIN, INPUT_ERROR, fails, words


def predict(acc, program, data=None, **flags):
    path = acc.new_path("predicted", ".npz")
    flags |= {"predict": path} | ({} if data is None else {"data": acc.save(data)})
    sharing = ["--share-gpu"] if acc.target == "cuda" else []
    acc.run(*acc.wrapper, BIN / "acc-launch", *sharing, program, *words(flags))
    with zipfile.ZipFile(path) as archive:
        assert archive.testzip() is None
    return dict(np.load(path))


def compile_nodes(acc, nodes, inputs, **flags):
    """An --inference program that returns what each node gives. `inputs` holds shapes."""
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, s) for n, s in inputs.items()],
        [onnx.ValueInfoProto(name=node.output[0]) for node in nodes],
    )
    path = acc.new_path("model", ".onnx")
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)]), path)
    return acc.compile(path, inference=True, **flags)


def assert_equal(got, wanted):
    assert got.keys() == wanted.keys()
    for name, array in wanted.items():
        np.testing.assert_array_equal(got[name], array, strict=True)


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(6, 9), nn.Dropout(0.5), nn.Linear(9, 4))
    data = {"x": torch.randn(zoo.ROWS, 6)}
    return export(net, data, tmp_path_factory.mktemp("classifier"), outputs=["logits"])


def assert_predicts(got, model, weights, x):
    model = copy.deepcopy(model).eval()
    model.load_state_dict(weights)
    assert list(got) == ["logits"]
    torch.testing.assert_close(torch.from_numpy(got["logits"]), model(x))


@pytest.mark.parametrize(
    "mesh", [{}, {"devices": 4}, {"strategy": "fsdp", "devices": 3}], ids=["one", "ddp", "fsdp"]
)
def test_inference_agrees_with_pytorch(acc, classifier, mesh):
    program = acc.compile(classifier.path, inference=True, batch_size=7, **mesh)
    got = predict(acc, program, classifier.data)
    assert_predicts(got, classifier.model, classifier.model.state_dict(), classifier.data["x"])
    assert list(acc.folder.glob("*-out")) == []


def test_training_predicts_with_the_trained_weights(acc, classifier):
    program = acc.compile(classifier.path, strategy="fsdp", devices=3, batch_size=8, grad_accum=2)
    data = classifier.data | {"labels": torch.arange(zoo.ROWS) % 4}
    held_out = {"x": torch.randn(11, 6), "labels": torch.arange(11) % 4}
    run = acc.launch(program, data, lr=0.1, eval_data=acc.save(held_out), predict="out.npz")
    got = dict(np.load(acc.folder / "out.npz"))
    assert_predicts(got, classifier.model, run.weights, held_out["x"])

    unlabelled = {"x": held_out["x"]}
    again = predict(acc, program, unlabelled, epochs=0, weights=run.out / "model.safetensors")
    assert_equal(again, got)


@pytest.mark.parametrize("rows", [10, 0])
def test_outputs_keep_their_names_types_and_rows(acc, rows):
    nodes = [
        helper.make_node("Neg", ["x"], ['../né "g"\'']),
        helper.make_node("IsNaN", ["x"], ["/flags"]),
        helper.make_node("ArgMax", ["x"], ["best"], axis=1, keepdims=0),
        helper.make_node("Flatten", ["x"], ["merged"], axis=2),
    ]
    program = compile_nodes(acc, nodes, {"x": ["batch", 3]}, devices=4, batch_size=4)
    x = np.random.default_rng(0).normal(size=(rows, 3)).astype(np.float32)
    wanted = [-x, np.isnan(x), x.argmax(1), x.reshape(-1, 1)]
    names = [node.output[0] for node in nodes]
    assert_equal(predict(acc, program, {"x": x}), dict(zip(names, wanted, strict=True)))


def test_output_without_rows_needs_a_single_batch(acc):
    nodes = [helper.make_node("ReduceSum", ["x"], ["total"], keepdims=0)]
    program = compile_nodes(acc, nodes, {"x": ["batch", 3]}, devices=2, batch_size=4)
    assert_equal(predict(acc, program, {"x": np.ones((4, 3))}), {"total": np.float32(12)})
    with fails(INPUT_ERROR, "'total'", "--batch-size 5"):
        predict(acc, program, {"x": np.ones((5, 3))})


def test_graph_without_a_batch_runs_once(acc):
    nodes = [helper.make_node("Mul", ["a", "b"], ["product"])]
    program = compile_nodes(acc, nodes, {"a": [2, 3], "b": []})
    a = np.arange(6, dtype=np.float32).reshape(2, 3)
    assert_equal(predict(acc, program, {"a": a, "b": 2.0}), {"product": 2 * a})


@pytest.mark.parametrize("data", [None, {}], ids=["no-data", "empty-file"])
def test_graph_without_inputs(acc, data):
    value = np.arange(3, dtype=np.float32)
    nodes = [helper.make_node("Constant", [], ["y"], value=numpy_helper.from_array(value))]
    assert_equal(predict(acc, compile_nodes(acc, nodes, {}), data), {"y": value})


def test_inference_refuses_to_train(acc, classifier):
    program = acc.compile(classifier.path, inference=True)
    with fails(INPUT_ERROR, "--epochs", "--inference"):
        predict(acc, program, classifier.data, epochs=1)
    with fails(INPUT_ERROR, "--data", "'x'"):
        predict(acc, program)
