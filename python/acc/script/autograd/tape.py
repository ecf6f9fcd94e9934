"""Gives each recorded op a node on PyTorch's tape.

Between two such nodes no gradient travels, since the compiler differentiates them together. One is
handed over only where the tape goes on in other hands: at a leaf, a hook, an autograd.Function or
a formula of PyTorch's. That is right at any edge, so whatever acc does not know is such a place.
"""

import dataclasses
import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction

from acc.script.autograd.formulas import Formula
from acc.script.autograd.saved import Postponed, Saved, save
from acc.script.graph.nodes import VARIABLE, Node
from acc.script.messages import refusal
from acc.script.native import apply, assign, node_of
from acc.script.session import SESSION, Taping
from acc.script.tensor.adoption import is_writable_view
from acc.script.tensor.dispatch import View, by_pytorch, grad_fn_of
from acc.script.tensor.standin import StandIn

shows_gradient: Callable[[Any], bool] = vars(torch._C.TensorBase)["requires_grad"].__get__
_native_apply = vars(torch._C._FunctionBase)["apply"]
_NOT_YET = object()

Source = tuple[Node, "Op | None"]
"""An operand that needs a gradient, and the op that made it, if that is one of acc's."""


def is_deferred(value: Any) -> bool:
    return isinstance(value, StandIn) and value.deferred is not None


def requires_grad(tensor: torch.Tensor) -> bool:
    return shows_gradient(tensor) or is_deferred(tensor)


class Op:
    """acc's side of a node on the tape. Each op makes one, so the rare fields have defaults."""

    formula: Formula | None = None
    """None if its node is PyTorch's own, which lets the absence of a gradient pass."""
    numbers: tuple[Any, ...] = ()
    edges = 0
    is_watched = False
    """Whether the script will look at the gradients of its results."""
    is_isolated = False
    """Whether it will look at those that this op alone gives."""
    is_spent = False
    """Whether a backward pass has freed what another one from here would need."""
    origins: dict[int, int] | None = None
    """For a source that is a view of a leaf or the like, the edge that leads straight there."""
    saved: Sequence[Saved] = ()
    differentiated: Sequence["Op"] = ()
    """If it computes gradients: the ops that it goes back through."""

    def __init__(self, nodes: Sequence[Node], sources: Sequence[Source | None]) -> None:
        self.results = nodes
        """Those with gradients. None are left once it is released."""
        first = nodes[0]
        self.whole = first.inputs[0] if first.call and first.call.op == "item" else first
        self.sources = sources
        if self.follows_spent():
            self.is_spent = True
        SESSION.engine.tape.append(weakref.ref(self))

    def release(self, frees: bool = False) -> None:
        """Lets go of the nodes, and with them of memory on the ranks."""
        self.is_spent = frees or self.follows_spent()
        self.results = self.saved = self.differentiated = self.sources = ()
        del self.whole

    def follows_spent(self) -> bool:
        for source in self.sources:  # noqa: SIM110 (a generator takes twice as long)
            if source and source[1] and source[1].is_spent:
                return True
        return False


@dataclasses.dataclass(slots=True)
class Link:
    """A tensor's place among the recorded gradients, good while it has this value and `grad_fn`."""

    function: Any
    value: Node
    node: Node
    producer: Op | None
    origin: tuple[torch.Tensor, Node] | None = None
    """For a view of a tensor that has no producer: that tensor, and its node."""
    is_leaf: bool = False
    """Whether it is a stand-in that takes its own gradient."""


def link_of(tensor: Any) -> Link:
    """For a tensor that requires a gradient."""
    if (is_standin := isinstance(tensor, StandIn)) and tensor.deferred:
        SESSION.deferred.catch_up()
    if is_standin and tensor.cell.base:  # After a write, PyTorch makes its node by viewing again.
        function = by_pytorch(Taping.PYTORCH, grad_fn_of, (tensor,), {})
    else:
        function = grad_fn_of(tensor)
    value = tensor.cell.current() if is_standin else node_of(tensor)
    old: Link | None = tensor.link if is_standin else None
    if old and (old.function is function or old.function is _NOT_YET):
        if old.value is value:
            return old
        if old.producer:  # A hook that comes later would not find it.
            old.producer.is_watched = True
    if is_standin and function and (link := _through_base(tensor, function)):
        tensor.link = link
        return link
    variable = Node(VARIABLE, (value,), value.meta, True)
    variable.note = weakref.ref(tensor)
    link = Link(function, value, variable, None)
    if is_standin:
        tensor.link, link.is_leaf = link, not (function or tensor._is_view())
    return link


