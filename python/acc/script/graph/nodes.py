"""The values that a script has made: computed ones, and the ops that will compute the rest."""

import dataclasses
import enum
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch

from acc.script import native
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


def kept(real: torch.Tensor, role: Role) -> torch.Tensor:
    """For a new copy on the host. Those of weights and moments may add up to more than it holds."""
    return real if role is Role.VALUE else SESSION.scratch.kept(real)


class Remote(Protocol):
    def read(self) -> torch.Tensor: ...


class Node(native.NodeFields):
    """One version of a tensor, which never changes. It is pending until it has a place."""

    __slots__ = ()

    def value(self) -> torch.Tensor:
        if self.host is None:
            assert self.remote
            with torch.inference_mode(False):
                self.host = kept(self.meta.from_stored(self.remote.read()), self.role)
        return self.host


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


def variables_of(node: Node) -> tuple[Node, ...]:
    """Those at which it stops and whose gradients it gives, if it is a backward pass."""
    is_backward = node.call and node.call.op == BACKWARD and node.call.results
    return node.inputs[-len(node.call.results) :] if node.call and is_backward else ()
