"""The Python side of acc: reading PyTorch's files, and distributing scripts and notebooks."""

from collections.abc import Sequence
from pathlib import Path

from acc.errors import AccError, CaptureError, RankError

__all__ = ["AccError", "CaptureError", "RankError", "disable", "enable"]


def enable(
    devices: int | None = None,
    strategy: str | None = None,
    *,
    batch: str | None = None,
    mesh: str | None = None,
    sequence_parallel: bool | None = None,
    pipeline_schedule: str | None = None,
    shard: str | Sequence[str] = (),
    mixed_precision: str | None = None,
    grad_accum: int | None = None,
    recompute: str | None = None,
    offload: str | None = None,
    offload_activations: bool | None = None,
    offload_dir: str | Path | None = None,
    memory_limit: str | None = None,
    target: str | None = None,
    pjrt_plugin: str | Path | None = None,
    out: str | Path | None = None,
    check: bool = False,
    explain: bool = False,
) -> None:
    """Runs models and optimizers on acc's ranks from now on. The arguments are acc-launch's flags.

    Calling it again moves what is there to the new ranks.
    """
    given = {name: value for name, value in locals().items() if value is not None}
    from acc.script import start
    from acc.script.settings import Settings, flags_of

    start(Settings(flags_of(given)))


def disable() -> None:
    """Makes every tensor an ordinary one again, and ends the ranks."""
    from acc.script import lifecycle

    lifecycle.disable()
