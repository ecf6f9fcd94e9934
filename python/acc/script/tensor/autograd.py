"""backward() and autograd.grad(). They only record a request: the compiler differentiates."""

import dataclasses
import functools
import weakref
from collections.abc import Sequence
from typing import Any

import torch

from acc.script.execution import check
from acc.script.graph.nodes import (
    ADD,
    BACKWARD,
    MULTIPLY,
    VARIABLE,
    Call,
    Meta,
    Node,
    Operand,
    Role,
    apply,
    filling,
)
from acc.script.graph.recording import assign, node_of
from acc.script.messages import refusal, where
from acc.script.session import SESSION
from acc.script.tensor.adoption import adopt
from acc.script.tensor.cells import Variable
from acc.script.tensor.standin import StandIn, wrap

Tensors = torch.Tensor | Sequence[Any] | None

_SAVES_NOTHING = {"add", "mean", "neg", "rsub", "sub", "sum"}
_SAVES_NOTHING |= {"cat", "clone", "contiguous", "item", "repeat", "reshape", "stack", "to"}
"""PyTorch goes back through these, and through views, any number of times."""


@dataclasses.dataclass
class _EarlyRead:
    """The note on a number that was computed before its backward(), because the script read one."""

    place: tuple[str, int]
    """The line that read, and the number's place among those that were pending."""
    gradients: dict[Node, Node] | None
    """By variable, if they were computed with it."""


def _history(root: Node) -> list[Node]:
    """The nodes that gradients can reach from the root, in the order that they were made."""
    found, stack = {root}, [root]
    while stack:
        node = stack.pop()
        if node.call is None:
            raise RuntimeError(
                "Trying to backward through the graph a second time. Specify retain_graph=True "
                "if you need to backward through the graph a second time."
            )
        for source in node.inputs:
            if source.differentiable and source not in found:
                found.add(source)
                stack.append(source)
    return sorted(found, key=lambda node: node.serial)


@functools.cache
def _backward_call(results: tuple[Meta, ...]) -> Call:
    variables = [Operand(index + 1) for index in range(len(results))]
    return Call(BACKWARD, {"self": Operand(0), "variables": variables}, results, several=True)


def _request(
    loss: Node, history: list[Node], variables: list[Node], create_graph: bool = False
) -> dict[Node, Node]:
    if not variables:
        return {}
    active, between = set(variables), []
    for node in history:
        if not active.isdisjoint(node.inputs):
            active.add(node)
            between.append(node)
    call = _backward_call(tuple(x.meta for x in variables))
    gradients = apply(call, (loss, *variables), create_graph)
    gradients[0].inputs[0].note = between
    return dict(zip(variables, gradients, strict=True))


def _leaves(history: list[Node]) -> list[Node]:
    """Those whose tensors are still there to get a gradient."""
    return [node for node in history if node.call is VARIABLE and node.note()]


def _spend(gradients: dict[Node, Node]) -> None:
    for gradient in list(gradients.values())[:1]:
        for node in gradient.inputs[0].note:
            saves = node.call and not node.call.is_view and node.call.op not in _SAVES_NOTHING
            node.spent = saves or any(x.spent for x in node.inputs)


def _check(loss: Node, history: list[Node]) -> None:
    if "--check" in SESSION.engine.runner.settings.values and check.is_due(
        leaves := _leaves(history)
    ):
        check.compare(loss, _request(loss, history, leaves))


def before_read() -> None:
    """If backward() followed this line's last read of a loss, computes the gradients along."""
    losses = [
        node
        for cell in SESSION.engine.pending_cells()
        if (node := cell.node).differentiable and node.meta.count == 1 and not node.spent
    ]
    line = where() if losses else ""
    for index, loss in enumerate(losses):
        if loss.call is VARIABLE:
            continue
        loss.note = early = _EarlyRead((line, index), None)
        if SESSION.early_reads.pop(early.place, False):
            history = _history(loss)
            early.gradients = _request(loss, history, _leaves(history))
            for gradient in early.gradients.values():
                gradient.shared = True
                SESSION.engine.keep(gradient, Role.MOMENT)


def _foreseen(loss: Node, history: list[Node]) -> dict[Node, Node] | None:
    """The gradients, if they are a multiple of some that an early read has computed."""
    node = loss
    while not isinstance(early := node.note, _EarlyRead):
        sources = [x for x in node.inputs if x.differentiable]
        if len(sources) != 1 or sources[0].meta.count != 1:
            return None
        node = sources[0]
    SESSION.early_reads[early.place] = True
    gradients, early.gradients = early.gradients, None
    if gradients is None or node is loss:
        return gradients
    factor = _request(loss, history, [node])[node]
    return {leaf: Node(MULTIPLY, (x, factor), x.meta) for leaf, x in gradients.items()}


