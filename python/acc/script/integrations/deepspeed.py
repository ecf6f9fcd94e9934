"""What DeepSpeed would do for a script: clip, and make the optimizer and the schedule.

lib/Config/Training.cpp sets the variables.
"""

import math
from collections.abc import Mapping
from typing import Any

import torch

from acc.errors import AccError

CLIPPING = "ACCELERATE_GRADIENT_CLIPPING"
_AUTO = "auto"
_OPTIMIZERS = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW, "sgd": torch.optim.SGD}


def _value_of(word: str) -> Any:
    if "," in word:
        return tuple(map(float, word.split(",")))
    return word if word[0].isalpha() else float(word)


class Schedule(torch.optim.lr_scheduler.LRScheduler):
    """WarmupLR, WarmupDecayLR and WarmupCosineLR. They begin to count after the first step."""

    def __init__(self, optimizer: torch.optim.Optimizer, kind: str, given: dict[str, Any]) -> None:
        self.kind, self.given = kind, given
        super().__init__(optimizer)

    def get_lr(self) -> list[Any]:
        step, given = self.last_epoch - 1, self.given
        warmup = max(given.get("warmup_num_steps", 1000), 2)
        is_linear = given.get("warmup_type") == "linear"
        rise = step / warmup if is_linear else math.log(max(step, 0) + 1, warmup)
        rise = min(max(rise, 0), 1)
        decay = max(given.get("total_num_steps", math.inf) - warmup, 1)
        if self.kind == "WarmupCosineLR":
            wave = (1 + math.cos(math.pi * min((step + 1 - warmup) / decay, 1))) / 2
            least, part = given.get("cos_min_ratio", 1e-4), wave
            if step < warmup:
                least, part = given.get("warmup_min_ratio", 0) * (step >= 0), rise
            return [x * (least + (1 - least) * part) for x in self.base_lrs]
        if self.kind == "WarmupDecayLR" and step >= warmup:
            rise = max(given["total_num_steps"] - step, 0) / decay
        least = given.get("warmup_min_lr", 0)
        most = given.get("warmup_max_lr", self.base_lrs[0] if self.kind == "WarmupLR" else 1e-3)
        return [least + (most - least) * rise for _ in self.base_lrs]


class DeepSpeed:
    def __init__(self, variables: Mapping[str, str]) -> None:
        self.gradient_limit: float | None = None
        self.blocks: dict[str, Any] = {}
        """`optimizer` and `scheduler`, as in its file. A script may add to it."""
        self.is_trainers = False
        self._unused: set[str] = set()
        self.update(variables)

    def update(self, variables: Mapping[str, str]) -> None:
        if (limit := variables.get(CLIPPING, "none")).lower() not in ("none", _AUTO):
            self.gradient_limit = float(limit)
        for block in ("optimizer", "scheduler"):
            if words := variables.get(f"ACC_CONFIG_{block.upper()}", "").split():
                values = {name: _value_of(x) for name, x in (word.split("=") for word in words)}
                self.blocks[block] = {"type": values.pop("type"), "params": values}
                self._unused.add(block)

    def _take(self, block: str, auto: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        if block not in self.blocks:
            raise AccError(f"the script leaves its {block} to DeepSpeed, whose config has none")
        self._unused.discard(block)
        given = self.blocks[block]["params"]
        values = {name: auto.get(name) if x == _AUTO else x for name, x in given.items()}
        if missing := [name for name, x in values.items() if x is None]:
            raise AccError(f'{block}.params.{missing[0]} is "auto", and the script gives no value')
        return self.blocks[block]["type"], values

    def make_optimizer(
        self, parameters: Any, auto: dict[str, Any], must_agree: bool = False
    ) -> torch.optim.Optimizer:
        kind, values = self._take("optimizer", auto)
        for name in values.keys() & auto.keys() if must_agree else ():
            if not _is_close(values[name], auto[name]):
                raise _disagreement(name, values[name], auto[name])
        made: torch.optim.Optimizer = _OPTIMIZERS[kind](parameters, **{"weight_decay": 0} | values)
        return made

    def make_schedule(self, optimizer: Any, warmup: int, total: int | None) -> Schedule:
        auto = {"warmup_min_lr": 0, "warmup_max_lr": optimizer.defaults["lr"]}
        auto |= {"warmup_num_steps": warmup, "total_num_steps": total}
        kind, values = self._take("scheduler", auto)
        if kind != "WarmupLR" and "total_num_steps" not in values:
            raise AccError(f"DeepSpeed's {kind} needs scheduler.params.total_num_steps")
        return Schedule(optimizer, kind, values)

    def compare(self, optimizer: torch.optim.Optimizer) -> None:
        """At the first step. The file must not ask for what the script has left undone."""
        unused, self._unused = self._unused, set()
        if "scheduler" in unused and set(self.blocks["scheduler"]["params"].values()) - {_AUTO}:
            raise AccError(
                "the config file has a scheduler, but the script makes its own; prepare a "
                "DummyScheduler, or take `scheduler` out of the file"
            )
        block = self.blocks["optimizer"] if "optimizer" in unused else None
        for name, value in ({"type": block["type"]} | block["params"] if block else {}).items():
            found = [_setting(optimizer, group, name) for group in optimizer.param_groups]
            if value != _AUTO and not any(_agrees(name, value, one, optimizer) for one in found):
                raise _disagreement(name, value, found[0])


def _disagreement(name: str, asked: object, found: object) -> AccError:
    return AccError(
        f"the config file's optimizer has {name} {asked}, but the script's has {found}; make them "
        "agree, or take `optimizer` out of the file"
    )


def _setting(optimizer: torch.optim.Optimizer, group: dict[str, object], name: str) -> object:
    if name == "type":
        return "adamw" if group.get("decoupled_weight_decay") else type(optimizer).__name__.lower()
    return group.get("initial_lr", group.get(name)) if name == "lr" else group.get(name)


def _agrees(name: str, asked: Any, found: object, optimizer: torch.optim.Optimizer) -> bool:
    if name == "type":
        decays = any(group.get("weight_decay") for group in optimizer.param_groups)
        return asked == found or ({asked, found} == {"adam", "adamw"} and not decays)
    return found is not None and _is_close(asked, found)


def _is_close(asked: object, found: object) -> bool:
    wanted, numbers = (torch.as_tensor(x, dtype=torch.float64).flatten() for x in (asked, found))
    return len(numbers) == len(wanted) and all(map(math.isclose, numbers.tolist(), wanted.tolist()))
