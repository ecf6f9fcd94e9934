"""Finds the strands of a plan: equal pieces of work that share nothing but weights, as the steps of
an episode do. However many there are, they become the turns of one scan.
"""

import collections
import dataclasses
from typing import Any

from acc.script.autograd.formulas import RECURRENT
from acc.script.client.devices import Resident
from acc.script.graph.forms import has_own_sizes
from acc.script.graph.nodes import DETACH, Node, Role, variables_of
from acc.script.graph.plan import Plan

Column = tuple[Node, ...]
"""The node that stands at one place of each strand."""

_FEWEST = 3
_NOT_IN_A_TURN = RECURRENT | {"batch_norm", "scaled_dot_product_attention", "_acc_alignments"}
"""They hold a loop or a library call of their own, or mix the rows of a batch."""


@dataclasses.dataclass
class Strands:
    count: int
    columns: dict[Column, list[Column]]
    """In order, each with its operands: such a column, one node in all strands, or their data."""
    dependants: set[Node]
    """The nodes of the columns, and all that are made of them."""


def is_shared(column: Column) -> bool:
    return all(node is column[0] for node in column)


def _is_data(node: Node) -> bool:
    is_plain = node.meta.dtype is node.meta.stored and node.meta.count > 0
    return node.role is Role.VALUE and is_plain and not isinstance(node.remote, Resident)


def _can_repeat(node: Node) -> bool:
    call = node.call
    assert call
    if any(x.meta.dtype is not x.meta.stored for x in (node, *node.inputs)):
        return False
    if call is DETACH or call.op == "item":
        return True
    return has_own_sizes(call) and not (call.draws or call.op in _NOT_IN_A_TURN)


def _alike(plan: Plan) -> list[Column]:
    """The nodes that the same calls make of the same weights, from any data."""
    kinds: dict[Node, int] = {}
    numbers: dict[Any, int] = {}
    groups = collections.defaultdict(list)
    # A backward pass may stop at any node, and a weight or a moment has its own place.
    apart = {x for node in plan.computed for x in variables_of(node)}
    apart.update(x.node for x in plan.outputs if x.role is not Role.VALUE)
    for node in plan.nodes:
        call = node.call if node in plan.computed else None
        key: Any = node
        if not call and node not in apart and _is_data(node):
            key = node.meta.shape, node.meta.dtype
        elif call and node not in apart and _can_repeat(node):
            # Each strand may pick another entry, as an action does.
            op = (call.op, call.arguments["dim"]) if call.op == "select" else call
            key = op, node.differentiable, *[kinds[x] for x in node.inputs]
        kinds[node] = numbers.setdefault(key, len(numbers))
        if call:
            groups[kinds[node]].append(node)
    return [tuple(group) for group in groups.values() if len(group) >= _FEWEST]


def find_strands(plan: Plan) -> Strands | None:
    groups = _alike(plan)
    counts = collections.Counter(len(group) for group in groups if group[0].differentiable)
    if not counts:
        return None
    count = counts.most_common(1)[0][0]
    columns: dict[Column, list[Column]] = {}
    for group in (x for x in groups if len(x) == count):
        operands = list(zip(*(node.inputs for node in group), strict=True))
        if all(x in columns or is_shared(x) or plan.computed.isdisjoint(x) for x in operands):
            columns[group] = operands
    dependants = {node for column in columns for node in column}
    for node in plan.nodes:
        if node in plan.computed and not dependants.isdisjoint(node.inputs):
            dependants.add(node)
    shared = (x[0] for operands in columns.values() for x in operands if is_shared(x))
    return (
        Strands(count, columns, dependants) if columns and dependants.isdisjoint(shared) else None
    )
