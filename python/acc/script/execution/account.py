"""What was compiled and why, and where the script's time has gone."""

import collections
import contextlib
import time
from collections.abc import Callable, Iterator

import torch

from acc.script.messages import tell, where

_MANY_FUNCTIONS = 30
_WAITING = "waiting for the ranks"


class Account:
    def __init__(self, explains: bool) -> None:
        self._explains = explains
        self._start = time.perf_counter()
        self.seconds: collections.Counter[str] = collections.Counter()
        self.compiled = self.found = 0
        self._causes: collections.Counter[str] = collections.Counter()
        self._is_timing = False

    @contextlib.contextmanager
    def timing(self, activity: str) -> Iterator[None]:
        """torch.profiler shows it too."""
        if self._is_timing:
            yield
            return
        is_profiled = torch._C._autograd._profiler_enabled()
        self._is_timing, start = True, time.perf_counter()
        try:
            with (
                torch.profiler.record_function(f"acc: {activity}")
                if is_profiled
                else contextlib.nullcontext()
            ):
                yield
        finally:
            self._is_timing = False
            self.seconds[activity] += time.perf_counter() - start  # type: ignore[assignment]

    def wait(self, waiting: Callable[..., None], *arguments: object) -> None:
        """For the ranks. Most waits are too short to afford `timing`."""
        if self._is_timing or torch._C._autograd._profiler_enabled():
            with self.timing(_WAITING):
                return waiting(*arguments)
        start = time.perf_counter()
        waiting(*arguments)
        self.seconds[_WAITING] += time.perf_counter() - start  # type: ignore[assignment]

    def add_function(self, ops: int, bounds: list[int], cause: str, is_new: bool) -> None:
        self.compiled += is_new
        self.found += not is_new
        number, place = self.compiled + self.found, where()
        if self._explains:
            sizes = f", for sizes up to {', '.join(map(str, bounds))}" if bounds else ""
            how = "compiled" if is_new else "found in the cache"
            tell(f"{place}: function {number} of {ops} ops was {how}{sizes}, since {cause}")
        if not is_new or self.compiled > _MANY_FUNCTIONS:
            return
        self._causes[f"{place}, since {cause}"] += 1
        if self.compiled == _MANY_FUNCTIONS:
            commonest, count = self._causes.most_common(1)[0]
            seconds = self.seconds["compiling"]
            tell(
                f"{self.compiled} functions were compiled so far, in {seconds:.0f} s; "
                f"{count} of them at {commonest}. --explain gives the cause of each"
            )

    def close(self) -> None:
        if self._explains and self.seconds:
            total = time.perf_counter() - self._start
            parts = {"in Python": total - sum(self.seconds.values()), **self.seconds}
            spent = ", ".join(f"{seconds:.1f} s {name}" for name, seconds in parts.items())
            tell(f"of {total:.1f} s, the script spent {spent}")
