"""Processes average their gradients, which divides those of a sum over the rows by their count."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from acc.script.autograd.tape import TapeNode
from acc.script.graph.degrees import Degrees
from acc.script.graph.nodes import Node
from acc.script.session import SESSION
from acc.script.tensor.standin import StandIn


def _scaled(factors: Sequence[float], gradients: Sequence[Any], _: Any) -> tuple[Any, ...]:
    pairs = zip(gradients, factors, strict=True)
    return tuple(None if gradient is None else gradient * factor for gradient, factor in pairs)


def _tape_nodes(loss: torch.Tensor, first: Node) -> Iterator[TapeNode]:
    """Those that lead to the loss, back to this op."""
    functions: list[Any] = [loss.grad_fn]
    for function in functions:
        if isinstance(function, TapeNode):
            if not function.op.results or function.op.whole.serial < first.serial:
                continue
            yield function
        functions += {x for x, _ in function.next_functions if x and x not in functions}


@contextlib.contextmanager
def as_averaged(loss: torch.Tensor, steps: int = 0) -> Iterator[torch.Tensor]:
    """Within it, the loss that it gives has the gradient of the mean of the processes' losses.

    A trainer may have divided it by the `steps` that it accumulates, which count no rows.
    """
    engine = SESSION.engine
    count, batches = engine.processes.averaged, engine.processes.batches
    if count == 1 or not batches or not isinstance(loss, StandIn):
        yield loss
        return
    scalars = engine.scalars
    with engine.lock:
        is_share = functools.partial(scalars.is_share, processes=engine.processes.count)
        node = loss.cell.current()
        if node.call and node.call.op == "div" and node.numbers == (steps,):
            node = node.inputs[0]
        datasets = engine.processes.datasets
        degrees = Degrees(node, count, batches, datasets, is_share, scalars.has_held)
    engine.processes.loss_divisor = 1 if degrees.lags else count**degrees.of_loss
    with contextlib.ExitStack() as hooks:
        for function in _tape_nodes(loss, next(iter(degrees.lags))) if degrees.lags else ():
            if lags := degrees.lags.get(function.op.whole):
                factors = [count**lag for lag in lags]
                hooks.enter_context(function.register_hook(functools.partial(_scaled, factors)))
        yield loss / count**degrees.of_loss if degrees.of_loss else loss
