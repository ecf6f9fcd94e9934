"""What exporters do to a model is repaired or reported, and a fixed batch can be changed."""

import copy

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from onnx.reference import ReferenceEvaluator
from torch import nn

from harness.exporters import SETTINGS, export_fixed, warnings_about
from harness.graphs import Graph
from harness.parity import assert_matches_pytorch
from harness.subjects import Formula
from harness.tools import INPUT_ERROR, fails

ROWS, LENGTH, WIDTH, WORDS = 13, 4, 8, 11


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def tokens():
    return {name: torch.randint(WORDS, (ROWS, LENGTH)) for name in ("ids", "labels")}


def vectors():
    return {"x": torch.randn(ROWS, LENGTH, WIDTH)}


class Fresh(nn.Module):
    """As initialised: equal norms, zero biases, and a scale that equals a number in the code."""

    def __init__(self, tied=False):
        super().__init__()
        self.embed = nn.Embedding(WORDS, WIDTH)
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH) for _ in range(2))
        self.square, self.flat = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.head = nn.Linear(WIDTH, WORDS, bias=False)
        self.scale = nn.Parameter(torch.tensor(0.5))
        nn.init.zeros_(self.square.bias)
        nn.init.zeros_(self.flat.bias)
        if tied:
            self.head.weight = self.embed.weight

    def forward(self, ids, labels):
        x = self.square(self.norms[0](self.embed(ids))).tanh() * 0.5
        x = self.flat(x.flatten(0, 1)).view_as(x) * self.scale
        return F.cross_entropy(self.head(self.norms[1](x + 1)).flatten(0, 1), labels.flatten())


@pytest.mark.parametrize("exporter", SETTINGS)
def test_trains_as_the_original_and_loads_back(acc, exporter):
    subject = export_fixed(Fresh(tied=exporter != "old-default"), tokens(), acc.folder, exporter)
    run = assert_matches_pytorch(acc, subject, strategy="fsdp", devices=2)
    trained = copy.deepcopy(subject.model)
    trained.load_state_dict(run.weights, strict=True)

    onnx.checker.check_model(run.out / "model.onnx")
    batch = {name: column[:8] for name, column in subject.data.items()}
    evaluator = ReferenceEvaluator(onnx.load(run.out / "model.onnx"))
    (loss,) = evaluator.run(["loss"], {name: column.numpy() for name, column in batch.items()})
    assert loss == pytest.approx(trained(**batch).item(), rel=2e-5)


def test_undone_tie_is_reported(acc):
    path = export_fixed(Fresh(tied=True), tokens(), acc.folder, "old-default").path
    assert "'head.weight' looks equal to 'embed.weight'" in warnings_about(acc, path)
    with fails(INPUT_ERROR, "head.weight", "--strict"):
        acc.plan(path, strict=True)