def _as_list(tensors: Tensors) -> list[Any]:
    return [tensors] if isinstance(tensors, torch.Tensor) else list(tensors or ())


def _as_loss(outputs: Tensors, seeds: Tensors) -> Node:
    """One number, whose gradient is the one asked for."""
    terms = []
    outputs = _as_list(outputs)
    adopt((x for x in outputs if x.requires_grad), Role.VALUE, with_views=False)
    for index, (output, seed) in enumerate(
        zip(outputs, _as_list(seeds) or [None] * len(outputs), strict=True)
    ):
        if not output.requires_grad:
            raise RuntimeError(
                f"element {index} of tensors does not require grad and does not have a grad_fn"
            )
        if seed is None and output.numel() != 1:
            raise RuntimeError("grad can be implicitly created only for scalar outputs")
        if seed is not None and seed.requires_grad:
            raise refusal("the gradient that is passed in requires one itself", "detach it")
        with torch.enable_grad():
            terms.append(output if seed is None else (output * seed).sum())
    with torch.enable_grad():
        total = functools.reduce(torch.add, terms)
    assert isinstance(total, StandIn)
    return total.cell.tracked()


def _wanted(inputs: Tensors) -> list[Node]:
    if not all(x.requires_grad for x in _as_list(inputs)):
        raise RuntimeError("One of the differentiated Tensors does not require grad")
    adopt(_as_list(inputs), Role.VALUE, with_views=False)
    return [x.cell.tracked() for x in _as_list(inputs)]


def retain_grad(tensor: torch.Tensor) -> None:
    if isinstance(tensor, StandIn) and not tensor.is_leaf:
        node = tensor.cell.current()
        forget = functools.partial(
            SESSION.retained.pop, node
        )  # No Python code, as in Devices.handle_for.
        SESSION.retained[node] = tensor.variable, weakref.ref(tensor.cell, forget)


def backward(
    tensors: Tensors,
    grad_tensors: Tensors = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Tensors = None,
) -> None:
    loss = _as_loss(tensors, grad_tensors)
    history = _history(loss)
    owners = {x: x.note() for x in _leaves(history)}
    retained = (
        {x: SESSION.retained[x][0] for x in history if x in SESSION.retained}
        if SESSION.retained
        else {}
    )
    owners |= retained
    if inputs is not None:
        asked = zip(_wanted(inputs), _as_list(inputs), strict=True)
        owners = {node: x.variable for node, x in asked if node in set(history)}
    is_plain = inputs is None and not create_graph and not retained
    gradients = _request(loss, history, list(owners), create_graph)
    _check(loss, history)
    foreseen = _foreseen(loss, history) if is_plain else None
    if not (create_graph if retain_graph is None else retain_graph):
        _spend(gradients)
    for node, owner in owners.items():
        is_weight = node.call is VARIABLE and owner.is_weight
        _accumulate(owner, (foreseen or gradients)[node], Role.MOMENT if is_weight else Role.VALUE)
    if SESSION.engine.log:
        SESSION.engine.log.losses.append(loss)
        SESSION.engine.keep(loss)
    # Without a model's call to end it, a loop would be recorded whole.
    if SESSION.engine.has_gradients:
        SESSION.engine.flush()
    else:
        SESSION.engine.has_gradients = True


def _accumulate(owner: Variable, gradient: Node, role: Role) -> None:
    if owner.grad is None:
        owner.grad = wrap(gradient, role)
        return
    adopt([owner.grad], role)
    old = node_of(owner.grad, tracks=gradient.differentiable)
    is_sum = filling(old) != 0
    if is_sum:
        gradient = Node(ADD, (old, gradient), old.meta, gradient.differentiable)
    with torch.set_grad_enabled(gradient.differentiable):
        assign(owner.grad.cell, gradient, builds_on_old=is_sum)


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Tensors = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> tuple[torch.Tensor | None, ...]:
    if is_grads_batched:
        raise refusal("acc has no batched gradients", "call autograd.grad for each")
    loss = _as_loss(outputs, grad_outputs)
    history, wanted = _history(loss), _wanted(inputs)
    reached = set(history)
    if not allow_unused and not reached.issuperset(wanted):
        raise RuntimeError(
            "One of the differentiated Tensors appears to not have been used in the graph. "
            "Set allow_unused=True if this is the desired behavior."
        )
    variables = [node for node in dict.fromkeys(wanted) if node in reached]
    _check(loss, history)
    gradients = _request(loss, history, variables, create_graph)
    if not (create_graph if retain_graph is None else retain_graph):
        _spend(gradients)
    return tuple(
        wrap(gradients[node]) if node in gradients
        else torch.zeros_like(x) if materialize_grads else None
        for node, x in zip(wanted, _as_list(inputs), strict=True)
    )  # fmt: skip
