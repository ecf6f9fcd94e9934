"""Long masks of attention, as formulas that the ranks evaluate.

The compiler reads such a formula as limits for each query, so the square never exists.
"""

import dataclasses
import functools
from typing import Any

import torch

from acc.script.graph.calls import Operator
from acc.script.graph.nodes import Call, dense, filled
from acc.script.graph.recording import record_own
from acc.script.graph.rewrites import rewrites
from acc.script.native import wrap
from acc.script.session import SESSION, Taping
from acc.script.tables import interned
from acc.script.tensor.standin import StandIn

SHORTEST = 256
"""As `shortestLimited` in the compiler."""

_HIDES = -1e9


@interned(1 << 8)
def _counting(count: int) -> Call:
    result = dense((count,), torch.int64)
    return Call("arange", {"end": count}, (result,), function=functools.partial(torch.arange, 0))


def places(count: int) -> torch.Tensor:
    """`arange`, but what is computed from it is computed on the ranks."""
    return record_own(_counting(count))


@dataclasses.dataclass
class Spans:
    """Each query sees the keys in [first, end). Both are [batch or 1, 1, queries, 1]."""

    first: torch.Tensor
    end: torch.Tensor

    def mask(self, keys: int) -> torch.Tensor:
        key, queries = places(keys), self.end.size(2)
        mask = (key >= self.first) & (key < self.end)
        # A library that knows this skips half of the work.
        if queries == keys and bool((self.end[..., 0] <= torch.arange(1, keys + 1)).all()):
            mask = mask & (key <= places(queries)[:, None])
        return mask


def _spans_of(mask: torch.Tensor) -> Spans | None:
    """If each query sees one run of keys."""
    seen = mask if mask.dtype is torch.bool else mask == 0
    counts = seen.sum(-1, keepdim=True, dtype=torch.int32)
    if seen is not mask:
        is_hidden = mask <= torch.where(counts > 0, _HIDES, -torch.inf)
        if not (seen | is_hidden).all():
            return None
    runs = (seen[..., 1:] > seen[..., :-1]).sum(-1, dtype=torch.int32) + seen[..., 0]
    if (runs > 1).any():
        return None
    first = seen.view(torch.uint8).argmax(-1, keepdim=True)
    return Spans(first, first + counts)


class _LatestMask:
    """The layers of a model share their mask."""

    mask = torch.empty(0)
    spans: Spans | None = None

    def spans_of(self, mask: torch.Tensor) -> Spans | None:
        if mask.dtype is not self.mask.dtype or not torch.equal(mask, self.mask):
            self.mask, self.spans = mask.clone(), _spans_of(mask)
        return self.spans


_LATEST = _LatestMask()


@rewrites("scaled_dot_product_attention")
def _attention(operator: Operator, a: dict[str, Any]) -> Any:
    """For a mask that the script has written out."""
    mask, query = a["attn_mask"], a["query"]
    if mask is None or isinstance(mask, StandIn) or SESSION.thread.taping is not Taping.ACC:
        return NotImplemented
    is_plain = query.dim() == 4 and 2 <= mask.dim() <= 4 and not mask.requires_grad
    if not is_plain or a["is_causal"] or min(mask.shape[-2:]) < SHORTEST:
        return NotImplemented
    mask = mask[(None,) * (4 - mask.dim())]
    mask = mask[tuple([slice(None) if stride else slice(1) for stride in mask.stride()[:3]])]
    if mask.size(2) == 1:
        return operator.overload(**a | {"attn_mask": mask})
    if mask.size(1) > 1 or not (spans := _LATEST.spans_of(mask)):
        return NotImplemented
    return operator.overload(**a | {"attn_mask": spans.mask(mask.size(3))})


def _with_constants(operator: Operator, a: dict[str, Any]) -> Any:
    """Beside a long mask, a tensor of just True or 0 is no input that could be anything."""
    tensors = {name: x for name, x in a.items() if isinstance(x, torch.Tensor)}
    masks = [x for x in tensors.values() if x.dim() > 1 and x.size(-1) >= SHORTEST]
    if not masks or not isinstance(masks[0], StandIn) or masks[0].dtype is not torch.bool:
        return NotImplemented
    for name, x in tensors.items():
        is_known = not isinstance(x, StandIn) or x.cell.root.node.host is not None
        is_alone = all(y is x or y.dtype is torch.bool for y in tensors.values())
        if not x.dim() and is_known and is_alone and x.item() == (x.dtype is torch.bool):
            constant = wrap(filled(dense(masks[0].shape, x.dtype), x.item()))
            return operator.overload(**a | {name: constant})
    return NotImplemented


rewrites("__and__ bitwise_and")(_with_constants)


@rewrites("where")
def _where(operator: Operator, a: dict[str, Any]) -> Any:
    return _with_constants(operator, a) if "other" in a else torch.where(a["condition"].read())
