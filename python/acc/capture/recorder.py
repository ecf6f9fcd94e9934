"""Takes calls as PyTorch would run them, and builds a graph without mutation or grad modes."""

import collections
import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import torch

from acc.capture.examples import Examples, Symbol, without_data
from acc.capture.graph import Graph, Input, Kind, ModelError, Node, Ref, Weight, leaves
from acc.capture.views import MAY_COPY, View

_UPDATES_STATISTICS = {"aten.batch_norm", "aten._native_batch_norm_legit", "aten.instance_norm"}
_EFFECTS = {"aten._acc_guard", "aten._acc_update_buffer"}
_EXAMPLE_ROWS, _EXAMPLE_SIZE = 7, 32
_LITERAL = "<constant>"


@dataclasses.dataclass(eq=False)
class Value(Symbol):
    """A tensor or a number as the model sees it: `ref` moves on when it is changed in place."""

    ref: Ref
    differentiable: bool = False
    weight: Weight | None = None
    base: "Value | None" = None
    view: View | None = None
    version: int = 0
    base_version: int = 0
    """The version of `base` that `ref` was read from."""


class Recorder:
    def __init__(self, mode: str = "") -> None:
        """`mode` keeps the literals of two graphs of one model apart."""
        self._literal = _LITERAL + mode
        self.graph = Graph()
        self.examples = Examples()
        self.module = ""
        """The path of the module whose calls are being recorded."""
        self.grad_enabled = True
        self._names: set[str] = set()
        self._counts: collections.Counter[str] = collections.Counter()
        self._weights: dict[Any, Value] = {}

    def add_input(self, declared: Input) -> Value:
        self.graph.inputs.append(declared)
        self._names.add(declared.name)
        value = Value(Ref(declared.name))
        shape = [
            size if isinstance(size, int) else _EXAMPLE_SIZE if dim else _EXAMPLE_ROWS
            for dim, size in enumerate(declared.shape)
        ]
        value.example = torch.empty(shape, dtype=declared.dtype, device="meta")
        return value

    def add_weight(self, name: str, kind: Kind, tensor: torch.Tensor) -> Value:
        """A tensor that was added before is tied: it only gains a name."""
        if tensor.layout != torch.strided or tensor.is_meta:
            raise ModelError(
                f"'{name}' is sparse or has no data; save the model with dense weights"
            )
        if (known := self.find_weight(kind, tensor)) and known.weight:
            if kind is not Kind.CONSTANT_TENSOR and name != known.weight.name:
                known.weight.aliases.append(name)
            return known
        if kind is Kind.CONSTANT_TENSOR:
            name = self._fresh_name(name)
        elif any(name == declared.name for declared in self.graph.inputs):
            raise ModelError(f"'{name}' names both an input and a weight; rename the argument")
        self._names.add(name)
        weight = Weight(name, kind, tensor)
        self.graph.weights.append(weight)
        value = Value(Ref(name), kind is Kind.PARAMETER, weight)
        self._weights[kind, _identity(tensor)] = value
        # A trace computes sizes with constant scalars.
        is_number = kind is Kind.CONSTANT_TENSOR and tensor.dim() == 0
        value.example = tensor.detach().clone() if is_number else without_data(tensor)
        return value

    def find_weight(self, kind: Kind, tensor: torch.Tensor) -> Value | None:
        return self._weights.get((kind, _identity(tensor)))

    def add_literal(self, tensor: torch.Tensor) -> Value:
        """A tensor that `forward` spells out."""
        return self.add_weight(self._literal, Kind.CONSTANT_TENSOR, tensor.detach().clone())

    @contextlib.contextmanager
    def grad_mode(self, enabled: bool) -> Iterator[None]:
        before, self.grad_enabled = self.grad_enabled, enabled
        yield
        self.grad_enabled = before

    def call(self, overload: Any, arguments: dict[str, Any], count: int) -> list[Value]:
        """Records a PyTorch operator with `count` results. `arguments` follow its schema."""
        schema = overload._schema
        domain, op = schema.name.split("::")
        aliased = [formal for formal in schema.arguments if formal.alias_info]
        if written := [formal.name for formal in aliased if formal.alias_info.is_write]:
            target = arguments[written[0]]
            if written in (["self"], ["out"]) and isinstance(target, Value):
                op = op.replace("__i", "__") if op.startswith("__") else op.removesuffix("_")
                self.write(
                    target, self.compute(f"{domain}.{op}", overload, arguments, in_place=True)[0]
                )
                return [target]
            if f"{domain}.{op}" not in _UPDATES_STATISTICS:
                raise ModelError(f"{domain}.{op} changes several tensors, which is not supported")
        is_float = [str(result.type) for result in schema.returns] in (["float"], ["number"])
        results = self.compute(f"{domain}.{op}", overload, arguments, count, gives_number=is_float)
        if aliased and not written and isinstance(base := arguments.get("self"), Value):
            others = {name: part for name, part in arguments.items() if name != "self"}
            for index, result in enumerate(results):
                result.base, result.base_version = base, base.version
                result.view = View(op, self._read(others), index, count)
        return results

    def compute(
        self,
        op: str,
        function: Callable[..., Any],
        arguments: dict[str, Any],
        count: int = 1,
        **flags: bool,
    ) -> list[Value]:
        """Records an op that makes new values, as `function` would on examples.

        lib/Import/Aten/Call.h has the flags.
        """
        raised = {name: True for name, is_set in flags.items() if is_set}
        refs = self.emit(op, self._read(arguments) | raised, count)
        differentiable = op != "aten.detach" and any(
            isinstance(leaf, Value) and leaf.differentiable for leaf in leaves(arguments)
        )
        if differentiable and not self.grad_enabled:
            refs = [self.emit("aten.detach", {"self": ref})[0] for ref in refs]
        results = [Value(ref, differentiable and self.grad_enabled) for ref in refs]
        self.examples.defer(function, _copy_lists(arguments), results)
        return results

    def emit(self, op: str, arguments: dict[str, Any], count: int = 1) -> list[Ref]:
        results = [Ref(self._fresh_name(op.partition(".")[2])) for _ in range(count)]
        has_effect = op in _UPDATES_STATISTICS or op in _EFFECTS
        self.graph.nodes.append(Node(op, arguments, results, self.module, has_effect))
        return results

    def decide(self, value: Any, purpose: str) -> Any:
        """The number that `value` is in the example, which the compiler then checks."""
        if not isinstance(value, Value):
            return value
        known = self.examples.of(value, purpose)
        self.emit(
            "aten._acc_guard", {"self": self._read(value), "expected": known, "what": purpose}, 0
        )
        return known

    def write(self, target: Value, source: Value) -> None:
        """Gives `target`, and whatever shares its memory, the elements of `source`."""
        self._store(target, self._read(source), source.differentiable, self.grad_enabled)

    def finish(self, returned: Any) -> Graph:
        outputs = dict(_named_values(returned, "output"))
        if not outputs:
            raise ModelError("the model returns no tensor")
        # An output may take the name of an earlier value, so all are read first.
        for name, value in outputs.items():
            self.graph.nodes.append(
                Node("aten.alias", {"self": self._read(value)}, [Ref(f"<{name}>")], "")
            )
        for name in outputs:
            self.graph.nodes.append(Node("aten.alias", {"self": Ref(f"<{name}>")}, [Ref(name)], ""))
            self.graph.outputs.append(Ref(name))
        self.graph.prune()
        return self.graph

    def _store(self, target: Value, ref: Ref, differentiable: bool, tracked: bool) -> None:
        """An untracked change leaves the way that gradients take as it was."""
        if target.base and target.view and self._shares_memory(target):
            whole = target.view.write(self.emit, self._read(target.base), ref)
            tracked = tracked and target.view.op != "detach"
            self._store(target.base, whole, differentiable, tracked)
            target.differentiable |= differentiable
            return
        target.version += 1
        weight = target.weight
        if weight and weight.kind is Kind.PARAMETER:
            raise ModelError(f"forward changes the parameter '{weight.name}' in place")
        if weight and weight.kind is Kind.CONSTANT_TENSOR and not weight.name.startswith(_LITERAL):
            weight.kind, weight.is_saved = Kind.BUFFER, False
        if weight and weight.kind is Kind.BUFFER:
            # From here on, the buffer's name stands for its new value.
            self.emit("aten._acc_update_buffer", {"self": target.ref, "src": ref}, 0)
            return
        if target.differentiable and not tracked:
            [ref] = self.emit("aten._acc_set_data", {"self": target.ref, "src": ref})
        elif differentiable and not tracked:
            [ref] = self.emit("aten.detach", {"self": ref})
        else:
            target.differentiable = differentiable
        target.ref = ref

    def _shares_memory(self, value: Value) -> bool:
        if value.view and value.view.op in MAY_COPY:
            purpose = f"whether aten.{value.view.op} copies"
            own, base = self.examples.of([value, value.base], purpose)
            if own.untyped_storage()._cdata != base.untyped_storage()._cdata:
                value.base = value.view = None
        return value.view is not None

    def _read(self, value: Any) -> Any:
        """`value`, with the current `Ref` in the place of each `Value`."""
        if isinstance(value, dict):
            return {name: self._read(part) for name, part in value.items()}
        if isinstance(value, list | tuple):
            return [self._read(part) for part in value]
        if not isinstance(value, Value):
            return value
        if (base := value.base) and (view := value.view):
            whole = self._read(base)
            if value.base_version != base.version and self._shares_memory(value):
                value.ref, value.base_version = view.read(self.emit, whole), base.version
                value.differentiable |= base.differentiable and view.op != "detach"
                value.version += 1
        return value.ref

    def _fresh_name(self, stem: str) -> str:
        name = stem
        while name in self._names:
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem]}"
        self._names.add(name)
        return name


def _identity(tensor: torch.Tensor) -> Any:
    """Equal for the names of a tied tensor, which a file may load as separate objects."""
    return tensor.data_ptr() or id(tensor), tensor.dtype, tensor.shape, tensor.stride()


def _copy_lists(arguments: dict[str, Any]) -> dict[str, Any]:
    """A script may append to a list after passing it."""
    return {name: [*part] if isinstance(part, list) else part for name, part in arguments.items()}


def _named_values(nested: Any, name: str) -> Iterator[tuple[str, Value]]:
    """A dictionary's entries are named by their keys, and a tuple's by their positions."""
    if isinstance(nested, Value):
        yield name, nested
    elif isinstance(nested, dict):
        for key, part in nested.items():
            yield from _named_values(part, str(key) if name == "output" else f"{name}_{key}")
    elif isinstance(nested, list | tuple):
        for index, part in enumerate(nested):
            yield from _named_values(part, name if len(nested) == 1 else f"{name}_{index}")
