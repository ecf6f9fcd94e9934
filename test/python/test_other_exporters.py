"""ONNX files with the habits of exporters other than PyTorch's own."""

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from harness.graphs import Graph
from harness.parity import TOLERANCES, assert_matches_pytorch
from harness.subjects import Subject

RNG = np.random.default_rng(0)


def test_weights_in_constant_nodes_train_and_settings_do_not(acc):
    graph = Graph()
    weight, bias = (graph.constant(RNG.standard_normal(s), "f4") for s in ((4, 3), (1, 3)))
    centered = graph.op("Sub", graph.input("x", 4), graph.constant([1, 2, 3, 4], "f4"))
    scores = graph.op("Add", graph.op("MatMul", centered, weight), graph.op("Identity", bias))
    shifted = graph.op("Add", graph.op("Tanh", scores), graph.constant([3], "f4"))
    program = acc.compile(graph.save(graph.mean(shifted), acc.folder))
    assert f"'{weight}', '{bias}' are trained" in acc.said
    run = acc.launch(program, {"x": RNG.standard_normal((8, 4), "f4")})
    assert run.weights.keys() == {weight, bias}
    written = onnx.load(run.out / "model.onnx")
    onnx.checker.check_model(written)
    assert {tensor.name for tensor in written.graph.initializer} == {weight, bias}


def test_sizes_that_are_all_called_unknown_may_differ(acc):
    graph = Graph()
    scaled = graph.op("Mul", graph.input("x", "?", "?", 2), graph.weight("w", [1, 2]))
    x = RNG.standard_normal((4, 3, 5, 2), "f4")
    run = acc.launch(acc.compile(graph.save(graph.mean(scaled), acc.folder)), {"x": x})
    assert run.column("loss") == pytest.approx([(x * [1, 2]).mean()], rel=TOLERANCES["no"].loss)


class Decoder(nn.Module):
    """With the inputs and outputs that Optimum gives one for generation."""

    def __init__(self):
        super().__init__()
        self.tokens, self.places = nn.Embedding(11, 8), nn.Embedding(16, 8)
        self.project, self.head = nn.Linear(8, 24), nn.Linear(8, 11)

    def forward(self, ids, mask, positions, past_key, past_value):
        packed = self.project(self.tokens(ids) + self.places(positions))
        q, k, v = packed.view(ids.size(0), -1, 6, 4).transpose(1, 2).chunk(3, 1)
        k, v = torch.cat([past_key, k], 2), torch.cat([past_value, v], 2)
        is_seen = torch.arange(k.size(2)) <= torch.arange(q.size(2))[:, None] + past_key.size(2)
        scores = (q @ k.transpose(2, 3)).masked_fill(~(is_seen & (mask[:, None, None] > 0)), -1e9)
        return self.head((scores.softmax(-1) @ v).transpose(1, 2).flatten(2)), k, v


@pytest.mark.filterwarnings("ignore")
def test_a_decoder_trains_with_an_empty_past(acc):
    torch.manual_seed(0)
    model, ids, path = Decoder(), torch.randint(11, (13, 6)), acc.folder / "model.onnx"
    pasts = ["past_key_values.0.key", "past_key_values.0.value"]
    axes = {name: {0: "batch_size", 1: "sequence_length"} for name in ("input_ids", "position_ids")}
    axes["attention_mask"] = {0: "batch_size", 1: "past_sequence_length + 1"}
    torch.onnx.export(
        model,
        (ids[:2], torch.ones(2, 9).long(), ids[:2].clone(), *torch.randn(2, 2, 2, 3, 4)),
        path,
        input_names=["input_ids", "attention_mask", "position_ids", *pasts],
        output_names=["logits", "present.0.key", "present.0.value"],
        dynamic_axes=axes | {name: {0: "batch_size", 2: "past_sequence_length"} for name in pasts},
        dynamo=False,
        do_constant_folding=False,
    )

    def loss(model, batch):
        ids, mask = batch.values()
        empty = torch.zeros(len(ids), 2, 0, 4)
        logits = model(ids, mask, torch.arange(6), empty, empty)[0]
        return F.cross_entropy(logits[:, :-1].mT, ids[:, 1:])

    subject = Subject(model, {"input_ids": ids, "attention_mask": torch.ones_like(ids)}, path, loss)
    run = assert_matches_pytorch(acc, subject, loss="causal-lm", strategy="fsdp", devices=2)
    assert len(onnx.load(run.out / "model.onnx").graph.input) == 5
    sizes = ["past_sequence_length=3", "sequence_length=6", "past_sequence_length + 1=9"]
    acc.compile(run.out / "model.onnx", inference=True, dim=sizes)
    assert "past_sequence_length=3" in acc.said


def test_the_one_of_an_activation_is_not_trained(acc):
    graph = Graph()
    product = graph.op("MatMul", graph.input("x", 3), graph.weight("w", np.ones((3, 1))))
    shifted = graph.op("Add", product, graph.weight("bias", [0.5]))
    loss = graph.mean(graph.op("Add", graph.op("Tanh", shifted), graph.weight("folded", [[1]])))
    assert acc.plan(graph.save(loss, acc.folder))["trained_parameters"] == 4
