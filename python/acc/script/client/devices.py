"""Tensors and functions on the ranks, known by their handles, and calls of those functions."""

import collections
import dataclasses
import functools
import itertools
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch

from acc.errors import AccError, RankError
from acc.script.client.channel import Reply, uninterrupted
from acc.script.client.compiler import Function, Machine, Slot, with_sites
from acc.script.client.ranks import Ranks
from acc.script.client.recovery import Irrecoverable, Journal
from acc.script.execution.account import Account
from acc.script.graph.nodes import Meta, Role
from acc.script.host.files import memory_of, slice_of
from acc.script.messages import tell
from acc.script.settings import Settings

_CALLS_IN_FLIGHT = 2
_BRIEF_SECONDS = 3e-4
"""A call that is predicted to take less is asked for its results at once. That saves a round trip,
but the next request has to wait for them."""


class OutOfMemoryError(AccError, torch.OutOfMemoryError):
    """In PyTorch's words, by which Accelerate and Lightning know to try a smaller batch."""


def _tensor_of(elements: bytearray, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    real = torch.empty(shape, dtype=dtype)
    memory_of(real)[:] = elements
    return real


def _without_padding(padded: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    return padded if padded.shape == tuple(shape) else padded[tuple(map(slice, shape))].clone()


class Resident:
    """A tensor that the ranks keep for as long as this object lives."""

    __slots__ = (
        "__weakref__", "devices", "handle", "is_decided", "label", "labelled", "role", "shape",
        "slot",
    )  # fmt: skip

    def __init__(self, devices: "Devices", slot: Slot, role: Role, shape: Sequence[int]) -> None:
        self.devices, self.role = devices, role
        self.shape = shape
        """Without the padding, which the slot's has."""
        self.handle = devices.handle_for(self)
        self.slot = slot
        """That of the last function to use it."""
        self.is_decided = False
        """Whether functions have to take its layout as it is."""
        self.label: tuple[Any, ...] = ()
        self.labelled: Meta | None = None
        """What a plan calls it, for as long as it has that shape and its slot."""

    def lie_as(self, slot: Slot) -> None:
        self.slot, self.labelled = slot, None
        self.is_decided |= slot.is_decided

    def read(self) -> torch.Tensor:
        return _without_padding(self.read_padded(), self.shape)

    def read_padded(self) -> torch.Tensor:
        self.devices.wait()
        reply = self.devices.ask("read", tensor=self.handle)
        return _tensor_of(reply["attachments"][0], self.slot.shape, getattr(torch, reply["type"]))


@dataclasses.dataclass(eq=False)
class ByMicroBatch:
    """Rows as --grad-accum leaves them: by micro-batch, of which the last may be padded."""

    resident: Resident

    def read(self) -> torch.Tensor:
        return _without_padding(self.resident.read_padded().flatten(0, 1), self.resident.shape)


@dataclasses.dataclass(eq=False)
class RunningCall:
    devices: "Devices"
    function: Function | None
    """None once it has finished."""
    on_arrival: Callable[[], None]
    replies: dict[str, Reply] = dataclasses.field(default_factory=dict)
    """To "peek" and to "finish"."""


@dataclasses.dataclass(eq=False)
class Fetched:
    """A small result, which the ranks send by themselves."""

    call: RunningCall
    index: int
    meta: Meta
    padded_shape: Sequence[int]

    def read(self) -> torch.Tensor:
        elements = self.call.devices.result_of(self.call, self.index)
        padded = _tensor_of(elements, self.padded_shape, self.meta.stored)
        return _without_padding(padded, self.meta.stored_shape)


class Devices:
    """Two calls may be under way while the script goes on."""

    def __init__(self, settings: Settings, machine: Machine, account: Account) -> None:
        self._account, self._target = account, machine.target
        restarts = int(settings.values.get("--max-restarts", 0))
        self._journal = Journal(restarts) if restarts else None
        self._start = functools.partial(Ranks, settings, machine)
        with account.timing("starting the ranks"):
            self.ranks = self._start()
        self._running: collections.deque[RunningCall] = collections.deque()
        self._awaited: tuple[RunningCall, str] | None = None
        """A call and the request about it, if the reply is still to be read."""
        self._unused_handles = itertools.count()
        self._handles: dict[weakref.ref[object], int] = {}
        self._dead_owners: list[weakref.ref[object]] = []
        self._loaded: weakref.WeakKeyDictionary[Function, int] = weakref.WeakKeyDictionary()

    def handle_for(self, owner: object) -> int:
        """It is freed with the first request after the owner's end."""
        # A built-in as the callback: Python drops a Ctrl-C that arrives in a finaliser's code.
        self._handles[weakref.ref(owner, self._dead_owners.append)] = handle = next(
            self._unused_handles
        )
        return handle

    def ask(
        self,
        kind: str,
        *attachments: bytes | memoryview,
        finishing: RunningCall | None = None,
        **fields: Any,
    ) -> Reply:
        with uninterrupted():
            dead = (self._dead_owners.pop() for _ in range(len(self._dead_owners)))
            fields["free"] = [*fields.get("free", ()), *(self._handles.pop(x) for x in dead)]
            if self._journal and fields["free"]:
                self._journal.add("free", {"free": fields["free"]})
            reply: Reply = self._surviving(self._exchange, kind, attachments, fields, finishing)
        if reply.get("is_out_of_memory"):
            raise OutOfMemoryError(f"{self._target.upper()} {reply['error']}")
        if "error" in reply:
            raise AccError(reply["error"])
        return reply

    def _exchange(
        self, kind: str, attachments: Any, fields: dict[str, Any], finishing: RunningCall | None
    ) -> Reply:
        with self.ranks as channel:
            self._receive_awaited()
            channel.send(kind, *attachments, **fields)
            if finishing:
                channel.send("finish", function=fields["function"])
                self._awaited = finishing, "finish"
            self._account.wait(channel.await_reply)
            return channel.receive()

    def _surviving(self, action: Callable[..., Any], *arguments: Any) -> Any:
        """Under --max_restarts, it is done again with new ranks if these are lost."""
        while True:
            try:
                return action(*arguments)
            except RankError as loss:
                if not self._journal or not self.ranks.have_failed:
                    raise
                with uninterrupted():
                    self._recover(self._journal, loss)

    def _recover(self, journal: Journal, loss: RankError) -> None:
        while journal.restarts < journal.most_restarts:
            journal.restarts += 1
            count = f"{journal.restarts} of {journal.most_restarts}"
            tell(f"{loss}\nrestart {count}: new ranks go on from where those were", "warning")
            self.ranks.close()
            self._awaited = None
            try:
                self.ranks = self._start()
                with self.ranks as channel:
                    return journal.replay(channel)
            except Irrecoverable as error:
                self.ranks.disown(str(error))
                raise RankError(f"{loss}\n{error}") from None
            except RankError as again:
                loss = again
        raise loss

    def snapshot_if_due(self, ends_step: bool) -> None:
        """The calls still count as running afterwards, so that no result depends on when."""
        if not (journal := self._journal) or not journal.is_due(ends_step):
            return
        for call in [*self._running]:
            if call.function and call.function.early_results:
                self._await(call, "peek")
            self._await(call, "finish")
        with uninterrupted():
            start = time.monotonic()
            (description,) = self.ask("save", snapshot=journal.snapshot + 1)["attachments"]
            programs = {handle: x.program for x, handle in self._loaded.items()}
            journal.begin_at(description, programs, time.monotonic() - start)

    def load(self, function: Function) -> dict[str, list[str]]:
        """It can be called unless the ranks refuse kinds of library call, each with a notice."""
        if function in self._loaded:
            return {}
        self.wait()
        with uninterrupted():
            handle = self.handle_for(function)
            refusals: dict[str, list[str]] = self.ask("load", function.program, function=handle)[
                "refusals"
            ]
            if not refusals:
                self._loaded[function] = handle
                if self._journal:
                    program = function.program
                    self._journal.add("load", {"function": handle}, lambda: [program])
        self.ranks.relay_notices()
        return refusals

    def unload_all(self) -> bool:
        """Each function keeps room to work in. False if there were none."""
        self.wait()
        with uninterrupted():
            handles = [*self._loaded.values()]
            self._loaded.clear()
            self.ask("free", free=handles)
        return bool(handles)

    def write(
        self, resident: Resident, function: Function, slot: int, real: torch.Tensor | None
    ) -> None:
        """As the function wants it. Without `real`, it is all zeros."""
        stored = resident.slot.stored
        fields: dict[str, Any] = {"tensor": resident.handle, "slot": slot}
        fields["function"] = self._loaded[function]

        def elements() -> list[memoryview]:
            return [] if real is None else [memory_of(real.to(stored).contiguous())]

        file = None if real is None else slice_of(real)
        if not (file and self.ask("write", **fields, file=file)["is_read"]):
            self.ask("write", *elements(), **fields, file=None)
        if self._journal:
            self._journal.add("write", fields | {"file": None}, elements)

    def call(
        self,
        function: Function,
        tensors: Sequence[Resident | None],
        inputs: Sequence[torch.Tensor],
        scalars: dict[str, int],
        on_arrival: Callable[[], None],
    ) -> RunningCall:
        """Raises IndexError for an input that would index outside a table."""
        handles = [x.handle if x else 0 for x in tensors]
        call = RunningCall(self, function, on_arrival)
        is_brief = function.seconds < _BRIEF_SECONDS and not (
            self._running or function.early_results
        )
        fields: dict[str, Any] = {"tensors": handles, "scalars": scalars}
        fields["function"] = self._loaded[function]
        elements = [*map(memory_of, inputs)]
        reply = self.ask("call", *elements, finishing=call if is_brief else None, **fields)
        if "fault" in reply:
            raise IndexError(with_sites(reply["fault"], function.sites))
        self._running.append(call)
        if self._journal:
            self._journal.add("call", fields, elements.copy, call.replies)
        return call

    @property
    def is_busy(self) -> bool:
        return bool(self._running)

    def wait(self, calls_left: int = 0) -> None:
        while len(self._running) > calls_left:
            self.finish_oldest()

    def make_room_for_call(self) -> None:
        self.wait(_CALLS_IN_FLIGHT - 1)

    def result_of(self, call: RunningCall, index: int) -> bytearray:
        while (function := call.function) and call is not self._running[0]:
            self.finish_oldest()
        if function and index < function.early_results:
            self._await(call, "peek")
            if (early := call.replies.get("peek")) and not early.keys() & {"error", "fault"}:
                return early["attachments"][index]  # type: ignore[no-any-return]
        while call.function:
            self.finish_oldest()
        return call.replies["finish"]["attachments"][index]  # type: ignore[no-any-return]

    def finish_oldest(self) -> None:
        """Raises IndexError if the call met an index outside its table."""
        self._await(call := self._running[0], "finish")
        if not (function := call.function):
            return
        # No signal's handler runs between these two, since there is no call or jump.
        call.function = None
        self._running.popleft()
        reply = call.replies["finish"]
        if "error" in reply:
            raise AccError(reply["error"])
        if "fault" in reply:
            raise IndexError(with_sites(reply["fault"], function.sites))
        call.on_arrival()

    def _await(self, call: RunningCall, kind: str) -> None:
        self._surviving(self._await_once, call, kind)

    def _await_once(self, call: RunningCall, kind: str) -> None:
        """A signal's handler may use the ranks meanwhile, and finish this very call."""
        with self.ranks as channel:
            while not call.replies.keys() & {kind, "finish"}:
                if not self._awaited:
                    self._request(call, kind)
                self._account.wait(channel.await_reply, lambda: self._awaited is not None)
                with uninterrupted():
                    self._receive_awaited()

    def _request(self, call: RunningCall, kind: str) -> None:
        with uninterrupted(), self.ranks as channel:
            is_answered = call.replies.keys() & {kind, "finish"}
            if not (self._awaited or is_answered) and (function := call.function):
                channel.send(kind, function=self._loaded[function])
                self._awaited = call, kind

    def _receive_awaited(self) -> None:
        if self._awaited:
            with self.ranks as channel:
                call, kind = self._awaited
                call.replies[kind], self._awaited = channel.receive(), None
