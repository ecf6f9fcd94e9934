"""The part of the recorded graph that one call computes, and a key that tells such parts apart."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch

from acc.script.client.devices import Resident
from acc.script.graph.nodes import Node, Role, filling
from acc.script.graph.residuals import find_residuals, is_large_weight, is_result_of_layer
from acc.script.messages import refusal
from acc.script.native import find_computed, lay_out

_LARGEST_FETCHED = 16


@dataclasses.dataclass(slots=True)
class Output:
    node: Node
    role: Role
    takes: Node | None = None
    """The source in whose memory it is stored."""

    @property
    def is_fetched(self) -> bool:
        count = self.node.meta.count
        return count == 0 or (self.role is Role.VALUE and count <= _LARGEST_FETCHED)


def refuse_lost(node: Node) -> None:
    """For a node that has neither a value nor the means to compute one."""
    if node.role is Role.VALUE:
        raise refusal("this needs a tensor that an earlier error has lost", "make it again")
    raise refusal(
        "a gradient needs a tensor that has since been modified by an in-place operation",
        "call backward() before the optimizer changes the weights",
    )


def describe_source(source: Node) -> tuple[Any, ...]:
    shaped = source.meta
    if type(resident := source.remote) is Resident:
        resident.label = shaped.shape, shaped.dtype, "state", resident.role, resident.slot.stored
        resident.labelled = shaped
        return resident.label
    return shaped.shape, shaped.dtype, *_placement_from_host(source)


def placement(source: Node) -> tuple[Any, ...]:
    """How a value that is known gets into a function."""
    return describe_source(source)[2:]


def _placement_from_host(source: Node) -> tuple[Any, ...]:
    if source.meta.count == 0:
        return "constant", 0
    if source.role is not Role.VALUE:
        stays_narrow = source.is_frozen and source.meta.dtype in (torch.bfloat16, torch.float16)
        return "state", source.role, source.meta.dtype if stays_narrow else source.meta.stored
    number = filling(source)
    # Any other number may be a new one at every step.
    return ("constant", number) if number in (0, 1, -math.inf) else ("feed",)


def decided_layout(source: Node, shape: Sequence[int]) -> str | None:
    """For the tensor at that shape, which includes any padding."""
    if not (isinstance(resident := source.remote, Resident) and resident.is_decided):
        return None
    slot = resident.slot
    is_alike = slot.shape == shape or all(slot.shape[x] == shape[x] for x in slot.split_dims)
    return slot.layout if is_alike else None


class Plan:
    def __init__(self, wanted: Iterable[Node]) -> None:
        self.computed, self.trains = find_computed(wanted)
        self.nodes: list[Node] = []
        """In the script's order, each source just before its first use."""
        self.positions: dict[Node, int] = {}
        self.outputs: list[Output] = []
        self.numbered: list[Node] = []
        self.has_checkpoints = False
        self.labels: tuple[Any, ...] = ()
        """For each node, its call, or else its description as a source."""
        self.wiring = b""
        """The operands and marks of the computed nodes."""
        self.handed_on: dict[Node, Node] = {}
        """For a node that is computed only for its gradient: a source that holds its value."""
        self.is_rewritten = False
        """Then a later plan has none of its nodes."""
        lay_out(self)

    def inputs_of_placed(self, node: Node) -> tuple[Node, ...]:
        """For a node that is computed though it has a place."""
        if not (isinstance(node.remote, Resident) and is_result_of_layer(node)):
            return node.inputs
        self.handed_on[node] = kept = Node(None, (), node.meta)
        kept.remote = node.remote
        return *node.inputs, kept

    @property
    def has_gradients(self) -> bool:
        """Now, or perhaps in a later function."""
        return self.trains or any(output.node.differentiable for output in self.outputs)

    def hand_on(self, most_elements: float) -> None:
        """Adds what a later backward pass need not compute again to the outputs, if that fits."""
        if self.is_rewritten or not any(map(is_large_weight, self.nodes)):
            return
        outputs = {output.node for output in self.outputs}
        found = find_residuals([node for node in self.nodes if node in self.computed])
        if sum(node.meta.count for node in found) <= most_elements:
            self.outputs += [Output(node, Role.VALUE) for node in found if node not in outputs]

    def key(self) -> tuple[Any, ...]:
        at = self.positions
        outputs = [(at[x.node], x.role, at[x.takes] if x.takes else None) for x in self.outputs]
        return self.labels, self.wiring, tuple(outputs), self.has_checkpoints


class Numbers:
    """A number of the script's is a constant until it is seen to change, and then an input."""

    def __init__(self) -> None:
        self._seen: dict[tuple[str, ...], list[Any]] = {}

    def constants(self, plan: Plan) -> tuple[Any, ...]:
        """The numbers of the plan's nodes in order, with None for each that changes."""
        ops: list[str] = []
        numbers: list[Any] = []
        for node in plan.numbered:
            assert node.call
            ops += [node.call.op] * len(node.numbers)
            numbers += [None] if node.call.draws else node.numbers
        seen = self._seen.setdefault(tuple(ops), numbers)
        if seen != numbers:
            seen[:] = [old if old == new else None for old, new in zip(seen, numbers, strict=True)]
        return tuple(seen)
