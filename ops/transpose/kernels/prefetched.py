"""The prefetched transpose: `vectorized`, fed from an L2 that the blocks before it have filled.

Blocks go along the input's rows. Each has L2 fetch a tile's worth of the input some way ahead, in
the order of its addresses, so that memory sees long runs of reads whatever the tile's shape.
Loads then wait only for L2, and one block on an SM is enough, which keeps the stores in order too.

On an H100 these were no faster: eviction policies, clusters, diagonal or square waves of tiles, and
bulk prefetches. Persistent blocks with two to four stages were at least 2% slower.
"""

from typing import Any

import cutlass
from cutlass import Int32, cute

from ...arith import ceil_div, log2
from ...kernels import memory
from ...kernels.tiles import GlobalTile, Partition, plus
from ..kernel import LINE_BYTES, TransposeArguments, TransposeKernel
from . import grid, vectorized
from .grid import N

_AHEAD_BYTES = 3 * 2**20  # From 2 to 4 MiB were within 0.5%, and 8 was 7% slower (H100).
# Single tiles were up to 1% slower. Whole rows of the input outlast L2 where n is large.
_GROUP_TILES = 32


@cute.jit
def launch(kernel: cutlass.Constexpr, args: TransposeArguments, stream: Any) -> None:
    matrices = grid.matrices(kernel, args)
    carveout = grid.carveout(max(vectorized.FEW_BLOCKS_BYTES, kernel.shared_bytes + 1024))
    grid.launch(_transpose, kernel, args, matrices, stream, preferred_smem_carveout=carveout)


@cute.kernel
def _transpose(kernel: cutlass.Constexpr, matrices: grid.Matrices, counts: grid.TileCounts) -> None:
    thread, _, _ = cute.arch.thread_idx()
    source, target = grid.own_tiles(kernel, matrices, counts)
    shared = vectorized.shared_tile(kernel)
    vectorized.load(kernel, source, shared, thread, {LINE_BYTES: True})
    _prefetch(kernel, matrices.source, counts, thread)  # Before the loads, it was 1% to 3% slower.
    memory.await_copies()
    vectorized.store(kernel, shared, target, thread)


def _prefetch(kernel: TransposeKernel, source: Any, counts: grid.TileCounts, thread: Any) -> None:
    """Fetch a later block's share of its group of tiles: a few whole rows of the group.

    A tile is `cta_m` pieces of `cta_n` elements, and a share is as many, numbered by their
    addresses. Right of the last whole group, a block's share is simply its tile.
    """
    later = grid.tile_index(counts, along_n=True, ahead=_AHEAD_BYTES // kernel.tile_bytes)
    _, n, batches = source.shape
    place = later.n & (_GROUP_TILES - 1)
    first_tile = later.n - place
    is_whole = first_tile + _GROUP_TILES <= ceil_div(n, kernel.cta_n)
    corner = (later.m * kernel.cta_m, first_tile * kernel.cta_n)
    group = GlobalTile.of(source, corner, later.batch, (kernel.cta_m, _GROUP_TILES * kernel.cta_n))
    line = min(kernel.cta_n, LINE_BYTES // kernel.element_bytes)
    lines = Partition.dealt(kernel.tile, N, line, kernel.threads.total)
    origin = lines.origin(thread)
    for piece, column in (plus(origin, step) for step in lines.steps):
        in_order, in_tile = place * kernel.cta_m + piece, piece * _GROUP_TILES + place
        number = Int32(cutlass.select_(is_whole, in_order, in_tile))
        at = (number >> log2(_GROUP_TILES), (number & (_GROUP_TILES - 1)) * kernel.cta_n + column)
        where = group.holds(at) & (later.batch < batches) & (piece < kernel.cta_m)
        memory.emit("prefetch.global.L2 [{$r0}];", [], [group.address(at)], predicate=where)
