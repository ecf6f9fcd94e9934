#!/usr/bin/env python3
"""Plan a Llama of 70B parameters for 512 H100s, from a graph that has no weights."""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

import toolchain
import workloads
from toolchain import COMPILE

LLAMA_70B = workloads.Workload(lambda: workloads.llama(1024, 4096, 8192, 80, 28672), "cuda")
MOST_SECONDS, MOST_BYTES = 60, 2 << 30


def measure(model: Path, rows: int, flags: str) -> bool:
    path, start = model.with_name("plan.json"), time.perf_counter()
    peak = toolchain.peak_memory(
        COMPILE, model, "--plan-only", "--explain-json", path, "--batch-size", rows,
        "--target", "cuda", "--hardware", "h100", "--mixed-precision", "bf16", *flags.split(),
    )  # fmt: skip
    seconds, plan = time.perf_counter() - start, json.loads(path.read_text())
    toolchain.report(
        flags=flags,
        chosen=plan["candidates"][0]["flags"] if plan["candidates"] else "",
        compile_s=round(seconds, 1),
        compiler_mib=peak >> 20,
        planned_gib=round(plan["peak_bytes"] / 2**30, 1),
        predicted_step_s=round(plan["predicted"]["step_seconds"], 2),
    )
    return seconds < MOST_SECONDS and peak < MOST_BYTES


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch, "model.onnx")
        rows = LLAMA_70B.export_without_weights(model)
        ways = (
            "--strategy auto --devices 512",
            "--mesh dp=8,tp=8,pp=8 --sequence-parallel --recompute blocks",
        )
        passed = [measure(model, rows, flags) for flags in ways]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
