"""Reads a module that `torch.jit.save` wrote, traced or scripted."""

import contextlib
import pickle
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from acc import versions
from acc.capture.graph import (
    BATCH,
    ONLY_IN_SCRIPTS,
    Graph,
    Input,
    Kind,
    ModelError,
    first_line,
    is_standard_layer,
    leaves,
)
from acc.capture.guessing import guess_inputs
from acc.capture.interpreter import Interpreter
from acc.capture.modules import Submodule, load
from acc.capture.recorder import Recorder, Value

_DERIVED_BUFFERS = re.compile(
    r"\w*inv_freq|position_ids|token_type_ids|bias|masked_bias|causal_mask|embed_scale|\w+_cached"
)
"""TorchScript forgets `persistent=False`. These are the buffers that Transformers marks so."""

_Ranks = list[int | None]
"""Of a graph's outputs, where they are known."""

_UNDER_DECORATOR = re.compile(
    r": (\w+)\n.*_contextlib\.py\(\d+\): decorate_context\n(?s:.*)jit/_trace\.py"
)
"""In the call stack that a trace keeps for each op: a function under @torch.no_grad()."""


def read_torchscript(path: Path, stated: dict[str, Input]) -> Graph:
    versions.require(versions.FOR_FILES)
    return _Reader(path).read(stated)


class _Reader:
    def __init__(self, path: Path) -> None:
        try:
            self.root = load(path)
            forward = self.root.module._get_method("forward")
        except Exception as error:
            raise ModelError(
                f"PyTorch {torch.__version__} cannot read it as TorchScript with a forward method "
                f"({first_line(error)}). A file from torch.save has weights but no "
                "graph; write one with "
                "torch.export.save(torch.export.export(model, inputs), 'model.pt2')"
            ) from error
        if self.root.module._get_forward_hooks() or self.root.module._get_forward_pre_hooks():
            raise ModelError("the outermost module has hooks; call it from a module around it")
        self.graph, self.formals = forward.inlined_graph, forward.schema.arguments[1:]
        self.traced = _traced_inputs(path)
        self.decorated = _find_decorated(self.graph)
        self.has_read_mode = False

    def read(self, stated: dict[str, Input]) -> Graph:
        shapes, captured, ranks = self.capture_training(stated)
        if self.has_read_mode:
            self.add_evaluation(captured, shapes, ranks)
        is_trace = self.traced or any(
            "jit/_trace.py" in x.sourceRange() for x in self.graph.nodes()
        )
        if is_trace and not all(is_standard_layer(x.class_name) for x in self.root.walk()):
            names = ", ".join(sorted(set(self.decorated.values())))
            restored = f" The decorator on {names} is taken for @torch.no_grad()." if names else ""
            captured.blind_spots = (
                "a trace does not show `with torch.no_grad()`, so gradients pass where that would "
                "stop them; torch.export.save keeps it. Nor does it show an assignment to a "
                "buffer, or what `if self.training` does in evaluation; "
                f"{ONLY_IN_SCRIPTS}.{restored}"
            )
        return captured

    def capture_training(self, stated: dict[str, Input]) -> tuple[dict[str, Input], Graph, _Ranks]:
        # Some layers in evaluation mode are a choice, and the whole model in it is not.
        module = self.root.module
        training = None if module.hasattr("training") and module.getattr("training") else True
        formals = self.formals[len(self.traced) :]
        unknown = [f.name for f in formals if f.name not in stated and not f.has_default_value()]
        if not unknown:
            return stated, *self.capture(stated, training)
        for guess in guess_inputs(self.root, str(self.graph), unknown):
            shapes = stated | {declared.name: declared for declared in guess}
            with contextlib.suppress(ModelError):
                captured, ranks = self.capture(shapes, training, is_guess=True)
                flags = " ".join(f"--input-shape {declared}" for declared in guess)
                captured.warnings.append(
                    f"the file does not record its inputs' shapes; guessed {flags}"
                )
                return shapes, captured, ranks
        raise ModelError(
            f"it does not record the shape of {', '.join(unknown)}; state each input as in "
            f"--input-shape {unknown[0]}=batch,3,32,32 or --input-shape {unknown[-1]}=batch:int64"
        )

    def add_evaluation(self, graph: Graph, shapes: dict[str, Input], ranks: _Ranks) -> None:
        try:
            graph.evaluation, own_ranks = self.capture(shapes, training=False)
        except ModelError as error:
            graph.warnings.append(
                f"in evaluation mode, {error}; so evaluation and prediction take the branches "
                "of training"
            )
            return
        graph.evaluation_has_loss = graph.evaluation.outputs == graph.outputs and all(
            one == other or None in (one, other)
            for one, other in zip(ranks, own_ranks, strict=True)
        )
        if not graph.evaluation_has_loss:
            graph.warnings.append(
                "the model has other outputs in evaluation mode, so eval_loss takes the branches "
                "of training, with dropout off"
            )

    def capture(
        self, shapes: dict[str, Input], training: bool | None, is_guess: bool = False
    ) -> tuple[Graph, _Ranks]:
        recorder = Recorder("evaluation" if training is False else "")
        arguments = _declare_arguments(recorder, self.formals, self.traced, shapes)
        state = dict(_declare_state(recorder, self.root))
        interpreter = Interpreter(recorder, state, training, lambda node: node in self.decorated)
        [returned] = interpreter.run(self.graph, [self.root, *arguments])
        if is_guess:
            recorder.examples.of(returned, "the result")
            if interpreter.has_warned:
                raise ModelError("forward warns, as losses do of a target that only broadcasts")
        self.has_read_mode = interpreter.has_read_mode
        if self.has_read_mode:
            recorder.examples.catch_up()
        examples = [x.example for x in leaves(returned) if isinstance(x, Value)]
        return recorder.finish(returned), [getattr(x, "ndim", None) for x in examples]


