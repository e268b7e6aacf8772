"""The multistage kernel's tensor-core step: fragments from shared memory, and mma.sync on them.

Every mma.sync shape is made of the same core matrix: 8 rows by 4 lanes, with one register's worth
of k in each lane. So one set of layouts serves all types and shapes, also those (s8, f64, mixed
fp8) that the DSL has no public atom for.
"""

import math
from typing import Any

from cutlass import Float32, Float64, Int32, Int64

from ...dtypes import F16, F32, F64
from ...kernels import memory, record
from ...kernels.convert import pack, ptx_name, unpack, wide
from ...kernels.tiles import Fixed, Mode, Partition, SharedTile, plus
from ..kernel import GemmKernel
from ..multistage_plan import span, stage


def warp_modes(kernel: GemmKernel, steps: tuple[int, int], side: int | None = None) -> list[Mode]:
    """Where the warps lie in the output tile, or in a stage of A (side 0) or B (side 1)."""
    warps = kernel.warps
    if side is None:
        return [Mode(warps[0], 0, steps[0]), Mode(warps[1], 1, steps[1]), Mode(warps[2], 0, 0)]
    across = [Mode(warps[axis], 0, steps[axis] * (axis == side)) for axis in (0, 1)]
    return [*across, Mode(warps[2], 1, kernel.tile[2] // warps[2])]


class _Fragments(Fixed):
    """Reads one k-block of A or B. Registers come in the order that the instructions take them."""

    def __init__(self, kernel: GemmKernel, side: int, tile: SharedTile, thread: Any) -> None:
        size, plan = tile.size, stage(kernel, side)
        per_register = max(1, 4 // size)
        core_k = 4 * per_register
        matrices = [
            Mode(kernel.inst[side] // 8, 0, 8),
            Mode(kernel.inst[2] // core_k, 1, core_k),
            Mode(kernel.tile[side] // span(kernel, side), 0, span(kernel, side)),
        ]
        warps = warp_modes(kernel, (kernel.inst[0], kernel.inst[1]), side)
        core = [Mode(4, 1, per_register), Mode(8, 0, 1)]
        held = Partition(
            (kernel.inst[side], kernel.inst[2]), core, [Mode(per_register, 1, 1), *matrices[:2]]
        )
        record.note_fragment("AB"[side], held.shape, *held.layout())
        whole_rows = plan.swizzle.run(16 // size) * size == 16
        self.transposed = plan.inner == 0
        self.matrices = 0
        if whole_rows and (size == 2 or (size < 8 and not self.transposed)):
            together, matrices = _take(matrices, 4)
            self.matrices, self.size = math.prod(mode.extent for mode in together), 16
            spare = Mode(4 // self.matrices, 0, 0)  # lanes whose address is ignored
            lanes = [Mode(8, int(self.transposed), 1), *together, spare]
        else:
            run = 1 if self.transposed else plan.swizzle.run(per_register)
            self.size = run * size
            lanes = core
            matrices = [Mode(per_register // run, 1, run), *matrices]
        self.access = Partition(plan.shape, [*lanes, *warps], matrices)
        instruction = "ldmatrix" if self.matrices else "ld.shared"
        self.access.note(f"read s{'AB'[side]}", instruction, self.size, tile)
        self.tile = tile.at(self.access.origin(thread)).kept()

    def read(self, offset: Any, k: int) -> memory.Words:
        tile = self.tile.shifted(offset)
        addresses = [tile.address(plus(step, (0, k))) for step in self.access.steps]
        if self.matrices:
            loaded = [memory.load_matrices(at, self.matrices, self.transposed) for at in addresses]
            return [word for words in loaded for word in words]
        return memory.join(
            [word for at in addresses for word in memory.load(at, self.size)], self.size
        )


def _take(modes: list[Mode], most: int) -> tuple[list[Mode], list[Mode]]:
    """Split off leading factors of `most`, keeping the order of the positions."""
    taken, rest = [], []
    for mode in modes:
        factor = math.gcd(mode.extent, most)
        most //= factor
        taken.append(mode._replace(extent=factor))
        rest.append(Mode(mode.extent // factor, mode.axis, mode.step * factor))
    return taken, rest


class WarpMma(Fixed):
    def __init__(self, kernel: GemmKernel, stages: list[SharedTile], thread: Any) -> None:
        self.kernel, self.accum = kernel, kernel.operands.accum
        self.readers = [_Fragments(kernel, side, stages[side], thread) for side in (0, 1)]
        self.repeats = [kernel.tile[side] // span(kernel, side) for side in (0, 1)]
        self.runs = (1, 2)  # neighbouring sums that a thread holds, along M and along N
        self.partition = Partition(
            (kernel.tile[0], kernel.tile[1]),
            [Mode(4, 1, 2), Mode(8, 0, 1), *warp_modes(kernel, (kernel.inst[0], kernel.inst[1]))],
            [
                Mode(2, 1, 1),
                Mode(kernel.inst[0] // 8, 0, 8),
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
                (self.accum, self.kernel.input(0).dtype, self.kernel.input(1).dtype, self.accum),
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

    def values(self, sums: list[Any]) -> list[Any]:
        """The sums as numbers, in the order of the partition's steps."""
        if self.accum == F64:
            return [bits.bitcast(Float64) for bits in sums]
        return unpack(sums, self.accum, len(self.partition.steps))
