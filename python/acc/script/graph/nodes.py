"""The values that a script has made: computed ones, and the ops that will compute the rest."""

import dataclasses
import enum
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch

from acc.script.messages import where
from acc.script.session import SESSION
from acc.script.tables import interned


class Role(enum.StrEnum):
    """What decides how a tensor is divided. lib/Import/Aten/ScriptOps.cpp knows these names."""

    PARAMETER = "parameter"
    MOMENT = "moment"
    """Gradients too."""
    BUFFER = "buffer"
    VALUE = "value"


@dataclasses.dataclass(frozen=True, eq=False, slots=True, weakref_slot=True)
class Meta:
    """A tensor without its elements. Equal ones are one object, which makes keys quick to hash."""

    shape: torch.Size
    stride: tuple[int, ...]
    dtype: torch.dtype
    count: int
    stored: torch.dtype
    """The type that the ranks keep it in."""
    is_continuous: bool
    """Whether it can have a gradient."""

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return (*self.shape, 2) if self.dtype.is_complex else self.shape

    def empty(self, device: str = "cpu") -> torch.Tensor:
        return torch.empty_strided(self.shape, self.stride, dtype=self.dtype, device=device)

    def from_stored(self, real: torch.Tensor) -> torch.Tensor:
        real = real.to(self.dtype.to_real())
        return torch.view_as_complex(real.contiguous()) if self.dtype.is_complex else real


