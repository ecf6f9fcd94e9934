"""A TorchScript file's modules, through PyTorch's C++ loader: 2.16 has no torch.jit.load."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

_NATIVE: Any = torch._C


class Submodule:
    def __init__(self, module: Any, path: str) -> None:
        self.module, self.path = module, path

    def path_of(self, attribute: str) -> str:
        return f"{self.path}.{attribute}" if self.path else attribute

    @property
    def class_name(self) -> str:
        return str(self.module.qualified_name)

    @property
    def parameters(self) -> dict[str, torch.Tensor]:
        return _present(_NATIVE.ParameterDict(self.module))

    @property
    def buffers(self) -> dict[str, torch.Tensor]:
        return _present(_NATIVE.BufferDict(self.module))

    def walk(self) -> Iterator["Submodule"]:
        """Itself and all below it, a shared module under each of its paths."""
        yield self
        for name in _present(_NATIVE.ModuleDict(self.module)):
            yield from Submodule(self.module.getattr(name), self.path_of(name)).walk()


def _present(slots: Any) -> dict[str, Any]:
    return {name: value for name, value in slots.items() if value is not None}


def load(path: Path) -> Submodule:
    unit = _NATIVE.CompilationUnit()
    return Submodule(_NATIVE.import_ir_module(unit, str(path), torch.device("cpu"), {}, False), "")
