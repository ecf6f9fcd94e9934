"""Calls acc-compile, and keeps what it makes on disk."""

import contextlib
import dataclasses
import functools
import hashlib
import json
import os
import re
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from acc.errors import AccError, CaptureError
from acc.script.layouts import Layout, Mesh, Split, layout_of
from acc.script.messages import tell
from acc.script.settings import Settings

_MANY_FUNCTIONS = 30


@dataclasses.dataclass(frozen=True)
class Machine:
    """What the settings come to here."""

    target: str
    arch: str
    strategy: str
    devices: int
    mesh: Mesh
    memory_limit: int | None
    runtime: str
    ops: frozenset[str]


@dataclasses.dataclass(frozen=True, slots=True)
class State:
    """A tensor that a function reads or writes where the ranks keep it."""

    name: str
    shape: tuple[int, ...]
    layout: Layout
    is_decided: bool
    """If not, the function had no reason for this layout, and a later one may choose another."""
    narrow_type: torch.dtype | None
    is_offloaded: bool


def _state(described: dict[str, Any]) -> State:
    shape = tuple(described["shape"])
    splits = tuple(Split(*split) for split in described["splits"])
    chosen = layout_of(tuple(described["view"]) or shape, splits, described["stage"])
    narrow_type = {"bfloat16": torch.bfloat16, "float16": torch.float16}.get(described["type"])
    return State(
        described["name"],
        shape,
        chosen,
        described["is_decided"],
        narrow_type,
        described["is_offloaded"],
    )


def _machine(described: dict[str, Any]) -> Machine:
    described["mesh"] = Mesh(tuple((name, size) for name, size in described.pop("axes")))
    described["ops"] = frozenset(described["ops"])
    return Machine(**described)


@dataclasses.dataclass(eq=False)
class Function:
    """A compiled function. lib/Driver/ScriptFunction.cpp writes the `layout`."""

    program: bytes
    layout: dict[str, Any]
    sites: Sequence[str]
    """For each node, where the script made it, or the name of a parameter."""

    @functools.cached_property
    def state(self) -> list[State]:
        return [_state(described) for described in self.layout["state"]]

    def located(self, message: str) -> str:
        return _with_sites(message, self.sites)


def _with_sites(message: str, sites: Sequence[str]) -> str:
    """A node is named "op#position", so that moving a line does not change the graph."""
    names = {f"'parameter_{position}'": f"'{site}'" for position, site in enumerate(sites) if site}
    message = re.sub(r"'parameter_\d+'", lambda name: names.get(name[0], name[0]), message)
    pattern = r"(\w+)#(\d+)(?:\.\w+)*"
    return re.sub(pattern, lambda name: f"{name[1]} at {sites[int(name[2])]}", message)


class Compiler:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._tool = settings.tools / "acc-compile"
        self._cache = settings.cache_folder() / "scripts"
        self.compiled = 0
        self.seconds = 0.0

        found = ("devices", "target", "arch")
        self._division = settings.flags("strategy", "mesh", "sequence_parallel")
        self._flags = settings.flags("shard", "offload", "memory_limit", "hardware")
        self._flags += [f"--num-machines={settings.machines}"]
        others = settings.flags(*found, "grad_accum", "mixed_precision", "recompute")
        described = self._run([*self._division, *self._flags, *others]).stdout
        self.machine = _machine(json.loads(described))
        self._flags += [f"--{name}={getattr(self.machine, name)}" for name in found]
        self._flags += settings.flags("strict", "explain")
        status = self._tool.stat()
        self._identity = f"{self._tool} {status.st_size} {status.st_mtime_ns}"

    def search(self, graph: bytes, flags: list[str], sites: Sequence[str]) -> dict[str, Any]:
        """Under `auto`: the settings with which this function is predicted to be fastest."""
        done = self._run_on(graph, [*self._division, *self._flags, *flags], sites)
        chosen: dict[str, Any] = json.loads(done.stdout)
        tell(f"--strategy auto {chosen.pop('explanation')}".rstrip())
        return chosen

    def function(self, graph: bytes, flags: list[str], sites: Sequence[str]) -> Function:
        flags = [*self._division, f"--strategy={self.machine.strategy}", *self._flags, *flags]
        entry = self._cache / _digest(f"{self._identity} {flags} ".encode() + graph)
        cached = None if self._settings.dump_passes else _read_entry(entry)
        layout, program = cached or self._compile(graph, flags, sites)
        if not cached:
            _write_entry(entry, layout, program)
        for kind, message in layout["messages"]:
            tell(_with_sites(message, sites), kind, topic=message.partition(": ")[2] or message)
        if "explanation" in layout:
            tell(f"on each device, a function has {layout['explanation']}")
        return Function(program, layout, sites)

    def _compile(
        self, graph: bytes, flags: list[str], sites: Sequence[str]
    ) -> tuple[dict[str, Any], bytes]:
        start = time.perf_counter()
        if dumps := self._settings.dump_passes:
            flags = [*flags, f"--dump-passes={dumps}/function-{self.compiled:02}"]
        done = self._run_on(graph, flags, sites)
        described, _, program = done.stdout.partition(b"\n")
        layout, said = json.loads(described), done.stderr.decode(errors="replace")
        layout["messages"] = re.findall(r"^acc-compile: (note|warning): (.*)", said, re.M)
        self.compiled += 1
        self.seconds += time.perf_counter() - start
        if self.compiled == _MANY_FUNCTIONS:
            tell(
                f"{self.compiled} functions were compiled so far, in {self.seconds:.0f} s. Each "
                "new shape needs one, so padding to a few lengths saves time. The next run finds "
                "them in the cache"
            )
        return layout, program

    def _run_on(
        self, graph: bytes, flags: list[str], sites: Sequence[str]
    ) -> subprocess.CompletedProcess[bytes]:
        """The compiler's errors come out with the script's lines."""
        try:
            return self._run(["script", *flags], graph)
        except AccError as error:
            raise CaptureError(_with_sites(str(error), sites)) from None

    def _run(self, words: list[str], graph: bytes = b"") -> subprocess.CompletedProcess[bytes]:
        """It ends with this process, and leaves no file."""
        done = subprocess.run(
            [self._tool, "--script-function", *words],
            input=graph,
            capture_output=True,
            env=self._settings.environment,
            process_group=0,  # Ctrl-C is the script's, which may choose to go on.
        )
        if done.returncode:
            reason = (
                done.stderr.decode(errors="replace").strip().replace("acc-compile: error: ", "")
            )
            raise AccError(reason or f"acc-compile ended with status {done.returncode}")
        return done


def _digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=16).hexdigest()


def _read_entry(path: Path) -> tuple[dict[str, Any], bytes] | None:
    """None if it is missing or damaged: either way it has to be made."""
    try:
        checksum, _, body = path.read_bytes().partition(b"\n")
    except OSError:
        return None
    with contextlib.suppress(OSError):
        # The compiler drops the entries that were used longest ago.
        os.utime(path, ns=(time.time_ns(), path.stat().st_mtime_ns))
    layout, _, program = body.partition(b"\n")
    return (json.loads(layout), program) if checksum == _digest(body).encode() else None


def _write_entry(path: Path, layout: dict[str, Any], program: bytes) -> None:
    body = json.dumps(layout).encode() + b"\n" + program
    partial = path.with_suffix(f".{os.getpid()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(_digest(body).encode() + b"\n" + body)
        partial.replace(path)
    except OSError as error:
        with contextlib.suppress(OSError):
            partial.unlink()
        tell(f"cannot write to the cache {path.parent}: {error.strerror}", "warning")
