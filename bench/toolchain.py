"""Takes a PyTorch model through acc: export, compile, launch. The tools come from $ACC_BIN."""

import contextlib
import fcntl
import json
import os
import shlex
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir
import torch

Batch = dict[str, torch.Tensor]

BIN = Path(os.environ.get("ACC_BIN", Path(__file__).resolve().parents[1] / "build" / "bin"))
COMPILE, LAUNCH = BIN / "acc-compile", BIN / "acc-launch"
REHEARSING = os.environ.get("ACC_REHEARSAL") == "1"
"""On the emulated GPU: the models are small, and the times mean nothing."""


@contextlib.contextmanager
def turn_on_the_gpu() -> Iterator[None]:
    """Several benchmarks may export and compile at once, but they measure one at a time."""
    with Path(tempfile.gettempdir(), f"acc-bench-{os.getuid()}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def run(*words: object) -> str:
    """Returns a command's output, or exits with its errors."""
    return _finish(words).stdout


def messages_of(*words: object) -> str:
    return _finish(words).stderr


def _finish(words: Sequence[object]) -> subprocess.CompletedProcess[str]:
    command = [str(word) for word in words]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"$ {shlex.join(command)}\n{done.stderr}\nexited with {done.returncode}")
    # A time is of little use without knowing that cuDNN had no part in it.
    for line in done.stderr.splitlines():
        if "is decomposed" in line:
            print(line, flush=True)
    return done


def export(model: torch.nn.Module, batch: Batch, path: Path, *, any_length: bool = False) -> None:
    """`model` takes the batch's columns in order, and returns the loss.

    With `any_length`, dimension 1 of each column is the symbolic dimension `length`.
    """
    # Copies, because the exporter merges inputs that share memory.
    example = tuple(column[:2].contiguous().clone() for column in batch.values())
    dims = {0: "batch", 1: "length"} if any_length else {0: "batch"}
    options: dict[str, Any] = {"dynamic_shapes": (dims,) * len(batch), "optimize": False}
    # Only the older exporter keeps BatchNorm in training mode.
    if any(isinstance(layer, torch.nn.BatchNorm2d) for layer in model.modules()):
        options = {
            "dynamo": False,
            "dynamic_axes": dict.fromkeys(batch, dims),
            "training": torch.onnx.TrainingMode.TRAINING,
            "do_constant_folding": False,
        }
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model.train(),
            example,
            path,
            input_names=list(batch),
            output_names=["loss"],
            verbose=False,
            **options,
        )


def export_without_weights(model: torch.nn.Module, batch: Batch, path: Path) -> None:
    """`model` is on the meta device. The graph names a file of weights, which is never written."""
    example = tuple(column[:2].to("meta") for column in batch.values())
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            model.train(),
            example,
            input_names=list(batch),
            output_names=["loss"],
            dynamic_shapes=({0: "batch"},) * len(batch),
            optimize=False,
            verbose=False,
        )
    assert program
    offset = 0
    for name, value in program.model.graph.initializers.items():
        old = value.const_value
        assert old
        value.const_value = onnx_ir.ExternalTensor(
            "absent.data",
            offset,
            old.nbytes,
            old.dtype,
            shape=onnx_ir.Shape(old.shape.numpy()),
            name=name,
        )
        offset += old.nbytes
    onnx_ir.save(program.model, path)


def plan(model: Path, *flags: object) -> dict[str, Any]:
    path = model.with_name("plan.json")
    run(COMPILE, model, "--plan-only", "--explain-json", path, *flags)
    found: dict[str, Any] = json.loads(path.read_text())
    return found


def peak_memory(*words: object) -> int:
    """The most bytes that one of the command's processes held. It needs GNU time."""
    # The kernel gives a parent the highest peak among its descendants. Asking it from here would
    # count this process too, since a child starts out with its parent's peak.
    with tempfile.NamedTemporaryFile("r") as report:
        run("time", "--format", "%M", "--output", report.name, *words)
        return 1024 * int(report.read())


def report(**figures: object) -> None:
    """Prints a line of JSON, which all.py makes a row of a table."""
    print(json.dumps(figures), flush=True)


def save_data(batch: Batch, path: Path) -> None:
    arrays = {name: column.contiguous().numpy() for name, column in batch.items()}
    np.savez(path, allow_pickle=False, **arrays)


def read_steps(out: Path) -> list[dict[str, float]]:
    return [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]


def planned_bytes(plan: Path) -> int:
    return int(json.loads(plan.read_text())["peak_bytes"])
