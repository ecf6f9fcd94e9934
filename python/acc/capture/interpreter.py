"""Runs TorchScript's graph on symbols: control flow and containers resolve, tensor ops remain."""

import functools
import operator
import re
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch

from acc.capture.graph import SCALAR_TYPES, Kind, ModelError, leaves
from acc.capture.modules import Submodule
from acc.capture.recorder import Recorder, Value

MOST_ITERATIONS = 10_000

_STRUCTURAL: dict[str, Callable[..., Any]] = {
    "aten::__is__": operator.is_,
    "aten::__isnot__": operator.is_not,
    "aten::format": lambda template, *_: template,
    "aten::is_autocast_enabled": lambda *_: False,
    "aten::is_grad_enabled": lambda: True,
    "prim::DictConstruct": lambda *parts: dict(zip(parts[::2], parts[1::2], strict=True)),
    "prim::ListConstruct": lambda *parts: list(parts),
    "prim::Print": lambda *_: None,
    "prim::TupleConstruct": lambda *parts: parts,
    "prim::Uninitialized": lambda: None,
    "prim::device": lambda _: torch.device("cpu"),
    "prim::is_cpu": lambda _: True,
    "prim::is_cuda": lambda _: False,
    "prim::is_nested": lambda _: False,
    "prim::layout": lambda _: 0,
    "prim::requires_grad": lambda tensor: tensor.differentiable,
    "prim::unchecked_cast": lambda value: value,
}
_ON_CONTAINERS: dict[str, Callable[..., Any]] = {
    "aten::__getitem__": operator.getitem,
    "aten::_set_item": lambda whole, key, part: operator.setitem(whole, key, part) or whole,
    "aten::add": operator.add,
    "aten::add_": operator.iadd,
    "aten::append": lambda whole, part: whole.append(part) or whole,
    "aten::copy": lambda whole: whole.copy(),
    "aten::extend": list.extend,
    "aten::insert": list.insert,
    "aten::items": lambda whole: list(whole.items()),
    "aten::keys": list,
    "aten::len": len,
    "aten::list": list,
    "aten::mul": operator.mul,
    "aten::pop": lambda whole, *key: whole.pop(*key),
    "aten::reverse": list.reverse,
    "aten::slice": lambda whole, *bounds: whole[slice(*bounds)],
    "aten::values": lambda whole: list(whole.values()),
    "prim::TupleIndex": operator.getitem,
}
_STATIC_PROPERTIES: dict[str, Callable[[torch.Tensor], Any]] = {
    "aten::dim": torch.Tensor.dim,
    "aten::is_contiguous": torch.Tensor.is_contiguous,
    "aten::is_floating_point": torch.Tensor.is_floating_point,
    "prim::dtype": lambda tensor: SCALAR_TYPES[tensor.dtype],
}
_ON_NUMBERS = {
    "aten::__not__": "logical_not",
    "aten::ceil": "sym_ceil",
    "aten::floor": "sym_floor",
    "aten::floordiv": "floor_divide",
    "prim::abs": "abs",
    "prim::max": "maximum",
    "prim::min": "minimum",
}
"""The operators on numbers whose names are not those of their tensor forms."""


