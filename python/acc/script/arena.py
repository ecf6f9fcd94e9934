"""Places in the ranks' memory. Functions work at its bottom, and tensors are kept from the top."""

import bisect
import weakref

from acc.errors import AccError

_ALIGNMENT = 256


def _aligned(size: int) -> int:
    return -(-max(size, 1) // _ALIGNMENT) * _ALIGNMENT


class Arena:
    """The same requests get the same offsets, so a loop soon repeats its placements."""

    def __init__(self, capacity: int, base: int = 0) -> None:
        self._capacity = capacity // _ALIGNMENT * _ALIGNMENT
        self._gaps = [(base, base + self._capacity)]
        self._working = 0
        self._released: list[tuple[int, int]] = []
        self._lent: dict[weakref.ref[object], tuple[int, int]] = {}
        self._dead_owners: list[weakref.ref[object]] = []

    def allocate(self, size: int) -> int:
        self._collect()
        size = _aligned(size)
        for index in reversed(range(len(self._gaps))):
            start, end = self._gaps[index]
            if end - size >= max(start, self._working):
                self._gaps[index : index + 1] = [(start, end - size)] if end - size > start else []
                return end - size
        raise self._exhausted(self._working, size)

    def lend(self, owner: object, size: int) -> int:
        """Allocates for as long as the owner lives. An owner has one place at most."""
        offset = self.allocate(size)
        # A built-in as the callback: Python drops a Ctrl-C that arrives in a finaliser's code.
        self._lent[weakref.ref(owner, self._dead_owners.append)] = offset, size
        return offset

    def release(self, offset: int, size: int) -> None:
        self._released.append((offset, offset + _aligned(size)))

    def reserve_for_work(self, size: int) -> None:
        self._collect()
        if size > self._working:
            if not self._gaps or self._gaps[0][0] > 0 or self._gaps[0][1] < size:
                raise self._exhausted(size, 0)
            self._working = size

    def _collect(self) -> None:
        while self._dead_owners:
            self.release(*self._lent.pop(self._dead_owners.pop()))
        gaps = self._gaps
        while self._released:
            start, end = self._released.pop()
            first = last = bisect.bisect(gaps, (start, end))
            if first > 0 and gaps[first - 1][1] == start:
                first -= 1
                start = gaps[first][0]
            if last < len(gaps) and gaps[last][0] == end:
                end = gaps[last][1]
                last += 1
            gaps[first:last] = [(start, end)]

    def _exhausted(self, working: int, more: int) -> AccError:
        kept = self._capacity - sum(end - start for start, end in self._gaps) + more
        return AccError(
            f"out of memory: each device has {self._capacity / 2**20:.1f} MiB, and needs "
            f"{kept / 2**20:.1f} for the script's tensors and {working / 2**20:.1f} to work in. "
            "--strategy fsdp and --offload lessen the first, and --grad-accum and --recompute the "
            "second"
        )
