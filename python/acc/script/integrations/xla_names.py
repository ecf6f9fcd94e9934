"""What a script may use of torch_xla. It sees a world of one, as it does under torchrun."""

import contextlib
import functools
import itertools
import time
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import torch

from acc.script.integrations.placement import HOST, ask_for_tpus


def _device(*_: Any, **__: Any) -> torch.device:
    ask_for_tpus()
    return HOST


def _devices(*_: Any, **__: Any) -> list[torch.device]:
    return [_device()]


def _giving(value: Any) -> Callable[..., Any]:
    return lambda *_, **__: value


def _spawn(fn: Callable[..., Any], args: Any = (), *_: Any, **__: Any) -> Any:
    ask_for_tpus()
    return fn(0, *args)


@contextlib.contextmanager
def _region(*_: Any, **__: Any) -> Iterator[None]:
    """It is a decorator too."""
    yield


def _compile(f: Any = None, *_: Any, **__: Any) -> Any:
    return f or _region()


def _step(
    optimizer: Any, barrier: Any = None, optimizer_args: Any = None, *_: Any, **__: Any
) -> Any:
    return optimizer.step(**optimizer_args or {})


def _all_reduce(reduce_type: str, inputs: Any, scale: float = 1.0, *_: Any, **__: Any) -> Any:
    if isinstance(inputs, torch.Tensor):
        return inputs * scale
    return inputs if scale == 1 else [x.mul_(scale) for x in inputs]


def _seed(seed: int, device: Any = None) -> None:
    torch.manual_seed(seed)


def _print(*args: Any, fd: Any = None, local: bool = False, flush: bool = False) -> None:
    print(*args, file=fd, flush=flush)


def _autocast(device: Any, enabled: bool = True, dtype: Any = None, **_: Any) -> Any:
    return torch.autocast("xla", dtype, enabled)


class _Batches:
    """An iterator that also has a length."""

    def __init__(self, loader: Any, device: Any) -> None:
        self._loader, self._next = loader, iter(loader).__next__

    def __iter__(self) -> "_Batches":
        return self

    def __next__(self) -> Any:
        return self._next()

    def __len__(self) -> int:
        return len(self._loader)


def _parallel_loader(loader: Any, *_: Any, **__: Any) -> Any:
    return SimpleNamespace(per_device_loader=functools.partial(_Batches, loader))


class _SampleGenerator:
    def __init__(self, data: Any, sample_count: int) -> None:
        self._data, self._count = data, sample_count

    def __iter__(self) -> Iterator[Any]:
        return itertools.repeat(self._data, self._count)

    def __len__(self) -> int:
        return self._count


class _RateTracker:
    """Samples a second: since the last look, and since the start."""

    def __init__(self, smooth_factor: Any = None) -> None:
        self._count, self._start = 0, time.monotonic()
        self._last = 0, self._start

    def add(self, count: int) -> None:
        self._count += count

    def rate(self) -> float:
        (count, since), self._last = self._last, (self._count, time.monotonic())
        return (self._count - count) / (self._last[1] - since)

    def global_rate(self) -> float:
        return self._count / (time.monotonic() - self._start)


def _print_update(
    device: Any,
    step: int,
    loss: float,
    rate: float,
    global_rate: float,
    epoch: Any = None,
    **_: Any,
) -> None:
    print(f"Epoch={epoch} Step={step} Loss={loss:.5f} Rate={rate:.2f} GlobalRate={global_rate:.2f}")


def _summary_writer(logdir: str | None) -> Any:
    if not logdir:
        return None
    from torch.utils.tensorboard import SummaryWriter

    return SummaryWriter(logdir)


def _write_summary(
    writer: Any, global_step: Any = None, dict_to_write: Any = None, **_: Any
) -> None:
    for name, value in (dict_to_write or {}).items() if writer else ():
        writer.add_scalar(name, value, global_step)


_NOTHING, _ZERO, _ONE, _NO_METRICS = _giving(None), _giving(0), _giving(1), _giving("")

MODULES: dict[str, dict[str, Any]] = {
    "": {
        "__version__": torch.__version__, "device": _device, "devices": _devices,
        "device_count": _ONE, "launch": _spawn, "sync": _NOTHING, "step": _compile,
        "compile": _compile, "manual_seed": _seed,
    },
    ".amp": {"autocast": _autocast, "GradScaler": torch.GradScaler},
    ".amp.syncfree": {name: getattr(torch.optim, name) for name in ("Adam", "AdamW", "SGD")},
    ".core": {},
    ".core.xla_model": {
        "xla_device": _device, "get_xla_supported_devices": _devices,
        "xla_device_hw": _giving("TPU"), "mark_step": _NOTHING, "wait_device_ops": _NOTHING,
        "optimizer_step": _step, "reduce_gradients": _NOTHING, "broadcast_master_param": _NOTHING,
        "xrt_world_size": _ONE, "get_ordinal": _ZERO, "get_local_ordinal": _ZERO,
        "is_master_ordinal": _giving(True), "master_print": _print, "RateTracker": _RateTracker,
        "set_rng_state": _seed, "get_rng_state": lambda device=None: torch.initial_seed(),
        "REDUCE_SUM": "sum", "REDUCE_MAX": "max", "REDUCE_MIN": "min", "all_reduce": _all_reduce,
        "all_gather": lambda value, *_, **__: value,
        "mesh_reduce": lambda tag, data, reduce_fn: reduce_fn([data]),
        "rendezvous": lambda tag, payload=b"", *_, **__: [payload],
        "add_step_closure": lambda closure, args=(), *_, **__: closure(*args),
        "save": lambda data, file_or_path, *_, **__: torch.save(data, file_or_path),
    },
    ".debug": {},
    ".debug.metrics": {
        "metrics_report": _NO_METRICS, "short_metrics_report": _NO_METRICS, "clear_all": _NOTHING,
    },
    ".debug.profiler": {"Trace": _region, "StepTrace": _region, "trace_me": _region},
    ".distributed": {},
    ".distributed.parallel_loader": {
        "MpDeviceLoader": lambda loader, *_, **__: loader, "ParallelLoader": _parallel_loader,
    },
    ".distributed.xla_backend": {},
    ".distributed.xla_multiprocessing": {"spawn": _spawn},
    ".runtime": {
        "world_size": _ONE, "global_ordinal": _ZERO, "local_ordinal": _ZERO,
        "process_index": _ZERO, "process_count": _ONE, "device_type": _giving("TPU"),
        "global_runtime_device_count": _ONE, "addressable_device_count": _ONE,
        "is_spmd": _giving(False), "initialize_cache": _NOTHING,
    },
    ".test": {},
    ".test.test_utils": {
        "now": lambda format="%H:%M:%S": time.strftime(format),
        "print_training_update": _print_update, "get_summary_writer": _summary_writer,
        "write_to_summary": _write_summary, "close_summary_writer": lambda x: x and x.close(),
    },
    ".utils": {},
    ".utils.utils": {"SampleGenerator": _SampleGenerator},
}  # fmt: skip
"""By the name after "torch_xla". A package comes before its modules."""
