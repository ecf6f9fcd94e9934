"""SGD, Adam and clipping as the compiler's own ops. Other optimizers are recorded op by op."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import torch

from acc.script import native
from acc.script.graph.nodes import SCALAR, SCALE, Call, Meta, Node, Operand, Role, filled, given
from acc.script.messages import tell
from acc.script.native import assign, node_of, wrap
from acc.script.session import SESSION
from acc.script.tables import interned
from acc.script.tensor.adoption import adopt_as
from acc.script.tensor.standin import StandIn


def _scalar(number: float | torch.Tensor) -> Node:
    """An input of the function, so that a scheduler causes no compilation."""
    return given(torch.tensor(float(number), dtype=torch.float32))


@interned(1 << 10)
def _update_call(
    op: str, shaped: Meta, names: tuple[str, ...], count: int, flags: tuple[tuple[str, bool], ...]
) -> Call:
    operands = {name: Operand(index) for index, name in enumerate(names)}
    return Call(op, operands | dict(flags), (shaped,) * count, several=True)


class _Update:
    """An op that changes its first `count` operands. The gradient and the scalars follow them."""

    def __init__(self, op: str, names: tuple[str, ...], count: int, flags: dict[str, bool]) -> None:
        self._call_for = functools.cache(
            lambda x: _update_call(op, x, names, count, (*flags.items(),))
        )

    def __call__(self, changed: list[Any], gradient: torch.Tensor, scalars: Iterable[Node]) -> None:
        native.update(self._call_for(changed[0].cell.meta), changed, (node_of(gradient), *scalars))


def gather_state(original: Callable[..., Any], optimizer: Any, group: Any, *lists: Any) -> Any:
    """In place of `_init_group`, whose many questions about each parameter need no override."""
    if any(type(x) is not StandIn for x in group["params"]):
        return original(optimizer, group, *lists)
    with torch._C.DisableTorchFunction():
        return original(optimizer, group, *lists)


def _can_fuse(params: list[Any], grads: list[Any], options: dict[str, Any]) -> bool:
    adopt_as(params, Role.PARAMETER)
    is_plain = all(isinstance(x, StandIn) and x.cell.meta.stored is torch.float32 for x in params)
    is_special = options.get("differentiable") or options.get("has_complex")
    return is_plain and not is_special and not any(x.is_sparse for x in grads)


def _unscale(grads: list[torch.Tensor], options: dict[str, Any]) -> bool:
    """GradScaler leaves this to a fused optimizer. False if the step is to be skipped."""
    if options.get("found_inf") is not None and options["found_inf"].item():
        return False
    if options.get("grad_scale") is not None:
        for gradient in grads:
            gradient.div_(options["grad_scale"])
    return True


def sgd(
    original: Callable[..., None],
    params: list[Any],
    grads: list[Any],
    buffers: list[Any],
    **options: Any,
) -> None:
    """In place of torch.optim.sgd.sgd."""
    if not _can_fuse(params, grads, options):
        return original(params, grads, buffers, **options)
    if not _unscale(grads, options):
        return
    with torch._C.DisableTorchFunction(), torch.no_grad():
        names = [name for name in ("weight_decay", "momentum", "dampening") if options[name]]
        later = {name: _scalar(options[name]) for name in ("lr", *names)}
        # The first velocity is the gradient, undamped.
        first = later | ({"dampening": _scalar(0)} if options["dampening"] else {})
        changed = ("self", "momentum_buffer") if options["momentum"] else ("self",)
        flags = {name: bool(options[name]) for name in ("nesterov", "maximize")}
        update = _Update("_acc_sgd", (*changed, "grad", *later), len(changed), flags)
        for index, parameter in enumerate(params):
            tensors, scalars = [parameter], later
            if options["momentum"]:
                if buffers[index] is None:
                    buffers[index], scalars = wrap(filled(parameter.cell.meta, 0)), first
                adopt_as([buffers[index]], Role.MOMENT)
                tensors.append(buffers[index])
            update(tensors, grads[index], scalars.values())
        torch.autograd.graph.increment_version(params)


def adam(
    original: Callable[..., None],
    params: list[Any],
    grads: list[Any],
    *state: list[Any],
    **options: Any,
) -> None:
    """In place of torch.optim.adam.adam, which AdamW calls too."""
    if not _can_fuse(params, grads, options):
        return original(params, grads, *state, **options)
    if not _unscale(grads, options):
        return
    *moments, steps = state
    with torch._C.DisableTorchFunction(), torch.no_grad():
        names = [
            "lr",
            "beta1",
            "beta2",
            "eps",
            *(["weight_decay"] if options["weight_decay"] else []),
        ]
        shared = [_scalar(options[name]) for name in names]
        at_step = functools.cache(lambda step: (*shared, _scalar(step)))
        flags = {
            "maximize": bool(options["maximize"]),
            "decoupled": bool(options.get("decoupled_weight_decay")),
        }
        adopt_as((x for listed in moments for x in listed), Role.MOMENT)
        kept = [*filter(None, moments)]
        changed = ("self", *("exp_avg", "exp_avg_sq", "max_exp_avg_sq")[: len(kept)])
        update = _Update("_acc_adam", (*changed, "grad", *names, "step"), len(changed), flags)
        for gradient, step, *tensors in zip(grads, _count_step(steps), params, *kept, strict=True):
            update(tensors, gradient, at_step(step))
        torch.autograd.graph.increment_version(params)


def _count_step(steps: list[torch.Tensor]) -> list[float]:
    if any(type(x) is not torch.Tensor for x in steps):
        return [x.add_(1).item() for x in steps]
    if not steps:
        return []
    torch._foreach_add_(steps, torch.ones((), dtype=steps[0].dtype), alpha=1)
    return [*map(torch.Tensor.item, steps)]


@interned(1 << 6)
def _norm_call(count: int) -> Call:
    return Call("_acc_total_norm", {"tensors": list(map(Operand, range(count)))}, (SCALAR,))


def _norm(tensors: list[torch.Tensor]) -> Node:
    with torch._C.DisableTorchFunction():
        return Node(_norm_call(len(tensors)), tuple(map(node_of, tensors)), SCALAR)


def total_norm(
    original: Callable[..., torch.Tensor],
    tensors: Any,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> torch.Tensor:
    """In place of torch.nn.utils.get_total_norm: one sum over the devices, not one a tensor."""
    tensors = [tensors] if isinstance(tensors, torch.Tensor) else list(tensors)
    if not any(isinstance(x, StandIn) for x in tensors):
        return original(tensors, norm_type, error_if_nonfinite, foreach)
    is_plain = all(x.dtype.is_floating_point and x.dtype.itemsize <= 4 for x in tensors)
    if float(norm_type) != 2 or not is_plain:
        return original(tensors, norm_type, error_if_nonfinite, False)
    norm = wrap(_norm(tensors))
    if SESSION.engine.log:
        SESSION.engine.log.norm = norm.cell.node
        SESSION.engine.keep(norm.cell.node)
    if error_if_nonfinite and not norm.isfinite():
        return original([norm.copied()], norm_type, error_if_nonfinite, False)
    return norm


def clip_with_norm(
    original: Callable[..., None],
    parameters: Any,
    max_norm: float,
    total_norm: torch.Tensor,
    foreach: bool | None = None,
) -> None:
    parameters = [parameters] if isinstance(parameters, torch.Tensor) else list(parameters)
    grads = [gradient for x in parameters if (gradient := x.grad) is not None]
    if not grads or any(
        not isinstance(x, StandIn) or x.cell.meta.dtype is not torch.float32 for x in grads
    ):
        return original(parameters, max_norm, total_norm, False)
    with torch.no_grad():
        limit = torch.tensor(float(max_norm))
        factor = torch.clamp(limit / (total_norm + 1e-6), max=1.0)
        with torch._C.DisableTorchFunction():
            scale = node_of(factor)
            for gradient in grads:
                assign(gradient.cell, Node(SCALE, (node_of(gradient), scale), gradient.cell.meta))
    SESSION.engine.write_back()


def _with_clipping(
    optimizer: Any,
    parameters: list[torch.Tensor],
    limit: float,
    closure: Callable[[], Any] | None = None,
) -> tuple[Callable[[], Any], ...]:
    """Clips now, or after the closure. Returns the arguments for `step`."""

    def clip() -> None:
        # GradScaler leaves the gradients of a fused optimizer scaled.
        scale = getattr(optimizer, "grad_scale", None)
        logged = SESSION.engine.log and SESSION.engine.log.norm
        torch.nn.utils.clip_grad_norm_(parameters, limit * (1 if scale is None else float(scale)))
        if SESSION.engine.log and logged:
            SESSION.engine.log.norm = logged

    def evaluate() -> Any:
        assert closure
        loss = closure()
        clip()
        return loss

    if closure:
        return (evaluate,)
    clip()
    return ()


def step(original: Callable[..., Any], optimizer: Any, *args: Any, **kwargs: Any) -> Any:
    """Wraps the `step` of every optimizer."""
    if any(
        optimizer is other for other in SESSION.stepping
    ):  # It has called that of its base class.
        return original(optimizer, *args, **kwargs)
    parameters = [x for group in optimizer.param_groups for x in group["params"]]
    is_fused = isinstance(optimizer, torch.optim.SGD | torch.optim.Adam)
    if not is_fused:
        name = type(optimizer).__name__
        tell(f"{name} is recorded op by op, which is slower than SGD, Adam and AdamW")
        adopt_as((x for x in parameters if x.grad is not None), Role.PARAMETER)
    SESSION.engine.deepspeed.compare(optimizer)
    if limit := SESSION.engine.deepspeed.gradient_limit:
        args, kwargs = _with_clipping(optimizer, parameters, limit, *args, **kwargs), {}
    SESSION.stepping.append(optimizer)
    try:
        with SESSION.engine.within(is_update=True):
            result = original(optimizer, *args, **kwargs)
    finally:
        SESSION.stepping.pop()
    if not is_fused:
        for parameter, state in optimizer.state.items():
            values = state.values() if isinstance(state, dict) else ()
            alike = (x for x in values if isinstance(x, StandIn) and x.shape == parameter.shape)
            adopt_as(alike, Role.MOMENT)
    SESSION.engine.has_gradients = SESSION.engine.has_stepped = True
    if log := SESSION.engine.log:
        if not log.norm and (grads := [x.grad for x in parameters if x.grad is not None]):
            log.norm = _norm(
                [x if x.is_sparse or x.itemsize <= 4 else x.abs().float() for x in grads]
            )
            SESSION.engine.keep(log.norm)
        lr = optimizer.param_groups[0].get("lr")
        log.end_step(None if lr is None else float(lr))
    return result
