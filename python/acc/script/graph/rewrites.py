"""The ops that are not recorded as they come: they need the data, no work at all, or other ops."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import torch

from acc.script.graph.calls import Invocation, Operator
from acc.script.graph.nodes import apply, dense, detached, filled, given
from acc.script.graph.recording import REWRITES, assign, needs_gradient, node_of, record_as_it_is
from acc.script.messages import refusal
from acc.script.session import SESSION
from acc.script.tensor.standin import StandIn, wrap

aten = torch.ops.aten
Rule = Callable[[Operator, dict[str, Any]], Any]


def rewrites(names: str) -> Callable[[Rule], Rule]:
    def enter(rule: Rule) -> Rule:
        def without_autograd(operator: Operator, given: dict[str, Any]) -> Any:
            with torch._C._AutoDispatchBelowADInplaceOrView():
                return rule(operator, given)

        REWRITES.update(dict.fromkeys(names.split(), without_autograd))
        return rule

    return enter


def real(tensor: Any) -> Any:
    return tensor.read() if isinstance(tensor, StandIn) else tensor


def decomposed(operator: Operator, a: dict[str, Any]) -> Any:
    return operator.overload._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, **a)


@rewrites("view_as reshape_as expand_as type_as broadcast_tensors meshgrid instance_norm cpu")
def _in_simpler_ops(operator: Operator, a: dict[str, Any]) -> Any:
    """Their further tensors lend only a shape, or are changed without the schema saying so."""
    return decomposed(operator, a) if operator.is_composite else NotImplemented


@rewrites("detach")
def _detach(operator: Operator, a: dict[str, Any]) -> Any:
    return a["self"].detach_() if operator.written else a["self"].detach()


@rewrites("_has_compatible_shallow_copy_type")
def _takes_any_data(operator: Operator, a: dict[str, Any]) -> Any:
    return True


@rewrites("squeeze unsqueeze t transpose swapaxes swapdims")
def _reshape_in_place(operator: Operator, a: dict[str, Any]) -> Any:
    if not operator.written:
        return NotImplemented
    target = a["self"]
    view = getattr(aten, operator.name)(**a)
    view.cell.variable = target.cell.variable
    vars(target).update(cell=view.cell, meta=view.meta)
    torch._C._swap_tensor_impl(target, view)
    return target


@rewrites("view")
def _view_as_type(operator: Operator, a: dict[str, Any]) -> Any:
    return a["self"].copied().view(a["dtype"]) if "dtype" in a else NotImplemented


@rewrites("to")
def _convert(operator: Operator, a: dict[str, Any]) -> Any:
    x, other = a["self"], a.get("other")
    if other is not None:
        return x.to(other.dtype, copy=a["copy"])
    if a.get("device") is not None and a["device"].type == "meta":
        return torch.empty(x.shape, dtype=a["dtype"] or x.dtype, device="meta")
    # The ranks would keep it in float32.
    widens = a["dtype"] == torch.float64 and x.dtype != torch.float64
    if widens and not SESSION.engine.depth and not needs_gradient([x]):
        return x.read().double()
    return NotImplemented


@rewrites("zeros_like ones_like empty_like full_like new_zeros new_ones new_empty new_full")
def _constant(operator: Operator, a: dict[str, Any]) -> Any:
    shape = a.get("size", a["self"].shape)
    dtype = a["dtype"] or a["self"].dtype
    kind = operator.name.removeprefix("new_").removesuffix("_like")
    number = a["fill_value"] if kind == "full" else int(kind == "ones")
    if a["device"] is not None and a["device"].type == "meta":
        return torch.empty(shape, dtype=dtype, device="meta")
    return wrap(filled(dense(shape, dtype), number))


@rewrites("rand_like randn_like randint_like")
def _draw(operator: Operator, a: dict[str, Any]) -> Any:
    """From PyTorch's generator, so that the script sees the numbers that it would have."""
    return operator.overload(**a | {"self": a["self"].meta.empty()})


