"""Long attention never stores a square, and the devices can divide its sequence."""

import pytest
import torch
import torch.nn.functional as F
import transformers as hf
from torch import nn
from torch.nn.attention import flex_attention as flex

from harness import attention
from harness.parity import assert_matches_pytorch
from harness.script_sessions import agrees_with_pytorch, stored_shapes, trained
from harness.subjects import Formula, export

LENGTH = 300


def assert_no_square(planned, side=100):
    assert any("attention" in ir or "step.loop" in ir for ir in planned())
    shapes = set().union(*map(stored_shapes, planned()))
    assert not [shape for shape in shapes if sum(size >= side for size in shape) > 1]


def language_model(kind=hf.LlamaForCausalLM, heads=2, **options):
    return kind(kind.config_class(
        vocab_size=50, hidden_size=8 * heads, intermediate_size=24, num_hidden_layers=2, head_dim=8,
        num_attention_heads=heads, num_key_value_heads=1, use_cache=False, initializer_range=0.2,
        **options,
    ))  # fmt: skip


def packed_training(rows, **options):
    def program():
        model = language_model(**options)

        def loss(lengths):
            positions = torch.cat([torch.arange(length) for length in lengths])[None]
            ids = torch.randint(50, positions.shape)
            labels = ids.masked_fill(positions == 0, -100)
            return model(ids, position_ids=positions, labels=labels).loss

        return trained(model, map(loss, rows), lr=0.1)

    return program


@pytest.mark.parametrize(
    ("heads", "options"),
    [
        (2, {"devices": 1}),
        (4, {"mesh": "cp=2", "recompute": "blocks"}),
        (2, {"mesh": "cp=3"}),
    ],
    ids=str,
)
def test_packed_documents(enable, planned, heads, options):
    program = packed_training([[100, 3, 198], [1, 300]], heads=heads)
    agrees_with_pytorch(enable, program, 3e-4, **options)
    assert_no_square(planned)


def test_one_row_of_any_length_occupies_all_devices(enable, planned):
    rows = [[200, 130], [100, 170, 20], [250, 60], [30, 290], [150, 151]]
    agrees_with_pytorch(enable, packed_training(rows), 3e-4, devices=2, strategy="fsdp")
    assert_no_square(planned)
    trainings = [ir for ir in planned() if "attention_gradient" in ir]
    assert len(trainings) <= 3
    assert all("step.all_to_all" in ir for ir in trainings)


@pytest.mark.parametrize("implementation", ["sdpa", "eager"])
def test_a_sliding_window(enable, planned, implementation):
    def program():
        model = language_model(hf.MistralForCausalLM, sliding_window=40)
        model.set_attn_implementation(implementation)
        ids, mask = torch.randint(50, (2, LENGTH)), None
        if implementation == "sdpa":
            mask = torch.arange(LENGTH) >= torch.tensor([[0], [70]])
        return trained(model, [model(ids, mask, labels=ids).loss], lr=0.1)

    agrees_with_pytorch(enable, program, 3e-4, devices=2)
    assert_no_square(planned)


class Attending(nn.Module):
    def __init__(self, attend):
        super().__init__()
        self.qkv, self.slopes, self.attend = nn.Linear(4, 48), nn.Parameter(torch.rand(2)), attend

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4)
        return (self.attend(self, q, k, v).sum(-1) - x[:, None, :, 0]).square().mean()


def attending(attend, length=LENGTH, rows=2):
    def program():
        model = Attending(attend)
        return trained(model, (model(torch.randn(rows, length, 4)) for _ in range(2)), lr=0.05)

    return program


BLOCKS = torch.block_diag(*(torch.ones(size, size, dtype=torch.bool) for size in (120, 1, 179)))


@pytest.mark.parametrize(
    "mask",
    [
        BLOCKS,
        torch.where(BLOCKS.tril(), 0, torch.finfo(torch.float32).min),
        BLOCKS.tril(-1),
        (torch.arange(LENGTH) % 3 > 0).expand(2, 1, LENGTH, LENGTH),
    ],
    ids=["blocks", "as a bias", "queries without keys", "keys alone"],
)
def test_a_mask_that_the_script_writes_out(enable, planned, mask):
    program = attending(lambda m, q, k, v: F.scaled_dot_product_attention(q, k, v, mask))
    agrees_with_pytorch(enable, program, devices=2)
    assert_no_square(planned)


def test_any_other_mask_still_holds(enable):
    mask = torch.rand(LENGTH, LENGTH, generator=torch.Generator().manual_seed(0)) < 0.5
    program = attending(lambda m, q, k, v: F.scaled_dot_product_attention(q, k, v, mask))
    agrees_with_pytorch(enable, program, mesh="cp=3")


