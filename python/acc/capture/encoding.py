"""Writes a graph as the JSON that lib/Import/Aten/Captured.h describes."""

import ctypes
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import torch

from acc.capture.graph import SCALAR_TYPES, Graph, ModelError, Node, Ref, Weight


def write_model(graph: Graph, path: Path) -> None:
    others = graph.evaluation.weights if graph.evaluation else []
    weights = {weight.name: weight for weight in graph.weights}
    weights |= {weight.name: weight for weight in others if weight.name not in weights}
    with path.with_name("weights.bin").open("wb") as data:
        described = [_write_weight(weight, data) for weight in weights.values()]
    path.write_bytes(encode(graph, described))


def encode(graph: Graph, weights: Sequence[dict[str, Any]] = ()) -> bytes:
    parts = {"": graph}
    if graph.evaluation:
        other = "evaluation" if graph.evaluation_has_loss else "prediction"
        parts = {"training": graph, other: graph.evaluation}
    modes = [
        {"name": name, "nodes": [*map(_node, x.nodes)], "outputs": [y.name for y in x.outputs]}
        for name, x in parts.items()
    ]
    inputs = [_tensor(x.name, x.dtype, x.shape) for x in graph.inputs]
    return json.dumps({"inputs": inputs, "weights": weights, "modes": modes}).encode()


def _require_supported(dtype: torch.dtype, name: str) -> None:
    if dtype not in SCALAR_TYPES:
        raise ModelError(f"'{name}' has the type {dtype}, which is not supported")


def _tensor(name: str, dtype: torch.dtype, shape: Sequence[int | str]) -> dict[str, Any]:
    _require_supported(dtype, name)
    return {"name": name, "type": str(dtype).removeprefix("torch."), "shape": shape}


def _write_weight(weight: Weight, data: BinaryIO) -> dict[str, Any]:
    described = _tensor(weight.name, weight.tensor.dtype, weight.tensor.shape) | {
        "offset": data.tell(),
        "kind": weight.kind.name,
        "requires_grad": weight.tensor.requires_grad,
        "is_saved": weight.is_saved,
        "aliases": weight.aliases,
    }
    dense = weight.tensor.detach().cpu().contiguous()
    data.write((ctypes.c_char * dense.nbytes).from_address(dense.data_ptr()))
    return described


def _value(value: Any, node: str) -> Any:
    """None for what means nothing to the compiler, as a device or a memory format does."""
    if isinstance(value, Ref):
        return {"ref": value.name}
    if isinstance(value, Graph):
        names = {
            "inputs": [x.name for x in value.inputs],
            "outputs": [x.name for x in value.outputs],
        }
        return names | {"nodes": [*map(_node, value.nodes)]}
    if isinstance(value, list):
        return [_value(item, node) for item in value]
    if isinstance(value, torch.dtype):
        _require_supported(value, node)
        return SCALAR_TYPES[value]
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    return value if isinstance(value, int | float | str) else None


def _node(node: Node) -> dict[str, Any]:
    name = node.results[0].name if node.results else node.op
    arguments = ((formal, _value(value, name)) for formal, value in node.arguments.items())
    return {
        "op": node.op,
        "name": f"{node.module}/{name}" if node.module else name,
        "arguments": [pair for pair in arguments if pair[1] is not None],
        "results": [result.name for result in node.results],
    }
