"""Accelerate and Transformers: what a script asks of them becomes acc's options.

They then see one process with one device. Each is patched when the script imports it.
"""

import functools
import importlib.abc
import importlib.util
import inspect
import json
import os
import re
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from acc.script.integrations.configured import CLIPPING
from acc.script.integrations.patches import Patches
from acc.script.integrations.placement import host_for
from acc.script.messages import refusal
from acc.script.session import SESSION
from acc.script.settings import Settings
from acc.versions import reaching_into

Request = Callable[[Iterable[str]], None]

_PRECISION, _ACCUMULATION = "--mixed-precision", "ACCELERATE_GRADIENT_ACCUMULATION_STEPS"


class _AfterImport(importlib.abc.MetaPathFinder):
    def __init__(self, actions: dict[str, Callable[[ModuleType], None]]) -> None:
        self._actions = actions
        for name in [name for name in actions if name in sys.modules]:
            self._patch(actions.pop(name), sys.modules[name])

    @staticmethod
    def _patch(action: Callable[[ModuleType], None], module: ModuleType) -> None:
        with reaching_into(module.__name__.partition(".")[0]):
            action(module)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if not (action := self._actions.pop(name, None)):
            return None
        spec: Any = importlib.util.find_spec(name)
        if not spec:
            return None
        self._actions[name] = action  # This may be only a look, with the import yet to come.
        execute = spec.loader.exec_module

        def execute_and_patch(module: ModuleType) -> None:
            execute(module)
            self._patch(action, module)

        spec.loader.exec_module = execute_and_patch
        return spec


def _fsdp_config(how: Any, offloads: Any, recomputes: Any) -> dict[str, Any]:
    keys = {
        "fsdp_reshard_after_forward": how
        if isinstance(how, bool | None)
        else getattr(how, "name", how).lstrip("_"),
        "fsdp_offload_params": bool(offloads),
        "fsdp_activation_checkpointing": bool(recomputes),
    }
    return {"distributed_type": "FSDP", "fsdp_config": keys}


def _config_of_plugins(given: dict[str, Any]) -> dict[str, Any]:
    """Takes them out of an Accelerator's arguments, and says the same as its config file would."""
    config: dict[str, Any] = {}
    if fsdp := given.pop("fsdp_plugin", None):
        offloads = getattr(fsdp.cpu_offload, "offload_params", False)
        offloads = offloads or isinstance(fsdp.cpu_offload, torch.distributed.fsdp.CPUOffloadPolicy)
        how = fsdp.sharding_strategy or fsdp.reshard_after_forward
        config |= _fsdp_config(how, offloads, fsdp.activation_checkpointing)
    if megatron := given.pop("megatron_lm_plugin", None):
        names = ("tp_degree", "pp_degree", "sequence_parallelism", "recompute_activations")
        keys = {name: getattr(megatron, name) for name in names}
        config |= {"distributed_type": "MEGATRON_LM", "megatron_lm_config": keys}
    if tp := given.pop("torch_tp_plugin", None):
        config["parallelism_config"] = {"tp_size": tp.tp_size}
    if (mesh := given.pop("parallelism_config", None)) and mesh.total_size > 1:
        axes = ("dp_replicate_size", "dp_shard_size", "tp_size", "cp_size", "sp_size")
        config["parallelism_config"] = {axis: getattr(mesh, axis) for axis in axes}
    return config


def _host_map_for(device_map: Any) -> Any:
    """Transformers would measure and reserve the GPU's memory, and spread the layers by hooks."""
    if isinstance(device_map, dict):
        return {name: _host_map_for(device) for name, device in device_map.items()}
    if device_map in ("auto", "balanced", "balanced_low_0", "sequential"):
        return "cpu"
    return device_map if device_map in (None, "disk") else str(host_for(device_map))


