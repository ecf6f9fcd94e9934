"""Runs stages of commands within a budget of time, and keeps what they find in one folder."""

import contextlib
import dataclasses
import json
import os
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import IO

_SECONDS_TO_SUM_UP = 8
_LINES_OF_A_FAILURE = 12


@dataclasses.dataclass(frozen=True)
class Stage:
    """Its commands run side by side. The earlier stages leave it at least its `seconds`."""

    name: str
    seconds: float
    commands: Sequence[Sequence[str]]


def _signal_group(process: subprocess.Popen[bytes], number: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, number)


def _await_all(processes: Sequence[subprocess.Popen[bytes]], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline and any(x.poll() is None for x in processes):
        time.sleep(0.1)


def _run_together(stage: Stage, logs: Sequence[IO[str]], seconds: float) -> list[str]:
    """Each command's verdict. Nothing that it has started outlives it."""
    processes = [
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, process_group=0)
        for command, log in zip(stage.commands, logs, strict=True)
    ]
    try:
        _await_all(processes, seconds)
        statuses = [process.poll() for process in processes]
    finally:
        # On Ctrl-C, pytest still lists what has failed so far.
        for process in processes:
            _signal_group(process, signal.SIGINT)
        _await_all(processes, _SECONDS_TO_SUM_UP)
        for process in processes:
            _signal_group(process, signal.SIGKILL)
            process.wait()
    return ["OUT OF TIME" if x is None else "FAILED" if x else "passed" for x in statuses]


def _append(path: Path, text: str) -> None:
    with path.open("a") as file:
        file.write(text)


def _record(folder: Path, stage: Stage, command: Sequence[str], verdict: str, output: str) -> None:
    heading = f"{verdict}: {shlex.join(command)}"
    _append(folder / "log.txt", f"\n==== {stage.name}, {heading}\n{output}")
    lines = output.splitlines()
    figures = [line for line in lines if line.startswith('{"')]
    for line in figures:
        with contextlib.suppress(json.JSONDecodeError):  # It may have been cut short.
            _append(
                folder / "timings.jsonl",
                json.dumps({"stage": stage.name} | json.loads(line)) + "\n",
            )
    last = lines[-1:] if verdict == "passed" else lines[-_LINES_OF_A_FAILURE:]
    remarks = [x for x in lines if "is decomposed" in x or x.startswith("The weights are")]
    shown = dict.fromkeys([*remarks, *figures, *last])
    summary = f"  {heading}\n" + "".join(f"      {line[:200]}\n" for line in shown)
    _append(folder / "verdicts.txt", summary)
    print(summary, end="", flush=True)


def run_stages(stages: Sequence[Stage], folder: Path, in_all: float, for_one: float) -> bool:
    """Whether all have passed. The limits are in seconds, and a failure ends nothing."""
    deadline, verdicts = time.monotonic() + in_all, []
    for number, stage in enumerate(stages):
        start = time.monotonic()
        reserved = sum(later.seconds for later in stages[number + 1 :])
        seconds = min(for_one, deadline - start - reserved) - _SECONDS_TO_SUM_UP
        print(f"== {stage.name}", flush=True)
        with contextlib.ExitStack() as files:
            logs = [
                files.enter_context(tempfile.TemporaryFile("w+", errors="replace"))
                for _ in stage.commands
            ]
            own = _run_together(stage, logs, seconds)
            _append(folder / "verdicts.txt", f"{stage.name}, in {time.monotonic() - start:.0f} s\n")
            for command, log, verdict in zip(stage.commands, logs, own, strict=True):
                log.seek(0)
                _record(folder, stage, command, verdict, log.read())
        verdicts += own
    return all(verdict == "passed" for verdict in verdicts)
