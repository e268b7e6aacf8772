"""What all transpose kernels share: the two tensors, and one block for each tile."""

from typing import Any, NamedTuple

from cutlass import cute

from ...arith import ceil_div
from ...kernels import record, tiles
from ...kernels.tiles import GlobalTile
from ..kernel import ALIGNED, VECTOR_BYTES, TransposeArguments, TransposeKernel


class Matrices(NamedTuple):
    """Both are (m, n, batches): the source is contiguous along n, and the target along m."""

    source: Any
    target: Any


def matrices(kernel: TransposeKernel, args: TransposeArguments) -> Matrices:
    shape, size = (args.m, args.n, args.batch), kernel.size
    align = VECTOR_BYTES if kernel.variant in ALIGNED else size
    both = Matrices(
        tiles.matrix(args.source, size, align, shape, 1, args.source_pitch, args.source_stride),
        tiles.matrix(args.target, size, align, shape, 0, args.target_pitch, args.target_stride),
    )
    record.note_matrix("In", both.source, kernel.tile)
    record.note_matrix("Out", both.target, kernel.tile)
    return both


def launch(
    function: Any,
    kernel: TransposeKernel,
    args: TransposeArguments,
    operands: Any,
    stream: Any,
    **options: Any,
) -> None:
    """Of `function(kernel, operands, counts)`."""
    rows = ceil_div(args.m + max(0, kernel.halo - 1), kernel.tile[0])
    columns = ceil_div(args.n, kernel.tile[1])
    counts = (cute.fast_divmod_create_divisor_v2(rows), cute.fast_divmod_create_divisor_v2(columns))
    record.launch(
        function,
        (kernel, operands, counts),
        kernel.name,
        blocks=rows * columns * args.batch,
        threads=kernel.threads.total,
        shared_bytes=kernel.shared_bytes,
        stream=stream,
        **options,
    )


def place(counts: Any) -> tuple[Any, Any, Any]:
    """This block's row and column among the tiles, and its batch.

    Neighbouring blocks write side by side. Reading side by side was 3% to 5% slower (H200).
    """
    rest, row = divmod(cute.arch.block_idx()[0], counts[0])
    batch, column = divmod(rest, counts[1])
    return row, column, batch


def own_tiles(kernel: TransposeKernel, both: Matrices, counts: Any) -> list[GlobalTile]:
    row, column, batch = place(counts)
    corner = (row * kernel.tile[0], column * kernel.tile[1])
    return [GlobalTile.of(matrix, corner, batch, kernel.tile) for matrix in both]
