#!/usr/bin/env python3
"""Export the pretrained DistilGPT-2 to model.onnx, and tokenise a text into tokens.bin."""

import argparse
import warnings
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import torch
import transformers as hf

NAME = "distilbert/distilgpt2"
LENGTH = 128


def load_pretrained(name: str) -> Any:
    """Without dropout, so that a run can be compared with PyTorch's step by step."""
    return hf.AutoModelForCausalLM.from_pretrained(
        name, use_cache=False, attn_pdrop=0.0, embd_pdrop=0.0, resid_pdrop=0.0
    ).train()


def export(name: str, path: Path) -> None:
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            load_pretrained(name),
            (torch.zeros(2, LENGTH, dtype=torch.int64),),
            path,
            input_names=["input_ids"],
            output_names=["logits"],
            dynamic_shapes=({0: "batch"},),
            optimize=False,  # The optimizer renames weights, and folds some into constants.
            verbose=False,
        )


def tokenise(name: str, text: str, path: Path) -> None:
    ids = hf.AutoTokenizer.from_pretrained(name)(text, verbose=False).input_ids
    np.array(ids, dtype="<u2").tofile(path)
    print(f"{path}: {len(ids)} tokens")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--text", type=Path, help="by default, Python's language reference")
    parser.add_argument("--model", default=NAME, help="another GPT-2, by name or folder")
    args = parser.parse_args()

    text = args.text.read_text() if args.text else "\n".join(topics.values())
    args.folder.mkdir(parents=True, exist_ok=True)
    tokenise(args.model, text, args.folder / "tokens.bin")
    export(args.model, args.folder / "model.onnx")


if __name__ == "__main__":
    main()
