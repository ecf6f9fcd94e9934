"""Recurrences are scans: right on any mesh, and no larger to compile for being longer."""

import warnings

import numpy as np
import pytest
import torch
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator
from torch import nn

from harness.graphs import Graph
from harness.parity import assert_matches_pytorch
from harness.pytorch_files import saved
from harness.subjects import Formula, Subject, export_by_tracing
from harness.tools import INPUT_ERROR, fails

MESHES = {
    "single": {"devices": 1},
    "fsdp": {"devices": 3, "strategy": "fsdp", "grad_accum": 2},
    "pp": {"mesh": "dp=2,pp=2", "recompute": "blocks", "offload": "params"},
    "tp": {"mesh": "fsdp=2,tp=2", "mixed_precision": "bf16"},
}


def recurrent(length, folder):
    def loss(m, ids):
        sequence, (hidden, memory) = m.lstm(m.table(ids))
        ends = hidden.square().mean() + memory.sin().mean()
        return m.head(m.gru(sequence)[0]).square().mean() + ends

    torch.manual_seed(0)
    model = Formula(
        loss,
        table=nn.Embedding(11, 6),
        lstm=nn.LSTM(6, 8, batch_first=True, bidirectional=True),
        gru=nn.GRU(16, 8, 2, batch_first=True),
        head=nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 3)),
    )
    return export_by_tracing(model, {"a": torch.randint(11, (13, length))}, folder)


@pytest.mark.parametrize("mesh", MESHES)
def test_recurrent_layers(acc, mesh):
    assert_matches_pytorch(acc, recurrent(9, acc.folder), **MESHES[mesh])


def test_the_program_does_not_grow_with_the_length(acc):
    def kernels(length):
        text = acc.run_compiler(recurrent(length, acc.folder).path, emit="plan", devices=2)
        assert text.count("step.scan") == 8
        return text.count("step.fusion")

    assert kernels(5000) < 1.5 * kernels(40)


