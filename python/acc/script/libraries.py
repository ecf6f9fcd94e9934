"""Accelerate, Transformers and TRL: what a script asks of them becomes acc's options.

They then see one process with one device. Each is patched when the script imports it.
"""

import functools
import importlib.abc
import importlib.util
import inspect
import json
import os
import sys
from collections.abc import Callable, Collection
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from acc.script.engine import ENGINE
from acc.script.messages import refusal, tell
from acc.script.patches import Patches
from acc.script.placement import host_for
from acc.versions import reaching_into

Request = Callable[..., None]

_ZERO_STAGES = ("ddp", "zero1", "zero2", "fsdp")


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


def _fsdp_strategy(words: str) -> str:
    words = words.lower()
    if "hybrid" in words:
        return "hsdp"
    if "no_shard" in words:
        return "ddp"
    return "zero2" if "shard_grad_op" in words or "zero2" in words else "fsdp"


def _deepspeed_options(config: dict[str, Any]) -> dict[str, Any]:
    zero = config.get("zero_optimization", {})
    offload = "optimizer" if zero.get("cpu_offload") else None
    for part, what in (("offload_optimizer", "optimizer"), ("offload_param", "params")):
        device = (zero.get(part) or {}).get("device") or "none"
        offload = offload if device == "none" else what
        if device == "nvme":
            tell("the script asks to offload to a disk; acc offloads to host memory instead")
    for part in ("optimizer", "scheduler"):
        if part in config:
            raise refusal(f"acc does not read DeepSpeed's '{part}'", "make it in the script")
    return {"strategy": _ZERO_STAGES[int(zero.get("stage", 0))], "offload": offload}


def _setting(config: dict[str, Any], name: str) -> Any:
    return None if config.get(name) == "auto" else config.get(name)


