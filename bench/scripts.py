#!/usr/bin/env python3
"""Time one fine-tuning script under python and acc-launch, and its model as an executable.

Then time a second run, and the script's own thread. It exits with 1 if the
script under acc-launch is slower than under python, or over 10% slower than the executable.
"""

import argparse
import os
import re
import statistics
import sys
import tempfile
from pathlib import Path

import toolchain
from toolchain import COMPILE, LAUNCH

EXAMPLE = Path(__file__).resolve().parents[1] / "examples" / "distilgpt2"
SCRIPT = EXAMPLE / "train.py"
TINY_GPT2 = Path(__file__).with_name("tiny_gpt2.py")
BATCH_SIZE, WARM_UP = 4, 2
ALLOWED_EXCESS = 1.1


def steps_of(*command: object) -> tuple[list[float], list[float]]:
    """The losses and the milliseconds that the script prints."""
    lines = re.findall(r"loss (\S+) in (\d+) ms", toolchain.run(*command))
    return [float(loss) for loss, _ in lines], [float(ms) for _, ms in lines]


def cached_functions(folder: Path) -> int:
    return len(list(folder.glob("cache/scripts/*")))


def compare_steps(folder: Path, flags: list[object], steps: int, rounds: int) -> bool:
    toolchain.run(sys.executable, EXAMPLE / "prepare.py", folder)
    toolchain.run(
        COMPILE, folder / "model.onnx", "-o", folder / "train", "--loss", "causal-lm",
        "--batch-size", BATCH_SIZE, *flags,
    )  # fmt: skip

    def executable() -> tuple[list[float], list[float]]:
        toolchain.run(
            LAUNCH, folder / "train", "--data", folder / "tokens.bin", "--steps", steps,
            "--no-shuffle", "--lr", 5e-5, "--clip-grad-norm", 1, "--no-save", "--out", folder,
        )  # fmt: skip
        logged = toolchain.read_steps(folder)
        return [step["loss"] for step in logged], [step["step_ms"] for step in logged]

    ways = {
        "python": lambda: steps_of(sys.executable, SCRIPT, "--steps", steps),
        "acc_launch": lambda: steps_of(LAUNCH, *flags, SCRIPT, "--steps", steps),
        "executable": executable,
    }
    times: dict[str, list[float]] = {name: [] for name in ways}
    for number in range(1, rounds + 1):
        before = cached_functions(folder)
        runs = {name: run() for name, run in ways.items()}
        for name, (losses, milliseconds) in runs.items():
            if max(abs(a - b) for a, b in zip(losses, runs["python"][0], strict=True)) > 2e-3:
                sys.exit(f"{name} had the losses {losses}, and python {runs['python'][0]}")
            times[name] += milliseconds[WARM_UP:]
        compiled, first = cached_functions(folder) - before, runs["acc_launch"][1][0]
        print(
            f"Run {number} compiled {compiled} functions, and its first step took {first:.0f} ms."
        )
    step = {name: statistics.median(all_times) for name, all_times in times.items()}
    toolchain.report(**{f"{name}_ms": round(median) for name, median in step.items()})
    return step["acc_launch"] < min(step["python"], ALLOWED_EXCESS * step["executable"])


def compare_host_time() -> None:
    """GPT-2's ops at a tiny width. The script's own thread takes as long at any width."""
    figures = {}
    launchers: dict[str, list[object]] = {
        "python": [sys.executable],
        "acc_launch": [LAUNCH, "-n", 1],
    }
    for name, launcher in launchers.items():
        figures[f"{name}_host_ms"] = round(float(toolchain.run(*launcher, TINY_GPT2)))
    toolchain.report(**figures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, default=1)
    parser.add_argument("--strategy", default="ddp")
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--rounds", type=int, default=2, help="of the three ways, in turn")
    parser.add_argument("--only", choices=["steps", "host"])
    args = parser.parse_args()

    flags: list[object] = ["--devices", args.devices, "--strategy", args.strategy]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["ACC_CACHE_DIR"] = str(folder / "cache")
        parts = [args.only] if args.only else ["steps", "host"]
        holds = "steps" not in parts or compare_steps(folder, flags, args.steps, args.rounds)
        if "host" in parts:
            compare_host_time()
    sys.exit(not holds)


if __name__ == "__main__":
    main()
