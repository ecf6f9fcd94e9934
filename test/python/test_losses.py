"""Each choice of --loss is the PyTorch loss of the same name."""

import dataclasses

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from harness.parity import assert_matches_pytorch, launch_epoch
from harness.subjects import Formula, export
from harness.tools import INPUT_ERROR, fails

ROWS, LENGTH, CLASSES = 13, 6, 11
MESH = {"strategy": "fsdp", "devices": 3}


@pytest.fixture(scope="module")
def scorer(tmp_path_factory):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(5, 7), nn.Tanh(), nn.Linear(7, CLASSES))
    return export(model, {"x": torch.randn(ROWS, 5)}, tmp_path_factory.mktemp("scorer"), ["scores"])


@pytest.fixture(scope="module")
def bigram(tmp_path_factory):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(CLASSES, 8), nn.Linear(8, CLASSES))
    data = {"input_ids": torch.randint(CLASSES, (ROWS, LENGTH))}
    return export(model, data, tmp_path_factory.mktemp("bigram"), ["logits"])


def with_labels(subject, labels, criterion):
    (name,) = subject.data
    return dataclasses.replace(
        subject,
        data=subject.data | {"labels": labels},
        loss=lambda model, batch: criterion(model(batch[name]), batch["labels"]),
    )


def classes_with_gaps(*shape):
    torch.manual_seed(1)
    return torch.randint(CLASSES, shape).masked_fill(torch.rand(shape) < 0.3, -100)


def token_loss(logits, labels):
    return F.cross_entropy(logits.flatten(0, 1), labels.flatten())


def next_token_loss(logits, labels):
    return token_loss(logits[:, :-1], labels[:, 1:])


def test_cross_entropy_is_the_default_without_a_scalar_output(acc, scorer):
    subject = with_labels(scorer, classes_with_gaps(ROWS), F.cross_entropy)
    assert_matches_pytorch(acc, subject, **MESH)


def test_cross_entropy_of_each_token(acc, bigram):
    subject = with_labels(bigram, classes_with_gaps(ROWS, LENGTH), token_loss)
    assert_matches_pytorch(acc, subject, loss="cross-entropy", **MESH)


@pytest.mark.parametrize(
    ("loss", "criterion"), [("mse", F.mse_loss), ("bce", F.binary_cross_entropy_with_logits)]
)
def test_elementwise_loss(acc, scorer, loss, criterion):
    torch.manual_seed(1)
    subject = with_labels(scorer, torch.rand(ROWS, CLASSES), criterion)
    assert_matches_pytorch(acc, subject, loss=loss, **MESH)


def test_causal_lm_shifts_the_labels(acc, bigram):
    subject = with_labels(bigram, classes_with_gaps(ROWS, LENGTH), next_token_loss)
    assert_matches_pytorch(acc, subject, loss="causal-lm", **MESH)


def test_causal_lm_takes_its_labels_from_the_input(acc, bigram):
    def loss(model, batch):
        return next_token_loss(model(batch["input_ids"]), batch["input_ids"])

    assert_matches_pytorch(acc, dataclasses.replace(bigram, loss=loss), loss="causal-lm", **MESH)


def test_token_file_is_cut_into_rows(acc, bigram):
    program = acc.compile(bigram.path, loss="causal-lm", batch_size=8, optimizer="sgd", **MESH)
    tokens = acc.folder / "tokens.bin"
    bigram.data["input_ids"].numpy().astype("<u2").tofile(tokens)
    from_file, from_arrays = (launch_epoch(acc, program, data) for data in (tokens, bigram.data))
    assert from_file.column("loss") == from_arrays.column("loss")


def test_named_output_leaves_the_other_head_alone(acc):
    """With weight decay, a parameter that is trained on a zero gradient would still move."""
    torch.manual_seed(0)
    model = Formula(
        lambda m, x: (m.unused(x).mean(), m.used(x).square().mean()),
        used=nn.Linear(5, 3),
        unused=nn.Linear(5, 2),
    )
    subject = export(model, {"x": torch.randn(ROWS, 5)}, acc.folder, ["other", "wanted"])
    subject = dataclasses.replace(subject, loss=lambda model, batch: model(batch["x"])[1])
    run = assert_matches_pytorch(acc, subject, loss="output:wanted", optimizer="adamw", **MESH)
    assert torch.equal(run.weights["unused.weight"], model.unused.weight)


def test_unknown_output_is_refused(acc, scorer):
    with fails(INPUT_ERROR, "absent", "scores"):
        acc.compile(scorer.path, loss="output:absent")


def test_label_smoothing_survives_the_exporter(acc):
    weights = torch.tensor([0.5, 1.0, 2.0, 4.0])

    def loss(model, x, labels):
        return F.cross_entropy(model.net(x), labels, weights, label_smoothing=0.2)

    torch.manual_seed(0)
    labels = torch.tensor([0, 3, -100, 1, 2, 2, -100, 3, 0, 1, 3])
    data = {"x": torch.randn(11, 5), "labels": labels}
    subject = export(Formula(loss, net=nn.Linear(5, 4)), data, acc.folder)
    assert_matches_pytorch(acc, subject, devices=2)
