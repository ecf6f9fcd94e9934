"""The tensors that PyTorch would save for a gradient. It checks their versions, and frees them."""

import contextlib
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from acc.script.graph.nodes import Node
from acc.script.native import node_of
from acc.script.tensor.cells import Cell
from acc.script.tensor.dispatch import as_plain_tensors, with_autograd
from acc.script.tensor.standin import FollowsData, StandIn

hooks_in_force: Any = torch._C._autograd._top_saved_tensors_default_hooks
_suspend_hooks: Any = torch._C._autograd._saved_tensors_hooks_set_tracing
_set_versions: Any = torch._C._autograd._unsafe_set_version_counter


class _Watched:
    """Notices a change that leaves the version alone, as one through `data` does."""

    __slots__ = ("_latest", "_node", "_path", "_root", "_shaped", "_tensor")

    def __init__(self, tensor: StandIn, is_itself_saved: bool, since: Node | None = None) -> None:
        cell = root = tensor.cell
        self._path = cell.path_from(root := cell.root) if cell.base else None
        root.latest = self._latest = root.latest or [root.node]
        self._node, self._shaped, self._root = since or root.node, root.meta, weakref.ref(root)
        self._tensor = FollowsData(tensor) if is_itself_saved else None

    def change(self, unpacked: torch.Tensor) -> Node | None:
        if self._tensor and self._tensor.cell:
            return self._tensor.cell.current()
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


def _watcher(tensor: torch.Tensor, is_itself: bool) -> Saved:
    return _Watched(tensor, is_itself) if isinstance(tensor, StandIn) else _Compared(tensor)


def _twin(tensor: torch.Tensor, is_itself: bool) -> torch.Tensor:
    """A saved stand-in would count as one that the script holds, and be computed and kept. So
    PyTorch saves a twin, which shares only the version."""
    if is_itself and not isinstance(tensor, StandIn):
        return tensor
    with as_plain_tensors():
        return tensor.detach()


def _lasting_twin(tensor: torch.Tensor, is_itself: bool) -> torch.Tensor:
    """A mask or a table of positions is saved by every layer."""
    if not isinstance(tensor, StandIn):
        return _twin(tensor, is_itself)
    if tensor.twin is None:
        tensor.twin = _twin(tensor, is_itself)
    return tensor.twin


class Postponed:
    """A tensor as a deferred op would have saved it."""

    __slots__ = ("_watcher", "holder", "place", "version")

    def __init__(
        self, place: int, tensor: torch.Tensor, is_itself: bool, root: torch.Tensor, is_leaf: bool
    ) -> None:
        """`root` has its version. A leaf is kept alive in any case, and so needs no twin."""
        if tensor.is_inference():
            raise RuntimeError("Inference tensors cannot be saved for backward. Save a clone.")
        self.place, self._watcher = place, _watcher(tensor, is_itself)
        self.holder = root if is_leaf else _lasting_twin(root, is_itself)
        self.version = self.holder._version

    @property
    def has_changed(self) -> bool:
        return self.holder._version != self.version or bool(self._watcher.change(self.holder))

    def watcher(self, is_itself: bool) -> Saved:
        return self._watcher


class PostponedWeight(Postponed):
    """Of a leaf that is no view. Nothing needs to watch its cell, which it keeps until `catch_up`.

    Only the native module makes them.
    """

    __slots__ = ("node",)
    holder: StandIn
    node: Node

    @property
    def has_changed(self) -> bool:
        return self.holder._version != self.version or self.holder.cell.current() is not self.node

    def watcher(self, is_itself: bool) -> Saved:
        return _Watched(self.holder, is_itself, self.node)


def save(
    places: Sequence[tuple[int, bool]], tensors: Sequence[Any], postponed: Sequence[Postponed] = ()
) -> tuple[list[torch.Tensor], list[Saved]]:
    """What PyTorch is to save for each place, and what can tell whether that has changed."""
    if hooks_in_force(False):
        chosen = [tensors[index] for index, _ in places]
        with with_autograd():
            return [x.detach() for x in chosen], [_Compared(x) for x in chosen]
    known = {x.place: x for x in postponed}
    twins, watchers = [], []
    for place, (index, is_itself) in enumerate(places):
        earlier = known.get(place)
        twins.append(_twin(earlier.holder if earlier else tensors[index], is_itself))
        watchers.append(
            earlier.watcher(is_itself) if earlier else _watcher(tensors[index], is_itself)
        )
    return twins, watchers


def with_old_versions(postponed: Sequence[Postponed], saving: Callable[[], Any]) -> None:
    """PyTorch notes a tensor's version when it saves it, and refuses a later one."""
    written = [x for x in postponed if x.holder._version != x.version]
    if not written:
        saving()
        return
    holders, present = [x.holder for x in written], [x.holder._version for x in written]
    _set_versions(holders, [x.version for x in written])
    try:
        saving()
    finally:
        _set_versions(holders, present)


@contextlib.contextmanager
def without_hooks() -> Iterator[None]:
    before = _suspend_hooks(True)
    try:
        yield
    finally:
        _suspend_hooks(before)
