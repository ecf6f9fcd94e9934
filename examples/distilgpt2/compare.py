#!/usr/bin/env python3
"""Repeat acc's run in PyTorch on one device, and load acc's weights back into Transformers."""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file

from prepare import LENGTH, NAME, load_pretrained

TOLERANCE = 1e-3


def read_batches(path: Path, rows: int) -> Iterator[torch.Tensor]:
    """As acc cuts a token file: into whole rows that do not overlap."""
    tokens = torch.from_numpy(np.fromfile(path, dtype="<u2").astype(np.int64))
    yield from tokens.unfold(0, LENGTH, LENGTH).split(rows)


def train_step(model: Any, optimizer: torch.optim.Optimizer, batch: torch.Tensor) -> float:
    loss = model(batch, labels=batch).loss
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
    return float(loss.item())


@torch.no_grad()
def evaluate(model: Any, batch: torch.Tensor) -> float:
    return float(model(batch, labels=batch).loss)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--batch-size", type=int, required=True)
    parser.add_argument("--lr", type=float, required=True)
    parser.add_argument("--model", default=NAME)
    args = parser.parse_args()

    run = args.folder / "run"
    batches = read_batches(args.folder / "tokens.bin", args.batch_size)
    reference = load_pretrained(args.model)
    optimizer = torch.optim.AdamW(reference.parameters(), lr=args.lr)
    differences = []
    print("step       acc   PyTorch")
    for step in map(json.loads, (run / "metrics.jsonl").read_text().splitlines()):
        wanted = train_step(reference, optimizer, next(batches))
        differences.append(abs(step["loss"] - wanted))
        print(f"{step['step']:4} {step['loss']:9.5f} {wanted:9.5f}", flush=True)

    unseen = next(batches)
    model = load_pretrained(args.model)
    before = evaluate(model, unseen)
    model.load_state_dict(load_file(run / "model.safetensors"))
    after, wanted = evaluate(model, unseen), evaluate(reference, unseen)
    differences.append(abs(after - wanted))
    print(f"unseen text: {before:.5f} before, {after:.5f} with acc's weights, {wanted:.5f} PyTorch")

    largest = np.max(differences)  # Unlike max(), it lets a NaN through.
    print(f"largest difference: {largest:.1e}")
    sys.exit(not largest <= TOLERANCE)


if __name__ == "__main__":
    main()
