"""Which part of a tensor each rank holds. It follows State in acc/Program/Program.h."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

STAGE_AXIS = "pp"


class Split(NamedTuple):
    """Position p of the axis holds `tile` entries of a dimension, from p * tile on."""

    axis: str
    dim: int
    tile: int


@dataclasses.dataclass(frozen=True, eq=False, slots=True)
class Layout:
    """Equal ones are one object."""

    view: tuple[int, ...]
    """The shape in which it is divided. A packed projection has a dimension for its parts."""
    splits: tuple[Split, ...]
    """Each divides what those before it left."""
    stage: int | None
    """The stage of a pipeline that holds it, unless all do."""

    @property
    def local_shape(self) -> list[int]:
        """Padding included."""
        tiles = {split.dim: split.tile for split in self.splits}
        return [tiles.get(dim, size) for dim, size in enumerate(self.view)]


layout_of = functools.cache(Layout)


class Part(NamedTuple):
    rank: int
    box: tuple[slice, ...]
    """In the view. It is smaller than the rank's memory where that has padding."""
    is_copy: bool
    """Whether a lower rank has the same."""


@dataclasses.dataclass(frozen=True)
class Mesh:
    """Ranks are numbered row-major over the axes, which are those of several devices."""

    axes: tuple[tuple[str, int], ...]

    @property
    def devices(self) -> int:
        return math.prod(size for _, size in self.axes)

    @property
    def stages(self) -> int:
        return self.size(STAGE_AXIS)

    def size(self, axis: str) -> int:
        return dict(self.axes).get(axis, 1)

    def position(self, axis: str, rank: int) -> int:
        for name, size in reversed(self.axes):
            rank, position = divmod(rank, size)
            if name == axis:
                return position
        return 0

    def stage(self, rank: int) -> int:
        return self.position(STAGE_AXIS, rank)

    def start(self, splits: Sequence[Split], rank: int) -> int:
        """The rank's first entry of a dimension that all of the splits divide."""
        return sum(self.position(split.axis, rank) * split.tile for split in splits)

    def parts(self, layout: Layout) -> list[Part]:
        """One for each rank that has memory for the tensor."""
        parts, seen = [], set()
        for rank in range(self.devices):
            if layout.stage not in (None, self.stage(rank)):
                continue
            ranges = [range(size) for size in layout.view]
            for axis, dim, tile in layout.splits:
                ranges[dim] = ranges[dim][self.position(axis, rank) * tile :][:tile]
            box = tuple(slice(x.start, x.stop) for x in ranges)
            parts.append(Part(rank, box, tuple(ranges) in seen))
            seen.add(tuple(ranges))
        return parts
