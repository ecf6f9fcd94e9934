"""The processes that the command which acc replaces would start, each with a batch of its own.

The script runs once, and stands for them all: its loaders give it all their rows in each step.
"""

import contextlib
from collections.abc import Iterator, Mapping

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
        self.have_loader = False
        self._are_hidden = False

    @property
    def count(self) -> int:
        runner = SESSION.engine.runner
        batch = runner.settings.values.get("--batch")
        if batch not in (None, "global", "per-device"):
            raise AccError(f"batch is global or per-device, not '{batch}'")
        if self._are_hidden or batch == "global" or not (batch or self.asked):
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

    @contextlib.contextmanager
    def as_one(self) -> Iterator[None]:
        """For code that would make up for holding only a part of the batch."""
        before, self._are_hidden = self._are_hidden, True
        try:
            yield
        finally:
            self._are_hidden = before
