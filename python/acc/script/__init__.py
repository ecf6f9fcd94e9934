"""Runs a PyTorch script on the ranks. docs/script-internals.md explains how."""

import contextlib
import sysconfig
from pathlib import Path

from acc import versions
from acc.errors import AccError
from acc.script.settings import Settings
from acc.tools import find_tools


def _take_native_module_from(tools: Path) -> None:
    """It is built and installed with the tools."""
    __path__.insert(1, str(tools.parent / "lib/acc"))


with contextlib.suppress(AccError):  # acc-launch names its own.
    _take_native_module_from(find_tools())


def start(settings: Settings) -> None:
    """Enables acc, in a PyTorch that has all it needs."""
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        raise AccError("scripts need a Python with the global interpreter lock, and this has none")
    _take_native_module_from(settings.tools)
    versions.require(versions.FOR_SCRIPTS)
    with versions.reaching_into("torch"):
        from acc.script import lifecycle

        lifecycle.enable(settings)
