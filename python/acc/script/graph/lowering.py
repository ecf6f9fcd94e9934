"""Writes a plan as the graph that the compiler reads."""

import dataclasses
from pathlib import Path
from typing import Any

import torch

from acc.capture import encoding, graph
from acc.capture.graph import Ref
from acc.script.graph.batches import Batches
from acc.script.graph.dtypes import CASTS, Dtypes
from acc.script.graph.forms import (
    Sample,
    behind_barrier,
    emit_apart,
    find_forms,
    has_own_sizes,
)
from acc.script.graph.importing import emitter_for, for_importer, type_of
from acc.script.graph.nodes import BACKWARD, DETACH, VARIABLE, Node, Role, fill_in, variables_of
from acc.script.graph.plan import Output, Plan, decided_layout, placement
from acc.script.graph.templates import FIXED, Sizing, padded_shape


@dataclasses.dataclass
class Signature:
    """What each of a function's names stands for, by position in any plan with the same key."""

    inputs: dict[str, int] = dataclasses.field(default_factory=dict)
    transposed: set[str] = dataclasses.field(default_factory=set)
    """The inputs that are fed with their second dimension, the batch, first."""
    numbers: dict[str, tuple[int, int]] = dataclasses.field(default_factory=dict)
    keys: dict[str, int] = dataclasses.field(default_factory=dict)
    loads: dict[str, int] = dataclasses.field(default_factory=dict)
    stores: dict[str, int] = dataclasses.field(default_factory=dict)
    results: dict[str, int] = dataclasses.field(default_factory=dict)
    """These two count the plan's outputs."""


def _find_varying_calls(plan: Plan, sizing: Sizing) -> set[Node]:
    """A cast is not among them: the function decides how it rounds, and its operand its sizes."""
    patterns = dict(zip(plan.nodes, sizing.template.patterns, strict=True))
    found = {
        node
        for node in plan.computed
        if node.call and has_own_sizes(node.call) and node.call.op not in CASTS
        if patterns[node].variables or any(patterns[x].has_varying_shape for x in node.inputs)
    }
    find_forms(patterns[node].example for node in found)
    return found


