"""How a function keeps the dtypes that the script wrote, though the ranks compute in float32."""

import torch

from acc.script.graph.batches import PRODUCTS
from acc.script.graph.nodes import BACKWARD, Node
from acc.script.graph.plan import Plan

CASTS = ("to", "_to_copy")
_NARROW = {"bf16": torch.bfloat16, "fp8": torch.bfloat16, "fp16": torch.float16}


class Dtypes:
    def __init__(self, plan: Plan, precision: str, is_policy: bool) -> None:
        """The compiler will narrow products to `precision`: a policy, or the script's own."""
        self._narrow, self._is_policy = _NARROW.get(precision), is_policy
        self._seen_as_it_is = {output.node for output in plan.outputs}
        for node in reversed(plan.nodes) if self._narrow else ():
            if node in plan.computed and self._shows_operands(node):
                self._seen_as_it_is.update(node.inputs)

    def _shows_operands(self, node: Node) -> bool:
        assert node.call
        if node.call.is_view or node.call.op in ("dropout", "item"):
            return node in self._seen_as_it_is
        return node.call.op != BACKWARD and (node.call.op not in PRODUCTS or self.stays_wide(node))

    def stays_wide(self, node: Node) -> bool:
        """Whether it is a product that must not be narrowed with the others."""
        if not (self._narrow and node.call and node.call.op in PRODUCTS):
            return False
        dtype = node.call.results[0].dtype
        if self._is_policy:
            return node.wants_float32 and dtype is torch.float32
        return dtype is not self._narrow

    def rounds(self, node: Node) -> bool:
        """Whether a cast must round. One that only narrowed products read has that done there."""
        return node.meta.dtype is not self._narrow or node in self._seen_as_it_is

    def rounds_gradient(self, node: Node) -> bool:
        """Among 16-bit products, gradients stay in float32, as the results between them do."""
        is_cast = node.call and node.call.op in CASTS and node.differentiable
        return bool(is_cast and not self._narrow and node.meta.dtype in _NARROW.values())
