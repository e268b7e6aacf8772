"""Where each block and each access of the general kernels goes.

The kernels apply these functions to the DSL's integers. `explain`, the planner and the tests apply
them to Python's, or to arrays.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ...arith import log2
from ...hardware.banks import SECTOR_BYTES
from ...hardware.swizzle import BANK_ROW_BYTES
from ..kernel import VECTOR_BYTES
from .kernel import Cut, Span, StagedArguments, StagedKernel, Walk

_SWIZZLED_BITS = BANK_ROW_BYTES - VECTOR_BYTES


class Integers(NamedTuple):
    """What differs between the kinds of integers."""

    wide: Callable[[Any], Any] = lambda x: x  # to 64 bits, of a number that is not negative
    narrow: Callable[[Any], Any] = lambda x: x
    high: Callable[[Any, Any], Any] = lambda a, b: a * b >> 32  # of an unsigned product
    least: Callable[[Any, Any], Any] = min


class Place(NamedTuple):
    memory: Any  # a global address
    shared: Any  # an offset in bytes, before the swizzle
    position: Any = 0  # in a line of the target, in elements


def source_offset(ints: Integers, axes: Sequence[Span], number: Any) -> Any:
    """Find the target's element of this number in the source."""
    offset = 0
    for axis in axes[:-1]:
        number, coordinate = divmod(number, axis.extent)
        offset += ints.wide(coordinate) * axis.source
    return offset + ints.wide(number) * axes[-1].source


class StagedTile:
    """The places of one block's accesses."""

    def __init__(
        self, ints: Integers, kernel: StagedKernel, args: StagedArguments, block: Any
    ) -> None:
        self._ints, self._kernel, self._args = ints, kernel, args
        self._source, self._target = args.source, args.target
        for cut in args.cuts[: kernel.rank - 1]:
            block, index = divmod(block, cut.tiles)
            self._move(cut, index)
        self._move(args.cuts[kernel.rank - 1], block)
        self._skew = ints.narrow(self._source) & BANK_ROW_BYTES - 1

    def _move(self, cut: Cut, index: Any) -> None:
        start = self._ints.wide(self._ints.least(index * cut.extent, cut.last))
        self._source = self._source + start * cut.source
        self._target = self._target + start * cut.target

    def _walked(self, walk: Walk, depth: int, number: Any, start: Place) -> Place:
        memory, shared, position = start
        for index, level in enumerate(walk.levels[:depth]):
            quotient = self._ints.high(number, level.reciprocal) if index else number
            memory = memory + self._ints.wide(quotient) * level.memory
            shared = shared + quotient * level.shared
            position = position + quotient * level.position
        return Place(memory, shared, position)

    def _swizzled(self, offset: Any) -> Any:
        if not self._kernel.is_swizzled:
            return offset
        return offset ^ (offset >> self._args.swizzle & _SWIZZLED_BITS)

    def load(self, number: Any) -> tuple[Any, Any, Any]:
        """Return a vector's address, its shared offset, and the source's bytes from there on."""
        args, start = self._args, Place(self._source, self._skew)
        memory, shared, _ = self._walked(args.loads, self._kernel.depth, number, start)
        address = memory & -VECTOR_BYTES
        return address, self._swizzled(shared & -VECTOR_BYTES), args.source + args.reach - address

    def _line(self, number: Any) -> tuple[Place, Any, Any]:
        """Walk to a ragged line. Also return the positions that bound its whole sectors."""
        kernel, start = self._kernel, Place(self._target, self._skew)
        place = self._walked(self._args.stores, kernel.depth, number, start)
        line = self._ints.narrow(place.memory) - place.position * kernel.unit_bytes
        head = (-line & SECTOR_BYTES - 1) >> log2(kernel.unit_bytes)
        return place, head, head + (self._args.line.extent - head & -_per_sector(kernel))

    def _moved(self, place: Place, elements: Any) -> Place:
        memory = place.memory + self._ints.wide(elements * self._kernel.unit_bytes)
        return Place(memory, place.shared, place.position + elements)

    def store(self, number: Any) -> tuple[Place, Any]:
        """Find a vector of the target, and say whether it exists. `shared` is that of its line.

        Vectors fill only the whole sectors of a ragged line, so its last ones may not exist. They
        still have a position inside the line.
        """
        kernel, start = self._kernel, Place(self._target, self._skew)
        if not kernel.is_ragged:
            return self._walked(self._args.stores, kernel.depth, number, start), None
        place, head, tail = self._line(number)
        place = self._moved(place, head)
        inside = self._ints.least(place.position, tail - kernel.vector)
        return place._replace(position=inside), place.position < tail

    def element(self, place: Place, ahead: int = 0) -> Any:
        """Return the shared offset of the element that is so far ahead of a place in its line."""
        start, depth = Place(0, place.shared), self._kernel.line_depth
        return self._swizzled(
            self._walked(self._args.line, depth, place.position + ahead, start).shared
        )

    def end(self, number: Any) -> tuple[Place, Any]:
        """Find an element before or after a ragged line's sectors, and say whether there is one.

        Each line has a sector's worth of numbers for its head, and as many for its tail.
        """
        slots, length = _per_sector(self._kernel), self._args.line.extent
        line, is_tail = number >> log2(2 * slots), number >> log2(slots) & 1
        first, head, tail = self._line(line * _line_vectors(self._kernel, length))
        place = self._moved(first, (number & slots - 1) + is_tail * tail)
        return place, place.position < head + is_tail * (length - head)


def _per_sector(kernel: StagedKernel) -> int:
    return SECTOR_BYTES // kernel.unit_bytes


def _line_vectors(kernel: StagedKernel, length: Any) -> Any:
    return (length & -_per_sector(kernel)) >> log2(kernel.vector)


def end_count(kernel: StagedKernel, args: StagedArguments) -> Any:
    """Count the numbers that `StagedTile.end` takes."""
    return args.stores.extent // _line_vectors(kernel, args.line.extent) * 2 * _per_sector(kernel)
