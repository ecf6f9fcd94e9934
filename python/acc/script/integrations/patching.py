"""Replacing names in PyTorch and its libraries, until acc is disabled."""

import contextlib
import functools
import importlib.abc
import importlib.util
import inspect
import os
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from acc.versions import reaching_into

_ABSENT = object()


class Patches(contextlib.ExitStack):
    """Closing it undoes them."""

    def set(self, owner: Any, name: str, value: Any) -> None:
        """Replaces a name. One that is gone would no longer be called, so that is an error."""
        getattr(owner, name)
        before = vars(owner).get(name, _ABSENT)
        setattr(owner, name, value)
        if before is _ABSENT:
            self.callback(delattr, owner, name)
        else:
            self.callback(setattr, owner, name, before)

    def wrap(self, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        """The wrapper gets the original first. Who kept it gets the original, once undone."""
        original = getattr(owner, name)
        is_active = [True]
        self.callback(is_active.clear)

        @functools.wraps(original)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            return wrapper(original, *args, **kwargs) if is_active else original(*args, **kwargs)

        self.set(owner, name, wrapped)

    def add(self, owner: Any, name: str, value: Any) -> None:
        setattr(owner, name, value)
        self.callback(delattr, owner, name)

    def wrap_everywhere(self, module: ModuleType, name: str, wrapper: Callable[..., Any]) -> None:
        """Also in the modules of its package that have imported it by name."""
        original, package = inspect.unwrap(getattr(module, name)), module.__name__.partition(".")[0]
        for other in [x for path, x in sys.modules.items() if path.partition(".")[0] == package]:
            if inspect.unwrap(vars(other).get(name, _ABSENT)) is original:
                self.wrap(other, name, wrapper)

    def after_import(self, actions: dict[str, Callable[[Any], None]]) -> None:
        """Each patches the module of that name, now or when the script imports it."""
        sys.meta_path.insert(0, finder := _AfterImport(actions))
        self.callback(sys.meta_path.remove, finder)


@contextlib.contextmanager
def with_variables(**values: str) -> Iterator[None]:
    before = {name: os.environ[name] for name in values.keys() & os.environ.keys()}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values.keys() - before.keys():
            os.environ.pop(name, None)
        os.environ.update(before)


class _AfterImport(importlib.abc.MetaPathFinder):
    def __init__(self, actions: dict[str, Callable[[ModuleType], None]]) -> None:
        self._actions = actions
        for name in [name for name in actions if name in sys.modules]:
            self._patch(actions.pop(name), sys.modules[name])

    @staticmethod
    def _patch(action: Callable[[ModuleType], None], module: ModuleType) -> None:
        with reaching_into(module.__name__.partition(".")[0]):
            action(module)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if not (action := self._actions.pop(name, None)):
            return None
        spec: Any = importlib.util.find_spec(name)
        if not spec:
            return None
        self._actions[name] = action  # This may be only a look, with the import yet to come.
        execute = spec.loader.exec_module

        def execute_and_patch(module: ModuleType) -> None:
            execute(module)
            self._patch(action, module)

        spec.loader.exec_module = execute_and_patch
        return spec
