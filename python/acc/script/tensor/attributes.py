"""The attributes that a script sets on a stand-in, apart from acc's own."""

from collections.abc import Iterator, MutableMapping
from typing import Any

import torch

OWN_ATTRIBUTES = ("cell", "link", "deferred", "viewed", "_is_param", "padded", "twin")
all_attributes = vars(torch.Tensor)["__dict__"].__get__


class ScriptsAttributes(MutableMapping[str, Any]):
    """A stand-in's `__dict__` without acc's entries, since savers copy what they find there."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._all: dict[str, Any] = all_attributes(tensor)

    def __getitem__(self, name: str) -> Any:
        if name in OWN_ATTRIBUTES:
            raise KeyError(name)
        return self._all[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self._all[name] = value

    def __delitem__(self, name: str) -> None:
        del self._all[name]

    def __iter__(self) -> Iterator[str]:
        return iter([name for name in self._all if name not in OWN_ATTRIBUTES])

    def __len__(self) -> int:
        return len(self._all.keys() - OWN_ATTRIBUTES)

    def copy(self) -> dict[str, Any]:
        return dict(self)

    def __reduce__(self) -> Any:
        return dict, (dict(self),)


def replace_attributes(tensor: torch.Tensor, given: dict[str, Any]) -> None:
    kept = dict(given)
    (own := ScriptsAttributes(tensor)).clear()
    own.update(kept)