@rewrites("zero fill")
def _overwrite(operator: Operator, a: dict[str, Any]) -> Any:
    target, number = a["self"], a.get("value", 0)
    if operator.written != ["self"] or isinstance(number, StandIn):
        return NotImplemented
    assign(target.cell, filled(target.meta, number.item() if torch.is_tensor(number) else number))
    return target


@rewrites("copy")
def _copy(operator: Operator, a: dict[str, Any]) -> Any:
    target, source = a["self"], a["src"]
    if not operator.written or type(target) is not StandIn:
        return NotImplemented
    if type(source) is not StandIn and not needs_gradient([source]):
        elements = torch.empty(target.shape, dtype=target.dtype).copy_(source.detach())
        assign(target.cell, given(elements))
    elif source.shape == target.shape and source.dtype == target.dtype:
        if needs_gradient([source]):
            return NotImplemented
        node = node_of(source)
        node.shared = True
        assign(target.cell, detached(node))
    else:
        return NotImplemented
    return target


@rewrites("clone")
def _clone(operator: Operator, a: dict[str, Any]) -> Any:
    x = a["self"]
    node = x.cell.current()
    keeps_strides = a["memory_format"] in (None, torch.preserve_format)
    if node.differentiable or needs_gradient([x]) or node.pending or not keeps_strides:
        return NotImplemented
    node.shared = True
    return wrap(node, x.cell.root.role)


@rewrites("batch_norm")
def _batch_norm(operator: Operator, a: dict[str, Any]) -> Any:
    """Its new statistics become results, so that computing it again changes nothing."""
    invocation = Invocation(operator, list(a.values()), {})
    statistics = [a["running_mean"], a["running_var"]]
    if not a["training"] or statistics[0] is None:
        return record_as_it_is(invocation)
    if any(type(x) is not StandIn for x in statistics):
        raise refusal("BatchNorm's statistics are not the model's", "register them as buffers")
    plain = invocation.call()
    assert plain
    if plain not in SESSION.calls_with_statistics:
        results = (*plain.results, *[statistics[0].meta] * 4)
        function = functools.partial(_batch_norm_on_host, operator)
        SESSION.calls_with_statistics[plain] = dataclasses.replace(
            plain, results=results, several=True, function=function
        )
    tracks = torch.is_grad_enabled()
    inputs = tuple(node_of(x, tracks) for x in invocation.tensors)
    differentiable = tracks and any(x.differentiable for x in inputs)
    output, _, _, *updated = apply(SESSION.calls_with_statistics[plain], inputs, differentiable)
    for statistic, node in zip(statistics, updated, strict=True):
        node.differentiable = False
        assign(statistic.cell, node)
    return wrap(output)


def _batch_norm_on_host(operator: Operator, **a: Any) -> list[torch.Tensor]:
    statistics = {name: a[name].clone() for name in ("running_mean", "running_var")}
    return [operator.overload(**a | statistics), *[*statistics.values()] * 2]


def _without_masks(indices: list[Any]) -> list[Any]:
    """How many entries a mask picks depends on its data, so the script's process finds out."""
    plain: list[Any] = []
    for index in indices:
        is_mask = index is not None and index.dtype in (torch.bool, torch.uint8)
        plain += real(index).nonzero(as_tuple=True) if is_mask else [index]
    return plain


def _has_mask(indices: list[Any]) -> bool:
    return any(x is not None and x.dtype in (torch.bool, torch.uint8) for x in indices)


@rewrites("index")
def _index(operator: Operator, a: dict[str, Any]) -> Any:
    x, indices = a["self"], a["indices"]
    if not _has_mask(indices):
        return NotImplemented
    if not SESSION.engine.depth and not needs_gradient([x]):
        return aten.index(real(x), [real(index) for index in indices])
    return aten.index(x, _without_masks(indices))


