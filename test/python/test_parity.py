"""Real architectures train as in PyTorch, whatever the strategy."""

import dataclasses

import pytest

from harness.parity import assert_matches_pytorch
from harness.tools import STRATEGIES
from harness.zoo import MODELS

VARIANTS = {
    "accumulating": {"grad_accum": 2},
    "bf16": {"mixed_precision": "bf16"},
    "adamw": {"optimizer": "adamw"},
}
SHARDED = STRATEGIES[1:]


def covering_cases():
    """Any two of model, strategy, rank count and variant meet in some case."""
    for m, model in enumerate(MODELS):
        for s, strategy in enumerate(SHARDED):
            yield model, strategy, 2 + (m + s) % 3, list(VARIANTS)[(m + 2 * s) % 3]


@pytest.mark.gpu_parity
@pytest.mark.parametrize("precision", ["no", "bf16"])
@pytest.mark.parametrize(("strategy", "devices"), [("single", 1), ("fsdp", 2)])
@pytest.mark.parametrize("model", MODELS)
def test_model(acc, exported, model, strategy, devices, precision):
    assert_matches_pytorch(
        acc, exported(model), strategy=strategy, devices=devices, mixed_precision=precision
    )


@pytest.mark.parametrize(("model", "strategy", "devices", "variant"), list(covering_cases()))
def test_strategy(acc, exported, model, strategy, devices, variant):
    assert_matches_pytorch(
        acc, exported(model), strategy=strategy, devices=devices, **VARIANTS[variant]
    )


@pytest.mark.gpu_parity
def test_all_variants_together(acc, exported):
    flags = {name: value for variant in VARIANTS.values() for name, value in variant.items()}
    assert_matches_pytorch(acc, exported("gpt2"), strategy="fsdp", devices=2, **flags)


def test_adam(acc, mlp):
    assert_matches_pytorch(acc, mlp, strategy="zero1", devices=3, optimizer="adam")


def test_micro_batches_need_not_divide(acc, mlp):
    assert_matches_pytorch(acc, mlp, strategy="fsdp", devices=2, batch_size=10, grad_accum=4)


@pytest.mark.gpu_parity
@pytest.mark.parametrize(
    ("model", "precision"), [("gpt2", "no"), ("llama", "no"), ("llama", "bf16")]
)
def test_left_padding(acc, exported, model, precision):
    """A causal query on the padding sees no key at all, and must not spoil the others."""
    subject = exported(model)
    data = {name: column.flip(1) for name, column in subject.data.items()}
    # PyTorch and its exporter differ on what such a query gives, so no label may depend on one.
    data["labels"][:, 1:].masked_fill_(data["attention_mask"][:, :-1] == 0, -100)
    subject = dataclasses.replace(subject, data=data)
    assert_matches_pytorch(acc, subject, strategy="fsdp", devices=2, mixed_precision=precision)
