"""Networks of convolutions train as they do in PyTorch, whatever order their tensors lie in."""

import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from harness.parity import assert_matches_pytorch
from harness.subjects import Formula, export_by_tracing
from harness.tools import BIN

ROWS = 11
WIDTH = 8


def convolution(inputs=WIDTH, size=3, **options):
    return nn.Conv2d(inputs, WIDTH, size, padding=size // 2, **options)


def residual():
    body = nn.Sequential(convolution(bias=False), nn.BatchNorm2d(WIDTH))
    return Formula(lambda m, x: F.silu(m.body(x) + x), body=body)


def down_and_up():
    def forward(m, x):
        coarse = m.down(F.avg_pool2d(x, 2))
        larger = [F.interpolate(coarse, scale_factor=2.0, mode=mode) for mode in modes]
        return m.join(torch.cat([x, m.up(coarse), *larger], 1))

    modes = ("nearest", "bilinear")
    up = nn.ConvTranspose2d(WIDTH, 3, 2, 2)
    return Formula(forward, down=convolution(), up=up, join=convolution(3 * WIDTH + 3, 1))


def squeeze_and_excite():
    def forward(m, x):
        return x * m.gate(x.mean((2, 3), keepdim=True)).sigmoid() + x.amax(1, keepdim=True)

    return Formula(forward, gate=convolution(size=1))


def linear_on_pixels():
    def forward(m, x):
        return x + m.mix(m.depthwise(x).permute(0, 2, 3, 1)).permute(0, 3, 1, 2)

    mix = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH))
    return Formula(forward, depthwise=convolution(groups=WIDTH), mix=mix)


def group_norm():
    return nn.Sequential(nn.GroupNorm(2, WIDTH), convolution(groups=2), nn.InstanceNorm2d(WIDTH))


def shuffles():
    def forward(m, x):
        x = x.view(-1, 2, WIDTH // 2, 6, 4).transpose(1, 2).reshape(-1, WIDTH, 6, 4)
        return F.pixel_shuffle(m.widen(x[:, 2:, ::2, 1:3]), 2)

    return Formula(forward, widen=nn.Conv2d(WIDTH - 2, 4 * WIDTH, 1))


def crooked_reshapes():
    def forward(m, x):
        tilted = x.reshape(-1, 3, 16, 4).sin().reshape(x.shape)
        return m.last(F.pad(tilted + x.flatten(2).softmax(2).view_as(x), (1, 1, 1, 1), "reflect"))

    return Formula(forward, last=nn.Conv2d(WIDTH, WIDTH, 3))


def wide_pools():
    return nn.Sequential(nn.MaxPool2d(5, 1, 2), nn.AvgPool2d(5, 1, 2), convolution())


BLOCKS = [
    residual,
    down_and_up,
    squeeze_and_excite,
    linear_on_pixels,
    group_norm,
    shuffles,
    crooked_reshapes,
    wide_pools,
]


def network(blocks, folder):
    def loss(m, x):
        return 2 + (m.net(x).flatten(2).transpose(1, 2) @ m.head).cos().mean()

    torch.manual_seed(0)
    net = nn.Sequential(convolution(3, stride=2), *(block() for block in blocks))
    model = Formula(loss, net=net, head=torch.randn(WIDTH, 2))
    return export_by_tracing(model, {"x": torch.randn(ROWS, 3, 12, 8)}, folder)


@pytest.mark.parametrize(
    ("seed", "flags"),
    [
        (0, {"devices": 1}),
        (1, {"devices": 3, "strategy": "fsdp"}),
        (2, {"devices": 2, "strategy": "zero2", "mixed_precision": "bf16"}),
    ],
    ids=str,
)
def test_blocks_in_any_order(acc, tmp_path, seed, flags):
    blocks = random.Random(seed).sample(BLOCKS, len(BLOCKS))
    assert_matches_pytorch(acc, network(blocks, tmp_path), **flags)


@pytest.mark.parametrize("devices", [1, 3])
def test_batch_norm_far_from_zero(acc, tmp_path, devices):
    """In fp32, the mean of the squares less the square of the mean would have no digit right."""
    torch.manual_seed(0)
    x = 4096 + torch.randn(ROWS, WIDTH, 4, 4)
    norm = nn.BatchNorm2d(WIDTH, momentum=1.0)
    model = Formula(lambda m, x: m.norm(x).cos().mean(), norm=norm)
    subject = export_by_tracing(model, {"x": x}, tmp_path)

    program = acc.compile(subject.path, batch_size=8, devices=devices)
    weights = acc.launch(program, subject.data, no_shuffle=True).weights
    variance, mean = torch.var_mean(x[8:].double(), (0, 2, 3))
    torch.testing.assert_close(weights["norm.running_mean"], mean.float(), rtol=3e-7, atol=0)
    torch.testing.assert_close(weights["norm.running_var"], variance.float(), rtol=1e-5, atol=0)


PENALTY = """
import torch
from torch import nn
torch.manual_seed(0)
critic = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Tanh(), nn.MaxPool2d(3, 2, 1))
nn.init.normal_(critic[1].weight)
x = torch.randn(6, 3, 8, 8, requires_grad=True)
(slope,) = torch.autograd.grad(critic(x).square().sum(), x, create_graph=True)
slope.square().sum().backward()
print(*critic[0].weight.grad.flatten().tolist(), *critic[1].weight.grad.tolist())
"""


def test_second_derivative_of_batch_norm_and_pooling(acc, capsys):
    exec(PENALTY, {})
    wanted = [float(word) for word in capsys.readouterr().out.split()]
    script = acc.folder / "penalty.py"
    script.write_text(PENALTY)
    launcher = [BIN / "acc-launch", "-n", 2, "--share-gpu", "--target", acc.target]
    got = [float(word) for word in acc.run(*launcher, script).split()]
    assert got == pytest.approx(wanted, rel=1e-3, abs=1e-3)
