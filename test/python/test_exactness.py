"""A model file computes what it says: in its own types, and for the rare values too."""

import itertools
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator
from torch import nn

from harness import aten_table, op_table
from harness.graphs import Graph
from harness.parity import launch_epoch, train_in_pytorch
from harness.pytorch_files import AllOps, saved
from harness.subjects import Formula, Subject, export_by_tracing

SPECIAL = [0.0, 1.0, 0.5, 2.0, 3.0, 10.0, 0.1, 0.3, 1e-40, 1e-20, 1e30, 3e38, math.inf, math.nan]
UNARY = "exp expm1 log log1p tanh atan erf erfc sin cos sqrt rsqrt"
BINARY = {
    "fmod": torch.fmod,
    "remainder": torch.remainder,
    "floor_divide": torch.floor_divide,
    "pow": torch.pow,
}


class Table(nn.Module):
    """An output for each formula."""

    def __init__(self, formulas):
        super().__init__()
        self.formulas = formulas

    def forward(self, x, y):
        return {name: formula(x, y) for name, formula in self.formulas.items()}


def predicted(acc, path, data):
    program = acc.compile(path, inference=True, batch_size=len(data["x"]))
    acc.run(program, "--data", acc.save(data), "--predict", "outputs.npz")
    return np.load(acc.folder / "outputs.npz")


def differences(acc, formulas, x, y, rtol, atol=None):
    """The first operands for which each formula is not PyTorch's."""
    model, data, found = Table(formulas), {"x": x, "y": y}, {}
    got = predicted(acc, saved(acc, model, data, "export"), data)
    for name, wanted in model(x, y).items():
        own = torch.from_numpy(got[name]).double()
        least = (atol or {}).get(name, torch.finfo(x.dtype).tiny if x.is_floating_point() else 0)
        wrong = ~torch.isclose(own, wanted.double(), rtol, least, equal_nan=True)
        if rows := wrong.reshape(len(x), -1).any(1).nonzero().flatten().tolist():
            found[name] = [column[rows[0]].tolist() for column in (x, y, own, wanted)]
    return found


def operands(dtype):
    """Every pair of special values, and then numbers of every size."""
    torch.manual_seed(0)
    signed = [sign * value for value in SPECIAL for sign in (1, -1)]
    pairs = torch.tensor(list(itertools.product(signed, signed)), dtype=dtype)
    exponents = (torch.rand(1000, 2, dtype=dtype) * 2 - 1) * math.log2(torch.finfo(dtype).max)
    spread = exponents.exp2() * torch.randn(1000, 2).sign()
    return torch.cat([pairs, spread, torch.randn(1000, 2, dtype=dtype) * 8]).T.contiguous()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("machine", ["acc", "emulated"])
def test_functions_hold_for_every_size(request, machine, dtype):
    x, y = operands(dtype)
    formulas = {name: lambda x, y, name=name: getattr(torch, name)(x) for name in UNARY.split()}
    acc, unit = request.getfixturevalue(machine), torch.finfo(dtype).eps
    # A power's error grows with its logarithm.
    assert differences(acc, formulas, x, y, 8 * unit, {"sin": 4 * unit, "cos": 4 * unit}) == {}
    assert differences(acc, {"pow": torch.pow}, x, y, unit if unit > 1e-9 else 2000 * unit) == {}

    got = predicted(acc, saved(acc, Table(BINARY), {"x": x, "y": y}, "export"), {"x": x, "y": y})
    with np.errstate(all="ignore"):  # PyTorch's vectors overflow where NumPy is exact.
        for name in ("fmod", "remainder", "floor_divide"):
            np.testing.assert_array_equal(got[name], getattr(np, name)(x.numpy(), y.numpy()), name)
    small = (x == x.round()) & (y == y.round()) & (x.abs() <= 10) & (y >= 0) & (y <= 10)
    np.testing.assert_array_equal(got["pow"][small], x[small] ** y[small])


