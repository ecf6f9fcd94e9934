"""eval_loss is the loss of the whole set as one batch, in evaluation mode, on any mesh."""

import copy

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from harness import zoo
from harness.graphs import weighted_mean
from harness.parity import TOLERANCES
from harness.subjects import Formula, export, export_by_tracing
from harness.tools import INPUT_ERROR, fails


def evaluations(run):
    return {line["step"]: line["eval_loss"] for line in run.steps if "eval_loss" in line}


def loss_in_pytorch(model, weights, data):
    model = copy.deepcopy(model).eval()
    model.load_state_dict(weights)
    with torch.no_grad():
        return pytest.approx(model(*data.values()).item(), rel=TOLERANCES["no"].loss)


@pytest.fixture(scope="module")
def normalised(tmp_path_factory):
    """A model that both dropout and BatchNorm make differ between its two modes."""
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(6, 9), nn.BatchNorm1d(9), nn.Dropout(0.5), nn.Linear(9, 4))
    data = {"x": torch.randn(zoo.ROWS, 6) + 2, "labels": torch.randint(4, (zoo.ROWS,))}
    return export_by_tracing(zoo.Classify(net), data, tmp_path_factory.mktemp("normalised"))


@pytest.mark.parametrize(("devices", "batch_size"), [(4, 4), (3, 7), (2, 16)])
def test_padding_is_not_counted(acc, devices, batch_size):
    program = acc.compile(weighted_mean([1], acc.folder), devices=devices, batch_size=batch_size)
    path = acc.save({"x": np.arange(1.0, 11).reshape(-1, 1)})
    run = acc.launch(program, path, epochs=0, eval_data=path)
    assert run.steps == [{"step": 0, "eval_loss": pytest.approx(5.5, rel=1e-6)}]
    assert [file.name for file in run.out.iterdir()] == ["metrics.jsonl"]


def test_dropout_is_off_and_statistics_are_the_running_ones(acc, normalised):
    program = acc.compile(normalised.path, strategy="fsdp", devices=3, batch_size=8)
    run = acc.launch(program, normalised.data, eval_data=acc.save(normalised.data))
    assert evaluations(run) == {4: loss_in_pytorch(normalised.model, run.weights, normalised.data)}


def test_dropout_is_off_in_a_model_in_accs_ir(acc, tmp_path):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(6, 9), nn.Dropout(0.5), nn.Linear(9, 4))
    data = {"x": torch.randn(8, 6), "labels": torch.randint(4, (8,))}
    subject, source = export(zoo.Classify(net), data, tmp_path), tmp_path / "model.mlir"
    source.write_text(acc.run_compiler(subject.path, emit="import", batch_size=8))
    assert "step.dropout" in source.read_text()
    weights = tmp_path / "weights.safetensors"
    save_file(subject.model.state_dict(), weights)
    run = acc.launch(acc.compile(source), data, weights=weights, eval_data=acc.save(data))
    assert evaluations(run) == {1: loss_in_pytorch(subject.model, run.weights, data)}


def test_evaluating_leaves_training_as_it_was(acc, normalised):
    program = acc.compile(normalised.path, strategy="zero1", devices=2, batch_size=8)
    path = acc.save(normalised.data)
    plain = acc.launch(program, path, steps=7)
    watched = acc.launch(program, path, steps=7, eval_data=path, eval_every=3)
    stopped = acc.launch(program, path, steps=6, eval_data=path)

    assert list(evaluations(watched)) == [3, 6, 7]
    assert evaluations(watched)[6] == evaluations(stopped)[6]
    assert [line["loss"] for line in watched.steps if "loss" in line] == plain.column("loss")
    torch.testing.assert_close(watched.weights, plain.weights, rtol=0, atol=0)


def test_tokens_are_weighted_alike_at_another_length(acc):
    def token_loss(m, ids, labels):
        return nn.functional.cross_entropy(m.net(ids).flatten(0, 1), labels.flatten())

    def text(length):
        data = zoo.padded_text(length)
        return {"input_ids": data["input_ids"], "labels": data["labels"]}

    torch.manual_seed(0)
    net = nn.Sequential(nn.Embedding(zoo.VOCABULARY, 8), nn.Linear(8, zoo.VOCABULARY))
    model, shorter = Formula(token_loss, net=net), text(19)
    subject = export(model, text(32), acc.folder, dims={0: "batch", 1: "length"})
    flags = {"strategy": "fsdp", "devices": 3, "batch_size": 8, "grad_accum": 2}
    program = acc.compile(subject.path, dim="length=32", **flags)
    run = acc.launch(program, subject.data, steps=2, eval_data=acc.save(shorter))
    assert evaluations(run) == {2: loss_in_pytorch(subject.model, run.weights, shorter)}


def test_bad_evaluation_data_is_found_before_training(acc, mlp, mlp_program):
    out = acc.new_path("out")
    path = acc.save(mlp.data | {"labels": torch.full((zoo.ROWS,), 77)})
    with fails(INPUT_ERROR, path.name, "'labels'", 77):
        acc.launch(mlp_program, mlp.data, out=out, eval_data=path)
    assert not out.exists()
