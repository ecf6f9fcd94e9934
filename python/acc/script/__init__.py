"""Runs a PyTorch script on the ranks. docs/scripts.md explains how."""

from acc import versions
from acc.script.settings import Settings


def start(settings: Settings) -> None:
    """Enables acc, in a PyTorch that has all it needs."""
    versions.require(versions.FOR_SCRIPTS)
    with versions.reaching_into("torch"):
        from acc.script import lifecycle

        lifecycle.enable(settings)
