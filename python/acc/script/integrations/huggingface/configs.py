"""Settings that a script makes in code are read as a config file with those contents would be."""

from typing import Any

from acc.script.session import SESSION
from acc.script.settings import Settings

PRECISION, ACCUMULATION = "--mixed-precision", "ACCELERATE_GRADIENT_ACCUMULATION_STEPS"


def fsdp_config(how: Any, offloads: Any, recomputes: Any) -> dict[str, Any]:
    keys = {
        "fsdp_reshard_after_forward": how
        if isinstance(how, bool | None)
        else getattr(how, "name", how).lstrip("_"),
        "fsdp_offload_params": bool(offloads),
        "fsdp_activation_checkpointing": bool(recomputes),
    }
    return {"distributed_type": "FSDP", "fsdp_config": keys}


def take(config: dict[str, Any], is_deepspeed: bool = False) -> dict[str, str]:
    """Returns the variables, and the precision, which are for the library itself to apply."""
    flags, variables = SESSION.engine.runner.compiler.translate(config, is_deepspeed)
    asked = Settings(tuple(flags))
    SESSION.request(*asked.without(PRECISION).flags)
    return variables | asked.values
