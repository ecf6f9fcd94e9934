"""The rows that a loop's experts have picked, in the order of their tokens. See mixtures.py."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from acc.script.graph.nodes import Call, Meta, Node, Operand, Role, dense, given
from acc.script.tables import Interned

Column = tuple[Node, ...]

_MOST_PADDING = 4
_CALLS: Interned[Call] = Interned(1 << 10)


class Irregular(Exception):
    """The loop is no mixture of like experts."""


def shared_call(
    op: str,
    arguments: dict[str, Any],
    results: tuple[Meta, ...],
    several: bool = False,
    draws: bool = False,
) -> Call:
    """The same object in every step, so that the plan is known again."""
    return _CALLS.find(
        (op, repr(arguments), results, draws),
        lambda: Call(op, arguments, results, several, draws=draws),
    )


def made(op: str, shape: Sequence[int], dtype: torch.dtype, /, **arguments: Any) -> Node:
    operands: list[Node] = []

    def template(value: Any) -> Any:
        if isinstance(value, list):
            return [*map(template, value)]
        if isinstance(value, Node):
            operands.append(value)
            return Operand(len(operands) - 1)
        return value

    result, arguments = dense(shape, dtype), {name: template(x) for name, x in arguments.items()}
    call = shared_call(op, arguments, (result,))
    return Node(call, tuple(operands), result, any(x.differentiable for x in operands))


def reshaped(node: Node, shape: Sequence[int]) -> Node:
    if node.meta.shape == tuple(shape):
        return node
    return made("reshape", shape, node.meta.dtype, self=node, shape=[*shape])


class Routing:
    """Each token has as many *slots* as any token has experts. A row is one slot."""

    def __init__(self, chosen: list[torch.Tensor], tokens: int) -> None:
        self._counts = [len(x) for x in chosen]
        owners = torch.cat(chosen)
        sizes = owners.bincount(minlength=tokens)
        self._shape = tokens, int(sizes.max())
        self._rows = math.prod(self._shape)
        if len(owners) <= len(chosen) or self._rows > _MOST_PADDING * len(owners):
            raise Irregular
        ordered, order = owners.sort(stable=True)
        slots = torch.arange(len(owners)) - (sizes.cumsum(0) - sizes)[ordered]
        self._places = (ordered * self._shape[1] + slots)[order.argsort()]
        self._owners = owners
        numbers = torch.arange(len(chosen)).repeat_interleave(torch.tensor(self._counts))
        self._experts = self._arranged(numbers, -1)

    def _arranged(self, entries: torch.Tensor, spare: int = 0) -> Node:
        """From expert by expert to [tokens, slots, ...]."""
        rows = entries.new_full((self._rows, *entries.shape[1:]), spare)
        rows[self._places] = entries
        return given(rows.unflatten(0, self._shape))

    def _flat(self, node: Node) -> Node:
        return reshaped(node, (self._rows, *node.meta.shape[2:]))

    def shape_of(self, parts: Sequence[Meta]) -> tuple[int, ...]:
        """That of all rows, given each expert's."""
        longest = parts[self._counts.index(max(self._counts))].shape
        dim = next((dim for dim, size in enumerate(longest) if size > 1), 0)
        for part, count in zip(parts, self._counts, strict=True):
            if part.shape != (*longest[:dim], count, *longest[dim + 1 :]):
                raise Irregular
        return *longest[:dim], self._rows, *longest[dim + 1 :]

    def from_host(self, column: Column) -> Node | None:
        """For rows that the script has picked from a tensor of its own."""
        has_rows = [x.meta.shape[:1] for x in column] == [(x,) for x in self._counts]
        if not has_rows or any(x.host is None or x.role is not Role.VALUE for x in column):
            return None
        return self._flat(self._arranged(torch.cat([x.value() for x in column])))

    def pick(self, table: Node, entries: int, indices: list[torch.Tensor]) -> Node:
        """From a table of that many entries, of which each token has its own."""
        each, rest = divmod(entries, self._shape[0])
        if rest or [len(x) for x in indices] != self._counts:
            raise Irregular
        if not torch.equal((chosen := torch.cat(indices)) // each, self._owners):
            raise Irregular
        shape, dtype = (*self._shape, table.meta.count // entries), table.meta.dtype
        table = reshaped(table, (shape[0], each, shape[2]))
        if each == 1:
            return self._flat(made("expand", shape, dtype, self=table, size=[*shape]))
        own = made(
            "expand", shape, torch.int64, self=self._arranged(chosen[:, None] % each), size=[*shape]
        )
        return self._flat(made("gather", shape, dtype, self=table, dim=1, index=own))

    def by_expert(self, stack: Node) -> Node:
        """Each row's entry."""
        shape = *self._shape, *stack.meta.shape[1:]
        return self._flat(
            made("index", shape, stack.meta.dtype, self=stack, indices=[self._experts])
        )

    def multiply(self, rows: Node, weights: Node, is_transposed: bool) -> Node:
        shape, dtype = weights.meta.shape, rows.meta.dtype
        if len(shape) != 3 or rows.meta.count != self._rows * rows.meta.shape[-1]:
            raise Irregular
        if is_transposed:
            shape = torch.Size([shape[0], shape[2], shape[1]])
            weights = made("transpose", shape, dtype, self=weights, dim0=1, dim1=2)
        result = made(
            "_acc_routed_mm",
            (*self._shape, shape[2]),
            dtype,
            self=reshaped(rows, (*self._shape, shape[1])),
            weights=weights,
            experts=self._experts,
        )
        return reshaped(result, (*rows.meta.shape[:-1], shape[2]))

    def combine(self, total: Node, rows: Node, adds: bool) -> Node:
        """Adds each token's rows to its entry of the total, or replaces that with its one row."""
        if not adds and self._shape[1] > 1:
            raise Irregular
        shape, dtype = (*self._shape, rows.meta.count // self._rows), total.meta.dtype
        rows = reshaped(rows, shape)
        if len(self._owners) < self._rows:
            is_used = self._arranged(torch.ones(len(self._owners), 1, dtype=torch.bool))
            spare = 0 if adds else reshaped(total, shape)
            rows = made("where", shape, dtype, condition=is_used, self=rows, other=spare)
        sums = made("sum", shape[::2], dtype, self=rows, dim=[1], keepdim=False)
        sums = reshaped(sums, total.meta.shape)
        return (
            made("add", sums.meta.shape, dtype, self=total, other=sums, alpha=1) if adds else sums
        )
