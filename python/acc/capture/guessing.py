"""Likely shapes for the inputs of a scripted module, whose file records none."""

import itertools
from collections.abc import Iterator

import torch

from acc.capture.graph import BATCH, Input
from acc.capture.modules import Submodule

MOST_GUESSES = 64
_IMAGE_SIZES = (28, 64, 224)
"""For a network that takes one size only."""

Signature = tuple[torch.dtype, list[int | str]]


def guess_inputs(root: Submodule, code: str, names: list[str]) -> Iterator[list[Input]]:
    """The first input should fit the first layer. Others may be labels, masks or targets."""
    layers = [
        (layer.class_name, weight.shape)
        for layer in root.walk()
        for weight in layer.parameters.values()
        if weight.dim() > 1
    ]
    if not layers:
        return
    classifies = "aten::cross_entropy_loss" in code or "aten::nll_loss" in code
    guesses = (
        (first, *others)
        for first in _fitting(*layers[0])
        for others in itertools.product(
            _companions(first, layers[-1][1][0], classifies), repeat=len(names) - 1
        )
    )
    for guess in itertools.islice(guesses, MOST_GUESSES):
        yield [Input(name, *signature) for name, signature in zip(names, guess, strict=True)]


def _fitting(layer: str, weight: torch.Size) -> list[Signature]:
    if "Embedding" in layer.rpartition(".")[2]:
        return [(torch.int64, [BATCH, "length"]), (torch.int64, [BATCH])]
    if len(weight) == 2:
        shapes: list[list[int | str]] = [[BATCH, weight[1]], [BATCH, "length", weight[1]]]
    else:
        spatial = (
            ["length"] if len(weight) == 3 else ["depth", "height", "width"][2 - len(weight) :]
        )
        channels = weight[0 if "Transpose" in layer else 1]
        shapes = [[BATCH, channels, *spatial]]
        shapes += [[BATCH, channels, *[size] * len(spatial)] for size in _IMAGE_SIZES]
    return [(torch.float32, shape) for shape in shapes]


def _companions(first: Signature, outputs: int, classifies: bool) -> list[Signature]:
    _, shape = first
    if classifies:
        return [
            (torch.int64, [BATCH]),
            (torch.int64, shape[:2]),
            (torch.int64, [BATCH, *shape[2:]]),
        ]
    return [(torch.float32, [BATCH, outputs]), (torch.float32, [BATCH]), (torch.float32, shape)]
