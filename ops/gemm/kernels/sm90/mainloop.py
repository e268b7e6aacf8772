"""A consumer warpgroup's mainloop: wgmma on the ring's stages, into registers."""

from typing import Any

import cutlass
from cutlass import Int32, cute
from cutlass.cute.nvgpu import OperandMajorMode, warpgroup

from ....arith import ceil_div
from ....dtypes import FP8, S8, TF32
from ....kernels import memory, record
from ....kernels.convert import NUMERIC
from ....kernels.tiles import Coord, Fixed, Partition
from ...families.sm90_plan import Sm90Kernel, group_tile
from ...instructions import WGMMA_M
from .pipeline import Position, Ring
from .subtiles import FRAGMENT, WARPGROUP


class _MmaTF32Op(warpgroup.MmaF16BF16Op):
    """The DSL has the tf32 instruction but no public class for it. This leans on its 4.9 series."""

    def _verify(self) -> None:
        pass


def _operation(kernel: Sm90Kernel, source: Any) -> Any:
    (a, b), inputs = map(kernel.mma_type, (0, 1)), map(kernel.input, (0, 1))
    majors = [OperandMajorMode.K if x.inner else OperandMajorMode.MN for x in inputs]
    rest = (NUMERIC[kernel.operands.accum], tuple(kernel.inst), source, *majors)
    if a in (*FP8, S8):
        return (warpgroup.MmaI8Op if a == S8 else warpgroup.MmaF8Op)(NUMERIC[a], NUMERIC[b], *rest)
    return (_MmaTF32Op if a == TF32 else warpgroup.MmaF16BF16Op)(NUMERIC[a], *rest)


class Mainloop(Fixed):
    """The sums of the warpgroup whose share of a tile begins at `corner`: a set per instruction.

    `layer` numbers its share of each k-tile.
    """

    source = warpgroup.OperandSource.SMEM  # Of wgmma's first operand.

    def __init__(self, kernel: Sm90Kernel, ring: Ring, corner: Coord, layer: Any) -> None:
        self.kernel, self.ring, self.op = kernel, ring, _operation(kernel, self.source)
        self.corner = corner
        self.origin = Partition((WGMMA_M, 8), FRAGMENT, []).origin(
            cute.arch.thread_idx()[0] % WARPGROUP
        )
        if ring.scales:
            self.origin = (memory.kept(self.origin[0]), self.origin[1])
        self.mma = mma = cute.make_tiled_mma(self.op)
        thread = mma.get_slice(0)  # descriptors are the same for all threads
        rows, columns = group_tile(kernel)
        counts = (ceil_div(rows, WGMMA_M), columns // kernel.inst.n)

        def parts(side: int, seen: int | None) -> list[Any]:
            if kernel.is_packed(side):
                return []
            record.note_hardware(f"read s{'AB'[side]}", "wgmma")
            whole = ring.tensor(side, NUMERIC[kernel.input(side).dtype], seen)
            first = corner[side] // kernel.inst[side]
            shape = (kernel.inst[side], kernel.tile.k // kernel.warps.k)
            return [
                cute.local_tile(whole, shape, (first + i, layer, None)) for i in range(counts[side])
            ]

        # (descriptor, 1, k-blocks, stages)
        tall = max(WGMMA_M, kernel.tile.m)
        self.a = [mma.make_fragment_A(thread.partition_A(part)) for part in parts(0, tall)]
        self.b = [mma.make_fragment_B(thread.partition_B(part)) for part in parts(1, None)]
        shape, element = mma.partition_shape_C(kernel.inst[:2]), NUMERIC[kernel.operands.accum]
        self.sums = {
            (i, j): cute.make_rmem_tensor(shape, element)
            for i in range(counts[0])
            for j in range(counts[1])
        }
        record.note_mma(mma)

    def block(self, slab: int, column: int) -> list[Any]:
        """A thread's sums in the 64 x 8 block at `column`: two in a row, two 8 rows down."""
        instruction, within = divmod(column, self.kernel.inst.n)
        sums, numeric = self.sums[slab, instruction], NUMERIC[self.kernel.operands.partial_type]
        return [numeric(sums[within // 2 + i]) for i in range(4)]

    def set_block(self, slab: int, column: int, values: list[Any]) -> None:
        instruction, within = divmod(column, self.kernel.inst.n)
        for i, value in enumerate(values):
            self.sums[slab, instruction][within // 2 + i] = value

    def scale(self, factor: Any) -> None:
        for sums in self.sums.values():
            sums.store(sums.load() * factor)

    def multiply(self, sums: Any, a: Any, b: Any, accumulate: Any) -> None:
        atom = cute.make_mma_atom(self.op)
        atom.set(warpgroup.Field.ACCUMULATE, accumulate)
        cute.gemm(atom, sums, a, b, sums)

    def issue(self, sums: Any, key: Coord, stage: Any, k_block: int, accumulate: Any) -> None:
        at = (None, None, k_block, stage)
        self.multiply(sums, self.a[key[0]][at], self.b[key[1]][at], accumulate)

    def step(self, stage: Any, held: Any, follows: Any) -> None:
        """Issue one k-tile. If it `follows` another, that one's stage, `held`, is released.

        A tile's first instructions overwrite the sums, so none are zeroed.
        """
        warpgroup.fence()
        for k_block in range(self.kernel.tile.k // self.kernel.inst.k):
            for key, sums in self.sums.items():
                self.issue(sums, key, stage, k_block, k_block > 0 or follows)
        warpgroup.commit_group()
        warpgroup.wait_group(1)
        self.ring.release(held, follows)

    def clear(self) -> None:
        for sums in self.sums.values():
            sums.fill(0)


@cute.jit
def multiply(
    mainloop: Mainloop, at: Position, k_tiles: Any, meanwhile: Any
) -> tuple[Position, Any]:
    """Issue a unit's k-tiles. Returns the next position, and the stage that `drain` must release.

    One k-tile stays in flight while the next is issued, so the tensor cores never run dry.
    `meanwhile.step(k_tile)` runs in their shadow.
    """
    ring, held = mainloop.ring, Int32(0)
    for k_tile in cutlass.range(k_tiles, unroll=1):
        ring.await_full(at)
        mainloop.step(at.stage, held, k_tile > 0)
        meanwhile.step(k_tile)
        held, at = at.stage, ring.next(at)
    return at, held


def drain(mainloop: Mainloop, held: Any) -> None:
    warpgroup.wait_group(0)
    mainloop.ring.release(held, True)
    for sums in mainloop.sums.values():
        _settle(sums)


def _settle(sums: Any) -> None:
    """The compiler does not know that sums depend on the wait before this, and may move arithmetic
    on them above it. It keeps the order of instructions with side effects.
    """
    words = cute.recast_tensor(sums, Int32) if sums.element_type.width < 32 else sums
    for i in range(cute.size(words)):
        words[i] = memory.emit("mov.b32 {$w0}, {$r0};", [words.element_type], [words[i]])[0]
