"""Recorded ops stay off PyTorch's tape until something could see that they are missing.

A node on that tape costs several times as much as recording its op, and a plain training loop never
looks at one. So an op on leaves, or on the results of such ops, is only noted here. Its results are
*deferred*: PyTorch takes them for tensors without gradients. A plain `backward()` needs no more,
since the recorded graph says where gradients go. Anything else first calls `catch_up`.
"""

import weakref
from collections.abc import Sequence
from typing import Any

from acc.script.autograd.catching_up import put_on_tape
from acc.script.autograd.formulas import Formula
from acc.script.autograd.saved import Postponed
from acc.script.autograd.tape import is_deferred
from acc.script.client.channel import uninterrupted
from acc.script.graph.nodes import Node
from acc.script.native import behind, collect
from acc.script.session import SESSION
from acc.script.tensor.dispatch import View
from acc.script.tensor.standin import StandIn
from acc.script.tensor.unseen import reveal


class DeferredTape:
    """`native.defer` adds to it."""

    __slots__ = (
        "detached", "freed", "fresh", "leaves", "ops", "postponed", "saved", "spent", "tensors",
        "viewed",
    )  # fmt: skip

    def __init__(self) -> None:
        self.ops: dict[Node, Formula | View] = {}
        """By the nodes that they have made, in their order."""
        self.leaves: dict[Node, StandIn] = {}
        """By their variables."""
        self.postponed: dict[Node, list[Postponed]] = {}
        """What an op saves, but for deferred tensors, which cannot change before `catch_up`."""
        self.freed: dict[Node, Sequence[StandIn]] = {}
        """The nodes that no gradient can pass any more, each with the leaves that it led to."""
        self.spent: set[Node] = set()
        """Those, and what was made of them."""
        self.fresh: list[StandIn] = []
        """The results since the last `collect`, which recycles those that nothing else holds."""
        self.tensors: list[weakref.ref[StandIn]] = []
        """The earlier ones."""
        self.saved: set[Node] = set()
        self.viewed: set[Node] = set()
        self.detached: set[Node] = set()
        """These three tell what has been done with each deferred tensor."""

    def can_write(self, target: Any, operands: Sequence[Any]) -> bool:
        """If nothing else depends on its elements, an in-place op is as good as any other."""
        if not is_deferred(target) or target.viewed is not None:
            return False
        is_used = any(target.deferred in x for x in (self.saved, self.viewed, self.detached))
        return not is_used and operands[0] is target and all(x is not target for x in operands[1:])

    def before_detach(self, tensor: StandIn) -> None:
        """Its alias may be written unnoticed, so from now on it is saved as other tensors are."""
        if tensor.deferred and (tensor.viewed is not None or tensor.deferred in self.saved):
            self.catch_up()
        elif tensor.deferred:
            self.detached.add(tensor.deferred)

    def prune(self) -> list[Node]:
        """Forgets what no tensor leads to. Returns the nodes that a backward pass may start at."""
        tensors = self._alive()
        self.tensors = [*map(weakref.ref, tensors)]
        held = [x.deferred for x in tensors if x.deferred]
        if not SESSION.engine.passes:  # Their history would keep the old weights.
            self.freed |= {x: () for x in held if x in self.spent and x not in self.freed}
        live = behind(self, held)
        if len(live) < len(self.ops) + len(self.leaves):
            self.ops = {x: op for x, op in self.ops.items() if x in live}
            self.leaves = {x: leaf for x, leaf in self.leaves.items() if x in live}
            self.freed = {x: self.freed[x] for x in live & self.freed.keys()}
            for nodes in (self.spent, self.saved, self.viewed, self.detached):
                nodes &= live
            live -= self.freed.keys()
            self.postponed = {x: self.postponed[x] for x in live & self.postponed.keys()}
        return [x for x in held if x not in self.freed]

    def catch_up(self) -> None:
        """Puts all these ops on PyTorch's tape, as if they had always been there."""
        reveal()
        with SESSION.engine.lock:
            if self.ops and self is SESSION.deferred:  # Another thread may have been first.
                with uninterrupted():
                    SESSION.deferred = DeferredTape()
                    put_on_tape(self, self._alive())

    def _alive(self) -> list[StandIn]:
        collect(self)
        return [x for ref in self.tensors if (x := ref()) is not None]
