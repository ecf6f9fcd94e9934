"""Scatters and products on a GPU, at the sizes where the simple way fails."""

import pytest
import torch
from torch import nn

from harness.parity import assert_matches_pytorch
from harness.subjects import Formula, export, export_by_tracing
from harness.zoo import Classify


def embedding(folder, ids, size, width=8):
    torch.manual_seed(0)
    model = Formula(
        lambda m, ids, x: (m.table(ids) * x).cos().mean(), table=nn.Embedding(size, width)
    )
    return export_by_tracing(model, {"ids": ids, "x": torch.randn(*ids.shape, width)}, folder)


@pytest.mark.parametrize("size", [2, 3001])
def test_equal_ids_are_not_added_one_after_another(gpu, size):
    ids = torch.ones(32, 128, dtype=torch.long)
    # One warp would take about 40 instructions for each of the 4096.
    gpu.emulate(warp_steps=20_000)
    assert_matches_pytorch(gpu, embedding(gpu.folder, ids, size), batch_size=32, devices=1)


@pytest.mark.parametrize(
    ("size", "flags"),
    [(5, {"mesh": "fsdp=2"}), (251, {"devices": 1, "grad_accum": 2}), (250, {"mesh": "tp=2"})],
    ids=str,
)
def test_skewed_ids(gpu, size, flags):
    ids = (size * torch.rand(13, 83, generator=torch.manual_seed(1)) ** 4).long()
    assert_matches_pytorch(gpu, embedding(gpu.folder, ids, size), **flags)


def test_indices_within_rows_and_in_pairs(gpu):
    def loss(m, ids, x):
        within = (x @ m.rows).gather(1, ids % 47)
        return (within * m.grid[ids % 7, ids % 9].sum(-1)).cos().mean()

    torch.manual_seed(0)
    model = Formula(loss, rows=torch.randn(3, 47), grid=torch.randn(7, 9, 2))
    data = {"ids": (99 * torch.rand(11, 150) ** 3).long(), "x": torch.randn(11, 3)}
    assert_matches_pytorch(gpu, export(model, data, gpu.folder), devices=1)


def test_more_products_than_a_grid_has(gpu):
    rows = 66_000
    torch.manual_seed(0)
    model = Formula(
        lambda m, x: (x @ (x * m.scale).transpose(1, 2)).cos().mean(), scale=torch.randn(2)
    )
    subject = export_by_tracing(model, {"x": torch.randn(rows, 2, 2)}, gpu.folder)
    assert_matches_pytorch(gpu, subject, batch_size=rows, devices=1)
    assert "decomposed" not in gpu.said


@pytest.mark.parametrize("precision", ["bf16", "fp8"])
def test_decomposed_products_in_narrow_types(gpu, precision):
    torch.manual_seed(0)
    net = nn.Sequential(
        nn.Conv2d(2, 4, 3), nn.Flatten(), nn.Linear(36, 32), nn.Tanh(), nn.Linear(32, 5)
    )
    data = {"x": torch.randn(32, 2, 5, 5), "labels": torch.randint(5, (32,))}
    subject = export_by_tracing(Classify(net), data, gpu.folder)
    flags = {"mixed_precision": precision, "decompose": ["matmul", "convolution"], "devices": 1}
    assert gpu.plan(subject.path, **flags)["library_calls"] == 0
    assert_matches_pytorch(gpu, subject, batch_size=32, **flags)
