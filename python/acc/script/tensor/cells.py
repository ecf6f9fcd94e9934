"""What a stand-in tensor holds now, and how views follow the tensor that they view."""

import torch

from acc.script.graph.nodes import Call, Meta, Node, Role, apply, given
from acc.script.messages import refusal, tell
from acc.script.session import SESSION
from acc.script.tensor.dispatch import with_autograd, without_overrides
from acc.script.tensor.memory import HostMemory, sharers

Path = list[tuple[Call, int]]
"""The views that lead from one cell to another, each with the index of its result."""

_COSTLY_TO_SHARE = 1 << 18


class Cell:
    """Holds a tensor's latest node. A view holds none of its own: it derives one from its base.

    It knows nothing of gradients, so a tensor and its `detach()` or `data` have the same one.
    """

    __slots__ = (
        "__weakref__",
        "_source",
        "base",
        "index",
        "latest",
        "memory",
        "meta",
        "node",
        "offset",
        "role",
        "view",
    )

    view: Call
    index: int
    _source: Node | None
    """These three are a view's: its op, which of the results it is, and what `node` was made of."""

    def __init__(self, node: Node, role: Role = Role.VALUE) -> None:
        self.node = node
        self.meta = node.meta
        """Later nodes may have other strides, which the tensor does not take on."""
        self.offset = 0
        self.role = role
        self.base: Cell | None = None
        self.memory: HostMemory | None = None
        self.latest: list[Node] | None = None
        """Shows the node to the tape, which must not keep the cell alive: that would compute it."""

    def viewed(self, view: Call, index: int, node: Node | None = None) -> "Cell":
        """The cell of a view. `node` is its present one, if the caller has it."""
        cell = Cell(node or self.node)
        cell.meta, cell.offset = view.results[index], self.offset + view.offsets[index]
        cell.base, cell.view, cell.index = self, view, index
        cell._source = self.node if node else None
        return cell

    def along(self, path: Path) -> "Cell":
        cell = self
        for view, index in path:
            cell = cell.viewed(view, index)
        return cell

    def path_from(self, ancestor: "Cell") -> Path | None:
        path: Path = []
        cell = self
        while cell is not ancestor:
            if not cell.base:
                return None
            path.insert(0, (cell.view, cell.index))
            cell = cell.base
        return path

    @property
    def root(self) -> "Cell":
        return self.base.root if self.base else self

    def current(self) -> Node:
        if base := self.base:
            source = base.current()
            if source is not self._source:
                if self.view.is_for_ranks:
                    self.node = apply(self.view, (source,), False)[self.index]
                else:
                    SESSION.engine.compute(self)
                    with without_overrides(), with_autograd():
                        self.node = given(self.on_host().clone(), shaped=self.meta)
                self._source = source
        elif (memory := self.memory) and memory.is_lent:
            memory.is_lent = memory.has_holders()
            if memory.take_change():
                self._hold(given(memory.real.clone()))
        return self.node

    def replace(self, node: Node) -> None:
        """Gives a root new elements."""
        self._hold(node)
        if self.memory and self.memory.has_holders():
            SESSION.engine.out_of_step.add(self)
        else:
            self.memory = None

    def _hold(self, node: Node) -> None:
        if node.host is not None and node.remote is None and self.role is not Role.VALUE:
            node.role = self.role
        node.name = self.node.name or node.name
        self.node = node
        if self.latest:
            self.latest[0] = node

    def lend(self) -> torch.Tensor:
        """The computed root in memory that stays the tensor's for as long as anyone holds it."""
        if not self.memory:
            node, real = self.node, self.node.value()
            if (
                node.remote
                and real.stride() == self.meta.stride
                and not (node.shared or sharers(real))
            ):
                node.host = None  # So that a model is on the host once while it is saved.
            else:
                real = self.laid_out()
            self.memory = HostMemory(real)
        self.memory.is_lent = True
        return self.memory.real

    def write_back(self) -> None:
        if not (memory := self.memory):
            return
        if memory.take_change():
            raise refusal(
                "another process or thread wrote to a tensor while the ranks were changing it",
                "let only one of them train it",
            )
        if self.meta.count >= _COSTLY_TO_SHARE:
            tell(f"{self.node.name or 'a tensor'} is fetched after each change, since an array, "
                 "another tensor or a process shares its memory", topic="shared")  # fmt: skip
        SESSION.engine.compute(self)
        memory.write(self.node.value())

    def laid_out(self) -> torch.Tensor:
        """A copy of the computed value, with the tensor's strides."""
        return self.meta.empty().copy_(self.node.value())

    def on_host(self, root: torch.Tensor | None = None) -> torch.Tensor:
        """As a view of `root`, or of the root's computed value, which is not to be changed."""
        if not self.base:
            return self.node.value() if root is None else root
        if root is None and not self.view.is_for_ranks:  # It may depend on the strides.
            root = self.root.laid_out()
        result = self.view.on_host([self.base.on_host(root)], ())
        real: torch.Tensor = result[self.index] if self.view.several else result
        return real


def root_cell(node: Node, shaped: Meta, role: Role = Role.VALUE) -> Cell:
    cell = Cell(node, role)
    cell.meta = shaped
    if node.pending:
        SESSION.engine.track(cell)
    return cell
