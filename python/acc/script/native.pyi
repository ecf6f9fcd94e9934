"""What runs once for each op of a step, in C++. The source is in python/native."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import torch

from acc.script.autograd.deferred import DeferredTape
from acc.script.autograd.formulas import Formula
from acc.script.execution.engine import Engine
from acc.script.graph.nodes import Call, Meta, Node, Remote, Role
from acc.script.graph.plan import Output, Plan
from acc.script.tensor.cells import Cell
from acc.script.tensor.dispatch import View
from acc.script.tensor.memory import HostMemory
from acc.script.tensor.standin import StandIn

class NodeFields:
    call: Call | None
    """None for a value that was given, and once nothing may compute it again."""
    inputs: tuple[Node, ...]
    numbers: tuple[Any, ...]
    meta: Meta
    serial: int
    differentiable: bool
    host: torch.Tensor | None
    remote: Remote | None
    role: Role
    name: str
    """Of the parameter that it is a version of."""
    is_frozen: bool
    """Whether it was a parameter that requires no gradient when its model was first called."""
    is_checkpointed: bool
    wants_float32: bool
    light: bool
    """Bookkeeping, such as a running total, which the host does unless a step needs it."""
    replaces: Node | None
    """The earlier version of its tensor, whose memory it may take."""
    shared: bool
    """Several tensors have held it, so no later version may take its memory."""
    note: Any
    """What autograd/ keeps with a variable, a backward pass or a loss."""

    def __new__(
        cls,
        call: Call | None,
        inputs: tuple[Node, ...],
        shaped: Meta,
        differentiable: bool = False,
        numbers: tuple[Any, ...] = (),
        /,
    ) -> Self: ...
    @property
    def pending(self) -> bool: ...
    def forget_history(self) -> None: ...

def apply(
    call: Call, inputs: tuple[Node, ...], differentiable: bool, numbers: tuple[Any, ...] = (), /
) -> list[Node]:
    """A node for each result."""

def detached(node: Node, /) -> Node: ...

class CellFields:
    node: Node
    meta: Meta
    """Later nodes may have other strides, which the tensor does not take on."""
    offset: int
    role: Role
    base: Cell | None
    memory: HostMemory | None
    latest: list[Node] | None
    """Shows the node to the tape, which must not keep the cell alive: that would compute it."""
    view: Call
    index: int
    """These two are a view's: its op, and which of the results it is."""

    def __new__(cls, node: Node, role: Role = ..., /) -> Self: ...
    @property
    def root(self) -> Cell: ...
    def current(self) -> Node: ...
    def viewed(self, view: Call, index: int, node: Node | None = None, /) -> Cell:
        """The cell of a view. `node` is its present one, if the caller has it."""
    def replace(self, node: Node, /) -> None:
        """Gives a root new elements."""
    def hold(self, node: Node, /) -> None:
        """The same, for elements that its memory on the host already has."""
    def track(self, before: Node | None = None, /) -> None:
        """If it is still alive at the next flush, its node is computed."""

def assign(cell: Cell, node: Node, builds_on_old: bool = False, /) -> None:
    """Writes to a tensor. Autograd learns nothing of it, as with a write to `data`."""

def update(call: Call, changed: Sequence[StandIn], others: Sequence[Node], /) -> None:
    """Assigns the call's results to its first operands."""

def node_of(tensor: torch.Tensor, /) -> Node:
    """Its present node, be it a stand-in or an ordinary tensor."""

def wrap(node: Node, role: Role = ..., /) -> StandIn: ...
def wrap_cell(cell: Cell, /) -> StandIn: ...
def requires_grad_of(tensor: StandIn, /) -> bool: ...
def grad_of(tensor: StandIn, /) -> Any: ...
def set_grad(tensor: StandIn, gradient: torch.Tensor | None = None, /) -> None: ...
def show_gradient(tensor: StandIn, /) -> None: ...
def add_direct_methods(kind: type[StandIn], /) -> None:
    """Its commonest methods then take their shortcuts without a call of `__torch_function__`."""

def collect(tape: DeferredTape, /) -> None:
    """Empties its `fresh` list: into its `tensors` and the engine's `changed`, or the spares."""

def collect_unseen() -> list[tuple[StandIn, View | None, bool]]:
    """The same for the session's `unseen`. Returns those that are no spares now."""

def pending_cells(engine: Engine, /) -> list[Cell]:
    """The roots among its `changed`, from which it drops the dead."""

def defer(
    formula: Formula,
    operands: Sequence[Any],
    numbers: tuple[Any, ...],
    target: StandIn | None = None,
    /,
) -> list[StandIn]:
    """Records an op. It gives no results if the op needs its node on PyTorch's tape now."""

def defer_view(view: View, base: StandIn, /) -> list[StandIn]: ...
def behind(tape: DeferredTape, nodes: Iterable[Node], /) -> set[Node]:
    """These, and the deferred nodes and variables that their gradients would reach."""

def spend(tape: DeferredTape, reached: set[Node], leaves: Sequence[StandIn], /) -> None:
    """As a backward pass frees what these nodes have saved."""

def intercept(func: Any, args: Any, kwargs: dict[str, Any], /) -> Any:
    """A call that involves a stand-in. It takes a shortcut if there is one."""

class Interceptor:
    """Hands the calls on stand-ins alone to `intercept`, and all others to `on_mixed_call`."""

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any: ...

def ancestors(roots: Iterable[Node], follows: Callable[[Node], bool] | None = None, /) -> set[Node]:
    """The roots, and the inputs of each node found that `follows` accepts."""

def find_computed(wanted: Iterable[Node], /) -> tuple[set[Node], bool]:
    """And whether a backward pass is among them, which needs the nodes of its forward pass too."""

def lay_out(plan: Plan, /) -> None:
    """Orders its computed nodes and their sources."""

def list_outputs(plan: Plan, wanted: dict[Node, Role], histories: set[Node], /) -> list[Output]:
    """A weight or a moment takes the memory of its last version, unless that is still needed."""
