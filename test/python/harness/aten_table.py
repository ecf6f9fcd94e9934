"""More expressions like those of op_table, for the ATen ops that it leaves out."""

import torch
import torch.nn.functional as F

from harness.op_table import by_row, heads, other, positions, positive


def image(x):
    """[batch, 2, 4, 6]."""
    return torch.stack([x, other(x)], 1)


def kernel(x, *shape):
    """A weight that carries a gradient too."""
    return torch.arange(torch.Size(shape).numel(), dtype=x.dtype).sin().reshape(shape) * x.mean()


def rows(x):
    return torch.arange(x.shape[0])


def changed(change):
    """`change` works in place on a copy."""

    def apply(x):
        y = other(x)
        change(y, x)
        return y

    return apply


def assigned(index, value):
    return changed(lambda y, x: y.__setitem__(index(x), value(x)))


def stale_view(x):
    y = other(x)
    view = y.transpose(1, 2)[:, 1:]
    y.mul_(x)
    return view


def changed_copy(x):
    y = other(x)
    y.transpose(1, 2).contiguous().add_(1)
    y.contiguous().mul_(x)
    return y


def labels(x):
    return positions(x)[:, 0]


CLASS_WEIGHTS = torch.tensor([0.5, 1, 2, 3])

FAMILIES = {
    "function": {
        "addcdiv": lambda x: torch.addcdiv(x, other(x), positive(x), value=0.3),
        "addcmul": lambda x: torch.addcmul(x, other(x), x, value=2),
        "alpha": lambda x: torch.sub(x, other(x), alpha=3),
        "acos": lambda x: (x.tanh() / 2).acos(),
        "argmax_of_all": lambda x: x * kernel(x, 2, 3).argmax(keepdim=True).permute(1, 0),
        "atan2": lambda x: torch.atan2(x, other(3 * x)),
        "atanh": lambda x: (x.sin() / 2).atanh(),
        "celu": lambda x: F.celu(x, 0.5),
        "clamp_tensor": lambda x: x.clamp(min=other(x) - 1),
        "erfc": torch.erfc,
        "expm1": torch.expm1,
        "floor_divide": lambda x: x * ((positions(x) - 2) // 2 + x.detach() // 0.7),
        "fmod": lambda x: x.fmod(0.7) + x % 0.4,
        "hardshrink": F.hardshrink,
        "integer_power": lambda x: x * ((positions(x) + 4097) ** (positions(x) % 2 + 2) % 5),
        "lerp": lambda x: x.lerp(other(x), 0.3),
        "log2": lambda x: positive(x).log2() + positive(x).log10(),
        "log_sigmoid": F.logsigmoid,
        "logaddexp": lambda x: x.logaddexp(other(x)),
        "logit": lambda x: (x / 4 + 0.5).logit(0.1),
        "nan_to_num": lambda x: x.masked_fill(x > 1, torch.inf).nan_to_num(posinf=2),
        "prelu": lambda x: F.prelu(x, kernel(x, 4)),
        "relu6": lambda x: F.relu6(5 * x),
        "scalar_power": lambda x: 2**x,
        "size": lambda x: x * x.shape[0] / x.numel(),
        "softplus": lambda x: F.softplus(x, 2, 3),
        "softshrink": F.softshrink,
        "threshold": lambda x: F.threshold(x, 0.2, 3),
        "xlogy": lambda x: x.xlogy(positive(x)),
    },
    "in_place": {
        "add": changed(lambda y, x: y.add_(x).relu_()),
        "narrow": changed(lambda y, x: y.narrow(2, 1, 3).mul_(x[..., :3])),
        "copy": changed_copy,
        "detached": changed(lambda y, x: y.detach().add_(x.detach())),
        "diagonal": changed(lambda y, x: y.diagonal(1, 1, 2).mul_(3)),
        "index": assigned(lambda x: (slice(None), torch.tensor([2, 0])), lambda x: x[:, :2]),
        "index_pairs": assigned(lambda x: (rows(x), labels(x)[:, 0]), lambda x: x[:, 1]),
        "mask": assigned(lambda x: x > 0.3, lambda x: 2.0),
        "permuted": changed(lambda y, x: y.permute(2, 0, 1)[1].add_(x[..., 0])),
        "select": assigned(lambda x: (slice(None), -1, 2), lambda x: x[:, 0, 0]),
        "stale_view": stale_view,
        "strided": assigned(lambda x: (..., slice(1, None, 2)), lambda x: x[..., :3]),
        "view": changed(lambda y, x: y.view(-1, 24)[:, 5:9].zero_()),
    },
    "arrangement": {
        "diag_embed": torch.diag_embed,
        "diagonal": lambda x: x.diagonal(-1, 1, 2),
        "diff": lambda x: x.diff(dim=2, prepend=x[..., :1]),
        "eye": lambda x: x + torch.eye(4, 6) * torch.linspace(-1, 2, 6, dtype=x.dtype),
        "index_add": lambda x: x.index_add(1, torch.tensor([1, 1]), x[:, 2:], alpha=2),
        "index_apart": lambda x: image(x)[rows(x)[:, None], :, labels(x)],
        "index_fill": lambda x: x.index_fill(2, torch.tensor([4]), 1.5),
        "index_pairs": lambda x: image(x)[:, :, torch.tensor([0, -1]), torch.tensor([2, 3])],
        "meshgrid": lambda x: x * torch.meshgrid(kernel(x, 6), kernel(x, 4), indexing="xy")[1],
        "movedim": lambda x: image(x).movedim(1, -1).mT,
        "pad_circular": lambda x: F.pad(x, (2, 1), "circular"),
        "pad_reflect": lambda x: F.pad(image(x), (1, 2, 3, 0), "reflect"),
        "pixel_shuffle": lambda x: F.pixel_shuffle(F.pixel_unshuffle(image(x), 2).flip(1), 2),
        "repeat_interleave": lambda x: x.repeat_interleave(2, 1),
        "scatter": lambda x: x.scatter(1, positions(x)[:, :1], other(x)[:, 2:3]),
        "take_along_dim": lambda x: x.take_along_dim(positions(x)[:, :, :1], 1),
        "tensor_split": lambda x: x.tensor_split(4, 2)[2],
        "unbind": lambda x: torch.stack(x.unbind(1)[::-1], -1),
        "unfold": lambda x: x.unfold(2, 3, 2),
    },
    "statistic": {
        "any": lambda x: x * (x > 1).any(2, keepdim=True) + (x > -1).all(1, keepdim=True),
        "bucketize": lambda x: x * torch.bucketize(x, torch.tensor([-1, 0, 0.5])),
        "cdist": lambda x: torch.cdist(x, other(x), 3),
        "cosine": lambda x: F.cosine_similarity(x, other(x), 2),
        "cumprod": lambda x: x.cumprod(1),
        "vdot": lambda x: x * torch.vdot(x.new_ones(2), x.new_ones(2, 2).H[0]),
        "cummax": lambda x: x.cummax(1).values + x.cummax(2).indices,
        "cummin": lambda x: x.cummin(2).values + x.cummin(1).indices,
        "max": lambda x: x.max(2).values + x.min(2).indices,
        "max_of_batch": lambda x: x * x.max(),
        "norm": lambda x: x.norm(1, 2) + torch.linalg.norm(x, dim=2),
        "prod": lambda x: x.prod(1),
        "sort": lambda x: x.sort(2).values + x.argsort(1, descending=True),
        "std_mean": lambda x: torch.stack(torch.std_mean(x, 2, correction=0), 1),
        "topk": lambda x: x.topk(2, 1, largest=False).values,
        "var_of_batch": lambda x: x / x.var(0),
    },
    "layer": {
        "adaptive_avg": lambda x: F.adaptive_avg_pool2d(image(x), (2, 4)),
        "adaptive_max": lambda x: F.adaptive_max_pool1d(x, 4),
        "attention_3d": lambda x: F.scaled_dot_product_attention(x, x.sin(), x.cos(), scale=0.3),
        "attention_5d": lambda x: F.scaled_dot_product_attention(*(h[:, None] for h in heads(x))),
        "avg_pool": lambda x: F.avg_pool2d(image(x), 3, 2, 1, count_include_pad=False),
        "baddbmm": lambda x: torch.baddbmm(x[..., :4], x, other(x).mT, beta=0.5, alpha=2),
        "batch_norm": lambda x: F.batch_norm(x, None, None, training=True),
        "bicubic": lambda x: F.interpolate(image(x), (7, 5), mode="bicubic"),
        "bilinear": lambda x: F.bilinear(x, other(x), kernel(x, 2, 6, 6)),
        "conv_grouped": lambda x: F.conv1d(x, kernel(x, 6, 2, 3), kernel(x, 6), 2, 1, groups=2),
        "conv_same": lambda x: F.conv2d(image(x), kernel(x, 3, 2, 2, 3), padding="same"),
        "conv_transpose": lambda x: F.conv_transpose2d(
            image(x), kernel(x, 2, 3, 3, 3), None, 2, 1, 1
        ),
        "embedding_bag": lambda x: F.embedding_bag(labels(x), x.mean(0), padding_idx=1),
        "im2col": lambda x: F.unfold(image(x), (2, 3), (2, 1), 1, (1, 2)),
        "instance_norm": F.instance_norm,
        "max_pool": lambda x: F.max_pool2d(image(x), 3, 2, ceil_mode=True),
        "nearest": lambda x: F.interpolate(image(x), scale_factor=1.7),
        "resize": lambda x: F.interpolate(image(x), scale_factor=2, mode="bilinear"),
        "resize_aligned": lambda x: F.interpolate(x, 9, mode="linear", align_corners=True),
        "tensordot": lambda x: torch.tensordot(x, kernel(x, 6, 2, 4), ([1, 2], [2, 0])),
    },
    "loss": {
        "bce": lambda x: by_row(F.binary_cross_entropy, x.sigmoid(), other(x).sigmoid().detach()),
        "bce_weighted": lambda x: by_row(
            F.binary_cross_entropy_with_logits, x, (x > 1).to(x), pos_weight=torch.arange(6.0)
        ),
        "cosine": lambda x: by_row(
            lambda *pair, **options: F.cosine_embedding_loss(*pair, x[:, 2, 0].sign(), **options),
            x[:, 0],
            x[:, 1],
        ),
        "huber": lambda x: x * F.huber_loss(x, other(x), delta=0.7),
        "kl": lambda x: x * F.kl_div(x.log_softmax(2), other(x).softmax(2), reduction="batchmean"),
        "ranking": lambda x: x * F.margin_ranking_loss(x, other(x), x.sign().detach(), 0.2),
        "smooth_l1": lambda x: by_row(F.smooth_l1_loss, x, other(x), beta=0.5),
        "smoothed": lambda x: (
            x
            * F.cross_entropy(
                x, labels(x), CLASS_WEIGHTS.to(x), ignore_index=1, label_smoothing=0.2
            )
        ),
        "soft_labels": lambda x: x * F.cross_entropy(x, other(x).softmax(1), label_smoothing=0.1),
        "triplet": lambda x: x * F.triplet_margin_loss(x[:, 0], x[:, 1], x[:, 2], swap=True),
    },
}
