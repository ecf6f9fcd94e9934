"""The options of a run."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

from acc.tools import find_tools


@dataclasses.dataclass(frozen=True)
class Settings:
    """What is None is left to the script's code, and then to the compiler's default."""

    devices: int | None = None
    strategy: str | None = None
    mesh: str | None = None
    sequence_parallel: bool | None = None
    shard: Sequence[str] = ()
    mixed_precision: str | None = None
    grad_accum: int | None = None
    recompute: str | None = None
    offload: str | None = None
    hardware: str | None = None
    target: str | None = None
    arch: str | None = None
    memory_limit: str | None = None
    timeout: int | None = None
    share_gpu: bool = False
    strict: bool = False
    explain: bool = False
    check: bool = False
    is_from_launcher: bool = False
    out: Path | None = None
    dump_passes: Path | None = None
    tools: Path = dataclasses.field(default_factory=find_tools)
    environment: dict[str, str] = dataclasses.field(default_factory=os.environ.copy)
    """As it was at the start: what a script sets, such as its one GPU, is not for the ranks."""

    @property
    def machines(self) -> int:
        """acc-launch says so if there are several."""
        return int(self.environment.get("ACC_NUM_MACHINES", 1))

    def flags(self, *names: str) -> list[str]:
        values = {f"--{name.replace('_', '-')}": getattr(self, name) for name in names}
        return [
            flag if value is True else f"{flag}={value}"
            for flag, given in values.items()
            for value in (given if isinstance(given, list | tuple) else [given])
            if value is not None and value is not False
        ]

    def cache_folder(self) -> Path:
        """As cacheFolder in acc/Support/Cache.h."""
        variable = self.environment.get
        shared = Path(variable("XDG_CACHE_HOME") or Path.home() / ".cache")
        return Path(variable("ACC_CACHE_DIR") or shared / "acc").absolute()
