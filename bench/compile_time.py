#!/usr/bin/env python3
"""Time compiling the gpt2 workload for a GPU from cold, and then for a further length.

It needs no GPU. The times are wall times, with the weights' copy into the executable.
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

import toolchain
from toolchain import COMPILE
from workloads import WORKLOADS, Loss


def seconds_to_run(*words: object) -> float:
    start = time.perf_counter()
    toolchain.run(*words)
    return round(time.perf_counter() - start, 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cold", type=float, default=10, help="fail above these seconds")
    parser.add_argument("--further", type=float, default=2, help="likewise, for a further shape")
    args = parser.parse_args()

    model, batch = WORKLOADS["gpt2"].build()
    rows, length = batch["labels"].shape
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        os.environ["ACC_CACHE_DIR"] = str(folder / "cache")
        toolchain.export(Loss(model, list(batch)), batch, folder / "model.onnx", any_length=True)
        cold = seconds_to_run(
            COMPILE, folder / "model.onnx", "-o", folder / "train", "--target", "cuda",
            "--arch", "sm_90", "--mixed-precision", "bf16", "--devices", 1, "--batch-size", rows,
            "--dim", f"length={length}",
        )  # fmt: skip
        # What the executable runs when it meets data of another length.
        further = seconds_to_run(
            COMPILE, folder / "train", "--specialise", "--devices", 1,
            "--dim", f"length={length // 2}", "-o", folder / "further",
        )  # fmt: skip
    toolchain.report(workload="gpt2", cold_s=cold, further_shape_s=further)
    sys.exit(cold > args.cold or further > args.further)


if __name__ == "__main__":
    main()