DOCUMENTS = torch.stack([torch.arange(LENGTH) // 70, torch.arange(LENGTH) % 3 * 2**40])


@pytest.mark.parametrize(
    "sees",
    [
        lambda b, h, i, j: (i >= j) & (DOCUMENTS[b][i] == DOCUMENTS[b][j]),
        lambda b, h, i, j: (i - j).abs() < 20,
        flex.and_masks(lambda b, h, i, j: i - j <= 64, lambda b, h, i, j: j < i),
    ],
    ids=["documents", "near", "before"],
)
def test_a_block_mask(enable, planned, sees):
    def attend(m, q, k, v):
        mask = flex.create_block_mask(sees, 2, None, LENGTH, LENGTH, device="cpu")
        return flex.flex_attention(q, k, v, block_mask=mask)

    agrees_with_pytorch(enable, attending(attend), devices=2)
    assert_no_square(planned)


@pytest.mark.parametrize("mesh", ["dp=1", "cp=2"])
def test_changed_scores(enable, planned, mesh):
    length = 4200 if mesh == "cp=2" else 2100

    def attend(m, q, k, v):
        def change(score, b, h, i, j):
            return torch.where(i >= j, 3 * score.tanh() - m.slopes[h] * (i - j) / 100, -torch.inf)

        return flex.flex_attention(q, k, v, change)

    agrees_with_pytorch(enable, attending(attend, length, rows=1), mesh=mesh)
    assert_no_square(planned, side=1000)


def test_documents_by_their_lengths(enable, planned):
    from torch.nn.attention import varlen

    starts = torch.tensor([0, 120, 121, LENGTH], dtype=torch.int32)

    def attend(m, q, k, v):
        if type(q) is torch.Tensor:  # PyTorch has it only for GPUs.
            return F.scaled_dot_product_attention(q, k, v, BLOCKS.tril())
        q, k, v = (x[0].transpose(0, 1) for x in (q, k, v))
        mixed = varlen.varlen_attn(q, k, v, starts, starts, 179, 179, is_causal=True)
        return mixed.transpose(0, 1)[None]

    agrees_with_pytorch(enable, attending(attend, rows=1), devices=2)
    assert_no_square(planned)


@pytest.mark.gpu_parity
@pytest.mark.parametrize(
    ("model", "flags"),
    [
        ("llama", {"mesh": "cp=2", "mixed_precision": "bf16"}),
        ("gpt2", {"mesh": "cp=3", "grad_accum": 2}),
        ("bert", {"mesh": "fsdp=2,cp=2"}),
        ("llama", {"mesh": "tp=2,cp=2,pp=2", "grad_accum": 2}),
    ],
    ids=str,
)
def test_model_file(acc, exported, model, flags):
    assert_matches_pytorch(acc, exported(model), **flags)


@pytest.mark.parametrize("heads", [1, 8])
def test_activations_and_work_fall_with_the_devices(acc, tmp_path, heads):
    subject = attention.subject_of(
        tmp_path, attention.causal, 2048, 2, heads=heads, key_heads=heads
    )
    alone, divided = (acc.plan(subject.path, batch_size=2, mesh=x) for x in ("dp=1", "cp=8"))
    assert divided["flops"] < alone["flops"] / (7 if heads == 8 else 3.5)
    assert divided["peak_bytes"] < alone["peak_bytes"] / (4 if heads == 8 else 1)


def test_no_device_holds_a_whole_masked_sequence(acc, tmp_path):
    ids = torch.randint(50, (2, 1024))
    model = Formula(lambda m, x: m.net(x, x > 0, labels=x).loss, net=language_model(heads=16))
    model.net.set_attn_implementation("sdpa")
    ir = acc.run_compiler(export(model, {"a": ids}, tmp_path).path, mesh="cp=4", emit="partition")
    assert "all_to_all" in ir
    assert "x1024x128x" not in ir


def windowed(q, k, v, keep):
    places = torch.arange(q.size(2))
    distance = places[:, None] - places
    mask = (distance >= 0) & (distance < 9) & keep
    return F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)


@pytest.mark.parametrize("flags", [{"devices": 1}, {"mesh": "cp=3"}], ids=str)
def test_limits_on_a_gpu(gpu, tmp_path, flags):
    subject = attention.subject_of(tmp_path, windowed, 260, rows=3)
    assert "within(" in gpu.run_compiler(subject.path, mixed_precision="bf16", emit="simplify")
    assert_matches_pytorch(gpu, subject, batch_size=2, mixed_precision="bf16", **flags)
    assert "decomposed" not in gpu.said


@pytest.mark.parametrize("attend", [attention.causal, windowed])
def test_a_gpu_takes_a_long_gradient_in_tiles(gpu, tmp_path, attend):
    subject = attention.subject_of(tmp_path, attend, 260, rows=3)
    tiles = "partition=tile-attention{score-bytes=32768}"
    assert_matches_pytorch(
        gpu, subject, batch_size=2, devices=1, mixed_precision="bf16", run_pass=tiles
    )


def test_without_a_sequence_cp_divides_the_batch(acc, mlp):
    acc.plan(mlp.path, mesh="cp=2")
    assert "so cp divides the batch" in acc.said
    assert_matches_pytorch(acc, mlp, mesh="cp=2")
