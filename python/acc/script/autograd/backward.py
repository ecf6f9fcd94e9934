"""What acc's nodes do when PyTorch's engine runs them: they only record a request."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from acc.script.autograd import early
from acc.script.autograd.direct import DirectPass, direct_pass
from acc.script.autograd.formulas import Formula
from acc.script.autograd.replay import replay
from acc.script.autograd.segments import Segment, ones_call
from acc.script.autograd.tape import (
    Link,
    Op,
    TapeNode,
    attach,
    is_deferred,
    link_of,
    requires_grad,
    watch,
)
from acc.script.execution import check
from acc.script.graph.nodes import Node
from acc.script.messages import refusal
from acc.script.native import detached, node_of, wrap
from acc.script.session import SESSION, Taping
from acc.script.tensor.dispatch import under, without_overrides
from acc.script.tensor.standin import StandIn

Gradients = Sequence[torch.Tensor | None]
_Seed = tuple[torch.Tensor, Link | None, Node]


def _is_one(node: Node) -> bool:
    is_real = node.meta.dtype in (torch.float32, torch.float64, torch.bfloat16, torch.float16)
    return is_real and node.host is not None and node.meta.count == 1 and node.host.item() == 1


class BackwardPass:
    """Joins the ops that the engine runs into segments, ending one only where it must."""

    def __init__(self, creates_graph: bool) -> None:
        self._creates_graph = creates_graph
        self._isolates = torch.is_anomaly_enabled() and torch.is_anomaly_check_nan_enabled()
        self._segment: Segment | None = None
        self._seeds: list[_Seed] = []
        self._anchors: list[torch.Tensor] = []
        self._waiting: dict[Node, list[_Seed]] = {}
        """The gradients that finished segments have left for ops that are yet to run."""
        self._freed: set[Op] = set()
        self.segments: list[Segment] = []

    def run(self, node: Any, gradients: Gradients) -> Gradients:
        op: Op = node.op
        anchor = None
        assert op.formula
        if op.formula.saves or (self._creates_graph and op.results):
            # PyTorch raises here if they were freed or written.
            anchor, *saved = node.saved_tensors
            if not op.results:
                raise RuntimeError("Trying to backward through the graph a second time")
        with SESSION.engine.lock, without_overrides():
            if not op.results:
                return replay(op, gradients, ())
            if op.formula.saves:
                self._freed.add(op)
            if op.saved and any(
                changes := [x.change(y) for x, y in zip(op.saved, saved, strict=False)]
            ):
                return replay(op, self._totals(op, gradients), changes)
            return self._join(op, gradients, anchor)

    def _seeds_for(self, op: Op, gradients: Gradients) -> list[tuple[Node, _Seed]]:
        """Ends the segment if the op cannot be part of it."""
        seeds, segment = [], self._segment
        is_apart = op.is_isolated or self._isolates
        for result, gradient in zip(op.results, gradients, strict=False):
            if gradient is not None:
                seeds.append((result, seed := self._as_seed(gradient)))
                is_apart = is_apart or (
                    segment is not None and seed[2].serial > segment.node.serial
                )
            is_apart = is_apart or (segment is not None and result in segment.gradients)
        if is_apart:
            self._finish_segment()
        if self._waiting:
            seeds += [(x, seed) for x in op.results for seed in self._waiting.pop(x, ())]
        return seeds

    def _join(self, op: Op, gradients: Gradients, anchor: Any) -> Gradients:
        seeds, segment = self._seeds_for(op, gradients), self._segment
        outgoing: list[torch.Tensor | None] = [None] * op.edges
        if not seeds and (not segment or segment.reached.keys().isdisjoint(op.results)):
            return outgoing

        segment = self._segment = segment or Segment(self._creates_graph)
        is_isolated, handed = op.is_isolated or self._isolates, {}
        for edge, variable in segment.add(op, is_isolated):
            segment.reached.pop(variable, None)
            if variable in self._waiting:
                seeds += [(variable, seed) for seed in self._waiting.pop(variable)]
            if variable not in segment.gradients:
                handed[edge] = segment.gradient_of(variable)
        for output, seed in seeds:
            segment.seeds.append((output, seed[2]))
            self._seeds.append(seed)
        if self._creates_graph:
            self._anchors.append(anchor)
        if handed:
            tensors = self._finish_segment() if self._creates_graph or is_isolated else {}
            for edge, gradient in handed.items():
                outgoing[edge] = tensors[gradient] if tensors else wrap(gradient)
        return outgoing

    def _as_seed(self, gradient: torch.Tensor) -> _Seed:
        if torch._C._functorch.is_functorch_wrapped_tensor(gradient):
            raise refusal(
                "torch.func cannot transform the backward pass of what was computed outside it",
                "compute the forward pass within the transform too",
            )
        if self._creates_graph and requires_grad(gradient):
            return gradient, (link := link_of(gradient)), link.node
        node = detached(node_of(gradient))
        return gradient, None, Node(ones_call(node.meta), (), node.meta) if _is_one(node) else node

    def _totals(self, op: Op, gradients: Gradients) -> Gradients:
        self._finish_segment()
        totals = []
        for result, gradient in zip(op.results, gradients, strict=True):
            parts = [x[0] for x in self._waiting.pop(result, ())]
            parts += [] if gradient is None else [gradient]
            totals.append(functools.reduce(torch.add, parts) if parts else None)
        return totals

    def _finish_segment(self) -> dict[Node, StandIn]:
        segment, seeds, anchors = self._segment, self._seeds, self._anchors
        self._segment, self._seeds, self._anchors = None, [], []
        if not segment or not segment.seeds:
            return {}
        segment.finish()
        self.segments.append(segment)
        tensors = {gradient: wrap(gradient) for gradient in segment.gradients.values()}
        if self._creates_graph and tensors:
            assert segment.node.call
            signature = tuple((node.meta, bool(link)) for _, link, node in seeds)
            formula = Formula(
                "BackwardBackward0", segment.node.call, signature, tuple(range(len(tensors)))
            )
            operands, links = [x[0] for x in seeds], [x[1] for x in seeds]
            op = attach(formula, operands, links, list(tensors), list(tensors.values()), anchors)
            op.differentiated = [x for x in segment.ops if x.formula]
        for variable in segment.reached:
            seed = self._as_seed(tensors[segment.gradients[variable]])
            self._waiting.setdefault(variable, []).append(seed)
        return tensors

    def run_directly(
        self, direct: DirectPass, seed: Any, keeps_graph: bool
    ) -> tuple[Sequence[Any], Gradients]:
        """Returns the leaves and gradients that are left for the engine."""
        self.segments.append(segment := direct.record(self._as_seed(seed)[2]))
        rest = direct.hand_over(segment)
        if not keeps_graph:
            direct.free()
        return rest

    def before_flush(self) -> None:
        """What has been handed out must be complete before it is computed."""
        if self._segment and self._segment.gradients:
            self._finish_segment()

    def end(self, keeps_graph: bool) -> None:
        if (segment := self._segment) and segment.seeds:  # Ctrl-C may have come before those.
            segment.finish()
            self.segments.append(segment)
        self._waiting.clear()
        if not keeps_graph:
            ops = {op for segment in self.segments for op in segment.ops} | self._freed
            for op in sorted((x for x in ops if x.results), key=lambda x: x.whole.serial):
                op.release(frees=op in self._freed)


def run_engine(
    original: Callable[..., Any],
    outputs: Sequence[Any],
    seeds: Gradients,
    keeps_graph: bool,
    creates_graph: bool,
    inputs: Sequence[Any],
    *args: Any,
    **kwargs: Any,
) -> Any:
    """Around PyTorch's engine, for backward() and autograd.grad() alike."""
    engine, passes = SESSION.engine, SESSION.thread.passes
    current, depth = BackwardPass(creates_graph), len(passes)
    with engine.lock, without_overrides():
        for wanted in inputs:
            watch(wanted)
            if isinstance(function := getattr(wanted, "node", None), TapeNode):
                function.op.is_watched = True
        if engine.assumptions:  # No gradient may come of a forward pass that PyTorch would refuse.
            early.before_read()
            engine.flush()
        roots, gradients = outputs, seeds
        if not (inputs or creates_graph) and (direct := direct_pass(outputs, seeds)):
            roots, gradients = current.run_directly(direct, seeds[0], keeps_graph)
        elif any(map(is_deferred, (*outputs, *seeds, *inputs))):
            SESSION.deferred.catch_up()
    try:
        passes.append(current)
        engine.passes.add(current)
        arguments = roots, gradients, keeps_graph, creates_graph, inputs, *args
        result = under(Taping.PYTORCH, original, arguments, kwargs)
    finally:
        del passes[depth:]
        with engine.lock, without_overrides():
            engine.passes.discard(current)
            current.end(keeps_graph)
    with engine.lock, without_overrides():
        if not passes:
            check.compare_if_due(current.segments)
        if len(current.segments) == 1 and not creates_graph:
            early.reuse_gradients(current.segments[0])
        if kwargs.get("accumulate_grad") and not passes:
            _after_backward(outputs, seeds)
    return result


def _after_backward(outputs: Sequence[Any], seeds: Gradients) -> None:
    engine = SESSION.engine
    for output, seed in zip(outputs, seeds, strict=True):
        if engine.log and isinstance(output, torch.Tensor) and seed is not None:
            with torch.no_grad():
                loss = node_of(output if _is_one(node_of(seed)) else (output * seed).sum())
            engine.log.losses.append(loss)
            engine.keep(loss)
    engine.write_back()
    # Without a model's call to end it, a loop would be recorded whole.
    if engine.has_gradients:
        engine.flush()
    else:
        engine.has_gradients = True
