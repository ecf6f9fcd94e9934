"""Accelerate distributes nothing. It counts its processes, and leaves their work to the ranks."""

import contextlib
import importlib
import inspect
import math
import os
import types
from typing import Any

import torch

from acc.script.integrations.averaging import as_averaged
from acc.script.integrations.deepspeed import Schedule
from acc.script.integrations.huggingface import batches, gathering
from acc.script.integrations.huggingface.configs import ACCUMULATION, PRECISION, fsdp_config, take
from acc.script.integrations.patching import Patches, with_variables
from acc.script.messages import refusal, tell
from acc.script.session import SESSION
from acc.versions import reaching_into

_COUNTS_OF_LAUNCHERS = ("WORLD_SIZE", "PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE")


def _config_of_plugins(given: dict[str, Any]) -> dict[str, Any]:
    """Takes them out of an Accelerator's arguments, and says the same as its config file would."""
    config: dict[str, Any] = {}
    if fsdp := given.pop("fsdp_plugin", None):
        offloads = getattr(fsdp.cpu_offload, "offload_params", False)
        offloads = offloads or isinstance(fsdp.cpu_offload, torch.distributed.fsdp.CPUOffloadPolicy)
        how = fsdp.sharding_strategy or fsdp.reshard_after_forward
        config |= fsdp_config(how, offloads, fsdp.activation_checkpointing)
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


def _take_plugins(given: dict[str, Any]) -> None:
    if config := _config_of_plugins(given):
        take(config)
        SESSION.engine.processes.have_engine = True
        if SESSION.engine.processes.asked:
            sizes = config.get("parallelism_config", {}) | config.get("megatron_lm_config", {})
            sharing = (
                size for name, size in sizes.items() if name[:3] in ("tp_", "pp_", "cp_", "sp_")
            )
            SESSION.engine.processes.sharing_rows = math.prod(x or 1 for x in sharing)
    if plugins := given.pop("deepspeed_plugin", None) or given.pop("deepspeed_plugins", None):
        plugin = next(iter(plugins.values())) if isinstance(plugins, dict) else plugins
        taken = take(plugin.deepspeed_config, is_deepspeed=True)
        SESSION.engine.deepspeed.update(taken)
        SESSION.engine.processes.have_engine = True
        given["mixed_precision"] = given.get("mixed_precision") or taken.get(PRECISION)
        if (steps := int(taken.get(ACCUMULATION, 1))) > 1:
            given["gradient_accumulation_steps"] = steps
    if str(given.get("mixed_precision")) == "fp8":
        SESSION.request(f"{PRECISION}=fp8")
        given["mixed_precision"] = "bf16"


def _make_accelerator(original: Any, *args: Any, **kwargs: Any) -> None:
    bound = inspect.signature(original).bind(*args, **kwargs)
    with reaching_into("accelerate"):
        _take_plugins(bound.arguments)
    original(*bound.args, **bound.kwargs)


def _make_state(original: Any, state: Any, *args: Any, **kwargs: Any) -> None:
    if state._shared_state:
        return original(state, *args, **kwargs)  # type: ignore[no-any-return]
    kwargs.pop("backend", None)
    with with_variables(**dict.fromkeys(_COUNTS_OF_LAUNCHERS, "1"), LOCAL_RANK="-1"):
        original(state, *args, **kwargs)
    processes = SESSION.engine.processes
    processes.library = "accelerate"
    if "WORLD_SIZE" in os.environ:
        os.environ["WORLD_SIZE"] = str(processes.count)


def _distributed_type(accelerator: Any) -> Any:
    """With this one it wraps the model, as scripts expect. Its state still starts nothing."""
    kind, processes = accelerator.state.distributed_type, SESSION.engine.processes
    if processes.count == 1 or processes.have_engine or SESSION.engine.deepspeed.is_trainers:
        return kind
    return type(kind)("MULTI_GPU" if accelerator.state.device.type == "cuda" else "MULTI_CPU")


def _prepare_model(original: Any, accelerator: Any, *args: Any, **kwargs: Any) -> Any:
    model = original(accelerator, *args, **kwargs)
    if SESSION.engine.processes.count > 1 and not hasattr(model, "no_sync"):
        model.no_sync = contextlib.nullcontext
    return model


def _on_process(original: Any, *args: Any, **kwargs: Any) -> Any:
    with SESSION.engine.processes.as_one():
        return original(*args, **kwargs)


def _plugin_of(state: Any) -> Any:
    """Scripts look there to see whether DeepSpeed makes their optimizer. Tensors are whole."""
    deepspeed = SESSION.engine.deepspeed
    if deepspeed.is_trainers or not deepspeed.blocks:
        return None
    return types.SimpleNamespace(
        deepspeed_config=deepspeed.blocks, zero_stage=0, enable_msamp=False
    )