@rewrites("index_put _index_put_impl")
def _index_put(operator: Operator, a: dict[str, Any]) -> Any:
    given_indices = [x for x in a["indices"] if x is not None]
    is_one_fill = len(given_indices) == 1 and a["values"].numel() == 1
    if not _has_mask(a["indices"]) or (is_one_fill and given_indices[0].dtype == torch.bool):
        return NotImplemented
    return operator.overload(**a | {"indices": _without_masks(a["indices"])})


@rewrites("masked_select")
def _masked_select(operator: Operator, a: dict[str, Any]) -> Any:
    x, mask = torch.broadcast_tensors(a["self"], a["mask"])
    return x[mask]


@rewrites("masked_scatter")
def _masked_scatter(operator: Operator, a: dict[str, Any]) -> Any:
    x = a["self"]
    mask = real(a["mask"]).expand(x.shape)
    places = (mask.flatten().cumsum(0) - 1).clamp(min=0).view(x.shape)
    result = torch.where(mask, a["source"].flatten()[places], x) if mask.any() else x.clone()
    return x.copy_(result) if operator.written else result


@rewrites("where")
def _where(operator: Operator, a: dict[str, Any]) -> Any:
    return NotImplemented if "other" in a else torch.where(a["condition"].read())


@rewrites("one_hot")
def _one_hot(operator: Operator, a: dict[str, Any]) -> Any:
    return NotImplemented if a["num_classes"] > 0 else aten.one_hot(a["self"].read())


@rewrites("repeat_interleave")
def _repeat_interleave(operator: Operator, a: dict[str, Any]) -> Any:
    if not torch.is_tensor(a["repeats"]):
        return NotImplemented
    if "self" not in a:
        return aten.repeat_interleave(real(a["repeats"]))
    x, dim = (a["self"].flatten(), 0) if a["dim"] is None else (a["self"], a["dim"])
    return x.index_select(dim, torch.arange(x.size(dim)).repeat_interleave(real(a["repeats"])))


@rewrites("embedding")
def _embedding(operator: Operator, a: dict[str, Any]) -> Any:
    return operator.overload(**a | {"sparse": False}) if a["sparse"] else NotImplemented


@rewrites("embedding_bag")
def _embedding_bag(operator: Operator, a: dict[str, Any]) -> Any:
    """Pads the bags to one length, since the offsets are data."""
    indices, offsets = real(a["indices"]), real(a["offsets"]).long()
    if not a["include_last_offset"]:
        offsets = torch.cat([offsets, torch.tensor([len(indices)])])
    longest = 1 << int(offsets.diff().max() - 1).bit_length()
    places = offsets[:-1, None] + torch.arange(longest)
    counts = places < offsets[1:, None]
    places = places.clamp(max=len(indices) - 1)
    if a.get("padding_idx") is not None:
        counts &= indices[places] != a["padding_idx"] % len(a["weight"])
    rows = aten.embedding(a["weight"], indices[places], -1, a["scale_grad_by_freq"])
    if a["per_sample_weights"] is not None:
        rows = rows * a["per_sample_weights"][places][..., None]
    sizes = counts.sum(1, keepdim=True)
    if a["mode"] == 2:
        bags = torch.where(sizes > 0, torch.where(counts[..., None], rows, -torch.inf).amax(1), 0)
    else:
        bags = torch.where(counts[..., None], rows, 0).sum(1)
    return bags / sizes.clamp(min=1) if a["mode"] == 1 else bags, *[offsets] * 3


@rewrites("_sparse_mm")
def _sparse_product(operator: Operator, a: dict[str, Any]) -> Any:
    return torch.mm(a["sparse"], a["dense"])


@rewrites("_amp_foreach_non_finite_check_and_unscale_")
def _unscale(operator: Operator, a: dict[str, Any]) -> Any:
    total = sum((gradient * 0).sum() for gradient in a["self"])
    for gradient in a["self"]:
        gradient.mul_(a["inv_scale"])
    if torch.as_tensor(total).isnan():
        a["found_inf"].fill_(1)
