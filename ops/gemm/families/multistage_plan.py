"""What follows from a multistage kernel's config: shared layouts, copy widths and registers."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ...arith import divisors, round_up
from ...hardware.swizzle import BANK_ROW_BYTES, Swizzle, conflict_free
from ..kernel import GemmKernel, register_limit

SPARE_REGISTERS = 16  # the least that a thread needs beside its sums
_PAIR_BYTES = 113 * 1024  # half of the largest SM


@dataclass(frozen=True)
class MultistageKernel(GemmKernel):
    smem_layout: str
    copy_bytes: int

    folder = "multistage"

    def stage_bytes(self, side: int) -> int:
        return stage(self, side).bytes

    def feed_registers(self, side: int) -> int:
        """Return about those of a thread that carry A or B: two sets of fragments, and copies."""
        extent, size = self.tile[side] // self.warps[side], self.input(side).dtype.size
        grid = self.is_simt and lanes(self)
        fragments = extent // grid[side] * max(size, 4) // 4 if grid else 0
        needed = 2 * (fragments or extent * self.inst.k * size // 128)
        if size == 1 and not has_ldmatrix(self, side):
            needed += extent  # Each byte of a fragment is loaded into a register of its own.
        if stage(self, side).copy_bytes < 4:
            needed += 32  # A batch of plain copies, with its addresses.
        return needed

    def name_parts(self) -> Iterator[str]:
        yield f"{self.smem_layout.replace(':', 'x')}_copy{self.copy_bytes}"


class StageLayout(NamedTuple):
    """One k-tile of A or B in shared memory, as (rows, K)."""

    shape: tuple[int, int]
    inner: int
    pitch: int
    swizzle: Swizzle
    copy_bytes: int  # of one thread's copy from global memory
    bytes: int


def stage(kernel: MultistageKernel, side: int) -> StageLayout:
    source = kernel.input(side)
    size = source.dtype.size
    shape = (kernel.tile[side], kernel.tile.k)
    inner = 0 if kernel.is_simt else source.inner  # FMA threads read runs of M or N at one k
    unit, row_step = _read_pattern(kernel, side)
    pitch, swizzle = shape[inner], Swizzle()
    if kernel.smem_layout == "padded":
        pitch = (round_up(pitch * size, unit) // unit | 1) * unit // size
    elif kernel.smem_layout == "swizzled":
        swizzle = conflict_free(pitch * size * row_step, unit, size)
    elif kernel.smem_layout != "plain":
        swizzle = Swizzle(*map(int, kernel.smem_layout.split(":")[1:]))
    widest = math.gcd(source.align, kernel.copy_bytes, shape[inner] * size) // size
    vector = swizzle.run(widest) if inner == source.inner else 1
    elements = round_up(pitch * shape[1 - inner], swizzle.block)
    return StageLayout(
        shape, inner, pitch, swizzle, vector * size, round_up(elements * size, BANK_ROW_BYTES)
    )


def has_ldmatrix(kernel: MultistageKernel, side: int) -> bool:
    """Return whether the type and layout of A or B let mma.sync's fragments come by ldmatrix."""
    size = kernel.input(side).dtype.size
    return size == 2 or (kernel.input(side).inner == 1 and size < 8)


def _read_pattern(kernel: MultistageKernel, side: int) -> tuple[int, int]:
    """The bytes that a warp takes from each row at once, and the step between those rows."""
    if kernel.is_simt or has_ldmatrix(kernel, side):
        return 16, 1  # For FMA, those of the transposing writes.
    return (16, 4) if kernel.input(side).dtype.size == 1 else (32, 1)


