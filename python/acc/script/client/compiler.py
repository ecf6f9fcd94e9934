"""The script's own acc-compile, which stays alive between functions."""

import dataclasses
import json
import re
import socket
import subprocess
from collections.abc import Sequence
from typing import Any

import torch

from acc.errors import AccError, CaptureError
from acc.script.client.channel import Channel, Reply
from acc.script.messages import tell
from acc.script.settings import Settings

_NOT_THE_COMPILERS = (
    "--batch", "--check", "--max-restarts", "--out", "--profile", "--share-gpu", "--timeout",
    "--tools",
)  # fmt: skip


@dataclasses.dataclass(frozen=True)
class Machine:
    """What the settings come to here."""

    target: str
    arch: str
    plugin: str
    has_own_compiler: bool
    strategy: str
    mesh: str
    offload_dir: str
    devices: int
    data_ranks: int
    memory_limit: int
    memory: float
    """What one device may use."""
    skips_padding: bool
    runtime: str
    ops: frozenset[str]


@dataclasses.dataclass(frozen=True, slots=True)
class Slot:
    """A tensor that a function reads or writes where the ranks keep it."""

    name: str
    shape: list[int]
    stored: torch.dtype
    layout: str
    """Only the compiler can read it."""
    split_dims: list[int]
    """The layout also serves a tensor that differs only in its other dimensions."""
    is_decided: bool
    """If not, the function had no reason for this layout, and a later one may choose another."""


@dataclasses.dataclass(frozen=True, slots=True)
class Input:
    name: str
    stored: torch.dtype
    row_shape: list[int]
    """The whole shape, unless the devices divide it."""


@dataclasses.dataclass(eq=False)
class Function:
    program: bytes
    inputs: list[Input]
    results: list[str]
    early_results: int
    """How many of the first ones are there before a call ends."""
    slots: list[Slot]
    seconds: float
    """As predicted for a call."""
    work_bytes: int
    is_new: bool
    """Whether it was compiled, and not found in the cache."""
    sites: Sequence[str]
    """For each node, where the script made it, or the name of a parameter."""


def with_sites(message: str, sites: Sequence[str]) -> str:
    """A node is named "op#position", so that moving a line does not change the graph."""
    names = {f"'parameter_{position}'": f"'{site}'" for position, site in enumerate(sites) if site}
    message = re.sub(r"'parameter_\d+'", lambda name: names.get(name[0], name[0]), message)
    pattern = r"(?:\S+:\d+/)?(\w+)#(\d+)(?:\.\w+)*"
    return re.sub(pattern, lambda name: f"{name[1]} at {sites[int(name[2])]}", message)


def _line(diagnostic: dict[str, str], sites: Sequence[str]) -> str:
    return with_sites(": ".join(filter(None, (diagnostic["source"], diagnostic["text"]))), sites)


class _Server:
    """It ends as soon as its channel closes, however that happens."""

    def __init__(self, settings: Settings) -> None:
        own, other = socket.socketpair()
        self.channel = Channel(own)
        with other:
            self.process = subprocess.Popen(
                [settings.tools / "acc-compile", "--serve"],
                stdin=other.fileno(),
                stdout=subprocess.DEVNULL,
                cwd=settings.folder,
                env=settings.environment,
                process_group=0,  # Ctrl-C is the script's, which may choose to go on.
            )

    def close(self) -> int:
        self.channel.close()
        return self.process.wait()


class Compiler:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._idle: _Server | None = None

    def close(self) -> None:
        if server := self._idle:
            self._idle = None
            server.close()

    def disown(self) -> None:
        """In a forked process."""
        if self._idle:
            self._idle.channel.close()

    def describe(self, settings: Settings) -> Machine:
        reply = self._ask("describe", flags=self._flags(settings))
        reply["ops"] = frozenset(reply["ops"])
        return Machine(**{field.name: reply[field.name] for field in dataclasses.fields(Machine)})

    def translate(
        self, config: dict[str, Any], is_deepspeed: bool
    ) -> tuple[list[str], dict[str, str]]:
        """The flags and the variables that a config file with these contents would give."""
        plain = json.loads(json.dumps(config, default=str), parse_constant=str)
        reply = self._ask("translate", config=plain, is_deepspeed=is_deepspeed)
        return reply["flags"], reply["variables"]

    def can_import(self, graph: bytes) -> bool:
        return bool(self._ask("import", graph)["succeeds"])

    def forms(self, graph: bytes) -> list[Any]:
        """None of them, if one of the calls cannot be imported."""
        return list(self._ask("import", graph)["forms"])

    def search(
        self, graph: bytes, sites: Sequence[str], settings: Settings, **options: Any
    ) -> tuple[list[str], int]:
        """Under `auto`: the flags and micro-batches that are predicted to be fastest for it."""
        reply = self._ask("compile", graph, sites=sites, flags=self._flags(settings), **options)
        return reply["flags"], reply["micro_batches"]

    def function(
        self, graph: bytes, sites: Sequence[str], settings: Settings, **options: Any
    ) -> Function:
        reply = self._ask("compile", graph, sites=sites, flags=self._flags(settings), **options)
        slots = [Slot(stored=getattr(torch, x.pop("type")), **x) for x in reply["state"]]
        inputs = [Input(stored=getattr(torch, x.pop("type")), **x) for x in reply["inputs"]]
        program, is_new = reply["attachments"][0], reply.get("is_new", False)
        return Function(
            program,
            inputs,
            reply["results"],
            reply["early_results"],
            slots,
            reply["seconds"],
            reply["work_bytes"],
            is_new,
            sites,
        )

    @staticmethod
    def _flags(settings: Settings) -> list[str]:
        return [*settings.without(*_NOT_THE_COMPILERS).flags, f"--num-machines={settings.machines}"]

    def _ask(self, kind: str, *graph: bytes, sites: Sequence[str] = (), **fields: Any) -> Reply:
        """If it is interrupted, the server ends, and the next request starts another."""
        server, self._idle = self._idle or _Server(self._settings), None
        try:
            server.channel.send(kind, *graph, **fields)
            reply = server.channel.receive()
        except ConnectionError:
            raise AccError(f"acc-compile ended with status {server.close()}") from None
        except BaseException:
            server.close()
            raise
        self.close()  # A signal's handler may have started one meanwhile.
        self._idle = server
        for said in reply.get("diagnostics", ()):
            tell(_line(said, sites), said["severity"], topic=said["text"])
        if "rejected" in reply:
            raise CaptureError("\n".join(_line(reason, sites) for reason in reply["rejected"]))
        if "error" in reply:
            raise (CaptureError if graph else AccError)(with_sites(reply["error"], sites))
        return reply
