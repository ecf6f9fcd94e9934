"""Reads a module that `torch.jit.save` wrote, traced or scripted."""

import contextlib
import pickle
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from acc.capture.graph import BATCH, Graph, Input, Kind, ModelError, first_line
from acc.capture.guessing import guess_inputs
from acc.capture.interpreter import Interpreter, Submodule
from acc.capture.recorder import Recorder, Value

_DERIVED_BUFFERS = re.compile(
    r"\w*inv_freq|position_ids|token_type_ids|bias|masked_bias|causal_mask|embed_scale|\w+_cached"
)
"""TorchScript forgets `persistent=False`. These are the buffers that Transformers marks so."""


def read_torchscript(path: Path, stated: dict[str, Input]) -> Graph:
    try:
        module = torch.jit.load(path, map_location="cpu")
        graph = module.inlined_graph
    except Exception as error:
        raise ModelError(
            f"PyTorch {torch.__version__} cannot read it as TorchScript with a forward method "
            f"({first_line(error)}). A file from torch.save has weights but no "
            "graph; write one with "
            "torch.export.save(torch.export.export(model, inputs), 'model.pt2')"
        ) from error
    if not module.training:
        module.train()  # A script reads this flag as it runs. A trace has it baked in.

    traced = _traced_inputs(path)
    formals = module.forward.schema.arguments[1 + len(traced) :]
    unknown = [f.name for f in formals if f.name not in stated and not f.has_default_value()]
    if not unknown:
        return _capture(module, graph, traced, stated, is_guess=False)

    for guess in guess_inputs(module, unknown):
        shapes = stated | {declared.name: declared for declared in guess}
        with contextlib.suppress(ModelError):
            captured = _capture(module, graph, traced, shapes, is_guess=True)
            flags = " ".join(f"--input-shape {declared}" for declared in guess)
            captured.warnings.append(
                f"the file does not record its inputs' shapes; guessed {flags}"
            )
            return captured
    raise ModelError(
        f"it does not record the shape of {', '.join(unknown)}; state each input as in "
        f"--input-shape {unknown[0]}=batch,3,32,32 or --input-shape {unknown[-1]}=batch:int64"
    )


def _capture(
    module: Any, graph: Any, traced: list[Any], stated: dict[str, Input], is_guess: bool
) -> Graph:
    recorder = Recorder()
    arguments = _declare_arguments(recorder, module, traced, stated)
    interpreter = Interpreter(recorder, dict(_declare_state(recorder, module)))
    [returned] = interpreter.run(graph, [Submodule(module._c, ""), *arguments])
    if is_guess:
        recorder.examples.of(returned, "the result")
        if interpreter.has_warned:
            raise ModelError("forward warns, as losses do of a target that only broadcasts")
    return recorder.finish(returned)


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
    recorder: Recorder, module: Any, traced: list[Any], stated: dict[str, Input]
) -> list[Any]:
    formals = module.forward.schema.arguments[1:]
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


def _declare_state(recorder: Recorder, root: Any) -> Iterator[tuple[str, Value]]:
    for path, module in root.named_modules(remove_duplicate=False):
        owner = Submodule(module._c, path)
        from_transformers = module._c.qualified_name.startswith("__torch__.transformers.")
        for kind, tensors in (Kind.PARAMETER, module._parameters), (Kind.BUFFER, module._buffers):
            for name, tensor in tensors.items():
                if tensor is None:
                    continue
                is_derived = (
                    kind is Kind.BUFFER and from_transformers and _DERIVED_BUFFERS.fullmatch(name)
                )
                role = Kind.CONSTANT_TENSOR if is_derived else kind
                yield owner.path_of(name), recorder.add_weight(owner.path_of(name), role, tensor)
