"""What follows from a wgmma kernel's config: warpgroup tiles, registers and shared memory."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...arith import ceil_div, round_up
from ...dtypes import F16, F32
from ...hardware.swizzle import SWIZZLE_ALIGN
from ...hardware.targets import TARGETS
from ..epilogue import GATE_RUN
from ..instructions import WGMMA_M
from ..kernel import GemmKernel, Operands, SplitK, register_limit
from ..operands import TMA_ALIGN, Operand, OperandRole
from ..scales import SCALE_BLOCK
from ..workspace import slot_bytes

SHARED_LIMIT = TARGETS["sm_90a"].shared_bytes
BARRIER_BYTES = 16  # a full and an empty barrier for each stage
SUBTILE_BYTES = (8192, 4096)  # the smaller only where it makes room for the stages
SWIZZLE_ROWS = 8  # After these, a swizzle's pattern repeats.
_LEAST_CUT_ROWS = 40  # Of a load that has strips. A shorter one has few zeros to save.

# Consumer warpgroups -> registers per thread of the producer and of a consumer.
REGISTERS = {1: (255, 255), 2: (24, 240), 3: (32, 160), 4: (32, 112)}
SPARE_REGISTERS = 24  # what a consumer needs beside its sums


@dataclass(frozen=True)
class Sm90Kernel(GemmKernel):
    consumers: int  # The warpgroups that multiply.
    pingpong: bool  # Whether they take whole tiles in turn, or share each tile.

    folder = "sm90"
    persistent = True
    max_cc = 90

    @property
    def min_cc(self) -> int:
        return 90

    @property
    def team(self) -> int:
        """The warpgroups that share a tile."""
        return self.warps.n

    @property
    def storers(self) -> int:
        """The consumers that have an epilogue."""
        return max(1, self.consumers // self.warps.k)  # The rules refuse fewer, by name.

    @property
    def waits(self) -> bool:
        """Whether blocks wait for each other's partial sums."""
        return self.split in (SplitK.SERIAL, SplitK.STREAM)

    @property
    def takes_parts(self) -> bool:
        o, weights = self.operands, self.source(self.weights_side)
        is_plain = not (self.is_grouped or o.epilogue.activation.is_interleaved)
        is_read_in_place = weights.inner == 1 and not self.repacks(self.weights_side)
        return is_plain and is_read_in_place and weights.dtype.bits == 16 and o.accum == F32

    def assumed(self, operand: Operand) -> Operand:
        """TMA loads zeros past the end of a line of any length, so only its address matters.

        C and D keep the alignment of their length too, since threads access them in whole vectors.
        """
        if operand.role == OperandRole.INPUT and operand.pitch_align == TMA_ALIGN:
            operand = operand._replace(align=TMA_ALIGN)
        return super().assumed(operand)

    def input(self, side: int) -> Operand:
        """TMA needs 16-byte row pitches, and wgmma transposes only 16-bit types."""
        source = self.source(side)
        return source._replace(
            align=TMA_ALIGN, inner=source.inner if source.dtype.bits == 16 else 1
        )

    def stage_bytes(self, side: int) -> int:
        return self.input_bytes(side, self.tile[side] * self.tile.k)

    @property
    def feed_registers(self) -> int:
        """Those of a consumer thread that hold an input."""
        return 0

    @property
    def exchange_bytes(self) -> int:
        """The room in which warpgroups that share a k-tile add up their sums."""
        return 0

    def name_parts(self) -> Iterator[str]:
        if self.pingpong:
            yield f"consumers{self.consumers}"


def team_for(rows: int, warpgroups: int) -> tuple[int, int]:
    """How the warpgroups that share a tile lie along M and along N."""
    return (warpgroups, 1) if rows % (WGMMA_M * warpgroups) == 0 else (1, warpgroups)


def team(kernel: Sm90Kernel) -> tuple[int, int]:
    return team_for(kernel.tile.m, kernel.team)


