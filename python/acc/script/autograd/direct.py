"""A backward pass through deferred ops alone. It needs neither PyTorch's tape nor its engine."""

from collections.abc import Sequence
from typing import Any

import torch

from acc.script.autograd.segments import Segment, of_gradient
from acc.script.autograd.tape import is_deferred
from acc.script.graph.nodes import Node, Role
from acc.script.native import behind, spend, wrap
from acc.script.session import SESSION
from acc.script.tensor.standin import StandIn


class DirectPass:
    def __init__(self, output: Node) -> None:
        self._output, self._tape = output, SESSION.deferred
        self._reached = behind(self._tape, [output])
        self._leaves = {x: y for x, y in reversed(self._tape.leaves.items()) if x in self._reached}

    @property
    def is_possible(self) -> bool:
        """Not if PyTorch would raise, use a saved tensor's new value, or run the script's code."""
        if self._output in self._tape.spent:
            return False
        postponed = (x for node, x in self._tape.postponed.items() if node in self._reached)
        if any(saved.has_changed for each in postponed for saved in each):
            return False
        leaves = self._leaves.values()
        return not any(x._backward_hooks or x._post_accumulate_grad_hooks for x in leaves)

    def record(self, seed: Node) -> Segment:
        segment = Segment()
        segment.seeds.append((self._output, seed))
        segment.region += self._reached - self._leaves.keys()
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
                    gradient.cell.role = Role.MOMENT
                leaf.grad = gradient
            else:
                leaves.append(leaf)
                gradients.append(gradient)
        return tuple(leaves), tuple(gradients)

    def free(self) -> None:
        spend(self._tape, self._reached, [*self._leaves.values()])


def direct_pass(outputs: Sequence[Any], seeds: Sequence[Any]) -> DirectPass | None:
    """For a `backward()` that gives all leaves their gradients, if it can be one."""
    if len(outputs) != 1 or not is_deferred(output := outputs[0]) or torch.is_anomaly_enabled():
        return None
    seed = seeds[0]
    is_plain = type(seed) in (torch.Tensor, StandIn) and seed.layout is torch.strided
    if not (is_plain and seed.dtype is output.dtype and seed.shape == output.shape):
        return None
    return direct if (direct := DirectPass(output.deferred)).is_possible else None


def _simply_takes(leaf: Any, gradient: StandIn) -> bool:
    """If anything else holds the leaf, that may be its node on the tape, which may have hooks."""
    shaped = leaf.cell.meta
    fits = gradient.cell.meta is of_gradient(shaped) and leaf.grad_dtype is shaped.dtype
    return fits and leaf._use_count() == 1 and leaf.grad is None
