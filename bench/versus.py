#!/usr/bin/env python3
"""Time a workload on one device in acc and in PyTorch, one after the other.

acc gets the unedited model as an ONNX file. The last line is the fastest peer's step time over
acc's.
"""

import argparse
import gc
import json
import math
import shutil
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
from workloads import WORKLOADS, Subject, Workload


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


def compile_step(
    workload: Workload, folder: Path, strategy: str = "ddp", ranks: int = 1
) -> dict[str, float]:
    rows = workload.export(folder)
    start = time.perf_counter()
    toolchain.run(
        COMPILE, folder / "model.onnx", "-o", folder / "train",
        "--explain-json", folder / "plan.json", "--strategy", strategy, "--devices", ranks,
        "--batch-size", rows, "--target", workload.target,
        "--mixed-precision", "bf16" if workload.on_gpu else "no",
    )  # fmt: skip
    return {
        "compile_s": round(time.perf_counter() - start, 1),
        "planned_gib": round(toolchain.planned_bytes(folder / "plan.json") / 2**30, 2),
    }


def launch(folder: Path, out: Path, *flags: object) -> str:
    return toolchain.messages_of(
        LAUNCH, folder / "train", "--data", folder / "data.npz", "--lr", 1e-4,
        "--clip-grad-norm", 1, "--no-shuffle", "--no-save", "--out", out, *flags,
    )  # fmt: skip


def time_step(workload: Workload, folder: Path, subject: Subject) -> float:
    """The median, in milliseconds."""
    launch(folder, folder / "out", "--steps", 40 if workload.on_gpu else 8)
    steps = toolchain.read_steps(folder / "out")
    check_training(steps, first_gradient_norm(workload, *subject), workload)
    return round(statistics.median(step["step_ms"] for step in steps[len(steps) // 4 :]), 2)


def time_plugin(workload: Workload, folder: Path, plugin: Path) -> float:
    """The same step, on the same file, through a PJRT plugin."""
    plan = json.loads((folder / "plan.json").read_text())
    toolchain.run(
        COMPILE, folder / "model.onnx", "-o", folder / "train", "--pjrt-plugin", plugin,
        "--batch-size", plan["batch_size"], "--mixed-precision", plan["mixed_precision"],
    )  # fmt: skip
    shutil.rmtree(folder / "out")
    return time_step(workload, folder, workload.build())


def keep_profile(folder: Path, stem: Path) -> None:
    stem.with_suffix(".txt").write_text(
        launch(folder, folder / "profiled", "--steps", 10, "--profile")
    )
    shutil.copy(folder / "profiled" / "trace.json", stem.with_suffix(".json"))


def time_peers(name: str, modes: list[str]) -> dict[str, float]:
    step_ms = {}
    for mode in modes:  # Each in its own process, with no cache warmed by another.
        line = toolchain.run(sys.executable, peers.__file__, name, mode).splitlines()[-1]
        print(line, flush=True)
        step_ms[mode] = json.loads(line)["step_ms"]
    return step_ms


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--peers", nargs="*", choices=peers.MODES, default=["accelerate"])
    parser.add_argument("--need", type=float, default=0, help="fail below this ratio")
    parser.add_argument("--profiles", type=Path, metavar="DIR", help="keep acc's profile there")
    parser.add_argument("--pjrt-plugin", type=Path, metavar="FILE", help="time it too")
    args = parser.parse_args()
    workload = WORKLOADS[args.workload]

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        figures, subject = compile_step(workload, folder), workload.build()
        with toolchain.turn_on_the_gpu():
            ours = time_step(workload, folder, subject)
            toolchain.report(workload=args.workload, mode="acc", step_ms=ours, **figures)
            del subject
            gc.collect()
            torch.cuda.empty_cache()
            if args.profiles:
                keep_profile(folder, args.profiles / args.workload)
            if args.pjrt_plugin:
                theirs = time_plugin(workload, folder, args.pjrt_plugin)
                toolchain.report(workload=args.workload, mode="acc through PJRT", step_ms=theirs)
            step_ms = time_peers(args.workload, args.peers)
    if step_ms:
        fastest = min(step_ms, key=step_ms.__getitem__)
        ratio = step_ms[fastest] / ours
        print(f"{args.workload}: {ratio:.2f}x the speed of {fastest}")
        sys.exit(ratio < args.need)


if __name__ == "__main__":
    main()
