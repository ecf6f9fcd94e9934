"""What a call compiles to, apart from its numbers. The importer says so, and no list of ops."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import torch

from acc.capture import encoding, graph
from acc.capture.graph import SCALAR_TYPES, Ref
from acc.script.graph.importing import Emit, emitter_for, for_importer, type_of
from acc.script.graph.nodes import BACKWARD, Call, Meta, Node, fill_in
from acc.script.session import SESSION

_ON_ANY_SHAPES = (BACKWARD, "_acc_total_norm")


@dataclasses.dataclass(frozen=True, slots=True)
class Form:
    digest: Any
    numbers: tuple[int, ...] = ()
    """Sizes, offsets and constants. A float is given as the bits of a double."""
    sizes: tuple[int, ...] = ()
    """Which of them are sizes."""
    tables: dict[int, torch.Tensor] = dataclasses.field(default_factory=dict)
    """Constants of many elements, by the hash that stands among the numbers."""


_OF_SOURCE = Form(None)


@dataclasses.dataclass(eq=False, slots=True)
class Sample:
    """What stands at a place of a plan. Unlike a node, it keeps no tensor alive."""

    call: Call | None
    """None for a value that is known."""
    meta: Meta
    operands: tuple[Meta, ...] = ()
    numbers: tuple[Any, ...] = ()

    @classmethod
    def of(cls, node: Node) -> "Sample":
        return cls(node.call, node.meta, tuple([x.meta for x in node.inputs]), node.numbers)

    @property
    def form(self) -> Form:
        """After `find_forms`."""
        return self.call.form if self.call else _OF_SOURCE

    @property
    def all_numbers(self) -> tuple[int, ...]:
        return *self.meta.stored_shape, *self.form.numbers


def has_own_sizes(call: Call) -> bool:
    """The calls that acc adds itself take their operands' sizes, whatever those are."""
    return bool(call.results) and call.op not in _ON_ANY_SHAPES


def behind_barrier(emit: Emit, name: str, ref: Ref, shaped: Meta) -> Ref:
    dtype = shaped.dtype if shaped.dtype in SCALAR_TYPES else shaped.stored
    return emit("_acc_barrier", name, self=ref, dtype=dtype)


def emit_apart(
    emit: Emit,
    name: str,
    sample: Sample,
    operands: Sequence[Ref],
    numbers: Sequence[Any],
    **marks: Any,
) -> Ref:
    """So that it comes to the same ops in any graph. Its results still need their barriers."""
    call = sample.call
    assert call
    operands = [
        behind_barrier(emit, f"{name}.o{index}", ref, shaped)
        for index, (ref, shaped) in enumerate(zip(operands, sample.operands, strict=True))
    ]
    numbers = [
        emit("_acc_barrier", f"{name}.n{index}", self=number, gives_number=True)
        for index, number in enumerate(() if call.draws else numbers)
    ]
    form = for_importer(call, sample.operands)
    assert form
    count = len(call.results) if call.several else None
    return emit(form[0], name, count, **fill_in(form[1], operands, numbers), **marks)


def find_forms(samples: Iterable[Sample]) -> None:
    """One request serves all the calls that are new."""
    new = {x.call: x for x in samples if x.call and not x.call.form}
    asked = {call: sample for call, sample in new.items() if has_own_sizes(call)}
    for call in new.keys() - asked.keys():
        call.form = Form(repr((call.op, call.arguments)))
    if not asked:
        return
    trial = graph.Graph()
    emit = emitter_for(trial)
    zeros: dict[Meta, Ref] = {}
    for index, sample in enumerate(asked.values()):
        for shaped in sample.operands:
            if shaped not in zeros:
                zeros[shaped] = emit("zeros", f"zeros_{len(zeros)}", **type_of(shaped))
        operands = [zeros[x] for x in sample.operands]
        emit_apart(emit, f"call_{index}", sample, operands, sample.numbers, _describes=True)
    trial.outputs.append(emit("zeros", "done", size=[]))
    forms = SESSION.engine.runner.compiler.forms(encoding.encode(trial))
    if len(forms) != len(asked):
        if len(asked) == 1:  # It cannot be imported at these sizes, as compiling it will say.
            next(iter(asked)).form = Form(object())
        for sample in asked.values():
            find_forms([sample])
        return
    for (call, sample), form in zip(asked.items(), forms, strict=True):
        dtypes = [x.dtype for x in (*sample.operands, *call.results)]
        tables = {int(number): _table(**x) for number, x in form["tables"].items()}
        call.form = Form(
            (form["digest"], *dtypes), tuple(form["numbers"]), tuple(form["sizes"]), tables
        )


def _table(shape: list[int], elements: list[Any]) -> torch.Tensor:
    if isinstance(elements[0], str):
        return torch.tensor([*map(float, elements)], dtype=torch.float64, device="cpu").view(shape)
    return torch.tensor(elements, device="cpu").view(shape)
