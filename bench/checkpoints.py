#!/usr/bin/env python3
"""Measure how long a checkpoint stalls training, and whether a long run grows."""

import argparse
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

import toolchain
import workloads
from toolchain import COMPILE, LAUNCH
from workloads import Workload

EVERY, SAVES = 40, 5
LONG_RUN = 10_000


def command_for(workload: Workload, folder: Path) -> list[object]:
    rows = workload.export(folder)
    toolchain.run(
        COMPILE, folder / "model.onnx", "-o", folder / "train", "--target", "cpu",
        "--strategy", "fsdp", "--devices", 2, "--batch-size", rows,
    )  # fmt: skip
    return [LAUNCH, folder / "train", "--data", folder / "data.npz", "--keep-checkpoints", 1]


def stall_share(folder: Path) -> float:
    """The next step is slower by the stall, and by the cores that the write takes from it."""
    command = command_for(Workload(lambda: workloads.mlp(32, 1000, layers=64), "cpu"), folder)
    out = folder / "saving"
    command += ["--out", out, "--steps", EVERY * SAVES + 5, "--checkpoint-every", EVERY]
    said = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, check=True
    ).stderr
    ((stall, write),) = re.findall(r"up for (\d+) ms, and took (\d+) ms", said)
    times = [step["step_ms"] for step in toolchain.read_steps(out)]
    toolchain.report(
        checkpoint_mib=sum(path.stat().st_size for path in out.glob("checkpoints/*/*")) >> 20,
        stall_ms=int(stall),
        write_ms=int(write),
        next_step_slower_ms=round(
            statistics.median(times[EVERY::EVERY]) - statistics.median(times)
        ),
    )
    return int(stall) / int(write)


def grows(folder: Path) -> bool:
    command = command_for(Workload(lambda: workloads.mlp(32, 128, layers=4), "cpu"), folder)
    out = folder / "long"
    command += ["--out", out, "--steps", 10**9, "--checkpoint-every", 50, "--lr", 1e-5]
    samples = []
    with subprocess.Popen(list(map(str, command)), stderr=subprocess.DEVNULL) as launcher:
        for step in (1000, 1000 + LONG_RUN):
            log = out / "metrics.jsonl"
            while launcher.poll() is None and not (
                log.exists() and log.read_text().count("\n") > step
            ):
                time.sleep(0.05)
            job = [own := psutil.Process(launcher.pid), *own.children()]
            # A save holds a file open for a moment.
            counts = []
            for _ in range(100):
                counts.append(sum(x.num_fds() for x in job))
                time.sleep(0.003)
            files = min(counts)
            samples.append((sum(x.memory_info().rss for x in job) >> 10, files))
            toolchain.report(step=step, resident_kib=samples[-1][0], descriptors=files)
        launcher.terminate()
    return samples[1][0] > samples[0][0] + 256 or samples[1][1] > samples[0][1]


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        share = stall_share(Path(scratch))
        print(f"a save stalls training for {share:.0%} of the time that its write takes")
        sys.exit(grows(Path(scratch)) or share > 0.2)


if __name__ == "__main__":
    main()
