"""`fully_shard` and FullyShardedDataParallel. Both leave a model's tensors whole."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from acc.script.integrations.distributed.dtensors import pass_tensors_for_dtensors
from acc.script.integrations.distributed.replicas import require_world_of_one, take_precision
from acc.script.integrations.patching import Patches
from acc.script.session import SESSION

_INNER = "_fsdp_wrapped_module"
_STRATEGIES = {"SHARD_GRAD_OP": "zero2", "NO_SHARD": "ddp", "FULL_SHARD": "fsdp"}


def _request(strategy: str, offloads: bool, policy: Any) -> None:
    SESSION.request(f"--strategy={strategy}", *(["--offload=params"] if offloads else []))
    take_precision(policy)


def request_sharding(how: Any, offloads: bool, policy: Any = None) -> None:
    """`how` is a ShardingStrategy."""
    _request(_STRATEGIES.get(getattr(how, "name", "FULL_SHARD"), "hsdp"), offloads, policy)


def _nothing(*args: Any, **kwargs: Any) -> None:
    pass


def _no_context(*args: Any, **kwargs: Any) -> Any:
    return contextlib.nullcontext()


# FSDP2


@functools.cache
def _sharded_class(kind: type) -> type:
    """FSDPModule's methods all say when to communicate, which the compiler decides."""
    from torch.distributed.fsdp import FSDPModule

    idle = {x: _nothing for x in vars(FSDPModule) if x.startswith("set_") or x.endswith("shard")}
    own = {"__new__": lambda cls, *args, **kwargs: object.__new__(cls), "_apply": kind._apply}  # type: ignore[attr-defined]
    own |= {"unshard": lambda self, async_op=False: _Unsharding() if async_op else None}
    return type(f"FSDP{kind.__name__}", (FSDPModule, kind), idle | own)


class _Unsharding:
    wait = _nothing


def _fully_shard(original: Any, module: Any, *, mesh: Any = None, **options: Any) -> Any:
    from torch.distributed.fsdp import CPUOffloadPolicy, FSDPModule

    if not dist.is_initialized():
        dist.init_process_group()
    require_world_of_one("fully_shard")
    offloads = isinstance(options.get("offload_policy"), CPUOffloadPolicy)
    # Scripts keep the root and the last layers gathered, whatever their strategy is.
    is_fsdp = SESSION.engine.runner.settings.values.get("--strategy") in ("fsdp", "hsdp")
    keeps_weights = options.get("reshard_after_forward") is False and not is_fsdp
    _request("zero2" if keeps_weights else "fsdp", offloads, options.get("mp_policy"))
    if not hasattr(torch.Tensor, "full_tensor"):
        pass_tensors_for_dtensors(mesh or dist.device_mesh.init_device_mesh("cpu", (1,)))
    for part in [module] if isinstance(module, nn.Module) else module:
        if not isinstance(part, FSDPModule):
            part.__class__ = _sharded_class(type(part))  # type: ignore[arg-type]
    return module


# FSDP1


def _wrap(wrapper: Any, module: nn.Module, process_group: Any = None, **options: Any) -> None:
    require_world_of_one("FullyShardedDataParallel", process_group)
    offloads = getattr(options.get("cpu_offload"), "offload_params", False)
    request_sharding(options.get("sharding_strategy"), offloads, options.get("mixed_precision"))
    nn.Module.__init__(wrapper)
    for part in module.modules():
        if any(x.is_meta for x in (*part.parameters(False), *part.buffers(False))):
            (options.get("param_init_fn") or _initialise)(part)
    setattr(wrapper, _INNER, module)
    wrapper._register_state_dict_hook(_without_prefix)
    wrapper._register_load_state_dict_pre_hook(_with_prefix)


def _initialise(part: Any) -> None:
    part.to_empty(device="cpu", recurse=False).reset_parameters()


def _rename(state: dict[str, Any], old: str, new: str) -> None:
    for name in [*state]:  # All move, to keep their order.
        state[new + name.removeprefix(old) if name.startswith(old) else name] = state.pop(name)


def _without_prefix(wrapper: Any, state: dict[str, Any], prefix: str, *_: Any) -> None:
    _rename(state, f"{prefix}{_INNER}.", prefix)


def _with_prefix(state: dict[str, Any], prefix: str, *_: Any) -> None:
    _rename(state, prefix, f"{prefix}{_INNER}.")


def _names_in(model: nn.Module, optimizer: Any) -> Iterator[str]:
    names = {id(x): name.replace(f"{_INNER}.", "") for name, x in model.named_parameters()}
    return (names[id(x)] for group in optimizer.param_groups for x in group["params"])


def _by_name(model: nn.Module, optim: Any, optim_state_dict: Any = None, *_: Any, **__: Any) -> Any:
    """An optimizer's state_dict, with the names of parameters for their numbers."""
    saved = optim_state_dict if isinstance(optim_state_dict, dict) else optim.state_dict()
    names = [*_names_in(model, optim)]
    groups = [x | {"params": [names[at] for at in x["params"]]} for x in saved["param_groups"]]
    return {"state": {names[at]: x for at, x in saved["state"].items()}, "param_groups": groups}


def _to_load(
    model: Any, optim: Any, optim_state_dict: Any, *_: Any, load_directly: bool = False, **__: Any
) -> Any:
    if load_directly:
        optim.load_state_dict(optim_state_dict)
    return optim_state_dict


def _clip(wrapper: Any, max_norm: float, norm_type: float = 2.0) -> torch.Tensor:
    return nn.utils.clip_grad_norm_(wrapper.parameters(), max_norm, norm_type)


def _as_saved(full_optim_state_dict: Any, *_: Any, **__: Any) -> Any:
    """An optimizer pairs its parameters with the saved ones by their order, whatever their keys."""
    return full_optim_state_dict


def patch(patches: Patches, module: Any) -> None:
    patches.wrap_everywhere(module, "fully_shard", _fully_shard)
    patches.wrap_everywhere(module, "register_fsdp_forward_method", _nothing)
    methods = {
        "__init__": _wrap,
        "forward": lambda self, *args, **kwargs: self.module(*args, **kwargs),
        "apply": nn.Module.apply,
        "clip_grad_norm_": _clip,
        "named_buffers": nn.Module.named_buffers,
        "named_parameters": nn.Module.named_parameters,
        "no_sync": _no_context,
        "register_comm_hook": _nothing,
    }
    functions = {
        "fsdp_modules": lambda *args, **kwargs: [],
        "full_optim_state_dict": _by_name,
        "optim_state_dict": _by_name,
        "optim_state_dict_to_load": _to_load,
        "scatter_full_optim_state_dict": _as_saved,
        "set_state_dict_type": _nothing,
        "shard_full_optim_state_dict": _as_saved,
        "sharded_optim_state_dict": _by_name,
        "state_dict_type": _no_context,
        "summon_full_params": _no_context,
    }
    for name, method in (methods | {x: staticmethod(y) for x, y in functions.items()}).items():
        patches.set(module.FullyShardedDataParallel, name, method)
