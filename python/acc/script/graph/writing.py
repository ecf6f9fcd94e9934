"""In-place ops: a tensor, and whatever shares its memory, gets a new node."""

from typing import Any, cast

import torch

from acc.capture.views import View, has_inverse
from acc.script.graph.nodes import Call, Node, given
from acc.script.native import assign, node_of, wrap
from acc.script.session import SESSION, Taping
from acc.script.tensor.cells import Cell, Path
from acc.script.tensor.dispatch import below_autograd, with_autograd, without_overrides
from acc.script.tensor.standin import StandIn


def count_write(tensor: torch.Tensor) -> None:
    """PyTorch has done that itself, unless acc has bypassed it."""
    if SESSION.thread.taping is Taping.ACC:
        torch.autograd.graph.increment_version(tensor)


def write(tensor: StandIn, node: Node, builds_on_old: bool = False) -> None:
    tensor.show_gradient()
    assign(tensor.cell, node, builds_on_old)
    count_write(tensor)


def whole_with(view: Cell, part: Node, old: Node) -> Node:
    """The node of the view's root, once the view has been written."""
    root = view.root
    path = view.path_from(root) or []
    if is_invertible(root, path):
        whole = below_autograd(Taping.HOSTED, with_part, (wrap(old), path, wrap(part)), {})
        return node_of(whole)
    elements = wrap(part).read()
    SESSION.engine.compute(root)
    with without_overrides(), with_autograd():
        view.on_host(memory := root.laid_out()).copy_(elements)
    return given(memory)


def is_invertible(base: Cell, path: Path) -> bool:
    """Whether the ranks can write through these views."""
    count = base.meta.count
    for view, index in path:
        before, count = count, view.results[index].count
        if not view.is_for_ranks or not has_inverse(view.op) or count > before:
            return False
    return not base.meta.dtype.is_complex


def with_part(base: Any, path: Path, part: Any) -> Any:
    """A copy of `base`, with `part` in the place of the view at the end of the path."""
    (view, index), rest = path[0], path[1:]
    if rest:
        inner = view.on_host([base], ())
        part = with_part(inner[index] if view.several else inner, rest, part)
    return _described(view, index, base).write(cast(Any, _emit), base, part)


def _emit(op: str, arguments: dict[str, Any], count: int = 1) -> list[torch.Tensor]:
    if op == "aten.view_as":
        return [arguments["self"].reshape(arguments["other"].shape)]
    result = getattr(torch.ops.aten, op.removeprefix("aten."))(**arguments)
    return list(result) if isinstance(result, list | tuple) else [result]


def _described(view: Call, index: int, base: torch.Tensor) -> View:
    op, others = view.op, {name: x for name, x in view.arguments.items() if name != "self"}
    if op == "narrow":
        dim, start = others["dim"], others["start"]
        start += base.shape[dim] if start < 0 else 0
        op, others = "slice", {"dim": dim, "start": start, "end": start + others["length"]}
    return View(op, others, index, len(view.results))
