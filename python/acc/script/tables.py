"""Tables of what was found out about shapes. A script may meet new ones for as long as it runs."""

import collections
import functools
import weakref
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

_Key = TypeVar("_Key", bound=Hashable)
_Value = TypeVar("_Value")


class Bounded(dict[_Key, _Value]):
    """It starts afresh when it is full, which keeps a look-up as quick as a dict's."""

    def __init__(self, size: int) -> None:
        self._size = size

    def __setitem__(self, key: _Key, value: _Value) -> None:
        if len(self) >= self._size:
            self.clear()
        super().__setitem__(key, value)


class Interned(Generic[_Value]):
    """One object for each key, as long as anything holds it. The table holds only the newest."""

    def __init__(self, size: int) -> None:
        self._alive: weakref.WeakValueDictionary[Hashable, _Value] = weakref.WeakValueDictionary()
        self._newest: collections.deque[_Value] = collections.deque(maxlen=size)

    def __len__(self) -> int:
        return len(self._alive)

    def find(self, key: Hashable, make: Callable[[], _Value]) -> _Value:
        if (value := self._alive.get(key)) is None:
            self._newest.append(value := self._alive.setdefault(key, make()))
        return value


def interned(size: int) -> Callable[[Callable[..., _Value]], Callable[..., _Value]]:
    """Like `lru_cache`, for a function whose results are compared by identity."""

    def decorate(make: Callable[..., _Value]) -> Callable[..., _Value]:
        table: Interned[_Value] = Interned(0)

        @functools.lru_cache(size)
        @functools.wraps(make)
        def find(*args: Any) -> _Value:
            return table.find(args, lambda: make(*args))

        return find

    return decorate
