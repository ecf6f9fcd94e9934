#!/usr/bin/env python3
"""Fine-tune DistilGPT-2 with FSDP on two ranks, as a file and as a script, beside PyTorch.

A machine that cannot get the pretrained weights trains the same architecture from random ones, and
says so.
"""

import argparse
import re
import sys
import tempfile
from pathlib import Path

import huggingface_hub
import tokenizers
import torch
import transformers as hf

import toolchain
from toolchain import COMPILE, LAUNCH, REHEARSING
from workloads import SMALL

EXAMPLE = Path(__file__).resolve().parents[1] / "examples" / "distilgpt2"
NAME, TOLERANCE = "distilbert/distilgpt2", 1e-3
STEPS, ROWS, RATE = 3 if REHEARSING else 20, 4, 5e-5


def save_untrained(folder: Path) -> str:
    """With a token for each byte."""
    torch.manual_seed(0)
    config = hf.GPT2Config(**SMALL if REHEARSING else {"n_layer": 6})
    hf.GPT2LMHeadModel(config).save_pretrained(folder)
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    vocabulary = {letter: number for number, letter in enumerate(alphabet)}
    hf.GPT2Tokenizer(vocab=vocabulary, merges=[]).save_pretrained(folder)
    return str(folder)


def find_model(folder: Path) -> tuple[str, str]:
    """Its folder, and what its weights are."""
    if REHEARSING:
        return save_untrained(folder), "random, and few"
    try:
        files = ["*.json", "*.txt", "*.safetensors"]
        return huggingface_hub.snapshot_download(NAME, allow_patterns=files), "pretrained"
    except OSError:
        return save_untrained(folder), f"random, since {NAME} is out of reach"


def difference_of_file(model: str, flags: list[object], folder: Path) -> float:
    toolchain.run(sys.executable, EXAMPLE / "prepare.py", folder, "--model", model)
    toolchain.run(
        COMPILE, folder / "model.onnx", "-o", folder / "train", "--loss", "causal-lm",
        "--batch-size", ROWS, *flags,
    )  # fmt: skip
    toolchain.run(
        LAUNCH, "--share-gpu", folder / "train", "--data", folder / "tokens.bin", "--steps", STEPS,
        "--no-shuffle", "--lr", RATE, "--clip-grad-norm", 1, "--out", folder / "run",
    )  # fmt: skip
    compared = toolchain.run(
        sys.executable, EXAMPLE / "compare.py", folder, "--batch-size", ROWS, "--lr", RATE,
        "--model", model,
    )  # fmt: skip
    return float(compared.split()[-1])


def difference_of_script(model: str, flags: list[object]) -> float:
    def losses_under(*launcher: object) -> torch.Tensor:
        output = toolchain.run(*launcher, EXAMPLE / "train.py", "--model", model, "--steps", STEPS)
        return torch.tensor([float(loss) for loss in re.findall(r"loss (\S+)", output)]).view(STEPS)

    got = losses_under(LAUNCH, "--share-gpu", *flags)
    return (got - losses_under(sys.executable)).abs().max().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=["cpu", "cuda"])
    flags: list[object] = [
        "--target",
        parser.parse_args().target,
        "--strategy",
        "fsdp",
        "--devices",
        2,
    ]
    with tempfile.TemporaryDirectory() as scratch:
        model, weights = find_model(Path(scratch, "untrained"))
        print(f"The weights are {weights}.", flush=True)
        of_file = difference_of_file(model, flags, Path(scratch))
        of_script = difference_of_script(model, flags)
    toolchain.report(largest_difference_as_a_file=of_file, as_a_script=float(f"{of_script:.1e}"))
    sys.exit(not (of_file <= TOLERANCE and of_script <= TOLERANCE))


if __name__ == "__main__":
    main()
