#!/usr/bin/env python3
"""Count what a GPU workload's step will do, without a GPU: launches, bytes, memory and spills.

It needs ptxas. It exits with 1 if a kernel spills, or if the plan is above the memory given.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import toolchain
from toolchain import COMPILE
from workloads import WORKLOADS, Loss

ARCH = "sm_90"
ACCESS = re.compile(r"\b(?:ld|st)\.global(?:\.nc)?(?:\.v(\d))?\.[a-z]+(\d+)")


def assemble(ptx: Path) -> tuple[int, int]:
    """A kernel's registers, and the bytes that it keeps in local memory."""
    command = ["ptxas", "-v", "-arch", ARCH, str(ptx), "-o", str(ptx.with_suffix(".cubin"))]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    registers, local = (
        max(map(int, re.findall(pattern, log)))
        for pattern in (r"Used (\d+) registers", r"(\d+) bytes stack frame")
    )
    return registers, local


def share_of_whole_vectors(kernels: list[Path]) -> float:
    """Of the bytes that the kernels' loads and stores name, those that go 16 at a time."""
    sizes = [
        int(lanes or 1) * int(bits) // 8
        for kernel in kernels
        for lanes, bits in ACCESS.findall(kernel.read_text())
    ]
    return sum(size for size in sizes if size >= 16) / sum(sizes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=[name for name in WORKLOADS if WORKLOADS[name].on_gpu])
    parser.add_argument("--most-gib", type=float, default=float("inf"))
    args = parser.parse_args()

    model, batch = WORKLOADS[args.workload].build()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        toolchain.export(Loss(model, list(batch)), batch, folder / "model.onnx")
        toolchain.run(
            COMPILE, folder / "model.onnx", "-o", folder / "train", "--target", "cuda",
            "--arch", ARCH, "--mixed-precision", "bf16", "--devices", 1,
            "--batch-size", len(batch["labels"]),
            "--explain-json", folder / "plan.json", "--dump-passes", folder / "passes",
        )  # fmt: skip
        plan = json.loads((folder / "plan.json").read_text())
        kernels = sorted((folder / "passes" / "kernels").glob("*.ptx"))
        registers, local = zip(*map(assemble, kernels), strict=True)
        planned_gib = plan["peak_bytes"] / 2**30
        toolchain.report(
            workload=args.workload,
            library_calls=plan["library_calls"],
            kernel_launches=plan["kernel_launches"],
            kernel_gb=round(plan["kernel_bytes"] / 1e9, 1),
            planned_gib=round(planned_gib, 2),
            in_16_byte_accesses=f"{share_of_whole_vectors(kernels):.0%}",
            most_registers=max(registers),
            spilling_kernels=sum(size > 0 for size in local),
        )
    sys.exit(any(local) or planned_gib > args.most_gib)


if __name__ == "__main__":
    main()
