"""Writes a small BERT as classifier.onnx, and tokenised lines of code as Parquet files in lines/.

The task is to tell a line of Python's standard library that is a comment from one that is code,
without the comment's sign. A token is a byte.
"""

import random
import sysconfig
from pathlib import Path

import torch
import transformers as hf
from pyarrow import Table, parquet

LONGEST = 48


class Classifier(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 2}
        config = hf.BertConfig(vocab_size=256, num_hidden_layers=2, **sizes)
        self.bert = hf.BertForSequenceClassification(config)

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.bert(input_ids, attention_mask).logits
        return logits


def write_data(folder: Path) -> None:
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    lines = [
        x.strip() for path in files for x in path.read_bytes().splitlines() if len(x.strip()) > 8
    ]
    comments, code = [x for x in lines if x.startswith(b"#")], [x for x in lines if b" = " in x]
    chosen = random.Random(0).sample(comments, 3000) + random.Random(0).sample(code, 3000)
    random.Random(0).shuffle(chosen)
    rows = [
        {"input_ids": [1, *x.lstrip(b"# ")][:LONGEST], "label": int(x.startswith(b"#"))}
        for x in chosen
    ]
    folder.mkdir(exist_ok=True)
    for split, part in {"train": rows[:5000], "validation": rows[5000:]}.items():
        parquet.write_table(Table.from_pylist(part), folder / f"{split}.parquet")


def main() -> None:
    write_data(Path("lines"))
    torch.manual_seed(0)
    ids = torch.randint(256, (2, LONGEST))
    sizes = {0: "batch", 1: "length"}
    # With optimize=False, the file keeps the parameters' names and the dropout.
    torch.onnx.export(
        Classifier(), (ids, torch.ones_like(ids)), "classifier.onnx", output_names=["logits"],
        dynamic_shapes=(sizes, sizes), optimize=False, verbose=False,
    )  # fmt: skip


if __name__ == "__main__":
    main()