def is_plain_view(tensor: StandIn) -> bool:
    """Whether PyTorch lets it be written, and then derives its gradient from its base's."""
    return (
        isinstance(tensor._base, StandIn)
        and is_writable_view(tensor)
        and not (tensor.retains_grad or tensor._backward_hooks)
    )


def has_watched_view(tensor: StandIn) -> bool:
    """Among those that lead to it from its base. A write's gradient goes past them all."""
    op = tensor.link.producer if tensor.link else None
    while op and not op.formula and not op.is_watched:
        op = source[1] if (source := next(iter(op.sources), None)) else None
    return bool(op and not op.formula)


def _through_base(view: Any, function: Any) -> Link | None:
    """After a write to their memory, PyTorch makes a view's node anew on top of its base's."""
    is_renewed = view.link and view.link.producer and view.link.function is not function
    if not (is_renewed and is_plain_view(view) and grad_fn_of(base := view._base)):
        return None
    path = view.cell.path_from(base.cell)
    link = link_of(base)
    if not path or not link.producer or not all(call.is_for_ranks for call, _ in path):
        return None
    node, producer = link.node, link.producer
    for call, index in path:
        source, node = (node, producer), apply(call, (node,), True)[index]
        producer = Op([node], [source])
    return Link(function, view.cell.current(), node, producer)


def has_history(tensors: Sequence[torch.Tensor]) -> bool:
    """Whether acc has a part in the gradient of an op on these."""
    is_taped = SESSION.thread.taping in (Taping.ACC, Taping.FOLLOWED) and torch.is_grad_enabled()
    return is_taped and any(map(requires_grad, tensors))


def needs_gradient(tensors: Sequence[torch.Tensor]) -> bool:
    """What a backward pass has used up, as a loss that is added to a total, needs none."""
    return has_history(tensors) and any(requires_grad(x) and not _is_spent(x) for x in tensors)


def _is_spent(tensor: torch.Tensor) -> bool:
    if not isinstance(tensor, StandIn):
        return False
    if tensor.deferred:
        return tensor.deferred in SESSION.deferred.spent
    link = tensor.link
    return bool(link and link.producer and link.producer.is_spent and grad_fn_of(tensor))


def watch(tensor: torch.Tensor) -> None:
    """From now on, its gradient is a tensor that travels along the tape."""
    if isinstance(tensor, StandIn) and tensor.link and tensor.link.producer:
        tensor.link.producer.is_watched = True


def follow(operand: torch.Tensor, link: Link, results: Sequence[StandIn]) -> None:
    """For an op with one differentiable operand, to whose results PyTorch will give a node."""
    _link_results(operand, link, [x.cell.node for x in results], results)
    SESSION.thread.followed += results


def attach_view(
    view: View, base: StandIn, link: Link, nodes: Sequence[Node], results: Sequence[StandIn]
) -> Op:
    """For a view op that has bypassed PyTorch's autograd, which is told of it now."""
    view.relate(base, results)
    op = _link_results(base, link, nodes, results)
    for tensor in results:
        assert tensor.link
        tensor.link.function = grad_fn_of(tensor)
    return op


def _link_results(
    operand: torch.Tensor, link: Link, nodes: Sequence[Node], results: Sequence[StandIn]
) -> Op:
    op = Op(nodes, [(link.node, link.producer)])
    origin = link.origin if link.producer else (operand, link.node)
    for tensor, node in zip(results, nodes, strict=True):
        tensor.link = Link(_NOT_YET, node, node, op, origin)
    return op


