"""Calls that differ only in their sizes, and what they can learn from the first of them.

PyTorch takes up to milliseconds to try an op without data, and a batch of a new length makes every
call new. But most ops only ask which sizes are equal, which are 0 or 1, and how the strides are
ordered. That is a call's pattern.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from acc.script.graph.nodes import Meta, meta

_PASS_SIZES_ON = {
    "_log_softmax", "_softmax", "_to_copy", "addmm", "amax", "amin", "argmax", "argmin", "baddbmm",
    "bmm", "clone", "contiguous", "cross_entropy_loss", "cumsum", "dropout", "embedding",
    "layer_norm", "linear", "log_softmax", "logsumexp", "masked_fill", "matmul", "mean", "mm",
    "mse_loss", "nll_loss", "rms_norm", "scaled_dot_product_attention", "softmax", "sum", "to",
    "tril", "triu", "where",
}  # fmt: skip
"""Like the pointwise ops, they do no arithmetic on sizes."""


@dataclasses.dataclass(frozen=True, slots=True)
class _Dense:
    """A result, whatever the sizes."""

    labels: tuple[int, ...]
    order: tuple[int, ...]
    """Its dimensions, from the one whose stride is 1."""
    dtype: torch.dtype


@dataclasses.dataclass(slots=True)
class Family:
    """What holds for all calls of one pattern."""

    results: Sequence[_Dense] = ()
    """None are known for an op that may compute its sizes."""
    several: bool = False
    is_for_ranks: bool = False
    formulas: dict[tuple[bool, ...], Any] = dataclasses.field(default_factory=dict)


def passes_sizes_on(name: str, overload: Any) -> bool:
    return name in _PASS_SIZES_ON or torch.Tag.pointwise in overload.tags


class Pattern:
    def __init__(self, key: tuple[Any, ...], pinned: Sequence[int] = ()) -> None:
        """From a call's key. A size that is also an argument, or is pinned, stands for itself."""
        self._labels = {size: size for size in (0, 1, *pinned, *_integers(key)) if size >= 0}
        """By size. The others' labels are negative."""
        self._variables = 0
        self.key = self._without_sizes(key)

    def _without_sizes(self, part: Any) -> Any:
        if type(part) is tuple:
            return tuple([self._without_sizes(x) for x in part])
        if type(part) is not Meta:
            return part
        for size in part.shape:
            if size not in self._labels:
                self._variables += 1
                self._labels[size] = -self._variables
        ranks = sorted({0, 1, *part.stride})
        strides = tuple([ranks.index(x) for x in part.stride])
        return tuple([self._labels[x] for x in part.shape]), strides, _gaps(part), part.dtype

    def generalise(self, results: Sequence[Meta]) -> Sequence[_Dense]:
        """Nothing, unless all are dense and have only their operands' sizes."""
        if any(any(_gaps(x)) or not self._labels.keys() >= set(x.shape) for x in results):
            return ()
        return [
            _Dense(tuple([self._labels[size] for size in x.shape]), _order(x), x.dtype)
            for x in results
        ]

    def specialise(self, result: _Dense) -> Meta:
        sizes = {label: size for size, label in self._labels.items()}
        shape = torch.Size([sizes[label] for label in result.labels])
        return meta(shape, _dense_strides(shape, result.order), result.dtype)


def _integers(part: Any) -> Iterator[int]:
    if type(part) is int:
        yield part
    elif type(part) is tuple:
        for inner in part:
            yield from _integers(inner)


def _order(shaped: Meta) -> tuple[int, ...]:
    dims = range(len(shaped.shape))
    return tuple(sorted(dims, key=lambda dim: (shaped.stride[dim], shaped.shape[dim])))


def _dense_strides(shape: Sequence[int], order: Sequence[int]) -> tuple[int, ...]:
    strides, count = [0] * len(shape), 1
    for dim in order:
        strides[dim], count = count, count * max(shape[dim], 1)
    return tuple(strides)


def _gaps(shaped: Meta) -> tuple[bool, ...]:
    """For each dimension, whether it fails to begin where those with smaller strides end."""
    gaps, end = [False] * len(shaped.shape), 1
    for dim in _order(shaped):
        gaps[dim] = shaped.stride[dim] != end
        if shaped.shape[dim] > 1:
            end = shaped.stride[dim] * shaped.shape[dim]
    return tuple(gaps)
