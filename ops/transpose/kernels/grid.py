"""What all transpose kernels share: the two tensors, and a grid of one block for each tile."""

from typing import Any, NamedTuple

import cutlass
from cutlass import Int32, cute
from cutlass.memory import get_smem_capacity_in_bytes

from ...arith import log2
from ...kernels import record, tiles
from ...kernels.tiles import GlobalTile
from ..kernel import TransposeArguments, TransposeKernel

M, N = 0, 1  # These are the axes of both matrices, and of every tile.


class Matrices(NamedTuple):
    """Both are (m, n, batches): the source is contiguous along n, and the target along m."""

    source: Any
    target: Any


class TileCounts(NamedTuple):
    """The tiles, or bands, along each axis, as divisors that a multiplication can apply."""

    inner: Any  # Neighbouring blocks go along this axis.
    outer: Any


class TileIndex(NamedTuple):
    m: Any
    n: Any
    batch: Any


def matrices(kernel: TransposeKernel, args: TransposeArguments) -> Matrices:
    shape, size, align = (args.m, args.n, args.batch), kernel.element_bytes, kernel.alignment
    source = tiles.matrix(args.source, size, align, shape, N, args.source_pitch, args.source_stride)
    target = tiles.matrix(args.target, size, align, shape, M, args.target_pitch, args.target_stride)
    record.note_matrix("In", source, kernel.tile)
    record.note_matrix("Out", target, kernel.tile)
    return Matrices(source, target)


def launch(
    function: Any,
    kernel: Any,
    args: Any,
    operands: Any,
    stream: Any,
    **options: Any,
) -> None:
    """Launch `function(kernel, operands, counts)` with one block for each tile."""
    tiles_m, tiles_n = kernel.tile_counts(args.m, args.n)
    inner_outer = _swapped_if(kernel.goes_along_n(args.m), tiles_m, tiles_n // kernel.band)
    counts = TileCounts(*map(cute.fast_divmod_create_divisor_v2, inner_outer))
    record.launch(
        function,
        (kernel, operands, counts),
        kernel.name,
        blocks=tiles_m * tiles_n * args.batch,
        threads=kernel.threads.total,
        shared_bytes=kernel.shared_bytes,
        stream=stream,
        **options,
    )


def carveout(shared_bytes: int) -> int:
    """Find the percentage of an SM's shared memory that has these bytes.

    Asking for no more limits the blocks on an SM. Memory serves a few tiles at a time better than
    many, as long as there are enough to hide its latency.
    """
    return min(100, 100 * shared_bytes // get_smem_capacity_in_bytes())


def tile_index(
    counts: TileCounts, along_n: Any = False, ahead: Any = 0, band: int = 1
) -> TileIndex:
    """Find the tile of this block, or of the block that is so many `ahead` of it."""
    block = cute.arch.block_idx()[0] + ahead
    rest, inner = divmod(block >> log2(band), counts.inner)
    batch, outer = divmod(rest, counts.outer)
    m, n = _swapped_if(along_n, inner, outer)
    return TileIndex(m, n * band + (block & (band - 1)), batch)


def own_tiles(kernel: TransposeKernel, matrices: Matrices, counts: TileCounts) -> list[GlobalTile]:
    """Cut this block's tile out of the source, and out of the target."""
    index = tile_index(counts, kernel.goes_along_n(matrices.source.shape[M]), band=kernel.band)
    corner = (index.m * kernel.cta_m, index.n * kernel.cta_n)
    return [GlobalTile.of(matrix, corner, index.batch, kernel.tile) for matrix in matrices]


def _swapped_if(condition: Any, a: Any, b: Any) -> tuple[Any, Any]:
    if isinstance(condition, bool):
        return (b, a) if condition else (a, b)
    return Int32(cutlass.select_(condition, b, a)), Int32(cutlass.select_(condition, a, b))
