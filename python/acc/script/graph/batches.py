"""Guesses which dimension of a function's inputs is the batch, which the devices divide.

A wrong guess gives the same result, only slower.
"""

import dataclasses

from acc.script.graph.nodes import Node
from acc.script.graph.plan import Plan, placement

PRODUCTS: set[str] = {
    "_acc_routed_mm", "_grouped_mm",
    "addmm", "baddbmm", "bilinear", "bmm", "conv1d", "conv2d", "conv3d", "conv_transpose1d",
    "conv_transpose2d", "conv_transpose3d", "convolution", "einsum", "gru", "gru_cell", "linear",
    "lstm", "lstm_cell", "matmul", "mm", "rnn_relu", "rnn_tanh", "scaled_dot_product_attention",
}  # fmt: skip
MAP = "_acc_map"
"""Runs its body for each entry of its sequences."""
_TAKES_BATCH = PRODUCTS | {"embedding", "embedding_bag"}


@dataclasses.dataclass
class Batches:
    sizes: list[int]
    follow_time: bool = False
    """Whether a first dimension of time may come before them."""

    def dim_of(self, shape: tuple[int, ...]) -> int | None:
        """One row is computed sooner by all ranks than by one that the others wait for."""
        candidates = enumerate(shape[: 1 + self.follow_time])
        return next((dim for dim, size in candidates if size > 1 and size in self.sizes), None)


def _independent_rows(node: Node) -> int | None:
    """The batch, for an op that says which that is."""
    assert node.call
    shape, given = node.inputs[0].meta.shape, node.call.arguments
    if "batch_first" in given and len(shape) == 3:
        return shape[0 if given["batch_first"] else 1]
    is_attention = node.call.op == "scaled_dot_product_attention" and len(shape) == 4
    return shape[0] if is_attention or node.call.op.endswith("_cell") else None


def find_batches(plan: Plan) -> Batches:
    """The rows of the first data to reach a layer, and of all that reaches one directly."""
    data: dict[Node, Node] = {}
    shapes: list[tuple[int, ...]] = []
    stated = set()
    for node in plan.nodes:
        if node not in plan.computed:
            if placement(node) == ("feed",) and node.meta.shape:
                data[node] = node
            continue
        assert node.call
        if node.call.op == MAP:
            return Batches([*node.inputs[0].meta.shape[1:-1][:1]], follow_time=True)
        fed = [data[x] for x in node.inputs if x in data]
        if node.call.op not in _TAKES_BATCH:
            if fed:
                data[node] = max(fed, key=lambda source: source.meta.count)
            continue
        stated.add(_independent_rows(node))
        if fed and (not shapes or (fed[0] in node.inputs[:2] and len(fed[0].meta.shape) > 1)):
            shapes.append(fed[0].meta.shape)
    shapes += [] if shapes else [source.meta.shape for source in data.values()][:1]
    for first in shapes[:1]:
        if first[0] not in stated and len(first) > 1 and first[1] in stated:
            return Batches([first[1]], follow_time=True)
    return Batches([shape[0] for shape in shapes])
