#!/usr/bin/env python3
"""Plan large models for many H100s, from graphs that have no weights. Nothing runs."""

import argparse
import functools
import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import toolchain
import workloads
from toolchain import COMPILE

MOST_SECONDS, MOST_BYTES = 60, 2 << 30


def exported(folder: Path, make: Callable[[], workloads.Subject]) -> Path:
    workloads.Workload(make, "cuda").export_without_weights(model := folder / "model.onnx")
    return model


def plan(model: Path, flags: str) -> dict[str, Any]:
    """With `holds`, for a plan that fits and was quick to make."""
    path, start = model.with_name("plan.json"), time.perf_counter()
    peak = toolchain.peak_memory(
        COMPILE, model, "--plan-only", "--explain-json", path, "--target", "cuda",
        "--hardware", "h100", "--mixed-precision", "bf16", *flags.split(),
    )  # fmt: skip
    seconds, found = time.perf_counter() - start, json.loads(path.read_text())
    toolchain.report(
        flags=flags,
        chosen=found["candidates"][0]["flags"] if found["candidates"] else "",
        compile_s=round(seconds, 1),
        compiler_mib=peak >> 20,
        planned_gib=round(found["peak_bytes"] / 2**30, 1),
        host_gib=round(found["host_bytes"] / 2**30, 1),
        predicted={name: round(x, 3) for name, x in found["predicted"].items() if "second" in name},
    )
    return {**found, "holds": seconds < MOST_SECONDS and peak < MOST_BYTES}


def dense(folder: Path) -> bool:
    """Llama 70B on 512."""
    model = exported(folder, lambda: workloads.llama(2, 4096, 8192, 80, 28672))
    ways = (
        "--strategy auto --devices 512",
        "--mesh dp=8,tp=8,pp=8 --sequence-parallel --recompute blocks",
    )
    plans = [plan(model, f"--batch-size 1024 {flags}") for flags in ways]
    return all(x["holds"] for x in plans)


def mixture(folder: Path) -> bool:
    """Qwen3 235B on 256."""
    model = exported(folder, lambda: workloads.mixture(2, 4096, 94))
    ways = "--strategy auto --devices 256", "--mesh fsdp=32,ep=8 --recompute blocks"
    plans = [plan(model, f"--batch-size 256 {flags}") for flags in ways]
    return all(x["holds"] for x in plans)


def long_row(folder: Path) -> bool:
    """Llama 8B on 8, with one row."""
    plans = []
    for length, flags in ((1 << 19, ""), (1 << 22, "--offload-activations --offload optimizer")):
        model = exported(folder, functools.partial(workloads.llama, 2, length, 4096, 32, 14336))
        plans.append(plan(model, f"--batch-size 1 --mesh cp=8 --recompute blocks {flags}"))
    return all(x["holds"] for x in plans)


def schedules(folder: Path) -> bool:
    """Llama 8B in 4 stages and 8 micro-batches."""
    model = exported(folder, lambda: workloads.llama(2, 2048, 4096, 32, 14336))
    flags = "--batch-size 8 --mesh pp=4 --grad-accum 8 --pipeline-schedule"
    usual, *others = (
        plan(model, f"{flags} {name}")["predicted"]["stage_wait_seconds"]
        for name in ("1f1b", "interleaved", "zero-bubble")
    )
    return bool(min(others) <= 0.4 * usual)


def main() -> None:
    subjects = {x.__name__: x for x in (dense, mixture, long_row, schedules)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(subjects)} (default: all)")
    with tempfile.TemporaryDirectory() as scratch:
        passed = [subjects[name](Path(scratch)) for name in parser.parse_args().names or subjects]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
