"""Lightning sees one device. Those that a script asks for become acc's, each with a batch."""

import inspect
from typing import Any

from acc.script.integrations.patching import Patches
from acc.script.session import SESSION


def _count_of(devices: Any) -> int | None:
    """None for all that there are."""
    if isinstance(devices, str) and "," in devices:
        devices = [x for x in devices.split(",") if x.strip()]
    if isinstance(devices, list | tuple):
        return len(devices)
    return None if str(devices) in ("auto", "-1") else int(devices)


def _make_connector(original: Any, *args: Any, **kwargs: Any) -> None:
    bound = inspect.signature(original).bind(*args, **kwargs)
    bound.apply_defaults()
    given, processes = bound.arguments, SESSION.engine.processes
    if (count := (_count_of(given["devices"]) or 1) * given["num_nodes"]) > 1:
        SESSION.request(f"--devices={count}")
        processes.asked, processes.library = str(count), "lightning"
    given.update(devices=1, num_nodes=1)
    original(*bound.args, **bound.kwargs)


def patch_lightning(patches: Patches) -> None:
    def trainer(module: Any) -> None:
        patches.wrap(module._AcceleratorConnector, "__init__", _make_connector)

    def fabric(module: Any) -> None:
        patches.wrap(module._Connector, "__init__", _make_connector)

    trainers = ("lightning.pytorch", "pytorch_lightning")
    patches.after_import(
        {f"{x}.trainer.connectors.accelerator_connector": trainer for x in trainers}
        | {f"{x}.connector": fabric for x in ("lightning.fabric", "lightning_fabric")}
    )
