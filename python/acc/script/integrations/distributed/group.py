"""The process group of a world of one. It opens no socket, and reads no tensor."""

from typing import Any

import torch
import torch.distributed as dist
from torch.utils._pytree import tree_leaves

from acc.script.messages import tell, where
from acc.script.session import SESSION


def _done(result: Any) -> Any:
    future: torch.futures.Future[Any] = torch.futures.Future()
    future.set_result(result)
    return torch._C._distributed_c10d._create_work_from_future(future)  # type: ignore[attr-defined]


def _keep(group: Any, tensors: Any, *options: Any, **named: Any) -> Any:
    return _done(tensors)


def _copy(group: Any, targets: Any, sources: Any, *options: Any, **named: Any) -> Any:
    with torch.no_grad():
        for target, source in zip(tree_leaves(targets), tree_leaves(sources), strict=True):
            target.copy_(source.reshape(target.shape))
    return _done(targets)


_ProcessGroup: Any = dist.ProcessGroup


class GroupOfOne(_ProcessGroup):  # type: ignore[misc]
    def __init__(self, store: Any, rank: int, size: int, timeout: Any) -> None:
        super().__init__(rank, size)

    _device_types = (torch.device("cpu"),)

    allreduce_coalesced = broadcast = reduce = _keep
    allgather = allgather_coalesced = allgather_into_tensor_coalesced = _allgather_base = _copy
    reduce_scatter = reduce_scatter_tensor_coalesced = _reduce_scatter_base = _copy
    alltoall = alltoall_base = gather = scatter = _copy
    # The same, as later releases call them.
    all_gather_single = all_gather_single_coalesced = all_to_all_single = gather_single = _copy
    reduce_scatter_single = reduce_scatter_single_coalesced = _copy

    def allreduce(self, tensors: Any, *options: Any, **named: Any) -> Any:
        processes = SESSION.engine.processes
        if processes.library == "accelerate" and processes.count > 1:
            tell(
                f"{where()}: torch.distributed has a world of one, so divide this by "
                "get_world_size() and not by num_processes, or use accelerator.reduce",
                "warning",
                topic="all_reduce",
            )
        return _done(tensors)

    def barrier(self, *options: Any, **named: Any) -> Any:
        return _done(None)

    def monitored_barrier(self, *options: Any, **named: Any) -> None:
        pass

    def getBackendName(self) -> str:
        return "acc"

    def _set_group_name(self, name: str) -> None:
        self._name = name

    def _set_group_desc(self, description: str) -> None:
        self._description = description

    group_name = property(lambda self: self._name)
    group_desc = property(lambda self: self._description)
