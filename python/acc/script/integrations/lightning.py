"""Lightning sees one device. Those that a script asks for become acc's, each with a batch."""

import inspect
from typing import Any

from acc.script.integrations.averaging import as_averaged
from acc.script.integrations.distributed.fsdp import request_sharding
from acc.script.integrations.patching import Patches
from acc.script.session import SESSION


def _count_of(devices: Any) -> int | None:
    """None for all that there are."""
    if isinstance(devices, str) and "," in devices:
        devices = [x for x in devices.split(",") if x.strip()]
    if isinstance(devices, list | tuple):
        return len(devices)
    return None if str(devices) in ("auto", "-1") else int(devices)


def _take_fsdp(strategy: Any) -> bool:
    """Lightning's own would insist on a GPU, and drive it."""
    if isinstance(strategy, str) and strategy.startswith("fsdp"):
        request_sharding(None, offloads="offload" in strategy)
    elif any(x.__name__ == "FSDPStrategy" for x in type(strategy).__mro__):
        offloads = strategy.cpu_offload.offload_params
        request_sharding(strategy.sharding_strategy, offloads, strategy.mixed_precision)
        if strategy._activation_checkpointing_kwargs:
            SESSION.request("--recompute=blocks")
    else:
        return False
    return True


def _count(_: Any) -> int:
    processes = SESSION.engine.processes
    return processes.count if processes.library == "lightning" else 1


def _make_connector(original: Any, *args: Any, **kwargs: Any) -> None:
    bound = inspect.signature(original).bind(*args, **kwargs)
    bound.apply_defaults()
    given, processes = bound.arguments, SESSION.engine.processes
    if (count := (_count_of(given["devices"]) or 1) * given["num_nodes"]) > 1:
        SESSION.request(f"--devices={count}")
        processes.asked, processes.library = str(count), "lightning"
    given.update(devices=1, num_nodes=1)
    if _take_fsdp(given["strategy"]):
        given["strategy"] = "ddp"
    original(*bound.args, **bound.kwargs)


def _backward(original: Any, strategy: Any, loss: Any, *args: Any, **kwargs: Any) -> Any:
    module = getattr(strategy, "lightning_module", None)  # Fabric's have none.
    steps = 0 if module is None else module.trainer.accumulate_grad_batches
    with as_averaged(loss, steps) as averaged:
        return original(strategy, averaged, *args, **kwargs)


def patch_lightning(patches: Patches) -> None:
    def trainer(module: Any) -> None:
        patches.wrap(module._AcceleratorConnector, "__init__", _make_connector)
        patches.wrap(module.Strategy, "backward", _backward)
        for name in ("world_size", "num_devices"):
            patches.set(module.Trainer, name, property(_count))

    def fabric(module: Any) -> None:
        patches.wrap(module._Connector, "__init__", _make_connector)
        patches.wrap(module.Strategy, "backward", _backward)
        patches.set(module.Fabric, "world_size", property(_count))

    patches.after_import(
        {f"{x}.trainer.trainer": trainer for x in ("lightning.pytorch", "pytorch_lightning")}
        | {f"{x}.fabric": fabric for x in ("lightning.fabric", "lightning_fabric")}
    )
