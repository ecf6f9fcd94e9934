"""PyTorch's `flex_attention` and `varlen_attn`, in ops that the ranks have."""

import contextlib
import inspect
import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

from acc.script.graph.masks import Spans, places
from acc.script.graph.values import real
from acc.script.integrations.patching import Patches
from acc.script.tensor.standin import StandIn


def _arguments(function: Callable[..., Any], args: Any, kwargs: Any) -> dict[str, Any]:
    bound = inspect.signature(function).bind(*args, **kwargs)
    bound.apply_defaults()
    return bound.arguments


class _NeedsVmap(Exception):
    """A function does more to a score or an index than broadcasting can."""


class _Row:
    """A table with its first indices, as in `documents[b]`, which further ones complete."""

    def __init__(self, table: torch.Tensor, indices: tuple[Any, ...]) -> None:
        self._table, self._indices = table, indices

    def __getitem__(self, more: Any) -> Any:
        return self._table[*self._indices, *(more if isinstance(more, tuple) else [more])]


class _Broadcasting(TorchFunctionMode):
    """Lets tensors of four dimensions pass for the single numbers that a function expects."""

    def __init__(self, *given: torch.Tensor) -> None:
        super().__init__()
        self._numbers = WeakIdKeyDictionary()
        for x in given:
            self._numbers[x] = True

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        numbers = [x for x in tensors if x in self._numbers]
        if numbers and function is torch.Tensor.__getitem__ and args[0] not in self._numbers:
            indices = args[1] if isinstance(args[1], tuple) else (args[1],)
            if len(indices) < args[0].dim():
                return _Row(args[0], indices)
            tensors = tensors[1:]
        result = function(*args, **kwargs or {})
        if not numbers or isinstance(result, torch.dtype | torch.device):
            return result
        shapes = (), torch.broadcast_shapes(*(x.shape for x in numbers))
        is_single = all(x in self._numbers or x.numel() == 1 for x in tensors)
        is_made = function is torch.Tensor.new_ones or function is torch.Tensor.new_zeros
        if not is_single or getattr(result, "shape", None) != shapes[not is_made]:
            raise _NeedsVmap
        self._numbers[result] = True
        return result


def _at_every_score(
    function: Callable[..., Any], shape: tuple[int, ...], *scores: torch.Tensor
) -> torch.Tensor:
    """The function takes one score, if any, and its row, head, query and key."""
    indices = [places(size).view(1, 1, 1, -1).movedim(3, dim) for dim, size in enumerate(shape)]
    # Under vmap, PyTorch would keep every tensor of scores for the backward pass.
    with (
        contextlib.suppress(_NeedsVmap, TypeError, AttributeError),
        _Broadcasting(*scores, *indices),
    ):
        if isinstance(result := function(*scores, *indices), torch.Tensor):
            return result

    from torch._dynamo._trace_wrapped_higher_order_op import TransformGetItemToIndex

    for dim in reversed(range(4)):
        dims = [0 if other == dim else None for other in range(4)]
        function = torch.vmap(function, (*[0] * len(scores), *dims))
    with TransformGetItemToIndex():
        return torch.as_tensor(function(*scores, *map(places, shape)))


def _mask_of(blocks: Any, shape: tuple[int, ...]) -> torch.Tensor | None:
    from torch.nn.attention.flex_attention import noop_mask

    if blocks is None:
        return None
    if blocks.mask_mod is not noop_mask:
        mask = _at_every_score(blocks.mask_mod, shape)
        return mask.expand(*mask.shape[:-2], *shape[2:])
    chosen: torch.Tensor = blocks.to_dense().bool()
    if chosen.all():
        return None
    height, width = blocks.BLOCK_SIZE
    chosen = chosen.repeat_interleave(height, -2).repeat_interleave(width, -1)
    return chosen[..., : shape[2], : shape[3]]


