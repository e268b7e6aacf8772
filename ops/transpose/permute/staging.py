"""Plans how the staged variant walks a box: the width and order of its stores, and the swizzle."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from ...arith import ceil_div, divisors
from ...hardware import banks
from ...hardware.banks import BANK_BYTES, SECTOR_BYTES, WARP
from ..axes import MAX_RANK
from ..kernel import LINE_BYTES, LONG_RUN, VECTOR_BYTES
from .box import Box
from .kernel import MAX_DEPTH, Cut, Level, StagedArguments, StagedKernel, Walk
from .places import Integers, StagedTile

Item = TypeVar("Item")

_SHIFTS = range(3, 11)  # A swizzle takes its three bits from above a row of the banks.
_LEAST_DEPTH = 2
_LEAST_RAGGED_BYTES = 4 * SECTOR_BYTES  # of a line
_SHORT_RUN_WORK = 0.5  # A warp that stores shorter runs was up to 3% slower (H200).
_SAMPLED_WARPS = (0, 5)
_AMPLE_RUN = 2048  # bytes. Longer runs of the source gain nothing from their neighbours.


class Mode(NamedTuple):
    """A digit of a walk's numbers, with the steps that it takes. See `places.Place`."""

    extent: int
    memory: int
    shared: int
    position: int = 0


class Staging(NamedTuple):
    kernel: StagedKernel
    arguments: StagedArguments  # for tensors at address 0


def padded(items: Sequence[Item], count: int, filler: Item) -> tuple[Item, ...]:
    return (*items, *[filler] * (count - len(items)))


def best_staging(box: Box, fixed: dict[str, Any]) -> Staging:
    """`fixed` has the fields of the kernel that do not depend on the box."""
    return min(stagings(box, fixed), key=lambda pair: pair[1])[0]


def stagings(box: Box, fixed: dict[str, Any]) -> Iterator[tuple[Staging, float]]:
    """Yield each way to store the box, with its cost. It has the best swizzle, or none."""
    loads, fetched_bytes = _load_modes(box), _fetched_bytes(box)
    for width, is_ragged in _store_widths(box):
        line, stores = _store_modes(box, width, is_ragged)
        orders = {stores: 0.0}
        for halvings, run in enumerate(() if is_ragged else (LONG_RUN, LINE_BYTES), 1):
            orders.setdefault(_across_lines(stores, run), halvings * _SHORT_RUN_WORK)
        for order, extra in orders.items():
            kernel = StagedKernel(
                **fixed,
                depth=max(_LEAST_DEPTH, len(loads), len(order)),
                line_depth=max(1, len(line)),
                store_bytes=width,
                is_ragged=is_ragged,
                fetched_bytes=fetched_bytes,
                is_swizzled=False,
            )
            reach, walks = box.permutation.reach, (_walk(loads), _walk(order), _walk(line))
            plain = Staging(kernel, StagedArguments(0, 0, reach, cuts(box), *walks, 0))
            for staging in _with_best_swizzle(plain):
                yield staging, _work(staging) + extra


def _with_best_swizzle(plain: Staging) -> Iterator[Staging]:
    yield plain
    if (conflicts := read_conflicts(plain)) > 1:
        kernel = replace(plain.kernel, is_swizzled=True)
        swizzled = (Staging(kernel, plain.arguments._replace(swizzle=x)) for x in _SHIFTS)
        if read_conflicts(best := min(swizzled, key=read_conflicts)) < conflicts:
            yield best


def _fetched_bytes(box: Box) -> int:
    """Where short lines split pairs of cache lines that are all needed, L2 fetches both at once."""
    permutation, run = box.permutation, box.source_run[1]
    is_dense = permutation.reach == permutation.elements * permutation.size
    return LONG_RUN if is_dense and run < 2 * LONG_RUN and run % LONG_RUN else LINE_BYTES


def cuts(box: Box) -> tuple[Cut, ...]:
    """Blocks go first along the axis whose next tile is the nearest, on either side.

    The target counts for more, and alone where tiles share its sectors. Either side's own order was
    up to 3 times slower for some permutations (H200).
    """
    axes, size, _ = box.permutation
    follows_target = box.source_run[1] >= _AMPLE_RUN or box.target_alignment < SECTOR_BYTES
    bias = 2**64 if follows_target else 2
    found = [
        Cut(count, extent, axis.extent - extent, axis.source * size, axis.target * size)
        for axis, extent, count in zip(axes, box.extents, box.counts, strict=True)
    ]
    found.sort(key=lambda cut: cut.extent * min(bias * cut.source, cut.target))
    return padded(found, MAX_RANK, Cut(1, 1, 0, 0, 0))