class Loop(nn.Module):
    """Looks its input up, convolves it, and attends to a memory, all inside the loop."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(11, 8)
        self.convolution = nn.Conv1d(2, 2, 3, padding=1)
        self.cell, self.norm = nn.Linear(8, 8), nn.LayerNorm(8)

    def forward(self, ids):
        memory = self.table(ids)
        state, other = memory.mean(1), memory[:, 0]
        for place in range(ids.size(1)):
            seen = self.convolution(self.table(ids[:, place]).view(-1, 2, 4)).flatten(1)
            weights = (memory @ state.unsqueeze(2)).softmax(1)
            mixed = self.cell(state) + seen + (weights * memory).sum(1)
            state, other = self.norm(other + mixed.tanh()) / ids.size(0), state
        return (state * other).sin().mean()


class Collecting(nn.Linear):
    """Its shapes change from turn to turn, and it ends by its condition."""

    def forward(self, x):
        kept: list[torch.Tensor] = []
        state = x[:, 0]
        while len(kept) < x.size(1):
            state = nn.functional.linear(state, self.weight, self.bias) + x[:, : len(kept) + 1].sum(
                1
            )
            kept.append(state.tanh())
        return torch.stack(kept).square().mean()


def scripted(model, data, folder):
    path = folder / "model.onnx"
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            torch.jit.script(model),
            tuple(data.values()),
            path,
            input_names=list(data),
            output_names=["loss"],
            dynamic_axes={name: {0: "batch", 1: "length"} for name in data},
            dynamo=False,
            do_constant_folding=False,
        )
    return Subject(model, data, path)


@pytest.mark.parametrize("mesh", ["single", "fsdp"])
def test_a_loop_whose_turns_are_alike_is_a_scan(acc, mesh):
    torch.manual_seed(0)
    subject = scripted(Loop(), {"ids": torch.randint(11, (13, 5))}, acc.folder)
    assert "step.scan" in acc.run_compiler(subject.path, emit="import", dim="length=5")
    assert_matches_pytorch(acc, subject, dim="length=5", **MESHES[mesh])


def test_another_loop_is_unrolled(acc):
    torch.manual_seed(0)
    subject = scripted(Collecting(4, 4), {"x": torch.randn(13, 3, 4)}, acc.folder)
    assert_matches_pytorch(acc, subject, dim="length=3", devices=2)


def body(nodes, inputs, outputs):
    described = [
        [helper.make_empty_tensor_value_info(x) for x in side] for side in (inputs, outputs)
    ]
    return helper.make_graph(nodes, "body", *described)


def test_scan_along_any_axis_and_either_way(acc):
    graph = Graph()
    x, first = graph.input("x", 7, 3), graph.input("first", 3)
    turn = [
        helper.make_node("Tanh", ["total"], ["kept"]),
        helper.make_node("Add", ["kept", "entry"], ["next"]),
        helper.make_node("Sin", ["next"], ["shown"]),
    ]
    attributes = {"body": body(turn, ["total", "entry"], ["next", "shown"]), "num_scan_inputs": 1}
    graph.nodes.append(
        helper.make_node(
            "Scan",
            [first, x],
            ["last", "all"],
            scan_input_axes=[1],
            scan_input_directions=[1],
            scan_output_axes=[-1],
            **attributes,
        )
    )
    path = graph.save_outputs({"a": "last", "b": "all"}, acc.folder)
    data = {"x": np.random.default_rng(0).random((5, 7, 3), "f4"), "first": np.ones((5, 3), "f4")}
    program = acc.compile(path, inference=True, batch_size=5, devices=1)
    acc.run(program, "--data", acc.save(data), "--predict", "outputs.npz")

    plain = Graph()
    plain.inputs = graph.inputs
    plain.nodes = [helper.make_node("Scan", [first, x], ["last", "all"], **attributes)]
    reference = ReferenceEvaluator(str(plain.save_outputs({"a": "last", "b": "all"}, acc.folder)))
    last, stacked = reference.run(None, data | {"x": data["x"].swapaxes(0, 1)[::-1]})
    got = np.load(acc.folder / "outputs.npz")
    np.testing.assert_allclose(got["a"], last, rtol=1e-6)
    np.testing.assert_allclose(got["b"], np.moveaxis(stacked, 0, -1), atol=1e-6)


def test_a_condition_on_the_data_is_refused(acc):
    graph = Graph()
    x = graph.op("Mul", graph.input("x", 3), graph.weight("w", [1, 2, 3]))
    turn = [
        helper.make_node("Add", ["value", "value"], ["next"]),
        helper.make_node("ReduceMax", ["next"], ["largest"], keepdims=0),
        helper.make_node("Cast", ["largest"], ["goes_on"], to=TensorProto.BOOL),
    ]
    inner = body(turn, ["number", "condition", "value"], ["goes_on", "next"])
    last = graph.op("Loop", graph.constant(9), graph.constant(True, bool), x, body=inner)
    with fails(INPUT_ERROR, "Loop", "condition must not depend on the data"):
        acc.plan(graph.save(graph.mean(last), acc.folder))


def test_a_file_of_one_row_trains_at_any_batch(acc):
    torch.manual_seed(0)
    model = Formula(lambda m, x: m.lstm(x)[0][:, -1], lstm=nn.LSTM(3, 4, batch_first=True))
    data = {"a": torch.randn(13, 6, 3), "labels": torch.randint(4, (13,))}
    path = acc.folder / "model.pt2"
    torch.export.save(torch.export.export(model, (data["a"][:1].clone(),)), path)

    def loss(model, batch):
        return nn.functional.cross_entropy(model(batch["a"]), batch["labels"])

    assert_matches_pytorch(acc, Subject(model, data, path, loss), devices=2)


def random_writes(seed, length):
    """Each step reads, overwrites, shifts or pads a part of what the one before left."""
    choices = np.random.default_rng(seed).integers(0, 1 << 16, (length, 3)).tolist()

    def loss(m, x):
        h = m.layer(x)
        out = h.unsqueeze(1).repeat(1, 24, 1)
        for kind, first, second in choices:
            first, second = first % 24, second % 23 + 1
            h = (h + out[:, first]).tanh()
            if kind % 4 == 0:
                out = torch.cat([out[:, second:], out[:, :second]], 1)
            elif kind % 4 == 1:
                out = (out + nn.functional.pad(out[:, second:], (0, 0, 0, second))) / 2
            else:
                out = out.select_scatter(h, 1, first)
        return out.square().mean()

    torch.manual_seed(seed)
    return Formula(loss, layer=nn.Linear(4, 8))


@pytest.mark.parametrize("seed", range(2))
def test_no_graph_costs_more_than_about_its_size(acc, seed):
    data = {"a": torch.randn(13, 4, generator=torch.Generator().manual_seed(seed))}

    def lines_of_code(length):
        model, folder = random_writes(seed, length), acc.new_path("dump")
        subject = Subject(model, data, saved(acc, model, data, "export"))
        assert_matches_pytorch(acc, subject, devices=1, dump_passes=folder)
        return sum(path.read_text().count("\n") for path in folder.glob("kernels/*.mlir"))

    assert lines_of_code(48) < 2 * 4 * lines_of_code(12)
