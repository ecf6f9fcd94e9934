"""The processes that the command which acc replaces would start, each with a batch of its own.

The script runs once, and stands for them all: its loaders give it all their rows in each step.
"""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from acc.errors import AccError
from acc.script.session import SESSION


class Processes:
    def __init__(self, variables: Mapping[str, str]) -> None:
        self.asked = variables.get("ACC_PROCESSES")
        """In Accelerate's words: a count, or "all". lib/Config/Distribution.cpp sets it."""
        self.have_engine = "ACC_HAS_ENGINE" in variables
        """Whether FSDP, DeepSpeed or Megatron would have the model, in place of DDP."""
        self.sharing_rows = 1
        """How many of them have the same batch, as under tensor parallelism that code asks for."""
        self.library: str | None = None
        """The one that would have started them, once the script uses it."""
        self.batches: set[int] = set()
        """The counts of rows in the batches that loaders have joined for them."""
        self.datasets: set[int] = set()
        """The lengths of the data sets that those come from."""
        self.accumulated_steps = 0
        """Those by which the Trainer divides the loss that it is computing."""
        self.loss_divisor = 1.0
        """The last loss over this is the mean of theirs. 1 if its terms grow differently."""
        self._are_hidden = self._were_shown_as_one = False

    @property
    def count(self) -> int:
        return 1 if self._are_hidden else self._all

    def show_count(self) -> int:
        """To code that may make up for them with it."""
        self._were_shown_as_one |= self._are_hidden
        return self.count

    @property
    def averaged(self) -> int:
        """How many a loss is averaged over. One that was scaled by a count of 1 expects that."""
        return 1 if self._were_shown_as_one else self._all

    @property
    def _all(self) -> int:
        runner = SESSION.engine.runner
        batch = runner.settings.values.get("--batch")
        if batch not in (None, "global", "per-device"):
            raise AccError(f"batch is global or per-device, not '{batch}'")
        if batch == "global" or not (batch or self.asked):
            return 1
        if self.asked and self.asked != "all":
            return max(int(self.asked) // self.sharing_rows, 1)
        is_open = runner.settings.values.get("--strategy") == "auto"
        return runner.machine.devices if is_open else runner.machine.data_ranks

    @property
    def multiply_every_loader(self) -> bool:
        """Accelerate's prepared loaders are all that it divides. Others count as global."""
        is_asked = SESSION.engine.runner.settings.values.get("--batch") == "per-device"
        return self.library == "lightning" or (is_asked and not self.library)

    def noting(self, batches: Iterable[list[Any]]) -> Iterator[list[Any]]:
        for rows in batches:
            self.batches.add(len(rows) or 1)
            yield rows

    @contextlib.contextmanager
    def as_one(self) -> Iterator[None]:
        """For code that would make up for holding only a part of the batch."""
        before, self._are_hidden = (self._are_hidden, self._were_shown_as_one), True
        try:
            yield
        finally:
            self._are_hidden, self._were_shown_as_one = before
