"""PyTorch's ONNX exporters at the settings people use, and what acc says about their files."""

import copy
import subprocess
import warnings

import torch

from harness.subjects import Subject
from harness.tools import BIN, HANG_SECONDS, words

SETTINGS = {
    "default": {},
    "unoptimised": {"optimize": False},
    "old-default": {"dynamo": False},
    "old-training": {
        "dynamo": False,
        "training": torch.onnx.TrainingMode.TRAINING,
        "do_constant_folding": False,
    },
}


def export_fixed(model, data, folder, exporter, rows=8, **settings):
    """A file whose batch is fixed at `rows`. Exporting runs a model, so it gets a copy."""
    path = folder / "model.onnx"
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            copy.deepcopy(model),
            tuple(column[:rows].clone() for column in data.values()),
            path,
            input_names=list(data),
            output_names=["loss"],
            verbose=False,
            **SETTINGS[exporter] | settings,
        )
    return Subject(model, data, path)


def warnings_about(acc, model, **flags):
    """The compiler's warnings, as one text."""
    command = [BIN / "acc-compile", model, *words({"target": "cpu", "plan_only": True} | flags)]
    with acc.start(*command, stderr=subprocess.PIPE) as process:
        messages = process.communicate(timeout=HANG_SECONDS)[1]
    assert process.returncode == 0, messages
    return "\n".join(line for line in messages.splitlines() if "warning:" in line)
