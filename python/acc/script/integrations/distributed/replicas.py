"""DistributedDataParallel, SyncBatchNorm and ZeroRedundancyOptimizer."""

import contextlib
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from acc.script.integrations.patching import Patches
from acc.script.messages import refusal
from acc.script.session import SESSION

PRECISIONS = {torch.bfloat16: "bf16", torch.float16: "fp16"}


def require_world_of_one(wrapper: str, group: Any = None) -> None:
    is_group = isinstance(group, torch.distributed.ProcessGroup)
    if (count := torch.distributed.get_world_size(group if is_group else None)) > 1:
        raise refusal(
            f"{wrapper} would average gradients among {count} processes, of which acc runs only "
            "this one",
            "ask the script for one device, and give acc-launch the count with -n",
        )


def take_precision(policy: Any) -> None:
    if precision := PRECISIONS.get(getattr(policy, "param_dtype", None)):  # type: ignore[arg-type]
        SESSION.request(f"--mixed-precision={precision}")


def _wrap(
    wrapper: Any, module: nn.Module, device_ids: Any = None, *args: Any, **options: Any
) -> None:
    require_world_of_one("DistributedDataParallel", options.get("process_group"))
    take_precision(options.get("mixed_precision"))
    nn.Module.__init__(wrapper)
    wrapper.module, wrapper.device_ids = module, device_ids
    wrapper.require_backward_grad_sync = wrapper.require_forward_param_sync = True
    wrapper.find_unused_parameters = options.get("find_unused_parameters", False)
    wrapper.static_graph, wrapper._use_replicated_tensor_module = False, False
    wrapper.broadcast_buffers, wrapper.parameters_to_ignore = True, set()


def _attribute(wrapper: Any, name: str) -> Any:
    """Also the model's, for a script that has only ever had one process."""
    try:
        return nn.Module.__getattr__(wrapper, name)
    except AttributeError:
        if name.startswith("_") or name == "module":
            raise
        return getattr(wrapper.module, name)


def _forward(wrapper: Any, *args: Any, **kwargs: Any) -> Any:
    if "process_group" in vars(wrapper):  # It was made before acc was enabled.
        require_world_of_one("DistributedDataParallel", wrapper.process_group)
    return wrapper.module(*args, **kwargs)


def _hook(wrapper: Any, state: Any = None, hook: Any = None) -> None:
    """Those that PyTorch brings only compress what would travel."""
    if hook and not getattr(hook, "__module__", "").startswith("torch."):
        raise refusal(
            "a communication hook of the script's would never be called",
            "change the gradients between backward() and the optimizer's step",
        )


def patch_ddp(patches: Patches) -> None:
    replaced = {
        "__init__": _wrap,
        "__getstate__": nn.Module.__getstate__,
        "__setstate__": nn.Module.__setstate__,
        "__getattr__": _attribute,
        "forward": _forward,
        "join": lambda *args, **kwargs: contextlib.nullcontext(),
        "register_comm_hook": _hook,
        "_get_ddp_logging_data": lambda self: {},
        "_register_builtin_comm_hook": _hook,
        "_set_static_graph": _hook,
    }
    for name, method in replaced.items():
        patches.set(DistributedDataParallel, name, method)
    patches.add(DistributedDataParallel, "process_group", _DefaultGroup())
    patches.add(DistributedDataParallel, "reducer", _IdleReducer())
    # The statistics are those of the whole batch in any case.
    patches.set(nn.SyncBatchNorm, "forward", nn.modules.batchnorm._BatchNorm.forward)


class _IdleReducer:
    """Lightning prepares it before a manual backward pass."""

    def prepare_for_backward(self, outputs: Any) -> None:
        pass

    def _rebuild_buckets(self) -> bool:
        return False


class _DefaultGroup:
    """Not an attribute of the wrapper, which can then be copied and saved."""

    def __get__(self, wrapper: Any, owner: Any = None) -> Any:
        return torch.distributed.group.WORLD


def _make_zero(
    kind: type,
    params: Any,
    optimizer_class: Any,
    process_group: Any = None,
    parameters_as_bucket_view: bool = False,
    overlap_with_ddp: bool = False,
    **defaults: Any,
) -> Any:
    """Gives the inner optimizer itself, whose state is always whole."""
    require_world_of_one("ZeroRedundancyOptimizer", process_group)
    if overlap_with_ddp:
        raise refusal("DistributedDataParallel steps no optimizer here", "drop overlap_with_ddp")
    if "--strategy" not in SESSION.engine.runner.settings.values:
        SESSION.request("--strategy=zero1")
    optimizer = optimizer_class(params, **defaults)
    optimizer.consolidate_state_dict = lambda to=0: None
    return optimizer


def patch_zero(patches: Patches, module: Any) -> None:
    class ZeroRedundancyOptimizer(module.ZeroRedundancyOptimizer):  # type: ignore[misc]
        __new__: Any = _make_zero

    patches.set(module, "ZeroRedundancyOptimizer", ZeroRedundancyOptimizer)
