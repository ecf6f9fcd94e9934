#!/usr/bin/env python3
"""Measure a CPU rank's peak resident memory, beside the plan's peak_bytes.

Each model trains with AdamW on 4 ranks. The peak covers the whole run, loading and saving the
weights too. It needs GNU time.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import toolchain
import workloads
from toolchain import COMPILE, LAUNCH
from workloads import WORKLOADS, Workload

MODELS = {
    "deep-mlp": Workload(lambda: workloads.mlp(32, 1000, layers=64), "cpu"),
    "distilgpt2": WORKLOADS["cpu-distilgpt2"],
    "resnet18": Workload(lambda: workloads.resnet("resnet18", 64, 128), "cpu"),
}
STRATEGIES = ("ddp", "fsdp", "pp")
RANKS = 4
OVERHEAD = 32 << 20
"""The process itself: its code, the libraries' and the buffers between ranks."""


def measure(name: str, strategy: str, rows: int, folder: Path) -> tuple[int, float]:
    """Returns the peak, and how far it is from the plan and the overhead."""
    program, plan = folder / "train", folder / "plan.json"
    toolchain.run(
        COMPILE, folder / "model.onnx", "-o", program, "--explain-json", plan, "--target", "cpu",
        "--strategy", strategy, "--devices", RANKS, "--batch-size", rows,
    )  # fmt: skip
    peak = toolchain.peak_memory(
        LAUNCH, program, "--data", folder / "data.npz", "--steps", 3, "--out", folder / strategy
    )
    planned = toolchain.planned_bytes(plan)
    error = peak / (planned + OVERHEAD) - 1
    toolchain.report(
        model=name,
        strategy=strategy,
        peak_mib=peak >> 20,
        planned_mib=planned >> 20,
        off=f"{error:+.1%}",
    )
    return peak, abs(error)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--limit", type=float, default=0.45, help="fail if fsdp takes more of ddp's"
    )
    args = parser.parse_args()
    found: dict[tuple[str, str], tuple[int, float]] = {}
    for name, workload in MODELS.items():
        with tempfile.TemporaryDirectory() as scratch:
            rows = workload.export(Path(scratch))
            found |= {(name, x): measure(name, x, rows, Path(scratch)) for x in STRATEGIES}
    ratio = found["deep-mlp", "fsdp"][0] / found["deep-mlp", "ddp"][0]
    print(f"on the deep MLP, a rank under fsdp takes {ratio:.1%} of the memory of one under ddp")
    sys.exit(ratio > args.limit or max(error for _, error in found.values()) > 0.1)


if __name__ == "__main__":
    main()
