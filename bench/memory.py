#!/usr/bin/env python3
"""Measure a rank's peak resident memory on the CPU, under ddp and under fsdp.

The model has 64 layers and 64M parameters, and trains with AdamW on 4 ranks. The peak covers the
whole run, loading and saving the weights too. It needs GNU time.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import torch
from torch import nn

import toolchain
from toolchain import COMPILE, LAUNCH

LAYERS, WIDTH, ROWS, RANKS = 64, 1000, 32, 4


class Deep(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS))

    def forward(self, x: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        for layer in self.layers:
            x = x + layer(x).tanh()
        return nn.functional.cross_entropy(x, labels)


def peak_bytes(strategy: str, folder: Path) -> int:
    program, plan, report = (folder / name for name in ("train", "plan.json", "peak"))
    toolchain.run(
        COMPILE, folder / "model.onnx", "-o", program, "--explain-json", plan, "--target", "cpu",
        "--strategy", strategy, "--devices", RANKS, "--batch-size", ROWS, "--optimizer", "adamw",
    )  # fmt: skip
    # The kernel gives a parent the highest peak among its descendants. Asking it from here would
    # count this process too, since a child starts out with its parent's peak.
    toolchain.run(
        "time", "--format", "%M", "--output", report,
        LAUNCH, program, "--data", folder / "data.npz", "--steps", 2, "--out", folder / strategy,
    )  # fmt: skip
    peak = 1024 * int(report.read_text())
    planned = toolchain.planned_bytes(plan)
    toolchain.report(strategy=strategy, peak_mib=peak >> 20, planned_mib=planned >> 20)
    return peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--limit", type=float, default=0.45, help="fail above this ratio")
    args = parser.parse_args()

    torch.manual_seed(0)
    batch = {"x": torch.randn(ROWS, WIDTH), "labels": torch.randint(WIDTH, (ROWS,))}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        toolchain.export(Deep(), batch, folder / "model.onnx")
        toolchain.save_data(batch, folder / "data.npz")
        ratio = peak_bytes("fsdp", folder) / peak_bytes("ddp", folder)
    print(f"a rank under fsdp takes {ratio:.1%} of the memory of one under ddp")
    sys.exit(ratio > args.limit)


if __name__ == "__main__":
    main()
