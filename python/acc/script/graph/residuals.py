"""What a forward pass that is read hands on to its backward pass, which a later function runs.

The results of the layers are kept. What lies between them costs less to compute again than to keep.
"""

import collections
from collections.abc import Sequence

from acc.script.graph.nodes import VARIABLE, Node, Role

_LAYERS = frozenset([
    "addmm", "conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d",
    "conv_transpose3d", "convolution", "linear", "matmul", "mm",
])  # fmt: skip
_SMALLEST_WEIGHT = 1 << 14


def is_large_weight(node: Node) -> bool:
    return node.meta.count >= _SMALLEST_WEIGHT and node.role is Role.PARAMETER


def _is_weight(node: Node) -> bool:
    while node.role is not Role.PARAMETER and (call := node.call):
        if not (call is VARIABLE or call.is_view or call.op == "to"):
            break
        node = node.inputs[0]
    return is_large_weight(node)


def _is_layer(node: Node) -> bool:
    return bool(node.call and node.call.op in _LAYERS and any(map(_is_weight, node.inputs)))


def _unflattens(node: Node) -> bool:
    """Its operand would have to lose the padding between its rows to be kept."""
    is_reshape = node.call and node.call.op in ("view", "_unsafe_view")
    return bool(is_reshape and len(node.meta.shape) > len(node.inputs[0].meta.shape))


def is_result_of_layer(node: Node) -> bool:
    return _is_layer(node.inputs[0] if _unflattens(node) else node)


def find_residuals(computed: Sequence[Node]) -> list[Node]:
    """`computed` is in order. A frozen part of the model hands on only its last values."""
    residuals: dict[Node, None] = {}
    costly: set[Node] = set()
    users = collections.Counter(x for node in computed for x in node.inputs)
    for node in computed:
        if not node.differentiable:
            if _is_layer(node) or not costly.isdisjoint(node.inputs):
                costly.add(node)
            continue
        frozen = (x for x in node.inputs if x in costly and not (x.call and x.call.several))
        residuals.update(dict.fromkeys(frozen))
        if is_result_of_layer(node):
            residuals[node] = None
            if _unflattens(node) and users[node.inputs[0]] == 1:
                residuals.pop(node.inputs[0], None)
    return list(residuals)
