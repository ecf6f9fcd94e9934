#!/usr/bin/env python3
"""Count what --recompute blocks saves and costs, in the plan of GPT-2 at 8 x 1024 tokens."""

import argparse
import sys
import tempfile
from pathlib import Path

import toolchain
import workloads

GPT2 = workloads.Workload(lambda: workloads.gpt2(8, 1024, layers=12), "cuda")


def compare(model: Path, rows: int, target: str, precision: str) -> bool:
    flags = "--devices", 1, "--batch-size", rows, "--target", target, "--mixed-precision", precision
    plans = [toolchain.plan(model, *flags, "--recompute", what) for what in ("none", "blocks")]
    kept, recomputed = (plan["peak_bytes"] - plan["state_bytes"] for plan in plans)
    more_flops = plans[1]["flops"] / plans[0]["flops"] - 1
    toolchain.report(
        target=target,
        precision=precision,
        beyond_state_mib=kept >> 20,
        recomputing_mib=recomputed >> 20,
        more_flops=f"{more_flops:.0%}",
    )
    return bool(2 * recomputed <= kept and more_flops <= 0.35)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch, "model.onnx")
        rows = GPT2.export_without_weights(model)
        passed = [compare(model, rows, *x) for x in (("cuda", "bf16"), ("cpu", "no"))]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