def lanes(kernel: MultistageKernel) -> tuple[int, int] | None:
    """How an FMA warp's lanes divide its tile, so that each gets as square a share as can be."""
    rows, columns = (kernel.tile[axis] // kernel.warps[axis] for axis in (0, 1))
    fitting = [(r, 32 // r) for r in divisors(32) if rows % r == 0 and columns % (32 // r) == 0]
    return min(fitting, key=lambda s: (rows // s[0] + columns // s[1], max(s)), default=None)


def simt_run(kernel: MultistageKernel, side: int) -> int:
    """How many neighbouring rows (side 0) or columns (side 1) an FMA thread reads as one vector."""
    arrangement = lanes(kernel)
    assert arrangement
    share = kernel.tile[side] // kernel.warps[side] // arrangement[side]
    return stage(kernel, side).swizzle.run(math.gcd(share, 16 // kernel.input(side).dtype.size))


def span(kernel: MultistageKernel, side: int) -> int:
    """The rows or columns that all warps cover with one instruction or run each."""
    if not kernel.is_simt:
        return kernel.inst[side] * kernel.warps[side]
    arrangement = lanes(kernel)
    assert arrangement
    return simt_run(kernel, side) * arrangement[side] * kernel.warps[side]


def sum_registers(kernel: MultistageKernel) -> int:
    sums = kernel.tile.m * kernel.tile.n // (32 * kernel.warps.m * kernel.warps.n)
    return sums * max(kernel.operands.accum.size, 4 if kernel.is_simt else 2) // 4


def threads(kernel: MultistageKernel) -> int:
    return 32 * kernel.warps.m * kernel.warps.n * kernel.warps.k


def working_registers(kernel: MultistageKernel) -> int:
    """About what a thread needs to run without spills."""
    feeding = kernel.feed_registers(0) + kernel.feed_registers(1)
    return sum_registers(kernel) + feeding + 32 + 36 * kernel.promotes


def pairs_up(kernel: MultistageKernel) -> bool:
    """Whether registers are capped so that two blocks share an SM, hiding each other's waits."""
    limit = register_limit(2 * threads(kernel))
    fits = threads(kernel) <= 512 and shared_bytes(kernel) <= _PAIR_BYTES
    return fits and working_registers(kernel) <= limit < 255


def ring_bytes(kernel: MultistageKernel) -> int:
    return kernel.stages * (kernel.stage_bytes(0) + kernel.stage_bytes(1))


class ExchangeLayout(NamedTuple):
    """The buffer through which sums reach the threads that store them, `lines` of D at a time."""

    lines: int
    pitch: int
    bytes: int
    vector: int  # the most sums that a thread reads and stores at once
    swizzle: Swizzle


def exchange(kernel: MultistageKernel) -> ExchangeLayout:
    """As many lines as the idle stages can hold, and at least one span."""
    inner = kernel.operands.d.inner
    size, pitch = kernel.operands.partial_type.size, round_up(kernel.tile[inner], 4)
    vector, swizzle = min(4, 16 // kernel.operands.d.dtype.size), Swizzle()
    if inner == 0:
        pitch += 4
    elif kernel.is_simt:  # 8 lanes write 32 bytes in each of 4 rows, a run apart
        swizzle = conflict_free(simt_run(kernel, 0) * pitch * size, 32, size)
    else:
        # An MMA fragment is written in rows of 8 sums. Those are read as two vectors, and the
        # swizzle lets every second 128 bytes begin with the other one.
        pitch, vector = pitch + 8, min(8, 16 // kernel.operands.d.dtype.size)
        swizzle = Swizzle(1, 2, 3) if vector == 8 else Swizzle()
    step = span(kernel, 1 - inner)
    step_bytes = step * pitch * kernel.warps.k * size
    room = max(step_bytes, ring_bytes(kernel))
    steps = max(d for d in divisors(kernel.tile[1 - inner] // step) if d * step_bytes <= room)
    return ExchangeLayout(steps * step, pitch, steps * step_bytes, vector, swizzle)


def shared_bytes(kernel: MultistageKernel) -> int:
    return max(ring_bytes(kernel), exchange(kernel).bytes)
