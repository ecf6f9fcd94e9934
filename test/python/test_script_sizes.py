"""Sizes and numbers that change share a function, and the results do not show its padding."""

import os
import random
import re

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import acc as package
from acc.script.session import SESSION
from harness.script_sessions import as_numbers, assert_same, seeded_outcome, work_of

WIDTH = 8
SIZES = [(6, 13), (4, 10), (3, 11), (5, 9), (6, 12), (4, 13)]


def heads(x):
    return x.unflatten(-1, (2, -1)).transpose(1, 2)


def attend(x, **options):
    return F.scaled_dot_product_attention(heads(x), heads(x.sin()), heads(x.cos()), **options)


def attend_by_hand(x):
    scores = heads(x) @ heads(x.sin()).transpose(-1, -2) / 2
    is_hidden = torch.arange(x.size(1)) > torch.arange(len(x))[:, None, None, None] + 2
    return scores.masked_fill(is_hidden, -1e9).softmax(-1) @ heads(x.cos())


def written_at_moving_place(x):
    y = x.clone()
    y[:, x.size(1) - 5] = x[:, 0].sin()
    return y


def recur(x, weight, is_bidirectional):
    weights = [weight.repeat(4, 1), weight.T.repeat(4, 1)] * (1 + is_bidirectional)
    first = [x.new_zeros(1 + is_bidirectional, len(x), WIDTH)] * 2
    output, last, _ = torch.lstm(x, first, weights, False, 1, 0, True, is_bidirectional, True)
    return output * last[0].sum()


def plane(x):
    return (x @ x[:, 2:].transpose(1, 2))[:, None].repeat(1, 2, 1, 1) / WIDTH


