"""Ops that are rewritten as they are recorded, and changes through views: a gradient of each."""

import torch
from torch import distributions
from torch.nn import functional as F

torch.manual_seed(0)
x, groups = torch.randn(5, 6), torch.tensor([0, 1, 2, 0, 1])
places = groups[:, None].expand(5, 4)


def through_views(h):
    h = h.clone()
    h[:, 0] = 1
    h[1:3] *= 2
    h.T[2].add_(h[:, 3].detach())
    h.T.contiguous().add_(1)
    h.diagonal().zero_()
    h[h < -0.5] = 0
    h[groups == 1] = h[:2] * 2
    with torch.no_grad():
        h.clamp_(max=1.5)
    return h.unsqueeze_(0)


cases = {
    "views": through_views,
    "branch": lambda h: h * h.max().item() if h.sum() > 0 else h[h.argmax(1).unique()],
    "order": lambda h: h.median() + h.kthvalue(2).values + h.cummax(1).values.sum(1),
    "groups": lambda h: sum(
        torch.ones(4, 4).scatter_reduce(0, places, h, how, include_self=how == "amin")
        for how in ("sum", "mean", "amax", "amin")
    ),
    "masks": lambda h: h.masked_scatter(h > 0, h.flip(0)).masked_select(x[:, :4] > 0),
    "repeats": lambda h: h.repeat_interleave(groups, dim=0),
    "special": lambda h: h.asinh() + (h.exp() + 1).acosh() + h.hypot(h + 1) + h.logcumsumexp(1),
    "gamma": lambda h: (3 * h).lgamma() + (3 * h).digamma().tanh(),
    "distances": lambda h: F.pdist(h) + F.hinge_embedding_loss(h, x[:, :4].sign()),
    "sparse": lambda h: torch.sparse.mm(x[:, :5].relu().to_sparse(), h),
    "alignment": lambda h: F.ctc_loss(h.log_softmax(1)[:, None], groups[None, 1:3], [5], [2]),
    "experts": lambda h: torch._grouped_mm(
        h, h[:4].expand(2, 4, 4).exp(), torch.tensor([2, 5]).int()
    ),
    "padding": lambda h: torch.nn.utils.rnn.pad_sequence([h[:2], h[2:]], padding_value=0.5),
    "rotary": lambda h: torch.view_as_real(
        torch.view_as_complex(h.view(5, 2, 2)) * torch.polar(torch.ones(2), x[0, :2])
    )[..., 0],
    "unpooling": lambda h: F.max_unpool1d(*F.max_pool1d(h[None], 2, return_indices=True), 2),
    "sampling": lambda h: F.gumbel_softmax(h) + distributions.Normal(h, h.exp()).rsample(),
}
layer = torch.nn.Linear(6, 4)
optimizer, total = torch.optim.SGD([layer.weight], 0.1), torch.zeros(4, 6)
for name, case in cases.items():
    loss = case(layer(x)).square().mean()
    (gradient,) = torch.autograd.grad(loss, layer.weight)
    print(f"{name} {loss:.5f} {gradient.norm():.5f} {gradient[0, 0]:.5f}")
    total += gradient / gradient.norm()
layer.weight.grad = total
optimizer.step()