def test_nan_is_the_extreme(acc):
    torch.manual_seed(0)
    x = torch.randn(40, 6)
    x[torch.arange(30), torch.arange(30) % 6] = math.nan
    formulas = {
        "max": lambda x, y: x.max(1).values,
        "min": lambda x, y: x.min(1).values,
        "amax": lambda x, y: x.amax(1),
        "argmax": lambda x, y: x.argmax(1),
        "argmin": lambda x, y: x.argmin(1),
        "topk": lambda x, y: x.topk(2).values,
        "smallest": lambda x, y: x.topk(2, largest=False).indices,
        "sort": lambda x, y: x.sort().values,
        "descending": lambda x, y: x.argsort(descending=True),
        "maximum": torch.maximum,
        "clamp": lambda x, y: x.clamp(-1, 1),
        "bounds": lambda x, y: y.clamp(min=x),
        "pool": lambda x, y: F.max_pool1d(x[:, None], 2),
        "relu": lambda x, y: x.relu(),
        "softshrink": lambda x, y: F.softshrink(x),
        "hardshrink": lambda x, y: F.hardshrink(x),
        "hardtanh": lambda x, y: F.hardtanh(x),
        "leaky": lambda x, y: F.leaky_relu(x, 0.5),
        "threshold": lambda x, y: F.threshold(x, 0.1, 2),
        "adaptive": lambda x, y: F.adaptive_max_pool1d(x[:, None], 4),
        "norm": lambda x, y: x.norm(math.inf, 1),
        "bucket": lambda x, y: torch.bucketize(x, torch.tensor([0.0, 1])),
    }
    assert differences(acc, formulas, x, torch.randn(40, 6), 0) == {}


def test_casts_round_and_integers_wrap(acc):
    def in_place(x, y):
        return x.to(torch.uint8).add_(y * 100)

    torch.manual_seed(0)
    x, y = torch.randn(64, 3) * 300, torch.randint(-(2**20), 2**20, (64, 3))
    formulas = {
        "half": lambda x, y: x - x.half().float(),
        "overflow": lambda x, y: (x * 300).half(),
        "bfloat16": lambda x, y: x - x.bfloat16(),
        "like": lambda x, y: x.type_as(y.bfloat16() * 2),
        "copy": lambda x, y: torch.zeros_like(x, dtype=torch.half).copy_(x),
        "filled": lambda x, y: torch.full_like(x.half(), 0.1),
        "whole": lambda x, y: y.bfloat16(),
        "double": lambda x, y: (x.double() + 1e9 - 1e9).float(),
        "wide": lambda x, y: (y * 2**30 + 1).double().long(),
        "scalar": lambda x, y: x + (x.sum().double() * 0 + 1e9) - 1e9,
        "range": lambda x, y: x + torch.arange(0, 0.3, 0.1),
        "int8": lambda x, y: y.to(torch.int8) * 3 + 100,
        "uint8": lambda x, y: (y.to(torch.uint8) - 200) // 3,
        "inverted": lambda x, y: ~y.to(torch.uint8),
        "int16": lambda x, y: y.short().square().abs(),
        "int32": lambda x, y: y.int() * 100003,
        "mixed": lambda x, y: y.to(torch.uint8) * y.to(torch.int8) * 7,
        "moved": lambda x, y: torch.cat([y.byte(), y.byte()], 1)[:, 1::2].flip(1) + 99,
        "chosen": lambda x, y: torch.where(x > 0, y.byte(), 7) * 9,
        "summed": lambda x, y: y.byte().sum(1) * 9,
        "of_float": lambda x, y: x.abs().long().byte().float(),
        "in_place": lambda x, y: in_place(y, y),
    }
    assert differences(acc, formulas, x, y, 0) == {}