def group_tile(kernel: Sm90Kernel) -> tuple[int, int]:
    """One warpgroup's share of a tile. Under 64 rows, wgmma's other rows are dropped."""
    along_m, along_n = team(kernel)
    return kernel.tile.m // along_m, kernel.tile.n // along_n


def share_corner(kernel: Sm90Kernel, member: Any) -> tuple[Any, Any]:
    """Return where in the tile the share of the team's numbered warpgroup begins."""
    (along_m, along_n), (rows, columns) = team(kernel), group_tile(kernel)
    return member * rows if along_m > 1 else 0, member * columns if along_n > 1 else 0


def sum_registers(kernel: Sm90Kernel) -> int:
    """Return the registers that a thread holds all through a tile: sums, bias and scales."""
    rows, columns = group_tile(kernel)
    slabs = ceil_div(rows, WGMMA_M)
    sums = slabs * columns // (4 if kernel.operands.accum == F16 else 2)
    # A warp holds a vector along M as it lies in a fragment, and one along N once, over its lanes.
    for _, x in kernel.operands.epilogue_inputs if stores_tiles(kernel) else ():
        if x.varies == (False, True):
            sums += ceil_div(columns, 64) * (1 if (x.dtype.size, x.align > 2) == (2, True) else 2)
        elif not x.is_matrix:
            sums += 2 * slabs if x.varies[0] else 1
    return sums + (promoting_registers(kernel.operands, kernel.inst.n) if kernel.promotes else 0)


def promoting_registers(operands: Operands, width: int) -> int:
    """Return those of one instruction's short sums, and of any scales of its single columns."""
    return width // 2 + width // 4 * operands.scales_each_column


def widest_instruction(consumers: int) -> int:
    """ptxas wants each wgmma's sums to fit the registers that a thread has at launch."""
    return 2 * (register_limit(128 * (consumers + 1)) - SPARE_REGISTERS - 8)


def register_split(consumers: int, operands: Operands) -> tuple[int, int]:
    """Return a producer thread's registers, and a consumer's. Some producers need more."""
    is_busy = operands.has_block_scales or operands.groups or operands.weights
    return (40, 232) if consumers == 2 and is_busy else REGISTERS[consumers]


def sum_limit(consumers: int, operands: Operands) -> int:
    """Return the registers for sums. Of 240, 208 leave no spills, and 216 spill 896 bytes."""
    return register_split(consumers, operands)[1] - 32


def moves_registers(kernel: Sm90Kernel) -> bool:
    """Whether consumers take the producer's registers. The producer is then a whole warpgroup."""
    held = sum_registers(kernel) + deferred_registers(kernel)
    at_launch = register_limit(128 * (kernel.consumers + 1))
    return kernel.consumers > 1 and held + _beside_sums(kernel) + 16 > at_launch


def _beside_sums(kernel: Sm90Kernel) -> int:
    return max(2 * SPARE_REGISTERS, kernel.feed_registers + 12)


def threads(kernel: Sm90Kernel) -> int:
    loading = 64 if kernel.operands.has_block_scales else 32
    return 128 * kernel.consumers + (128 if moves_registers(kernel) else loading)


def deferred_registers(kernel: Sm90Kernel) -> int:
    """Registers that hold a finished tile while the next one starts; 0 if it is stored at once."""
    o, (rows, columns) = kernel.operands, kernel.in_d(group_tile(kernel))
    packed = rows // WGMMA_M * columns // 4
    suits = (
        not kernel.pingpong
        and stages_d(kernel)
        and o.d.dtype.size == 2
        and (not o.c or c_pipeline(kernel) is not None)
    )
    fits = (
        sum_registers(kernel) + packed + _beside_sums(kernel)
        <= register_split(kernel.consumers, o)[1]
    )
    return packed if suits and fits and staging(kernel).subtiles.by_tma else 0


