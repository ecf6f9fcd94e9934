"""All that changes while a script runs. No other module has a variable of its own."""

from __future__ import annotations

import contextlib
import itertools
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch

    from acc.script.execution.engine import Engine
    from acc.script.graph.nodes import Call, Node
    from acc.script.lifecycle import Activation
    from acc.script.tensor.cells import Cell, Variable


class Session:
    engine: Engine
    """A new one each time that acc is disabled."""

    def __init__(self) -> None:
        self.activation: Activation | None = None
        self.is_patched = False
        """For what outlives the patches: another thread's mode, and a class imported by name."""
        self.topics_told: set[str] = set()

        self.serials = itertools.count()
        self.checkpoint_depth = 0
        """How many calls of torch.utils.checkpoint the script is within."""
        self.calls: dict[tuple[Any, ...], Call | None] = {}
        self.calls_with_statistics: dict[Call, Call] = {}
        self.functions_that_only_read: set[Any] = set()

        self.early_reads: dict[tuple[str, int], bool] = {}
        """The reads of a loss that backward() has followed, and whether it followed the last."""
        self.retained: dict[Node, tuple[Variable, weakref.ref[Cell]]] = {}
        """For retain_grad(). An entry goes when its cell does."""
        self.checked: weakref.WeakSet[Variable] = weakref.WeakSet()

        self.models: weakref.WeakValueDictionary[int, torch.nn.Module]
        self.models = weakref.WeakValueDictionary()
        self.parameter_names: set[str] = set()
        self.stepping: list[torch.optim.Optimizer] = []
        self.scalers: weakref.WeakSet[object] = weakref.WeakSet()
        """The script's enabled GradScalers. While there is one, acc scales no loss."""

    @contextlib.contextmanager
    def within_checkpoint(self) -> Iterator[None]:
        self.checkpoint_depth += 1
        try:
            yield
        finally:
            self.checkpoint_depth -= 1


SESSION = Session()
