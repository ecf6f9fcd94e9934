"""A model as a flat list of ATen ops, none of which changes its operands."""

import dataclasses
import enum
from collections.abc import Iterator
from typing import Any

import torch

BATCH = "batch"
SCALAR_TYPES = {
    torch.uint8: 0,
    torch.int8: 1,
    torch.int16: 2,
    torch.int32: 3,
    torch.int64: 4,
    torch.float16: 5,
    torch.float32: 6,
    torch.float64: 7,
    torch.bool: 11,
    torch.bfloat16: 15,
}
"""The numbers by which ATen's operators know the types that acc supports."""


ONLY_IN_SCRIPTS = "acc-launch keeps that when it runs the script itself"


def is_standard_layer(qualified_name: str) -> bool:
    """A model of these alone has no code of its own for a file to lose."""
    return qualified_name.removeprefix("__torch__.").startswith("torch.nn.modules.")


class ModelError(Exception):
    """Something wrong with the user's file or flags. The message says what to do."""


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def leaves(nested: Any) -> Iterator[Any]:
    """Whatever lists, tuples and dictionaries hold, at any depth."""
    if isinstance(nested, list | tuple | dict):
        for part in nested.values() if isinstance(nested, dict) else nested:
            yield from leaves(part)
    else:
        yield nested


@dataclasses.dataclass(frozen=True)
class Ref:
    """An input, a weight or a node's result. Sizes are values too, so that they stay symbolic."""

    name: str


@dataclasses.dataclass
class Node:
    op: str
    """As in "aten.add": no overload, since the arguments' names tell overloads apart."""
    arguments: dict[str, Any]
    results: list[Ref]
    module: str
    has_effect: bool = False


@dataclasses.dataclass
class Input:
    name: str
    dtype: torch.dtype
    shape: list[int | str]

    def __str__(self) -> str:
        """As --input-shape takes it."""
        dtype = str(self.dtype).removeprefix("torch.")
        return f"{self.name}={','.join(map(str, self.shape))}:{dtype}"


class Kind(enum.Enum):
    PARAMETER = enum.auto()
    BUFFER = enum.auto()
    CONSTANT_TENSOR = enum.auto()


@dataclasses.dataclass
class Weight:
    name: str
    kind: Kind
    tensor: torch.Tensor
    aliases: list[str] = dataclasses.field(default_factory=list)
    is_saved: bool = True
    """False for a buffer that the model's state dictionary lacks."""


@dataclasses.dataclass
class Graph:
    inputs: list[Input] = dataclasses.field(default_factory=list)
    weights: list[Weight] = dataclasses.field(default_factory=list)
    nodes: list[Node] = dataclasses.field(default_factory=list)
    outputs: list[Ref] = dataclasses.field(default_factory=list)
    warnings: list[str] = dataclasses.field(default_factory=list)
    blind_spots: str = ""
    """What a file of its kind may have lost without a trace, and the way to keep it."""
    evaluation: "Graph | None" = None
    """Over the same inputs, if the file shows what the model does in evaluation mode."""
    evaluation_has_loss: bool = True

    def prune(self) -> None:
        """Drops what no output needs: traces hold the ops of every check that Python made."""
        needed, kept = set(self.outputs), []
        for node in reversed(self.nodes):
            if node.has_effect or needed.intersection(node.results):
                needed.update(leaf for leaf in leaves(node.arguments) if isinstance(leaf, Ref))
                kept.append(node)
        self.nodes = kept[::-1]
        self.weights = [
            weight
            for weight in self.weights
            if weight.kind is not Kind.CONSTANT_TENSOR or Ref(weight.name) in needed
        ]
