"""Reads a program that `torch.export.save` wrote."""

import math
import operator
import re
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree as pytree

from acc.capture.graph import (
    BATCH,
    ONLY_IN_SCRIPTS,
    Graph,
    Input,
    Kind,
    ModelError,
    is_standard_layer,
)
from acc.capture.recorder import Recorder, Value

_ON_NUMBERS: dict[Callable[..., Any], str] = {
    **{getattr(operator, op): op for op in ("add", "sub", "mul", "neg")},
    **{getattr(operator, op): op for op in ("eq", "ne", "lt", "le", "gt", "ge")},
    operator.and_: "logical_and",
    operator.floordiv: "floor_divide",
    operator.mod: "remainder",
    operator.or_: "logical_or",
    operator.pow: "pow",
    operator.truediv: "div",
    math.ceil: "sym_ceil",
    math.floor: "sym_floor",
    math.trunc: "Int",
    torch.sym_float: "Float",
    torch.sym_int: "Int",
    torch.sym_max: "maximum",
    torch.sym_min: "minimum",
    torch.sym_not: "logical_not",
    torch.sym_sqrt: "sqrt",
}
"""Python's arithmetic on symbolic sizes."""

_CONTAINER_TYPE = re.compile(rb'\\"type\\": ?\\"([\w.]+)\\"')
_CUSTOM_FUNCTION = re.compile(r"(\w+)\.apply\(.*\n\s*File .*, in forward\n")


def read_exported(path: Path, stated: dict[str, Input]) -> Graph:
    if stated:
        raise ModelError("--input-shape is for TorchScript: this file has its inputs' shapes")
    _register_containers(path)
    try:
        program = torch.export.load(path)
    except Exception as error:
        raise ModelError(
            f"PyTorch {torch.__version__} cannot read it as a file of torch.export.save: {error}"
        ) from error
    return _Reader(program).read()


def _register_containers(path: Path) -> None:
    """PyTorch wants to know each class of the model's arguments and results, as Transformers' are.

    Only their fields matter here, so each unknown one is read as a dictionary.
    """
    with zipfile.ZipFile(path) as archive:
        described = [archive.read(name) for name in archive.namelist() if name.endswith(".json")]
    names = {name.decode() for text in described for name in _CONTAINER_TYPE.findall(text)}
    for name in names - pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE.keys():
        pytree.register_pytree_node(
            type(name, (dict,), {}),
            lambda fields: (list(fields.values()), list(fields)),
            _named_fields,
            serialized_type_name=name,
        )


def _named_fields(values: Iterable[Any], names: Any) -> Any:
    """A dataclass lists the fields that it has, and then those that are None."""
    keys = names[0] if names and isinstance(names[0], list) else names
    return dict(zip(keys, values, strict=True)) if isinstance(keys, list) else tuple(values)


