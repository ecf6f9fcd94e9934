"""Parquet, Arrow, JSON lines and CSV give the run that arrays of the same rows give."""

import gzip
import json
import re
import shutil

import datasets
import numpy as np
import pyarrow as pa
import pytest
import torch
from pyarrow import feather, parquet

from harness import zoo
from harness.graphs import weighted_mean
from harness.subjects import export
from harness.tools import INPUT_ERROR, fails

ROWS = 21


@pytest.fixture(scope="module")
def columns():
    numbers = np.random.default_rng(0)
    x = numbers.standard_normal((ROWS, 20), dtype=np.float32)
    x[:3] = x[:3].round()  # Text then starts with what look like integers.
    return {"x": x, "labels": numbers.integers(zoo.CLASSES, size=ROWS)}


@pytest.fixture(scope="module")
def wanted(new_acc, mlp_program, columns):
    return new_acc().launch(mlp_program, columns, epochs=2).outcome


def table_of(columns):
    lists = {"x": list(columns["x"]), "label": columns["labels"]}
    return pa.table(lists | {"note": [f'ü, "{row}"\n' for row in range(ROWS)]})


def lines_of(columns, separator=","):
    header = [*(f"f{number}" for number in range(20)), "label"]
    rows = ([*map(str, x), str(y)] for x, y in zip(*columns.values(), strict=True))
    return [separator.join(row) for row in (header, *rows)]


def json_lines(columns):
    return [json.dumps(row) for row in table_of(columns).to_pylist()]


def shards(path, columns):
    path.mkdir()
    for number in range(11):  # The eleventh comes last, though not in the alphabet.
        parquet.write_table(
            table_of(columns).slice(2 * number, 2), path / f"train-{number}.parquet"
        )
    parquet.write_table(table_of(columns).slice(0, 1), path / "test-0.parquet")
    (path / "_SUCCESS").touch()


def saved(path, columns):
    data = datasets.Dataset(table_of(columns))
    datasets.DatasetDict(test=data.take(3), train=data).save_to_disk(
        path, num_shards={"train": 3, "test": 1}
    )


def written(make, end="\n", encoding="utf-8"):
    return lambda path, x: path.write_bytes(end.join(make(x)).encode(encoding))


def by_a_german_excel(columns):
    return [*(x.replace(".", ",") for x in lines_of(columns, ";")), ";" * 20, ""]


