"""Enabling and disabling acc in this process."""

import atexit
import contextlib
import dataclasses
import os
from collections.abc import Callable
from typing import Any

import torch
import torch.onnx
from torch.overrides import _get_current_function_mode_stack, _pop_mode, _push_mode

# Those that are not used here fill recording.REWRITES.
from acc.script import (
    adoption,
    autograd,
    definitions,  # noqa: F401
    eviction,
    interception,
    libraries,
    models,
    packing,  # noqa: F401
    recording,
    rewrites,  # noqa: F401
    rotations,  # noqa: F401
)
from acc.script.configured import Configured
from acc.script.engine import ENGINE
from acc.script.patches import Patches, patch_torch
from acc.script.requests import Requests
from acc.script.runner import Runner
from acc.script.settings import Settings
from acc.script.standin import StandIn
from acc.script.steplog import StepLog

StandIn.intercept = interception.intercept
StandIn.record = recording.record
StandIn.before_read = autograd.before_read


_EXPORTERS = {
    torch.jit: ["script", "trace", "trace_module"],
    torch.export: ["export"],
    torch.onnx: ["export"],
}


class _Session:
    def __init__(self, settings: Settings) -> None:
        self.given = settings
        self.requests = Requests()
        eviction.evict_all()  # Before anything measures the free memory.
        ENGINE.use(Runner(settings))
        self._default_devices = ENGINE.runner.machine.devices
        ENGINE.log = StepLog(settings.out) if settings.out else None
        ENGINE.configured = Configured(settings.environment)
        self.patches = Patches()
        try:
            self._patch()
        except BaseException:
            self.patches.close()
            raise

    def _patch(self) -> None:
        patch_torch(self.patches)
        libraries.patch_libraries(self.patches, self.request)
        for owner, names in _EXPORTERS.items():
            for name in vars(owner).keys() & names:  # PyTorch 2.16 has dropped those of torch.jit.
                self.patches.wrap(owner, name, self._export)
        watch = interception.Watch()
        _push_mode(watch)
        self.patches.callback(_remove_mode, watch)

    def _export(self, exporter: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """It gets an ordinary model, whose next call takes the weights back to the ranks."""
        if not any(isinstance(x, torch.nn.Module) for x in (*args, *kwargs.values())):
            return exporter(*args, **kwargs)
        ENGINE.synchronize()
        adoption.release_all()
        models.forget_models()
        self.patches.close()
        try:
            return exporter(*args, **kwargs)
        finally:
            self._patch()

    def request(self, **options: Any) -> None:
        """Takes options that the script sets in code, unless a flag has set them."""
        self.requests.add(options)
        self.restart(self.requests.applied_to(self.given, self._default_devices))

    def add_to_flags(self, settings: Settings) -> None:
        """For acc.enable() in a script that acc-launch runs."""
        flags = self.given
        if settings.out and not flags.out:
            ENGINE.log = StepLog(settings.out)
        self.given = dataclasses.replace(
            flags, out=flags.out or settings.out, check=flags.check or settings.check
        )
        names = (
            "devices strategy mesh sequence_parallel shard mixed_precision grad_accum recompute "
            "offload memory_limit target"
        )
        self.request(**{name: getattr(settings, name) for name in names.split()})

    def restart(self, settings: Settings) -> None:
        old = ENGINE.runner
        if settings == old.settings:
            return
        new = Runner(settings)
        ENGINE.synchronize()
        old.vacate()
        ENGINE.use(new)


_session: _Session | None = None


def _remove_mode(mode: Any) -> None:
    """The script may have entered others since, as torch.set_default_device does."""
    modes = [_pop_mode() for _ in _get_current_function_mode_stack()]
    for other in reversed(modes):
        if other is not mode:
            _push_mode(other)


def enable(settings: Settings) -> None:
    global _session
    if _session and ENGINE.runner.is_lost:
        disable()
    if not _session:
        _session = _Session(settings)
        return
    if _session.given.is_from_launcher:
        _session.add_to_flags(settings)
        return
    _session.restart(settings)
    if settings.out != _session.given.out:
        ENGINE.log = StepLog(settings.out) if settings.out else None
    _session.given, _session.requests = settings, Requests()


def disable() -> None:
    global _session
    if not _session:
        return
    if not ENGINE.runner.is_lost:
        ENGINE.synchronize()
        adoption.release_all()
    ENGINE.runner.close()
    _session.patches.close()
    _session = None
    models.forget_models()
    ENGINE.reset()


def finish() -> None:
    """Runs the last step, so that it is logged and its faults are raised."""
    if _session and not ENGINE.runner.is_lost:
        if ENGINE.has_gradients:
            ENGINE.flush()
        ENGINE.wait()


@atexit.register
def _at_exit() -> None:
    if _session:
        with contextlib.suppress(Exception):  # The script has failed, and has said why.
            if ENGINE.log:
                finish()
        ENGINE.runner.close()


def _in_forked_child() -> None:
    """A DataLoader's worker is plain PyTorch, and must not keep the ranks alive."""
    global _session
    if _session:
        if devices := ENGINE.runner.devices:
            devices.ranks.disown("a forked process, such as a DataLoader's worker, cannot use "
                                 "tensors that are on the ranks; give it a copy")  # fmt: skip
        _session.patches.close()
        _session = None
        ENGINE.reset()


os.register_at_fork(after_in_child=_in_forked_child)
