"""Writes small valid files for the fuzzers to start from: array_seeds.py FOLDER."""

import sys
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

TABLE = np.arange(6).reshape(2, 3)
PLAIN = {
    "floats": TABLE.astype(np.float32),
    "halves": TABLE.astype(np.float16),
    "flags": TABLE > 2,
    "scalar": np.array(7, dtype=np.uint64),
    "empty": np.zeros((0, 2)),
}
NUMPY_ONLY = {"fortran": np.asfortranarray(TABLE), "big-endian": TABLE.astype(">f8")}


def write_seeds(root: Path) -> None:
    for kind in ("npy", "npz", "safetensors"):
        (root / kind).mkdir(parents=True, exist_ok=True)
    for name, array in (PLAIN | NUMPY_ONLY).items():
        np.save(root / "npy" / name, array)
        np.savez(root / "npz" / name, array, TABLE)
        np.savez_compressed(root / "npz" / f"{name}-compressed", array)
    for name, array in PLAIN.items():
        save_file({name: array, "table": TABLE}, root / "safetensors" / name, {"format": "np"})


if __name__ == "__main__":
    write_seeds(Path(sys.argv[1]))
