"""Transformers' models and its Trainer."""

import functools
import json
import re
import weakref
from pathlib import Path
from typing import Any

from acc.script.host.files import are_private_mappings_limited
from acc.script.integrations.deepspeed import CLIPPING
from acc.script.integrations.huggingface.configs import ACCUMULATION, PRECISION, fsdp_config, take
from acc.script.integrations.patching import Patches, with_variables
from acc.script.integrations.placement import host_for
from acc.script.session import SESSION


def _host_map_for(device_map: Any) -> Any:
    """Transformers would measure and reserve the GPU's memory, and spread the layers by hooks."""
    if isinstance(device_map, dict):
        return {name: _host_map_for(device) for name, device in device_map.items()}
    if device_map in ("auto", "balanced", "balanced_low_0", "sequential"):
        return "cpu"
    return device_map if device_map in (None, "disk") else str(host_for(device_map))


def _load(original: Any, *args: Any, device_map: Any = None, **kwargs: Any) -> Any:
    """Its threads would convert the whole model before the first weight could be put aside."""
    with with_variables(HF_DEACTIVATE_ASYNC_LOAD="1"):
        return original(*args, device_map=_host_map_for(device_map), **kwargs)


def _open_weights(original: Any, *args: Any, **options: Any) -> Any:
    if are_private_mappings_limited() and "backend" in options:
        options["backend"] = "pread"
    return original(*args, **options)


def _choose_attention(
    original: Any, model: Any, name: Any = None, *args: Any, **kwargs: Any
) -> Any:
    """Transformers' default leads to acc's own fused attention."""
    name = kwargs.pop("attn_implementation", name)
    return original(model, None if "flash" in str(name) else name, *args, **kwargs)


def _loaded(config: Any) -> dict[str, Any]:
    """A dictionary, JSON, or the name of a file of it."""
    if isinstance(config, str | Path):
        is_text = str(config).lstrip().startswith("{")
        config = json.loads(str(config) if is_text else Path(config).read_text())
    return dict(config or {})


def _make_arguments(original: Any, arguments: Any) -> None:
    if arguments.fsdp:
        config = _loaded(arguments.fsdp_config)
        config = {name.removeprefix("fsdp_"): value for name, value in config.items()}
        words = re.findall(r"\w+", str(arguments.fsdp).lower())
        named = (word for word in words if "shard" in word and word != "full_shard")
        how = next(named, config.get("reshard_after_forward"))
        offloads = config.get("cpu_offload") or config.get("offload_params") or "offload" in words
        take(fsdp_config(how, offloads, config.get("activation_checkpointing")))
        arguments.fsdp = arguments.fsdp_config = None
    if arguments.deepspeed:
        taken = take(_loaded(arguments.deepspeed), is_deepspeed=True)
        if limit := taken.pop(CLIPPING, None):
            arguments.max_grad_norm = float(limit)
        SESSION.engine.deepspeed.update(taken)
        if precision := taken.get(PRECISION):
            setattr(arguments, precision, True)
        if steps := taken.get(ACCUMULATION):
            arguments.gradient_accumulation_steps = int(steps)
        arguments.deepspeed = None
    SESSION.engine.deepspeed.is_trainers = True
    arguments.use_liger_kernel = False  # The compiler fuses what Liger's kernels do.
    original(arguments)


def _make_trainer(original: Any, trainer: Any, *args: Any, **kwargs: Any) -> None:
    """Its steps scale a loss by the count of processes, to undo an average that acc can omit."""
    original(trainer, *args, **kwargs)
    for name in ("training_step", "prediction_step"):
        step = getattr(type(trainer), name)
        setattr(trainer, name, functools.partial(_as_one_process, step, weakref.ref(trainer)))


def _as_one_process(step: Any, trainer: Any, *args: Any, **kwargs: Any) -> Any:
    processes = SESSION.engine.processes
    processes.loss_divisor = 1
    processes.accumulated_steps = getattr(trainer(), "current_gradient_accumulation_steps", 0)
    with processes.as_one():
        result = step(trainer(), *args, **kwargs)
    return result if processes.loss_divisor == 1 else result / processes.loss_divisor


def _create_optimizer(original: Any, trainer: Any, *args: Any, **kwargs: Any) -> Any:
    deepspeed, given = SESSION.engine.deepspeed, trainer.args
    if trainer.optimizer is None and "optimizer" in deepspeed.blocks:
        auto = {"lr": given.learning_rate, "betas": (given.adam_beta1, given.adam_beta2)}
        auto |= {"eps": given.adam_epsilon, "weight_decay": given.weight_decay}
        trained = [x for x in trainer.model.parameters() if x.requires_grad]
        trainer.optimizer = deepspeed.make_optimizer(trained, auto, must_agree=True)
    return original(trainer, *args, **kwargs)


def _create_scheduler(
    original: Any, trainer: Any, num_training_steps: int, optimizer: Any = None
) -> Any:
    deepspeed = SESSION.engine.deepspeed
    if trainer.lr_scheduler is None and "scheduler" in deepspeed.blocks:
        warmup = trainer.args.get_warmup_steps(num_training_steps)
        trained = optimizer or trainer.optimizer
        trainer.lr_scheduler = deepspeed.make_schedule(trained, warmup, num_training_steps)
        trainer._created_lr_scheduler = True
    return original(trainer, num_training_steps, optimizer)


def patch_transformers(patches: Patches) -> None:
    def models(module: Any) -> None:
        original = module.PreTrainedModel.from_pretrained.__func__
        load = functools.wraps(original)(lambda *args, **kwargs: _load(original, *args, **kwargs))
        patches.set(module.PreTrainedModel, "from_pretrained", classmethod(load))
        patches.wrap(
            module.PreTrainedModel, "_check_and_adjust_attn_implementation", _choose_attention
        )
        patches.wrap(module, "safe_open", _open_weights)

    def arguments(module: Any) -> None:
        patches.wrap(module.TrainingArguments, "__post_init__", _make_arguments)
        patches.set(module, "is_torch_bf16_gpu_available", lambda: True)

    def trainer(module: Any) -> None:
        patches.wrap(module.Trainer, "__init__", _make_trainer)
        patches.wrap(module.Trainer, "create_optimizer", _create_optimizer)
        patches.wrap(module.Trainer, "create_scheduler", _create_scheduler)

    patches.after_import(
        {
            "transformers.modeling_utils": models,
            "transformers.trainer": trainer,
            "transformers.training_args": arguments,
        }
    )
