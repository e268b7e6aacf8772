"""The prefetched and banded transposes: `vectorized`, fed from an L2 that earlier blocks filled.

Each block has L2 fetch a tile's worth of the input some way ahead, so loads wait only for L2.

* Prefetched: blocks go along the input's rows, and fetch in the order of addresses, so that memory
  sees long runs of reads whatever the tile's shape. One block on an SM keeps the stores in order.
* Banded: blocks go down a narrow band of the input, so that memory sees long runs of writes.

Lines are fetched as `evict_last`, which gains 1% to 1.5%. They then keep a part of L2 from later
kernels, so the last blocks, which have nothing left to fetch, give them back their usual priority.

These were no faster: other policies for loads and stores, diagonal or square waves of tiles, bulk
prefetches, and clusters. On an H100, persistent blocks with two to four stages were 2% slower.
"""

from collections.abc import Iterator
from typing import Any

import cutlass
from cutlass import Int32, Uint32, cute

from ...kernels import memory
from ...kernels.tiles import GlobalTile, Partition, plus
from ..kernel import LINE_BYTES, TransposeArguments, TransposeKernel
from . import grid, vectorized
from .grid import N

_AHEAD_BYTES = 4 * 2**20  # 3 and 6 MiB were up to 1.3% slower, and 8 up to 5% (H100 and H200).
# An H100's L2 holds under 12 MiB of such lines. Giving back 24 MiB cost up to 2%.
_DEMOTED_BYTES = 16 * 2**20


@cute.jit
def launch(kernel: cutlass.Constexpr, args: TransposeArguments, stream: Any) -> None:
    matrices = grid.matrices(kernel, args)
    carveout = vectorized.carveout(kernel)
    grid.launch(_transpose, kernel, args, matrices, stream, preferred_smem_carveout=carveout)


@cute.kernel
def _transpose(kernel: cutlass.Constexpr, matrices: grid.Matrices, counts: grid.TileCounts) -> None:
    thread, _, _ = cute.arch.thread_idx()
    source, target = grid.own_tiles(kernel, matrices, counts)
    shared = vectorized.shared_tile(kernel)
    vectorized.load(kernel, source, shared, thread, {LINE_BYTES: True})
    block, ahead = cute.arch.block_idx()[0], _AHEAD_BYTES // kernel.tile_bytes
    if block < cute.arch.grid_dim()[0] - ahead:  # Before the loads, this was 1% to 3% slower.
        _prefetch(_share(kernel, matrices.source, counts, ahead))
    else:
        for lap in cutlass.range(_DEMOTED_BYTES // _AHEAD_BYTES, unroll=1):
            if block >= lap * ahead:
                _demote(_share(kernel, matrices.source, counts, -lap * ahead))
    memory.await_copies()
    vectorized.store(kernel, shared, target, thread)


def _prefetch(lines: Iterator[tuple[Any, Any]]) -> None:
    for address, where in lines:
        memory.emit("prefetch.global.L2::evict_last [{$r0}];", [], [address], predicate=where)


def _demote(lines: Iterator[tuple[Any, Any]]) -> None:
    code = f"applypriority.global.L2::evict_normal [{{$r0}}], {LINE_BYTES};"
    for address, where in lines:
        memory.emit(code, [], [address & -LINE_BYTES], predicate=where)


def _share(
    kernel: TransposeKernel, source: Any, counts: grid.TileCounts, ahead: Any
) -> Iterator[tuple[Any, Any]]:
    """Yield this thread's lines in the share of the block so many ahead, each with its predicate.

    Tiles that lie side by side form a group, whose blocks each take a few of its whole rows. A tile
    is `cta_m` pieces of `cta_n` elements, and a share is as many, numbered by their addresses.
    """
    (thread, _, _), (m, n, _) = cute.arch.thread_idx(), source.shape
    along_n = kernel.goes_along_n(m)
    tiles = _AHEAD_BYTES // kernel.tile_bytes if along_n else kernel.band
    other = grid.tile_index(counts, along_n, ahead, kernel.band)
    place = other.n & (tiles - 1)
    first = other.n - place
    width = Uint32(cutlass.min(tiles, kernel.tile_counts(m, n)[N] - first) if along_n else tiles)
    corner = (other.m * kernel.cta_m, first * kernel.cta_n)
    group = GlobalTile.of(source, corner, other.batch, (kernel.cta_m, tiles * kernel.cta_n))
    line = min(kernel.cta_n, LINE_BYTES // kernel.element_bytes)
    lines = Partition.dealt(kernel.tile, N, line, kernel.threads.total)
    origin = lines.origin(thread)
    for piece, column in (plus(origin, step) for step in lines.steps):
        number = Uint32(place * kernel.cta_m + piece)
        at = (Int32(number // width), Int32(number % width) * kernel.cta_n + column)
        yield group.address(at), group.holds(at) & (piece < kernel.cta_m)