WRITERS = {
    "a.parquet": lambda path, x: parquet.write_table(table_of(x), path, row_group_size=4),
    "a.arrow": lambda path, x: feather.write_feather(table_of(x), path, chunksize=4),
    "shards": shards,
    "saved": saved,
    "a.jsonl": written(json_lines),
    "MARKED.JSONL": written(lambda x: ["", *json_lines(x), " ", ""], "\r\n\r\n", "utf-8-sig"),
    "a.jsonl.gz": lambda path, x: path.write_bytes(
        gzip.compress("\n".join(json_lines(x)).encode())
    ),
    "a.csv": written(lines_of),
    "spaced.csv": written(lambda x: ["", *lines_of(x, ", "), "  ", ""], "\n\n"),
    "Excel.CSV": written(by_a_german_excel, "\r\n", "utf-8-sig"),
    "a.tsv": written(lambda x: lines_of(x, "\t")),
    "indexed.csv": written(lambda x: [f"{i or ''},{y}" for i, y in enumerate(lines_of(x))]),
    "lists.csv": written(
        lambda x: [
            "x,labels,é",
            *(f'"{a.tolist()}",{b},é' for a, b in zip(*x.values(), strict=True)),
        ],
        encoding="latin-1",
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_the_same_bits(acc, mlp_program, columns, wanted, name):
    WRITERS[name](acc.folder / name, columns)
    run = acc.launch(mlp_program, acc.folder / name, epochs=2)
    assert run.outcome[0] == wanted[0]


def test_a_run_resumes_without_its_cache_and_notices_other_rows(acc, mlp_program, columns, wanted):
    path = acc.folder / "a.csv"
    path.write_text("\n".join(lines_of(columns)))
    part = acc.launch(mlp_program, path, epochs=2, steps=2, checkpoint_every=2)
    shutil.copytree(part.out, acc.folder / "copy")
    shutil.rmtree(acc.folder / "cache")
    assert acc.launch(mlp_program, path, epochs=2, out=part.out).outcome[0] == wanted[0]
    path.write_text("\n".join(lines_of(columns | {"x": -columns["x"]})))
    with fails(INPUT_ERROR, "--data"):
        acc.launch(mlp_program, path, epochs=2, out=acc.folder / "copy")


@pytest.fixture(scope="module")
def of_two(new_acc):
    acc = new_acc()
    return acc.compile(weighted_mean([1, 2], acc.folder), batch_size=2, devices=1)


@pytest.mark.parametrize(
    ("name", "content", "causes"),
    [
        ("a.csv", "a,b\n1,2\n3,\n", ["row 1", "'b'", "no value"]),
        ("a.csv", "a,b\n1,2\n3,four\n", ["row 1", "'four'", "tokenising"]),
        ("a.csv", "a,b\n1,2\n3,4,5\n", ["a.csv", "3,4,5"]),
        ("a.csv", "1.5,2\n3,4\n", ["must name the columns"]),
        ("a.csv", "a,b;c\n1,2;3\n", ["','", "';'"]),
        ("a.csv", "a,a\n1,2\n", ["2 columns called 'a'"]),
        ("a.csv", "id,a,b\n0,1,2\n", ["columns id, a, b", "[rows, 2]"]),
        ("a.csv", 'x\n"[1 ... 2]"\n', ["cut short"]),
        ("a.csv", "a,b\n1,2\n".encode("utf-16"), ["UTF-16"]),
        ("a.csv", "\n", ["empty"]),
        ("a.json", '[\n{"x": [1, 2]}\n]', ["on a line of its own"]),
        ("a.jsonl", '{"x": [1, 2]}\n{"x": [1, null]}', ["row 1", "missing value"]),
        ("a.jsonl", '{"x": [1, 2]}\n{"x": [1]}', ["1 to 2", "attention_mask"]),
        ("a.jsonl", '{"text": "Hello"}', ["'Hello'", "tokenizer("]),
        ("a.txt", "Hello", ["tokenizer("]),
        ("a.parquet", "PAR1 and no more", ["a.parquet"]),
        ("a.arrow", "ARROW1 and no more", ["a.arrow"]),
    ],
)
def test_a_bad_file_names_its_cause(acc, of_two, name, content, causes):
    (acc.folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    with fails(INPUT_ERROR, *causes):
        acc.launch(of_two, acc.folder / name)


DOCUMENTS = [
    list(range(3 + row, 3 + row + size)) for row, size in enumerate([5, 2, 14, 9, 1, 7] * 3)
]


@pytest.fixture
def documents(acc):
    parquet.write_table(pa.table({"input_ids": DOCUMENTS}), acc.folder / "tokens.parquet")
    return acc.folder / "tokens.parquet"


def test_rows_are_padded_with_a_mask_and_ignored_labels(acc, exported, documents):
    length = zoo.LENGTH
    ids = np.array([x + [0] * (length - len(x)) for x in DOCUMENTS])
    padded = {"input_ids": ids, "attention_mask": ids > 0, "labels": np.where(ids > 0, ids, -100)}
    program = acc.compile(exported("gpt2").path, batch_size=4, devices=2, optimizer="sgd")
    got, wanted = (
        acc.launch(program, x, no_shuffle=True).column("loss") for x in (documents, padded)
    )
    assert got == pytest.approx(wanted, rel=1e-5)


class Positioned(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.places = torch.nn.Embedding(50, 50), torch.nn.Embedding(16, 50)

    def forward(self, input_ids, position_ids):
        return self.tokens(input_ids) + self.places(position_ids)


def test_packed_rows_count_from_each_document(acc, documents):
    ids, places = np.concatenate(DOCUMENTS), np.concatenate([range(len(x)) for x in DOCUMENTS])
    spare = -len(ids) % 16
    ids, places = (np.pad(x, (0, spare)).reshape(-1, 16) for x in (ids, places))
    places = np.minimum(places, np.arange(16))
    packed = {"input_ids": ids, "position_ids": places, "labels": np.where(places > 0, ids, -100)}
    example = {name: torch.from_numpy(packed[name]) for name in ("input_ids", "position_ids")}
    model = export(Positioned(), example, acc.folder, outputs=["logits"]).path
    program = acc.compile(model, loss="causal-lm", batch_size=4, devices=2)
    assert (
        acc.launch(program, documents, pack=True).outcome[0]
        == acc.launch(program, packed).outcome[0]
    )


@pytest.mark.parametrize(
    "plan", [{"strategy": "fsdp", "mixed_precision": "bf16"}, {"strategy": "pp"}]
)
def test_short_batches_get_shorter_programs(acc, plan):
    lengths = [3, 9, 16, 5] * 2 + [20, 31, 2, 7] + [4, 6, 8, 1] * 2 + [60, 1, 2, 3]
    rows = [[1 + place % 40 for place in range(length)] for length in lengths]
    parquet.write_table(pa.table({"input_ids": rows}), table := acc.folder / "tokens.parquet")
    ids = np.array([x + [0] * (60 - len(x)) for x in rows])
    padded = {"input_ids": ids, "labels": np.where(ids > 0, ids, -100)}
    torch.manual_seed(0)
    layers = torch.nn.Embedding(50, 32), torch.nn.Linear(32, 32), torch.nn.Linear(32, 50)
    torch.onnx.export(
        torch.nn.Sequential(*layers), torch.from_numpy(ids[:4]), acc.folder / "model.onnx",
        input_names=["input_ids"], dynamic_shapes=({0: "batch", 1: "length"},), optimize=False,
    )  # fmt: skip
    program = acc.compile(
        acc.folder / "model.onnx", loss="causal-lm", batch_size=4, devices=2, **plan
    )
    flags = {"no_shuffle": True, "epochs": 2}
    run = acc.launch(program, table, **flags)
    assert re.findall(r"Specialising for .*length=(\d+)", acc.said) == ["60", "32", "16"]
    wanted = acc.launch(program, padded, **flags).column("loss")
    assert run.column("loss") == pytest.approx(wanted, rel=1e-5)
    part = acc.launch(program, table, steps=4, checkpoint_every=4, **flags)
    assert acc.launch(program, table, out=part.out, **flags).outcome[0] == run.outcome[0]


class Bigram(torch.nn.Module):
    """With labels it has its own loss, which shifts them or not."""

    def __init__(self, shifts=True):
        super().__init__()
        torch.manual_seed(0)
        self.table, self.shifts = torch.nn.Embedding(50, 50), shifts

    def forward(self, input_ids, labels=None):
        scores = self.table(input_ids)
        if labels is None:
            return scores
        if self.shifts:
            scores, labels = scores[:, :-1], labels[:, 1:]
        return torch.nn.functional.cross_entropy(scores.flatten(0, 1), labels.flatten())


def compile_bigram(acc, *names, shifts=True, **flags):
    example = {name: torch.ones(2, 16, dtype=torch.int64) for name in ("input_ids", *names)}
    model = export(Bigram(shifts), example, acc.folder, outputs=["loss" if names else "logits"])
    return acc.compile(model.path, batch_size=len(DOCUMENTS), devices=1, **flags)


def save(acc, **columns):
    parquet.write_table(pa.table(columns), path := acc.new_path("rows", ".parquet"))
    return path


@pytest.mark.parametrize("mask", ["attention_mask", "completion_mask"])
def test_a_mask_that_is_no_input_still_keeps_tokens_out_of_the_loss(acc, mask):
    ids = np.array([x + [0] * (16 - len(x)) for x in DOCUMENTS])
    wanted = Bigram()(torch.from_numpy(ids), torch.from_numpy(np.where(ids > 0, ids, -100))).item()
    program = compile_bigram(acc, loss="causal-lm")
    columns = {"input_ids": list(ids), mask: list(ids > 0)}
    for data in (columns, save(acc, **columns, label=[1] * len(ids))):
        assert acc.launch(program, data).column("loss") == pytest.approx([wanted])
    if mask == "attention_mask":
        with fails(INPUT_ERROR, "without padding"):
            acc.launch(program, save(acc, **columns), pack=True)


def test_labels_are_shifted_exactly_once(acc):
    shifted = save(acc, input_ids=DOCUMENTS, labels=[[x + 1 for x in row] for row in DOCUMENTS])
    with fails(INPUT_ERROR, "shift them again"):
        acc.launch(compile_bigram(acc, loss="causal-lm"), shifted)
    tokens = np.arange(48).reshape(3, 16)
    with fails(INPUT_ERROR, "shift them again"):
        acc.launch(
            program := compile_bigram(acc, "labels"), {"input_ids": tokens, "labels": tokens + 1}
        )
    wanted = Bigram()(*[torch.from_numpy(tokens)] * 2).item()
    assert acc.launch(program, {"input_ids": tokens}).column("loss") == pytest.approx([wanted])

    tokens.astype(np.uint32).tofile(acc.folder / "wide.bin")
    with fails(INPUT_ERROR, "uint32"):
        acc.launch(program, acc.folder / "wide.bin")
    tokens.astype(np.uint16).tofile(acc.folder / "tokens.bin")
    with fails(INPUT_ERROR, "does not shift"):
        acc.launch(compile_bigram(acc, "labels", shifts=False), acc.folder / "tokens.bin")


def test_features_go_by_name(acc, of_two):
    (acc.folder / "train.csv").write_text("a,b\n1,2\n3,4\n")
    (acc.folder / "test.csv").write_text("b,id,a\n2,7,1\n4,8,3\n")
    run = acc.launch(of_two, "train.csv", eval_data="test.csv", lr=0)
    assert "2 rows of test.csv, with a, b as 'x'" in acc.said
    assert run.steps[0]["loss"] == run.steps[1]["eval_loss"] == 8
    assert acc.launch(of_two, "test.csv", column="x=a,b").column("loss") == [8]
    assert acc.launch(of_two, {"u": [[1, 2], [3, 4]], "v": [0, 0]}, column="x=u").column(
        "loss"
    ) == [8]
    with fails(INPUT_ERROR, "inputs are x"):
        acc.launch(of_two, "test.csv", column="y=a")


@pytest.mark.parametrize(
    "name", ["{}set.csv", "{}Data.csv", "default/{}/0000.csv", "{}/part=1/0.csv"]
)
def test_a_folder_keeps_its_splits_apart(acc, of_two, name):
    def write(split, row):
        (path := acc.folder / "rows" / name.format(split)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"a,b\n{row}\n")

    write("train", "1,2")
    with fails(INPUT_ERROR, "only the split train"):
        acc.launch(of_two, "rows", eval_data="rows")
    write("test", "3,4")
    training, evaluation = acc.launch(of_two, "rows", eval_data="rows", lr=0).steps
    assert (training["loss"], evaluation["eval_loss"]) == (5, 11)


def test_without_a_compiler_rows_are_padded_to_the_compiled_length(acc, exported, documents):
    program = acc.compile(exported("gpt2").path, batch_size=4, devices=1, optimizer="sgd")
    wanted = acc.launch(program, documents, no_shuffle=True).column("loss")
    acc.environment |= {"ACC_COMPILE": "absent", "ACC_CACHE_DIR": "other"}
    assert acc.launch(program, documents, no_shuffle=True).column("loss") == pytest.approx(
        wanted, rel=1e-5
    )
