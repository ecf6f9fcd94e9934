"""Process groups and device meshes."""

import inspect
import os
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import device_mesh
from torch.distributed import distributed_c10d as c10d

from acc.script.integrations.distributed import dtensors, fsdp, replicas
from acc.script.integrations.distributed.group import GroupOfOne
from acc.script.integrations.patching import Patches
from acc.script.session import SESSION

_BACKEND = "acc"


def _init_process_group(original: Any, *args: Any, **kwargs: Any) -> None:
    given = inspect.signature(original).bind(*args, **kwargs).arguments
    size = given.get("world_size", -1)
    size = size if size > 0 else int(os.environ.get("WORLD_SIZE", 1))
    if size > 1 and size != SESSION.engine.processes.count:
        return original(*args, **kwargs)  # type: ignore[no-any-return]
    store, backend = torch._C._distributed_c10d.HashStore(), given.get("backend") or "gloo"
    original(backend, timeout=dist.constants.default_pg_timeout, store=store, rank=0, world_size=1)


def _make_group(
    original: Any, size: int, rank: int, ranks: Any, backend: Any, *args: Any, **kwargs: Any
) -> Any:
    if size != 1 or (dist.is_initialized() and dist.get_world_size() > 1):
        return original(size, rank, ranks, backend, *args, **kwargs)
    if _BACKEND not in dist.Backend.backend_list:
        dist.Backend.register_backend(_BACKEND, GroupOfOne, devices=["cpu"])
    group, store = original(size, rank, ranks, _BACKEND, *args, **kwargs | {"device_id": None})
    c10d._world.pg_map[group] = backend, store  # For `get_backend`.
    return group, store


def _default_group(original: Any) -> Any:
    """Accelerate would have made it."""
    processes = SESSION.engine.processes
    if not dist.is_initialized() and processes.library == "accelerate" and processes.count > 1:
        dist.init_process_group()
    return original()


def _make_mesh(original: Any, mesh: Any, device_type: str, *args: Any, **kwargs: Any) -> None:
    original(mesh, "cpu" if device_type == "cuda" else device_type, *args, **kwargs)


def _spawn(original: Any, *args: Any, **kwargs: Any) -> Any:
    """A world of one needs no other process, which would be without acc."""
    given = inspect.signature(original).bind(*args, **kwargs).arguments
    if given.get("nprocs", 1) != 1 or not given.get("join", True):
        return original(*args, **kwargs)
    given["fn"](0, *given.get("args", ()))
    return None


def patch_distributed(patches: Patches) -> None:
    patches.wrap_everywhere(c10d, "init_process_group", _init_process_group)
    patches.wrap(c10d, "_new_process_group_helper", _make_group)
    patches.wrap(c10d, "_get_default_group", _default_group)
    patches.wrap(device_mesh.DeviceMesh, "__init__", _make_mesh)
    patches.wrap(torch.multiprocessing, "spawn", _spawn)
    replicas.patch_ddp(patches)
    patches.after_import(
        {
            "torch.distributed.fsdp": lambda x: fsdp.patch(patches, x),
            "torch.distributed.optim": lambda x: replicas.patch_zero(patches, x),
            "torch.distributed.tensor": lambda x: dtensors.patch(patches, x),
            "torch.distributed.tensor.parallel": lambda x: dtensors.patch_parallel(patches, x),
        }
    )
