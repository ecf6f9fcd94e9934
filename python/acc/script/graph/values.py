"""A stand-in's elements, and an ordinary tensor's node."""

import weakref
from typing import Any

import torch

from acc.script.graph.nodes import Meta, Node, given, meta_of
from acc.script.session import SESSION
from acc.script.tensor.dispatch import with_autograd
from acc.script.tensor.standin import StandIn


def real(value: Any) -> Any:
    """A stand-in's elements, and anything else as it is."""
    return value.read() if isinstance(value, StandIn) else value


def snapshot(plain: torch.Tensor) -> Node:
    if plain.layout is torch.strided and not plain.numel():  # As a key-value cache begins.
        return _without_elements(meta_of(plain))
    with with_autograd():  # A conjugate view needs its dispatch key.
        return _snapshot(plain)


def _without_elements(shaped: Meta) -> Node:
    snapshots = SESSION.engine.snapshots
    if shaped not in snapshots:
        snapshots[shaped] = given(shaped.empty())
    return snapshots[shaped]


def _snapshot(plain: torch.Tensor) -> Node:
    """The script may change its tensor before the op runs. Equal uses share one copy."""
    plain = plain.detach().cpu()
    if plain.layout is not torch.strided:
        return given(plain.to_dense())
    # Not by address: whether a new tensor gets an old one's is luck, and would change the graph.
    storage = weakref.ref(plain.untyped_storage())
    key = storage, plain.storage_offset(), *plain.shape, *plain.stride()
    known = SESSION.engine.snapshots.get(key)
    if not known or known.meta.dtype != plain.dtype or not torch.equal(known.value(), plain):
        known = SESSION.engine.snapshots[key] = given(plain.clone())
    return known
