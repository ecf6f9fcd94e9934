"""The ops that are not recorded as they come: they need the data, no work at all, or other ops."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import torch

from acc.script.autograd.tape import has_history, needs_gradient
from acc.script.graph.calls import Invocation, Operator
from acc.script.graph.fallback import do_otherwise
from acc.script.graph.nodes import Call, dense, filled, filling, given, meta
from acc.script.graph.recording import COMPLEX_REWRITES, REWRITES, record_as_it_is, record_call
from acc.script.graph.sparse import add_rows, has_sparse_rows, rows_under
from acc.script.graph.values import real
from acc.script.graph.viewing import alias_of, view_on_host, view_on_ranks
from acc.script.graph.writing import write
from acc.script.native import assign, detached, node_of, wrap
from acc.script.session import SESSION, Taping
from acc.script.tensor.adoption import sharing_memory_with
from acc.script.tensor.dispatch import by_pytorch
from acc.script.tensor.standin import StandIn, rebind

aten = torch.ops.aten
Rule = Callable[[Operator, dict[str, Any]], Any]


def rewrites(names: str, on_complex: bool = False) -> Callable[[Rule], Rule]:
    def enter(rule: Rule) -> Rule:
        (COMPLEX_REWRITES if on_complex else REWRITES).update(dict.fromkeys(names.split(), rule))
        return rule

    return enter


def decomposed(operator: Operator, a: dict[str, Any]) -> Any:
    return operator.overload._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, **a)


@rewrites("view_as reshape_as expand_as type_as broadcast_tensors meshgrid instance_norm cpu")
def _in_simpler_ops(operator: Operator, a: dict[str, Any]) -> Any:
    """Their further tensors lend only a shape, or are changed without the schema saying so."""
    return decomposed(operator, a) if operator.is_composite else NotImplemented


@rewrites("detach")
def _detach(operator: Operator, a: dict[str, Any]) -> Any:
    x = a["self"]
    SESSION.deferred.before_detach(x)
    if SESSION.thread.taping is Taping.ACC:
        return by_pytorch(Taping.FOLLOWED, operator.overload, (x,), {})
    return x if operator.written else alias_of(x, x.cell)


@rewrites("_has_compatible_shallow_copy_type")
def _takes_any_data(operator: Operator, a: dict[str, Any]) -> Any:
    return not any(x.is_meta for x in a.values())


@rewrites("squeeze_ unsqueeze_ t_ transpose_ swapaxes_ swapdims_")
def _reshape_in_place(operator: Operator, a: dict[str, Any]) -> Any:
    rebind(a["self"], getattr(aten, operator.name)(**a))
    return a["self"]


@rewrites("set")
def _set(operator: Operator, a: dict[str, Any]) -> Any:
    source = a.get("source")
    if not isinstance(a["self"], StandIn):
        return NotImplemented
    if not isinstance(source, StandIn) or len(a) > 2:
        real = {"self": torch.empty(0, dtype=a["self"].dtype)}
        real |= {"source": source.lent()} if isinstance(source, StandIn) else {}
        source = sharing_memory_with(operator.overload(**a | real))
    rebind(a["self"], source)
    return a["self"]


@rewrites("resize_ resize_as_")
def _resize(operator: Operator, a: dict[str, Any]) -> Any:
    """Its views keep sharing its memory, which only the host can resize."""
    x = a["self"]
    size = a["size"] if "size" in a else a["the_template"].shape
    if not isinstance(x, StandIn):
        return NotImplemented
    if x.shape != tuple(size) or a["memory_format"]:
        real = x.lent().resize_(size, memory_format=a["memory_format"])
        rebind(x, sharing_memory_with(real))
    return x


@rewrites("as_strided")
def _as_strided(operator: Operator, a: dict[str, Any]) -> Any:
    """The ranks know no storage, so they take only a window that lies within the operand."""
    x, offset = a["self"], a["storage_offset"]
    if operator.written:
        return _reshape_in_place(operator, a)
    if SESSION.thread.taping is Taping.ACC:
        return by_pytorch(Taping.FOLLOWED, operator.overload, (), a)
    start = 0 if offset is None else offset - x.cell.offset
    reach = sum((size - 1) * stride for size, stride in zip(a["size"], a["stride"], strict=True))
    if x.is_contiguous() and not x.is_complex() and 0 <= start < x.cell.meta.count - reach:
        call = Invocation(operator, [x, a["size"], a["stride"], start], {}).call()
        if call and call.is_for_ranks:
            return view_on_ranks(x, call)
    return view_on_host(Invocation(operator, list(a.values()), {}))


@rewrites("to")
def _convert(operator: Operator, a: dict[str, Any]) -> Any:
    x, other = a["self"], a.get("other")
    if other is not None:
        return x.to(other.dtype, copy=a["copy"])
    if a.get("device") is not None and a["device"].type == "meta":
        return torch.empty(x.shape, dtype=a["dtype"] or x.dtype, device="meta")
    return NotImplemented


@rewrites("zeros_like ones_like empty_like full_like")
@rewrites("new_zeros new_ones new_empty new_empty_strided new_full")
def _constant(operator: Operator, a: dict[str, Any]) -> Any:
    shape = a.get("size", a["self"].shape)
    dtype = a["dtype"] or a["self"].dtype
    kind = operator.name.removeprefix("new_").removesuffix("_like")
    number = a["fill_value"] if kind == "full" else int(kind == "ones")
    if a["device"] is not None and a["device"].type == "meta":
        return torch.empty(shape, dtype=dtype, device="meta")
    keeps_strides = a.get("memory_format", False) in (None, torch.preserve_format)
    if "stride" in a or (keeps_strides and not a["self"].is_contiguous()):
        strides = a.get("stride") or torch.empty_like(a["self"].cell.meta.empty("meta")).stride()
        return wrap(filled(meta(torch.Size(shape), tuple(strides), dtype), number))
    return wrap(filled(dense(shape, dtype), number))


@rewrites("rand_like randn_like randint_like")
def _draw(operator: Operator, a: dict[str, Any]) -> Any:
    """From PyTorch's generator, so that the script sees the numbers that it would have."""
    return operator.overload(**a | {"self": a["self"].cell.meta.empty()})