def as_pairs(real: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(real.resolve_conj()) if real.is_complex() else real


def _stored_type(dtype: torch.dtype) -> torch.dtype:
    if dtype.is_floating_point:
        return torch.float64 if dtype is torch.float64 else torch.float32
    return dtype if dtype in (torch.bool, torch.int64) else torch.int32


@interned(1 << 12)
def meta(shape: torch.Size, stride: tuple[int, ...], dtype: torch.dtype) -> Meta:
    stored, is_continuous = _stored_type(dtype.to_real()), dtype.to_real().is_floating_point
    return Meta(torch.Size(shape), stride, dtype, math.prod(shape), stored, is_continuous)


def meta_of(real: torch.Tensor) -> Meta:
    return meta(real.shape, real.stride(), real.dtype)


def dense(shape: Sequence[int], dtype: torch.dtype) -> Meta:
    stride = tuple(math.prod(max(n, 1) for n in shape[dim + 1 :]) for dim in range(len(shape)))
    return meta(torch.Size(shape), stride, dtype)


SCALAR = dense((), torch.float32)


@dataclasses.dataclass(frozen=True, slots=True)
class Operand:
    """In a call's arguments: one of a node's `inputs`."""

    index: int


@dataclasses.dataclass(frozen=True, slots=True)
class Number:
    """In a call's arguments: one of a node's `numbers`."""

    index: int


def fill_in(template: Any, operands: Sequence[Any], numbers: Sequence[Any]) -> Any:
    if isinstance(template, Operand):
        return operands[template.index]
    if isinstance(template, Number):
        return numbers[template.index]
    if isinstance(template, list | tuple):
        return [fill_in(part, operands, numbers) for part in template]
    if isinstance(template, dict):
        return {name: fill_in(part, operands, numbers) for name, part in template.items()}
    return template


@dataclasses.dataclass(eq=False, slots=True, weakref_slot=True)
class Call:
    """An op on operands of known shapes. A loop meets the same objects in every iteration."""

    op: str
    arguments: dict[str, Any]
    results: tuple[Meta, ...]
    several: bool = False
    """Whether its node is a tuple, from which further nodes take the results."""
    function: Callable[..., Any] | None = None
    """PyTorch's way to do it, given the arguments by name."""
    is_view: bool = False
    offsets: tuple[int, ...] = ()
    """For each result of a view, how far it begins after its operand."""
    is_for_ranks: bool = True
    """Whether the compiler has a rule for it."""
    draws: bool = False
    """Whether its node's last number is the key of its random numbers."""
    formulas: dict[tuple[bool, ...], Any] = dataclasses.field(default_factory=dict, init=False)
    """What autograd/formulas.py has found, by the operands that need gradients."""
    form: Any = dataclasses.field(default=None, init=False)
    """What graph/forms.py has found."""
    site: str = dataclasses.field(default_factory=where)

    def on_host(self, operands: Sequence[Any], numbers: Sequence[Any]) -> Any:
        assert self.function
        return self.function(**fill_in(self.arguments, operands, numbers))


class Remote(Protocol):
    def read(self) -> torch.Tensor: ...


class Node:
    """One version of a tensor, which never changes. It is pending until it has a place."""

    __slots__ = (
        "__weakref__",
        "call",
        "differentiable",
        "host",
        "inputs",
        "is_checkpointed",
        "is_frozen",
        "light",
        "meta",
        "name",
        "note",
        "numbers",
        "remote",
        "replaces",
        "role",
        "serial",
        "shared",
        "wants_float32",
    )

    def __init__(
        self,
        call: Call | None,
        inputs: tuple["Node", ...],
        shaped: Meta,
        differentiable: bool = False,
        numbers: tuple[Any, ...] = (),
    ) -> None:
        self.call = call
        """None for a value that was given, and once nothing may compute it again."""
        self.inputs = inputs
        self.numbers = numbers
        self.meta = shaped
        self.serial = next(SESSION.serials)
        self.differentiable = differentiable
        self.host: torch.Tensor | None = None
        self.remote: Remote | None = None
        self.role = Role.VALUE
        self.name = ""
        """Of the parameter that it is a version of."""
        self.is_frozen = False
        """Whether it was a parameter that requires no gradient when its model was first called."""
        thread = SESSION.thread
        self.is_checkpointed, self.wants_float32 = thread.checkpoint_depth > 0, thread.wants_float32
        self.light = False
        """Bookkeeping, such as a running total, which the host does unless a step needs it."""
        self.replaces: Node | None = None
        """The earlier version of its tensor, whose memory it may take."""
        self.shared = False
        """Several tensors have held it, so no later version may take its memory."""
        self.note: Any = None
        """What autograd/ keeps with a variable, a backward pass or a loss."""

    @property
    def pending(self) -> bool:
        return self.host is None and self.remote is None

    def value(self) -> torch.Tensor:
        if self.host is None:
            assert self.remote
            with torch.inference_mode(False):
                self.host = self.meta.from_stored(self.remote.read())
        return self.host

    def forget_history(self) -> None:
        self.call, self.inputs = None, ()


def given(real: torch.Tensor, role: Role = Role.VALUE, shaped: Meta | None = None) -> Node:
    """`real` must not change afterwards."""
    node = Node(None, (), shaped or meta_of(real))
    node.host, node.role = real, role
    return node


def filled(shaped: Meta, number: Any) -> Node:
    node = Node(None, (), shaped)
    node.host = torch.full((), number, dtype=shaped.dtype).expand(shaped.shape)
    return node


def filling(node: Node) -> Any:
    """The one number that all elements share in memory, or None."""
    host = node.host
    if host is None or node.meta.count < 2 or any(host.stride()) or host.is_complex():
        return None
    return host.as_strided((), ()).item()


@functools.cache
def item(index: int) -> Call:
    return Call(
        "item", {"of": Operand(0), "index": index}, (), function=lambda of, index: of[index]
    )


def apply(
    call: Call, inputs: tuple[Node, ...], differentiable: bool, numbers: tuple[Any, ...] = ()
) -> list[Node]:
    """A node for each result."""
    if not call.several:
        result = call.results[0]
        differentiable = differentiable and result.is_continuous
        return [Node(call, inputs, result, differentiable, numbers)]
    whole = (Node(call, inputs, SCALAR, differentiable, numbers),)
    return [
        Node(item(index), whole, result, differentiable and result.is_continuous)
        for index, result in enumerate(call.results)
    ]


def _binary(op: str, second: str, function: Callable[[Any, Any], Any]) -> Call:
    arguments = {"self": Operand(0), second: Operand(1)}
    return Call(op, arguments, (), function=lambda **given: function(*given.values()))


def _identity(op: str) -> Call:
    return Call(op, {"self": Operand(0)}, (), function=lambda self: self, is_view=True)


# The calls that acc adds itself. Their results are shaped like their first operands.
DETACH = _identity("detach")
VARIABLE = _identity("_acc_variable")
BACKWARD = "_acc_backward"
SCALE = _binary("mul", "other", torch.mul)
"""A gradient times a number. It is stored only if it is read: the update is usually its one use."""


def detached(node: Node) -> Node:
    return Node(DETACH, (node,), node.meta) if node.differentiable else node


def variables_of(node: Node) -> tuple[Node, ...]:
    """Those at which it stops and whose gradients it gives, if it is a backward pass."""
    is_backward = node.call and node.call.op == BACKWARD and node.call.results
    return node.inputs[-len(node.call.results) :] if node.call and is_backward else ()
