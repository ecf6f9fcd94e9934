"""fp16 with its loss scale, fp8, and models that are stored in 16 bits."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

from harness.graphs import Graph, weighted_mean
from harness.parity import assert_matches_pytorch, launch_epoch
from harness.subjects import export, export_by_tracing
from harness.tools import INPUT_ERROR, RUN_ERROR, fails
from harness.zoo import Classify


@pytest.mark.gpu_parity
@pytest.mark.parametrize(
    ("model", "precision", "flags"),
    [
        ("gpt2", "fp16", {"strategy": "fsdp", "devices": 2}),
        ("bert", "fp16", {"mesh": "tp=2,pp=2", "optimizer": "adamw"}),
        ("llama", "fp8", {"strategy": "fsdp", "devices": 2, "recompute": "blocks"}),
        ("gpt2", "fp8", {"strategy": "tp", "devices": 2, "grad_accum": 2}),
    ],
    ids=str,
)
def test_model(acc, exported, model, precision, flags):
    assert_matches_pytorch(acc, exported(model), mixed_precision=precision, **flags)


class Residual(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.body = nn.Sequential(
            *normed_convolution(inputs, outputs, 3, stride),
            nn.ReLU(),
            *normed_convolution(outputs, outputs, 3, 1),
        )
        shortcut = normed_convolution(inputs, outputs, 1, stride) if stride > 1 else []
        self.shortcut, self.relu = nn.Sequential(*shortcut), nn.ReLU()

    def forward(self, x):
        return self.relu(self.body(x) + self.shortcut(x))


def normed_convolution(inputs, outputs, size, stride):
    norm = nn.BatchNorm2d(outputs)
    nn.init.normal_(norm.weight, 1, 0.1)
    nn.init.normal_(norm.bias, 0, 0.1)
    return [nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), norm]


def away_from_ties(net, images, margin):
    """Moves the images until no ReLU or maximum in `net` is within `margin` of another choice."""
    net, images, gaps = copy.deepcopy(net).double(), images.double().requires_grad_(), []

    def record(layer, inputs):
        if isinstance(layer, nn.ReLU):
            gaps.append(inputs[0].abs().flatten())
        elif isinstance(layer, nn.MaxPool2d):
            planes = inputs[0].flatten(0, 1).unsqueeze(1)
            windows = nn.functional.unfold(
                planes, layer.kernel_size, 1, layer.padding, layer.stride
            )
            first, second = windows.topk(2, dim=1).values.unbind(1)
            gaps.append((first - second)[first > 0])  # The ReLU before it stops the others.

    for layer in net.modules():
        layer.register_forward_pre_hook(record)
    for _ in range(1000):
        gaps.clear()
        net(images)
        distances = torch.cat(gaps)
        if distances.min() > margin:
            return images.detach().float()
        (slope,) = torch.autograd.grad((2 * margin - distances).relu().square().sum(), images)
        images.data -= 0.5 * slope
    raise AssertionError("the images are still near a tie")


def test_fp16_gradients_of_a_resnet_are_as_exact_as_autocasts(acc, tmp_path):
    """On random images, any rounding to fp16 flips a few ReLUs and maxima. That moves the gradient
    by percents, in autocast too, and would hide a fault. So these images leave nothing to flip."""
    torch.manual_seed(0)
    net = nn.Sequential(
        *normed_convolution(3, 8, 7, 2),
        nn.ReLU(),
        nn.MaxPool2d(3, 2, 1),
        Residual(8, 8, 1),
        Residual(8, 16, 2),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(16, 10),
    )
    model, scale = Classify(net), 1024
    images = away_from_ties(net, torch.randn(5, 3, 16, 16), margin=0.02)
    data = {"x": images, "labels": torch.randint(10, (5,))}

    def gradients(dtype, autocast):
        twin = copy.deepcopy(model).to(dtype)
        with torch.autocast("cpu", torch.float16, enabled=autocast):
            loss = twin(images.to(dtype), data["labels"])
        (loss * scale).backward()
        return {name: weight.grad / scale for name, weight in twin.named_parameters()}

    exact = gradients(torch.float64, autocast=False)

    def error(found):
        """Each tensor counts the same, however small its gradient."""
        each = [(found[name] - wanted).norm() / wanted.norm() for name, wanted in exact.items()]
        return torch.stack(each).square().mean().sqrt().item()

    # The batch is short, and uneven over the ranks. A long step keeps the gradient's digits.
    path, lr = export_by_tracing(model, data, tmp_path).path, 1024
    program = acc.compile(path, batch_size=8, devices=2, mixed_precision="fp16", optimizer="sgd")
    after = acc.launch(program, data, steps=1, lr=lr, loss_scale=scale).weights
    found = {name: (w.detach() - after[name]) / lr for name, w in model.named_parameters()}
    assert error(found) > 2e-5, "too exact to have been computed in fp16"
    # Both errors are draws of the same noise: over seeds, their ratio is from 0.8 to 1.05.
    assert error(found) <= 1.5 * error(gradients(torch.float32, autocast=True))


class TestLossScale:
    """The loss is the mean of x . w, in fp16, with a row on each of two ranks."""

    @pytest.fixture(scope="class")
    @staticmethod
    def program(new_acc):
        acc = new_acc()
        flags = {"strategy": "fsdp", "devices": 2, "mixed_precision": "fp16", "optimizer": "adam"}
        return acc.compile(weighted_mean([1, 1], acc.folder), batch_size=2, **flags)

    def train(self, acc, program, rows, **flags):
        data = {"x": np.array(rows, dtype=np.float32)}
        return acc.launch(program, data, no_shuffle=True, lr=0.25, warmup_steps=4, **flags)

    def test_an_overflow_on_one_rank_skips_the_step_on_all(self, acc, program):
        first, last = [[1, 2], [3, 4]], [[-8, 1], [2, 1]]
        run = self.train(acc, program, [*first, [1, 1], [1e6, 1], *last], loss_scale=8)
        assert run.column("skipped") == [False, True, False]
        assert run.column("loss_scale") == [8, 8, 4]
        assert run.column("grad_norm")[1] is None
        # The moments, the count of steps and the schedule are as if that batch had never been.
        clean = self.train(acc, program, [*first, *last], loss_scale=8)
        assert run.column("lr")[2] == clean.column("lr")[1]
        assert torch.equal(run.weights["w"], clean.weights["w"])

    def test_the_scale_falls_until_it_fits_and_grows_again(self, acc):
        """The loss is (x w)² / 2, so the product's gradient is the scale. fp16 ends at 65504."""
        graph = Graph()
        product = graph.op("MatMul", graph.input("x", 2), graph.weight("w", [[1], [0]]))
        half = graph.op("Mul", product, graph.constant(0.5, np.float32))
        path = graph.save(graph.mean(graph.op("Mul", product, half)), acc.folder)
        program = acc.compile(path, batch_size=1, devices=1, mixed_precision="fp16")
        data = {"x": np.ones((1, 2), np.float32)}
        run = acc.launch(program, data, steps=6, lr=0, loss_scale=2**17, loss_scale_window=2)
        assert run.column("loss_scale") == [2**17, 2**16, 2**15, 2**15, 2**16, 2**15]

    def test_data_that_always_overflows_stops_the_run(self, acc, program):
        with fails(RUN_ERROR, "overflows even at a loss scale"):
            self.train(acc, program, [[1e6, 1]] * 2, steps=100)

    def test_other_precisions_have_none(self, acc, mlp, mlp_program):
        with fails(INPUT_ERROR, "--loss-scale", "fp16"):
            acc.launch(mlp_program, mlp.data, loss_scale=8)