@rewrites("zero fill")
def _overwrite(operator: Operator, a: dict[str, Any]) -> Any:
    target, number = a["self"], a.get("value", 0)
    if operator.written != ["self"] or isinstance(number, StandIn) or has_history([target]):
        return NotImplemented
    write(target, filled(target.cell.meta, number.item() if torch.is_tensor(number) else number))
    return target


@rewrites("copy")
def _copy(operator: Operator, a: dict[str, Any]) -> Any:
    target, source = a["self"], a["src"]
    if not operator.written or not isinstance(target, StandIn) or has_history([target, source]):
        return NotImplemented
    if not isinstance(source, StandIn):
        write(target, given(torch.empty(target.shape, dtype=target.dtype).copy_(source.detach())))
    elif source.shape == target.shape and source.dtype == target.dtype:
        node = node_of(source)
        node.shared = True
        write(target, detached(node))
    else:
        return NotImplemented
    return target


@rewrites("add_")
def _add_in_place(operator: Operator, a: dict[str, Any]) -> Any:
    """Spares a sum with zeros, as a gradient is after `zero_grad(set_to_none=False)`."""
    target, other = a["self"], a["other"]
    if isinstance(target, StandIn) and isinstance(other, torch.Tensor) and has_sparse_rows(other):
        return add_rows(target, other, a["alpha"])
    if not isinstance(target, StandIn) or not isinstance(other, StandIn):
        return NotImplemented
    is_copy = a["alpha"] == 1 and filling(target.cell.current()) == 0
    return (
        target.copy_(other) if is_copy and target.cell.meta is other.cell.meta else NotImplemented
    )


@rewrites("sparse_mask")
def _sparse_mask(operator: Operator, a: dict[str, Any]) -> Any:
    is_plain = has_sparse_rows(a["mask"]) and not has_history([a["self"]])
    return rows_under(a["self"], a["mask"]) if is_plain else NotImplemented


@rewrites("clone")
def _clone(operator: Operator, a: dict[str, Any]) -> Any:
    x = a["self"]
    node = node_of(x)
    keeps_strides = a["memory_format"] in (None, torch.preserve_format)
    if (
        not isinstance(x, StandIn)
        or has_history([x])
        or node.differentiable
        or node.pending
        or not keeps_strides
    ):
        return NotImplemented
    node.shared = True
    return wrap(node, x.cell.root.role) if node.meta is x.cell.meta else NotImplemented


@rewrites("batch_norm")
def _batch_norm(operator: Operator, a: dict[str, Any]) -> Any:
    """Its new statistics become results, so that computing it again changes nothing."""
    invocation = Invocation(operator, list(a.values()), {})
    statistics = [a["running_mean"], a["running_var"]]
    if not a["training"] or statistics[0] is None:
        return record_as_it_is(invocation)
    plain = invocation.call()
    assert plain
    if not plain.is_for_ranks or any(not isinstance(x, StandIn) for x in statistics):
        return do_otherwise(invocation)

    def with_statistics() -> Call:
        results = (*plain.results, *[statistics[0].cell.meta] * 4)
        function = functools.partial(_batch_norm_on_host, operator)
        return dataclasses.replace(plain, results=results, several=True, function=function)

    call = SESSION.calls.find(plain, with_statistics)
    output, _, _, *updated = record_call(call, invocation.tensors)
    for statistic, new in zip(statistics, updated, strict=True):
        assign(statistic.cell, new.cell.node)
    return output


@rewrites("native_batch_norm")
def _native_batch_norm(operator: Operator, a: dict[str, Any]) -> Any:
    """Its schema hides that it writes the statistics."""
    if not a["training"] or a["running_mean"] is None or has_history([a["input"]]):
        return NotImplemented
    return aten._native_batch_norm_legit(**a)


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
    """A sparse gradient comes from PyTorch's formula."""
    if a["sparse"] and SESSION.thread.taping is Taping.ACC and has_history([a["weight"]]):
        return by_pytorch(Taping.HOSTED, operator.overload, (), a)
    return operator.overload(**a | {"sparse": False}) if a["sparse"] else NotImplemented


@rewrites("embedding_bag")
def _embedding_bag(operator: Operator, a: dict[str, Any]) -> Any:
    """Pads the bags to one length, since the offsets are data."""
    if a["sparse"]:
        return decomposed(operator, a)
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


@rewrites("_amp_foreach_non_finite_check_and_unscale_")
def _unscale(operator: Operator, a: dict[str, Any]) -> Any:
    total = sum((gradient * 0).sum() for gradient in a["self"])
    for gradient in a["self"]:
        gradient.mul_(a["inv_scale"])
    if torch.as_tensor(total).isnan():
        a["found_inf"].fill_(1)
