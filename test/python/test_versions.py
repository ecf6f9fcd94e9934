"""Scripts and files under other releases of PyTorch, Transformers and Accelerate.

$ACC_OTHER_PYTHON names an interpreter that has them, as scripts/test does.
"""

import os
import re
import sys

import pytest
import torch
from torch import nn

from acc import versions
from harness.parity import assert_matches_pytorch
from harness.pytorch_files import saved
from harness.script_runs import SCRIPTS, assert_same_output
from harness.subjects import Formula, Subject
from harness.tools import BIN, INPUT_ERROR, ROOT, RUN_ERROR, fails


@pytest.fixture
def other(acc):
    if not (python := os.environ.get("ACC_OTHER_PYTHON")):
        pytest.skip("ACC_OTHER_PYTHON is not set")
    acc.environment["ACC_PYTHON"] = python
    return python


def launch(acc, *words):
    return acc.run(BIN / "acc-launch", "--target", acc.target, "--share-gpu", "-n", 2, *words)


@pytest.mark.parametrize("name", ["accelerated", "conveniences", "tensors", "trainer"])
def test_a_script_prints_the_same(acc, new_acc, other, name):
    script = SCRIPTS / f"{name}.py"
    assert_same_output(launch(acc, "--strategy", "fsdp", script), new_acc().run(other, script))


@pytest.mark.parametrize("name", ["processes", "summed_losses", "trainer_processes", "wrappers"])
def test_a_script_for_a_launcher_prints_the_same(acc, new_acc, other, name):
    """test_script_launchers.py compares this release with the launchers themselves."""
    words = "--num_processes", 2, SCRIPTS / f"{name}.py"
    assert_same_output(launch(acc, *words), launch(new_acc(), *words))


class Regressor(nn.Linear):
    def forward(self, x):
        return (x @ self.weight.t() + self.bias).tanh().square().mean()


@pytest.mark.parametrize("how", ["trace", "script"])
def test_torchscript_compiles(acc, other, how):
    torch.manual_seed(0)
    model, data = Regressor(4, 3), {"x": torch.randn(13, 4)}
    subject = Subject(model, data, saved(acc, model, data, how))
    assert_matches_pytorch(acc, subject, input_shape="x=batch,4", devices=2)


EXPORT = """
import sys, torch
from torch import nn
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        table = nn.Embedding(9, 4, padding_idx=0)
        self.net = nn.Sequential(table, nn.LayerNorm(4), nn.Linear(4, 3))
    def forward(self, a):
        y = self.net(a)
        return (y * y.detach().sin()).mean()
model, example = Model(), (torch.ones(3, 5).long(),)
model.load_state_dict(torch.load("weights.pt"))
rows = ({0: torch.export.Dim.DYNAMIC},)
if sys.argv[1].endswith(".pt2"):
    torch.export.save(torch.export.export(model, example, dynamic_shapes=rows), sys.argv[1])
else:
    torch.onnx.export(model, example, sys.argv[1], dynamic_shapes=rows, optimize=False)
"""


@pytest.mark.parametrize("name", ["model.pt2", "model.onnx"])
def test_its_own_exports_train(acc, other, name):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Embedding(9, 4, padding_idx=0), nn.LayerNorm(4), nn.Linear(4, 3))
    model = Formula(lambda m, a: (m.net(a) * m.net(a).detach().sin()).mean(), net=net)
    torch.save(model.state_dict(), acc.folder / "weights.pt")
    acc.run(other, "-c", EXPORT, name)
    subject = Subject(model, {"a": torch.randint(9, (13, 5))}, acc.folder / name)
    assert_matches_pytorch(acc, subject, devices=2)


def test_a_frozen_trace_compiles(acc, other):
    model, path = Regressor(4, 3).eval(), acc.folder / "frozen.pt"
    torch.jit.freeze(torch.jit.trace(model, torch.ones(3, 4))).save(path)
    assert acc.plan(path, inference=True, input_shape="x=batch,4")["flops"] > 0


TRANSFORMER = """
import torch, transformers
config = transformers.LlamaConfig(
    vocab_size=9, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=2
)
model, ids = transformers.LlamaForCausalLM(config), torch.ones(4, 5).long()
inputs = {"input_ids": ids, "labels": ids.clone(), "use_cache": False}
torch.export.save(torch.export.export(model, (), inputs), "model.pt2")
"""


def test_a_model_that_returns_a_class_of_its_library(acc, other):
    acc.run(other, "-c", TRANSFORMER)
    acc.plan(acc.folder / "model.pt2")
    assert "the output 'loss'" in acc.said


CUSTOM = """
import torch, acc
class Doubled(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x * 1)
    backward = staticmethod(lambda context, gradient: 2 * gradient)
early = Doubled.apply
acc.enable(1, target="cpu")
for apply in (early, Doubled.apply):
    layer = torch.nn.Linear(2, 1)
    apply(layer(torch.ones(2))).backward()
    print(layer.bias.grad.item())
"""


def test_a_custom_backward_is_never_skipped(acc, other):
    acc.environment |= {"PYTHONPATH": str(ROOT / "python"), "PATH": f"{BIN}:{os.defpath}"}
    assert acc.run(other, "-c", CUSTOM).split() == ["2.0", "2.0"]


@pytest.fixture
def lacking(acc):
    """Has each Python begin with these statements."""
    acc.environment |= {"PYTHONPATH": str(acc.folder), "ACC_PYTHON": sys.executable}
    return (acc.folder / "sitecustomize.py").write_text


def test_torch_jit_may_be_gone(acc, lacking):
    model, data = Regressor(4, 3), {"x": torch.randn(13, 4)}
    path = saved(acc, model, data, "trace")
    lacking("import torch._dynamo, torch; del torch.jit.script, torch.jit.trace, torch.jit.load")
    assert_matches_pytorch(acc, Subject(model, data, path), devices=1)
    assert "accuracy" in launch(acc, ROOT / "examples/quickstart/spirals.py")


@pytest.mark.parametrize(
    "name",
    [
        "torch._C._swap_tensor_impl",
        "torch.overrides._push_mode",
        "torch.nn.utils.clip_grad._get_total_norm",
    ],
)
def test_a_missing_name_in_pytorch_is_reported_with_versions(acc, lacking, name):
    lacking(f"import torch; del {name}")
    with fails(INPUT_ERROR, name.rpartition(".")[2], f"torch {torch.__version__}", "tested with"):
        launch(acc, ROOT / "examples/quickstart/spirals.py")


def test_a_missing_name_in_a_library_is_reported_with_versions(acc):
    (acc.folder / "accelerate").mkdir()
    for name in ("__init__", "launchers"):
        (acc.folder / f"accelerate/{name}.py").touch()
    (acc.folder / "train.py").write_text("import accelerate.launchers")
    with fails(RUN_ERROR, "AccError", "notebook_launcher", "tested with accelerate"):
        launch(acc, "train.py")


def test_every_private_name_of_pytorch_is_checked_at_the_start():
    """Patches, imports and module-level names check themselves."""
    used = set()
    for path in (ROOT / "python/acc/script").rglob("*.py"):
        lines = [
            x for x in path.read_text().splitlines() if x.startswith(" ") and "patches." not in x
        ]
        used.update(re.findall(r"torch(?:\.\w+)*?\._C\.\w+", "\n".join(lines)))
    assert [x for x in used if not any(name.startswith(x) for name in versions.FOR_SCRIPTS)] == []
