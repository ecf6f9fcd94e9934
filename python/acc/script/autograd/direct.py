"""A backward pass through deferred ops alone. It needs neither PyTorch's tape nor its engine."""

import weakref
from collections.abc import Sequence

from acc.script.autograd.deferred import DeferredOp, catch_up
from acc.script.autograd.segments import Segment, of_gradient
from acc.script.graph.nodes import Node, Role
from acc.script.session import SESSION
from acc.script.tensor.standin import StandIn, wrap


class DirectPass:
    def __init__(self, loss: StandIn) -> None:
        assert loss.link
        self._output = loss.link.node
        self._ops: list[DeferredOp] = []
        """In the order in which the engine would run them."""
        self._leaves: dict[Node, StandIn] = {}
        """By their variables."""
        reached = {loss.link.producer}
        for ref in reversed(SESSION.deferred):
            if (op := ref()) and op in reached:
                self._ops.append(op)
                leaves = iter(op.leaves)
                for source in op.sources:
                    if source and source[1]:
                        reached.add(source[1])
                    elif source:
                        self._leaves[source[0]] = next(leaves)

    @property
    def is_possible(self) -> bool:
        """Not if PyTorch would run the script's code, raise, or use a saved tensor's new value."""
        for op in self._ops:
            if op.is_spent:
                return False
            for saved in op.postponed:
                if saved.has_changed:
                    return False
        leaves = self._leaves.values()
        return not any(x._backward_hooks or x._post_accumulate_grad_hooks for x in leaves)

    def record(self, seed: Node) -> Segment:
        segment = Segment()
        segment.seeds.append((self._output, seed))
        for op in self._ops:
            segment.include(op)
        for variable in self._leaves:
            segment.gradient_of(variable)
        segment.finish()
        return segment

    def hand_over(self, segment: Segment) -> tuple[Sequence[StandIn], Sequence[StandIn]]:
        """Returns the leaves that need more than to take their gradients, and those gradients."""
        leaves, gradients = [], []
        for variable, leaf in self._leaves.items():
            gradient = wrap(segment.gradients[variable])
            if _simply_takes(leaf, gradient):
                if leaf.cell.root.role is Role.PARAMETER:
                    gradient.take_role(Role.MOMENT)
                leaf.grad = gradient
            else:
                leaves.append(leaf)
                gradients.append(gradient)
        return tuple(leaves), tuple(gradients)

    def free(self) -> None:
        """An op that depends on nothing saved can be gone through again, and so needs its edges."""
        leaves, unspent = list(self._leaves.values()), []
        while self._ops:
            op = self._ops.pop()
            if (op.formula and op.formula.saves) or op.follows_spent():
                op.release(frees=True)
                op.leaves = leaves
            else:
                unspent.append(weakref.ref(op))
            del op
        if survivors := [op for ref in unspent if (op := ref())]:
            catch_up()
            for op in survivors:
                op.release()


def _simply_takes(leaf: StandIn, gradient: StandIn) -> bool:
    """If anything else holds the leaf, that may be its node on the tape, which may have hooks."""
    is_alone = leaf._use_count() == 1
    fits = gradient.cell.meta is of_gradient(leaf.cell.meta) and leaf.grad_dtype is leaf.dtype
    return is_alone and fits and leaf.grad is None
