"""Takes a PyTorch model through acc: export, compile, launch. The tools come from $ACC_BIN."""

import json
import os
import shlex
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import torch

Batch = dict[str, torch.Tensor]

BIN = Path(os.environ.get("ACC_BIN", Path(__file__).resolve().parents[1] / "build" / "bin"))
COMPILE, LAUNCH = BIN / "acc-compile", BIN / "acc-launch"


def run(*words: object) -> str:
    """Returns a command's output, or exits with its errors."""
    command = [str(word) for word in words]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"$ {shlex.join(command)}\n{done.stderr}\nexited with {done.returncode}")
    return done.stdout


def export(model: torch.nn.Module, batch: Batch, path: Path) -> None:
    """`model` takes the batch's columns in order, and returns the loss."""
    # Copies, because the exporter merges inputs that share memory.
    example = tuple(column[:2].clone() for column in batch.values())
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model.train(),
            example,
            path,
            input_names=list(batch),
            output_names=["loss"],
            dynamic_shapes=tuple({0: torch.export.Dim.DYNAMIC} for _ in batch),
            optimize=False,
            verbose=False,
        )


def save_data(batch: Batch, path: Path) -> None:
    np.savez(path, allow_pickle=False, **{name: column.numpy() for name, column in batch.items()})


def read_steps(out: Path) -> list[dict[str, float]]:
    return [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]


def planned_bytes(plan: Path) -> int:
    return int(json.loads(plan.read_text())["peak_bytes"])
