"""A mixture of experts costs what its chosen experts cost, and drops no token on any mesh."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers as hf
from torch import nn

from harness.parity import assert_matches_pytorch, launch_epoch
from harness.script_sessions import agrees_with_pytorch, stored_shapes, trained
from harness.subjects import Formula, export

SIZES = {
    "vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2,
    "num_key_value_heads": 1, "num_experts_per_tok": 2, "use_cache": False,
    "initializer_range": 0.2,
}  # fmt: skip


def qwen(**options):
    config = hf.Qwen3MoeConfig(**SIZES, moe_intermediate_size=24, num_experts=5, **options)
    return hf.Qwen3MoeForCausalLM(config)


def with_biases():
    config = hf.GptOssConfig(**SIZES, intermediate_size=24, head_dim=8, num_local_experts=5)
    return hf.GptOssForCausalLM(config)


def training(make, lengths=(10, 10, 10), **options):
    def program():
        model = make(**options)
        # In the second step, nearly all tokens choose the same experts.
        batches = (torch.randint(2 if i == 1 else 50, (6, n)) for i, n in enumerate(lengths))
        return trained(model, (model(ids, labels=ids).loss for ids in batches), lr=0.1)

    return program


@pytest.mark.parametrize(
    "options",
    [
        {"devices": 2, "strategy": "fsdp", "grad_accum": 2},
        {"mesh": "ep=2,fsdp=2", "recompute": "blocks"},
        {"mesh": "ep=2,cp=2", "grad_accum": 2},
        {"mesh": "ep=2,pp=2"},
        {"mesh": "ep=2,tp=2"},
    ],
    ids=str,
)
def test_transformers_mixture(enable, planned, options):
    agrees_with_pytorch(enable, training(qwen), 3e-4, **options)
    assert any("step.grouped_matmul" in ir for ir in planned())


def test_experts_with_biases_stay_on_their_devices(enable, planned):
    agrees_with_pytorch(enable, training(with_biases), 3e-4, mesh="ep=3")
    shapes = set().union(*map(stored_shapes, planned()))
    assert (2, 16, 48) in shapes
    assert not shapes & {(5, 16, 48), (6, 16, 48)}


def test_lengths_that_vary_share_a_function(enable, planned):
    agrees_with_pytorch(enable, training(qwen, (11, 9, 7, 10, 5, 8)), 3e-4, mesh="ep=2")
    assert sum("step.grouped_matmul" in ir for ir in planned()) <= 3


@pytest.mark.parametrize("mesh", ["ep=2", "pp=2"])
def test_the_balancing_loss_spans_the_micro_batches(enable, mesh):
    def program():
        model = qwen(output_router_logits=True, router_aux_loss_coef=1.0)
        mask = torch.arange(10) < torch.arange(5, 11)[:, None]
        batches = torch.randint(50, (3, 6, 10))
        return trained(model, (model(ids, mask, labels=ids).loss for ids in batches), lr=0.1)

    agrees_with_pytorch(enable, program, 3e-4, mesh=mesh, grad_accum=3)


def by_index_add(experts, x, weights, chosen):
    x, weights, mixed = x.flatten(0, 1), weights.flatten(0, 1), torch.zeros(48, 8)
    masks = F.one_hot(chosen.flatten(0, 1), len(experts)).permute(2, 1, 0)
    for expert, mask in zip(experts, masks, strict=True):
        slots, rows = torch.where(mask)
        mixed.index_add_(0, rows, expert(x[None, rows].reshape(-1, 8)) * weights[rows, slots, None])
    return mixed.view(-1, 6, 8)


def by_adding_in_place(experts, x, weights, chosen):
    mixed = torch.zeros_like(x)
    for number, expert in enumerate(experts):
        rows, places, slots = torch.where((chosen == number) & (weights > 0.25))
        mixed[rows, places] += weights[rows, places, slots].unsqueeze(1) * expert(x[rows, places])
    return mixed


def by_assignment(experts, x, weights, chosen):
    copies = x.view(-1, 8).repeat_interleave(2, 0)
    results = torch.zeros_like(copies)
    for number, expert in enumerate(experts):
        results[chosen.view(-1) == number] = expert(copies[chosen.view(-1) == number])
    return (results.view(*weights.shape, -1) * weights[..., None]).sum(2)


def by_a_column_of_gates(experts, x, weights, chosen):
    gates = torch.zeros(48, 4).scatter(1, chosen.view(48, 2), weights.view(48, 2))
    mixed = torch.zeros_like(x)
    for number, expert in enumerate(experts):
        mask = (chosen == number).any(-1)
        if mask.any():
            rows = mask.view(-1)
            mixed[mask] += expert(x.view(-1, 8)[rows]) * gates[rows, number].unsqueeze(1)
    return mixed


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(8, 24), nn.Parameter(torch.randn(12, 8) / 4)

    def forward(self, x):
        gate, up = self.up(x).chunk(2, -1)
        return (F.silu(gate) * up) @ self.down


@pytest.mark.parametrize(
    ("mix", "options"),
    [
        (by_index_add, {"devices": 2, "strategy": "fsdp", "grad_accum": 2}),
        (by_adding_in_place, {"mesh": "ep=2"}),
        (by_a_column_of_gates, {"mesh": "ep=2", "grad_accum": 2}),
        (by_assignment, {"devices": 2, "grad_accum": 2}),
    ],
)
def test_a_loop_over_the_experts(enable, planned, mix, options):
    class Mixture(nn.Module):
        def __init__(self):
            super().__init__()
            self.router, self.experts = nn.Linear(8, 4), nn.ModuleList(Gated() for _ in range(4))

        def forward(self, x):
            return x + mix(self.experts, x, *self.router(x).softmax(-1).topk(2))

    def program():
        model = nn.Sequential(nn.Linear(3, 8), Mixture(), Mixture())
        with torch.no_grad():
            model[1].router.bias[2] = -100  # This expert gets no token.
        losses = (model(torch.randn(8, 6, 3)).square().mean() for _ in range(5))
        return trained(model, losses, lr=0.1)

    agrees_with_pytorch(enable, program, **options)
    assert sum("step.grouped_matmul" in ir for ir in planned()) in range(2, 5)
    assert len(planned()) <= 7


def test_a_grouped_product_of_the_scripts_own(enable, planned):
    def program():
        model = Formula(
            lambda m, x, ends: torch._grouped_mm(x, m.weights, ends), weights=torch.randn(3, 8, 4)
        )
        ends = torch.tensor([[5, 5, 12], [0, 11, 12]], dtype=torch.int32)
        return trained(model, (model(torch.randn(12, 8), x).square().mean() for x in ends))

    agrees_with_pytorch(enable, program, mesh="ep=2")
    assert "step.grouped_matmul" in planned()[0]


@pytest.fixture(scope="module")
def looked_up(tmp_path_factory):
    """A model file, in which each token looks its experts' weights up."""

    def loss(m, x):
        weights, chosen = (x @ m.router).softmax(-1).topk(2)
        hidden = F.silu(torch.einsum("btk,btank->btan", x, m.up[chosen]))
        results = torch.einsum("btan,btank->btak", hidden, m.down[chosen])
        return ((weights[..., None] * results).sum(2) - x).square().mean()

    torch.manual_seed(0)
    parts = {"router": (16, 5), "up": (5, 24, 16), "down": (5, 24, 16)}
    model = Formula(loss, **{name: torch.randn(shape) / 4 for name, shape in parts.items()})
    return export(model, {"a": torch.randn(21, 7, 16)}, tmp_path_factory.mktemp("mixture"))


