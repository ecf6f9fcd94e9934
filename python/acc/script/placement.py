"""The devices that a script names. Its own tensors stay on the host, and acc fills the GPUs."""

from typing import Any

import torch

from acc.script.messages import refusal

_HOST = torch.device("cpu")


def host_for(device: Any) -> Any:
    if isinstance(device, int) and not isinstance(device, bool):
        return _HOST
    if not isinstance(device, str | torch.device):
        return device
    kind = device.partition(":")[0] if isinstance(device, str) else device.type
    if kind in ("cpu", "meta"):
        return device
    if kind != "cuda":
        name = {"mps": "MPS", "xla": "TPU (xla)"}.get(kind, kind)
        raise refusal(f"acc has no back end for {name}", "use 'cuda' or 'cpu'")
    return _HOST


def on_host(func: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The arguments of a call that names a device."""
    if func is torch.Tensor.to and len(args) > 1:
        args = (args[0], host_for(args[1]), *args[2:])
    if "device" in kwargs:
        kwargs = kwargs | {"device": host_for(kwargs["device"])}
    return args, kwargs
