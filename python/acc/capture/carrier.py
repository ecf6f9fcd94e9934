"""Writes a graph as an ONNX protobuf whose nodes are ATen ops. lib/Import/Aten/Call.h reads them.

The few messages are encoded here, so that PyTorch is the only package needed. The numbers are
those of the fields in onnx.proto.
"""

import ctypes
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import torch

from acc.capture.graph import SCALAR_TYPES, Graph, Input, Kind, ModelError, Node, Ref, Weight

WEIGHTS_FILE = "weights.bin"

_ONNX_TYPES = {
    torch.float32: 1,
    torch.uint8: 2,
    torch.int8: 3,
    torch.int16: 5,
    torch.int32: 6,
    torch.int64: 7,
    torch.bool: 9,
    torch.float16: 10,
    torch.float64: 11,
    torch.bfloat16: 16,
}
_IR_VERSION, _OPSET = 10, 23
_TENSOR_ATTRIBUTE, _STRING_ATTRIBUTE, _STRINGS_ATTRIBUTE = 4, 3, 8
_EXTERNAL = 1


def write_model(graph: Graph, path: Path) -> None:
    with (path.parent / WEIGHTS_FILE).open("wb") as data:
        initializers = [_initializer(weight, data) for weight in _weights(graph)]
    path.write_bytes(encode(graph, initializers))


def encode(graph: Graph, initializers: Sequence[bytes] = ()) -> bytes:
    modes = {b"": graph}
    if graph.evaluation:
        other = "evaluation" if graph.evaluation_has_loss else "prediction"
        modes = {_entry("acc.mode", "training"): graph, _entry("acc.mode", other): graph.evaluation}
    nodes, outputs = [], []
    for mode, part in modes.items():
        on_node, on_output = (_field(9, mode), _field(4, mode)) if mode else (b"", b"")
        nodes += [message + on_node for node in part.nodes for message in _nodes(node)]
        outputs += [_field(1, output.name) + on_output for output in part.outputs]
    body = (
        _field(1, *nodes)
        + _field(5, *initializers)
        + _field(11, *map(_input, graph.inputs))
        + _field(12, *outputs)
        + _field(13, *map(_role, _weights(graph)))
    )
    opsets = _field(8, _field(2, _OPSET), _field(1, "aten") + _field(2, 1))
    return _field(1, _IR_VERSION) + _field(2, "acc") + _field(7, body) + opsets


def _weights(graph: Graph) -> list[Weight]:
    names = {weight.name for weight in graph.weights}
    others = graph.evaluation.weights if graph.evaluation else []
    return graph.weights + [weight for weight in others if weight.name not in names]


def _varint(number: int) -> bytes:
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])


def _field(number: int, *values: int | str | bytes) -> bytes:
    parts = []
    for value in values:
        if isinstance(value, int):
            parts += [_varint(number << 3), _varint(value)]
        else:
            payload = value.encode() if isinstance(value, str) else value
            parts += [_varint(number << 3 | 2), _varint(len(payload)), payload]
    return b"".join(parts)


def _entry(key: str, value: object) -> bytes:
    return _field(1, key) + _field(2, str(value))


def _type_code(dtype: torch.dtype, name: str) -> int:
    if dtype not in _ONNX_TYPES:
        raise ModelError(f"'{name}' has the type {dtype}, which is not supported")
    return _ONNX_TYPES[dtype]


def _input(declared: Input) -> bytes:
    dims = [_field(2 if isinstance(size, str) else 1, size) for size in declared.shape]
    tensor_type = _field(1, _type_code(declared.dtype, declared.name)) + _field(2, _field(1, *dims))
    return _field(1, declared.name) + _field(2, _field(1, tensor_type))


def _initializer(weight: Weight, data: BinaryIO) -> bytes:
    tensor, offset = weight.tensor.detach(), data.tell()
    header = _field(1, *tensor.shape) + _field(2, _type_code(tensor.dtype, weight.name))
    dense = tensor.cpu().contiguous()
    data.write((ctypes.c_char * dense.nbytes).from_address(dense.data_ptr()))
    place = _field(13, _entry("location", WEIGHTS_FILE), _entry("offset", offset))
    return header + _field(8, weight.name) + place + _field(14, _EXTERNAL)


def _role(weight: Weight) -> bytes:
    entries = [_entry("pkg.torch.export.graph_signature.InputSpec.kind", weight.kind.name)]
    if weight.kind is Kind.PARAMETER:
        entries.append(_entry("acc.requires_grad", weight.tensor.requires_grad))
    if not weight.is_saved:
        entries.append(_entry("acc.unsaved", True))
    entries += [_entry("acc.alias", alias) for alias in weight.aliases]
    return _field(1, weight.name) + _field(4, *entries)


def _numbers(value: Any) -> bytes:
    """A number, or a list of them, as a tensor."""
    items = value if isinstance(value, list) else [value]
    if items and all(isinstance(item, bool) for item in items):
        dtype, letter = torch.bool, "?"
    elif any(isinstance(item, float) for item in items):
        dtype, letter = torch.float64, "d"
    else:
        dtype, letter = torch.int64, "q"
    dims = _field(1, len(items)) if isinstance(value, list) else b""
    data = struct.pack(f"<{len(items)}{letter}", *items)
    return dims + _field(2, _ONNX_TYPES[dtype]) + _field(9, data)


def _is_numbers(value: Any) -> bool:
    return all(isinstance(x, int | float) for x in (value if isinstance(value, list) else [value]))


def _attribute(name: str, value: Any) -> bytes:
    if isinstance(value, str):
        return _field(1, name) + _field(4, value) + _field(20, _STRING_ATTRIBUTE)
    return _field(1, name) + _field(5, _numbers(value)) + _field(20, _TENSOR_ATTRIBUTE)


def _nodes(node: Node) -> list[bytes]:
    """The node, after a Constant for each number in a list that also has symbolic sizes."""
    name = node.results[0].name if node.results else node.op
    constants: list[bytes] = []
    attributes, inputs, owners = [], [], []
    for argument, value in node.arguments.items():
        if isinstance(value, torch.dtype):
            _type_code(value, name)
            attributes.append(_attribute(argument, SCALAR_TYPES[value]))
        elif isinstance(value, str) or _is_numbers(value):
            attributes.append(_attribute(argument, value))
        elif isinstance(value, Ref | list):  # Not None, a device or a memory format.
            for item in value if isinstance(value, list) else [value]:
                owners.append(argument)
                inputs.append(item.name if isinstance(item, Ref) else "")
                if isinstance(item, int | float):
                    inputs[-1] = f"{name}:{len(inputs)}"
                    made = _field(2, inputs[-1]) + _field(4, "Constant")
                    constants.append(made + _field(5, _attribute("value", item)))
    attributes.append(_field(1, "inputs") + _field(9, *owners) + _field(20, _STRINGS_ATTRIBUTE))
    domain, _, op = node.op.partition(".")
    message = (
        _field(1, *inputs)
        + _field(2, *(result.name for result in node.results))
        + _field(3, f"{node.module}/{name}" if node.module else name)
        + _field(4, op)
        + _field(5, *attributes)
        + _field(7, domain)
    )
    return [*constants, message]
