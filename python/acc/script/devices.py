"""Tensors on the ranks, and calls of compiled functions on them."""

import dataclasses
import itertools
import math
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from acc.script.arena import Arena
from acc.script.compiler import Function, Machine, State
from acc.script.layouts import Split
from acc.script.nodes import Meta, Role
from acc.script.ranks import Command, Ranks, memory_of, uninterrupted
from acc.script.scaling import OVERFLOW_RESULT, SCALE_INPUT, LossScale
from acc.script.settings import Settings

_FAULT = "fault: "
_HOST_BASE, _HOST_BYTES = 1 << 41, 1 << 40
"""Offloaded state lies from hostBase of acc/Program/Instructions.h on, and takes what it uses."""


def _unpadded(local: torch.Tensor, part: torch.Tensor) -> torch.Tensor:
    return local[tuple(map(slice, part.shape))]


class Resident:
    """A tensor in the arenas of the stages that hold it, for as long as this object lives."""

    def __init__(self, devices: "Devices", shaped: Meta, role: Role, state: State) -> None:
        self.devices, self.meta, self.role, self.layout = devices, shaped, role, state.layout
        self.stored = state.narrow_type or shaped.stored
        self.is_offloaded = state.is_offloaded
        self.is_decided = False
        """Whether functions have to take the layout as it is."""
        self.size = max(math.prod(self.layout.local_shape) * self.stored.itemsize, 1)
        self.offsets: dict[int, int] = {}
        """By stage."""
        for stage, arena in enumerate(
            devices.host_arenas if state.is_offloaded else devices.arenas
        ):
            if self.layout.stage in (None, stage):
                self.offsets[stage] = arena.lend(self, self.size)

    def serves_as(self, state: State) -> bool:
        wanted = state.layout, state.narrow_type or self.meta.stored, state.is_offloaded
        return (self.layout, self.stored, self.is_offloaded) == wanted

    def _offset_on(self, rank: int) -> int:
        return self.offsets[self.devices.mesh.stage(rank)]

    def clear(self) -> None:
        for rank, _, _ in self.devices.mesh.parts(self.layout):
            self.devices.ranks.send(rank, Command.CLEAR, self._offset_on(rank), self.size)

    def write(self, whole: torch.Tensor) -> None:
        ranks, shape = self.devices.ranks, self.layout.local_shape
        viewed = whole.reshape(self.layout.view)
        for rank, box, _ in self.devices.mesh.parts(self.layout):
            local = (part := viewed[box]).to(self.stored).contiguous()
            if list(part.shape) != shape:
                local = local.new_zeros(shape)
                _unpadded(local, part).copy_(part)
            ranks.send(rank, Command.WRITE, self._offset_on(rank), local.nbytes, memory_of(local))

    def read(self) -> torch.Tensor:
        self.devices.wait()
        ranks, shape = self.devices.ranks, self.layout.local_shape
        whole = torch.empty(self.meta.shape, dtype=self.stored)
        viewed = whole.view(self.layout.view)
        with uninterrupted():
            for rank, box, is_copy in self.devices.mesh.parts(self.layout):
                if is_copy or not (part := viewed[box]).numel():
                    continue
                is_direct = part.is_contiguous() and list(part.shape) == shape
                local = part if is_direct else whole.new_empty(shape)
                ranks.send(rank, Command.READ, self._offset_on(rank), local.nbytes)
                ranks.receive(rank, memory_of(local))
                if not is_direct:
                    part.copy_(_unpadded(local, part))
        return whole


@dataclasses.dataclass(eq=False)
class ByMicroBatch:
    """Rows as --grad-accum leaves them: by micro-batch, of which the last may be padded."""

    resident: Resident
    rows: int

    def read(self) -> torch.Tensor:
        return self.resident.read().flatten(0, 1)[: self.rows]


@dataclasses.dataclass(eq=False)
class Reply:
    """What rank 0 sends back when a call is done."""

    devices: "Devices"
    function: Function
    data: bytearray
    on_arrival: Callable[[], None]

    def is_set(self, offset: int) -> bool:
        return bool(struct.unpack_from("<f", self.data, offset)[0])


@dataclasses.dataclass(eq=False)
class Fetched:
    """A small result, which comes with the reply."""

    reply: Reply
    offset: int
    meta: Meta

    def read(self) -> torch.Tensor:
        if self.reply.devices.awaited is self.reply:
            self.reply.devices.wait()
        real = torch.empty(self.meta.shape, dtype=self.meta.stored)
        memory_of(real)[:] = memoryview(self.reply.data)[self.offset : self.offset + real.nbytes]
        return real


class Refusal(NamedTuple):
    """A kind of library call that a rank cannot be given."""

    kind: str
    severity: str
    notice: str


