"""The multistage kernel's FMA step: each thread forms the outer product of runs of A and B."""

from typing import Any

from cutlass import cute

from ....kernels import memory, record
from ....kernels.convert import NUMERIC, unpack
from ....kernels.tiles import Mode, Partition, SharedTile
from ...families.multistage_plan import MultistageKernel, lanes, simt_run, span
from .stage_reader import Multiplier, StageReader, warp_modes


class ThreadFma(Multiplier):
    def __init__(self, kernel: MultistageKernel, stages: list[SharedTile], thread: Any) -> None:
        self.operands = kernel.operands
        grid = lanes(kernel)
        assert grid
        self.runs = runs = (simt_run(kernel, 0), simt_run(kernel, 1))
        # Lanes go in 2x2 squares: a 16-byte read is served faster when neighbours share an address.
        first = [min(2, grid[axis]) for axis in (0, 1)]
        lane_modes = [
            *(Mode(first[axis], axis, runs[axis]) for axis in (0, 1)),
            *(Mode(grid[axis] // first[axis], axis, runs[axis] * first[axis]) for axis in (0, 1)),
        ]
        warp_steps = (runs[0] * grid[0], runs[1] * grid[1])
        repeats = [kernel.tile[side] // span(kernel, side) for side in (0, 1)]
        self.counts = [runs[side] * repeats[side] for side in (0, 1)]
        self.readers = []
        for side, tile in enumerate(stages):
            own = [Mode(mode.extent, 0, mode.step * (mode.axis == side)) for mode in lane_modes]
            access = Partition(
                (kernel.tile[side], kernel.tile.k),
                [*own, *warp_modes(kernel, warp_steps, side)],
                [Mode(repeats[side], 0, span(kernel, side))],
            )
            self.readers.append(StageReader(side, access, tile, thread, runs[side] * tile.size))
        self.partition = Partition(
            (kernel.tile.m, kernel.tile.n),
            [*lane_modes, *warp_modes(kernel, warp_steps)],
            [
                mode
                for side in (0, 1)
                for mode in (
                    Mode(runs[side], side, 1),
                    Mode(repeats[side], side, span(kernel, side)),
                )
            ],
        )
        record.note_fragment("C", self.partition.shape, *self.partition.layout())

    def zeros(self) -> list[Any]:
        return [NUMERIC[self.operands.accum](0) for _ in self.partition.steps]

    def multiply(self, sums: list[Any], a: memory.Words, b: memory.Words) -> list[Any]:
        numeric, (rows, columns) = NUMERIC[self.operands.accum], self.counts
        left = [numeric(x) for x in unpack(a, self.operands.a.dtype, rows)]
        right = [numeric(x) for x in unpack(b, self.operands.b.dtype, columns)]
        sums = list(sums)
        for j in range(columns):
            for i in range(rows)[:: -1 if j % 2 else 1]:  # turning round reuses an operand
                sums[i + j * rows] = cute.math.fma(left[i], right[j], sums[i + j * rows])
        return sums

    def values(self, sums: list[Any], factors: list[Any]) -> list[Any]:
        return [NUMERIC[self.operands.partial_type](value) for value in sums]
