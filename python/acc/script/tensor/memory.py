"""A tensor's elements in memory that the script can reach past acc, as through a NumPy array."""

import sys
import weakref
import zlib
from typing import Any

import torch

from acc.script.host.files import memory_of
from acc.script.session import SESSION


def sharers(real: torch.Tensor) -> int:
    """How many other tensors use its memory."""
    return int(torch._C._storage_Use_Count(real.untyped_storage()._cdata)) - 2


def _storage_references(real: torch.Tensor) -> int:
    return sys.getrefcount(real.untyped_storage())


_OWN_REFERENCES = _storage_references(torch.empty(1, device="cpu"))


def note_array(real: torch.Tensor, array: Any) -> None:
    """For a tensor that was made from something that may be an array, and may share its memory."""
    with torch._C.DisableTorchFunction():
        is_shared = hasattr(array, "__array_interface__") and not real.untyped_storage().resizable()
        if is_shared:
            vars(real.untyped_storage())["_acc_array"] = weakref.ref(array)


def _has_live_array(real: torch.Tensor) -> bool:
    reference = getattr(real.untyped_storage(), "_acc_array", None)
    array = reference and reference()
    while hasattr(array, "__array_interface__"):
        # Those of this variable, of the call, and of the storage or the array that views it.
        if sys.getrefcount(array) > 3:
            return True
        array = array.base  # type: ignore[union-attr]
    return False


def is_visible_outside(real: torch.Tensor) -> bool:
    """Whether another process or an array uses its memory."""
    return real.is_shared() or _has_live_array(real)


class HostMemory:
    """While it is lent, its changes go to the tensor at each use, and the tensor's come here."""

    def __init__(self, real: torch.Tensor) -> None:
        self.real = real
        self.is_lent = True
        self._bytes = real.untyped_storage().nbytes()
        self._checksum = self._present_checksum()

    @property
    def is_whole(self) -> bool:
        """The script may free a storage by resizing it, and fill it again later."""
        return self.real.untyped_storage().nbytes() >= self._bytes

    def _present_checksum(self) -> int | None:
        if not self.is_whole:
            return None
        if SESSION.scratch.is_as_stored(self.real):
            return -1
        dense = self.real.contiguous()
        return zlib.crc32(memory_of(dense))

    def has_holders(self) -> bool:
        real = self.real
        is_held = sharers(real) > 0 or _storage_references(real) > _OWN_REFERENCES
        return is_held or is_visible_outside(real)

    def take_change(self) -> bool:
        """Whether it was written since this was last asked, or since `write`."""
        before, self._checksum = self._checksum, self._present_checksum()
        return self.is_whole and before != self._checksum

    def write(self, elements: torch.Tensor) -> None:
        if self.is_whole:
            self.real.data.copy_(elements)
        self._checksum = self._present_checksum()
