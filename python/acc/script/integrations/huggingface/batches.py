"""Accelerate's loaders give the first process the rows of all, padded as it would pad each."""

import copy
import importlib
import inspect
import itertools
import sys
from collections.abc import Iterator
from typing import Any

from torch.utils.data import IterableDataset

from acc.script.integrations.loaders import Rows, in_groups
from acc.script.integrations.patching import Patches
from acc.script.messages import refusal
from acc.script.session import SESSION

_FRAMES_OF_A_PATCH = 2


def _stands_for_all(shard: Any) -> bool:
    return bool(
        shard.process_index == 0 and 1 < shard.num_processes == SESSION.engine.processes.count
    )


def joined_batches(shard: Any) -> Iterator[Rows]:
    """What the BatchSamplerShards of all processes yield, side by side."""
    count = 1 if shard.split_batches else shard.num_processes
    full, first = (shard.batch_size or 0) * count, None
    for group in in_groups(shard.batch_sampler, count):
        rows = [*itertools.chain(*group)]
        first = first or rows
        if shard.drop_last and (len(group) < count or len(rows) < full):
            return
        missing = max(full - len(rows), 0) if shard.even_batches else 0
        yield [*rows, *itertools.islice(itertools.cycle(first), missing)]


def rows_of_step(loader: Any, count: int) -> int:
    """In a full batch of a prepared loader. 0 if there is none, or it does not say."""
    sampler = getattr(loader, "batch_sampler", None)
    is_whole = any(getattr(x, "split_batches", False) for x in (loader, sampler))
    is_enlarged = hasattr(getattr(loader, "dataset", None), "num_processes")
    return (getattr(sampler, "batch_size", None) or 0) * (1 if is_whole or is_enlarged else count)


def _batches(original: Any, shard: Any) -> Any:
    if not _stands_for_all(shard):
        return original(shard)
    return SESSION.engine.processes.noting(joined_batches(shard))


def _make_loader(original: Any, loader: Any, dataset: Any, *args: Any, **kwargs: Any) -> None:
    from accelerate.data_loader import IterableDatasetShard

    if isinstance(dataset, IterableDatasetShard) and _stands_for_all(dataset):
        dataset.batch_size = kwargs["batch_size"] = kwargs["batch_size"] * dataset.num_processes
        dataset.num_processes = 1
    original(loader, dataset, *args, **kwargs)


class _Interleaved(IterableDataset[Any]):
    """A streamed data set of many files, of which each process would read its own."""

    def __init__(self, dataset: Any, count: int, rows: int) -> None:
        self._shards = [dataset.shard(num_shards=count, index=x) for x in range(count)]
        self._rows = rows

    def set_epoch(self, epoch: int) -> None:
        for shard in self._shards:
            shard.set_epoch(epoch)

    def __iter__(self) -> Iterator[Any]:
        streams = [iter(x) for x in self._shards]
        while rows := [x for stream in streams for x in itertools.islice(stream, self._rows)]:
            yield from rows


def _prepare(original: Any, *args: Any, **kwargs: Any) -> Any:
    bound = inspect.signature(original).bind(*args, **kwargs)
    given, processes = bound.arguments, SESSION.engine.processes
    loader, dispatches = given["dataloader"], given.get("dispatch_batches")
    is_sharded = 1 < processes.count < getattr(loader.dataset, "n_shards", 0)
    dispatches = given.get("put_on_device") if dispatches is None else dispatches
    if is_sharded and not (dispatches or given.get("split_batches")):
        dataset = _Interleaved(loader.dataset, processes.count, loader.batch_size or 1)
        vars(loader := copy.copy(loader))["dataset"] = dataset
        given["dataloader"] = loader
    return original(*bound.args, **bound.kwargs)


def _make_dispatcher(original: Any, loader: Any, *args: Any, **kwargs: Any) -> None:
    original(loader, *args, **kwargs)
    cut = loader.slice_fn

    def keep_all(batch: Any, own: slice, process_index: int, num_processes: int) -> Any:
        return cut(batch, slice(0, own.stop * num_processes), process_index=0, num_processes=1)

    loader.slice_fn = keep_all


def patch(patches: Patches, module: Any) -> None:
    patches.wrap(module.BatchSamplerShard, "__iter__", _batches)
    patches.wrap(module.DataLoaderShard, "__init__", _make_loader)
    patches.wrap(module.DataLoaderDispatcher, "__init__", _make_dispatcher)
    patches.wrap_everywhere(module, "prepare_data_loader", _prepare)


def _shard(
    original: Any, dataset: Any, num_shards: int, index: int, *args: Any, **kwargs: Any
) -> Any:
    caller = sys._getframe(_FRAMES_OF_A_PATCH).f_globals.get("__name__", "")
    if caller.partition(".")[0] not in ("acc", "accelerate", "datasets"):
        _refuse_first_share(index, num_shards)
    return original(dataset, num_shards, index, *args, **kwargs)


def _split_by_node(original: Any, dataset: Any, rank: int, world_size: int) -> Any:
    _refuse_first_share(rank, world_size)
    return original(dataset, rank, world_size)


def _refuse_first_share(rank: int, count: int) -> None:
    processes = SESSION.engine.processes
    if processes.library and rank == 0 and 1 < count == processes.count:
        raise refusal(
            f"the script takes the data of the first of {count} processes, and acc runs no other",
            f"let prepare() divide it, or use --batch global with {count} times the batch size",
        )


def patch_datasets(patches: Patches, module: Any) -> None:
    for kind in (module.Dataset, module.IterableDataset):
        patches.wrap(kind, "shard", _shard)
    distributed = importlib.import_module("datasets.distributed")
    patches.wrap(distributed, "split_dataset_by_node", _split_by_node)