class Devices:
    """One call may be under way while the script goes on."""

    def __init__(self, settings: Settings, machine: Machine) -> None:
        self.ranks = Ranks(settings, machine)
        self.mesh = machine.mesh
        self.arenas = [Arena(self.ranks.arena_bytes) for _ in range(self.mesh.stages)]
        self.host_arenas = [Arena(_HOST_BYTES, _HOST_BASE) for _ in range(self.mesh.stages)]
        self.loss_scale = LossScale()
        self.awaited: Reply | None = None
        self._repeatable: tuple[list[Resident], list[bytearray]] | None = None
        """The state and the feeds of the call under way, if it scales its loss."""
        self._numbers: dict[Function, int] = {}
        self._unused_numbers = itertools.count()

    def load(self, function: Function) -> list[Refusal]:
        """It can be called unless there are refusals. No call may be under way."""
        if function in self._numbers:
            return []
        for arena, stage in zip(self.arenas, function.layout["stages"], strict=True):
            arena.reserve_for_work(stage["scratch_bytes"])
        number, ranks = next(self._unused_numbers), range(len(self.ranks))
        with uninterrupted():
            for rank in ranks:
                self.ranks.send(rank, Command.LOAD, number, len(function.program), function.program)
            lines = [line for rank in ranks for line in self._receive_text(rank).splitlines()]
            if not lines:
                self._numbers[function] = number
        self.ranks.relay_notices()
        refusals = [Refusal(*line.split(" ", 2)) for line in lines]
        return list({refusal.kind: refusal for refusal in refusals}.values())

    def _receive_text(self, rank: int) -> str:
        length = bytearray(8)
        self.ranks.receive(rank, memoryview(length))
        text = bytearray(int.from_bytes(length, "little"))
        self.ranks.receive(rank, memoryview(text))
        return text.decode()

    def wait(self) -> None:
        """Raises IndexError if the call under way met an index outside its table."""
        if not (reply := self.awaited):
            return
        while self.awaited:
            self.ranks.await_reply(0)
            with uninterrupted():
                self.ranks.receive(0, memoryview(reply.data))
                if self._repeatable and self._overflowed(reply):
                    self._send_call(reply, *self._repeatable)
                else:
                    self.awaited = self._repeatable = None
        for name, offset in reply.function.layout["results"]:
            if name.startswith(_FAULT) and reply.is_set(offset):
                raise IndexError(reply.function.located(name.removeprefix(_FAULT)))
        reply.on_arrival()

    def _overflowed(self, reply: Reply) -> bool:
        offset = dict(reply.function.layout["results"])[OVERFLOW_RESULT]
        return self.loss_scale.asks_to_repeat(reply.is_set(offset))

    def pack(
        self, function: Function, inputs: dict[str, torch.Tensor], scalars: dict[str, int]
    ) -> list[bytearray]:
        """Each rank's feed. Raises IndexError for an input that would index outside a table."""
        layout = function.layout
        stages = [layout["stages"][self.mesh.stage(rank)] for rank in range(len(self.ranks))]
        feeds = [bytearray(stage["feed_bytes"]) for stage in stages]
        for name, whole in inputs.items():
            about = layout["inputs"][name]
            for bounds in about["ranges"]:
                _check_indices(whole, bounds, function)
            start, splits = about["offset"], [Split(*split) for split in about["splits"]]
            for rank, feed in enumerate(feeds):
                first = self.mesh.start(splits, rank)
                part = _own_rows(whole, about["shape"], layout["micro_batches"], first)
                feed[start : start + part.nbytes] = memory_of(part)
        for rank, feed in enumerate(feeds):
            for name, offset in stages[rank]["scalars"]:
                axis = name.removeprefix("position.")
                number = scalars[name] if axis == name else self.mesh.position(axis, rank)
                struct.pack_into("<q", feed, offset, number)
        return feeds

    def call(
        self,
        function: Function,
        state: list[Resident],
        feeds: list[bytearray],
        on_arrival: Callable[[], None],
    ) -> Reply:
        """Starts a function that is loaded. No other may be under way."""
        reply = Reply(self, function, bytearray(function.layout["fetch_bytes"]), on_arrival)
        self._send_call(reply, state, feeds)
        self.awaited = reply
        self._repeatable = (state, feeds) if SCALE_INPUT in function.layout["inputs"] else None
        return reply

    def _send_call(self, reply: Reply, state: list[Resident], feeds: list[bytearray]) -> None:
        function = reply.function
        offsets = [x.offsets.get(stage, 0) for stage in range(self.mesh.stages) for x in state]
        places = struct.pack(f"<{len(offsets)}q", *offsets)
        for rank, feed in enumerate(feeds):
            if scale := function.layout["inputs"].get(SCALE_INPUT):
                struct.pack_into("<f", feed, scale["offset"], self.loss_scale.value)
            wanted = 0 if rank else len(reply.data)
            self.ranks.send(rank, Command.CALL, self._numbers[function], wanted, places, feed)


def _own_rows(
    whole: torch.Tensor, shape: list[int], micro_batches: int, first: int
) -> torch.Tensor:
    """As BatchLayout in acc/Program/Program.h has it: a slot without a row repeats a real one."""
    if list(whole.shape) == shape and not first:
        return whole
    rows, local = len(whole), shape[-whole.dim()]
    if micro_batches == 1 and first + local <= rows:
        return whole[first : first + local]
    starts = torch.arange(micro_batches)[:, None] * -(-rows // micro_batches) + first
    return whole[(starts + torch.arange(local)).clamp(max=rows - 1)].contiguous()


def _check_indices(indices: torch.Tensor, bounds: dict[str, Any], function: Function) -> None:
    outside = indices[(indices < 0) | (indices >= bounds["limit"])]
    if bounds["ignored"] is not None:
        outside = outside[outside != bounds["ignored"]]
    if len(outside):
        subject = function.located(bounds["subject"])
        raise IndexError(f"index {outside[0]} is outside 0 to {bounds['limit'] - 1}, in {subject}")
