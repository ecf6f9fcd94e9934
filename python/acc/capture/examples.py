"""Runs a graph on tensors without data, to answer questions about ranks, sizes and aliasing."""

import collections
from collections.abc import Callable, Sequence
from typing import Any

import torch

from acc.capture.graph import ModelError, first_line, leaves


class Symbol:
    """Stands for a tensor or a number of the model."""

    example: Any = None


class Examples:
    """Lazy, since most graphs raise no question."""

    def __init__(self) -> None:
        self._pending: collections.deque[tuple[Callable[..., Any], Any, Sequence[Symbol]]]
        self._pending = collections.deque()

    def defer(self, function: Callable[..., Any], arguments: Any, to: Sequence[Symbol]) -> None:
        self._pending.append((function, arguments, to))

    def of(self, value: Any, purpose: str) -> Any:
        """`value`, with an example in the place of each symbol."""
        self.catch_up()
        example = _substitute(value)
        if failure := _first_failure(example):
            raise ModelError(
                f"{purpose} must follow from shapes and constants alone, "
                f"but PyTorch says: {first_line(failure)}"
            )
        return example

    def evaluate(self, function: Callable[..., Any], arguments: Any, purpose: str) -> Any:
        self.catch_up()
        return self.of(_attempt(function, arguments), purpose)

    def catch_up(self) -> None:
        while self._pending:
            function, arguments, symbols = self._pending.popleft()
            found = list(leaves(_attempt(function, arguments)))
            for index, symbol in enumerate(symbols):
                symbol.example = found[min(index, len(found) - 1)]


def without_data(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty_like(tensor, device="meta")


def _attempt(function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    """A failure is a result: it matters only if someone asks about it."""
    examples = _substitute(arguments)
    if "device" in examples:
        examples["device"] = torch.device("meta")
    try:
        return _first_failure(examples) or function(**examples)
    except Exception as error:
        return error


def _substitute(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _substitute(part) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [_substitute(part) for part in value]
    return value.example if isinstance(value, Symbol) else value


def _first_failure(examples: Any) -> Exception | None:
    return next((leaf for leaf in leaves(examples) if isinstance(leaf, Exception)), None)
