"""acc.enable() in the test's own process, and something to train under it."""

import re

import accelerate
import torch
from torch import nn
from torch.nn import functional as F

import acc as package
from acc.script import settings
from acc.script.session import SESSION
from acc.script.settings import Settings
from harness.tools import BIN


def enabling(acc, monkeypatch):
    """The body of the fixture `enable`."""
    for name, value in acc.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("PATH", str(BIN), prepend=":")
    monkeypatch.setattr(Settings, "only", sharing_the_gpu(Settings.only))
    monkeypatch.setattr(SESSION, "topics_told", set())
    torch.manual_seed(0)
    yield lambda *args, **options: package.enable(*args, target=acc.target, **options)
    package.disable()
    accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)


def sharing_the_gpu(only):
    return lambda self, *names: only(self.plus(["--share-gpu"]), *names)


def splits_of(resident):
    """Each as (axis, dimension, tile)."""
    found = re.findall(r'split<"(\w+)", dim (\d+), tile (\d+)>', resident.slot.layout)
    return tuple((axis, int(dim), int(tile)) for axis, dim, tile in found)


class Trainee:
    def __init__(self, *more_layers):
        self.model = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), *more_layers, nn.Linear(6, 5))
        self.optimizer = torch.optim.AdamW(self.model.parameters(), 0.1)
        self.x, self.labels = torch.randn(8, 4), torch.randint(5, (8,))

    def loss(self):
        self.scores = self.model(self.x)
        return F.cross_entropy(self.scores, self.labels)

    def step(self, weight=1.0, reads_early=False):
        loss = self.loss() * weight
        assert not reads_early or loss.isfinite()
        loss.backward()
        nn.utils.clip_grad_norm_(self.model.parameters(), 0.5)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.item()


def as_numbers(value):
    """Tensors become what is left of them once acc is disabled."""
    if isinstance(value, torch.Tensor):
        dense = value.to_dense() if value.is_sparse else value
        elements = torch.tensor(dense.tolist(), dtype=torch.complex128).view(value.shape)
        return [str(value.dtype), value.is_sparse, elements]
    if isinstance(value, list | tuple):
        return [as_numbers(part) for part in value]
    return value


def assert_same(got, wanted, tolerance=1e-4, place=()):
    if isinstance(wanted, list):
        assert isinstance(got, list), (place, got)
        assert len(got) == len(wanted), (place, got, wanted)
        for index, pair in enumerate(zip(got, wanted, strict=True)):
            assert_same(*pair, tolerance, (*place, index))
    elif isinstance(wanted, torch.Tensor):
        scale = wanted.abs().nan_to_num(0, 0).max().item() if wanted.numel() else 0
        torch.testing.assert_close(
            got, wanted, rtol=tolerance, atol=tolerance * max(scale, 0.01), equal_nan=True,
            msg=lambda said: f"result {place}: {said}",
        )  # fmt: skip
    else:
        assert got == wanted, place


def seeded_outcome(program):
    torch.manual_seed(0)
    return as_numbers(program())


def agrees_with_pytorch(enable, program, tolerance=1e-4, **options):
    """Runs it without acc, and then with it."""
    wanted = seeded_outcome(program)
    enable(**options)
    assert_same(seeded_outcome(program), wanted, tolerance)


def trained(model, losses, lr=0.3):
    """Takes a step on each loss. Returns those, and the weights."""
    weights = [x for x in model.parameters() if x.requires_grad]
    optimizer, values = torch.optim.SGD(weights, lr), []
    for loss in losses:
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        values.append(loss.detach())
    return [values, weights]


def planned_functions(monkeypatch, folder):
    """A function that returns the final IR of each function that acc has compiled since."""
    usual = settings.flags_of
    monkeypatch.setattr(settings, "flags_of", lambda given: usual(given | {"dump_passes": folder}))
    return lambda: [x.read_text() for x in sorted(folder.glob("function-*/*-plan-memory.mlir"))]


def stored_shapes(ir):
    """Those of the tensors that have an address."""
    found = set()
    for line in ir.splitlines():
        if "step.addresses" in line and "step.state" not in line:
            found.update(re.findall(r"tensor<((?:\d+x)+)", line))
    return {tuple(map(int, x.split("x")[:-1])) for x in found}


def error_of(action):
    """The name of what it raises."""
    try:
        action()
    except (RuntimeError, IndexError) as error:
        assert not isinstance(error, package.AccError), error  # noqa: PT017
        return type(error).__name__
    return "nothing"


def work_of(action):
    """The calls of functions that it takes, and the compilations."""
    runner = SESSION.engine.runner
    before = runner.calls, runner.account.compiled
    action()
    return runner.calls - before[0], runner.account.compiled - before[1]
