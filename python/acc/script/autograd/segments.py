"""A stretch of a backward pass that holds none of the script's code: one `step.backward`."""

import functools
from collections.abc import Sequence

import torch

from acc.script.autograd.tape import Op, Source
from acc.script.graph.nodes import BACKWARD, SCALAR, Call, Meta, Node, Operand, dense, item
from acc.script.tables import interned


@interned(1 << 8)
def backward_call(seeds: int, results: tuple[Meta, ...]) -> Call:
    operands = [Operand(index) for index in range(2 * seeds + len(results))]
    arguments = {
        "outputs": operands[:seeds],
        "seeds": operands[seeds : 2 * seeds],
        "variables": operands[2 * seeds :],
    }
    return Call(BACKWARD, arguments, results, several=True)


@functools.lru_cache(1 << 10)
def of_gradient(shaped: Meta) -> Meta:
    """A leaf takes a gradient without a copy if it has the leaf's strides."""
    like = torch.empty_like(shaped.empty("meta"))
    return shaped if like.stride() == shaped.stride else dense(shaped.shape, shaped.dtype)


@interned(1 << 8)
def ones_call(shaped: Meta) -> Call:
    arguments = {"size": list(shaped.shape), "dtype": shaped.dtype}
    return Call("ones", arguments, (shaped,), function=torch.ones)


class Segment:
    """It grows op by op. A gradient that it hands out includes the parts of later ops."""

    def __init__(self, creates_graph: bool = False) -> None:
        self.node = Node(backward_call(0, ()), (), SCALAR, creates_graph)
        self.factor = Node(None, (), SCALAR)
        """A place in the order of nodes, ahead of the gradients, for early.py to fill."""
        self.seeds: list[tuple[Node, Node]] = []
        """Each with the node that it is a gradient of, which comes first."""
        self.ops: list[Op] = []
        self.region: list[Node] = []
        self.reached: dict[Node, Op | None] = {}
        """What gets a gradient from here, and whose op has not joined."""
        self.gradients: dict[Node, Node] = {}
        """By the node that the segment stops at."""

    def gradient_of(self, variable: Node) -> Node:
        if variable not in self.gradients:
            self.gradients[variable] = Node(
                item(len(self.gradients)),
                (self.node,),
                of_gradient(variable.meta),
                self.node.differentiable,
            )
        return self.gradients[variable]

    def add(self, op: Op, is_isolated: bool = False) -> list[tuple[int, Node]]:
        """Returns the edges along which the op hands gradients over, and of what."""
        self._include(op)
        for result in op.results:
            self.reached.pop(result, None)
        # Its gradients are made of the operands and results of these, whose own turn comes later.
        for earlier in op.differentiated:
            self.reached.update(dict.fromkeys(earlier.results, earlier))
            for _, node in self._pass_on(earlier, is_isolated):
                self.reached[node] = None
        return self._pass_on(op, is_isolated)

    def _include(self, op: Op) -> None:
        self.ops.append(op)
        self.region += op.results
        if op.whole is not op.results[0]:
            self.region.append(op.whole)

    def _pass_on(self, op: Op, is_isolated: bool) -> list[tuple[int, Node]]:
        handed = []
        for edge, source in enumerate(op.sources):
            if not source:
                continue
            node, producer = source
            views: Sequence[Op] = ()
            if producer and not producer.formula:
                (node, producer), views = _beyond_views(source)
            if is_isolated or (producer and (producer.is_watched or not producer.results)):
                handed.append((edge, source[0]))
            elif producer:
                self.reached[node] = producer
                for view in views:
                    self._include(view)
            elif op.origins and edge in op.origins:
                handed.append((op.origins[edge], node))
                for view in views:
                    self._include(view)
            else:
                handed.append((edge, source[0]))
        return handed

    @property
    def was_computed(self) -> bool:
        return not all(x.pending for x in self.gradients.values())

    def finish(self) -> None:
        for node in self.reached:
            self.gradient_of(node)
        outputs, seeds = zip(*self.seeds, strict=True)
        results = tuple([x.meta for x in self.gradients.values()])
        self.node.call = backward_call(len(seeds), results)
        self.node.inputs = (*outputs, *seeds, *self.gradients)
        self.node.note = self.region


def _beyond_views(source: Source) -> tuple[Source, list[Op]]:
    views = []
    while (op := source[1]) and not op.formula and op.results and not op.is_watched:
        views.append(op)
        assert op.sources[0]
        source = op.sources[0]
    return source, views