def _find_decorated(graph: Any) -> dict[Any, str]:
    """The nodes of a trace that ran under a decorator of the grad mode, with their function."""
    ops = [node for node in graph.nodes() if node.kind().startswith("aten::")]
    found = {node: _UNDER_DECORATOR.search(node.sourceRange()) for node in ops}
    decorated = {node: match[1] for node, match in found.items() if match}
    # Around the whole model, it was there for the sake of tracing.
    is_around_all = all(node in decorated for node in ops if node.kind() != "aten::Int")
    return {} if is_around_all else decorated


class _ExampleReader(pickle.Unpickler):
    """A trace keeps its example inputs' shapes and types, but not their data."""

    def persistent_load(self, storage: Any) -> Any:
        return storage[1].dtype

    def find_class(self, module: str, name: str) -> Any:
        if name == "_rebuild_tensor_v2":
            return lambda dtype, _, shape, *rest: torch.empty(shape, dtype=dtype, device="meta")
        if module == "torch" and name.endswith("Storage"):
            return torch.serialization.StorageType(name)
        if module == "torch.jit._pickle":
            return lambda container, *_: container
        return dict if name == "OrderedDict" else lambda *fields: fields


def _traced_inputs(path: Path) -> list[Any]:
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            if name.endswith("/traced_inputs.pkl"):
                return list(_ExampleReader(archive.open(name)).load().get("forward", []))
    return []


def _declare_arguments(
    recorder: Recorder, formals: list[Any], traced: list[Any], stated: dict[str, Input]
) -> list[Any]:
    names = [formal.name for formal in formals]
    examples = dict(zip(names, traced, strict=False))
    unused = dict(stated)

    def declare(name: str, example: Any) -> Any:
        if name in unused:
            return recorder.add_input(unused.pop(name))
        if isinstance(example, dict):
            return {key: declare(key, part) for key, part in example.items()}
        if isinstance(example, list | tuple):
            return [declare(f"{name}_{index}", part) for index, part in enumerate(example)]
        if not isinstance(example, torch.Tensor):
            return example
        shape = [BATCH, *example.shape[1:]] if example.dim() else []
        return recorder.add_input(Input(name, example.dtype, shape))

    arguments = [declare(f.name, examples.get(f.name, f.default_value)) for f in formals]
    if unused:
        raise ModelError(f"--input-shape {', '.join(unused)}: forward takes {', '.join(names)}")
    return arguments


def _declare_state(recorder: Recorder, root: Submodule) -> Iterator[tuple[str, Value]]:
    for owner in root.walk():
        from_transformers = owner.class_name.startswith("__torch__.transformers.")
        for kind, tensors in (Kind.PARAMETER, owner.parameters), (Kind.BUFFER, owner.buffers):
            for name, tensor in tensors.items():
                is_derived = (
                    kind is Kind.BUFFER and from_transformers and _DERIVED_BUFFERS.fullmatch(name)
                )
                role = Kind.CONSTANT_TENSOR if is_derived else kind
                yield owner.path_of(name), recorder.add_weight(owner.path_of(name), role, tensor)