class Lowering:
    def __init__(
        self,
        plan: Plan,
        constants: tuple[Any, ...],
        sizing: Sizing | None,
        batches: Batches,
        precision: str,
        is_policy: bool,
        with_names: bool,
        with_sites: bool,
    ) -> None:
        self.signature = Signature()
        self._plan, self._batches, self._with_names = plan, batches, with_names
        self._with_sites, self._site = with_sites, ""
        self._constants = iter(constants)
        self._graph = graph.Graph()
        self._emit = emitter_for(self._graph, lambda: self._site)
        self._sizing = sizing
        self._apart: set[Node] = set()
        """The calls whose numbers or operands' sizes vary."""
        self._whole: list[Ref] = []
        self._refs: dict[Node, Ref] = {}
        self._variables = {x for node in plan.computed for x in variables_of(node)}
        self._dtypes = Dtypes(plan, precision, is_policy)
        self._replaced = {output.takes for output in plan.outputs}

        if sizing:
            self._emit("_acc_bounds", "bounds", 0, bounds=list(sizing.bounds))
            self._apart = _find_varying_calls(plan, sizing)
        for position, node in enumerate(plan.nodes):
            ref = self._op(node, position) if node in plan.computed else self._load(node, position)
            if node not in plan.computed and node.meta.dtype.to_real() != node.meta.stored:
                ref = self._as_written(ref, node)
            if kept := plan.handed_on.get(node):
                ref = self._emit(
                    "_acc_handed_on", f"{ref.name}.h", self=self._refs[kept], proxy=ref
                )
            if node in self._variables and node.call is not VARIABLE:
                ref = self._emit("_acc_variable", f"{ref.name}.v", self=ref, number=position)
            self._refs[node] = ref
        # A new tensor may be a copy of an old one, so it is written before that is replaced.
        for index, output in sorted(enumerate(plan.outputs), key=lambda x: bool(x[1].takes)):
            self._store(output, index)
        self._emit("_acc_keep_whole", "whole", 0, tensors=self._whole)
        # The reply is how the script learns that a call is done, so it is never empty.
        self._graph.outputs.append(self._emit("zeros", "done", size=[]))

    def encoded(self) -> bytes:
        return encoding.encode(self._graph)

    def _sized(self, ref: Ref, variables: list[int]) -> Ref:
        """Says which dimensions of a known value vary."""
        if max(variables, default=FIXED) == FIXED:
            return ref
        return self._emit("_acc_barrier", f"{ref.name}.s", self=ref, _variables=variables)

    def _input(self, name: str, dtype: torch.dtype, shape: list[int], variables: list[int]) -> Ref:
        dim = self._batches.dim_of(tuple(shape))
        if dim is None:
            self._whole.append(Ref(name))
        elif dim:
            self.signature.transposed.add(name)
            shape, variables = ([*x[1::-1], *x[2:]] for x in (shape, variables))
        self._graph.inputs.append(graph.Input(name, dtype, [*shape]))
        given = self._sized(Ref(name), variables)
        return self._emit("transpose", f"{name}.t", self=given, dim0=0, dim1=1) if dim else given

    def _load(self, source: Node, position: int) -> Ref:
        variables = [*self._sizing.template.patterns[position].of_shape] if self._sizing else []
        match placement(source):
            case "constant", number:
                full = self._emit("full", f"c{position}", fill_value=number, **type_of(source.meta))
                return self._sized(full, variables)
            case "state", role, stored:
                name = f"{role}_{position}"
                self.signature.loads[name] = position
                layout = decided_layout(source, [*padded_shape(self._plan, position, self._sizing)])
                about = type_of(source.meta) | {"layout": layout}
                if stored != source.meta.stored and source not in self._replaced:
                    about["narrow"] = str(stored)
                if self._with_names and source.name:
                    about["alias"] = source.name
                state = self._emit("_acc_load", name, name=name, role=str(role), **about)
                return self._sized(state, variables)
        self.signature.inputs[f"input_{position}"] = position
        return self._input(
            f"input_{position}", source.meta.stored, [*source.meta.stored_shape], variables
        )

    def _as_written(self, ref: Ref, source: Node) -> Ref:
        """The ranks keep it in a wider type, but integers must wrap around in their own."""
        dtype = source.meta.dtype
        if source.meta.is_continuous or dtype not in graph.SCALAR_TYPES:
            return ref
        return self._emit("to", f"{ref.name}.w", self=ref, dtype=dtype)

    def _op(self, node: Node, position: int) -> Ref:
        call = node.call
        assert call
        self._site = Path(call.site.partition(" (in ")[0]).name if self._with_sites else ""
        if call.op == "item":
            ref = Ref(f"{self._refs[node.inputs[0]].name}.{call.arguments['index']}")
            if node.inputs[0] in self._apart:
                ref = behind_barrier(self._emit, f"{ref.name}.b", ref, node.meta)
            is_cut = node.inputs[0].differentiable and not node.differentiable
            return self._emit("detach", f"{ref.name}.d", self=ref) if is_cut else ref
        name = f"{call.op.removeprefix('_acc_')}#{position}"
        operands = [self._refs[x] for x in node.inputs]
        if not node.differentiable and call is not DETACH and call.op != BACKWARD:
            operands = [
                self._emit("detach", f"{name}.d{index}", self=ref) if x.differentiable else ref
                for index, (x, ref) in enumerate(zip(node.inputs, operands, strict=True))
            ]
        numbers = [self._number(node, position, index) for index in range(len(node.numbers))]
        if self._dtypes.stays_wide(node):
            operands = [
                self._emit("_acc_full_precision", f"{name}.f{index}", self=ref)
                if x.meta.is_continuous
                else ref
                for index, (x, ref) in enumerate(zip(node.inputs, operands, strict=True))
            ]
        if self._sizing and node in self._apart:
            variables = [*self._sizing.template.patterns[position].of_call]
            ref = emit_apart(
                self._emit, name, Sample.of(node), operands, numbers, _variables=variables
            )
            return ref if call.several else behind_barrier(self._emit, f"{name}.b", ref, node.meta)
        form = for_importer(call, [x.meta for x in node.inputs])
        assert form
        op, arguments = form[0], fill_in(form[1], operands, numbers)
        if arguments.get("dtype") and not self._dtypes.rounds(node):
            arguments["dtype"] = call.results[0].stored
        elif arguments.get("dtype") and self._dtypes.rounds_gradient(node):
            op, is_half = "_acc_rounded", node.meta.dtype is torch.float16
            arguments = {"self": operands[0], "is_half": is_half}
        if call is VARIABLE:
            arguments["number"] = position
        if call.op == BACKWARD:
            return self._backward(node, name, arguments)
        return self._emit(op, name, len(call.results) if call.several else None, **arguments)

    def _backward(self, node: Node, name: str, arguments: dict[str, Any]) -> Ref:
        count = len(arguments["variables"])
        gradients = self._emit(BACKWARD, name, count, **arguments)
        if node.differentiable:
            return gradients
        for index in range(count):
            self._emit("detach", f"{name}.d.{index}", self=Ref(f"{name}.{index}"))
        return Ref(f"{name}.d")

    def _number(self, node: Node, position: int, index: int) -> Any:
        constant, number = next(self._constants), node.numbers[index]
        if node.call and node.call.draws:
            count = len(self.signature.keys) + 1
            self.signature.keys[f"key.{count}"] = position
            return self._emit("_acc_use_key", "key", 0, number=count)
        if constant is not None:
            return number
        name = f"number_{position}_{index}"
        self.signature.numbers[name] = position, index
        given = self._input(
            name, torch.float64 if isinstance(number, float) else torch.int64, [], []
        )
        return self._emit("_acc_number", f"{name}.n", self=given, gives_number=True)

    def _store(self, output: Output, index: int) -> None:
        value = {"self": self._refs[output.node], **type_of(output.node.meta)}
        if output.is_fetched:
            self.signature.results[f"result_{index}"] = index
            self._graph.outputs.append(self._emit("_acc_result", f"result_{index}", **value))
        elif output.takes:
            name = f"{output.role}_{self._plan.positions[output.takes]}"
            self._emit("_acc_store", name, 0, name=name, **value)
        else:
            name, role = f"new_{output.role}_{index}", Role(output.role)
            self.signature.stores[name] = index
            self._emit("_acc_store", name, 0, name=name, role=str(role), **value)
