"""Ops that the ranks lack: they become simpler ones, or the script's own process runs them."""

import contextlib
import functools
import re
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, decomposition_table
from torch._library.custom_ops import OPDEFS
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from acc.script.autograd.tape import has_history, is_deferred
from acc.script.graph.calls import Invocation, Kind, operator_of
from acc.script.graph.nodes import fill_in, given
from acc.script.graph.writing import count_write
from acc.script.messages import tell, where
from acc.script.native import assign, wrap
from acc.script.session import SESSION, Taping
from acc.script.tensor.dispatch import by_pytorch, with_autograd, without_overrides
from acc.script.tensor.standin import StandIn, rebind

_OTHER_GRADIENTS = re.compile("special_|batch_norm")
"""Their decompositions give gradients that are NaN, or to results that have none."""
_FILLED = ("aten::full", "aten::ones", "aten::zeros")


class WithOrdinaryHistory(TorchDispatchMode):
    """Where autograd is bypassed, keeps the gradients of tensors that are no stand-ins."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        if func._schema.name in _FILLED:  # It may be written next, as in pad_sequence.
            return _as_standins(func(*args, **kwargs))
        is_aliased = operator_of(func).kind is not Kind.PURE and not isinstance(tensors[0], StandIn)
        is_dense = all(x.layout is torch.strided for x in tensors)
        if not (types and all(issubclass(x, StandIn) for x in types)) or is_aliased or not is_dense:
            return by_pytorch(Taping.HOSTED, func, args, kwargs)
        args, kwargs = tree_map_only(torch.Tensor, _with_history, (args, kwargs))
        return func(*args, **kwargs)


def _with_history(tensor: torch.Tensor) -> Any:
    if isinstance(tensor, StandIn) or not has_history([tensor]):
        return tensor
    return StandIn.record(torch.ops.aten.clone.default, [tensor], {})


def do_otherwise(invocation: Invocation) -> Any:
    operator, args, kwargs = invocation.operator, invocation.args, invocation.kwargs
    overload, thread = operator.overload, SESSION.thread
    is_taped = thread.taping is Taping.ACC and has_history(invocation.tensors)
    if any(map(is_deferred, invocation.tensors)):  # PyTorch's C++ may ask what needs a gradient.
        SESSION.deferred.catch_up()
    if operator.name.startswith("_foreach_"):
        return _one_by_one(invocation)
    if operator.is_composite:
        with WithOrdinaryHistory() if is_taped else contextlib.nullcontext():
            return overload._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
    is_formula = thread.taping is Taping.PYTORCH and thread.passes
    if (is_taped or is_formula) and _can_be_decomposed(invocation):
        with WithOrdinaryHistory() if is_taped else contextlib.nullcontext():
            if (result := _decompositions()[overload](*args, **kwargs)) is not NotImplemented:
                return result
    if is_taped:
        return hand_back(invocation)
    if definition := OPDEFS.get(overload._schema.name):  # Its body is Python, and can be recorded.
        body = definition._backend_fns.get("cpu") or definition._init_fn
        with torch.no_grad(), torch._C._EnableTorchFunction():
            result = by_pytorch(Taping.PYTORCH, body, args, kwargs)
        return _as_standins(result) if thread.taping is Taping.HOSTED else result
    is_in_step = SESSION.engine.depth or thread.taping is Taping.HOSTED
    if is_in_step and operator.gives_tensors and not operator.is_random:
        tell(
            f"{where()}: the script's own process runs {operator.name}, which the ranks lack. "
            "Each time, it waits for the operands and sends the result back",
            topic=operator.name,
        )
    return run_on_host(invocation)


def hand_back(invocation: Invocation) -> Any:
    """PyTorch's autograd then takes the op, or refuses it."""
    overload = invocation.operator.overload
    return by_pytorch(Taping.HOSTED, overload, invocation.args, invocation.kwargs)


def _can_be_decomposed(invocation: Invocation) -> bool:
    operator = invocation.operator
    is_plain = all(x.layout is torch.strided and not x.is_complex() for x in invocation.tensors)
    is_new = not (
        operator.is_imported or operator.is_random or _OTHER_GRADIENTS.search(operator.name)
    )
    return is_plain and is_new and operator.overload in _decompositions()


@functools.cache
def _decompositions() -> dict[Any, Any]:
    """PyTorch's definitions in simpler ATen ops. Its others lead to ops that acc lacks."""
    rules = dict(decomposition_table) | dict(core_aten_decompositions().items())
    core = set(core_aten_decompositions().keys())
    return {op: x for op, x in rules.items() if op in core or "_decomp" in x.__module__}


def _one_by_one(invocation: Invocation) -> Any:
    name = invocation.operator.overload._schema.name.removeprefix("aten::_foreach_")
    each = getattr(
        torch.Tensor, {"minimum_": "clamp_max_", "maximum_": "clamp_min_"}.get(name, name)
    )
    results = []
    for index in range(len(invocation.args[0])):
        args = [x[index] if isinstance(x, list | tuple) else x for x in invocation.args]
        kwargs = {key: value for key, value in invocation.kwargs.items() if value is not None}
        if name.startswith("addc") and len(args) > 3:
            scalar = args.pop()
            is_listed = isinstance(scalar, torch.Tensor) and scalar.dim()
            kwargs["value"] = scalar[index].item() if is_listed else scalar
        results.append(each(*args, **kwargs))
    return None if invocation.operator.written else results


def _as_standins(results: Any) -> Any:
    def convert(x: torch.Tensor) -> torch.Tensor:
        may_have_gradient = x.is_floating_point() or x.is_complex()
        if isinstance(x, StandIn) or x.layout is not torch.strided or not may_have_gradient:
            return x
        with without_overrides(), with_autograd():
            return wrap(given(x.clone()))

    return tree_map_only(torch.Tensor, convert, results)


def run_on_host(invocation: Invocation) -> Any:
    """Reads the operands, and lets PyTorch do it."""
    operator, tensors = invocation.operator, invocation.tensors
    args, kwargs = invocation.templates()
    bound = operator.bind(args, kwargs)
    indices = range(len(tensors))
    written = tree_leaves(fill_in([bound[name] for name in operator.written], indices, ()))
    copies = operator.kind is Kind.VIEW
    reals = [
        x if not isinstance(x, StandIn) else x.copied() if copies or index in written else x.read()
        for index, x in enumerate(tensors)
    ]
    with without_overrides(), with_autograd(), torch.no_grad():
        result = operator.overload(
            *fill_in(args, reals, invocation.numbers), **fill_in(kwargs, reals, invocation.numbers)
        )
    for index in (x for x in written if x is not None):
        if isinstance(target := tensors[index], StandIn):
            if reals[index].shape != target.cell.meta.shape:
                rebind(target, wrap(given(reals[index])))
            else:
                assign(target.cell, given(reals[index]))
        count_write(target)
    originals = {id(reals[index]): tensors[index] for index in written if index is not None}

    def returned(part: torch.Tensor) -> Any:
        if id(part) in originals:
            return originals[id(part)]
        if SESSION.thread.taping is Taping.HOSTED:
            return _as_standins(part)
        return part.clone() if any(part is x for x in reals) else part

    return tree_map_only(torch.Tensor, returned, result)
