"""What a config file says of a script's optimizer. lib/Config/Training.cpp sets the variables."""

import math
from collections.abc import Mapping

import torch

from acc.errors import AccError

CLIPPING = "ACCELERATE_GRADIENT_CLIPPING"


class Configured:
    def __init__(self, variables: Mapping[str, str]) -> None:
        self.gradient_limit: float | None = None
        """DeepSpeed clips by itself, in each step."""
        self._optimizer: dict[str, str] = {}
        self.update(variables)

    def update(self, variables: Mapping[str, str]) -> None:
        if (limit := variables.get(CLIPPING, "none")).lower() not in ("none", "auto"):
            self.gradient_limit = float(limit)
        words = variables.get("ACC_CONFIG_OPTIMIZER", "").split()
        self._optimizer |= dict(word.split("=") for word in words)

    def compare(self, optimizer: torch.optim.Optimizer) -> None:
        """For the first optimizer to step. Its groups may differ, if one is as the file says."""
        asked, self._optimizer = self._optimizer, {}
        for name, value in asked.items():
            found = [_setting(optimizer, group, name) for group in optimizer.param_groups]
            if not any(_agrees(name, value, one, optimizer) for one in found):
                raise AccError(
                    f"the config file's optimizer has {name} {value}, but the script's has "
                    f"{found[0]}; make them agree, or take `optimizer` out of the file"
                )


def _setting(optimizer: torch.optim.Optimizer, group: dict[str, object], name: str) -> object:
    if name == "type":
        return "adamw" if group.get("decoupled_weight_decay") else type(optimizer).__name__.lower()
    return group.get("initial_lr", group.get(name)) if name == "lr" else group.get(name)


def _agrees(name: str, asked: str, found: object, optimizer: torch.optim.Optimizer) -> bool:
    if name == "type":
        decays = any(group.get("weight_decay") for group in optimizer.param_groups)
        return asked == found or ({asked, found} == {"adam", "adamw"} and not decays)
    numbers = torch.as_tensor(math.nan if found is None else found, dtype=torch.float64).flatten()
    wanted = [float(word) for word in asked.split(",")]
    return len(numbers) == len(wanted) and all(map(math.isclose, numbers.tolist(), wanted))
