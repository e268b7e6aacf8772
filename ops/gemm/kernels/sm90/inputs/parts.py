"""Weights whose parts lie apart in memory, such as those of q, k and v. One descriptor serves all.

The descriptor begins at the lowest part. Its batches are made `PART_STEP` bytes apart, so a batch
number reaches any other part. A gate has two parts, which are its halves. TMA steps only upwards,
so where the second lies first in memory, the sums change places instead.
"""

from typing import Any, NamedTuple

import cutlass
from cutlass import Int32, Int64

from .....kernels import tiles
from ....arguments import PART_STEP, GemmArguments
from ....families.sm90_plan import Sm90Kernel
from ...tensors import INTEGERS, Place


class Parts(NamedTuple):
    ends: tuple[Any, ...]  # In tiles. They are 0 where the weights are whole.
    batches: tuple[Any, ...]

    def source(self, kernel: Sm90Kernel, place: Place) -> Place:
        """Add where the weights are loaded from. A tile past the end stays there, and is zeros."""
        number, _ = place.source(kernel, kernel.weights_side)
        first, batch = Int32(0), place.batch
        for start, end, own in zip((0, *self.ends), self.ends, self.batches, strict=False):
            is_inside = (number >= start) & (number < end)
            first = INTEGERS.select(is_inside, start, first)
            batch = INTEGERS.select(is_inside, own, batch)
        return place._replace(weights=(number - first, batch))


class Halves(NamedTuple):
    apart: Any = None  # In elements.
    are_turned: Any = None


class Weights(NamedTuple):
    matrix: Any
    parts: Parts | None = None
    halves: Halves = Halves()


def joined(kernel: Sm90Kernel, args: GemmArguments, matrix: Any) -> Weights:
    """Return the weights as TMA is to see them."""
    if not kernel.takes_parts:
        return Weights(matrix)
    first, size = Int64(matrix.iterator.toint()), matrix.element_type.width // 8
    (rows, k, count), (pitch, _, stride) = matrix.shape, matrix.stride

    def at(address: Any, count: Any, stride: Any) -> Any:
        return tiles.matrix(address, size, 16, (rows, k, count), 1, pitch, stride)

    if kernel.is_gated:
        second = _either(args.parts.second, first + Int64(rows // 2) * Int64(pitch) * size)
        low, high = cutlass.min(first, second), cutlass.max(first, second)
        halves = Halves((high - low) // size, Int32(second < first))
        return Weights(at(low, count, stride), halves=halves)
    addresses = (first, *(_either(x, first) for x in (args.parts.second, args.parts.third)))
    low, is_whole = cutlass.min(*addresses), args.parts.second == 0
    batches = tuple(Int32((x - low) // PART_STEP) for x in addresses)
    ends = tuple(x // kernel.tile[kernel.weights_side] for x in args.parts.ends)
    count = INTEGERS.select(is_whole, count, cutlass.max(*batches) + 1)
    stride = Int64(cutlass.select_(is_whole, Int64(stride), Int64(PART_STEP // size)))
    return Weights(at(low, count, stride), Parts(ends, batches))


def _either(address: Any, otherwise: Any) -> Any:
    return Int64(cutlass.select_(address != 0, address, otherwise))