class _Libraries:
    def __init__(self, patches: Patches, request: Request) -> None:
        self._patches, self._request = patches, request

    def accelerator(self, module: Any) -> None:
        self._patches.wrap(module.Accelerator, "__init__", self._make_accelerator)

    def launchers(self, module: Any) -> None:
        self._patches.wrap(module, "notebook_launcher", self._launch)
        # A package that is still being imported will take the wrapped one by itself.
        if hasattr(package := sys.modules.get("accelerate"), "notebook_launcher"):
            self._patches.set(package, "notebook_launcher", module.notebook_launcher)

    def plugins(self, module: Any) -> None:
        self._patches.wrap(module.FullyShardedDataParallelPlugin, "__post_init__", self._make_fsdp)

    def training_arguments(self, module: Any) -> None:
        self._patches.wrap(module.TrainingArguments, "__post_init__", self._make_arguments)
        self._patches.set(module, "is_torch_bf16_gpu_available", lambda: True)

    def pretrained_models(self, module: Any) -> None:
        original = module.PreTrainedModel.from_pretrained.__func__

        @functools.wraps(original)
        def load(*args: Any, device_map: Any = None, **kwargs: Any) -> Any:
            return original(*args, device_map=_host_map_for(device_map), **kwargs)

        self._patches.set(module.PreTrainedModel, "from_pretrained", classmethod(load))

    def _make_accelerator(self, original: Any, *args: Any, **kwargs: Any) -> None:
        bound = inspect.signature(original).bind(*args, **kwargs)
        given = bound.arguments
        with reaching_into("accelerate"):
            self._take_plugins(given)
        original(*bound.args, **bound.kwargs)

    def _take(self, config: dict[str, Any], is_deepspeed: bool = False) -> dict[str, str]:
        """Returns the variables, and the precision, which are for the library itself to apply."""
        flags, variables = SESSION.engine.runner.compiler.translate(config, is_deepspeed)
        asked = Settings(tuple(flags))
        self._request(asked.without(_PRECISION).flags)
        return variables | asked.values

    def _take_plugins(self, given: dict[str, Any]) -> None:
        if config := _config_of_plugins(given):
            self._take(config)
        if plugins := given.pop("deepspeed_plugin", None) or given.pop("deepspeed_plugins", None):
            plugin = next(iter(plugins.values())) if isinstance(plugins, dict) else plugins
            taken = self._take(plugin.deepspeed_config, is_deepspeed=True)
            SESSION.engine.configured.update(taken)
            given["mixed_precision"] = given.get("mixed_precision") or taken.get(_PRECISION)
            if (steps := int(taken.get(_ACCUMULATION, 1))) > 1:
                given["gradient_accumulation_steps"] = steps
        if str(given.get("mixed_precision")) == "fp8":
            self._request([f"{_PRECISION}=fp8"])
            given["mixed_precision"] = "bf16"

    @staticmethod
    def _make_fsdp(original: Any, plugin: Any) -> None:
        """These two are about loading in several processes, and want a GPU in this one."""
        plugin.sync_module_states = plugin.cpu_ram_efficient_loading = False
        original(plugin)

    def _launch(self, original: Any, *args: Any, **kwargs: Any) -> None:
        given = inspect.signature(original).bind(*args, **kwargs).arguments
        if given.get("num_nodes", 1) > SESSION.engine.runner.settings.machines:
            raise refusal(
                "a script cannot start ranks on other machines",
                "run it with acc-launch --num_machines on each of them",
            )
        if given.get("num_processes"):
            self._request([f"--devices={given['num_processes']}"])
        variable = "ACCELERATE_MIXED_PRECISION"
        before = os.environ.get(variable, "no")
        os.environ[variable] = given.get("mixed_precision", before)
        try:
            given["function"](*given.get("args", ()))
        finally:
            os.environ[variable] = before

    def _make_arguments(self, original: Any, arguments: Any) -> None:
        if arguments.fsdp:
            config = _loaded(arguments.fsdp_config)
            config = {name.removeprefix("fsdp_"): value for name, value in config.items()}
            words = re.findall(r"\w+", str(arguments.fsdp).lower())
            named = (word for word in words if "shard" in word and word != "full_shard")
            how = next(named, config.get("reshard_after_forward"))
            offloads = (
                config.get("cpu_offload") or config.get("offload_params") or "offload" in words
            )
            self._take(_fsdp_config(how, offloads, config.get("activation_checkpointing")))
            arguments.fsdp = arguments.fsdp_config = None
        if arguments.deepspeed:
            taken = self._take(_loaded(arguments.deepspeed), is_deepspeed=True)
            if limit := taken.pop(CLIPPING, None):
                arguments.max_grad_norm = float(limit)
            SESSION.engine.configured.update(taken)
            if precision := taken.get(_PRECISION):
                setattr(arguments, precision, True)
            if steps := taken.get(_ACCUMULATION):
                arguments.gradient_accumulation_steps = int(steps)
            arguments.deepspeed = None
        original(arguments)


def _loaded(config: Any) -> dict[str, Any]:
    """A dictionary, JSON, or the name of a file of it."""
    if isinstance(config, str | Path):
        is_text = str(config).lstrip().startswith("{")
        config = json.loads(str(config) if is_text else Path(config).read_text())
    return dict(config or {})


def patch_libraries(patches: Patches, request: Request) -> None:
    libraries = _Libraries(patches, request)
    finder = _AfterImport(
        {
            "accelerate.accelerator": libraries.accelerator,
            "accelerate.launchers": libraries.launchers,
            "accelerate.utils.dataclasses": libraries.plugins,
            "transformers.modeling_utils": libraries.pretrained_models,
            "transformers.training_args": libraries.training_arguments,
        }
    )
    sys.meta_path.insert(0, finder)
    patches.callback(sys.meta_path.remove, finder)
