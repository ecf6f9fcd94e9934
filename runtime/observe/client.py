"""Hands a run's log to Weights & Biases or Comet. The runtime holds this file, and starts it."""

import importlib
import json
import os
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Lines = Iterator[tuple[int, dict[str, float]]]


def settings_of(words: list[str]) -> dict[str, Any]:
    """["--lr", "1", "--no-save", "--seed=2"] is {"lr": "1", "no_save": True, "seed": "2"}."""
    settings: dict[str, Any] = {}
    name = ""
    for word in words:
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            name = name.replace("-", "_")
            settings[name] = value if equals else True
        else:
            settings[name] = word if settings[name] is True else f"{settings[name]},{word}"
    return settings


def read_lines(descriptor: int) -> Lines:
    with os.fdopen(descriptor) as stream:
        for line in stream:
            values = json.loads(line)
            step = values.pop("step")
            yield step, {name: value for name, value in values.items() if value is not None}


def to_wandb(project: str, out: Path, settings: dict[str, Any], lines: Lines) -> None:
    os.environ.setdefault("WANDB_PROJECT", project)
    os.environ.setdefault("WANDB_DIR", str(out))
    run = importlib.import_module("wandb").init(config=settings)
    for step, values in lines:
        run.log(values, step=step)
    run.finish()


def to_comet(project: str, out: Path, settings: dict[str, Any], lines: Lines) -> None:
    os.environ.setdefault("COMET_PROJECT_NAME", project)
    os.environ.setdefault("COMET_OFFLINE_DIRECTORY", str(out / "comet"))
    experiment = importlib.import_module("comet_ml").start()
    experiment.log_parameters(settings)
    for step, values in lines:
        experiment.log_metrics(values, step=step)
    experiment.end()


def main() -> None:
    descriptor, service, name, out, *flags = sys.argv[1:]
    sys.argv = [name, *flags]
    sys.path = [folder for folder in sys.path if folder]  # ./wandb is a folder of old runs.
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The rank decides when the run ends.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # Nobody would answer a prompt to log in.
    os.dup2(2, 1)
    report = {"wandb": to_wandb, "comet": to_comet}[service]
    try:
        report(name, Path(out).absolute(), settings_of(flags), read_lines(int(descriptor)))
    except ModuleNotFoundError as error:
        sys.exit(f"{service}: {sys.executable} lacks {error.name}; install it, or set ACC_PYTHON")
    except Exception as error:
        sys.exit(f"{service}: {error}")


if __name__ == "__main__":
    main()
