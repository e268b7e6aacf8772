"""The tile of the staged variant: a box of elements, with long runs on both sides.

All tiles are the same box. The last one along an axis moves back until it fits, and so writes some
elements a second time, with the same values. No access then needs a check of its coordinates.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from ...arith import ceil_div, round_up
from ...hardware.banks import SECTOR_BYTES
from ..axes import Axis, Permutation
from ..kernel import LINE_BYTES, VECTOR_BYTES
from .kernel import staged_room

# What it costs if neighbouring tiles meet at a multiple of only so many bytes, on either side.
_SEAM_COSTS = {128: 0.0, 64: 0.01, 32: 0.02, 16: 0.06, 8: 0.1, 4: 0.12, 2: 0.14, 1: 0.14}
_HALVING_COST = 0.04  # of a tile that is half as long as it might be


@dataclass(frozen=True)
class Box:
    permutation: Permutation
    extents: tuple[int, ...]  # along each axis

    @cached_property
    def counts(self) -> list[int]:
        """The tiles along each axis."""
        pairs = zip(self.permutation.axes, self.extents, strict=True)
        return [ceil_div(axis.extent, extent) for axis, extent in pairs]

    @property
    def bytes(self) -> int:
        return math.prod(self.extents) * self.permutation.size

    @cached_property
    def source_run(self) -> tuple[list[int], int]:
        """The axes that are loaded as one line, with any small gaps, and that line's bytes."""
        (axes, size, _), run = self.permutation, []
        length = size
        for i in (i for i in self.permutation.source_order if self.extents[i] > 1):
            if axes[i].source * size >= length + SECTOR_BYTES:
                break
            run.append(i)
            length += (self.extents[i] - 1) * axes[i].source * size
        return run, length

    @cached_property
    def target_run(self) -> tuple[list[int], int]:
        """The axes along which the tile is contiguous in the target, and that run's bytes."""
        cut = next((i for i, count in enumerate(self.counts) if count > 1), len(self.counts) - 1)
        run = [i for i in range(cut + 1) if self.extents[i] > 1]
        return run, math.prod(self.extents[: cut + 1]) * self.permutation.size

    def _alignment(self, strides: Sequence[int], run: Sequence[int], most: int) -> int:
        steps = []
        for i, (axis, extent) in enumerate(zip(self.permutation.axes, self.extents, strict=True)):
            if extent > 1 and i not in run:
                steps.append(strides[i])
            if extent < axis.extent:
                steps.append(math.gcd(extent, axis.extent) * strides[i])
        return math.gcd(most, *(step * self.permutation.size for step in steps))

    @cached_property
    def source_alignment(self) -> int:
        """Every line of every tile begins at a multiple of this many bytes."""
        axes, _, base = self.permutation
        most = LINE_BYTES if base == VECTOR_BYTES else base
        return self._alignment([axis.source for axis in axes], self.source_run[0], most)

    @cached_property
    def target_alignment(self) -> int:
        """Every run of every tile begins and ends at a multiple of this many bytes."""
        run, length = self.target_run
        strides = [axis.target for axis in self.permutation.axes]
        return self._alignment(strides, run, math.gcd(LINE_BYTES, length))

    @property
    def line_vectors(self) -> int:
        """So many aligned vectors cover a line, wherever it begins."""
        return ceil_div(self.source_run[1] + self._slack, VECTOR_BYTES)

    @property
    def _slack(self) -> int:
        return max(0, VECTOR_BYTES - self.source_alignment)

    @cached_property
    def shared_layout(self) -> tuple[list[int], int]:
        """The bytes between neighbours along each axis in shared memory, and those of the tile.

        An element has the same place in its sector as in the source. So aligned vectors can be
        copied whatever the strides, and cp.async fetches no sector twice.
        """
        axes, size, _ = self.permutation
        strides = [axis.source * size for axis in axes]
        length = self.line_vectors * VECTOR_BYTES + self._slack
        for i in self.permutation.source_order:
            if self.extents[i] > 1 and i not in self.source_run[0]:
                strides[i] = length + (strides[i] - length) % SECTOR_BYTES
                length += (self.extents[i] - 1) * strides[i]
        return strides, length


@lru_cache(maxsize=1024)
def fitted_box(permutation: Permutation, along_source: int, in_all: int) -> Box:
    """Take up to `along_source` bytes in the source's order, and then `in_all` in the target's.

    The box shrinks until it fits the shared memory for a tile of that size.
    """
    size, rank = permutation.size, len(permutation.axes)
    room = staged_room(in_all)
    while True:
        extents = _grown(permutation, [1] * rank, permutation.source_order, along_source // size)
        box = Box(permutation, tuple(_grown(permutation, extents, range(rank), in_all // size)))
        if box.shared_layout[1] <= room:
            return box
        in_all = min(in_all, box.bytes) * 7 // 8
        along_source = min(along_source, in_all)


def _grown(
    permutation: Permutation, extents: Sequence[int], order: Iterable[int], most: int
) -> list[int]:
    """Take whole axes in that order, and then a part of one, up to `most` elements."""
    grown = [*extents]
    for i in order:
        axis, room = permutation.axes[i], most * grown[i] // math.prod(grown)
        grown[i] = max(grown[i], _part(axis, permutation.size, max(1, room)))
        if grown[i] < axis.extent:
            break
    return grown


@lru_cache(maxsize=4096)
def _part(axis: Axis, size: int, most: int) -> int:
    """Choose a long part of the axis, so that the tiles overlap little and meet at whole lines."""
    if axis.extent <= most:
        return axis.extent

    def cost(part: int) -> float:
        seams = (math.gcd(LINE_BYTES, part * stride * size) for stride in axis[1:])
        covered = round_up(axis.extent, part) / axis.extent
        return covered + sum(map(_SEAM_COSTS.__getitem__, seams)) - _HALVING_COST * math.log2(part)

    parts = set()
    for unit in (x for x in _SEAM_COSTS if x <= most):
        fewest = ceil_div(axis.extent, most // unit * unit)
        parts |= {round_up(ceil_div(axis.extent, fewest + more), unit) for more in range(4)}
    return min(sorted(parts), key=cost)
