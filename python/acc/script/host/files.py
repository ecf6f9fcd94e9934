"""Where an ordinary tensor's elements are: in memory, and perhaps in a file mapped there."""

import ctypes
import mmap
import os
import resource
from pathlib import Path
from typing import Any

import torch

from acc.script.session import SESSION

LARGE_BYTES = 1 << 18
_PRESENT, _SWAPPED, _OF_FILE = 0x80, 0x40, 0x20
"""In the last byte of an entry of /proc/self/pagemap."""


def memory_of(dense: torch.Tensor) -> memoryview:
    """It keeps the tensor alive."""
    if not dense.is_cpu:
        raise ValueError(f"the memory of a tensor on {dense.device} is not the host's")
    if not dense.nbytes:
        return memoryview(bytearray())
    array: Any = (ctypes.c_char * dense.nbytes).from_address(dense.data_ptr())
    array.owner = dense
    return memoryview(array).cast("B")


def are_private_mappings_limited() -> bool:
    """`ulimit -d` counts them in full, whether or not they are ever written."""
    return resource.getrlimit(resource.RLIMIT_DATA)[0] != resource.RLIM_INFINITY


def mapping_of(address: int, size: int) -> tuple[str, int, int] | None:
    """The path, inode and offset, for a private mapping."""
    with Path("/proc/self/maps").open("rb") as lines:
        for line in lines:
            span, _, rest = line.partition(b" ")
            start, end = (int(x, 16) for x in span.split(b"-"))
            if start <= address < end:
                mode, offset, _, inode, *path = os.fsdecode(rest).rstrip("\n").split(maxsplit=4)
                is_private = mode.endswith("p") and int(inode) and address + size <= end
                return (
                    (path[0], int(inode), int(offset, 16) + address - start) if is_private else None
                )
    return None


def is_unwritten(address: int, size: int) -> bool:
    """Of a private mapping: whether all its pages are still the file's."""
    first, last = address // mmap.PAGESIZE, (address + size - 1) // mmap.PAGESIZE
    try:
        with Path("/proc/self/pagemap").open("rb", buffering=0) as pages:
            states = set(os.pread(pages.fileno(), 8 * (last + 1 - first), 8 * first)[7::8])
    except OSError:  # A sandbox may hide it.
        return False
    return all(x & _OF_FILE or not x & (_PRESENT | _SWAPPED) for x in states)


def slice_of(real: torch.Tensor) -> dict[str, Any] | None:
    """As request::FileSlice, if the ranks may be able to read a large tensor by themselves."""
    is_plain = real.is_contiguous() and not (real.is_conj() or real.is_neg())
    if real.nbytes < LARGE_BYTES or not is_plain or real.untyped_storage().resizable():
        return None
    address, size = real.data_ptr(), real.nbytes
    try:
        if scratch := SESSION.scratch.place_of(real):
            (path, offset), inode = scratch, None
        elif (mapping := mapping_of(address, size)) and is_unwritten(address, size):
            path, inode, offset = mapping
        else:
            return None
        about = Path(path).stat()
    except OSError:  # The file has been deleted.
        return None
    if inode not in (None, about.st_ino):
        return None
    return {
        "path": path,
        "offset": offset,
        "type": str(real.dtype).removeprefix("torch."),
        "signature": f"{about.st_ino} {about.st_size} {about.st_mtime_ns}",
    }
