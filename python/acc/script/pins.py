"""The compiler sees one function at a time, so only the script can tell that a --shard is idle."""

import re
from collections.abc import Sequence

from acc.script.messages import tell

NAMES: set[str] = set()
"""Of the parameters of all models that were called."""


def warn_of_unused(pins: Sequence[str]) -> None:
    for pin in pins:
        if not any(re.search(pin.rpartition("=")[0], name) for name in NAMES):
            tell(f"--shard '{pin}' matches no parameter of the models called so far", "warning")
