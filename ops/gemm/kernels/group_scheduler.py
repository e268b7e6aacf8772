"""The second tile scheduler: which group a numbered tile belongs to, and where in it.

Tiles are numbered group by group, and a group's lie in bands as a whole matrix's do. Only the
device knows the offsets, so each warp works this out for itself. A lane looks after a run of
groups. Once, it counts their lines of tiles. For each tile, one vote then finds the lane, and a
second finds the group in that lane's run.

Offsets are clamped to [0, m], and a group that ends before it begins is empty. So no offsets lead
outside the tensors. The same code runs on the DSL's integers and on numpy's arrays of 32.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ...arith import log2
from ...hardware.banks import WARP
from ..arguments import GemmArguments
from ..kernel import GemmKernel
from ..operands import OFFSETS
from .tile_scheduler import Integers, bands_of, in_bands, tile_counts


class Warp(NamedTuple):
    ints: Integers
    lane: Callable[[], Any]
    load: Callable[[Any, Any, Any], Any]  # Of an address, an index and a condition. Else it is 0.
    shuffle: Callable[[Any, Any], Any]  # The value of the numbered lane.
    votes: Callable[[Any], Any]  # In how many lanes a condition holds.


def host_warp(offsets: Sequence[int]) -> Warp:
    """Return a warp whose every address is that of these offsets."""
    import numpy as np

    return Warp(
        Integers(np.where, int),
        lambda: np.arange(WARP),
        lambda _, index, where: np.where(where, np.take(offsets, index, mode="clip"), 0),
        np.take,
        np.sum,
    )


class Routing(NamedTuple):
    """What the host knows. A line is all tiles with the same rows of A."""

    offsets: Any
    groups: Any
    m: Any
    most_lines: Any
    line_tiles: Any
    by_line_tiles: Any
    band: Any
    along_m: Any


class GroupTile(NamedTuple):
    """A tile's row and column within its group, whose rows of A are `first` to `end`."""

    row: Any
    column: Any
    group: Any
    first: Any
    end: Any


def plan(kernel: GemmKernel, args: GemmArguments, ints: Integers) -> Routing:
    side, counts = kernel.weights_side, tile_counts(kernel, args.shape)
    return Routing(
        *(args.tensor(OFFSETS).address, args.shape.batch, args.shape[1 - side]),
        *(counts[1 - side], counts[side], ints.divisor(counts[side])),
        *(args.scheduler.band, args.scheduler.along_m),
    )


def bounds(warp: Warp, offsets: Any, groups: Any, total: Any, number: Any) -> tuple[Any, Any]:
    """Return where the numbered group begins and ends. Those past the last are empty."""
    ints, is_real = warp.ints, number < groups
    first = warp.load(offsets, number - 1, is_real & (number > 0))
    first = ints.select(first > 0, ints.least(first, total), 0)
    end = warp.load(offsets, number, is_real)
    return first, ints.select(end > first, ints.least(end, total), first)


class Groups:
    """Making one reads all offsets. Every lane of the warp must take part in every call."""

    def __init__(self, kernel: GemmKernel, routing: Routing, warp: Warp) -> None:
        self.kernel, self.routing, self.warp = kernel, routing, warp
        self.run, lane = kernel.operands.groups // WARP, warp.lane()
        own = sum(self._group(lane * self.run + i)[2] for i in range(self.run))
        self.lines = self._running_sum(own, WARP)  # Up to the end of each lane's run.
        total = warp.ints.least(warp.shuffle(self.lines, WARP - 1), routing.most_lines)
        self.tiles = total * routing.line_tiles

    def _group(self, number: Any) -> tuple[Any, Any, Any]:
        """Return a group's first row, its end, and its lines."""
        routing = self.routing
        first, end = bounds(self.warp, routing.offsets, routing.groups, routing.m, number)
        span = self.kernel.span(1 - self.kernel.weights_side)
        return first, end, (end - first + span - 1) // span

    def _running_sum(self, value: Any, lanes: int) -> Any:
        lane = self.warp.lane()
        for step in (1 << i for i in range(log2(lanes))):
            below = self.warp.shuffle(value, lane - step)
            value = value + self.warp.ints.select(lane >= step, below, 0)
        return value

    def tile_at(self, tile: Any) -> GroupTile:
        routing, warp, ints, lane = self.routing, self.warp, self.warp.ints, self.warp.lane()
        line = divmod(tile, routing.by_line_tiles)[0]
        owner = warp.votes(self.lines <= line)
        before = ints.select(owner > 0, warp.shuffle(self.lines, owner - 1), 0)
        first, end, lines = self._group(owner * self.run + (lane & (self.run - 1)))
        through = before + self._running_sum(lines, self.run)
        found = warp.votes((through <= line) & (lane < self.run - 1))
        first, end, lines, through = (warp.shuffle(x, found) for x in (first, end, lines, through))
        counts = (lines, routing.line_tiles)[:: -1 if self.kernel.swapped else 1]
        bands = bands_of(counts[0], counts[1], routing.along_m, routing.band, ints)
        within = in_bands(bands, tile - (through - lines) * routing.line_tiles, ints)
        return GroupTile(*within, owner * self.run + found, first, end)
