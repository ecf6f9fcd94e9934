"""A user's own pass: the one in examples/plugin."""

import pytest
import torch

from harness.tools import BIN, INPUT_ERROR, fails

PLUGIN = BIN.parent / "lib/cap-logits.so"


def test_the_example_caps_the_logits_on_any_count_of_ranks(acc, mlp):
    flags = {"load_pass_plugin": PLUGIN, "run_pass": "import=cap-logits{limit=0.25}"}
    labels = torch.as_tensor(mlp.data["labels"])
    program = acc.compile(mlp.path, strategy="fsdp", batch_size=len(labels), **flags)
    (inputs,) = (torch.as_tensor(x) for name, x in mlp.data.items() if name != "labels")
    logits = 0.25 * torch.tanh(mlp.model(inputs) / 0.25)
    wanted = torch.nn.functional.cross_entropy(logits, labels).item()
    run = acc.launch(program, mlp.data, launcher=["-n", 3])
    assert run.column("loss") == pytest.approx([wanted], rel=1e-5)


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
