"""What a stand-in tensor holds now, and how views follow the tensor that they view."""

import torch

from acc.script import native
from acc.script.graph.nodes import Call, Meta, Node, Role, given, kept
from acc.script.messages import refusal, tell
from acc.script.session import SESSION
from acc.script.tensor.dispatch import with_autograd, without_overrides
from acc.script.tensor.memory import HostMemory, sharers

Path = list[tuple[Call, int]]
"""The views that lead from one cell to another, each with the index of its result."""

_COSTLY_TO_SHARE = 1 << 18


class Cell(native.CellFields):
    """Holds a tensor's latest node. A view holds none of its own: it derives one from its base.

    It knows nothing of gradients, so a tensor and its `detach()` or `data` have the same one.
    """

    __slots__ = ()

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

    def copy_on_host(self) -> Node:
        """The present node of a view that the ranks lack."""
        SESSION.engine.compute(self)
        with without_overrides(), with_autograd():
            return given(self.on_host().clone(), shaped=self.meta)

    def take_lent_change(self) -> None:
        if (memory := self.memory) and memory.is_lent:
            memory.is_lent = memory.has_holders()
            if memory.take_change():
                self.hold(given(memory.real.clone()))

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
        return kept(self.meta.empty().copy_(self.node.value()), self.role)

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
        cell.track()
    return cell
