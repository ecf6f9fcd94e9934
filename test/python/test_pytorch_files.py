"""TorchScript and torch.export files train as their modules do.

Each compilation starts PyTorch, which takes seconds, so each model here tests many things.
"""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from harness import aten_table, op_table
from harness.parity import TOLERANCES, assert_agrees, launch_epoch, train_in_pytorch
from harness.pytorch_files import AllOps, saved
from harness.subjects import Formula, Subject
from harness.tools import INPUT_ERROR, fails

ROWS = 5


def assert_trains_alike(acc, model, data, program):
    run = launch_epoch(acc, program, data, launcher=("-n", 3))
    losses, norms, state = train_in_pytorch(Subject(model, data, program), "sgd", 8)
    assert_agrees(run, model.state_dict(), losses, norms, state)
    trained = copy.deepcopy(model)
    trained.load_state_dict(run.weights, strict=True)
    for name, buffer in trained.named_buffers():
        if name in state:
            torch.testing.assert_close(buffer, state[name], msg=name)


@pytest.mark.parametrize("table", [op_table, aten_table], ids=["common", "aten"])
def test_gradients(acc, table):
    torch.manual_seed(0)
    model, data = AllOps(table.FAMILIES), {"x": torch.randn(ROWS, 4, 6)}
    path = saved(acc, model, data, "trace")
    # The batch is short, so each size must also be right at run time.
    program = acc.compile(path, batch_size=ROWS + 2, strategy="single", optimizer="sgd")
    rate = 1024  # So high that the weight's own rounding is lost in its update.
    run = acc.launch(program, data, steps=1, lr=rate)

    loss, trained = model(data["x"]), run.weights
    loss.backward()
    errors = {}
    for name, weight in model.weights.items():
        got = (weight - trained[f"weights.{name}"]) / rate
        errors[name] = ((got - weight.grad).norm() / weight.grad.norm()).item()
    tolerance = TOLERANCES["no"]
    assert {name: error for name, error in errors.items() if not error < tolerance.grad_norm} == {}
    assert run.column("loss") == pytest.approx([loss.item()], rel=tolerance.loss)


class Tagger(nn.Module):
    """Has all that a file could lose."""

    def __init__(self, inner_no_grad):
        super().__init__()
        self.inner_no_grad = inner_no_grad
        self.embed = nn.Embedding(11, 6, padding_idx=0)
        self.norm = nn.BatchNorm1d(6)
        self.gru = nn.GRU(6, 3, batch_first=True, bidirectional=True)
        self.cell = nn.LSTMCell(6, 6)
        self.frozen = nn.Linear(6, 6).requires_grad_(False)
        self.unused = nn.Linear(2, 2)
        self.head = nn.Linear(6, 11)
        self.head.weight = self.embed.weight
        self.register_buffer("center", torch.zeros(6))

    def forward(self, tokens, labels):
        x = self.norm(self.embed(tokens).transpose(1, 2)).transpose(1, 2)
        x = self.frozen(self.gru(x)[0]) + x.detach().square()
        if self.inner_no_grad:
            with torch.no_grad():
                scale = x.abs().mean()
            x = x * scale
        self.center.mul_(0.5).add_(x.detach().mean((0, 1)))
        x = x - self.center
        state = self.cell(x[:, 0])
        for step in range(1, x.size(1)):
            state = self.cell(x[:, step], state)
        if x.size(1) > 2:
            return F.cross_entropy(self.head(state[0]), labels)
        return state[1].mean()


@pytest.fixture
def tagged():
    torch.manual_seed(0)
    return {"tokens": torch.randint(11, (21, 4)), "labels": torch.randint(11, (21,))}


@pytest.mark.parametrize("how", ["export", "trace", "script"])
def test_nothing_is_lost(acc, tagged, how):
    model = Tagger(inner_no_grad=how != "trace")  # A trace does not record it.
    shapes = ["--input-shape=tokens=batch,4:int64", "--input-shape=labels=batch:int64"]
    scratch, program = acc.new_path("scratch"), acc.new_path("train")
    scratch.mkdir()
    acc.environment["TMPDIR"] = str(scratch)
    acc.run_compiler(
        saved(acc, model, tagged, how),
        *(shapes if how == "script" else []),
        output=program,
        batch_size=8,
        strategy="fsdp",
        optimizer="sgd",
        strict=True,
    )
    assert list(scratch.glob("acc-*")) == []
    # Three ranks need another specialisation, which must not need Python.
    acc.environment["ACC_PYTHON"] = "/nonexistent"
    assert_trains_alike(acc, model, tagged, program)


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 1

    @staticmethod
    def backward(ctx, gradient):
        return 2 * gradient


