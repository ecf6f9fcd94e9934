"""A loss that is read before its backward pass. If one followed last time, it is computed along."""

import dataclasses

from acc.script.autograd.direct import DirectPass
from acc.script.autograd.segments import Segment, backward_call, ones_call
from acc.script.autograd.tape import Op
from acc.script.graph.nodes import SCALE, Node, Role, item
from acc.script.session import SESSION


@dataclasses.dataclass
class _EarlyRead:
    """The note on a loss."""

    key: tuple[str, int]
    """Its op, and its place among the numbers that were pending."""
    gradients: dict[Node, Node] | None = None


def before_read() -> None:
    engine, deferred = SESSION.engine, SESSION.deferred
    if not (engine.tape or deferred.ops) or SESSION.thread.passes:
        return
    held = {x.node for x in engine.pending_cells() if x.node.differentiable and x.meta.count == 1}
    ops = (op for ref in engine.tape if (op := ref()) and not op.is_spent) if held else ()
    losses: dict[Node, Op | None] = {x: op for op in ops for x in op.results if x in held}
    losses |= {x: None for x in held if x in deferred.ops and x not in deferred.spent}
    for index, loss in enumerate(sorted(losses, key=lambda x: x.serial)):
        whole = loss.inputs[0] if loss.call and loss.call.op == "item" else loss
        assert whole.call
        loss.note = early = _EarlyRead((whole.call.op, index))
        if early.key in SESSION.early_reads:
            SESSION.early_reads.remove(early.key)
            early.gradients = _gradients(losses[loss], loss)
            for gradient in early.gradients.values():
                gradient.shared = True
                engine.keep(gradient, Role.MOMENT)


def _gradients(last: Op | None, loss: Node) -> dict[Node, Node]:
    one = Node(ones_call(loss.meta), (), loss.meta)
    if not last:
        return DirectPass(loss).record(one).gradients
    segment, added = Segment(), set()
    segment.seeds, segment.reached = [(loss, one)], {loss: last}
    while segment.reached:
        node, op = segment.reached.popitem()
        if not op:
            segment.gradient_of(node)
        elif op not in added:
            added.add(op)
            for _, variable in segment.add(op):
                segment.gradient_of(variable)
    segment.finish()
    return segment.gradients


def reuse_gradients(segment: Segment) -> None:
    """If a whole pass is a multiple of gradients that came with a read, it becomes just that."""
    if len(segment.seeds) != 1 or segment.reached or segment.was_computed:
        return
    loss, chain = segment.seeds[0][0], []
    while not isinstance(early := loss.note, _EarlyRead):
        sources = [x for x in loss.inputs if x.differentiable]
        if len(sources) != 1 or sources[0].meta.count != 1 or loss in segment.gradients:
            return
        chain.append(loss)
        loss = sources[0]
    SESSION.early_reads.add(early.key)
    gradients, early.gradients = early.gradients, None
    if gradients is None or gradients.keys() != segment.gradients.keys():
        return
    node, factor = segment.node, segment.factor
    node.call, node.inputs = backward_call(1, (loss.meta,)), (*segment.seeds[0], loss)
    node.note = chain
    factor.call, factor.inputs, factor.meta = item(0), (node,), loss.meta
    for variable, gradient in segment.gradients.items():
        gradient.call, gradient.inputs = SCALE, (gradients[variable], factor)
