"""From run-time arguments to tensors, and from a tile's number to its place in them."""

from typing import Any, NamedTuple

import cutlass
from cutlass import Int32, Int64, cute

from ...arith import log2
from ...kernels import memory, record, tiles
from ...kernels.convert import NUMERIC
from ...kernels.tiles import Coord, along, plus
from ..arguments import GemmArguments
from ..epilogue import GATE_RUN
from ..kernel import GemmKernel
from ..operands import TMA_ALIGN
from . import group_scheduler, tile_scheduler

INTEGERS = tile_scheduler.Integers(
    select=lambda condition, yes, no: Int32(cutlass.select_(condition, Int32(yes), Int32(no))),
    divisor=cute.fast_divmod_create_divisor_v2,
)


class _Divisor(NamedTuple):
    """For a number that only the device knows, and that is used once."""

    value: Any

    def __rdivmod__(self, number: Any) -> tuple[Any, Any]:
        quotient = Int32(cutlass.Uint32(number) // cutlass.Uint32(self.value))
        return quotient, number - quotient * self.value


DEVICE_WARP = group_scheduler.Warp(
    INTEGERS._replace(divisor=_Divisor),
    cute.arch.lane_idx,
    lambda address, index, where: memory.load(address + Int64(index) * 4, 4, where)[0],
    lambda value, lane: Int32(cute.arch.shuffle_sync(value, lane)),
    lambda condition: Int32(cute.arch.popc(cute.arch.vote_ballot_sync(condition))),
)


class Output(NamedTuple):
    """All that is needed once the sums are known."""

    inputs: tuple[Any, ...]  # The tensors of `epilogue_inputs`.
    d: Any
    alpha: Any
    beta: Any
    counters: Any
    partials: Any
    is_turned: Any = None  # Whether a gate's second half was loaded as its first.


class Place(NamedTuple):
    """One block's tile, counted in tiles. A group's are counted from its first row."""

    row: Any
    column: Any
    batch: Any  # Or the group.
    rows: tuple[Any, ...] = ()  # The group's first row, and its end.
    weights: tuple[Any, ...] = ()  # If they are in parts: the tile's number and batch there.
    k_group: tuple[Any, ...] = ()  # With groups along k: `KRange`'s first and lead.

    def source(self, kernel: GemmKernel, side: int) -> tuple[Any, ...]:
        """Return the tile's number along a side of A or B, and its batch."""
        batch = self.k_group[0] if self.k_group else self.batch
        return (side == kernel.weights_side and self.weights) or (self[side], batch)

    def corner(self, kernel: GemmKernel) -> Coord:
        """Return where the tile begins among the sums."""
        corner = (self.row * kernel.tile.m, self.column * kernel.tile.n)
        return plus(corner, along(kernel.weights_side, 0, self.rows[0])) if self.rows else corner

    def within_group(self, kernel: GemmKernel, matrix: Any) -> Any:
        """Return a (rows, columns, batches) tensor without what follows the group."""
        if not self.rows:
            return matrix
        side = kernel.weights_side
        shape = (*along(side, matrix.shape[side], self.rows[1]), 1)
        return cute.make_tensor(matrix.iterator, cute.make_layout(shape, stride=matrix.stride))


def tensor(kernel: GemmKernel, args: GemmArguments, name: str) -> Any:
    """Return the named operand as (rows, columns, batches)."""
    operand, shape = kernel.operands.named[name], kernel.extents(args.shape, name)
    address, pitch, stride = args.tensor(name)
    matrix = tiles.matrix(
        address,
        operand.dtype.size,
        operand.align,
        (*shape, kernel.batches(args.shape, name)),
        operand.inner,
        pitch,
        stride,
    )
    if not operand.is_matrix:
        steps = (*map(int, operand.varies), matrix.stride[2])
        return cute.make_tensor(matrix.iterator, cute.make_layout(matrix.shape, stride=steps))
    tile = {"d": kernel.in_d(kernel.tile), "a": kernel.tile[::2], "b": kernel.tile[1:]}.get(
        name, kernel.tile[:2]
    )
    record.note_matrix(name.upper(), matrix, tile)
    return matrix


def from_any_k(matrix: Any) -> Any:
    """Return a view of A or B whose batch number s begins at position s of k, which is strided."""
    (rows, k, _), (_, pitch, _) = matrix.shape, matrix.stride
    address, size = Int64(matrix.iterator.toint()), matrix.element_type.width // 8
    return tiles.matrix(address, size, TMA_ALIGN, (rows, k, k + 1), 0, pitch, pitch)


def output(kernel: GemmKernel, args: GemmArguments) -> Output:
    scalar = NUMERIC[kernel.operands.scale_type]
    inputs = tuple(tensor(kernel, args, name) for name, _ in kernel.operands.epilogue_inputs)
    d, workspace = tensor(kernel, args, "d"), args.workspace
    scalars = (scalar(args.alpha), scalar(args.beta))
    return Output(inputs, d, *scalars, workspace.counters, workspace.partials)


def place(kernel: GemmKernel, work: tile_scheduler.Work, tile: Any, rank: Any = 0) -> Place:
    return in_cluster(kernel, rank, *tile_scheduler.tile_at(work, tile, INTEGERS))


def in_cluster(
    kernel: GemmKernel, rank: Any, row: Any, column: Any, batch: Any, *rows: Any
) -> Place:
    """Return where block `rank` works on a cluster's tile. Ranks run down the rows first."""
    down, across, _ = kernel.cluster
    return Place(row * down + rank % down, column * across + rank // down, batch, rows)


def weights_index(kernel: GemmKernel, side: int, position: Any, extent: Any) -> Any:
    """Return where in memory a position along M (side 0) or N lies. A gate's halves alternate."""
    if not (kernel.is_gated and side == kernel.weights_side):
        return position
    run = position >> log2(GATE_RUN)
    in_d = (run >> 1) * GATE_RUN + (position & (GATE_RUN - 1))
    if kernel.operands.epilogue.activation.is_interleaved:
        return 2 * in_d + (run & 1)
    return in_d + (run & 1) * (extent >> 1)
