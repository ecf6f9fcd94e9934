"""What acc knows of calls on new shapes is what PyTorch says, and it does not pile up."""

import gc
import random

import torch
from torch import nn
from torch.nn import functional as F

from acc.script.graph.calls import Invocation
from acc.script.graph.nodes import Meta, dense
from acc.script.session import SESSION
from acc.script.tables import Bounded, Interned, interned

OPS = [
    lambda x, y: x + y,
    lambda x, y: x * y[:1],
    lambda x, y: x.tanh(),
    lambda x, y: x.contiguous(),
    lambda x, y: x.double(),
    lambda x, y: x @ y.mT,
    lambda x, y: F.linear(x, y[0]),
    lambda x, y: F.layer_norm(x, x.shape[-1:]),
    lambda x, y: F.scaled_dot_product_attention(x, y, y),
    lambda x, y: x.softmax(1),
    lambda x, y: x.mean(-1, keepdim=True),
    lambda x, y: torch.where(x > 0, x, y),
    lambda x, y: torch.cat([x, y], 1),
    lambda x, y: F.max_pool1d(x, 2, ceil_mode=True),
]
LAYOUTS = [
    lambda make, a, b, c: make(a, b, c),
    lambda make, a, b, c: make(b, a, c).transpose(0, 1),
    lambda make, a, b, c: make(c, b, a).permute(2, 1, 0),
    lambda make, a, b, c: make(a, b, 2 * c)[..., :c],
    lambda make, a, b, c: make(a, 1, c).expand(a, b, c),
]


def test_a_call_learns_no_more_than_trying_it_would_show(enable, monkeypatch):
    def described(op, shape, layouts):
        x, y = (layout(lambda *size: weight.expand(size).clone(), *shape) for layout in layouts)
        result = op(x, y)
        formula = SESSION.deferred.ops.get(result.deferred)
        return result.shape, result.stride(), result.dtype, formula and getattr(formula, "saved", 0)

    enable(2)
    weight, draw, trials = nn.Parameter(torch.ones(())), random.Random(0), []
    for op in OPS:
        for layouts in (draw.choices(LAYOUTS, k=2) for _ in range(4)):
            trials += [(op, draw.choices([1, 3, 4, 5, 7, 8], k=3), layouts) for _ in range(8)]
    tried, by_trying = [], Invocation._by_trying
    monkeypatch.setattr(Invocation, "_by_trying", lambda *x: tried.append(x) or by_trying(*x))
    learned = [described(*trial) for trial in trials]
    count = len(tried)
    monkeypatch.setattr(SESSION, "calls", Interned(1 << 12))
    monkeypatch.setattr(SESSION, "families", Bounded(1))
    for trial, wanted in zip(trials, learned, strict=True):
        SESSION.families.clear()
        SESSION.shortcuts.clear()
        assert described(*trial) == wanted, trial
    assert count < 0.9 * (len(tried) - count)


def test_an_interned_object_is_unique_while_it_is_held():
    make = interned(2)(lambda number: {number})
    held = make(0)
    for number in range(1, 9):
        make(number)
    assert make(0) is held


def test_shapes_that_nothing_holds_are_forgotten():
    held = dense((3, 0), torch.int8)
    for size in range(20_000):
        dense((size, 3), torch.int8)
    assert dense((3, 0), torch.int8) is held
    assert sum(type(x) is Meta and x.dtype is torch.int8 for x in gc.get_objects()) < 5000
