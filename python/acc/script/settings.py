"""The options of a run, as acc-launch's flags. Python reads the few that concern it."""

import dataclasses
import functools
import math
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from acc.tools import find_tools

DIVISION = ("--strategy", "--mesh", "--sequence-parallel")
"""These make sense only together."""


def flags_of(keywords: dict[str, Any]) -> tuple[str, ...]:
    return tuple(
        f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
        for name, given in keywords.items()
        for value in (given if isinstance(given, list | tuple) else [given])
        if value is not False
    )


def name_of(flag: str) -> str:
    return flag.partition("=")[0]


@dataclasses.dataclass(frozen=True)
class Settings:
    flags: tuple[str, ...] = ()
    """As in "--strategy=fsdp". What they leave open is left to the script's code."""
    is_from_launcher: bool = False
    folder: Path = dataclasses.field(default_factory=Path.cwd)
    environment: dict[str, str] = dataclasses.field(default_factory=os.environ.copy)
    """These two as they were at the start: a script's one GPU, say, is not for the ranks."""

    def only(self, *names: str) -> list[str]:
        return [flag for flag in self.flags if name_of(flag) in names]

    def without(self, *names: str) -> "Settings":
        kept = tuple(flag for flag in self.flags if name_of(flag) not in names)
        return dataclasses.replace(self, flags=kept)

    def plus(self, flags: Iterable[str]) -> "Settings":
        return dataclasses.replace(self, flags=(*self.flags, *flags))

    @functools.cached_property
    def values(self) -> dict[str, str]:
        """The last of each flag. That of a switch is empty."""
        return {name_of(flag): flag.partition("=")[2] for flag in self.flags}

    @property
    def out(self) -> Path | None:
        return self.folder / self.values["--out"] if "--out" in self.values else None

    @property
    def tools(self) -> Path:
        return Path(self.values.get("--tools") or find_tools())

    @property
    def machines(self) -> int:
        """acc-launch says so if there are several."""
        return int(self.environment.get("ACC_NUM_MACHINES", 1))

    def overridden_by(self, flags: Iterable[str]) -> "Settings":
        names = set(map(name_of, flags := list(flags)))
        return self.without(*names, *(DIVISION if names & set(DIVISION) else ())).plus(flags)


def fit_mesh(mesh: str, devices: int) -> str | None:
    """The axes that divide the batch make up for another count of devices, if they can."""
    sizes = {axis: int(size) for axis, size in re.findall(r"(\w+)\s*=\s*([1-9]\d*)", mesh)}
    if math.prod(sizes.values()) == devices:
        return mesh
    axis = "fsdp" if sizes.get("fsdp", 1) > 1 else "dp"
    for kept in (sizes.keys() - {axis}, sizes.keys() - {"dp", "fsdp"}):
        if devices % (others := math.prod(sizes[name] for name in kept)) == 0:
            fitted = {name: sizes[name] for name in sorted(kept)} | {axis: devices // others}
            return ",".join(f"{name}={size}" for name, size in fitted.items())
    return None
