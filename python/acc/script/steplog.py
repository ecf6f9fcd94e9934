"""metrics.jsonl: a line for each optimizer.step(), written once the ranks have done it."""

import collections
import dataclasses
import itertools
import json
import math
import time
from pathlib import Path

from acc.errors import AccError
from acc.script.nodes import Node


@dataclasses.dataclass
class _Step:
    losses: list[Node]
    norm: Node | None
    lr: float | None

    @property
    def has_started(self) -> bool:
        return not any(node and node.pending for node in (*self.losses, self.norm))


def _finite(number: float | None) -> float | None:
    return number if number is not None and math.isfinite(number) else None


class StepLog:
    def __init__(self, folder: Path) -> None:
        self._path = folder.absolute() / "metrics.jsonl"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._path.open("a").close()
        except OSError as error:
            raise AccError(f"--out: cannot write {self._path}: {error.strerror}") from None
        self.losses: list[Node] = []
        """What backward() was called on since the last step."""
        self.norm: Node | None = None
        """The gradients' norm before clipping."""
        self._steps: collections.deque[_Step] = collections.deque()
        self._count = 0
        self._last_end = time.perf_counter()

    def end_step(self, lr: float | None) -> None:
        self._steps.append(_Step(self.losses, self.norm, lr))
        self.losses, self.norm = [], None

    def drop_unfinished(self) -> None:
        self._steps = collections.deque(step for step in self._steps if step.has_started)
        self.losses, self.norm = [], None

    def _keep_earlier_log(self) -> None:
        if self._path.exists() and self._path.stat().st_size:
            names = (self._path.with_stem(f"metrics.{number}") for number in itertools.count(1))
            self._path.rename(next(name for name in names if not name.exists()))

    def write_finished(self) -> None:
        """No call may be under way."""
        while self._steps and self._steps[0].has_started:
            step = self._steps.popleft()
            if self._count == 0:
                self._keep_earlier_log()
            self._count += 1
            start, self._last_end = self._last_end, time.perf_counter()
            loss = sum(node.value().item() for node in step.losses) if step.losses else None
            line = {
                "step": self._count,
                "loss": _finite(loss),
                "grad_norm": _finite(step.norm.value().item() if step.norm else None),
                "lr": step.lr,
                "step_ms": round((self._last_end - start) * 1e3, 3),
            }
            with self._path.open("a") as file:
                file.write(json.dumps(line) + "\n")