class TapeNode(BackwardCFunction):
    """The `grad_fn` of a recorded op. Its last output is the anchor, an empty tensor."""

    op: Op

    def apply(self, *gradients: torch.Tensor | None) -> Any:
        if not SESSION.thread.passes:
            raise refusal(
                "this gradient was recorded by acc, which no longer runs", "compute again"
            )
        return None, *SESSION.thread.passes[-1].run(self, gradients[:-1])

    @property
    def _operand_count(self) -> int:
        assert self.op.formula
        return len(self.op.formula.signature)

    @property
    def next_functions(self) -> Any:  # type: ignore[override]
        for _, producer in filter(None, self.op.sources):
            while producer and not producer.formula:  # acc cannot see hooks on those.
                producer.is_watched = True
                producer = source[1] if (source := next(iter(producer.sources), None)) else None
        return super().next_functions[: self._operand_count]

    def register_prehook(self, hook: Callable[..., Any]) -> Any:
        def without_anchor(outputs: tuple[Any, ...]) -> Any:
            return (changed := hook(outputs[:-1])) and (*changed, outputs[-1])

        self.op.is_watched = True
        return super().register_prehook(without_anchor)  # type: ignore[misc]

    def register_hook(self, hook: Callable[..., Any]) -> Any:
        count = self._operand_count

        def without_anchor(inputs: tuple[Any, ...], outputs: tuple[Any, ...]) -> Any:
            return (changed := hook(inputs[:count], outputs[:-1])) and (*changed, *inputs[count:])

        self.op.is_watched = self.op.is_isolated = True
        return super().register_hook(without_anchor)  # type: ignore[misc]


def _forward(node: Any, given: tuple[Any, ...], *edges: torch.Tensor) -> tuple[torch.Tensor, ...]:
    outputs, saved, is_in_place = given
    # A gradient of this op's gradient needs an edge to this node, and gets it from the anchor.
    anchor = torch.empty(0)
    node.to_save = (anchor, *saved)
    node.materialize_grads = False
    if is_in_place:
        node.dirty_tensors = (outputs[0],)
    return *outputs, anchor


@functools.cache
def _maker_of_nodes(name: str) -> Callable[..., Any]:
    """They bear the name of PyTorch's, which shows in a printed tensor and in errors."""
    function: Any = type(name, (torch.autograd.Function,), {"forward": staticmethod(_forward)})
    function._backward_cls = type(
        name, (TapeNode,), {"_forward_cls": function, "__module__": "builtins"}
    )
    maker: Callable[..., Any] = _native_apply.__get__(None, function)
    return maker


def attach(
    formula: Formula,
    operands: Sequence[torch.Tensor],
    links: Sequence[Link | None],
    nodes: Sequence[Node],
    results: Sequence[StandIn],
    anchors: Sequence[torch.Tensor] = (),
    postponed: Sequence[Postponed] = (),
) -> Op:
    """The results have these nodes' values. If the first is an operand too, it is written."""
    outputs = results
    if len(results) > 1:
        outputs = [results[index] for index in formula.differentiable]
        nodes = [nodes[index] for index in formula.differentiable]
    op = Op(nodes, [(link.node, link.producer) if link else None for link in links])
    if is_in_place := results[0] is operands[0]:
        assign(results[0].cell, nodes[0], True)
        op.is_watched = results[0].retains_grad
    edges = [*operands, *anchors]
    for index, link in enumerate(links):
        if link and link.origin and _still_leads_there(*link.origin):
            op.origins = (op.origins or {}) | {index: len(edges)}
            edges.append(link.origin[0])
    op.formula, op.numbers, op.edges = formula, op.whole.numbers, len(edges)
    saved: Sequence[torch.Tensor] = ()
    if formula.saved:
        saved, op.saved = save(formula.saved, (*operands, *results), postponed)

    retained = results[0].grad if op.is_watched else None
    _maker_of_nodes(formula.name)((outputs, saved, is_in_place), *edges)
    if retained is not None:  # A Function's write clears it, and an op's does not.
        results[0].grad = retained
    node: TapeNode = grad_fn_of(outputs[0])
    node.op = op
    for tensor, result in zip(outputs, nodes, strict=False):
        tensor.link = Link(node, tensor.cell.current() if is_in_place else result, result, op)
    return op


def _still_leads_there(origin: torch.Tensor, node: Node) -> bool:
    return requires_grad(origin) and link_of(origin).node is node
