"""PyTorch expressions by family. Each takes a tensor of [batch, 4, 6], and keeps its batch."""

import torch
import torch.nn.functional as F


def positive(x):
    return x.square() + 0.5


def other(x):
    """A second operand that carries a gradient too."""
    return x.cos() * 1.5


def positions(x):
    """Indices below 4, of [batch, 4, 6], that depend on the data and repeat."""
    return (x > 0).long() + 2 * (x.abs() > 0.7).long()


def heads(x):
    """Queries, keys and values of [batch, 2, 4, 3]."""
    q = x.unflatten(2, (2, 3)).transpose(1, 2)
    return q, q.sin(), q.cos()


def attend(x, **options):
    return F.scaled_dot_product_attention(*heads(x), **options)


def grouped_attention(x):
    q, k, v = heads(x)
    return F.scaled_dot_product_attention(q, k[:, :1], v[:, :1], enable_gqa=True)


def by_row(criterion, x, target, **options):
    return criterion(x, target, reduction="none", **options)


FAMILIES = {
    "unary": {
        "abs": torch.abs,
        "ceil": lambda x: x.ceil() * x,
        "cos": torch.cos,
        "erf": torch.erf,
        "exp": torch.exp,
        "floor": lambda x: x.floor() * x,
        "log": lambda x: positive(x).log(),
        "log1p": lambda x: positive(x).log1p(),
        "neg": torch.neg,
        "reciprocal": lambda x: positive(x).reciprocal(),
        "round": lambda x: x.round() * x,
        "rsqrt": lambda x: positive(x).rsqrt(),
        "sign": lambda x: x.sign() * x,
        "sin": torch.sin,
        "sqrt": lambda x: positive(x).sqrt(),
        "tanh": torch.tanh,
    },
    "activation": {
        "elu": F.elu,
        "gelu": F.gelu,
        "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
        "glu": F.glu,
        "hardsigmoid": lambda x: F.hardsigmoid(3 * x),
        "hardswish": lambda x: F.hardswish(3 * x),
        "hardtanh": F.hardtanh,
        "leaky_relu": lambda x: F.leaky_relu(x, 0.2),
        "mish": F.mish,
        "relu": F.relu,
        "selu": F.selu,
        "sigmoid": torch.sigmoid,
        "silu": F.silu,
        "softplus": F.softplus,
    },
    "binary": {
        "broadcast": lambda x: x[:, :1] * x[:, :, :1],
        "cast": lambda x: x * (2 * x).int().float(),
        "clamp": lambda x: x.clamp(-0.5, 0.8),
        "div": lambda x: x / positive(other(x)),
        "integer_division": lambda x: x * (positions(x) // 2 + positions(x) % 3),
        "logic": lambda x: x * (((x >= 0) & ~(x > 1)) | ((x <= -1) ^ (positions(x) == 2))),
        "masked_fill": lambda x: x.masked_fill(x < 0.2, -1.0),
        "maximum": lambda x: torch.maximum(x, other(x)),
        "minimum": lambda x: torch.minimum(x, other(x)),
        "pow_cube": lambda x: x**3,
        "pow_fraction": lambda x: positive(x) ** 0.7,
        "pow_tensor": lambda x: positive(x) ** other(x),
        "sub": lambda x: 1 - x - other(x),
        "where": lambda x: torch.where(x > 0, x, other(x)),
    },
    "reduction": {
        "amax": lambda x: x.amax(2),
        "amin": lambda x: x.amin(1, keepdim=True),
        "argmax": lambda x: x * x.argmax(2, keepdim=True),
        "cumsum": lambda x: x.cumsum(2),
        "log_softmax": lambda x: x.log_softmax(1),
        "logsumexp": lambda x: x.logsumexp(2),
        "mean": lambda x: x.mean((1, 2)),
        "mean_of_batch": lambda x: x - x.mean(0),
        "norm": lambda x: torch.linalg.vector_norm(x, dim=2),
        "softmax": lambda x: x.softmax(2),
        "softmax_inner": lambda x: x.softmax(1),
        "sum": lambda x: x.sum(1),
        "var": lambda x: x.var(2),
    },
    "layout": {
        "cat": lambda x: torch.cat([x, other(x)[:, :2]], 1),
        "chunk": lambda x: x.chunk(2, 2)[0] * x.chunk(2, 2)[1],
        "expand": lambda x: x[:, :1].expand(-1, 3, -1),
        "flip": lambda x: x.flip(2),
        "merge_batch": lambda x: x.flatten(0, 1).tanh().reshape(-1, 3, 8),
        "pad": lambda x: F.pad(x, (1, 2, 0, 1), value=0.5),
        "permute": lambda x: x.permute(2, 0, 1).tanh().permute(1, 0, 2),
        "repeat": lambda x: x.repeat(1, 2, 3),
        "roll": lambda x: x.roll(2, 2),
        "select": lambda x: x[:, -1],
        "slice": lambda x: x[:, 1:, 1::2],
        "split": lambda x: x.split([1, 3], 1)[1],
        "squeeze": lambda x: x.unsqueeze(2).tanh().squeeze(2),
        "stack": lambda x: torch.stack([x, other(x)], 3),
        "tril": lambda x: x.tril(1),
        "triu": torch.triu,
    },
    "indexing": {
        "arange": lambda x: x * torch.arange(6),
        "embedding": lambda x: F.embedding(positions(x), x.mean(0)),
        "gather": lambda x: x.gather(1, positions(x)),
        "index": lambda x: x[:, torch.tensor([3, 0, 3])],
        "index_select": lambda x: x.index_select(2, torch.tensor([5, 1, 1])),
        "one_hot": lambda x: F.one_hot(positions(x), 4) * x[..., None],
        "scatter_add": lambda x: x.scatter_add(1, positions(x), other(x)),
    },
    "product": {
        "attention": attend,
        "attention_biased": lambda x: attend(x, attn_mask=x[:, None, :, :4]),
        "attention_causal": lambda x: attend(x, is_causal=True),
        "attention_grouped": grouped_attention,
        "attention_masked": lambda x: attend(
            x, attn_mask=positions(x)[:, None, :, :4] >= torch.arange(4)
        ),
        "bmm": lambda x: x @ other(x).transpose(1, 2),
        "einsum": lambda x: torch.einsum("bij,bik->bjk", x, other(x)),
        "linear": lambda x: F.linear(x[:, 0], x.mean(0), x.mean((0, 2))),
        "matrix_vector": lambda x: x @ x.mean((0, 1)),
    },
    "norm_and_loss": {
        "bce": lambda x: by_row(F.binary_cross_entropy_with_logits, x, other(x).sigmoid()),
        "cross_entropy": lambda x: by_row(F.cross_entropy, x, positions(x)[:, 0], ignore_index=1),
        "group_norm": lambda x: F.group_norm(x, 2),
        "l1": lambda x: by_row(F.l1_loss, x, other(x)),
        "layer_norm": lambda x: F.layer_norm(x, (6,)),
        "layer_norm_wide": lambda x: F.layer_norm(x, (4, 6), x.mean(0), other(x).mean(0)),
        "mse": lambda x: by_row(F.mse_loss, x, other(x)),
        "nll": lambda x: by_row(F.nll_loss, x, positions(x)[:, 0]),
        "normalize": lambda x: F.normalize(x, dim=2),
        "rms_norm": lambda x: F.rms_norm(x, (6,), eps=1e-5),
    },
}
