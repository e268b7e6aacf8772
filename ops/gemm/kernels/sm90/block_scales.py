"""Block scales' way through the ring. `sm90_plan.ScaleStage` counts them.

A warp of their own copies them. In the producer's loop, these copies held its TMA loads back: by
13% for 128x256 tiles, and by 40% for 128x128 (H100). An aligned run of single rows' scales is one
bulk copy, which saves up to 3% (H200). All others go by cp.async, 4 bytes a lane, so any pitch will
do. Each lane arrives on the stage's full barrier once its copies have landed.
"""

from typing import Any, NamedTuple

import cutlass
from cutlass import Float32, Int32, Int64, cute

from ....arith import log2
from ....kernels import memory
from ....kernels.tiles import Coord, Fixed
from ...arguments import GemmArguments, ProblemShape, TensorRef
from ...families.sm90_plan import BARRIER_BYTES, Sm90Kernel, scale_stage
from ...instructions import WGMMA_M
from ...operands import TMA_ALIGN
from ...scales import SCALE_BLOCK
from ..tensors import INTEGERS, Place, weights_index

LANES = 32


class ScaleTensors(NamedTuple):
    """scale_a is (m, k blocks) and scale_b is (k blocks, n blocks). Both are column-major.

    Where each column has its own, scale_b is (k blocks, n) and row-major, and so lies as scale_a.
    """

    shape: ProblemShape
    activations: TensorRef
    weights: TensorRef


def scale_tensors(kernel: Sm90Kernel, args: GemmArguments) -> ScaleTensors | None:
    if not kernel.operands.has_block_scales:
        return None
    return ScaleTensors(args.shape, args.tensor("scale_a"), args.tensor("scale_b"))


class _Source(NamedTuple):
    """A lane's first entry of one side of a tile. Any more are 32 positions apart."""

    address: Any
    step: Any  # In bytes, from one block of k to the next.
    left: Any  # Positions from this entry to the matrix's edge.
    bulk: Any  # The bytes that one bulk copy can bring in place of all lanes' entries, or 0.


class Entry(NamedTuple):
    """A scale that a thread needs. The offset counts from the thread's own first on that side."""

    block: int
    side: int
    offset: int


def entries_of(kernel: Sm90Kernel, block: int, key: Coord) -> list[tuple[Entry, Entry]]:
    """Return the row's and the column's scale of each of a thread's sums in one instruction.

    `key` counts instructions along M and N. A row's offset is in rows, and a column's in entries.
    """
    (tall, wide), columns = scale_stage(kernel).granules, kernel.inst.n
    return [
        (Entry(block, 0, key[0] * WGMMA_M + row * (tall < 16)), Entry(block, 1, (at + i) // wide))
        for at in range(key[1] * columns, (key[1] + 1) * columns, 8)
        for row in (0, 8)
        for i in (0, 1)
        if kernel.operands.has_block_scales
    ]


class ScaleStages(Fixed):
    """`barriers` is the address of the ring's barriers.

    The activations' scales of all stages follow them, and so are aligned. Then come the weights'.
    """

    def __init__(self, kernel: Sm90Kernel, tensors: ScaleTensors, barriers: Any) -> None:
        self.kernel, self.tensors, self.barriers = kernel, tensors, barriers
        self.plan, self.lane = scale_stage(kernel), cute.arch.lane_idx()

    def _address(self, stage: Any, block: int, side: int) -> Any:
        before = self.plan.side_bytes(1 - side) if side == self.kernel.weights_side else 0
        first = self.barriers + (BARRIER_BYTES + before) * self.kernel.stages
        return first + stage * self.plan.side_bytes(side) + block * self.plan.block_bytes(side)

    def _is_of_rows(self, side: int) -> bool:
        return side != self.kernel.weights_side or self.kernel.operands.scales_each_column

    def sources(self, place: Place) -> list[_Source]:
        kernel, shape, found = self.kernel, self.tensors.shape, []
        for side, corner in enumerate(place.corner(kernel)):
            position = corner + self.lane * self.plan.granules[side]
            tensor = (
                self.tensors.weights if side == kernel.weights_side else self.tensors.activations
            )
            matrix, bulk = tensor.address + Int64(place.batch) * tensor.stride * 4, 0
            if self._is_of_rows(side):
                index, step = Int64(position), tensor.pitch * 4
                size = 4 * cutlass.min(shape[side] - corner, self.plan.entries[side])
                is_aligned = (Int32(matrix | step) | corner * 4 | size) & (TMA_ALIGN - 1) == 0
                bulk = INTEGERS.select(is_aligned & (size > 0), size, 0)
            else:
                across = weights_index(kernel, side, position, shape[side]) >> log2(SCALE_BLOCK)
                index, step = Int64(across) * tensor.pitch, 4
            address, left = memory.kept(matrix + index * 4), memory.kept(shape[side] - position)
            found.append(_Source(address, step, left, bulk))
        return found

    def fill(self, stage: Any, sources: list[_Source], k_tile: Any) -> None:
        """A block past the end of k has only zeros to scale. It gets the last one's scales."""
        barrier, last = self.barriers + stage * 8, (self.tensors.shape.k - 1) >> log2(SCALE_BLOCK)
        for block in range(self.plan.blocks):
            along_k = k_tile * self.plan.blocks + block
            along_k = cutlass.min(along_k, last) if block else along_k
            for side, source in enumerate(sources):
                source = source._replace(address=source.address + Int64(along_k) * source.step)
                self._copy(self._address(stage, block, side), source, side, barrier)
        memory.emit("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [{$r0}];", [], [barrier])

    @cute.jit
    def _copy(self, target: Any, source: _Source, side: cutlass.Constexpr, barrier: Any) -> None:
        if cutlass.const_expr(not self._is_of_rows(side)):  # noqa: SIM114
            self._copy_by_lanes(target, source, self.plan.entries[side])
        elif source.bulk == 0:
            self._copy_by_lanes(target, source, self.plan.entries[side])
        elif self.lane == 0:
            expect = "mbarrier.expect_tx.shared::cta.b64 [{$r0}], {$r1};"
            memory.emit(expect, [], [barrier, source.bulk])
            memory.copy_bulk(target, source.address, source.bulk, barrier)

    def _copy_by_lanes(self, target: Any, source: _Source, entries: int) -> None:
        for first in range(0, entries, LANES):
            memory.copy_async(
                target + (self.lane + first) * 4,
                source.address + first * 4,
                4,
                self.lane < entries - first if first + LANES > entries else None,
                Int32(source.left > first) * 4,
            )

    def read(
        self, stage: Any, entries: list[Entry], corner: Coord, origin: Coord, where: Any
    ) -> dict[Entry, Any]:
        """Load scales of the share at `corner`. `origin` is the thread's place in a fragment."""
        (tall, wide), found = self.plan.granules, dict[Entry, Any]()
        for entry in (x for x in entries if x not in found):
            if entry.side == 1:
                at = (corner[1] >> log2(wide)) + entry.offset + (origin[1] if wide == 1 else 0)
            else:
                at = (corner[0] + origin[0] + entry.offset) >> log2(tall)
                if self.kernel.tile.m < WGMMA_M:
                    at = cutlass.min(at, self.plan.entries[0] - 1)
            size = 8 if entry.side == wide == 1 else 4  # A thread has two neighbouring columns.
            words = memory.load(self._address(stage, entry.block, entry.side) + at * 4, size, where)
            for i, word in enumerate(words):
                found[entry._replace(offset=entry.offset + i)] = word.bitcast(Float32)
        return found
