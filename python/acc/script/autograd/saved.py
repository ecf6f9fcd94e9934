"""The tensors that PyTorch would save for a gradient. It checks their versions, and frees them."""

import weakref
from collections.abc import Sequence
from typing import Any

import torch

from acc.script.graph.nodes import Node
from acc.script.graph.values import node_of
from acc.script.tensor.cells import Cell
from acc.script.tensor.dispatch import as_plain_tensors, with_autograd
from acc.script.tensor.standin import StandIn

_hooks_in_force: Any = torch._C._autograd._top_saved_tensors_default_hooks


class _Watched:
    """Notices a change that leaves the version alone, as one through `data` does."""

    __slots__ = ("_latest", "_node", "_path", "_root", "_shaped", "_tensor")

    def __init__(self, tensor: StandIn, is_itself_saved: bool) -> None:
        cell = root = tensor.cell
        self._path = cell.path_from(root := cell.root) if cell.base else None
        root.latest = self._latest = root.latest or [root.node]
        self._node, self._shaped, self._root = root.node, root.meta, weakref.ref(root)
        self._tensor = (weakref.ref(tensor), weakref.ref(cell)) if is_itself_saved else None

    def change(self, unpacked: torch.Tensor) -> Node | None:
        tensor = self._tensor[0]() if self._tensor else None
        if self._tensor and tensor is not None and tensor.cell is not self._tensor[1]():
            return tensor.cell.current()
        if (root := self._root()) and root.memory:
            root.current()
        if self._latest[0] is self._node:
            return None
        root = Cell(self._latest[0])
        root.meta = self._shaped
        return root.along(self._path or []).current()


class _Compared:
    """For an ordinary tensor, and under the script's hooks, which may give back anything."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._node = node_of(tensor)

    def change(self, unpacked: torch.Tensor) -> Node | None:
        old = self._node
        if isinstance(unpacked, StandIn):
            return None if (node := node_of(unpacked)) is old else node
        if unpacked.layout is not torch.strided:
            return None
        is_same = old.host is not None and (
            torch.equal(unpacked, old.host) or unpacked.allclose(old.host, 0, 0, equal_nan=True)
        )
        return None if is_same else node_of(unpacked)


Saved = _Watched | _Compared


def save(
    places: Sequence[tuple[int, bool]], tensors: Sequence[Any]
) -> tuple[list[torch.Tensor], list[Saved]]:
    """What PyTorch is to save for each place, and what can tell whether that has changed.

    A saved stand-in would count as one that the script holds, and be computed and kept. So it is
    a twin, which shares only the version.
    """
    if _hooks_in_force(False):
        chosen = [tensors[index] for index, _ in places]
        with with_autograd():
            return [x.detach() for x in chosen], [_Compared(x) for x in chosen]
    twins: list[torch.Tensor] = []
    watchers: list[Saved] = []
    for index, is_itself in places:
        x = tensors[index]
        watchers.append(_Watched(x, is_itself) if isinstance(x, StandIn) else _Compared(x))
    with as_plain_tensors():
        for index, is_itself in places:
            x = tensors[index]
            twins.append(x if is_itself and not isinstance(x, StandIn) else x.detach())
    return twins, watchers
