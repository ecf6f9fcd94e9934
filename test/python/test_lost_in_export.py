"""What a file shows of training and evaluation is restored, and what its kind may hide is said."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from harness.parity import TOLERANCES, assert_matches_pytorch
from harness.pytorch_files import saved
from harness.subjects import Formula, Subject, export, export_by_tracing

LOSS = {"rel": TOLERANCES["no"].loss}


@pytest.mark.parametrize(
    ("how", "hidden"),
    [
        ("trace", "no_grad"),
        ("export", "if self.training"),
        ("onnx", "no_grad"),
        ("old onnx", "detach()"),
    ],
)
def test_every_compile_says_what_the_kind_of_file_may_hide(acc, how, hidden):
    model, data = (
        Formula(lambda m, x: m.layer(x).mean(), layer=nn.Linear(4, 4)),
        {"a": torch.ones(3, 4)},
    )
    exporter = {"onnx": export, "old onnx": export_by_tracing}.get(how)
    acc.plan(
        exporter(model, data, acc.folder).path if exporter else saved(acc, model, data, how),
        strict=True,
    )
    [warning] = [line for line in acc.said.splitlines() if "warning:" in line]
    assert hidden in warning
    assert "acc-launch keeps" in warning


@pytest.mark.parametrize("how", ["trace", "export", "onnx"])
def test_standard_layers_have_nothing_to_hide(acc, how):
    model, data = (
        nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 3)),
        {"x": torch.ones(3, 4)},
    )
    acc.plan(
        export(model, data, acc.folder, ["y"]).path
        if how == "onnx"
        else saved(acc, model, data, how)
    )
    assert "warning" not in acc.said


def test_a_trace_shows_the_decorator(acc):
    @torch.no_grad()
    def teacher(model, x):
        return model.layer(x * 2).tanh()

    torch.manual_seed(0)
    model = Formula(lambda m, x: F.mse_loss(m.layer(x), teacher(m, x)), layer=nn.Linear(4, 4))
    data = {"a": torch.randn(13, 4)}
    with torch.no_grad():
        path = torch.no_grad()(saved)(acc, model, data, "trace")
    assert_matches_pytorch(acc, Subject(model, data, path), devices=1)


def test_a_row_of_zeros_shows_padding_idx(acc):
    torch.manual_seed(0)
    table = nn.Embedding(7, 4, padding_idx=2)
    model = Formula(lambda m, ids: (m.table(ids) - 1).square().mean(), table=table)
    subject = export_by_tracing(model, {"a": torch.randint(7, (13, 5))}, acc.folder)
    assert not assert_matches_pytorch(acc, subject, devices=2).weights["table.weight"][2].any()


class TwoModes(nn.Module):
    def __init__(self):
        super().__init__()
        self.block = nn.TransformerEncoderLayer(4, 2, 8, dropout=0.0, batch_first=True)

    def forward(self, x):
        y = self.block(x).mean(1)
        return y * 2 if self.training else y + torch.tensor([0.0, 1, 2, 3])


class LossOrScores(nn.Linear):
    def forward(self, x):
        y = F.linear(x, self.weight, self.bias)
        return y.square().mean() if self.training else y


def evaluated(acc, model, data):
    x = data["x"]
    shape = "x=batch," + ",".join(map(str, x.shape[1:]))
    program = acc.compile(saved(acc, model, {}, "script"), input_shape=shape, batch_size=len(x))
    run = acc.launch(program, data, lr=0, eval_data=acc.save(data), predict="scores.npz")
    scores = np.load(acc.folder / "scores.npz")["output"]
    np.testing.assert_allclose(scores, model.eval()(x).detach(), atol=1e-5)
    return run.steps[0]["loss"], run.steps[1]["eval_loss"]


def test_a_script_evaluates_with_its_own_branches(acc):
    torch.manual_seed(0)
    model, x, labels = TwoModes(), torch.randn(6, 3, 4), torch.randint(4, (6,))
    wanted = [F.cross_entropy(model.train(mode)(x), labels).item() for mode in (True, False)]
    assert evaluated(acc, model, {"x": x, "labels": labels}) == pytest.approx(wanted, **LOSS)


def test_a_script_that_has_its_loss_in_training_alone(acc):
    torch.manual_seed(0)
    model, x = LossOrScores(4, 3), torch.randn(6, 4)
    wanted = [model(x).item()] * 2
    assert evaluated(acc, model, {"x": x}) == pytest.approx(wanted, **LOSS)


def test_batch_norm_in_a_mlir_model_evaluates_with_its_running_statistics(acc):
    torch.manual_seed(0)
    net = nn.Sequential(
        nn.Conv1d(2, 3, 2), nn.BatchNorm1d(3), nn.Flatten(), nn.Linear(6, 4), nn.BatchNorm1d(4)
    )
    data = {"x": torch.randn(13, 2, 3) + 2, "labels": torch.randint(4, (13,))}
    path = export_by_tracing(net, {"x": data["x"]}, acc.folder, "y").path
    text = acc.folder / "model.mlir"
    text.write_text(acc.run_compiler(path, emit="import", batch_size=8))
    weights = acc.save(net.state_dict())
    run = acc.launch(acc.compile(text, devices=2), data, weights=weights, eval_data=acc.save(data))
    net.load_state_dict(run.weights)
    wanted = F.cross_entropy(net.eval()(data["x"]), data["labels"]).item()
    assert run.steps[-1]["eval_loss"] == pytest.approx(wanted, **LOSS)


class Counting(nn.Linear):
    def __init__(self):
        super().__init__(4, 3)
        self.register_buffer("mean", torch.zeros(4), persistent=False)
        self.calls = torch.zeros(())

    def forward(self, x):
        self.mean.mul_(0.5).add_(x.mean(0))
        self.calls.add_(1)
        return F.linear(x - self.mean, self.weight, self.bias).square().mean() * self.calls


def test_a_tensor_outside_the_state_dictionary_keeps_its_changes(acc):
    torch.manual_seed(0)
    model, data = Counting(), {"x": torch.randn(13, 4) + 1}
    path = saved(acc, model, data, "export")
    program, original = (
        acc.compile(path, batch_size=13, devices=2),
        torch.export.load(path).module(),
    )
    first = acc.launch(program, data, lr=0, steps=2, checkpoint_every=2)
    run = acc.launch(program, data, lr=0, steps=4, out=first.out)
    wanted = [original(data["x"]).item() for _ in range(4)]
    assert [step["loss"] for step in run.steps] == pytest.approx(wanted, **LOSS)
    assert run.weights.keys() == model.state_dict().keys()
