"""How a change to a view reaches the tensor that it views."""

import dataclasses
from typing import Any, Protocol

from acc.capture.graph import ModelError, Ref

MAY_COPY = {"contiguous", "flatten", "ravel", "reshape", "reshape_as", "to", "type_as"}
"""Whether these make a view depends on their operand's strides or type."""

_RESHAPES = MAY_COPY | {
    *("alias", "expand", "expand_as", "lift_fresh", "squeeze", "unflatten", "unsqueeze"),
    *("view", "view_as"),
}
_OWN_INVERSES = {"mT", "numpy_T", "swapaxes", "swapdims", "t", "transpose"}
_SPLITS = {"chunk", "split", "split_with_sizes", "tensor_split"}
_SCATTERED = {"diagonal", "select", "slice"}
_OTHERS = {"detach", "moveaxis", "movedim", "narrow", "permute", "unbind"}


def has_inverse(op: str) -> bool:
    return any(op in kind for kind in (_RESHAPES, _OWN_INVERSES, _SPLITS, _SCATTERED, _OTHERS))


class Emit(Protocol):
    def __call__(self, op: str, arguments: dict[str, Any], count: int = 1) -> list[Ref]: ...


@dataclasses.dataclass(frozen=True)
class View:
    """Result `index`, of `count`, of an op whose further `arguments` these are."""

    op: str
    arguments: dict[str, Any]
    index: int
    count: int

    def read(self, emit: Emit, base: Ref) -> Ref:
        return self._all_results(emit, base)[self.index]

    def write(self, emit: Emit, base: Ref, part: Ref) -> Ref:
        """`base`, with `part` in the view's place."""
        op, arguments = self._inverse(emit, base, part)
        return emit(f"aten.{op}", arguments)[0]

    def _all_results(self, emit: Emit, base: Ref) -> list[Ref]:
        return emit(f"aten.{self.op}", {"self": base, **self.arguments}, self.count)

    def _inverse(self, emit: Emit, base: Ref, part: Ref) -> tuple[str, dict[str, Any]]:
        given = self.arguments
        if self.op in _RESHAPES or self.op == "detach":
            return "view_as", {"self": part, "other": base}
        if self.op in _OWN_INVERSES:
            return self.op, {"self": part, **given}
        if self.op == "permute":
            dims = [dim % len(given["dims"]) for dim in given["dims"]]
            return "permute", {"self": part, "dims": [dims.index(dim) for dim in sorted(dims)]}
        if self.op in {"movedim", "moveaxis"}:
            back = {"source": given["destination"], "destination": given["source"]}
            return "movedim", {"self": part, **back}
        if self.op in _SCATTERED:
            return f"{self.op}_scatter", {"self": base, "src": part, **given}
        if self.op == "narrow":
            return "slice_scatter", {"self": base, "src": part, "step": 1, **given}
        if self.op in _SPLITS or self.op == "unbind":
            parts = self._all_results(emit, base)
            parts = [*parts[: self.index], part, *parts[self.index + 1 :]]
            return "cat" if self.op in _SPLITS else "stack", {"tensors": parts, "dim": given["dim"]}
        raise ModelError(f"a result of aten.{self.op} is changed in place; clone() it first")
