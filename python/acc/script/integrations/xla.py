"""Stands in for torch_xla, which would load libtpu here and keep the ranks from it."""

import importlib.abc
import importlib.machinery
import importlib.util
import os
import sys
from types import ModuleType
from typing import Any

from acc.script.integrations.patching import Patches, with_variables
from acc.script.integrations.xla_names import MODULES
from acc.script.session import SESSION


def _lack_of(name: str) -> str:
    return f"acc stands in for torch_xla, and has no {name}; use plain PyTorch, which acc shards"


class _StandIn(ModuleType):
    def __getattr__(self, name: str) -> Any:
        raise AttributeError(_lack_of(f"{self.__name__}.{name}"))


class _NoOtherModules(importlib.abc.MetaPathFinder):
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        if name.startswith("torch_xla."):
            raise ModuleNotFoundError(_lack_of(name), name=name)


def patch_xla(patches: Patches) -> None:
    """Only where the script could have imported it, or the target is its kind."""
    is_wanted = SESSION.engine.runner.machine.has_own_compiler
    if "torch_xla" in sys.modules or not (is_wanted or importlib.util.find_spec("torch_xla")):
        return
    # Accelerate and Transformers then keep to their usual ways.
    if "USE_TORCH_XLA" not in os.environ:
        patches.enter_context(with_variables(USE_TORCH_XLA="0"))
    sys.meta_path.insert(0, finder := _NoOtherModules())
    patches.callback(sys.meta_path.remove, finder)
    for suffix, names in MODULES.items():
        name = "torch_xla" + suffix
        module = sys.modules[name] = _StandIn(name)
        vars(module).update(names, __path__=[], __spec__=importlib.machinery.ModuleSpec(name, None))
        patches.callback(sys.modules.pop, name)
        if suffix:
            parent, _, own = name.rpartition(".")
            setattr(sys.modules[parent], own, module)