def test_fp8_scales_do_not_depend_on_the_mesh(acc, exported):
    subject = exported("llama")

    def first_step(**flags):
        program = acc.compile(
            subject.path, batch_size=8, mixed_precision="fp8", optimizer="sgd", **flags
        )
        return launch_epoch(acc, program, subject.data, steps=1).steps[0]

    alone, split = first_step(devices=1), first_step(strategy="fsdp", devices=3)
    assert split["loss"] == pytest.approx(alone["loss"], rel=2e-6)
    assert split["grad_norm"] == pytest.approx(alone["grad_norm"], rel=2e-4)


def test_fp8_needs_a_gpu_that_has_it(acc, exported):
    flags = {"target": "cuda", "mixed_precision": "fp8"}
    assert acc.plan(exported("llama").path, arch="sm_89", **flags)["fp8_products"] > 0
    with fails(INPUT_ERROR, "sm_89", "sm_80", "bf16"):
        acc.plan(exported("llama").path, arch="sm_80", **flags)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_only_trained_weights_get_a_master(acc, tmp_path, dtype):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 4)).to(dtype)
    data = {"x": torch.randn(8, 64).to(dtype), "labels": torch.randint(4, (8,))}
    subject = export(Classify(net), data, tmp_path)
    flags = {"freeze": r"net\.0", "batch_size": 8, "optimizer": "sgd"}
    assert acc.plan(subject.path, devices=1, **flags)["state_bytes"] == 65 * 64 * 2 + 65 * 4 * 8

    program = acc.compile(subject.path, strategy="fsdp", devices=2, **flags)
    weights = acc.launch(program, data | {"x": data["x"].float()}, lr=1e-3).weights
    assert weights["net.0.weight"].dtype == dtype
    assert torch.equal(weights["net.0.weight"], net[0].weight)
    wide = subject.model.float()
    wide(data["x"].float(), data["labels"]).backward()
    wanted = net[2].weight - 1e-3 * net[2].weight.grad
    torch.testing.assert_close(weights["net.2.weight"], wanted, rtol=0, atol=1e-7)
