"""A DataLoader's batch becomes the batches of all processes, in the order of their ranks."""

import copy
import itertools
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any

from torch.utils.data import DataLoader, IterableDataset

from acc.script.integrations.patching import Patches
from acc.script.session import SESSION

Rows = list[Any]
_INNER = ("batch_sampler", "sampler")


def in_groups(batches: Iterable[Iterable[Any]], count: int) -> Iterator[list[Rows]]:
    remaining = iter(batches)
    while group := [list(x) for x in itertools.islice(remaining, count)]:
        yield group


def _joined(groups: Iterable[Iterable[Iterable[Any]]]) -> Iterator[Rows]:
    return SESSION.engine.processes.noting([*itertools.chain(*group)] for group in groups)


class _Consecutive:
    """Each process takes the next batch."""

    def __init__(self, batches: Any, count: int) -> None:
        self._batches, self._count = batches, count
        self._drops_last = getattr(batches, "drop_last", False)

    def __iter__(self) -> Iterator[Rows]:
        groups = in_groups(self._batches, self._count)
        return _joined(x for x in groups if len(x) == self._count or not self._drops_last)

    def __len__(self) -> int:
        return (len(self._batches) + (0 if self._drops_last else self._count - 1)) // self._count


class _SideBySide:
    """Each process has its own sampler."""

    def __init__(self, samplers: Sequence[Any]) -> None:
        self._samplers = samplers

    def __iter__(self) -> Iterator[Rows]:
        return _joined(itertools.zip_longest(*self._samplers, fillvalue=()))

    def __len__(self) -> int:
        return len(self._samplers[0])


def _for_rank(sampler: Any, rank: int, count: int) -> Any:
    """A copy, if it or one within takes the first of `count` shares, as DistributedSampler does."""
    fields = getattr(sampler, "__dict__", {})
    if fields.get("rank") == 0 and fields.get("num_replicas", fields.get("dp_size")) == count:
        changes = {"rank": rank}
    else:
        inner = {x: _for_rank(fields[x], rank, count) for x in _INNER if x in fields}
        changes = {name: x for name, x in inner.items() if x is not None}
    if not changes:
        return None
    vars(other := copy.copy(sampler)).update(changes)
    return other


def _index_sampler(loader: Any) -> Any:
    if (batches := loader.batch_sampler) is None:
        return loader.sampler
    processes = SESSION.engine.processes
    if (count := processes.count) == 1:
        return batches
    if isinstance(loader.dataset, Sized) and not isinstance(loader.dataset, IterableDataset):
        processes.datasets.add(len(loader.dataset))
    if _for_rank(batches, 0, count) is not None:
        return _SideBySide([_for_rank(batches, rank, count) for rank in range(count)])
    return _Consecutive(batches, count) if processes.multiply_every_loader else batches


def patch_loaders(patches: Patches) -> None:
    patches.set(DataLoader, "_index_sampler", property(_index_sampler))
