"""A result without a gradient is *unseen* for as long as only shortcuts use it.

PyTorch does not yet know that such a view is one. Telling it costs ten times as much as recording
the op, and most results die first. Before anything else can look, `reveal` tells it.
"""

import torch

from acc.script.client.channel import uninterrupted
from acc.script.native import collect_unseen
from acc.script.session import SESSION
from acc.script.tensor.dispatch import without_overrides
from acc.script.tensor.standin import end_deferral


def reveal() -> None:
    if not SESSION.unseen:
        return
    with SESSION.engine.lock, without_overrides():
        if not (survivors := collect_unseen()):
            return
        with uninterrupted(), torch._C._InferenceMode(False):
            for tensor, view, was_taped in survivors:
                base = tensor.viewed
                end_deferral(tensor)
                if view and base is not None:
                    torch._C._set_grad_enabled(was_taped)  # Leaving the context restores it.
                    view.relate(base, [tensor])
