#!/usr/bin/env python3
"""Check --strategy auto on two CPU ranks: time its choice beside each strategy.

A shared machine's speed drifts, so the ways take many short turns, and each counts with its median.
"""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path

import toolchain
import workloads
from toolchain import COMPILE, LAUNCH
from workloads import WORKLOADS, Workload

MODELS = {
    "distilgpt2": WORKLOADS["cpu-distilgpt2"],
    "resnet18": WORKLOADS["cpu-resnet18"],
    "wide-mlp": Workload(lambda: workloads.mlp(8, 2048, layers=8), "cpu"),
    # The CPU's preset was set without these.
    "bert": Workload(lambda: workloads.bert(8, 64, num_hidden_layers=2), "cpu"),
    "resnet50": Workload(lambda: workloads.resnet("resnet50", 8, 64), "cpu"),
    "tall-mlp": Workload(lambda: workloads.mlp(2048, 256, layers=8), "cpu"),
}
STRATEGIES = ("auto", "ddp", "zero1", "fsdp", "tp", "pp")


def step_times(program: Path) -> list[float]:
    out = program.with_name("out")
    data = program.with_name("data.npz")
    toolchain.run(LAUNCH, program, "--data", data, "--steps", 4, "--no-save", "--out", out)
    return [step["step_ms"] for step in toolchain.read_steps(out)[1:]]


def compare(name: str, folder: Path, rounds: int) -> float:
    """Returns auto's time over the best."""
    rows, plans = MODELS[name].export(folder), {}
    for strategy in STRATEGIES:
        toolchain.run(
            COMPILE, folder / "model.onnx", "-o", folder / strategy, "--strategy", strategy,
            "--devices", 2, "--target", "cpu", "--batch-size", rows,
            "--explain-json", folder / "plan.json",
        )  # fmt: skip
        plans[strategy] = json.loads((folder / "plan.json").read_text())
    # Timing one program under two names would only measure the noise.
    own = plans["auto"] | {"candidates": []}
    twin = next((way for way in STRATEGIES if plans[way] == own), "auto")
    ways = [way for way in STRATEGIES if way != "auto" or twin == "auto"]
    times = [{way: step_times(folder / way) for way in ways} for _ in range(rounds)]
    median = {way: statistics.median(ms for each in times for ms in each[way]) for way in ways}
    median["auto"] = median[twin]
    for way, plan in plans.items():
        toolchain.report(
            model=name,
            strategy=f"auto: {plan['candidates'][0]['flags']}" if way == "auto" else way,
            predicted_ms=round(1000 * plan["predicted"]["step_seconds"]),
            measured_ms=round(median[way]),
        )
    return median["auto"] / min(median.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--limit", type=float, default=1.1, help="fail above this ratio")
    args = parser.parse_args()
    ratios = {}
    for name in args.models:
        with tempfile.TemporaryDirectory() as scratch:
            ratios[name] = compare(name, Path(scratch), args.rounds)
        print(f"{name}: auto takes {ratios[name]:.2f}x the time of the best")
    sys.exit(max(ratios.values()) > args.limit)


if __name__ == "__main__":
    main()