def _flex_attention(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    a = _arguments(original, args, kwargs)
    q, k, v, blocks = a["query"], a["key"], a["value"], a["block_mask"]
    is_usual = q.dim() == k.dim() == 4 and (a["enable_gqa"] or q.size(1) == k.size(1))
    fits = is_usual and (blocks is None or blocks.shape[-2:] == (q.size(2), k.size(2)))
    if not fits or not any(isinstance(x, StandIn) for x in (q, k, v)):
        return original(*args, **kwargs)  # It says what is wrong.

    shape, asked = (*q.shape[:3], k.size(2)), a.get("return_aux")
    mask = _mask_of(blocks, shape)
    if not (a["score_mod"] or a["return_lse"] or asked):
        return F.scaled_dot_product_attention(
            q, k, v, mask, scale=a["scale"], enable_gqa=a["enable_gqa"]
        )

    k, v = (x.repeat_interleave(q.size(1) // x.size(1), 1) for x in (k, v))
    scores = (q @ k.mT).to(torch.promote_types(q.dtype, torch.float32))
    scores = scores * (1 / math.sqrt(q.size(-1)) if a["scale"] is None else a["scale"])
    if a["score_mod"]:
        scores = _at_every_score(a["score_mod"], shape, scores).expand(shape)
    if mask is not None:
        scores = torch.where(mask, scores, -torch.inf)
    highest = scores.detach().amax(-1, keepdim=True)
    has_key = highest > -torch.inf
    weights = (scores - torch.where(has_key, highest, 0)).exp()
    total = torch.where(has_key, weights.sum(-1, keepdim=True), 1)
    output, lse = (weights / total).to(v.dtype) @ v, (total.log() + highest).squeeze(-1)
    if asked:
        from torch.nn.attention.flex_attention import AuxOutput

        return output, AuxOutput(
            lse if asked.lse else None, highest.squeeze(-1) if asked.max_scores else None
        )
    return (output, lse) if a["return_lse"] else output


def _spans_of_documents(
    query_starts: torch.Tensor, key_starts: torch.Tensor, queries: int, window: tuple[int, int]
) -> Spans:
    """A document's last query stands at its last key. A side of the window is -1 if it is open."""
    query = torch.arange(queries)
    following = torch.searchsorted(query_starts, query, right=True).clamp(max=len(key_starts) - 1)
    first, end = key_starts[following - 1], key_starts[following]
    own = end - (query_starts[following] - query)
    if window[0] >= 0:
        first = torch.maximum(first, own - window[0])
    if window[1] >= 0:
        end = torch.minimum(end, own + window[1] + 1)
    end = torch.where(query < query_starts[-1], end, 0)
    return Spans(first.view(1, 1, -1, 1), end.view(1, 1, -1, 1))


def _varlen_attention(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    a = _arguments(original, args, kwargs)
    tensors = a["query"], a["key"], a["value"]
    needs_more = any(a.get(x) is not None for x in ("return_aux", "seqused_k", "block_table"))
    if needs_more or not any(isinstance(x, StandIn) for x in tensors):
        return original(*args, **kwargs)
    q, k, v = (x.transpose(0, 1)[None] for x in tensors)
    window = (-1, 0) if a.get("is_causal") else a.get("window_size", (-1, -1))
    query_starts, key_starts = (real(a[x]).long() for x in ("cu_seq_q", "cu_seq_k"))
    mask = _spans_of_documents(query_starts, key_starts, q.size(2), window).mask(k.size(2))
    mixed = F.scaled_dot_product_attention(q, k, v, mask, scale=a.get("scale"), enable_gqa=True)
    return mixed[0].transpose(0, 1)


def patch_attention(patches: Patches) -> None:
    patches.after_import(
        {
            "torch.nn.attention.flex_attention": lambda module: patches.wrap(
                module, "flex_attention", _flex_attention
            ),
            "torch.nn.attention.varlen": lambda module: patches.wrap(
                module, "varlen_attn", _varlen_attention
            ),
        }
    )
