#!/usr/bin/env python3
"""Train a Llama in bf16 and in fp8, and compare the step times and the loss curves.

The text is this project's documentation, a token for each byte. On the CPU the model is small and
fp8 is emulated, so only the curves count there.
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
import transformers as hf

import toolchain
import workloads
from toolchain import COMPILE, LAUNCH, REHEARSING
from workloads import WORKLOADS, Workload

STEPS, WINDOW = 40 if REHEARSING else 200, 20
SMALL = hf.LlamaConfig(
    vocab_size=256,
    hidden_size=128,
    intermediate_size=384,
    num_hidden_layers=4,
    num_attention_heads=4,
)
MODELS = {
    "cuda": WORKLOADS["llama-1b"],
    "cpu": Workload(lambda: workloads.causal_lm(SMALL, 8, 128), "cpu"),
}


def train(target: str, precision: str, rows: int, folder: Path) -> tuple[float, list[float]]:
    """The median step in milliseconds, and the mean loss of each window of steps."""
    toolchain.run(
        COMPILE, folder / "model.onnx", "-o", folder / "train", "--target", target, "--devices", 1,
        "--batch-size", rows, "--mixed-precision", precision,
    )  # fmt: skip
    toolchain.run(
        LAUNCH, folder / "train", "--data", folder / "text.bin", "--steps", STEPS, "--drop-last",
        "--lr", 3e-4, "--warmup-steps", 20, "--clip-grad-norm", 1, "--no-save",
        "--out", folder / precision,
    )  # fmt: skip
    steps = toolchain.read_steps(folder / precision)
    curve = np.reshape([step["loss"] for step in steps], (-1, WINDOW)).mean(1).round(3).tolist()
    step_ms = statistics.median(step["step_ms"] for step in steps)
    toolchain.report(precision=precision, step_ms=step_ms, first_loss=curve[0], last_loss=curve[-1])
    return step_ms, curve


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=MODELS)
    parser.add_argument("--need", type=float, default=0, help="fail below this speed-up")
    args = parser.parse_args()
    text = b"".join(
        path.read_bytes() for path in sorted(Path(__file__).parents[1].glob("docs/*.md"))
    )
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        rows = MODELS[args.target].export(folder)
        np.frombuffer(text, np.uint8).astype(np.uint16).tofile(folder / "text.bin")
        (slow, wanted), (fast, got) = (train(args.target, x, rows, folder) for x in ("bf16", "fp8"))
    gap = max(abs(a / b - 1) for a, b in zip(got, wanted, strict=True))
    print(f"fp8 runs at {slow / fast:.2f}x the speed of bf16, and its loss stays within {gap:.1%}")
    sys.exit(slow / fast < args.need or gap > 0.03)


if __name__ == "__main__":
    main()