def test_onnx_types_round_and_wrap(acc):
    graph, outputs = Graph(), {}
    x, y = graph.input("x", 3), graph.input("y", 3, dtype=np.int64)
    for name in ("INT8", "UINT8", "INT16", "UINT16", "UINT32", "UINT64"):
        code = getattr(TensorProto, name)
        narrow = graph.op("Cast", y, to=code)
        three = graph.constant(3, helper.tensor_dtype_to_np_dtype(code))
        square = graph.op("Mul", graph.op("Transpose", graph.op("Transpose", narrow)), narrow)
        outputs[f"{name}_third"] = graph.op("Div", graph.op("Sub", square, narrow), three)
        outputs[f"{name}_less"] = graph.op("Less", graph.op("Max", narrow, three), square)
        outputs[f"{name}_real"] = graph.op("Cast", narrow, to=TensorProto.DOUBLE)
    half = graph.op("Cast", x, to=TensorProto.FLOAT16)
    outputs["half"] = half
    outputs["like"] = graph.op("CastLike", graph.op("Neg", x), graph.op("Abs", half))
    path = graph.save_outputs(outputs, acc.folder)

    rng = np.random.default_rng(0)
    data = {"x": rng.standard_normal((8, 3), "f4"), "y": rng.integers(-(2**40), 2**40, (8, 3))}
    got = predicted(acc, path, data)
    for name, wanted in zip(outputs, ReferenceEvaluator(str(path)).run(None, data), strict=True):
        np.testing.assert_array_equal(got[name], wanted.astype(got[name].dtype), name)


@pytest.mark.parametrize("table", [op_table, aten_table], ids=["common", "aten"])
def test_every_gradient_in_float64(acc, table):
    torch.set_default_dtype(torch.float64)
    try:
        torch.manual_seed(0)
        model, data = AllOps(table.FAMILIES, torch.square), {"x": torch.randn(5, 4, 6)}
        program = acc.compile(
            saved(acc, model, data, "trace"), batch_size=5, devices=1, optimizer="sgd"
        )
        model(data["x"]).backward()
    finally:
        torch.set_default_dtype(torch.float32)
    trained = acc.launch(program, data, steps=1, lr=1).weights
    errors = {
        name: (
            (weight - trained[f"weights.{name}"] - weight.grad).norm() / weight.grad.norm()
        ).item()
        for name, weight in model.weights.items()
    }
    errors.pop("activation_hardsigmoid", None)  # PyTorch's own gradient has 1/6 as a float32.
    assert {name: error for name, error in errors.items() if not error < 1e-10} == {}


@pytest.mark.parametrize("machine", ["acc", "emulated"])
def test_a_float64_model_trains_in_float64_on_a_mesh(request, machine):
    acc = request.getfixturevalue(machine)
    torch.manual_seed(0)
    net = nn.Sequential(nn.Conv1d(2, 3, 2), nn.Tanh(), nn.Flatten(), nn.Linear(12, 5))
    model = Formula(lambda m, x, labels: F.cross_entropy(m.net(x), labels), net=net).double()
    data = {"a": torch.randn(19, 2, 5, dtype=torch.float64), "b": torch.randint(5, (19,))}
    subject = export_by_tracing(model, data, acc.folder)
    flags = {"strategy": "fsdp", "devices": 2, "grad_accum": 2, "mixed_precision": "bf16"}
    program = acc.compile(subject.path, batch_size=8, optimizer="adamw", **flags)
    got = launch_epoch(acc, program, data, "adamw").weights
    wanted = train_in_pytorch(Subject(model, data, program), "adamw", 8)[2]
    torch.testing.assert_close(got, dict(wanted), rtol=0, atol=1e-14)


def test_a_cast_inside_attention_leaves_it_fused(acc):
    def attend(model, x):
        q = model.project(x)
        return ((q @ q.mT).float().softmax(-1).to(x.dtype) @ q).float().mean()

    model = Formula(attend, project=nn.Linear(8, 8)).bfloat16()
    path = saved(acc, model, {"a": torch.randn(3, 2, 4, 8).bfloat16()}, "trace")
    assert "step.attention" in acc.run_compiler(path, emit="simplify", target="cpu")


def test_edges_of_rarer_functions(acc):
    formulas = {
        "atanh": lambda x, y: (-1 + x.abs().clamp(1e-7, 1)).atanh(),
        "atan2": lambda x, y: torch.atan2(x.abs() + 1, y.abs() + 1),
        "half": lambda x, y: x.half() == 0.1,
    }
    assert differences(acc, formulas, *operands(torch.float32), rtol=1e-5) == {}
