"""Block scales' way through the ring. `sm90_plan.ScaleStage` says where they lie.

A warp of their own copies them by cp.async, 4 bytes a lane, so any pitch will do. Each lane arrives
on the stage's full barrier once its copies have landed. In the producer's loop, these copies held
its TMA loads back: by 13% for 128x256 tiles, and by 40% for 128x128 (H100).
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
from ...scales import SCALE_BLOCK
from ..tensors import Place, weights_index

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


class ScaleStages(Fixed):
    """`barriers` is the address of the ring's barriers, which the scales follow."""

    def __init__(self, kernel: Sm90Kernel, tensors: ScaleTensors, barriers: Any) -> None:
        self.kernel, self.tensors, self.barriers = kernel, tensors, barriers
        self.plan, self.lane = scale_stage(kernel), cute.arch.lane_idx()

    def _address(self, stage: Any, block: int, side: int) -> Any:
        first = self.barriers + BARRIER_BYTES * self.kernel.stages
        return (
            first
            + stage * (self.plan.blocks * self.plan.block_bytes)
            + self.plan.offset(block, side)
        )

    def sources(self, place: Place) -> list[_Source]:
        kernel, shape, found = self.kernel, self.tensors.shape, []
        for side, corner in enumerate(place.corner(kernel)):
            position = corner + self.lane * self.plan.granules[side]
            tensor = (
                self.tensors.weights if side == kernel.weights_side else self.tensors.activations
            )
            if side == kernel.weights_side and not kernel.operands.scales_each_column:
                across = weights_index(kernel, side, position, shape[side]) >> log2(SCALE_BLOCK)
                index, step = Int64(across) * tensor.pitch, 4
            else:
                index, step = Int64(position), tensor.pitch * 4
            address = tensor.address + (Int64(place.batch) * tensor.stride + index) * 4
            found.append(_Source(memory.kept(address), step, memory.kept(shape[side] - position)))
        return found

    def fill(self, stage: Any, sources: list[_Source], k_tile: Any) -> None:
        plan = self.plan
        for block in range(plan.blocks):
            along_k = k_tile * plan.blocks + block
            is_in_k = along_k * SCALE_BLOCK < self.tensors.shape.k if block else True
            for side, (address, step, left) in enumerate(sources):
                source, entries = address + Int64(along_k) * step, plan.entries[side]
                for first in range(0, entries, LANES):
                    memory.copy_async(
                        self._address(stage, block, side) + (self.lane + first) * 4,
                        source + first * 4,
                        4,
                        self.lane < entries - first if first + LANES > entries else None,
                        Int32((left > first) & is_in_k) * 4,
                    )
        code = "cp.async.mbarrier.arrive.noinc.shared::cta.b64 [{$r0}];"
        memory.emit(code, [], [self.barriers + stage * 8])

    def factors(
        self, stage: Any, block: int, corner: Coord, origin: Coord, key: Coord
    ) -> list[Any]:
        """Return the factor of each of a thread's sums in one instruction of the share at `corner`.

        `key` counts instructions along M and N. `origin` is the thread's place in a fragment.
        """
        (tall, wide), (rows, _) = self.plan.granules, self.plan.entries

        def load(side: int, entry: Any, count: int) -> list[Any]:
            words = memory.load(self._address(stage, block, side) + entry * 4, 4 * count)
            return [word.bitcast(Float32) for word in words]

        def of_row(offset: int) -> Any:
            entry = (corner[0] + key[0] * WGMMA_M + origin[0] + offset) >> log2(tall)
            return load(
                0, cutlass.min(entry, rows - 1) if self.kernel.tile.m < WGMMA_M else entry, 1
            )[0]

        upper = of_row(0)
        lower = upper if tall >= 16 else of_row(8)
        factors: list[Any] = []
        first, columns = corner[1] >> log2(wide), self.kernel.inst.n
        for column in range(key[1] * columns, (key[1] + 1) * columns, 8):
            if wide == 1:
                pair = load(1, first + origin[1] + column, 2)
            elif not factors or column % wide == 0:
                pair = load(1, first + column // wide, 1) * 2
            factors += [row * each for row in (upper, lower) for each in pair]
        return factors
