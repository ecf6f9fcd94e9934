"""The node that a tensor stands for now, be it a stand-in or an ordinary one."""

import torch

from acc.script.graph.nodes import Node, given
from acc.script.session import SESSION
from acc.script.tensor.dispatch import with_autograd
from acc.script.tensor.standin import StandIn


def node_of(tensor: torch.Tensor) -> Node:
    if isinstance(tensor, StandIn):
        return tensor.cell.current()
    with with_autograd():  # A conjugate view needs its dispatch key.
        return _snapshot(tensor)


def _snapshot(real: torch.Tensor) -> Node:
    """The script may change its tensor before the op runs. Equal uses share one copy."""
    real = real.detach().cpu()
    if real.layout is not torch.strided:
        return given(real.to_dense())
    key = real.data_ptr(), *real.shape, *real.stride()
    known = SESSION.engine.snapshots.get(key)
    if not known or known.meta.dtype != real.dtype or not torch.equal(known.value(), real):
        known = SESSION.engine.snapshots[key] = given(real.clone())
    return known
