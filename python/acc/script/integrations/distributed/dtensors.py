"""In a world of one, a DTensor is the whole tensor. So an ordinary one takes its place."""

from typing import Any

import torch

from acc.script.integrations.distributed.replicas import require_world_of_one
from acc.script.integrations.patching import Patches
from acc.script.session import SESSION


def _itself(tensor: Any, *args: Any, **kwargs: Any) -> Any:
    return tensor


def pass_tensors_for_dtensors(mesh: Any) -> None:
    """From the first sharded module on."""
    from torch.distributed.tensor import Replicate, Shard

    if hasattr(torch.Tensor, "full_tensor"):
        return
    assert SESSION.activation
    placements = (*[Replicate()] * (mesh.ndim - 1), Shard(0))
    attributes = dict.fromkeys(["full_tensor", "redistribute", "to_local"], _itself)
    for name, value in (attributes | {"device_mesh": mesh, "placements": placements}).items():
        SESSION.activation.patches.add(torch.Tensor, name, value)


def _distribute(original: Any, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    return tensor.detach() if hasattr(tensor, "full_tensor") else original(tensor, *args, **kwargs)


def _parallelize(
    original: Any, module: Any, device_mesh: Any = None, *args: Any, **kwargs: Any
) -> Any:
    require_world_of_one("parallelize_module")
    if "--strategy" not in SESSION.engine.runner.settings.values:
        SESSION.request("--strategy=tp")
    if device_mesh:
        pass_tensors_for_dtensors(device_mesh)
    return module


def patch(patches: Patches, module: Any) -> None:
    patches.wrap_everywhere(module, "distribute_tensor", _distribute)


def patch_parallel(patches: Patches, module: Any) -> None:
    patches.wrap_everywhere(module, "parallelize_module", _parallelize)