def _walk(modes: Sequence[Mode]) -> Walk:
    """Each level adds its own digit's steps, less those of a whole turn of the digit before."""
    levels, period, before = [], 1, Mode(0, 0, 0)
    for mode in modes:
        steps = (x - before.extent * y for x, y in zip(mode[1:], before[1:], strict=True))
        levels.append(Level(ceil_div(2**32, period), *steps))
        period, before = period * mode.extent, mode
    return Walk(period, padded(levels, MAX_DEPTH, Level(0, 0, 0, 0)))


def _load_modes(box: Box) -> tuple[Mode, ...]:
    (axes, size, _), (strides, _) = box.permutation, box.shared_layout
    lines = (i for i in box.permutation.source_order if i not in box.source_run[0])
    modes = [Mode(box.line_vectors, VECTOR_BYTES, VECTOR_BYTES)]
    modes += [Mode(box.extents[i], axes[i].source * size, strides[i]) for i in lines]
    return tuple(mode for mode in modes if mode.extent > 1)


def _store_widths(box: Box) -> Iterator[tuple[int, bool]]:
    """Yield the bytes of a store, and whether lines are then ragged."""
    size, aligned = box.permutation.size, min(VECTOR_BYTES, box.target_alignment)
    for width in (x for x in (16, 8, 4, 2, 1) if x >= max(size, min(aligned, BANK_BYTES))):
        if width <= aligned or box.target_run[1] >= _LEAST_RAGGED_BYTES:
            yield width, width > aligned


def _store_modes(
    box: Box, width: int, is_ragged: bool
) -> tuple[tuple[Mode, ...], tuple[Mode, ...]]:
    """Return the modes of a line's elements, and those of the tile's vectors.

    A line is the fewest axes that make whole vectors, or the whole run if it is ragged.
    """
    (axes, size, _), (strides, _) = box.permutation, box.shared_layout
    modes = [Mode(x, axes[i].target * size, strides[i]) for i, x in enumerate(box.extents) if x > 1]
    lengths = [size * math.prod(x.extent for x in modes[:i]) for i in range(len(modes) + 1)]
    whole = (i for i, length in enumerate(lengths) if length % width == 0)
    count = len(box.target_run[0]) if is_ragged else next(whole)
    filled = lengths[count] // SECTOR_BYTES * SECTOR_BYTES if is_ragged else lengths[count]
    vectors = Mode(filled // width, width, 0, width // size)
    stores = tuple(mode for mode in (vectors, *modes[count:]) if mode.extent > 1)
    return tuple(modes[:count]), stores


def _across_lines(modes: tuple[Mode, ...], run: int) -> tuple[Mode, ...]:
    """Lanes fill a run of so many bytes, and then go to the source's nearest elements."""
    for i, mode in enumerate(modes):
        if mode.extent * mode.memory >= run:
            lanes = next(x for x in divisors(mode.extent) if x * mode.memory >= run)
            further = Mode(mode.extent // lanes, *(lanes * step for step in mode[1:]))
            rest = sorted((further, *modes[i + 1 :]), key=lambda x: (x.position, x.shared))
            ordered = (*modes[:i], mode._replace(extent=lanes), *rest)
            return tuple(x for x in ordered if x.extent > 1)
    return modes


def read_conflicts(staging: Staging) -> float:
    """Average the passes through the banks that a warp's read takes, over those that it needs."""
    kernel, arguments = staging
    tile, count = StagedTile(Integers(), kernel, arguments, 0), arguments.stores.extent
    degrees = [
        banks.conflict_degree(
            [tile.element(tile.store((warp * WARP + lane) % count)[0]) for lane in range(WARP)],
            kernel.unit_bytes,
        )
        for warp in _SAMPLED_WARPS
    ]
    return sum(degrees) / len(degrees)


def _work(staging: Staging) -> float:
    """Estimate a thread's instructions for each byte. Conflicts count more as they grow."""
    kernel, size = staging.kernel, staging.kernel.unit_bytes
    each_element = 5 * kernel.line_depth - 2 + 2 * kernel.is_swizzled
    passes = read_conflicts(staging) * ceil_div(size, BANK_BYTES) / size
    each_store = 14 + 5 * kernel.depth + 16 * kernel.is_ragged
    return each_element / size + passes + passes**2 / 2 + each_store / kernel.store_bytes
