"""Reads either of PyTorch's formats, and says what training will miss."""

import re
import zipfile
import zlib
from pathlib import Path

import torch

from acc.capture.graph import SCALAR_TYPES, Graph, Input, ModelError, Node

_STATED_SHAPE = re.compile(r"([^=]+)=((?:[\w.]+,)*[\w.]+)(?::(\w+))?", re.ASCII)


def read_model(path: Path, shapes: list[str]) -> Graph:
    stated = {declared.name: declared for declared in map(_parse_shape, shapes)}
    # Each reader takes seconds to import.
    if _is_exported(path):
        from acc.capture.exported import read_exported as read
    else:
        from acc.capture.torchscript import read_torchscript as read
    graph = read(path, stated)
    graph.warnings += _lost_training_mode(graph)
    return graph


def _is_exported(path: Path) -> bool:
    """By its contents, since people give both formats both extensions."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = {name.rpartition("/")[2] for name in archive.namelist()}
            # PyTorch itself does not check, and can be told to write no CRCs.
            if any(member.CRC for member in archive.infolist()) and (part := archive.testzip()):
                raise ModelError(f"it is damaged: {part} does not match its CRC")
    except (zipfile.BadZipFile, zlib.error) as error:
        raise ModelError(
            "it is neither TorchScript nor from torch.export, or is truncated"
        ) from error
    return bool(names & {"archive_format", "serialized_exported_program.json"})


def _parse_shape(word: str) -> Input:
    match = _STATED_SHAPE.fullmatch(word)
    dtype = getattr(torch, match[3] or "float32", None) if match else None
    if not match or dtype not in SCALAR_TYPES:
        raise ModelError(
            f"--input-shape {word}: expected NAME=SIZES[:TYPE], as in tokens=batch,128:int64"
        )
    sizes = [int(size) if size.isdigit() else size for size in match[2].split(",")]
    return Input(match[1], dtype, sizes)


def _is_training(node: Node) -> bool | None:
    """None for an op that trains as it evaluates."""
    given = node.arguments
    if "dropout" in node.op and given.get("p"):
        return bool(given.get("train"))
    if "batch_norm" in node.op and given.get("running_mean"):
        return bool(given.get("training"))
    return None


def _lost_training_mode(graph: Graph) -> list[str]:
    """Some layers in evaluation mode are a choice; all of them are most likely an accident."""
    modal = [node for node in graph.nodes if _is_training(node) is not None]
    if not modal or any(map(_is_training, modal)):
        return []
    return [
        f"the model was saved in evaluation mode: dropout stays off and BatchNorm keeps its "
        f"statistics, as at {modal[0].module or modal[0].op}; to train them, call model.train() "
        "before tracing or exporting"
    ]
