"""Small ops on results that the ranks are still computing. The script's process does them later.

So `logits.argmax()` makes no script wait: it records its next batch or token meanwhile.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch

from acc.script.execution.engine import SMALL
from acc.script.graph import domains
from acc.script.graph.calls import Invocation, Kind
from acc.script.graph.nodes import Call, Node, Role
from acc.script.graph.values import snapshot
from acc.script.native import wrap
from acc.script.session import SESSION, Taping
from acc.script.tensor.cells import Cell
from acc.script.tensor.dispatch import with_autograd, without_overrides
from acc.script.tensor.standin import StandIn

_LONGEST = 32
"""Each may need the one before, which takes a level of recursion."""


@dataclasses.dataclass(eq=False)
class _Later:
    """In place of a node's memory on the ranks."""

    call: Call
    operands: list[Cell]
    numbers: list[Any]
    bounds: domains.Bounds | None

    def read(self) -> torch.Tensor:
        with without_overrides(), with_autograd():
            values = [x.on_host() for x in self.operands]
            result: torch.Tensor = self.call.on_host(values, self.numbers)
            self.operands = []
            return result


def _as_it_is_now(tensor: torch.Tensor) -> Cell:
    if not isinstance(tensor, StandIn):
        return Cell(snapshot(tensor))
    root = tensor.cell.root
    copy = Cell(root.current())
    copy.meta, copy.node.shared = root.meta, True
    return copy.along(tensor.cell.path_from(root) or [])


def _is_plain(tensor: torch.Tensor) -> bool:
    is_value = not isinstance(tensor, StandIn) or tensor.cell.root.role is Role.VALUE
    is_dense = tensor.layout is torch.strided and not tensor.is_complex()
    return is_value and is_dense and tensor.numel() <= SMALL


def are_scripts_own(tensors: Sequence[torch.Tensor]) -> bool:
    """Whether all would be ordinary tensors, had the script waited. A model treats them as such."""
    roots = [x.cell.root for x in tensors if isinstance(x, StandIn)]
    return all(isinstance(x.node.remote, _Later) and x.role is Role.VALUE for x in roots)


def do_later(invocation: Invocation) -> StandIn | None:
    """For an op that is the host's. None if it is to be done now."""
    operator, tensors, engine = invocation.operator, invocation.tensors, SESSION.engine
    if not engine.is_busy or len(engine.backlog) >= _LONGEST:
        return None
    if operator.kind is Kind.WRITES or SESSION.thread.taping is not Taping.ACC:
        return None
    roots = [x.cell.root.node for x in tensors if isinstance(x, StandIn)]
    if all(x.host is not None for x in roots) or not all(map(_is_plain, tensors)):
        return None
    call = invocation.call()
    if not call or call.several or call.draws or domains.is_restricted(call):
        return None
    if call.is_view or call.results[0].count > SMALL or call.results[0].dtype.is_complex:
        return None
    operands = [*map(_as_it_is_now, tensors)]
    node = Node(None, (), call.results[0])
    node.remote = _Later(call, operands, invocation.numbers, domains.bounds_after(call, operands))
    node.shared = True  # It is read only once, so its value must stay.
    engine.backlog.append(node)
    return wrap(node)
