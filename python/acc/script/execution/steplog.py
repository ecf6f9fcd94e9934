"""Tells the ranks' log of each optimizer.step(), once they have done it."""

import collections
import dataclasses
import math
import time
from pathlib import Path

from acc.errors import AccError
from acc.script.client.devices import Fetched
from acc.script.execution.runner import Runner
from acc.script.graph.nodes import Node


@dataclasses.dataclass
class _Step:
    losses: list[Node]
    norm: Node | None
    lr: float | None

    @property
    def has_started(self) -> bool:
        return not any(node and node.pending for node in (*self.losses, self.norm))

    @property
    def has_finished(self) -> bool:
        places = (node.remote for node in (*self.losses, self.norm) if node)
        return self.has_started and not any(type(x) is Fetched and x.call.function for x in places)


def _finite(number: float | None) -> float | None:
    return number if number is not None and math.isfinite(number) else None


class StepLog:
    def __init__(self, folder: Path) -> None:
        self._folder, path = folder, folder / "metrics.jsonl"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            path.open("a").close()
        except OSError as error:
            raise AccError(f"--out: cannot write {path}: {error.strerror}") from None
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

    def write_finished(self, runner: Runner) -> None:
        while self._steps and self._steps[0].has_finished:
            step = self._steps.popleft()
            self._count += 1
            start, self._last_end = self._last_end, time.perf_counter()
            loss = sum(node.value().item() for node in step.losses) if step.losses else None
            runner.started_devices().ask(
                "log",
                folder=str(self._folder),
                step=self._count,
                loss=_finite(loss),
                grad_norm=_finite(step.norm.value().item() if step.norm else None),
                lr=_finite(step.lr),
                seconds=self._last_end - start,
            )
