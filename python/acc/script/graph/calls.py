"""What is known of each ATen operator, and of its calls on operands of given shapes."""

import dataclasses
import enum
import functools
from collections.abc import Sequence
from typing import Any

import torch

from acc.script.autograd.formulas import RECURRENT, storage_of
from acc.script.graph.batches import PRODUCTS
from acc.script.graph.importing import ONLY_FOR_SCRIPTS, can_import
from acc.script.graph.nodes import Call, Meta, Number, Operand, meta_of
from acc.script.graph.patterns import Family, Pattern, passes_sizes_on
from acc.script.session import SESSION
from acc.script.tensor.standin import StandIn

_ARITHMETIC = {
    "add", "addcdiv", "addcmul", "clamp", "clamp_max", "clamp_min", "clip", "div", "divide", "ge",
    "gt", "le", "lerp", "lt", "mul", "multiply", "rsub", "sub", "subtract", "true_divide",
}  # fmt: skip
_NUMBERS = frozenset(["alpha", "max", "min", "other", "value", "weight"])
"""These arguments of those ops may change from step to step without a new compilation."""

DROPS = {
    "dropout": "p",
    "feature_dropout": "p",
    "scaled_dot_product_attention": "dropout_p",
    **dict.fromkeys(RECURRENT, "dropout"),
}
"""The ops whose random numbers the ranks draw, and the argument that says whether they do."""


class Kind(enum.Enum):
    PURE = enum.auto()
    VIEW = enum.auto()
    """Or, as `reshape` may be, a copy."""
    WRITES = enum.auto()


@dataclasses.dataclass(eq=False, slots=True)
class Operator:
    overload: Any
    name: str
    """Without the mark of an in-place op."""
    full_name: str
    kind: Kind
    formals: list[Any]
    written: list[str]
    is_imported: bool
    is_composite: bool
    is_random: bool
    gives_tensors: bool
    changes_geometry: bool
    """Whether it changes its operand's sizes or strides, or its place in autograd."""
    varying: frozenset[int | str]
    """The positions and names of the arguments that may become run-time numbers."""

    @property
    def is_reshape(self) -> bool:
        """Strides on the host may differ from those that the script sees, so a view may copy."""
        return self.name in ("view", "_unsafe_view")

    def run(self, /, **arguments: Any) -> Any:
        """Changes no operand, and stays on their device."""
        if self.is_reshape:
            return arguments["self"].reshape(arguments["size"])
        if self.name == "as_strided":  # Within its operand. See rewrites.py.
            x = arguments["self"] = arguments["self"].contiguous()
            arguments["storage_offset"] += x.storage_offset()
        for name in self.written:
            arguments[name] = arguments[name].clone()
        if arguments.get("device") is not None and "self" in arguments:
            arguments["device"] = arguments["self"].device
        return self.overload(**arguments)

    def bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        defaults = {formal.name: formal.default_value for formal in self.formals}
        return defaults | dict(zip(defaults, args, strict=False)) | kwargs


@functools.cache
def operator_of(overload: Any) -> Operator:
    schema = overload._schema
    domain, name = schema.name.split("::")
    formals = list(schema.arguments)
    written = [x.name for x in formals if x.alias_info and x.alias_info.is_write]
    if written == ["self"]:
        name = name.replace("__i", "__") if name.startswith("__") else name.removesuffix("_")
    aliases = any(result.alias_info for result in schema.returns)
    is_random = torch.Tag.nondeterministic_seeded in overload.tags and name not in DROPS
    numbers = [(i, x.name) for i, x in enumerate(formals) if x.name in _NUMBERS]
    gives_tensors = bool(schema.returns) and all("Tensor" in str(x.type) for x in schema.returns)
    return Operator(
        overload,
        name,
        schema.name.partition("::")[2],
        Kind.WRITES if written else Kind.VIEW if aliases else Kind.PURE,
        formals,
        written,
        is_imported=(
            f"{domain}.{name}" in SESSION.engine.runner.machine.ops or name in ONLY_FOR_SCRIPTS
        )
        and gives_tensors
        and overload is not torch.ops.aten.view.dtype
        and not is_random
        and written in ([], ["self"], ["out"]),
        is_composite=torch._C._dispatch_has_kernel_for_dispatch_key(
            overload.name(), "CompositeImplicitAutograd"
        ),
        is_random=is_random,
        gives_tensors=gives_tensors,
        changes_geometry=torch.Tag.inplace_view in overload.tags,
        varying=frozenset(x for pair in numbers for x in pair if name in _ARITHMETIC),
    )


def _key_of(value: Any, tensors: list[torch.Tensor]) -> Any:
    kind = type(value)
    if issubclass(kind, StandIn):
        tensors.append(value)
        return value.cell.meta
    if kind is list or kind is tuple:
        return tuple([x if type(x) is int else _key_of(x, tensors) for x in value])
    if isinstance(value, torch.Tensor):
        tensors.append(value)
        return meta_of(value if value.layout is torch.strided else value.to_dense())
    return kind, value


def _template_of(value: Any, tensors: list[Any]) -> Any:
    if isinstance(value, list | tuple):
        return [_template_of(part, tensors) for part in value]
    if isinstance(value, torch.Tensor):
        tensors.append(value)
        return Operand(len(tensors) - 1)
    return value


