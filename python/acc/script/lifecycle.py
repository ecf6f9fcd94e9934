"""Enabling and disabling acc in this process."""

import atexit
import contextlib
import os
import sys
from collections.abc import Callable, Iterable
from typing import Any

import torch
import torch.onnx
from torch.overrides import _get_current_function_mode_stack, _pop_mode, _push_mode

from acc.script.autograd import deferred, early
from acc.script.execution.engine import Engine
from acc.script.execution.runner import Runner
from acc.script.execution.steplog import StepLog

# Those that are not used here fill recording.REWRITES.
from acc.script.graph import alignment, complex_ops, definitions, packing, recording, rewrites  # noqa: F401
from acc.script.host.scratch import Scratch
from acc.script.integrations import interception
from acc.script.integrations.attention import patch_attention
from acc.script.integrations.bitsandbytes import patch_bitsandbytes
from acc.script.integrations.deepspeed import DeepSpeed
from acc.script.integrations.distributed.world import patch_distributed
from acc.script.integrations.huggingface.accelerator import patch_accelerate
from acc.script.integrations.huggingface.layers import patch_layers
from acc.script.integrations.huggingface.trainer import patch_transformers
from acc.script.integrations.lightning import patch_lightning
from acc.script.integrations.loaders import patch_loaders
from acc.script.integrations.patches import patch_torch
from acc.script.integrations.patching import Patches
from acc.script.integrations.processes import Processes
from acc.script.integrations.weights import patch_weights
from acc.script.integrations.xla import patch_xla
from acc.script.messages import tell
from acc.script.session import SESSION
from acc.script.settings import DIVISION, Settings, fit_mesh
from acc.script.tensor import adoption, eviction, unseen
from acc.script.tensor.standin import StandIn

SESSION.engine, SESSION.deferred, SESSION.scratch = Engine(), deferred.DeferredTape(), Scratch()
StandIn.intercept = interception.after_subclasses
StandIn.record = recording.record
StandIn.before_read = early.before_read
StandIn.reveal = unseen.reveal


_INTEGRATIONS = (
    patch_torch, patch_loaders, patch_distributed, patch_accelerate, patch_transformers,
    patch_layers, patch_lightning, patch_weights, patch_attention, patch_bitsandbytes, patch_xla,
)  # fmt: skip
_FRAMES_OF_A_PATCH = 2
_EXPORTERS = {
    torch.jit: ["script", "trace", "trace_module"],
    torch.export: ["export"],
    torch.onnx: ["export"],
}


