#!/usr/bin/env python3
"""Measure a run's start-up and memory on each format of table, and on ten times the rows."""

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from pyarrow import FixedSizeListArray, Table, csv, feather, parquet

from toolchain import BIN

WIDTH, ROWS = 64, 200_000


def write(path: Path, rows: int) -> None:
    numbers = np.random.default_rng(0)
    x, labels = numbers.random((rows, WIDTH), np.float32).round(3), numbers.integers(2, size=rows)
    if path.suffix == ".jsonl":
        lines = [
            json.dumps({"input": row.tolist(), "label": 0})
            for row in x[:1000].astype(float).round(3)
        ]
        path.write_text("\n".join(lines * (rows // 1000)))
    elif path.suffix == ".csv":
        csv.write_csv(
            Table.from_arrays([*x.T, labels], [*(f"x{i}" for i in range(WIDTH)), "label"]), path
        )
    else:
        table = Table.from_pydict(
            {"input": FixedSizeListArray.from_arrays(x.ravel(), WIDTH), "label": labels}
        )
        (parquet.write_table if path.suffix == ".parquet" else feather.write_feather)(table, path)


def measure(folder: Path, *flags: str) -> tuple[float, int]:
    """Seconds, and the MiB of the largest process."""
    start = time.perf_counter()
    command = ["/usr/bin/time", "-f%M", f"{BIN}/acc-launch", "./model", "--no-save", *flags]
    environment = os.environ | {"ACC_CACHE_DIR": str(folder / "cache")}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, check=True)
    return round(time.perf_counter() - start, 2), int(done.stderr.split()[-1]) // 1024


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        exported = torch.export.export(torch.nn.Linear(WIDTH, 2), (torch.zeros(256, WIDTH),))
        torch.export.save(exported, folder / "model.pt2")
        subprocess.run(
            [BIN / "acc-compile", "model.pt2", "--target=cpu", "--devices=1"],
            cwd=folder,
            check=True,
        )
        for suffix in (".parquet", ".arrow", ".jsonl", ".csv"):
            for rows in (ROWS, 10 * ROWS):
                write(path := folder / f"rows{suffix}", rows)
                first, reading = measure(folder, "--data", path.name, "--steps=1")
                again, _ = measure(folder, "--data", path.name, "--steps=1")
                _, training = measure(folder, "--data", path.name, "--steps=500")
                row = {
                    "format": suffix,
                    "rows": rows,
                    "first_start_s": first,
                    "later_start_s": again,
                }
                print(
                    json.dumps(row | {"reading_mib": reading, "training_mib": training}), flush=True
                )


if __name__ == "__main__":
    main()
