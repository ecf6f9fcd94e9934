#!/usr/bin/env python3
"""Run every comparison, and print the figures as Markdown.

It exits with 1 if one of them fails or misses its goal. Those that need a GPU are skipped without.
"""

import argparse
import dataclasses
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import torch

import peers
from workloads import WORKLOADS

Row = dict[str, object]


@dataclasses.dataclass(frozen=True)
class Comparison:
    """A script of this folder. Its lines of JSON become rows, and its other lines notes."""

    section: str
    command: str
    needs_gpu: bool = False


def against_peers(name: str, need: float) -> Comparison:
    workload = WORKLOADS[name]
    return Comparison(
        "One GPU, bf16" if workload.on_gpu else "One CPU rank, fp32",
        f"versus.py {name} --peers {' '.join(peers.modes_for(workload))} --need {need}",
        workload.on_gpu,
    )


COMPARISONS = [
    against_peers("gpt2", 1),
    against_peers("llama-1b", 1.08),
    against_peers("bert", 1.22),
    against_peers("resnet50", 1),
    against_peers("cpu-distilgpt2", 1.15),
    against_peers("cpu-bert", 1.15),
    against_peers("cpu-resnet18", 1),
    *(
        Comparison("A GPU's step, counted", f"static.py {name} --most-gib {most}")
        for name, most in {"gpt2": 9.8, "llama-1b": 28.9, "bert": 2.9, "resnet50": 10.6}.items()
    ),
    Comparison("Two CPU ranks", "ranks.py --need 1.2"),
    Comparison("Agreement with PyTorch", "finetune.py cpu"),
    Comparison("Scripts", "scripts.py"),
    Comparison("A script on a GPU", "overlap.py --need 0.91", needs_gpu=True),
    Comparison("A script on an emulated GPU", "overlap.py --emulate 30 --need 0.91"),
    Comparison("The planner", "planner.py"),
    Comparison("A large plan", "large_plan.py"),
    Comparison("Memory", "memory.py"),
    Comparison("Recomputation", "recompute.py"),
    Comparison("Offload", "offload.py"),
    Comparison("fp8, emulated", "fp8.py cpu"),
    Comparison("fp8", "fp8.py cuda --need 1", needs_gpu=True),
    Comparison("Checkpoints", "checkpoints.py"),
    Comparison("Tables", "tables.py"),
    Comparison("Compile time", "compile_time.py"),
]


def describe_machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else 'an unknown processor'} "
        f"({torch.backends.cpu.get_cpu_capability()}), {gpu}, PyTorch {torch.__version__}."
    )


def format_table(rows: list[Row]) -> str:
    columns = list(dict.fromkeys(key for row in rows for key in row))
    cells = [[column.replace("_", " ") for column in columns], ["---"] * len(columns)]
    cells += [[str(row.get(column, "")) for column in columns] for row in rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in cells)


def run(comparison: Comparison, rows: list[Row], notes: list[str]) -> bool:
    if comparison.needs_gpu and not torch.cuda.is_available():
        notes.append(f"Not measured, for want of a GPU: `{comparison.command}`")
        return True
    print(f"Running {comparison.command}", file=sys.stderr, flush=True)
    script, *arguments = comparison.command.split()
    command = [sys.executable, str(Path(__file__).with_name(script)), *arguments]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    for line in done.stdout.splitlines():
        if line.startswith("{"):
            rows.append(json.loads(line))
        elif line.strip():
            notes.append(line)
    if done.returncode:
        notes.append(f"**Failed, or missed its goal:** `{comparison.command}`")
    return done.returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the commands that hold one of these")
    words = parser.parse_args().words
    chosen = [one for one in COMPARISONS if any(word in one.command for word in words or [""])]
    if not chosen:
        parser.error(f"no command holds any of {words}")

    print(describe_machine())
    passed = []
    for section in dict.fromkeys(comparison.section for comparison in chosen):
        rows: list[Row] = []
        notes: list[str] = []
        passed += [run(one, rows, notes) for one in chosen if one.section == section]
        print(f"\n## {section}\n")
        if rows:
            print(format_table(rows))
        print("".join(f"- {note}\n" for note in notes), end="", flush=True)
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