class Invocation:
    """An operator with its arguments, sorted into tensors, numbers and all else."""

    __slots__ = ("args", "key", "kwargs", "numbers", "operator", "tensors")

    def __init__(self, operator: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self.operator, self.args, self.kwargs = operator, args, kwargs
        self.tensors: list[torch.Tensor] = []
        self.numbers: list[Any] = []
        key: list[Any] = [operator, *kwargs]
        varying = operator.varying
        for place, value in (*enumerate(args), *kwargs.items()):
            if place in varying and type(value) in (int, float):
                self.numbers.append(value)
                key.append(type(value))
            else:
                key.append(_key_of(value, self.tensors))
        self.key = tuple(key)

    def call(self) -> Call | None:
        """None if the result is the first operand itself, as that of `to` may be."""
        call = SESSION.calls.find(self.key, self._describe)
        return call if call.function else None

    def arguments(self) -> dict[str, Any]:
        return self.operator.bind(self.args, self.kwargs)

    def templates(self) -> tuple[list[Any], dict[str, Any]]:
        tensors: list[Any] = []
        numbers = iter(map(Number, range(len(self.numbers))))
        filled = {
            place: next(numbers)
            if place in self.operator.varying and type(value) in (int, float)
            else _template_of(value, tensors)
            for place, value in (*enumerate(self.args), *self.kwargs.items())
        }
        return [filled[i] for i in range(len(self.args))], {x: filled[x] for x in self.kwargs}

    def plain_call(self) -> Call:
        """Nothing is known of its results."""
        operator = self.operator
        return Call(operator.name, operator.bind(*self.templates()), (), False, operator.run)

    def _describe(self) -> Call:
        operator, call = self.operator, self.plain_call()
        arguments, metas = call.arguments, [_key_of(x, []) for x in self.tensors]
        drops = operator.name in DROPS and arguments[DROPS[operator.name]] > 0
        call.draws = drops and arguments.get("train", True)
        if operator.kind is Kind.VIEW and operator.name not in ("contiguous", "to"):
            return self._by_trying(call, metas)  # Whether it copies depends on the very sizes.
        heads = [x.shape[-3] for x in metas if arguments.get("enable_gqa") and len(x.shape) > 2]
        pattern = Pattern(self.key, pinned=heads)  # One count of heads must divide the other.
        if (family := SESSION.families.get(pattern.key)) and family.results:
            call.results = tuple(map(pattern.specialise, family.results))
            call.several, call.is_for_ranks = family.several, family.is_for_ranks
        else:
            self._by_trying(call, metas)
            is_general = passes_sizes_on(operator.name, operator.overload) and not call.is_view
            results = pattern.generalise(call.results) if is_general else ()
            if not family:
                family = Family(results, call.several, call.is_for_ranks)
                SESSION.families[pattern.key] = family
        call.formulas = family.formulas
        return call

    def _by_trying(self, call: Call, metas: list[Meta]) -> Call:
        operator = self.operator
        if operator.is_reshape:  # The call itself would copy what these strides cannot view.
            metas[0].empty("meta").view(call.arguments["size"])
        first, outcome = self._try_out(call, metas)
        several = isinstance(outcome, list | tuple)
        results = list(outcome) if several else [outcome]
        if outcome is first and operator.name in ("contiguous", "to", "dropout", "positive"):
            call.function = None
            return call
        call.results, call.several = tuple(map(meta_of, results)), several
        call.is_view = operator.kind is Kind.VIEW and (
            operator.is_reshape
            or all(storage_of(result) == storage_of(first) for result in results)
        )
        call.offsets = tuple(int(result.storage_offset()) for result in results)
        call.is_for_ranks = can_import(call, metas, self.numbers)
        return call

    def _try_out(self, call: Call, metas: list[Meta]) -> tuple[torch.Tensor, Any]:
        """Where tensors without data fail, zeros give the shapes, or PyTorch's usual error."""
        with torch.autocast("cpu", enabled=False), torch.no_grad():
            try:
                examples = [_example(shaped, "meta") for shaped in metas]
                if call.op in RECURRENT and "batch_first" in call.arguments:
                    outcome = _over_all_times(call, examples)
                else:
                    outcome = call.on_host(examples, self.numbers)
                # Without data, PyTorch does not refuse operands of two types.
                if call.op not in PRODUCTS or len({x.dtype for x in metas[:2]}) == 1:
                    return examples[0], outcome
            except (RuntimeError, AssertionError, IndexError, ValueError, TypeError):
                pass
            examples = [
                _example(shaped, "cpu") if isinstance(x, StandIn) else x
                for x, shaped in zip(self.tensors, metas, strict=True)
            ]
            with torch.random.fork_rng(devices=[]):
                return examples[0], call.on_host(examples, self.numbers)


def _over_all_times(call: Call, examples: list[torch.Tensor]) -> list[torch.Tensor]:
    """A recurrent layer's results, from those for its first time."""
    time = int(call.arguments["batch_first"])
    first, *states = call.on_host([examples[0].narrow(time, 0, 1), *examples[1:]], ())
    shape = examples[0].size(time), first.size(1 - time), first.size(2)
    return [first.new_empty(shape).transpose(0, time), *states]


def _example(shaped: Meta, device: str) -> torch.Tensor:
    example = shaped.empty(device)
    if device != "meta":
        example.new_empty(0).set_(example.untyped_storage()).zero_()
    return example
