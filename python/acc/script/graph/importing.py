"""A call as the compiler's importer reads it, and whether that has a rule for it."""

from collections.abc import Callable, Sequence
from typing import Any

from acc.capture import encoding, graph
from acc.capture.graph import SCALAR_TYPES, Ref
from acc.script.graph.nodes import Call, Meta, fill_in
from acc.script.session import SESSION

Emit = Callable[..., Ref]
"""Takes an op, a name, the count of results if there are several, and the arguments."""

_AS_PAIRS = frozenset(["view_as_complex", "view_as_real"])
"""The ranks keep a complex number as a pair along one more dimension, so these do nothing."""
ONLY_FOR_SCRIPTS = _AS_PAIRS | {"as_strided"}

_RESHAPES = _AS_PAIRS | {"_unsafe_view", "alias", "clone", "contiguous", "flatten", "reshape"}
_RESHAPES |= {"squeeze", "unflatten", "unsqueeze", "view"}
_PAIRWISE = {"add", "cat", "index_select", "narrow", "neg", "select", "slice", "split", "sub"}
_PAIRWISE |= {"split_with_sizes", "transpose", "unbind"}
_SIZES = {"end", "index", "length", "normalized_shape", "output_size", "repeats", "shape", "size"}
_SIZES |= {"split_size", "split_sizes", "start", "storage_offset"}
"""Arguments whose values decide nothing about whether there is a rule."""


def emitter_for(target: graph.Graph, site: Callable[[], str] = str) -> Emit:
    def emit(op: str, name: str, count: int | None = None, /, **arguments: Any) -> Ref:
        results = [Ref(name)] if count is None else [Ref(f"{name}.{i}") for i in range(count)]
        target.nodes.append(graph.Node(f"aten.{op}", arguments, results, site()))
        return Ref(name)

    return emit


def type_of(shaped: Meta) -> dict[str, Any]:
    return {"size": list(shaped.stored_shape), "dtype": shaped.stored}


def for_importer(call: Call, operands: Sequence[Meta]) -> tuple[str, dict[str, Any]] | None:
    """The op and its arguments on real numbers, if it has such a form."""
    arguments = {name: x for name, x in call.arguments.items() if name != "out"}
    if call.op == "as_strided":  # A file's would mean the storage of a tensor with any strides.
        return "_acc_strided", arguments
    kinds = [x.dtype.is_complex for x in (*operands, *call.results) if x.is_continuous]
    if not any(kinds) or call.op.startswith("_acc_") or call.op == "detach":
        return call.op, arguments
    shape, rank = list(call.results[0].stored_shape), len(operands[0].shape) if operands else 0
    if call.op in _AS_PAIRS or (all(kinds) and call.op in _RESHAPES):
        return "reshape", {"self": arguments["self"], "shape": shape}
    if all(kinds) and call.op == "expand":
        return "expand", arguments | {"size": shape}
    if all(kinds) and call.op == "permute":
        return "permute", arguments | {"dims": [*(x % rank for x in arguments["dims"]), rank]}
    if (
        all(kinds)
        and call.op in _PAIRWISE
        and (call.op not in ("add", "sub") or len(operands) == 2)
    ):
        dims = {name: x % rank for name, x in arguments.items() if name.startswith("dim") and rank}
        return call.op, arguments | dims
    return None


def can_import(call: Call, operands: Sequence[Meta], numbers: Sequence[Any]) -> bool:
    """Asks the compiler once for each form of an op."""
    known_types = all(x.dtype.to_real() in SCALAR_TYPES for x in (*operands, *call.results))
    is_plain = not any(isinstance(x, complex) for x in (*numbers, *call.arguments.values()))
    if not (known_types and is_plain and call.results and (form := for_importer(call, operands))):
        return False
    op, arguments = form
    key = repr((
        op,
        [item for item in arguments.items() if item[0] not in _SIZES],
        [(len(x.shape), x.dtype, x.count == 0) for x in (*operands, *call.results)],
    ))  # fmt: skip
    if key not in SESSION.importable:
        trial = _alone(call, op, arguments, operands, numbers)
        SESSION.importable[key] = SESSION.engine.runner.compiler.can_import(encoding.encode(trial))
    return SESSION.importable[key]


def _alone(
    call: Call, op: str, arguments: dict[str, Any], operands: Sequence[Meta], numbers: Sequence[Any]
) -> graph.Graph:
    trial = graph.Graph()
    emit = emitter_for(trial)
    inputs = [Ref(f"operand_{index}") for index in range(len(operands))]
    for ref, shaped in zip(inputs, operands, strict=True):
        if shaped.count:
            trial.inputs.append(graph.Input(ref.name, shaped.stored, [*shaped.stored_shape]))
        else:
            emit("zeros", ref.name, **type_of(shaped))
    emit(op, "result", len(call.results), **fill_in(arguments, inputs, numbers))
    for index, shaped in enumerate(call.results):
        result = Ref(f"result.{index}")
        trial.outputs.append(
            emit("_acc_result", f"checked_{index}", self=result, **type_of(shaped))
        )
    return trial
