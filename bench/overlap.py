#!/usr/bin/env python3
"""Time a GPT-2 script that reads its loss in every step, and the same model as an executable.

The script keeps up only if its Python overlaps with the GPU's work.
"""

import argparse
import itertools
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import torch

import toolchain
import versus
from workloads import WORKLOADS

WORKLOAD = WORKLOADS["gpt2"]
STEPS = 8 if toolchain.REHEARSING else 120


def median_after_warm_up(milliseconds: list[float]) -> float:
    return round(statistics.median(milliseconds[len(milliseconds) // 4 :]), 2)


def train() -> None:
    model, batch = WORKLOAD.build()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
    moments = []
    for _ in range(STEPS):
        loss = model(**batch).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        loss.item()
        moments.append(1000 * time.perf_counter())
    print(median_after_warm_up([b - a for a, b in itertools.pairwise(moments)]))


def compare(folder: Path, emulation: dict[str, str]) -> float:
    versus.compile_step(WORKLOAD, folder)
    os.environ |= emulation
    with toolchain.turn_on_the_gpu():
        versus.launch(folder, folder / "out", "--steps", STEPS)
        logged = toolchain.read_steps(folder / "out")
        flags = "-n", 1, "--target", "cuda", "--mixed-precision", "bf16"
        script = float(toolchain.run(toolchain.LAUNCH, *flags, __file__, "--train"))
    executable = median_after_warm_up([step["step_ms"] for step in logged])
    toolchain.report(workload="gpt2", executable_ms=executable, script_ms=script)
    return executable / script


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--emulate", metavar="MS", help="on a GPU that only takes this long a step")
    parser.add_argument("--need", type=float, default=0, help="fail below this ratio")
    parser.add_argument("--train", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.train:
        return train()
    emulation = {}
    if args.emulate:
        emulator = (toolchain.BIN / "../emulator/libcuda.so.1").resolve(strict=True)
        emulation = {"ACC_EMULATED_DRY": "1", "ACC_EMULATED_GRAPH_MS": args.emulate}
        emulation["LD_PRELOAD"] = str(emulator)
    with tempfile.TemporaryDirectory() as folder:
        ratio = compare(Path(folder), emulation)
    print(f"the script has {ratio:.2f}x the speed of the executable")
    sys.exit(ratio < args.need)


if __name__ == "__main__":
    main()
