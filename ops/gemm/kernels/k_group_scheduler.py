"""The third tile scheduler: groups along k. They are a batch, whose members differ in their k.

Tiles are numbered as a batch's are, and each unit reads its own group's two offsets. Its k-tiles
are aligned to the group's end, so the first may begin before the group. A and B are seen through
views whose batch number s begins at position s of k. What precedes the group then has a negative
position, which TMA fills with zeros, so nothing of a neighbour is ever read.

An empty group has one k-tile, all of it negative. Offsets are clamped as in `group_scheduler`.
"""

from typing import Any, NamedTuple

from ..arguments import GemmArguments
from ..kernel import GemmKernel
from ..operands import OFFSETS
from .group_scheduler import Warp, bounds


class Cuts(NamedTuple):
    """What the host knows."""

    offsets: Any
    groups: Any
    k: Any


class KRange(NamedTuple):
    """A group's k-tiles. They begin at `lead`, which is 0 or less, counted from `first`."""

    first: Any
    lead: Any
    k_tiles: Any


def plan(args: GemmArguments) -> Cuts:
    return Cuts(args.tensor(OFFSETS).address, args.shape.batch, args.shape.k)


def k_range(kernel: GemmKernel, cuts: Cuts, group: Any, warp: Warp) -> KRange:
    """A group past the last is empty. Every lane of the warp must take part."""
    # The shuffles tell the compiler that all lanes have one count, and one position for TMA.
    first, end = (warp.shuffle(x, 0) for x in bounds(warp, *cuts, group))
    k_tiles = warp.ints.select(end > first, (end - first - 1) // kernel.tile.k + 1, 1)
    return KRange(first, end - first - k_tiles * kernel.tile.k, k_tiles)
