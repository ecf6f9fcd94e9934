"""Without --loss, the loss is the one that the model's head calls for, or acc asks."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from harness.parity import TOLERANCES
from harness.pytorch_files import saved
from harness.subjects import Formula, Subject, export_by_tracing
from harness.tools import INPUT_ERROR, fails

ROWS, CLASSES = 8, 5


def by_hand(scores):
    powers = (scores - scores.max(1, keepdim=True).values).exp()
    return powers / powers.sum(1, keepdim=True)


PROBABILITIES = {
    "softmax": lambda s: s.softmax(1),
    "by hand": by_hand,
    "twice the exponential": lambda s: s.exp() / s.exp().sum(-1)[:, None],
    "reciprocal": lambda s: s.exp() * s.exp().sum(1, keepdim=True).reciprocal(),
    "of log_softmax": lambda s: s.log_softmax(1).exp(),
    "of logsumexp": lambda s: (s - s.logsumexp(1, keepdim=True)).exp(),
    "normalised sigmoids": lambda s: s.sigmoid() / s.sigmoid().sum(1, keepdim=True),
    "with sizes of 1": lambda s: s[..., None, None].softmax(1).flatten(1)[:, None],
    "transposed": lambda s: s.T.softmax(0).T,
    "through float64": lambda s: s.double().softmax(1).float(),
    "clamped": lambda s: s.softmax(1).clamp(1e-7, 1 - 1e-7),
    "ensemble": lambda s: (s.softmax(1) + (2 * s).softmax(1)) / 2,
    "mean of members": lambda s: torch.stack([s, -s], 1).softmax(2).mean(1),
}
LOGITS = {
    "pooled": lambda s: s[..., None, None],
    "one position": lambda s: s[:, None],
    "log_softmax": lambda s: s.log_softmax(1),
    "gated": lambda s: s * s.softmax(1),
    "rectified": F.relu,
}


def classifier(acc, head, outputs=CLASSES):
    torch.manual_seed(0)
    model = Formula(lambda m, x: head(m.layer(x)), layer=nn.Linear(4, outputs))
    return export_by_tracing(model, {"a": torch.randn(ROWS, 4)}, acc.folder, "y")


def assert_first_step(acc, subject, labels, wanted, **flags):
    program = acc.compile(subject.path, batch_size=ROWS, devices=1, **flags)
    summary, [step] = acc.said, acc.launch(program, subject.data | {"labels": labels}).steps
    wanted.backward()
    norm = nn.utils.get_total_norm([x.grad for x in subject.model.parameters()])
    assert step["loss"] == pytest.approx(wanted.item(), rel=TOLERANCES["no"].loss)
    assert step["grad_norm"] == pytest.approx(norm.item(), rel=TOLERANCES["no"].grad_norm)
    return summary


@pytest.mark.parametrize("head", [*PROBABILITIES, *LOGITS])
def test_a_classifier_gets_one_softmax(acc, head):
    subject, labels = (
        classifier(acc, (PROBABILITIES | LOGITS)[head]),
        torch.randint(CLASSES, (ROWS,)),
    )
    output = subject.model(subject.data["a"]).reshape(ROWS, CLASSES)
    loss = F.cross_entropy(output, labels) if head in LOGITS else F.nll_loss(output.log(), labels)
    summary = assert_first_step(acc, subject, labels, loss)
    assert "cross-entropy of 'y' and 'labels', over 5 classes" in summary


def test_labels_may_be_a_column(acc):
    subject, labels = classifier(acc, lambda s: s), torch.randint(CLASSES, (ROWS,))
    loss = F.cross_entropy(subject.model(subject.data["a"]), labels)
    assert_first_step(acc, subject, labels[:, None], loss)


def test_a_convolution_has_its_classes_as_channels(acc):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Conv2d(2, CLASSES, 3, padding=1), nn.Upsample(scale_factor=(2, 1)))
    subject = export_by_tracing(net, {"x": torch.randn(ROWS, 2, 3, CLASSES)}, acc.folder, "y")
    labels = torch.randint(CLASSES, (ROWS, 6, CLASSES))
    assert_first_step(acc, subject, labels, F.cross_entropy(net(subject.data["x"]), labels))


@pytest.mark.parametrize(
    ("head", "outputs", "cause"),
    [(torch.sigmoid, 5, "sigmoid"), (torch.exp, 5, "exponential"), (torch.tanh, 1, "single class")],
)
def test_it_asks_where_cross_entropy_cannot_be_meant(acc, head, outputs, cause):
    with fails(INPUT_ERROR, cause, "--loss bce"):
        acc.compile(classifier(acc, head, outputs).path)


def test_bce_gets_one_sigmoid(acc):
    subject, labels = classifier(acc, torch.sigmoid, 1), torch.rand(ROWS)
    loss = F.binary_cross_entropy(subject.model(subject.data["a"])[:, 0], labels)
    assert "bce of 'y'" in assert_first_step(acc, subject, labels, loss, loss="bce")


def test_the_summary_names_a_loss_of_the_model(acc, mlp):
    acc.plan(mlp.path, mesh="pp=2")
    assert "loss      the output 'loss'" in acc.said


def test_a_language_model_neither_copies_nor_skips(acc):
    torch.manual_seed(0)
    tokens = torch.randint(11, (ROWS, 7))
    ids, following = tokens[:, :-1], tokens[:, 1:]
    net = nn.Sequential(nn.Embedding(11, 4), nn.Linear(4, 11))
    path = export_by_tracing(net, {"ids": ids}, acc.folder, "logits").path
    default, causal = acc.compile(path), acc.compile(path, loss="causal-lm")
    copies = {"ids": ids, "labels": np.where(np.arange(6) < 2, -100, ids)}
    with fails(INPUT_ERROR, "copy its input", "--loss causal-lm"):
        acc.launch(default, copies)
    with fails(INPUT_ERROR, "shift them again"):
        acc.launch(causal, {"ids": ids, "labels": following})
    for program, labels in ((default, following), (acc.compile(path, loss="cross-entropy"), ids)):
        wanted = F.cross_entropy(net(ids).mT, labels).item()
        losses = acc.launch(program, {"ids": ids, "labels": labels}).column("loss")
        assert losses == pytest.approx([wanted], rel=TOLERANCES["no"].loss)


def with_outputs(acc, outputs):
    torch.manual_seed(0)
    model = Formula(
        lambda m, x: outputs(m.body(x), m.head), body=nn.Linear(4, 9), head=nn.Linear(9, CLASSES)
    )
    data = {"a": torch.randn(ROWS, 4)}
    return Subject(model, data, saved(acc, model, data, "export"))


def test_the_output_called_logits_is_chosen(acc):
    subject = with_outputs(acc, lambda h, head: {"features": h, "logits": head(h)})
    labels = torch.randint(CLASSES, (ROWS,))
    wanted = F.cross_entropy(subject.model(subject.data["a"])["logits"], labels)
    assert_first_step(acc, subject, labels, wanted)


@pytest.mark.parametrize(
    "outputs",
    [lambda h, head: (h, head(h)), lambda h, head: {"last_hidden_state": h}],
    ids=["before a layer", "by name"],
)
def test_features_are_not_taken_for_logits(acc, outputs):
    with fails(INPUT_ERROR, "features rather than logits"):
        acc.plan(with_outputs(acc, outputs).path)


def test_a_penalty_is_not_taken_for_the_whole_loss(acc):
    subject = with_outputs(acc, lambda h, head: (head(h), h.square().mean()))
    data = subject.data | {"labels": torch.randint(CLASSES, (ROWS,))}
    with fails(INPUT_ERROR, "'labels', which the loss would ignore"):
        acc.launch(acc.compile(subject.path), data)
    assert acc.launch(acc.compile(subject.path, loss="output:output_1"), data).steps


class Bigrams(nn.Embedding):
    def forward(self, input_ids, attention_mask):
        return super().forward(input_ids) * attention_mask[..., None]


def test_tokens_that_serve_as_labels_skip_the_padding(acc):
    torch.manual_seed(0)
    model, ids = Bigrams(7, 7), torch.randint(7, (ROWS, 6))
    data = {"input_ids": ids, "attention_mask": (torch.arange(6) < ids[:, :1] + 2).long()}
    program = acc.compile(saved(acc, model, data, "export"), loss="causal-lm", batch_size=ROWS)
    labels = ids.masked_fill(data["attention_mask"] == 0, -100)[:, 1:]
    wanted = F.cross_entropy(model(**data)[:, :-1].mT, labels).item()
    assert acc.launch(program, data).column("loss") == pytest.approx(
        [wanted], TOLERANCES["no"].loss
    )