def atom_bytes(kernel: Sm90Kernel, side: int) -> int:
    """The length of a swizzled row of A (side 0) or B (side 1) in shared memory."""
    extent = kernel.tile.k if kernel.input(side).inner == 1 else kernel.inst[side]
    return math.gcd(128, kernel.input_bytes(side, extent))


def loaded_rows(kernel: Sm90Kernel, side: int) -> int:
    """Return the rows of a k-contiguous tile that each of the blocks which share it loads."""
    return kernel.tile[side] // kernel.cluster[1 - side]


def strip_rows(kernel: Sm90Kernel, side: int) -> int:
    """Return the height of the loads at the last row of A or B, or 0 if they are the usual ones.

    Past a group lies the next one, and a gate's rows are not in order. See `sm90/edges.py`.
    """
    is_reordered = kernel.is_packed(side) or (kernel.is_gated and side == kernel.weights_side)
    is_plain = not (kernel.is_grouped or is_reordered)
    rows = loaded_rows(kernel, side)
    suits = is_plain and kernel.input(side).inner == 1 and rows >= _LEAST_CUT_ROWS
    return round_up(rows // 2, SWIZZLE_ROWS) if suits else 0


def ring_bytes(kernel: Sm90Kernel) -> int:
    a, b = (round_up(kernel.stage_bytes(side) * kernel.stages, SWIZZLE_ALIGN) for side in (0, 1))
    overhang = max(0, WGMMA_M - kernel.tile.m) * atom_bytes(kernel, 0)  # wgmma reads 64 rows
    return a + max(b, round_up(overhang, SWIZZLE_ALIGN))


class Subtiles(NamedTuple):
    """A warpgroup's share of C or D, cut into the pieces that pass through shared memory.

    The last subtile of each row of them may be narrower than `width`.
    """

    operand: Operand
    share: tuple[int, int]
    width: int

    @classmethod
    def of(cls, kernel: Sm90Kernel, operand: Operand, most_bytes: int) -> "Subtiles":
        share = kernel.in_d(group_tile(kernel))
        return cls(operand, share, min(share[1], most_bytes // WGMMA_M // operand.dtype.size))

    @property
    def rows(self) -> int:
        return min(self.share[0], WGMMA_M)

    @property
    def number(self) -> int:
        return ceil_div(self.share[0], WGMMA_M) * ceil_div(self.share[1], self.width)

    @property
    def buffer_bytes(self) -> int:
        return round_up(self.rows * self.width * self.operand.dtype.size, SWIZZLE_ALIGN)

    @property
    def by_tma(self) -> bool:
        line_bytes = (self.rows, self.share[1])[self.operand.inner] * self.operand.dtype.size
        return self.operand.suits_tma and line_bytes % TMA_ALIGN == 0


class Staging(NamedTuple):
    """How D leaves: each warpgroup has its own buffers, which its subtiles take in turn."""

    subtiles: Subtiles
    buffers: int


def staging(kernel: Sm90Kernel) -> Staging:
    room = SHARED_LIMIT - ring_bytes(kernel) - tail_bytes(kernel)
    for most_bytes in SUBTILE_BYTES:
        subtiles = Subtiles.of(kernel, kernel.operands.d, most_bytes)
        fitting = room // (subtiles.buffer_bytes * kernel.storers)
        if fitting >= min(2, subtiles.number):
            break
    return Staging(subtiles, min(subtiles.number, max(2, fitting)))


class CPipeline(NamedTuple):
    """How C arrives: in the ring's own stages, which follow a tile's last k-tile.

    A round is one subtile for each warpgroup of the team. A stage holds as many rounds as fit the
    places of A and of B. So C costs no shared memory, and is fetched as far ahead as they are.
    """

    subtiles: Subtiles
    rounds: tuple[int, int]  # In a stage's A, and in its B.

    @property
    def stages(self) -> int:
        return ceil_div(self.subtiles.number, sum(self.rounds))


def c_pipeline(kernel: Sm90Kernel) -> CPipeline | None:
    """Return None where the threads read C from global memory, or do not read it."""
    o = kernel.operands
    is_scaled = o.has_block_scales or o.weights
    if not o.c or not stores_tiles(kernel) or o.accum != o.scale_type or is_scaled:
        return None
    subtiles = Subtiles.of(kernel, o.c, SUBTILE_BYTES[0])
    sizes = (kernel.stage_bytes(side) for side in (0, 1))
    in_a, in_b = (
        0 if size % SWIZZLE_ALIGN else size // (kernel.team * subtiles.buffer_bytes)
        for size in sizes
    )
    if not (subtiles.by_tma and in_a + in_b):
        return None
    pipeline = CPipeline(subtiles, (in_a, in_b))
    # Pingpong waits for all of C while it still holds a stage.
    return None if kernel.pingpong and pipeline.stages >= kernel.stages else pipeline


def stores_tiles(kernel: Sm90Kernel) -> bool:
    """Whether some tiles go straight to D. Under split-K, all go through partial sums."""
    return kernel.split in (SplitK.NONE, SplitK.STREAM)


def stages_d(kernel: Sm90Kernel) -> bool:
    """Return whether D leaves through shared memory.

    A swapped gate leaves a warp only 8 of its 16 rows. It suits a small m, and is stored directly.
    """
    return stores_tiles(kernel) and not (kernel.is_gated and kernel.swapped)


class ScaleStage(NamedTuple):
    """A stage's block scales: for every 128 of k, some f32 entries for M and some for N."""

    granules: tuple[int, int]  # The rows, and the columns, that an entry covers.
    entries: tuple[int, int]
    blocks: int  # Along k.

    def block_bytes(self, side: int) -> int:
        """The padding lets neighbouring entries be read as one."""
        return 4 * round_up(self.entries[side], 2)

    def side_bytes(self, side: int) -> int:
        return self.blocks * self.block_bytes(side)


def scale_stage(kernel: Sm90Kernel) -> ScaleStage:
    """B's entries are as wide as can be without any of them straddling two of its blocks."""
    width = group_tile(kernel)[kernel.weights_side]
    of_weights = GATE_RUN if kernel.is_gated else math.gcd(SCALE_BLOCK, width)
    of_weights = 1 if kernel.operands.scales_each_column else of_weights
    granules = (of_weights, 1) if kernel.swapped else (1, of_weights)
    entries = (kernel.tile.m // granules[0], kernel.tile.n // granules[1])
    has_scales = kernel.operands.has_block_scales
    return ScaleStage(granules, entries, kernel.tile.k // SCALE_BLOCK if has_scales else 0)


def barrier_offset(kernel: Sm90Kernel) -> int:
    """The barriers follow the ring and D's buffers. A cluster's partial sums reuse the ring."""
    if stages_d(kernel):
        subtiles, buffers = staging(kernel)
        return ring_bytes(kernel) + kernel.storers * buffers * subtiles.buffer_bytes
    return max(ring_bytes(kernel), slot_bytes(kernel) if kernel.split == SplitK.CLUSTER else 0)


def exchange_offset(kernel: Sm90Kernel) -> int:
    return barrier_offset(kernel) + kernel.stages * BARRIER_BYTES


def tail_bytes(kernel: Sm90Kernel) -> int:
    """Return the size of the barriers, and of the block scales or sums that follow them."""
    if not kernel.operands.has_block_scales:
        return kernel.stages * BARRIER_BYTES + kernel.exchange_bytes
    scales = scale_stage(kernel)
    return kernel.stages * (BARRIER_BYTES + scales.side_bytes(0) + scales.side_bytes(1))


def shared_bytes(kernel: Sm90Kernel) -> int:
    return barrier_offset(kernel) + tail_bytes(kernel)
