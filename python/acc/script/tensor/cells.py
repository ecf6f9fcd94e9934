"""What a stand-in tensor holds now, and how views follow the tensor that they view."""

import dataclasses
import weakref
from typing import Any

import torch

from acc.script.graph.nodes import DETACH, VARIABLE, Call, Node, Role, apply, detached


@dataclasses.dataclass(eq=False)
class Variable:
    """A tensor's identity to autograd, which outlasts a change of its `data`."""

    requires_grad: bool = False
    grad: Any = None
    is_weight: bool = False
    """Then its gradient is divided as the strategy says."""


class Cell:
    """Holds a tensor's latest node. A view holds none of its own: it derives one from its base."""

    __slots__ = (
        "__weakref__",
        "_leaf",
        "_source",
        "base",
        "copy",
        "index",
        "meta",
        "node",
        "role",
        "tracks",
        "variable",
        "view",
    )

    def __init__(self, node: Node, role: Role = Role.VALUE) -> None:
        self.node = node
        self.meta = node.meta
        """Later nodes may have other strides, which the tensor does not take on."""
        self.role = role
        self.base: Cell | None = None
        self.variable: Variable | None = None
        self.copy: torch.Tensor | None = None
        """The node's value in memory of this cell's own, for those who ask for its address."""
        self._leaf: Node | None = None

    def become_view(self, base: "Cell", view: Call, index: int, source: Node, tracks: bool) -> None:
        """`node` is result `index` of the call on `source`. Gradients pass if the view `tracks`."""
        self.base, self.view, self.index, self.tracks = base, view, index, tracks
        self._source = source

    def alias(self) -> "Cell":
        """The same memory, without gradients."""
        base = self
        while base.base and base.view is DETACH:
            base = base.base
        source = base.current()
        cell = Cell(detached(source))
        cell.become_view(base, DETACH, 0, source, tracks=False)
        return cell

    @property
    def root(self) -> "Cell":
        return self.base.root if self.base else self

    @property
    def is_trained(self) -> bool:
        return self.variable is not None and self.variable.requires_grad

    @property
    def is_spent(self) -> bool:
        """Whether a backward pass has used up the way that its gradient would take."""
        return not self.is_trained and (self.base.is_spent if self.base else self.node.spent)

    def current(self) -> Node:
        if base := self.base:
            source = base.tracked() if self.tracks else base.current()
            if source is not self._source:
                if self.view is DETACH:
                    self.node = detached(source)
                else:
                    differentiable = self.tracks and source.differentiable
                    self.node = apply(self.view, (source,), differentiable)[self.index]
                self._source = source
        return self.node

    def tracked(self) -> Node:
        """The node for an op that gradients go through."""
        node = self.current() if self.base else self.node
        if self.variable is None or not self.variable.requires_grad:
            return node
        if self._leaf is None or self._leaf.inputs[0] is not node:
            leaf = Node(VARIABLE, (node,), node.meta, differentiable=True)
            leaf.note = weakref.ref(self.variable)
            self.variable.is_weight = self.root.role is Role.PARAMETER
            self._leaf = leaf
        return self._leaf

    def laid_out(self) -> torch.Tensor:
        """A copy of the computed value, with the tensor's strides."""
        return self.meta.empty().copy_(self.node.value())

    def on_host(self, root: torch.Tensor | None = None) -> torch.Tensor:
        """As a view of `root`, or of the root's computed value, which is not to be changed."""
        if not self.base:
            return self.node.value() if root is None else root
        result: Any = self.view.on_host([self.base.on_host(root)], ())
        real: torch.Tensor = result[self.index] if self.view.several else result
        return real