@pytest.mark.gpu_parity
@pytest.mark.parametrize(
    "flags",
    [
        {"mesh": "ep=2", "mixed_precision": "bf16"},
        {"mesh": "dp=2,ep=3", "grad_accum": 2},
        {"mesh": "ep=2", "decompose": "grouped"},
    ],
    ids=str,
)
def test_model_file(acc, looked_up, flags):
    assert_matches_pytorch(acc, looked_up, **flags)


def test_on_a_gpu(gpu, looked_up):
    assert_matches_pytorch(gpu, looked_up, mesh="ep=2", mixed_precision="bf16")
    assert "grouped/bfloat16/rows" not in gpu.said


def test_work_follows_the_chosen_experts(acc, looked_up):
    alone, divided = (acc.plan(looked_up.path, batch_size=64, mesh=x) for x in ("dp=1", "ep=2"))
    needed = 2 * (64 * 7 * 2) * 16 * 24 * 5  # Two products forward, and three back.
    assert needed < alone["flops"] < 1.5 * needed
    assert divided["flops"] < 0.65 * alone["flops"]
    assert divided["state_bytes"] < 0.7 * alone["state_bytes"]


@pytest.mark.parametrize("others", ["fsdp=4", "dp=2,fsdp=2"])
def test_only_the_tokens_along_ep_are_gathered(acc, looked_up, others):
    small = acc.plan(looked_up.path, batch_size=512, mesh="ep=2")
    large = acc.plan(looked_up.path, batch_size=2048, mesh=f"ep=2,{others}")
    assert large["flops"] == pytest.approx(small["flops"], rel=0.02)
    assert large["memory"]["activations"] < 1.2 * small["memory"]["activations"]


def test_a_checkpoint_moves_between_meshes(acc, looked_up):
    def program(mesh):
        return acc.compile(looked_up.path, batch_size=4, optimizer="adamw", mesh=mesh)

    data = {name: np.asarray(column) for name, column in looked_up.data.items()}
    whole = launch_epoch(acc, program("dp=1"), data, "adamw")
    out = acc.folder / "moved"
    launch_epoch(acc, program("ep=3"), data, "adamw", checkpoint_every=3, steps=3, out=out)
    rest = launch_epoch(acc, program("fsdp=2,ep=2"), data, "adamw", out=out)
    assert rest.column("loss") == pytest.approx(whole.column("loss"), rel=1e-4)
