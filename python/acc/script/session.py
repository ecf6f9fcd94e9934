"""All that changes while a script runs. No other module has a variable of its own."""

from __future__ import annotations

import contextlib
import enum
import threading
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from acc.script.tables import Bounded, Interned

if TYPE_CHECKING:
    import torch

    from acc.script.autograd.backward import BackwardPass
    from acc.script.autograd.deferred import DeferredTape
    from acc.script.execution.engine import Engine
    from acc.script.graph.nodes import Call
    from acc.script.graph.patterns import Family
    from acc.script.graph.shortcuts import Shortcut
    from acc.script.host.scratch import Scratch
    from acc.script.lifecycle import Activation
    from acc.script.tensor.dispatch import View
    from acc.script.tensor.standin import StandIn


class Taping(enum.Enum):
    """Who gives the results of the op at hand their `grad_fn`."""

    ACC = enum.auto()
    """PyTorch's autograd is bypassed, so that the op is recorded whole."""
    FOLLOWED = enum.auto()
    """PyTorch does, since it must know the views. The compiler can still differentiate them."""
    PYTORCH = enum.auto()
    """PyTorch does, and its own formulas will be recorded. So it is for any call from C++."""
    HOSTED = enum.auto()
    """The same, for an op that acc has handed back. Its results must be stand-ins again."""


class ThreadState(threading.local):
    def __init__(self) -> None:
        self.taping = Taping.PYTORCH
        self.followed: list[StandIn] = []
        """Results to which PyTorch has yet to give their `grad_fn`."""
        self.prepared: tuple[Any, Any] | None = None
        """A view op that PyTorch is running only to relate it to its base, and its result."""
        self.passes: list[BackwardPass] = []
        """Those under way. The script's code in one may start another."""
        self.trace: list[Any] | None = None
        """While a shortcut is sought: each plain op, and None for anything else that happens."""
        self.holds_signals = False
        self.held_signals: list[tuple[int, Any]] = []
        """Each with the frame that it met."""
        self.checkpoint_depth = 0
        """How many calls of torch.utils.checkpoint the thread is within."""
        self.wants_float32 = False
        """Whether it is within `autocast(enabled=False)`."""


class Session:
    # The native module reads slots faster.
    __slots__ = (
        "__dict__", "activation", "deferred", "engine", "shortcuts", "spare_tensors", "unseen",
    )  # fmt: skip

    engine: Engine
    """A new one each time that acc is disabled."""
    deferred: DeferredTape
    """A new one each time that PyTorch's tape has caught up."""
    scratch: Scratch

    def __init__(self) -> None:
        self.activation: Activation | None = None
        self.is_patched = False
        """For what outlives the patches: another thread's mode, and a class imported by name."""
        self.topics_told: set[str] = set()
        self.thread = ThreadState()

        self.calls: Interned[Call] = Interned(1 << 12)
        self.families: Bounded[tuple[Any, ...], Family] = Bounded(1 << 12)
        self.shortcuts: Bounded[tuple[Any, ...], Shortcut | None] = Bounded(1 << 14)
        self.unseen: list[tuple[StandIn, View | None, bool]] = []
        """As tensor/unseen.py explains. Each has the view op that made it, and the grad mode."""
        self.spare_tensors: dict[Any, list[StandIn]] = {}
        """By shape and offset. python/native/Recycling.h says why."""
        self.importable: Bounded[str, bool] = Bounded(1 << 12)
        """What the compiler has said of each form of an op."""

        self.early_reads: set[tuple[str, int]] = set()
        """The losses that a backward pass followed when they were last read."""
        self.checked: weakref.WeakValueDictionary[int, torch.Tensor] = weakref.WeakValueDictionary()

        self.models: weakref.WeakValueDictionary[int, torch.nn.Module]
        self.models = weakref.WeakValueDictionary()
        self.parameter_names: set[str] = set()
        self.stepping: list[torch.optim.Optimizer] = []
        self.scalers: weakref.WeakSet[object] = weakref.WeakSet()
        """The script's enabled GradScalers. While there is one, acc scales no loss."""

    def request(self, *flags: str) -> None:
        """For options that the script sets in code."""
        assert self.activation
        self.activation.request(flags)

    @contextlib.contextmanager
    def in_float32(self) -> Iterator[None]:
        """For products that stand for another op, which no policy would narrow."""
        before, self.thread.wants_float32 = self.thread.wants_float32, True
        try:
            yield
        finally:
            self.thread.wants_float32 = before

    @contextlib.contextmanager
    def within_checkpoint(self) -> Iterator[None]:
        self.thread.checkpoint_depth += 1
        try:
            yield
        finally:
            self.thread.checkpoint_depth -= 1


SESSION = Session()
