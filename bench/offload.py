#!/usr/bin/env python3
"""Plan a Llama of 5B parameters for one H100, with offload and recomputation, and train it there.

Its weights are stored in bf16. Training needs a GPU, 25 GB of disk and 80 GB of host memory.
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

import torch

import toolchain
import workloads
from toolchain import COMPILE, LAUNCH, REHEARSING


def llama_5b() -> workloads.Subject:
    if REHEARSING:
        model, batch = workloads.small_llama(2, 32, head_dim=128)
    else:
        model, batch = workloads.llama(4, 2048, width=4096, layers=19, inner=14336)
    for parameter in model.parameters():  # Not the buffers: rotary frequencies need their bits.
        parameter.data = parameter.data.bfloat16()
    return model, batch


LLAMA_5B = workloads.Workload(llama_5b, "cuda")
FLAGS = "--target cuda --devices 1 --mixed-precision bf16 --offload optimizer --recompute blocks"


def plan(model: Path) -> None:
    rows = LLAMA_5B.export_without_weights(model)
    found = toolchain.plan(model, *FLAGS.split(), "--batch-size", rows, "--hardware", "h100")
    toolchain.report(
        parameters=found["parameters"],
        planned_gib=round(found["peak_bytes"] / 2**30, 1),
        host_gib=round(found["host_bytes"] / 2**30, 1),
        predicted_step_s=round(found["predicted"]["step_seconds"], 2),
    )


def train(folder: Path) -> bool:
    rows = LLAMA_5B.export(folder)
    toolchain.run(
        COMPILE, folder / "model.onnx", "-o", folder / "train", *FLAGS.split(), "--batch-size", rows
    )
    toolchain.run(
        LAUNCH, folder / "train", "--data", folder / "data.npz", "--steps", 8, "--lr", 1e-5,
        "--no-save", "--out", folder / "out",
    )  # fmt: skip
    steps = toolchain.read_steps(folder / "out")
    step_ms = statistics.median(step["step_ms"] for step in steps)
    toolchain.report(step_ms=step_ms, first_loss=steps[0]["loss"], last_loss=steps[-1]["loss"])
    return steps[-1]["loss"] < steps[0]["loss"]


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        plan(Path(scratch, "graph.onnx"))
        if not (torch.cuda.is_available() or REHEARSING):
            print("Not trained, for want of a GPU")
        elif not train(Path(scratch)):
            sys.exit("the loss did not fall")


if __name__ == "__main__":
    main()