def _deepspeed_precision(config: dict[str, Any]) -> str | None:
    return next((x for x in ("bf16", "fp16") if config.get(x, {}).get("enabled") is True), None)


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

    def token_scores(self, module: Any) -> None:
        self._patches.set(module.ChunkedLogProbFunction, "apply", staticmethod(_token_scores))

    def _make_accelerator(self, original: Any, *args: Any, **kwargs: Any) -> None:
        bound = inspect.signature(original).bind(*args, **kwargs)
        given = bound.arguments
        with reaching_into("accelerate"):
            self._take_plugins(given)
        original(*bound.args, **bound.kwargs)

    def _take_plugins(self, given: dict[str, Any]) -> None:
        if fsdp := given.pop("fsdp_plugin", None):
            self._take_fsdp(fsdp)
        if tp := given.pop("torch_tp_plugin", None):
            self._request(mesh=f"tp={tp.tp_size}")
        if megatron := given.pop("megatron_lm_plugin", None):
            self._take_megatron(megatron)
        if (mesh := given.pop("parallelism_config", None)) and mesh.total_size > 1:
            self._take_mesh(mesh)
        plugins = given.pop("deepspeed_plugin", None) or given.pop("deepspeed_plugins", None)
        config = {}
        if plugins:
            plugin = next(iter(plugins.values())) if isinstance(plugins, dict) else plugins
            config = plugin.deepspeed_config
            self._request(**_deepspeed_options(config))
            given["mixed_precision"] = given.get("mixed_precision") or _deepspeed_precision(config)
            if (steps := _setting(config, "gradient_accumulation_steps") or 1) > 1:
                given["gradient_accumulation_steps"] = steps
        if str(given.get("mixed_precision")) == "fp8":
            self._request(mixed_precision="fp8")
            given["mixed_precision"] = "bf16"
        if limit := _setting(config, "gradient_clipping"):
            ENGINE.configured.gradient_limit = float(limit)

    def _take_mesh(self, config: Any) -> None:
        if (others := config.cp_size * config.sp_size) > 1:
            tell("the script asks for context or sequence parallelism; those devices divide the "
                 "batch instead, with the same result")  # fmt: skip
        replicas, shards = config.dp_replicate_size, config.dp_shard_size * others
        self._request(mesh=f"dp={replicas},fsdp={shards},tp={config.tp_size}")

    def _take_megatron(self, plugin: Any) -> None:
        is_split = bool(plugin.sequence_parallelism) and plugin.tp_degree > 1
        self._request(
            mesh=f"tp={plugin.tp_degree},pp={plugin.pp_degree}",
            sequence_parallel=is_split,
            recompute="blocks" if plugin.recompute_activations else None,
        )

    def _take_fsdp(self, plugin: Any) -> None:
        how = plugin.sharding_strategy or plugin.reshard_after_forward
        words = {True: "full_shard", False: "shard_grad_op"}.get(how, str(how))
        offloads = getattr(plugin.cpu_offload, "offload_params", False)
        offloads = offloads or isinstance(
            plugin.cpu_offload, torch.distributed.fsdp.CPUOffloadPolicy
        )
        self._request(
            strategy=_fsdp_strategy(words),
            offload="params" if offloads else None,
            recompute="blocks" if plugin.activation_checkpointing else None,
        )

    @staticmethod
    def _make_fsdp(original: Any, plugin: Any) -> None:
        """These two are about loading in several processes, and want a GPU in this one."""
        plugin.sync_module_states = plugin.cpu_ram_efficient_loading = False
        original(plugin)

    def _launch(self, original: Any, *args: Any, **kwargs: Any) -> None:
        given = inspect.signature(original).bind(*args, **kwargs).arguments
        if given.get("num_nodes", 1) > ENGINE.runner.settings.machines:
            raise refusal(
                "a script cannot start ranks on other machines",
                "run it with acc-launch --num_machines on each of them",
            )
        if given.get("num_processes"):
            self._request(devices=given["num_processes"])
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
            how = config.get("reshard_after_forward", "")
            words = f"{arguments.fsdp} {'shard_grad_op' if how is False else how}"
            offloads = config.get("cpu_offload") or config.get("offload_params")
            self._request(
                strategy=_fsdp_strategy(words),
                offload="params" if offloads or "offload" in words.lower() else None,
                recompute="blocks" if config.get("activation_checkpointing") else None,
            )
            arguments.fsdp = arguments.fsdp_config = None
        if arguments.deepspeed:
            config = _loaded(arguments.deepspeed)
            # With "auto" throughout, these say only what the Trainer makes anyway.
            for part in ("optimizer", "scheduler"):
                if set(map(str, config.get(part, {}).get("params", {}).values())) <= {"auto"}:
                    config.pop(part, None)
            self._request(**_deepspeed_options(config))
            if precision := _deepspeed_precision(config):
                setattr(arguments, precision, True)
            if (limit := _setting(config, "gradient_clipping")) is not None:
                arguments.max_grad_norm = limit
            if steps := _setting(config, "gradient_accumulation_steps"):
                arguments.gradient_accumulation_steps = steps
            arguments.deepspeed = None
        original(arguments)


def _token_scores(
    hidden: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    targets: torch.Tensor,
    temperature: float,
    chunk_size: int,
    cap: float | None = None,
    scale: float = 1.0,
    outputs: Collection[str] | None = None,
    *candidates: torch.Tensor | None,
) -> tuple[torch.Tensor | None, ...]:
    """What TRL's trainers compute in an autograd.Function, as ops that the compiler can fuse."""
    if any(tensor is not None for tensor in candidates):
        raise refusal("acc cannot score a subset of the vocabulary for TRL", "turn that off")
    logits = torch.nn.functional.linear(hidden, weight, bias).float() * scale
    logits = (logits if cap is None else (logits / cap).tanh() * cap) / temperature
    logarithms, fixed = logits.log_softmax(-1), logits.detach()
    extras: dict[str, Callable[[], torch.Tensor]] = {
        "entropy": lambda: -(logarithms.exp() * logarithms).sum(-1),
        "log_sum_sq_probs": lambda: (2 * logarithms.detach()).logsumexp(-1),
        "mean_logits": lambda: fixed.mean(-1),
        "is_top1": lambda: fixed.argmax(-1) == targets,
    }
    asked = [
        make() if outputs is None or name in outputs else None for name, make in extras.items()
    ]
    return -torch.nn.functional.cross_entropy(logits, targets, reduction="none"), *asked, None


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
            "trl.kernels.chunked_logprob": libraries.token_scores,
        }
    )
    sys.meta_path.insert(0, finder)
    patches.callback(sys.meta_path.remove, finder)
