"""Stands in for torch_xla, which would load libtpu here and keep the ranks from it.

The script sees a world of one, as it does under torchrun.
"""

import contextlib
import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from acc.script.integrations.patching import Patches, with_variables
from acc.script.integrations.placement import HOST, ask_for_tpus
from acc.script.messages import refusal
from acc.script.session import SESSION


def _device(*_: Any, **__: Any) -> torch.device:
    ask_for_tpus()
    return HOST


def _giving(value: Any) -> Callable[..., Any]:
    return lambda *_, **__: value


def _same(value: Any, *_: Any, **__: Any) -> Any:
    return value


def _step(optimizer: Any, barrier: bool = False, optimizer_args: Any = None, **_: Any) -> Any:
    return optimizer.step(**optimizer_args or {})


def _all_reduce(reduce_type: str, inputs: Any, scale: float = 1.0, **_: Any) -> Any:
    if isinstance(inputs, torch.Tensor):
        return inputs * scale
    return inputs if scale == 1 else [x.mul_(scale) for x in inputs]


def _spawn(fn: Callable[..., Any], args: Any = (), *_: Any, **__: Any) -> Any:
    ask_for_tpus()
    return fn(0, *args)


def _block() -> Any:
    yield


def _compile(f: Any = None, *_: Any, **__: Any) -> Any:
    """It is a decorator and a context manager too."""
    return f or contextlib.contextmanager(_block)()


def _seed(seed: int, device: Any = None) -> None:
    torch.manual_seed(seed)


class _ParallelLoader:
    def __init__(self, loader: Any, *_: Any, **__: Any) -> None:
        self.per_device_loader = _giving(loader)


_NOTHING = _giving(None)
_MODULES: dict[str, dict[str, Any]] = {
    "": {
        "device": _device, "device_count": _giving(1), "launch": _spawn, "sync": _NOTHING,
        "step": _compile, "compile": _compile, "manual_seed": _seed,
    },
    ".runtime": {
        "world_size": _giving(1), "global_ordinal": _giving(0), "local_ordinal": _giving(0),
        "process_index": _giving(0), "process_count": _giving(1), "device_type": _giving("TPU"),
        "global_runtime_device_count": _giving(1), "initialize_cache": _NOTHING,
    },
    ".core": {},
    ".core.xla_model": {
        "xla_device": _device, "mark_step": _NOTHING, "wait_device_ops": _NOTHING,
        "optimizer_step": _step, "reduce_gradients": _NOTHING, "broadcast_master_param": _NOTHING,
        "xrt_world_size": _giving(1), "get_ordinal": _giving(0), "get_local_ordinal": _giving(0),
        "is_master_ordinal": _giving(True), "master_print": print, "set_rng_state": _seed,
        "REDUCE_SUM": "sum", "REDUCE_MAX": "max", "REDUCE_MIN": "min", "all_reduce": _all_reduce,
        "all_gather": _same, "mesh_reduce": lambda tag, data, reduce_fn: reduce_fn([data]),
        "rendezvous": lambda tag, payload=b"", **_: [payload],
        "add_step_closure": lambda closure, args=(), **_: closure(*args),
        "save": lambda data, file_or_path, *_, **__: torch.save(data, file_or_path),
    },
    ".distributed": {},
    ".distributed.parallel_loader": {"MpDeviceLoader": _same, "ParallelLoader": _ParallelLoader},
    ".distributed.xla_multiprocessing": {"spawn": _spawn},
    ".debug": {},
    ".debug.metrics": {"metrics_report": _giving(""), "short_metrics_report": _giving("")},
}  # fmt: skip


class _StandIn(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        error = refusal(f"acc has no {self.__name__}.{name}", "leave it out: acc does the sharding")
        raise AttributeError(str(error))


def patch_xla(patches: Patches) -> None:
    """Only where the script could have imported it, or the target is its kind."""
    is_wanted = SESSION.engine.runner.machine.has_own_compiler
    if "torch_xla" in sys.modules or not (is_wanted or importlib.util.find_spec("torch_xla")):
        return
    if (
        "USE_TORCH_XLA" not in os.environ
    ):  # Accelerate and Transformers then keep to their usual ways.
        patches.enter_context(with_variables(USE_TORCH_XLA="0"))
    for suffix, names in _MODULES.items():
        name = "torch_xla" + suffix
        module = sys.modules[name] = _StandIn(name)
        vars(module).update(names, __path__=[], __spec__=importlib.machinery.ModuleSpec(name, None))
        patches.callback(sys.modules.pop, name)
        if suffix:
            parent, _, own = name.rpartition(".")
            setattr(sys.modules[parent], own, module)