class Interpreter:
    """`state` has the parameters and buffers by path. `training` overrides the modules' own flags.

    `stops_gradients` tells the nodes that a trace has recorded under no_grad.
    """

    def __init__(
        self,
        recorder: Recorder,
        state: dict[str, Value],
        training: bool | None,
        stops_gradients: Callable[[Any], bool],
    ) -> None:
        self.recorder, self.state = recorder, state
        self.training, self.stops_gradients = training, stops_gradients
        self.has_read_mode = False
        self.values: dict[int, Any] = {}
        self.grad_modes: list[bool] = []
        self.modules_by_name: dict[str, list[str]] = {}
        self.has_warned = False

    def run(self, block: Any, arguments: list[Any]) -> list[Any]:
        self.assign(block.inputs(), arguments)
        for node in block.nodes():
            self.recorder.module = self.module_of(node)
            operands = [self.values[operand.unique()] for operand in node.inputs()]
            mode = self.recorder.grad_mode(False) if self.stops_gradients(node) else nullcontext()
            with mode:
                self.assign(node.outputs(), self.execute(node, operands))
        return [self.values[result.unique()] for result in block.outputs()]

    def module_of(self, node: Any) -> str:
        """The recorded calls skip containers, so this is the latest module that fits them."""
        names = re.findall(r"(\w+)\(", node.getModuleHierarchy())
        names = [name for name in names if name in self.modules_by_name]
        for path in reversed(self.modules_by_name[names[-1]] if names else []):
            steps = iter(path.split("."))
            if all(name in steps for name in names):
                return path
        return ".".join(names)

    def assign(self, variables: Any, values: list[Any]) -> None:
        for variable, value in zip(variables, values, strict=False):
            self.values[variable.unique()] = value

    def execute(self, node: Any, operands: list[Any]) -> list[Any]:
        match node.kind():
            case "prim::Constant":
                return [self.constant(node.output())]
            case "prim::GetAttr":
                return [self.attribute(operands[0], node.s("name"))]
            case "prim::SetAttr":
                self.set_attribute(operands[0], node.s("name"), operands[1])
                return []
            case "prim::CreateObject":
                return [{}]
            case "prim::Enter" | "prim::Exit":
                self.switch_context(node)
                return [None]
            case "prim::ListUnpack" | "prim::TupleUnpack":
                return list(operands[0])
            case "prim::If":
                holds = self.recorder.decide(operands[0], f"the condition {_place(node)}")
                return self.run(list(node.blocks())[0 if holds else 1], [])
            case "prim::Loop":
                return self.loop(node, *operands)
            case "prim::RaiseException":
                raise ModelError(f"for inputs of these shapes, forward raises: {operands[0]}")
            case "aten::warn":
                self.has_warned = True
                return []
            case "prim::data":
                detach = torch.ops.aten.detach.default
                return self.recorder.call(detach, {"self": operands[0]}, 1)
            case kind if kind in _STRUCTURAL:
                return [_STRUCTURAL[kind](*operands)]
            case kind if kind in _ON_CONTAINERS and isinstance(operands[0], list | tuple | dict):
                if kind in {"aten::__getitem__", "aten::slice", "prim::TupleIndex"}:
                    purpose = f"the index {_place(node)}"
                    operands[1:] = [self.recorder.decide(one, purpose) for one in operands[1:]]
                return [_ON_CONTAINERS[kind](*operands)]
            case kind if kind in _STATIC_PROPERTIES:
                return [_STATIC_PROPERTIES[kind](self.example(operands[0], node))]
            case "aten::size" | "prim::shape" if len(operands) == 1:
                rank = self.example(operands[0], node).dim()
                return [[self.size(operands[0], dim) for dim in range(rank)]]
            case "aten::len" if isinstance(operands[0], Value):
                return [self.size(operands[0], 0)]
        return self.call(node, operands)

    def example(self, value: Value, node: Any) -> Any:
        return self.recorder.examples.of(value, f"the shape {_place(node)}")

    def size(self, tensor: Value, dim: int) -> Value:
        return self.recorder.call(torch.ops.aten.size.int, {"self": tensor, "dim": dim}, 1)[0]

    def constant(self, variable: Any) -> Any:
        if variable.type().kind() == "FunctionType":
            return None  # Its calls are inlined.
        value = variable.toIValue()
        return self.recorder.add_literal(value) if isinstance(value, torch.Tensor) else value

    def attribute(self, owner: Any, name: str) -> Any:
        if not isinstance(owner, Submodule):
            return owner[name]
        if name == "training":
            self.has_read_mode = True
            return owner.module.getattr(name) if self.training is None else self.training
        return self.adopt(owner.module.getattr(name), owner.path_of(name))

    def adopt(self, value: Any, path: str) -> Any:
        if path in self.state:
            return self.state[path]
        if isinstance(value, torch.ScriptModule):
            self.modules_by_name.setdefault(path.rpartition(".")[2], []).append(path)
            return Submodule(value, path)
        if isinstance(value, list | tuple):
            return [self.adopt(part, f"{path}.{index}") for index, part in enumerate(value)]
        if isinstance(value, torch.Tensor):
            # An RNN keeps its parameters in a list as well.
            tied = self.recorder.find_weight(Kind.PARAMETER, value)
            return tied or self.recorder.add_weight(path, Kind.CONSTANT_TENSOR, value)
        return value

    def set_attribute(self, owner: Any, name: str, value: Any) -> None:
        if not isinstance(owner, Submodule):
            owner[name] = value
        elif (path := owner.path_of(name)) not in self.state:
            raise ModelError(f"forward assigns to '{path}'; only a buffer can outlive a step")
        elif self.state[path] is not value:
            self.recorder.write(self.state[path], value)

    def switch_context(self, node: Any) -> None:
        manager = str(node.input().type())
        if not manager.endswith("no_grad"):
            raise ModelError(f"the context manager {manager} {_place(node)} is not supported")
        if node.kind() == "prim::Enter":
            self.grad_modes.append(self.recorder.grad_enabled)
            self.recorder.grad_enabled = False
        else:
            self.recorder.grad_enabled = self.grad_modes.pop()

    def loop(self, node: Any, trips: Any, goes_on: Any, *carried: Any) -> list[Any]:
        purpose = f"the length of the loop {_place(node)}"
        values = list(carried)
        for index in range(self.recorder.decide(trips, purpose)):
            if not self.recorder.decide(goes_on, purpose):
                break
            if index == MOST_ITERATIONS:
                raise ModelError(f"{purpose} is over {MOST_ITERATIONS}")
            goes_on, *values = self.run(next(node.blocks()), [index, *values])
        return values

    def call(self, node: Any, operands: list[Any]) -> list[Any]:
        recorder, kind = self.recorder, node.kind()
        overload = _overload(node.schema())
        if overload is None:
            # The compiler lists it with the other ops that it lacks.
            op, count = kind.replace("::", "."), node.outputsSize()
            return recorder.compute(op, _unknown, {"operands": operands}, count)
        schema = overload._schema
        arguments = {
            formal.name: one for formal, one in zip(schema.arguments, operands, strict=False)
        }
        takes_tensors = any("Tensor" in str(formal.type) for formal in schema.arguments)
        makes_tensors = any("Tensor" in str(formal.type) for formal in schema.returns)
        if not takes_tensors and not makes_tensors:
            return self.call_on_numbers(node, overload, operands)
        if "a" in arguments:
            return self.call_by_position(kind.partition("::")[2], overload, operands)
        if node.outputsSize() != 1 or node.output().type().kind() != "ListType":
            return recorder.call(overload, arguments, node.outputsSize())
        users = [use.user for use in node.output().uses()]
        if users and users[0].kind() == "prim::ListUnpack":
            return [recorder.call(overload, arguments, users[0].outputsSize())]
        parts = recorder.examples.evaluate(overload, arguments, f"the list {_place(node)}")
        return [recorder.call(overload, arguments, len(parts))]

    def call_on_numbers(self, node: Any, overload: Any, operands: list[Any]) -> list[Any]:
        if node.kind() in {"aten::eq", "aten::ne"} and isinstance(operands[0], list):
            equal = self.are_equal(operands[0], operands[1], f"the comparison {_place(node)}")
            return [equal == (node.kind() == "aten::eq")]
        if any(isinstance(operand, list) for operand in operands):
            operands = [
                self.decide_all(operand, f"the list {_place(node)}") for operand in operands
            ]
        if any(isinstance(leaf, Value) for leaf in leaves(operands)):
            if (kind := node.kind()) not in {"aten::__range_length", "aten::__derive_index"}:
                op = _ON_NUMBERS.get(kind, kind.partition("::")[2])
                return self.call_by_position(op, overload, operands)
            operands = self.decide_all(operands, f"the range {_place(node)}")
        result = overload(*operands)
        return list(result) if node.outputsSize() > 1 else [result]

    def are_equal(self, first: list[Any], second: list[Any], purpose: str) -> bool:
        """Fixes only the outcome, so that two shapes can be equal for any batch."""
        return len(first) == len(second) and all(
            self.recorder.decide(self.call_by_position("eq", operator.eq, [x, y])[0], purpose)
            if isinstance(x, Value) or isinstance(y, Value)
            else x == y
            for x, y in zip(first, second, strict=True)
        )

    def call_by_position(self, op: str, overload: Any, operands: list[Any]) -> list[Value]:
        names = ("self", "exponent" if op == "pow" else "other")
        return self.recorder.compute(
            f"aten.{op}",
            lambda **numbers: overload(*numbers.values()),
            dict(zip(names, operands, strict=False)),
            gives_number=overload is operator.eq
            or "Tensor" not in str(overload._schema.returns[0].type),
        )

    def decide_all(self, value: Any, purpose: str) -> Any:
        if isinstance(value, list):
            return [self.decide_all(part, purpose) for part in value]
        return self.recorder.decide(value, purpose)


@functools.cache
def _overload(signature: str) -> Any:
    if "::" not in signature:
        return None
    schema = torch._C.parse_schema(signature)
    domain, name = schema.name.split("::")
    return getattr(getattr(getattr(torch.ops, domain), name), schema.overload_name or "default")


def _unknown(**_: Any) -> None:
    raise ModelError("an op before it is not supported")


def _place(node: Any) -> str:
    """Such as "at model.py:12"."""
    lines = [line.strip() for line in node.sourceRange().splitlines()]
    files = [line.split('"') for line in lines if line.startswith('File "')]
    if not files:
        return f"of {node.kind()}"
    return f"at {files[0][1].rpartition('/')[2]}:{files[0][2].split()[2].rstrip(',')}"