def labels_for(x, classes):
    return torch.arange(x.numel() // x.size(-1)).view(x.shape[:-1]) % classes


# Each takes [rows, length, WIDTH] and a square weight.
OPS = {
    "reductions": lambda x, w: x.mean(1) * x.amax(1) + x.amin((0, 1)) + x.var(0).sum(0),
    "product": lambda x, w: (x / 4 + 1).prod(1),
    "log-sum-exp": lambda x, w: x.logsumexp(1) + x.norm(dim=(0, 1)),
    "places of extremes": lambda x, w: x.argmax(1) + x.argmin() + x.max(0).indices.sum(0),
    "any and all": lambda x, w: (x > -9).all(1).float() + (x > 9).any(0).any(0),
    "softmax": lambda x, w: x.softmax(1) + x.log_softmax(0),
    "norm over the length": lambda x, w: F.layer_norm(x.transpose(1, 2), x.shape[1:2]),
    "group norm": lambda x, w: F.group_norm(x.transpose(1, 2), 2, w[0], w[1]),
    "batch norm": lambda x, w: F.batch_norm(x.transpose(1, 2), None, None, w[0], w[1], True),
    "flat product": lambda x, w: torch.addmm(w[0], x.view(-1, WIDTH), w).view(x.shape),
    "time first": lambda x, w: x.transpose(0, 1).reshape(-1, WIDTH) * x.view(-1, WIDTH),
    "regrouped": lambda x, w: x.reshape(x.size(1), len(x), WIDTH).cumsum(0),
    "flat and sliced": lambda x, w: x.flatten()[3:-2:5],
    "contraction": lambda x, w: torch.einsum("ble,blf->ef", x, x.sin()),
    "einsum of one": lambda x, w: torch.einsum("ble->eb", x),
    "shifted": lambda x, w: x[:, 1:] * x[:, :-1],
    "ends": lambda x, w: x[:, -1] * x[:, 0] + x[-1, -3],
    "strided": lambda x, w: x[:, 1::3].sum(1) + x[::2].mean((0, 1)),
    "flipped and rolled": lambda x, w: x.flip(1) * x.roll(2, 1) + x.flip(0),
    "joined": lambda x, w: torch.cat([x[:, :2], x.sin(), x[:, :1], x.cos()], 1),
    "stacked": lambda x, w: torch.stack([x, x.sin()], 1).flatten(1, 2),
    "padded": lambda x, w: F.pad(x, (0, 0, 2, 3), value=0.5),
    "padded to a size": lambda x, w: F.pad(x, (0, 0, 20 - x.size(1), 0)),
    "reflected": lambda x, w: F.pad(x.transpose(1, 2), (3, 2), mode="reflect"),
    "moving write": lambda x, w: written_at_moving_place(x),
    "table rows": lambda x, w: x + w.repeat(2, 1)[: x.size(1)],
    "running": lambda x, w: x.cumsum(1) + x.cummax(0).values + x.flatten(0, 1).cumsum(0)[-1],
    "sorted": lambda x, w: x.sort(1).values + x.topk(3, 1).values.sum(1, keepdim=True),
    "triangle": lambda x, w: (x @ x.transpose(1, 2)).tril(-1),
    "picked by a mask": lambda x, w: x[torch.arange(x.size(1)) < 2 * torch.arange(len(x))[:, None]],
    "indexed from the end": lambda x, w: x[torch.arange(len(x)), -1 - torch.arange(len(x))],
    "scattered": lambda x, w: x.index_add(1, torch.arange(x.size(1)) // 2, x.sin()),
    "embedded": lambda x, w: F.embedding(x.argmax(-1), w) * x,
    "token loss": lambda x, w: F.cross_entropy(x.view(-1, WIDTH), labels_for(x, WIDTH).view(-1)),
    "loss over places": lambda x, w: F.cross_entropy(x[..., 0], labels_for(x[..., 0], 7)),
    "attention": lambda x, w: attend(x),
    "causal attention": lambda x, w: attend(x, is_causal=True),
    "trained bias": lambda x, w: attend(x, attn_mask=x[0] @ x[1].T),
    "frozen values": lambda x, w: (
        F.scaled_dot_product_attention(heads(x), heads(x), heads(x.detach()), x[0] @ x[1].T)
        * heads(x)
    ),
    "attention by hand": lambda x, w: attend_by_hand(x),
    "convolution": lambda x, w: F.conv1d(x.transpose(1, 2), w.view(2, WIDTH, 4), w[0, :2], 2, 1),
    "image": lambda x, w: F.conv2d(plane(x), w[:6, :6].reshape(2, 2, 3, 3), padding=1).mean((2, 3)),
    "transposed": lambda x, w: F.conv_transpose1d(x.transpose(1, 2), w.view(WIDTH, 2, 4), stride=3),
    "pooled": lambda x, w: F.max_pool2d(plane(x), 3, 2, 1).sum() * F.avg_pool2d(plane(x), 2),
    "upsampled": lambda x, w: F.interpolate(plane(x), scale_factor=2.0),
    "recurrent": lambda x, w: recur(x, w, False),
    "both ways": lambda x, w: recur(x, w, True),
    "annealed": lambda x, w: F.leaky_relu(x, 1 / x.size(1)).abs() ** (1.1 + len(x) / 7),
    "gradient penalty": lambda x, w: torch.autograd.grad(
        (x @ w).softmax(1).square().sum(), x, create_graph=True
    )[0],
}


class Probe(nn.Module):
    """The logarithm fills the padding with NaN."""

    def __init__(self, op):
        super().__init__()
        self.op, self.weight = op, nn.Parameter(torch.randn(WIDTH, WIDTH) / 3)

    def forward(self, data):
        return self.op(data.log() @ self.weight, self.weight)

    def step(self, rows, length):
        output = self(torch.rand(rows, length, WIDTH) + 0.2)
        loss = (output * torch.randn(output.shape)).sin().sum() + self.weight.sum()
        return as_numbers([output, torch.autograd.grad(loss, self.weight)])


def compare(enable, op, *args, sizes=SIZES, tolerance=5e-4, **options):
    """Returns how many functions the later half of the sizes have needed."""
    half, later = len(sizes) // 2, []

    def program(count=lambda action: action()):
        probe, outcomes = Probe(op), []
        outcomes += [probe.step(*size) for size in sizes[:half]]
        later.append(count(lambda: outcomes.extend(probe.step(*x) for x in sizes[half:])))
        return outcomes

    torch.manual_seed(0)
    wanted = program()
    enable(*args, **options)
    torch.manual_seed(0)
    assert_same(program(work_of), wanted, tolerance)
    return later[-1][1]


@pytest.mark.parametrize("name", OPS)
def test_one_function_serves_all_sizes(enable, name):
    assert compare(enable, OPS[name], 2, "fsdp") == 0


@pytest.mark.parametrize(
    "options",
    [
        {"mesh": "tp=2"},
        {"strategy": "ddp", "grad_accum": 2},
        {"recompute": "blocks"},
        {"mesh": "pp=2"},
    ],
    ids=str,
)
def test_padding_combines_with_other_options(enable, options):
    def op(x, w):
        return attend((x @ w).relu() @ w.T, is_causal=True)[:, :, 1:]

    assert compare(enable, op, 2, **options) == 0


CHAINED = [
    lambda x, w: x.softmax(1) * 3,
    lambda x, w: x - x.mean(0),
    lambda x, w: x / x.norm(dim=1, keepdim=True),
    lambda x, w: x[:, 1:],
    lambda x, w: x.flip(1),
    lambda x, w: x.transpose(0, 1),
    lambda x, w: torch.cat([x, x[:, -2:].sin()], 1),
    lambda x, w: x.reshape(x.size(1), len(x), WIDTH),
    lambda x, w: (x.reshape(-1, WIDTH) @ w).view(x.shape),
    lambda x, w: x.flatten(0, 1).cumsum(0).view(x.shape) / 8,
    lambda x, w: x.flatten(0, 1)[None].expand(2, -1, -1),
    lambda x, w: x * w[0] + w[1],
    lambda x, w: F.pad(x, (0, 0, 1, 2), value=0.3),
    lambda x, w: attend(x).transpose(1, 2).flatten(2),
    lambda x, w: F.conv1d(x.transpose(1, 2), w[..., None].expand(-1, -1, 3), padding=1).mT,
]


@pytest.mark.parametrize("seed", range(*map(int, os.environ.get("ACC_CHAINS", "0:8").split(":"))))
def test_random_chains_of_ops(enable, seed):
    chain = random.Random(seed).choices(CHAINED, k=5)

    def op(x, w):
        for link in chain:
            x = link(x, w)
        return x

    compare(enable, op, 2, "fsdp", sizes=[(9, 13), (7, 10), (8, 15), (11, 9)])


def test_dropout_does_not_depend_on_the_padding(enable):
    def op(x, w):
        return attend(F.dropout(x.view(-1, WIDTH), 0.3).view(x.shape), dropout_p=0.4)

    def last_of(sizes):
        enable(2, "fsdp" if len(sizes) > 1 else "ddp")
        torch.manual_seed(0)
        probe = Probe(op)
        return [(torch.manual_seed(1), probe.step(*size))[1] for size in sizes][-1]

    assert_same(last_of(SIZES), last_of(SIZES[-1:]))


def test_an_annealed_dropout_rate_is_an_input(enable):
    enable(2)
    layer, x = nn.Linear(WIDTH, 500), torch.ones(40, WIDTH)

    def check(rate):
        y = F.dropout(kept := layer(x), rate)
        assert (y == 0).float().mean().item() == pytest.approx(rate, abs=0.02)
        assert torch.where(y == 0, 0, y * (1 - rate) - kept).abs().max() < 1e-5

    for rate in (0.1, 0.2):
        check(rate)
    assert work_of(lambda: [check(rate) for rate in (0.3, 0.45, 0.6)])[1] == 0


def test_a_box_that_is_written_may_lie_anywhere(enable):
    def program(count):
        draw, seen = random.Random(0).randint, []
        for _ in range(count):
            y, top, left = layer(x), draw(0, 6), draw(0, 4)
            y[:, top : top + draw(2, 6), left : left + draw(2, 4)] = 0
            seen += [y.detach(), *torch.autograd.grad(y.sin().sum(), layer.weight)]
            seen[-1].sum().item()
        return seen

    layer, x = nn.Linear(WIDTH, WIDTH), torch.randn(4, 12, WIDTH)
    wanted = as_numbers(program(80))
    enable(2, "fsdp")
    assert work_of(lambda: assert_same(as_numbers(program(80)), wanted))[1] <= 8


def test_a_growing_cache_stays_on_the_ranks(enable):
    def program():
        layer, cache, sums = nn.Linear(WIDTH, WIDTH), torch.randn(4, 3, WIDTH), []
        with torch.no_grad():
            for _ in range(70):
                cache = torch.cat([cache, layer(cache.mean(1, keepdim=True)).sin()], 1)
                sums.append(cache.sum().item())
        return torch.tensor(sums), cache

    wanted = seeded_outcome(program)
    enable(2, "fsdp")
    assert_same(seeded_outcome(program), wanted)
    assert SESSION.engine.runner.account.compiled <= 8


def test_a_short_last_batch_is_not_padded(enable, capfd):
    enable(2, explain=True)
    probe = Probe(OPS["shifted"])
    for rows in [8] * 5 + [3]:
        probe.step(rows, 7)
    said = capfd.readouterr().err
    assert "was [8, 7, 8], and is [3, 7, 8]" in said
    assert "for sizes up to" not in said


def test_an_op_that_needs_its_sizes_gets_them_and_is_named(enable, capfd, monkeypatch):
    monkeypatch.setattr("acc.script.execution.account._MANY_FUNCTIONS", 4)
    assert compare(enable, lambda x, w: F.conv1d(x, x[:2, :, :3]), 2) == 3
    assert "the size of its filter varies" in capfd.readouterr().err


@pytest.mark.parametrize("precision", ["no", "bf16"])
def test_a_forward_pass_that_was_read_hands_its_layers_on(enable, capfd, precision):
    class Branching(nn.Module):
        def __init__(self):
            super().__init__()
            self.frozen = nn.Linear(WIDTH, 2048).requires_grad_(False)
            self.first, self.second = nn.Linear(2048, 128), nn.Linear(128, 128)

        def forward(self, x):
            hidden = self.first(self.frozen(x).tanh()).tanh()
            y = self.second(hidden.view(-1, 128)).view(hidden.shape).sin()
            return y.square().mean() if y.sum() < 1e9 else y.mean()

    def program():
        model, gradients = Branching(), []
        for rows, length in SIZES:
            loss = model(torch.randn(rows, length, WIDTH))
            gradients += torch.autograd.grad(
                loss, [model.first.bias, model.second.weight, model.first.weight]
            )
            gradients[-1].sum().item()
        return gradients

    wanted = seeded_outcome(program)
    enable(2, "fsdp", explain=True, mixed_precision=precision)
    assert_same(seeded_outcome(program), wanted, tolerance=1e-4 if precision == "no" else 2e-2)
    products = {int(x) for x in re.findall(r"(\d+) library calls", capfd.readouterr().err)}
    assert products - {0} == {3}  # Each layer's, and then two for weights and one for an input.


def stacked_scores(outputs):
    scores = [x.log_softmax(-1)[0, x.argmax().item()] for x in outputs]
    return -torch.stack(scores).mean()


def summed_returns(outputs):
    choices = [torch.distributions.Categorical(logits=x) for x in outputs]
    return sum(-x.log_prob(x.sample()) * 0.9**time for time, x in enumerate(choices))


def actor_and_critic(outputs):
    errors = [F.smooth_l1_loss(x[0, :1], torch.randn(1)) for x in outputs]
    gains = [x.softmax(-1).max(-1).values * x[0, 0].item() for x in outputs]
    return (
        torch.stack(errors).sum() - torch.cat(gains).sum() + torch.cat(outputs, 1).cumsum(1).mean()
    )


def ends_apart(outputs):
    return torch.stack(outputs).sum() * outputs[0].sum() + outputs[-1].square().sum()


def subtracted(outputs):
    loss = 0
    for x in outputs:
        loss = loss - x.log_softmax(-1)[0, 1] * torch.randn(()) + x.square().mean()
    return loss


def with_roots(outputs):
    """Where the data were zero, the derivative would be infinite."""
    return torch.stack([(x.exp() * torch.rand(3).add(1)).sqrt() for x in outputs]).sum()


def with_a_hook(outputs):
    outputs[2].register_hook(lambda gradient: 5 * gradient)
    return torch.stack([x.sin() for x in outputs]).sum()


@pytest.mark.parametrize(
    "loss_of",
    [
        stacked_scores,
        summed_returns,
        actor_and_critic,
        ends_apart,
        subtracted,
        with_roots,
        with_a_hook,
    ],
)
def test_episodes_of_any_length_share_a_function(enable, loss_of):
    def program(count=lambda action: [action()] * 2):
        policy = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 3))
        optimizer, seen = torch.optim.SGD(policy.parameters(), 0.01, 0.9), []

        def learn(*lengths):
            for length in lengths:
                outputs = [policy(torch.randn(1, 4)) for _ in range(length)]
                (loss := loss_of(outputs)).backward()
                optimizer.step()
                optimizer.zero_grad()
                seen.extend([torch.tensor(loss.item()), outputs[1].detach().clone()])

        learn(5, 9, 12, 7, 11, 10)
        compiled.append(count(lambda: learn(6, 13, 8))[1])
        return seen, list(policy.parameters())

    compiled = []
    wanted = seeded_outcome(program)
    enable(2, "fsdp")
    assert_same(seeded_outcome(lambda: program(work_of)), wanted)
    assert compiled[-1] == 0 or loss_of is with_a_hook


@pytest.mark.parametrize("name", ["attention", "causal attention", "frozen values"])
def test_padded_attention_in_16_bits(enable, name):
    """On a GPU, only these types go to cuDNN."""

    def op(x, w):
        return OPS[name](x.repeat(1, 1, 2), w)

    assert compare(enable, op, 2, "fsdp", mixed_precision="bf16", tolerance=0.1) == 0


def test_a_few_rows_travel_instead_of_the_weights(enable, capfd):
    enable(2, "fsdp", explain=True)
    model = nn.Sequential(
        nn.Embedding(512, 512), nn.Linear(512, 512), nn.Tanh(), nn.Linear(512, 512)
    )
    tokens = torch.randint(512, (4, 1))
    with torch.no_grad():
        got = as_numbers(model(tokens))
        package.disable()
        assert_same(got, as_numbers(model(tokens)))
    said = capfd.readouterr().err
    assert max(map(float, re.findall(r"sending (\S+) KiB", said))) < 32
    assert not re.search(r"sending \S+ MiB", said)
