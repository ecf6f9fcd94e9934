"""Follows the dimension that holds a batch's rows through an op."""

import math
from collections.abc import Sequence
from typing import Any

from acc.script.graph.nodes import Call, Node

CONTRACTIONS = {"bmm", "dot", "einsum", "matmul", "mm", "mv"}
PICKS = {"select", "unbind"}
RESHAPES = {"_unsafe_view", "flatten", "reshape", "squeeze", "unsqueeze", "view"}
SCATTERS = {"bincount", "index_add", "scatter_add"}
_RESIZES = {
    "cat", "chunk", "gather", "index", "index_select", "masked_select", "narrow",
    "repeat_interleave", "slice", "split", "split_with_sizes", "topk",
}  # fmt: skip


def dim_after(
    call: Call, given: dict[str, Any], source: Node, dim: int, after: Sequence[int]
) -> int | None:
    """Where that dimension of an operand is in a result of this shape. None if it is gone."""
    before = source.meta.shape
    rank, grown = len(before), len(after) - len(before)
    is_first = source is given.get("self") or source in given.get("tensors", ())
    if math.prod(after) <= 1:
        return None
    if "keepdim" in given or call.op in PICKS:
        named = given.get("dim", -1)
        gone = {x % rank for x in ([named] if isinstance(named, int) else named or range(rank))}
        return None if dim in gone else dim - (sum(x < dim for x in gone) if grown else 0)
    if call.op in ("t", "transpose"):
        first: int = given.get("dim0", 0) % rank
        second: int = given.get("dim1", 1) % rank
        return {first: second, second: first}.get(dim, dim)
    if call.op == "permute":
        return [x % rank for x in given["dims"]].index(dim)
    if call.op in RESHAPES:
        outer = math.prod(before[:dim])
        return sum(math.prod(after[:end]) <= outer for end in range(1, len(after)))
    if call.op in _RESIZES and is_first and grown <= 0:
        return min(dim, len(after) - 1)
    if call.op == "einsum":
        operands, arrow, result = given["equation"].replace(" ", "").partition("->")
        if arrow and "." not in operands:
            letter = operands.split(",")[given["tensors"].index(source)][dim]
            return result.index(letter) if letter in result else None
    elif call.op in CONTRACTIONS and dim == (rank - 1 if is_first else max(rank - 2, 0)):
        return None
    if call.op in SCATTERS and not is_first and dim == given.get("dim", 0) % rank:
        return None
    near = (dim, dim + grown) if grown < 0 else (dim + grown, dim)
    alike = [x for x, size in enumerate(after) if size == before[dim]]
    return next((x for x in (*near, *alike) if x in alike), None)
