"""Tensors and functions on the ranks, known by their handles, and calls of those functions."""

import collections
import ctypes
import dataclasses
import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch

from acc.errors import AccError
from acc.script.client.channel import Reply, uninterrupted
from acc.script.client.compiler import Function, Machine, Slot, with_sites
from acc.script.client.ranks import Ranks
from acc.script.execution.account import Account
from acc.script.graph.nodes import Meta, Role
from acc.script.settings import Settings

_CALLS_IN_FLIGHT = 2
_BRIEF_SECONDS = 3e-4
"""A call that is predicted to take less is asked for its results at once. That saves a round trip,
but the next request has to wait for them."""


def memory_of(dense: torch.Tensor) -> memoryview:
    """Good for as long as the tensor lives."""
    if not dense.is_cpu:
        raise ValueError(f"the memory of a tensor on {dense.device} is not the host's")
    if not dense.nbytes:
        return memoryview(bytearray())
    return memoryview((ctypes.c_char * dense.nbytes).from_address(dense.data_ptr())).cast("B")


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
        self._account = account
        with account.timing("starting the ranks"):
            self.ranks = Ranks(settings, machine)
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
        with uninterrupted(), self.ranks as channel:
            self._receive_awaited()
            dead = (self._dead_owners.pop() for _ in range(len(self._dead_owners)))
            channel.send(kind, *attachments, free=[self._handles.pop(x) for x in dead], **fields)
            if finishing:
                channel.send("finish", function=fields["function"])
                self._awaited = finishing, "finish"
            self._account.wait(channel.await_reply)
            reply = channel.receive()
        if "error" in reply:
            raise AccError(reply["error"])
        return reply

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
        self.ranks.relay_notices()
        return refusals

    def write(
        self, resident: Resident, function: Function, slot: int, real: torch.Tensor | None
    ) -> None:
        """As the function wants it. Without `real`, it is all zeros."""
        dense = [] if real is None else [real.to(resident.slot.stored).contiguous()]
        self.ask(
            "write",
            *map(memory_of, dense),
            tensor=resident.handle,
            function=self._loaded[function],
            slot=slot,
        )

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
        reply = self.ask(
            "call",
            *map(memory_of, inputs),
            finishing=call if is_brief else None,
            function=self._loaded[function],
            tensors=handles,
            scalars=scalars,
        )
        if "fault" in reply:
            raise IndexError(with_sites(reply["fault"], function.sites))
        self._running.append(call)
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
