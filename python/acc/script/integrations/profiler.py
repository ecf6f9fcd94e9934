"""torch.profiler shows the ranks' work beside the script's."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch.autograd.profiler_util import FunctionEvent

from acc.script.session import SESSION

_FIRST_ID = 1 << 40
"""Beyond those of PyTorch's own events and threads."""


def start(original: Callable[..., None], profile: Any) -> None:
    SESSION.engine.synchronize()
    SESSION.engine.runner.start_observing()
    original(profile)


def stop(original: Callable[..., Any], profile: Any, kind: Any, *error: Any) -> Any:
    try:
        if profile.enabled:
            try:
                if kind is None:
                    SESSION.engine.synchronize()
            finally:
                profile.traces_of_ranks = SESSION.engine.runner.stop_observing()
    finally:
        suppresses = original(profile, kind, *error)
    return suppresses


def _events_since(origin: int, trace: dict[str, Any]) -> list[dict[str, Any]]:
    """With times in microseconds after a Unix time in nanoseconds."""
    shift = (trace["epoch"] - origin) / 1000
    return [x | {"ts": x["ts"] + shift} if "ts" in x else x for x in trace["events"]]


def list_events(original: Callable[..., list[Any]], profile: Any, result: Any) -> list[Any]:
    """The tables get rank 0 alone, so that their totals stay those of one device."""
    events = original(profile, result)
    for trace in getattr(profile, "traces_of_ranks", [])[:1]:
        work = [x for x in _events_since(result.trace_start_ns(), trace) if "ts" in x]
        events += [
            FunctionEvent(
                _FIRST_ID + index,
                f"rank 0: {x['name'] if x['cat'] == 'kernel' else x['args']['work']}",
                _FIRST_ID + x["tid"],
                x["ts"],
                x["ts"] + x["dur"],
                stack=[],
                input_shapes=[],
                use_device=profile.use_device,
                flops=x["args"]["flops"] if profile.with_flops else 0,
            )
            for index, x in enumerate(work)
            if x["cat"] != "step"
        ]
    return events


def export(
    original: Callable[..., None], profile: Any, path: str, *args: Any, **kwargs: Any
) -> None:
    original(profile, path, *args, **kwargs)
    if traces := getattr(profile, "traces_of_ranks", []):
        whole = json.loads(Path(path).read_bytes(), strict=False)
        for trace in traces:
            whole["traceEvents"] += _events_since(whole.get("baseTimeNanoseconds", 0), trace)
        Path(path).write_text(json.dumps(whole))