def _prepare(original: Any, accelerator: Any, *items: Any, **options: Any) -> Any:
    """DeepSpeed's blocks take the places of a DummyOptim and a DummyScheduler."""
    from accelerate.scheduler import AcceleratedScheduler
    from accelerate.utils.deepspeed import DummyOptim, DummyScheduler

    deepspeed, made = SESSION.engine.deepspeed, {}
    for dummy in (x for x in items if isinstance(x, DummyOptim)):
        auto = {"lr": dummy.lr, "weight_decay": dummy.weight_decay}
        made[id(dummy)] = deepspeed.make_optimizer(dummy.params, auto)
    for dummy in (x for x in items if isinstance(x, DummyScheduler)):
        optimizer = made.get(id(dummy.optimizer), dummy.optimizer)
        count = 1 if accelerator.split_batches else accelerator.num_processes
        total = dummy.total_num_steps and math.ceil(dummy.total_num_steps / count)
        schedule: Schedule = (
            dummy.lr_scheduler_callable(optimizer)
            if dummy.lr_scheduler_callable
            else deepspeed.make_schedule(optimizer, dummy.warmup_num_steps, total)
        )
        # DeepSpeed steps it, once, whatever the script does.
        optimizer.register_step_post_hook(lambda *_, schedule=schedule: schedule.step())
        made[id(dummy)] = wrapper = AcceleratedScheduler(schedule, [])
        wrapper.step = lambda *_: None
        accelerator._schedulers.append(wrapper)
    return original(accelerator, *(made.get(id(x), x) for x in items), **options)


def _backward(original: Any, accelerator: Any, loss: torch.Tensor, **options: Any) -> None:
    processes = SESSION.engine.processes
    count, loader = processes.averaged, accelerator.gradient_state.active_dataloader
    if count > 1 and loader is not None:
        processes.batches.add(batches.rows_of_step(loader, count) or count)
    if processes.count > 1 and not processes.batches:
        tell(
            f"the batch comes from no prepared DataLoader, so a step has only the rows that the "
            f"script makes for the first of {count} processes; with --batch global it counts one",
            "warning",
        )
    with as_averaged(loss, processes.accumulated_steps) as averaged:
        original(accelerator, averaged, **options)


def _split(original: Any, state: Any, *args: Any, **kwargs: Any) -> Any:
    """This process does the shares of all."""
    with SESSION.engine.processes.as_one(), original(state, *args, **kwargs) as everything:
        return contextlib.nullcontext(everything)


def _make_fsdp(original: Any, plugin: Any) -> None:
    """These two are about loading in several processes, and want a GPU in this one."""
    plugin.sync_module_states = plugin.cpu_ram_efficient_loading = False
    original(plugin)


def _launch(original: Any, *args: Any, **kwargs: Any) -> None:
    given = inspect.signature(original).bind(*args, **kwargs).arguments
    if given.get("num_nodes", 1) > SESSION.engine.runner.settings.machines:
        raise refusal(
            "a script cannot start ranks on other machines",
            "run it with acc-launch --num_machines on each of them",
        )
    processes = SESSION.engine.processes
    before = processes.asked
    if given.get("num_processes"):
        count = given["num_processes"] * given.get("num_nodes", 1)
        SESSION.request(f"--devices={count}")
        processes.asked = str(count)
    variables = {name: os.environ[name] for name in os.environ.keys() & {"WORLD_SIZE"}}
    if precision := given.get("mixed_precision"):
        variables["ACCELERATE_MIXED_PRECISION"] = precision
    try:
        with with_variables(**variables):
            given["function"](*given.get("args", ()))
    finally:
        processes.asked = before


def patch_accelerate(patches: Patches) -> None:
    def state(module: Any) -> None:
        count = property(
            lambda _: SESSION.engine.processes.show_count(),
            lambda x, one: vars(x).update(num_processes=one),
        )
        patches.add(module.PartialState, "num_processes", count)
        patches.add(module.AcceleratorState, "num_processes", count)
        patches.set(module.PartialState, "use_distributed", property(lambda x: x.num_processes > 1))
        for name in ("on_process", "on_local_process"):
            patches.wrap(module.PartialState, name, _on_process)
        patches.set(module.PartialState, "is_last_process", True)
        patches.wrap(module.PartialState, "__init__", _make_state)
        patches.wrap(module.PartialState, "split_between_processes", _split)
        patches.set(module.AcceleratorState, "deepspeed_plugin", property(_plugin_of))

    def accelerator(module: Any) -> None:
        patches.wrap(module.Accelerator, "__init__", _make_accelerator)
        patches.wrap(module.Accelerator, "prepare", _prepare)
        patches.wrap(module.Accelerator, "prepare_model", _prepare_model)
        patches.set(module.Accelerator, "distributed_type", property(_distributed_type))
        patches.wrap(module.Accelerator, "backward", _backward)

    def plugins(module: Any) -> None:
        patches.wrap(module.FullyShardedDataParallelPlugin, "__post_init__", _make_fsdp)

    def utilities(module: Any) -> None:
        """It has these only if DeepSpeed is installed."""
        dummies = importlib.import_module("accelerate.utils.deepspeed")
        for name in {"DummyOptim", "DummyScheduler"} - vars(module).keys():
            patches.add(module, name, getattr(dummies, name))

    patches.after_import(
        {
            "accelerate.accelerator": accelerator,
            "accelerate.data_loader": lambda x: batches.patch(patches, x),
            "accelerate.launchers": lambda x: patches.wrap_everywhere(
                x, "notebook_launcher", _launch
            ),
            "datasets": lambda x: batches.patch_datasets(patches, x),
            "accelerate.state": state,
            "accelerate.utils": utilities,
            "accelerate.utils.dataclasses": plugins,
            "accelerate.utils.operations": lambda x: gathering.patch(patches, x),
        }
    )