class Lossy(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 4), nn.Dropout())

    def forward(self, x):
        return Doubled.apply(self.layers(x)).mean()


def test_lost_training_semantics_are_named(acc):
    path = saved(acc, Lossy().eval(), {"x": torch.randn(3, 4)}, "export")
    with fails(INPUT_ERROR, "Doubled is a custom autograd.Function", "evaluation mode", "layers.1"):
        acc.plan(path, strict=True)


def test_unsupported_ops_are_listed_together(acc):
    model = Formula(lambda m, x: m.layer(x).lgamma().digamma().mean(), layer=nn.Linear(4, 4))
    with fails(INPUT_ERROR, "aten.lgamma, at lgamma", "aten.digamma, at digamma"):
        acc.plan(saved(acc, model, {"a": torch.randn(3, 4)}, "trace"))


def test_a_branch_on_data_is_refused(acc):
    class Gated(nn.Linear):
        def forward(self, x):
            return self.weight.sum() if bool(x.sum() > 0) else x.sum()

    with fails(INPUT_ERROR, "the condition", "shapes and constants"):
        acc.plan(saved(acc, Gated(4, 4), {}, "script"), input_shape="x=batch,4")


def test_a_script_without_shapes_gets_a_guess(acc):
    class Classifier(nn.Module):
        def __init__(self):
            super().__init__()
            self.net = nn.Sequential(nn.Conv2d(1, 2, 5, 4), nn.Flatten(), nn.Linear(2 * 6 * 6, 3))

        def forward(self, x, labels):
            return F.cross_entropy(self.net(x), labels)

    with fails(INPUT_ERROR, "--input-shape x=batch,1,28,28:float32", "labels=batch:int64"):
        acc.plan(saved(acc, Classifier(), {}, "script"), strict=True)


def test_a_list_of_integers_stays_one(acc):
    class Picking(nn.Linear):
        def forward(self, x):
            y = F.linear(x, self.weight, self.bias).index_select(
                1, torch.tensor([x.size(1) - 1, 0])
            )
            return (y * (torch.tensor([16777217, 2]) % 4)).square().mean()

    torch.manual_seed(0)
    model, x = Picking(4, 4), torch.randn(8, 4)
    program = acc.compile(saved(acc, model, {}, "script"), input_shape="x=batch,4", batch_size=8)
    wanted = pytest.approx([model(x).item()], rel=TOLERANCES["no"].loss)
    assert acc.launch(program, {"x": x}).column("loss") == wanted


def test_a_file_of_weights_is_refused(acc):
    path = acc.new_path("weights", ".pt")
    torch.save(nn.Linear(2, 2).state_dict(), path)
    with fails(INPUT_ERROR, path, "no graph", "torch.export.save"):
        acc.plan(path)


def test_a_missing_python_is_named(acc):
    path = acc.new_path("model", ".pt2")
    path.write_bytes(b"unread")
    acc.environment["ACC_PYTHON"] = "/nonexistent"
    with fails(INPUT_ERROR, "/nonexistent", "ACC_PYTHON"):
        acc.plan(path)


def test_evaluation_has_no_dropout_and_uses_running_statistics(acc):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(6, 4), nn.BatchNorm1d(4), nn.Dropout(0.5), nn.Linear(4, 3))
    x, labels = torch.randn(13, 6), torch.randint(3, (13,))
    program = acc.compile(saved(acc, model, {"input": x}, "export"), batch_size=8, devices=3)
    data = acc.save({"input": x, "labels": labels})
    run = acc.launch(program, data, eval_data=data)

    model.load_state_dict(run.weights)
    wanted = F.cross_entropy(model.eval()(x), labels).item()
    assert run.steps[-1]["eval_loss"] == pytest.approx(wanted, rel=TOLERANCES["no"].loss)