def test_folded_constants_stay_and_folded_parameters_train(acc):
    def function(m, x):
        x = x * torch.linspace(1, 2, WIDTH).cos() + m.positions(torch.arange(LENGTH) // 2)
        x = torch.cat([m.token.expand(len(x), -1, -1), x], 1)
        return m.norm(x.transpose(1, 2)).tanh().square().mean()

    model = Formula(
        function,
        positions=nn.Embedding(WORDS, WIDTH),
        token=torch.randn(1, 1, WIDTH),
        norm=nn.GroupNorm(2, WIDTH),
    )
    subject = export_fixed(model, vectors(), acc.folder, "default", rows=3)
    assert "folded 'positions.weight'" in warnings_about(acc, subject.path)
    program = acc.compile(subject.path, optimizer="sgd", batch_size=ROWS)
    run = acc.launch(program, subject.data, lr=1)

    model(subject.data["x"]).backward()
    norm = torch.nn.utils.get_total_norm([p.grad for p in model.parameters()])
    assert run.column("grad_norm") == pytest.approx([norm.item()], rel=2e-4)
    for name in ("token", "norm.weight", "norm.bias"):
        parameter = model.get_parameter(name)
        torch.testing.assert_close(run.weights[name], parameter - parameter.grad)


@pytest.mark.parametrize("exporter", ["default", "unoptimised"])
def test_detach_survives(acc, exporter):
    def function(m, x):
        y = m.layer(x)
        return (y * y.detach()).mean() + F.mse_loss(y.tanh(), y.sin().detach())

    model = Formula(function, layer=nn.Linear(WIDTH, WIDTH))
    assert_matches_pytorch(acc, export_fixed(model, vectors(), acc.folder, exporter))


@pytest.mark.parametrize("exporter", ["default", "old-default"])
def test_folded_batch_norm_is_reported(acc, exporter):
    net = nn.Sequential(nn.Conv1d(LENGTH, 3, 3), nn.BatchNorm1d(3))
    model = Formula(lambda m, x: m.net(x).square().mean(), net=net).eval()
    said = warnings_about(acc, export_fixed(model, vectors(), acc.folder, exporter).path)
    assert "BatchNorm" in said
    assert "'net." in said
    assert "TrainingMode.TRAINING" in said


def test_settings_of_other_producers_are_not_trained(acc):
    graph = Graph()
    mask = graph.weight("mask", np.triu(np.full((3, 3), -1e9), 1))
    x = graph.op("MatMul", graph.input("x", 3, 3), graph.weight("w", np.eye(3)))
    x = graph.op("Mul", graph.op("Div", x, graph.weight("std", [1, 2, 3])), graph.weight("k", [2]))
    x = graph.op("Softmax", graph.op("Add", x, mask))
    path = graph.save(graph.mean(graph.op("Mul", x, x)), acc.folder)
    run = acc.launch(acc.compile(path), "synthetic", steps=1)
    assert run.weights.keys() == {"w"}


def test_modules_as_functions(acc):
    settings = {"export_modules_as_functions": {nn.Linear, nn.LayerNorm}, "opset_version": 17}
    subject = export_fixed(Fresh(), tokens(), acc.folder, "old-training", **settings)
    assert onnx.load(subject.path).functions
    assert_matches_pytorch(acc, subject)


class Tangled(nn.Module):
    """Merges the batch with other dimensions, sizes tensors after it, and indexes along it."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(WORDS, WIDTH)
        self.attention = nn.MultiheadAttention(WIDTH, 2)
        self.token = nn.Parameter(torch.randn(1, 1, WIDTH))
        self.head = nn.Linear(WIDTH, WORDS)

    def forward(self, ids, labels):
        rows = len(ids)
        x = torch.cat([self.token.expand(rows, -1, -1), self.embed(ids)], 1).transpose(0, 1)
        x = self.attention(x, x, x, need_weights=False)[0].transpose(0, 1)
        picked = x[torch.arange(rows), labels[:, 0] % LENGTH]
        x = x[:, 1:] + picked[:, None] * torch.ones(rows, LENGTH, 1)
        return F.cross_entropy(self.head(x).reshape(rows * LENGTH, WORDS), labels.flatten())


@pytest.mark.parametrize("exporter", ["default", "old-training"])
@pytest.mark.parametrize("rows", [1, LENGTH])
def test_fixed_batch_trains_at_another(acc, exporter, rows):
    subject = export_fixed(Tangled(), tokens(), acc.folder, exporter, rows)
    assert_matches_pytorch(acc, subject, batch_size=5, strategy="fsdp", devices=2)


def contrastive(m, x):
    y = m.layer(x)
    return F.cross_entropy(y[:, 0] @ y[:, 1].T, torch.arange(len(x)))


def test_contrastive_loss_follows_the_batch_twice(acc):
    model = Formula(contrastive, layer=nn.Linear(WIDTH, WIDTH))
    subject = export_fixed(model, vectors(), acc.folder, "old-training", rows=3)
    assert_matches_pytorch(acc, subject, batch_size=5)


@pytest.mark.parametrize(
    ("function", "rows", "causes"),
    [
        (contrastive, 1, ["/MatMul", "one row cannot show"]),
        (lambda m, x: m.layer(x)[1:3].mean(), 4, ["/Slice", "some rows"]),
    ],
    ids=["ambiguous", "impossible"],
)
def test_batch_that_cannot_change_is_refused_by_node(acc, function, rows, causes):
    model = Formula(function, layer=nn.Linear(WIDTH, WIDTH))
    path = export_fixed(model, vectors(), acc.folder, "old-training", rows).path
    with fails(INPUT_ERROR, *causes, "changed to 5", f"--batch-size {rows}"):
        acc.plan(path, batch_size=5)


def test_division_by_the_old_batch_size_is_reported(acc):
    model = Formula(lambda m, x: m.layer(x).sum() / len(x), layer=nn.Linear(WIDTH, WIDTH))
    path = export_fixed(model, vectors(), acc.folder, "old-training", rows=3).path
    assert "divided by the constant 3" in warnings_about(acc, path, batch_size=5)
