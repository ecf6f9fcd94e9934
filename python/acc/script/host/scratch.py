"""Weights and moments beyond a small budget lie in a nameless file while the script holds them.

They are ordinary tensors, so any code can initialise, convert or save them. Their pages are the
kernel's cache of that file, which it writes out and drops when memory is short.
"""

import collections
import ctypes
import itertools
import mmap
import os
import tempfile
import threading
import weakref
from typing import IO, Any, NamedTuple

import torch

from acc.script.host.files import (
    LARGE_BYTES,
    are_private_mappings_limited,
    is_unwritten,
    mapping_of,
    memory_of,
)
from acc.script.messages import tell

BUDGET_BYTES = 96 << 20
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _USUAL_THRESHOLD = -1, -3, 32 << 20
_MAP_FIXED, _MAP_NORESERVE, _PUNCH_HOLE = 0x10, 0x4000, 0x3
_PRIVATE = mmap.MAP_PRIVATE | _MAP_NORESERVE
_READ_WRITE = mmap.PROT_READ | mmap.PROT_WRITE

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_long


def _call(name: str, *arguments: int) -> int:
    if (result := getattr(_libc, name)(*map(ctypes.c_long, arguments))) == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return int(result)


def _map_blocks_from(size: int) -> None:
    """In its heap, malloc cannot fit an aligned block into the gap that an equal one has left."""
    _libc.mallopt(_M_MMAP_THRESHOLD, size)
    _libc.mallopt(_M_TRIM_THRESHOLD, 2 * _USUAL_THRESHOLD)


class _Region(NamedTuple):
    offset: int
    size: int
    is_shared: bool


class Scratch:
    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._lock = threading.RLock()
        self._end = 0
        self._regions: dict[int, _Region] = {}
        """By the addresses at which they are mapped."""
        self._in_memory: dict[int, int] = {}
        """The sizes of those that count against the budget."""
        self._numbers = itertools.count()
        self.recent: collections.deque[weakref.ref[torch.Tensor]] = collections.deque()
        """New weights, which their makers may still hold under other names."""

    def kept(self, real: torch.Tensor, will_change: bool = False) -> torch.Tensor:
        """For a tensor that nothing else holds: itself, or a copy in the file."""
        storage = real.untyped_storage()
        if (moved := self.kept_storage(storage, will_change)) is storage:
            return real
        empty = torch.empty(0, dtype=real.dtype, device="cpu")
        return empty.set_(moved, real.storage_offset(), real.shape, real.stride())

    def kept_storage(
        self, storage: torch.UntypedStorage, will_change: bool = False
    ) -> torch.UntypedStorage:
        """Unless it `will_change`, a write takes ordinary memory, and is cheap to notice."""
        size = storage.nbytes()
        if size < LARGE_BYTES or vars(storage).keys() & {"_acc_counted", "_acc_scratch"}:
            return storage
        if not storage.resizable() and mapping_of(storage.data_ptr(), size):
            return storage
        if sum(self._in_memory.values()) + size > BUDGET_BYTES:
            try:
                with self._lock:
                    return self._to_file(storage, will_change or are_private_mappings_limited())
            except OSError as error:
                tell(
                    f"the script's process keeps tensors in its memory, since {_folder()} cannot "
                    f"take them ({error.strerror}); set TMPDIR to a folder on a larger disk",
                    "warning",
                    topic="scratch",
                )
        vars(storage)["_acc_counted"] = number = next(self._numbers)
        self._in_memory[number] = size
        weakref.finalize(storage, self._in_memory.pop, number).atexit = False
        return storage

    def holds(self, real: torch.Tensor) -> bool:
        return "_acc_scratch" in vars(real.untyped_storage())

    def is_as_stored(self, real: torch.Tensor) -> bool:
        """True only if nothing has ever written to it."""
        region = self._regions.get(start := real.untyped_storage().data_ptr())
        return bool(region and not region.is_shared and is_unwritten(start, region.size))

    def place_of(self, real: torch.Tensor) -> tuple[str, int] | None:
        """A path and an offset, for the processes of this machine."""
        region = self._regions.get(start := real.untyped_storage().data_ptr())
        if not (self._file and region and (region.is_shared or self.is_as_stored(real))):
            return None
        path = f"/proc/{os.getpid()}/fd/{self._file.fileno()}"
        return path, region.offset + real.data_ptr() - start

    def before_fork(self) -> None:
        """From now on a write is the writer's own, as in ordinary memory."""
        with self._lock:
            file, self._file, self._end = self._file, None, 0
            while file and self._regions:
                address, (offset, size, is_shared) = self._regions.popitem()
                if is_shared:
                    mode = _PRIVATE | _MAP_FIXED
                    _call("mmap", address, size, _READ_WRITE, mode, file.fileno(), offset)
            if file:
                file.close()  # It lasts as long as those mappings do.

    def _to_file(self, storage: torch.UntypedStorage, is_shared: bool) -> torch.UntypedStorage:
        self._file = self._file or tempfile.TemporaryFile(dir=_folder(), buffering=0)  # noqa: SIM115
        file, size, offset = self._file.fileno(), storage.nbytes(), self._end
        disk, used = os.fstatvfs(file), sum(x.size for x in [*self._regions.values()])
        # The script may be about to save as much to the same disk.
        if disk.f_bavail * disk.f_frsize < used + 2 * size:
            raise OSError(0, "too little is free")
        self._end += size + -size % mmap.PAGESIZE
        _map_blocks_from(LARGE_BYTES)
        rest = memory_of(torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage))
        while rest:
            rest = rest[os.pwrite(file, rest, offset + size - len(rest)) :]
        mode = mmap.MAP_SHARED if is_shared else _PRIVATE
        address = _call("mmap", 0, size, _READ_WRITE, mode, file, offset)
        self._regions[address] = _Region(offset, size, is_shared)
        array: Any = (ctypes.c_char * size).from_address(address)
        weakref.finalize(array, self._release, address, size).atexit = False
        moved = torch.frombuffer(array, dtype=torch.uint8).untyped_storage()
        vars(moved)["_acc_scratch"] = True
        return moved

    def _release(self, address: int, size: int) -> None:
        with self._lock:
            region = self._regions.pop(address, None)
            _call("munmap", address, size)
            if region and self._file:
                hole = self._file.fileno(), _PUNCH_HOLE, region.offset, size
                _libc.fallocate(*map(ctypes.c_long, hole))
        if not self._regions:
            _map_blocks_from(_USUAL_THRESHOLD)


def _folder() -> str:
    """Not /tmp, which is often in memory."""
    return os.environ.get("TMPDIR") or "/var/tmp"
