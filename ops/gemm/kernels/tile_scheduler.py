"""The tile scheduler: which tile, and which part of its k range, each cluster works on.

Clusters walk the output in bands, crossing a band before advancing along it, and every second band
runs backwards so that its first tiles are still in L2. The same arithmetic runs on Python's
integers, for tests, and on the DSL's.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from ...arith import ceil_div
from ..arguments import GemmArguments, ProblemShape
from ..kernel import GemmKernel, SplitK

MIN_STREAM_K_TILES = 4  # a shorter piece costs more to add up than it saves


class Integers(NamedTuple):
    select: Callable[[Any, Any, Any], Any]
    divisor: Callable[[Any], Any]  # prepares a number that `divmod` will divide by

    def least(self, a: Any, b: Any) -> Any:
        return self.select(a < b, a, b)


PYTHON = Integers(lambda condition, yes, no: yes if condition else no, int)


class Bands(NamedTuple):
    """An order of the tiles of one matrix."""

    along_m: Any
    length: Any
    width: Any
    full: Any  # How many have that width. One more may be narrower.
    by_band: Any
    by_width: Any
    by_last_width: Any


class Work(NamedTuple):
    """A launch's schedule, worked out once on the host. A tile here is one cluster's."""

    workers: Any  # clusters that are launched
    tiles: Any
    k_tiles: Any
    bands: Bands
    slices: Any
    whole: Any  # tiles that stream-K leaves uncut
    piece: Any  # k-tiles in a slice, or in a worker's share of the stream
    extra: Any  # slices that have one k-tile more
    by_batch: Any
    by_workers: Any
    by_tiles: Any
    by_k_tiles: Any
    by_piece: Any


class Unit(NamedTuple):
    """Part number `part` of the `parts` that sum to one tile."""

    tile: Any
    k_first: Any
    k_count: Any
    part: Any
    parts: Any
    first_slot: Any  # where part 0 leaves its sums; the others follow
    counter: Any


def bands_of(rows: Any, columns: Any, along_m: Any, widest: Any, ints: Integers) -> Bands:
    length = ints.select(along_m != 0, rows, columns)
    across = ints.select(along_m != 0, columns, rows)
    width = ints.least(widest, across)
    full, rest = divmod(across, ints.divisor(width))
    divisors = (width * length, width, ints.select(rest > 0, rest, width))
    return Bands(along_m, length, width, full, *map(ints.divisor, divisors))


def tile_counts(kernel: GemmKernel, shape: ProblemShape) -> tuple[Any, Any, Any]:
    """Return the rows, columns and batches of tiles. With groups, these are upper bounds."""
    counts = [ceil_div(shape[side], kernel.span(side)) for side in (0, 1)]
    if not kernel.is_grouped:
        return counts[0], counts[1], shape.batch
    counts[1 - kernel.weights_side] += shape.batch - 1
    return counts[0], counts[1], 1


def plan(kernel: GemmKernel, args: GemmArguments, ints: Integers) -> Work:
    select, least = ints.select, ints.least
    rows, columns, batches = tile_counts(kernel, args.shape)
    tiles, k_tiles = rows * columns * batches, ceil_div(args.shape.k, kernel.tile.k)
    whole, piece, extra = tiles, k_tiles // args.scheduler.slices, k_tiles % args.scheduler.slices
    workers = tiles * args.scheduler.slices
    if kernel.split == SplitK.STREAM:
        cut = tiles % args.scheduler.resident * k_tiles
        whole = tiles - tiles % args.scheduler.resident
        shortest = least(k_tiles, MIN_STREAM_K_TILES)
        piece = select(
            cut > shortest * args.scheduler.resident,
            ceil_div(cut, args.scheduler.resident),
            shortest,
        )
        workers = select(whole > 0, args.scheduler.resident, ceil_div(cut, piece))
    elif kernel.split == SplitK.CLUSTER:
        workers = tiles
    elif kernel.persistent:
        workers = least(workers, args.scheduler.resident)
    bands = bands_of(rows, columns, args.scheduler.along_m, args.scheduler.band, ints)
    divisors = map(ints.divisor, (rows * columns, workers, tiles, k_tiles, piece))
    return Work(
        workers, tiles, k_tiles, bands, args.scheduler.slices, whole, piece, extra, *divisors
    )


def tile_at(work: Work, tile: Any, ints: Integers) -> tuple[Any, Any, Any]:
    """The row, column and batch of the numbered tile."""
    batch, rest = divmod(tile, work.by_batch)
    return *in_bands(work.bands, rest, ints), batch


def in_bands(bands: Bands, tile: Any, ints: Integers) -> tuple[Any, Any]:
    """Return the row and the column of the numbered tile."""
    band, rest = divmod(tile, bands.by_band)
    forward, across = (
        ints.select(band < bands.full, full, last)
        for full, last in zip(
            divmod(rest, bands.by_width), divmod(rest, bands.by_last_width), strict=True
        )
    )
    forward = ints.select((band & 1) != 0, bands.length - 1 - forward, forward)
    across += band * bands.width
    along_m = bands.along_m != 0
    return ints.select(along_m, forward, across), ints.select(along_m, across, forward)


def unit_count(split: SplitK, work: Work, worker: Any, ints: Integers) -> Any:
    if split == SplitK.CLUSTER:
        return 1
    if split != SplitK.STREAM:
        ahead = work.tiles * work.slices - worker
        return divmod(ahead + work.workers - 1, work.by_workers)[0]
    begin, end = _stream_range(work, worker, ints)
    touched = divmod(end - 1, work.by_k_tiles)[0] - divmod(begin, work.by_k_tiles)[0] + 1
    return divmod(work.whole, work.by_workers)[0] + ints.select(begin < end, touched, 0)


def unit_at(
    split: SplitK, work: Work, worker: Any, index: Any, ints: Integers, layer: Any = 0
) -> Unit:
    """`layer` is the block's place along k in its cluster."""
    number = worker + index * work.workers
    uncut = Unit(number, 0, work.k_tiles, 0, 1, 0, 0)
    if not split:
        return uncut
    if split == SplitK.STREAM:
        cut = _stream_unit(work, worker, index - divmod(work.whole, work.by_workers)[0], ints)
        return Unit(
            *(ints.select(number < work.whole, a, b) for a, b in zip(uncut, cut, strict=True))
        )
    part, tile = (layer, worker) if split == SplitK.CLUSTER else divmod(number, work.by_tiles)
    longer = part < work.extra
    k_first = part * work.piece + ints.select(longer, part, work.extra)
    k_count = work.piece + ints.select(longer, 1, 0)
    return Unit(tile, k_first, k_count, part, work.slices, tile * work.slices, tile)


def _stream_range(work: Work, worker: Any, ints: Integers) -> tuple[Any, Any]:
    """A worker's share of the last wave's k-tiles, laid end to end. It spans two tiles at most."""
    total, end = (work.tiles - work.whole) * work.k_tiles, (worker + 1) * work.piece
    return worker * work.piece, ints.select(end < total, end, total)


def _stream_unit(work: Work, worker: Any, index: Any, ints: Integers) -> Unit:
    begin, end = _stream_range(work, worker, ints)
    tile = divmod(begin, work.by_k_tiles)[0] + ints.select(index > 0, 1, 0)
    start, stop = tile * work.k_tiles, (tile + 1) * work.k_tiles
    begin, end = ints.select(begin > start, begin, start), ints.select(end < stop, end, stop)
    first, last = divmod(start, work.by_piece)[0], divmod(stop - 1, work.by_piece)[0]
    parts = last - first + 1
    return Unit(
        work.whole + tile, begin - start, end - begin, worker - first, parts, tile + first, tile
    )
