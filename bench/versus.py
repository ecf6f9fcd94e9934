#!/usr/bin/env python3
"""Time a workload on one device in acc and in PyTorch, one after the other.

acc gets the unedited model as an ONNX file. The last line is the fastest peer's step time over
acc's.
"""

import argparse
import json
import math
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch

import peers
import toolchain
from toolchain import COMPILE, LAUNCH, Batch
from workloads import WORKLOADS, Loss, Workload


def first_gradient_norm(workload: Workload, model: Any, batch: Batch) -> float:
    model.to(workload.device)
    with workload.autocast():
        output = model(**{name: column.to(workload.device) for name, column in batch.items()})
    output["loss"].backward()
    return torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0).item()


def check_training(steps: list[dict[str, float]], wanted_norm: float, workload: Workload) -> None:
    """A time counts only if the program really trained the model."""
    first, last = steps[0], steps[-1]
    if not last["loss"] < first["loss"]:
        sys.exit(f"the loss went from {first['loss']} to {last['loss']}")
    tolerance = 0.5 if workload.has_dropout else 0.1
    if not math.isclose(first["grad_norm"], wanted_norm, rel_tol=tolerance):
        sys.exit(f"the first gradient norm is {first['grad_norm']}, and PyTorch's {wanted_norm}")


def measure_acc(
    workload: Workload, folder: Path, strategy: str = "ddp", ranks: int = 1
) -> dict[str, float]:
    model, batch = workload.build()
    source, data, program, plan = (
        folder / name for name in ("model.onnx", "data.npz", "train", "plan.json")
    )
    toolchain.export(Loss(model, list(batch)), batch, source)
    toolchain.save_data(batch, data)

    start = time.perf_counter()
    toolchain.run(
        COMPILE, source, "-o", program, "--explain-json", plan,
        "--strategy", strategy, "--devices", ranks, "--batch-size", len(batch["labels"]),
        "--target", workload.device, "--mixed-precision", "bf16" if workload.on_gpu else "no",
    )  # fmt: skip
    compile_seconds = time.perf_counter() - start
    toolchain.run(
        LAUNCH, program, "--data", data, "--steps", 40 if workload.on_gpu else 8,
        "--lr", 1e-4, "--clip-grad-norm", 1, "--no-shuffle", "--no-save", "--out", folder / "out",
    )  # fmt: skip

    steps = toolchain.read_steps(folder / "out")
    check_training(steps, first_gradient_norm(workload, model, batch), workload)
    warm = steps[len(steps) // 4 :]
    return {
        "compile_s": round(compile_seconds, 1),
        "step_ms": round(statistics.median(step["step_ms"] for step in warm), 2),
        "planned_gib": round(toolchain.planned_bytes(plan) / 2**30, 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--peers", nargs="*", choices=peers.MODES, default=["accelerate"])
    parser.add_argument("--need", type=float, default=0, help="fail below this ratio")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        ours = measure_acc(WORKLOADS[args.workload], Path(folder))
    toolchain.report(workload=args.workload, mode="acc", **ours)
    torch.cuda.empty_cache()

    step_ms = {}
    for mode in args.peers:  # Each in its own process, with no cache warmed by another.
        line = toolchain.run(sys.executable, peers.__file__, args.workload, mode).splitlines()[-1]
        print(line, flush=True)
        step_ms[mode] = json.loads(line)["step_ms"]
    if step_ms:
        fastest = min(step_ms, key=step_ms.__getitem__)
        ratio = step_ms[fastest] / ours["step_ms"]
        print(f"{args.workload}: {ratio:.2f}x the speed of {fastest}")
        sys.exit(ratio < args.need)


if __name__ == "__main__":
    main()