class Activation:
    """From acc.enable() to acc.disable()."""

    def __init__(self, settings: Settings) -> None:
        self.given = settings
        self.in_code = Settings()
        eviction.evict_all()  # Before anything measures the free memory.
        SESSION.engine.use(Runner(settings))
        self._default_devices = SESSION.engine.runner.machine.devices
        SESSION.engine.log = StepLog(settings.out) if settings.out else None
        SESSION.engine.deepspeed = DeepSpeed(settings.environment)
        SESSION.engine.processes = Processes(settings.environment)
        self.patches = Patches()
        try:
            self._patch()
        except BaseException:
            self.patches.close()
            raise

    def _patch(self) -> None:
        for patch in _INTEGRATIONS:
            patch(self.patches)
        for owner, names in _EXPORTERS.items():
            for name in vars(owner).keys() & names:  # PyTorch 2.16 has dropped those of torch.jit.
                self.patches.wrap(owner, name, self._export)
        watch = interception.Watch()
        _push_mode(watch)
        self.patches.callback(_remove_mode, watch)

    def _export(self, exporter: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """It gets an ordinary model, whose next call takes the weights back to the ranks."""
        if not any(isinstance(x, torch.nn.Module) for x in (*args, *kwargs.values())):
            if exporter.__name__ == "script":  # It looks for a class's names among its caller's.
                kwargs["_frames_up"] = kwargs.get("_frames_up", 0) + _FRAMES_OF_A_PATCH
            return exporter(*args, **kwargs)
        SESSION.engine.synchronize()
        adoption.release_all()
        SESSION.models.clear()
        self.patches.close()
        try:
            return exporter(*args, **kwargs)
        finally:
            self._patch()

    def request(self, flags: Iterable[str]) -> None:
        """Takes options that the script sets in code, unless a flag has set them."""
        self.in_code = self.in_code.overridden_by(flags)
        given, asked = self.given, self.in_code
        if "--mesh" in given.values or given.machines > 1:
            asked = asked.without("--devices")
        if given.only("--strategy", "--mesh"):
            asked = asked.without(*DIVISION)
        asked = asked.without(*given.values)
        count = (asked.values | given.values).get("--devices")
        devices = int(count or self._default_devices)
        if (mesh := asked.values.get("--mesh")) and (count or given.machines > 1):
            if fitted := fit_mesh(mesh, devices):
                asked = asked.plus([f"--mesh={fitted}"])
            else:
                tell(
                    f"the script asks for the mesh {mesh}, which {devices} devices cannot "
                    "form; acc uses fsdp"
                )
                asked = asked.overridden_by(["--strategy=fsdp"])
        if asked.values.get("--strategy") == "hsdp" and devices % 2 and given.machines == 1:
            asked = asked.plus(["--strategy=fsdp"])
        self.restart(given.plus(asked.flags))

    def restart(self, settings: Settings) -> None:
        old = SESSION.engine.runner
        if settings == old.settings:
            return
        new = Runner(settings)
        SESSION.engine.synchronize()
        old.vacate()
        old.close()
        SESSION.engine.use(new)
        if settings.out != old.settings.out:
            SESSION.engine.log = StepLog(settings.out) if settings.out else None


def _remove_mode(mode: Any) -> None:
    """The script may have entered others since, as torch.set_default_device does."""
    modes = [_pop_mode() for _ in _get_current_function_mode_stack()]
    for other in reversed(modes):
        if other is not mode:
            _push_mode(other)


def enable(settings: Settings) -> None:
    if SESSION.activation and SESSION.engine.runner.is_lost:
        disable()
    if not (activation := SESSION.activation):
        SESSION.activation = Activation(settings)
    elif activation.given.is_from_launcher:
        out = [f"--out={settings.out}"] if settings.out else []
        activation.request(settings.plus(out).flags)
    else:
        activation.restart(settings)
        activation.given, activation.in_code = settings, Settings()


def _deactivate(activation: Activation) -> None:
    activation.patches.close()
    SESSION.activation, SESSION.engine = None, Engine()
    SESSION.models.clear()


def disable() -> None:
    if not SESSION.activation:
        return
    if not SESSION.engine.runner.is_lost:
        SESSION.engine.synchronize()
        adoption.release_all()
    SESSION.engine.runner.close()
    _deactivate(SESSION.activation)


def finish() -> None:
    """Runs the last step, so that it is logged and its faults are raised."""
    if SESSION.activation and not SESSION.engine.runner.is_lost:
        if SESSION.engine.has_gradients:
            SESSION.engine.flush()
        SESSION.engine.wait()


def _write_profile(runner: Runner) -> None:
    if "--profile" in runner.settings.values and runner.devices and (out := runner.settings.out):
        print(
            runner.devices.ask("profile", trace=str(out / "trace.json"))["report"], file=sys.stderr
        )
        tell(f"wrote {out / 'trace.json'}, which ui.perfetto.dev opens")


@atexit.register
def _at_exit() -> None:
    if SESSION.activation:
        with contextlib.suppress(Exception):  # The script has failed, and has said why.
            if SESSION.engine.log:
                finish()
        with contextlib.closing(SESSION.engine.runner) as runner:
            if not runner.is_lost:
                _write_profile(runner)


def _in_forked_child() -> None:
    """A DataLoader's worker is plain PyTorch, and must keep neither ranks nor compiler alive."""
    if SESSION.activation:
        SESSION.engine.runner.compiler.disown()
        if devices := SESSION.engine.runner.devices:
            devices.ranks.disown("a forked process, such as a DataLoader's worker, cannot use "
                                 "tensors that are on the ranks; give it a copy")  # fmt: skip
        _deactivate(SESSION.activation)


def _before_fork() -> None:
    SESSION.engine.clear_backlog()
    SESSION.scratch.before_fork()


os.register_at_fork(before=_before_fork, after_in_child=_in_forked_child)