class _Reader:
    def __init__(self, program: Any) -> None:
        self.program = program
        self.recorder = Recorder()
        self.symbols: dict[str, str] = {}
        self.custom_functions: set[str] = set()
        self.has_own_code = False

    def read(self) -> Graph:
        signature = self.program.graph_signature
        placeholders = self.program.graph.find_nodes(op="placeholder")
        specs = list(zip(signature.input_specs, placeholders, strict=True))
        inputs = {
            node: self.declare_input(node)
            for spec, node in specs
            if spec.kind == InputKind.USER_INPUT
        }
        state = self.declare_state()
        arguments = [
            inputs[node] if node in inputs else self.find_state(spec, state) for spec, node in specs
        ]
        returned = []
        results = self.run(self.program.graph_module, arguments)
        for spec, result in zip(signature.output_specs, results, strict=True):
            if spec.kind == OutputKind.BUFFER_MUTATION:
                self.recorder.write(state[spec.target], result)
            elif spec.kind in {OutputKind.USER_OUTPUT, OutputKind.LOSS_OUTPUT}:
                returned.append(result)
        self.recorder.graph.warnings += [
            f"{name} is a custom autograd.Function, whose backward the file lacks; "
            "its forward is differentiated instead"
            for name in sorted(self.custom_functions)
        ]
        if self.has_own_code:
            self.recorder.graph.blind_spots = (
                "a .pt2 file does not show what `if self.training` does in evaluation, and may "
                f"hide a custom backward; {ONLY_IN_SCRIPTS}"
            )
        return self.recorder.finish(
            pytree.tree_unflatten(returned, self.program.call_spec.out_spec)
        )

    def declare_input(self, node: Any) -> Any:
        example = node.meta.get("val")
        if isinstance(example, torch.SymInt):
            raise ModelError(f"input '{node.name}' is a symbolic integer; pass a tensor instead")
        if not isinstance(example, torch.Tensor):
            return example  # Exporting has put its value into the graph.
        shape: list[int | str] = []
        for dim, size in enumerate(example.shape):
            if isinstance(size, int) or size.node.expr.is_number:
                shape.append(int(size))
            elif dim == 0:
                shape.append(self.symbols.setdefault(str(size), BATCH))
            else:
                shape.append(self.symbols.setdefault(str(size), f"{node.name}.{dim}"))
        return self.recorder.add_input(Input(node.name, example.dtype, shape))

    def declare_state(self) -> dict[str, Value]:
        """All of the state dictionary, used or not."""
        parameters = set(self.program.graph_signature.parameters)
        return {
            name: self.recorder.add_weight(
                name,
                Kind.PARAMETER
                if name in parameters or isinstance(tensor, torch.nn.Parameter)
                else Kind.BUFFER,
                tensor,
            )
            for name, tensor in self.program.state_dict.items()
        }

    def find_state(self, spec: Any, state: dict[str, Value]) -> Value:
        if spec.target not in state:
            tensor = self.program.constants.get(spec.target)
            if not isinstance(tensor, torch.Tensor):
                raise ModelError(f"the program takes '{spec.arg.name}', which is not a tensor")
            state[spec.target] = self.recorder.add_weight(spec.target, Kind.CONSTANT_TENSOR, tensor)
        return state[spec.target]

    def run(self, module: Any, arguments: list[Any]) -> Any:
        values = dict(zip(module.graph.find_nodes(op="placeholder"), arguments, strict=True))
        for node in module.graph.nodes:
            if node.op == "get_attr":
                values[node] = operator.attrgetter(node.target)(module)
            elif node.op == "call_function":
                values[node] = self.call(
                    node, *torch.fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
                )
        return torch.fx.node.map_arg(module.graph.output_node().args[0], values.__getitem__)

    def call(self, node: Any, positional: Any, named: Any) -> Any:
        recorder, target = self.recorder, node.target
        if modules := node.meta.get("nn_module_stack"):
            recorder.module = next(reversed(modules.values()))[0]
        if not modules or not all(is_standard_layer(str(kind)) for _, kind in modules.values()):
            self.has_own_code |= isinstance(node.meta.get("val"), torch.Tensor)
        self.custom_functions.update(_CUSTOM_FUNCTION.findall(node.meta.get("stack_trace") or ""))

        if target is operator.getitem:
            return positional[0][positional[1]]
        if target is torch.ops.higher_order.wrap_with_set_grad_enabled:
            with recorder.grad_mode(positional[0]):
                return self.run(positional[1], positional[2:])
        if target is torch.ops.higher_order.wrap_with_autocast:
            return self.run(positional[4], positional[5:])  # --mixed-precision decides.
        if target in _ON_NUMBERS:
            names = ("self", "exponent" if target is operator.pow else "other")
            return recorder.compute(
                f"aten.{_ON_NUMBERS[target]}",
                lambda **operands: target(*operands.values()),
                dict(zip(names, positional, strict=False)),
                gives_number=True,
            )[0]

        example = node.meta.get("val")
        is_many = isinstance(example, list | tuple)
        count = len(example) if is_many else 1
        if isinstance(target, torch._ops.OpOverload):
            results = recorder.call(target, _bind(target._schema, positional, named), count)
        else:
            # The compiler lists it with the other ops that it lacks.
            op = f"torch.{target.__name__}"
            results = recorder.compute(op, target, {"operands": positional}, count)
        return results if is_many else results[0]


def _bind(schema: Any, positional: Any, named: dict[str, Any]) -> dict[str, Any]:
    return {
        formal.name: positional[index]
        if index < len(positional)
        else named.get(formal.name, formal.default_value)
        for index, formal in enumerate(schema.arguments)
    }
