"""The options that a script sets in code. Flags go before them."""

import dataclasses
import math
import re
from typing import Any

from acc.script.messages import tell
from acc.script.settings import Settings

_DIVISION = ("strategy", "mesh", "sequence_parallel")
"""These make sense only together."""


class Requests:
    def __init__(self) -> None:
        self._options: dict[str, Any] = {}

    def add(self, options: dict[str, Any]) -> None:
        options = {name: value for name, value in options.items() if value not in (None, ())}
        if options.keys() & _DIVISION:
            self._options = {k: v for k, v in self._options.items() if k not in _DIVISION}
        self._options |= options

    def applied_to(self, given: Settings, default_devices: int) -> Settings:
        options = {k: v for k, v in self._options.items() if getattr(given, k) in (None, ())}
        if given.strategy or given.mesh:
            options = {k: v for k, v in options.items() if k not in _DIVISION}
        if given.mesh or given.machines > 1:
            options.pop("devices", None)
        devices = given.devices or options.get("devices")
        if "mesh" in options and (devices or given.machines > 1):
            options |= _fit(options["mesh"], devices or default_devices)
        if options.get("strategy") == "hsdp" and (devices or default_devices) % 2:
            options["strategy"] = "hsdp" if given.machines > 1 else "fsdp"
        return dataclasses.replace(given, **options)


def _fit(mesh: str, devices: int) -> dict[str, Any]:
    """The axes that divide the batch make up for another count of devices."""
    sizes = {axis: int(size) for axis, size in re.findall(r"(\w+)\s*=\s*([1-9]\d*)", mesh)}
    if math.prod(sizes.values()) == devices:
        return {}
    axis = "fsdp" if sizes.get("fsdp", 1) > 1 else "dp"
    for kept in (sizes.keys() - {axis}, sizes.keys() - {"dp", "fsdp"}):
        if devices % (others := math.prod(sizes[name] for name in kept)) == 0:
            fitted = {name: sizes[name] for name in sorted(kept)} | {axis: devices // others}
            return {"mesh": ",".join(f"{name}={size}" for name, size in fitted.items())}
    tell(f"the script asks for the mesh {mesh}, which {devices} devices cannot form; acc uses fsdp")
    return {"mesh": None, "sequence_parallel": None, "strategy": "fsdp"}
