"""The multistage kernel's tensor-core step: fragments from shared memory, and mma.sync on them.

Every mma.sync shape is made of the same core matrix: 8 rows by 4 lanes, with one register's worth
of k in each lane. So one set of layouts serves all types and shapes, also those (s8, f64, mixed
fp8) that the DSL has no public atom for.
"""

import math
from typing import Any

from cutlass import Float32, Float64, Int32, Int64

from ....dtypes import F16, F32, F64
from ....kernels import memory, record
from ....kernels.convert import pack, ptx_name, unpack, wide
from ....kernels.tiles import Mode, Partition, SharedTile
from ...families.multistage_plan import MultistageKernel, span, stage
from .stage_reader import Multiplier, StageReader, warp_modes


def fragment_reader(
    kernel: MultistageKernel, side: int, tile: SharedTile, thread: Any
) -> StageReader:
    """Of A or B. Registers come in the order that the instructions take them."""
    size, plan = tile.size, stage(kernel, side)
    per_register, transposed = max(1, 4 // size), plan.inner == 0
    core, core_k = [Mode(4, 1, per_register), Mode(8, 0, 1)], 4 * per_register
    matrices = [
        Mode(kernel.inst[side] // 8, 0, 8),
        Mode(kernel.inst.k // core_k, 1, core_k),
        Mode(kernel.tile[side] // span(kernel, side), 0, span(kernel, side)),
    ]
    shape = (kernel.inst[side], kernel.inst.k)
    held = Partition(shape, core, [Mode(per_register, 1, 1), *matrices[:2]])
    record.note_fragment("AB"[side], shape, *held.layout())
    warps = warp_modes(kernel, (kernel.inst.m, kernel.inst.n), side)
    whole_rows = plan.swizzle.run(16 // size) * size == 16
    if whole_rows and (size == 2 or (size < 8 and not transposed)):
        together, rest = _take(matrices, 4)
        count = math.prod(mode.extent for mode in together)
        spare = Mode(4 // count, 0, 0)  # lanes whose address is ignored
        access = Partition(
            plan.shape, [Mode(8, int(transposed), 1), *together, spare, *warps], rest
        )
        return StageReader(side, access, tile, thread, 16, count, transposed)
    run = 1 if transposed else plan.swizzle.run(per_register)
    access = Partition(plan.shape, [*core, *warps], [Mode(per_register // run, 1, run), *matrices])
    return StageReader(side, access, tile, thread, run * size)


def _take(modes: list[Mode], most: int) -> tuple[list[Mode], list[Mode]]:
    """Split off leading factors of `most`, keeping the order of the positions."""
    taken, rest = [], []
    for mode in modes:
        factor = math.gcd(mode.extent, most)
        most //= factor
        taken.append(mode._replace(extent=factor))
        rest.append(Mode(mode.extent // factor, mode.axis, mode.step * factor))
    return taken, rest


class WarpMma(Multiplier):
    def __init__(self, kernel: MultistageKernel, readers: list[Any]) -> None:
        self.kernel, self.accum = kernel, kernel.operands.accum
        self.readers = readers
        self.repeats = [kernel.tile[side] // span(kernel, side) for side in (0, 1)]
        self.runs = (1, 2)  # neighbouring sums that a thread holds, along M and along N
        self.partition = Partition(
            (kernel.tile.m, kernel.tile.n),
            [Mode(4, 1, 2), Mode(8, 0, 1), *warp_modes(kernel, (kernel.inst.m, kernel.inst.n))],
            [
                Mode(2, 1, 1),
                Mode(kernel.inst.m // 8, 0, 8),
                *(Mode(self.repeats[side], side, span(kernel, side)) for side in (0, 1)),
            ],
        )
        record.note_fragment("C", self.partition.shape, *self.partition.layout())
        self.register = Int64 if self.accum == F64 else Int32

    def zeros(self) -> list[Any]:
        return [
            self.register(0) for _ in range(len(self.partition.steps) // (1 + (self.accum == F16)))
        ]

    def multiply(self, sums: list[Any], a: memory.Words, b: memory.Words) -> list[Any]:
        if self.accum == F64:
            a, b = wide(a), wide(b)
        rows, columns = self.repeats
        c_count, a_count, b_count = len(sums) // (rows * columns), len(a) // rows, len(b) // columns
        code = "mma.sync.aligned.m{}n{}k{}.row.col.{}.{}.{}.{} {}, {}, {}, {};".format(
            *self.kernel.inst,
            *map(
                ptx_name,
                (self.accum, *map(self.kernel.mma_type, (0, 1)), self.accum),
            ),
            memory.operands("w", c_count),
            memory.operands("r", a_count),
            memory.operands("r", b_count, a_count),
            memory.operands("r", c_count, a_count + b_count),
        )
        sums = list(sums)
        for j in range(columns):
            for i in range(rows)[:: -1 if j % 2 else 1]:  # turning round reuses an operand
                at = slice((i + j * rows) * c_count, (i + j * rows + 1) * c_count)
                inputs = [*a[i * a_count :][:a_count], *b[j * b_count :][:b_count]]
                sums[at] = self._accumulate(code, inputs, sums[at])
        if self.accum == F64 and rows * columns <= 2:
            # Across a loop's back edge, ptxas (12.9, 13.0) lets an f64 mma read its sums after a
            # fixed delay. On a busy SM they are not there yet. A shuffle makes it wait for them.
            return [memory.kept(total) for total in sums]
        return sums

    def _accumulate(self, code: str, inputs: list[Any], sums: list[Any]) -> list[Any]:
        outputs = [self.register] * len(sums)
        if not self.kernel.promotes:
            return memory.emit(code, outputs, [*inputs, *sums])
        short = memory.emit(code, outputs, [*inputs, *[Float32(0)] * len(sums)])
        pairs = zip(unpack(sums, F32, len(sums)), unpack(short, F32, len(sums)), strict=True)
        return pack([total + part for total, part in pairs], F32)

    def values(self, sums: list[Any], factors: list[Any]) -> list[Any]:
        """The sums as numbers, in the order of the partition's steps."""
        if self.accum == F64:
            return [bits.bitcast(Float64) for bits in sums]
        return unpack(sums, self.accum, len(self.partition.steps))
