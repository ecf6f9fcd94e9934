"""A user's own pass: the one in examples/plugin."""

import dataclasses

import pytest
import torch

from harness import zoo
from harness.subjects import export
from harness.tools import BIN, INPUT_ERROR, fails

PLUGIN = BIN.parent / "lib/cap-logits.so"


@pytest.fixture(scope="module")
def mlp(tmp_path_factory):
    """One that gives logits, and leaves the loss to acc."""
    model, data = zoo.build("mlp")
    subject = export(model.net, {"x": data["x"]}, tmp_path_factory.mktemp("mlp"), ["logits"])
    return dataclasses.replace(subject, data=data)


def test_the_example_caps_the_logits_on_any_count_of_ranks(acc, mlp):
    flags = {"load_pass_plugin": PLUGIN, "run_pass": "import=cap-logits{limit=0.25}"}
    labels = mlp.data["labels"]
    program = acc.compile(mlp.path, strategy="fsdp", batch_size=len(labels), **flags)
    logits = 0.25 * torch.tanh(mlp.model(mlp.data["x"]) / 0.25)
    wanted = torch.nn.functional.cross_entropy(logits, labels).item()
    run = acc.launch(program, mlp.data, launcher=["-n", 3])
    assert run.column("loss") == pytest.approx([wanted], rel=1e-5)


def test_a_pass_given_while_specialising_runs_once(acc, mlp):
    flags = {"load_pass_plugin": PLUGIN, "run_pass": "import=cap-logits"}
    acc.run_compiler(acc.compile(mlp.path), "-o", "p", specialise=True, dump_passes="ir", **flags)
    assert len(list(acc.folder.glob("ir/*-cap-logits.mlir"))) == 1


def test_acc_opt_takes_it_too(acc, mlp):
    source = acc.folder / "model.mlir"
    source.write_text(acc.run_compiler(mlp.path, emit="import"))
    words = [f"--load-pass-plugin={PLUGIN}", "--pass-pipeline=builtin.module(cap-logits)"]
    after = acc.run(BIN / "acc-opt", source, *words)
    assert after.count("math.tanh") == source.read_text().count("math.tanh") + 1


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"load_pass_plugin": "absent.so", "run_pass": "import=cap-logits"}, "absent.so"),
        ({"load_pass_plugin": PLUGIN, "run_pass": "early=cap-logits"}, "differentiate"),
        ({"load_pass_plugin": PLUGIN}, "--run-pass"),
        ({"run_pass": "import=cap-logits"}, "--load-pass-plugin"),
    ],
)
def test_mistakes_are_named(acc, mlp, flags, cause):
    with fails(INPUT_ERROR, cause):
        acc.compile(mlp.path, **flags)
