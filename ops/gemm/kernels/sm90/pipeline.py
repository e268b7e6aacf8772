"""The ring of A and B stages in a wgmma kernel's shared memory: its layouts, barriers and loads.

Each stage has two barriers. `full` completes when TMA has written the stage. `empty` completes when
every warp that reads the stage, in every block of the cluster, has let go of it: a block's loads
also land in its neighbours.
"""

from typing import Any, NamedTuple

import cutlass
from cutlass import Int16, Int32, Int64, cute
from cutlass.cute.nvgpu import cpasync

from ....arith import round_up
from ....hardware.swizzle import SWIZZLE_ALIGN
from ....kernels import record
from ....kernels.tiles import Fixed, along
from ....kernels.tma import barrier_pointer, hardware_swizzle, shared_pointer, wait
from ....timeline import SHORTEST_WAIT, Phase
from ...epilogue import GATE_RUN
from ...families.sm90_plan import Sm90Kernel, atom_bytes, barrier_offset
from ...instructions import WGMMA_M
from ..tensors import INTEGERS, Place
from .block_scales import LANES, ScaleStages, ScaleTensors
from .probe import Probe


class Position(NamedTuple):
    stage: Any
    phase: Any


def stage_layout(kernel: Sm90Kernel, side: int, rows: int | None = None) -> Any:
    """(rows, K, stages). `rows` lets wgmma see 64 rows of a shorter tile."""
    operand, extents = kernel.input(side), (kernel.tile[side], kernel.tile.k)
    atom = 8 * atom_bytes(kernel, side) // operand.dtype.bits
    seen = (rows or extents[0], extents[1])
    atoms, lines = seen[operand.inner] // atom, extents[1 - operand.inner]
    inner_shape, inner_stride = ((atom, atoms), (1, atom * lines)) if atoms > 1 else (atom, 1)
    shape = along(operand.inner, inner_shape, seen[1 - operand.inner])
    stride = along(operand.inner, inner_stride, atom)
    return cute.make_layout((*shape, kernel.stages), stride=(*stride, extents[0] * extents[1]))


def stage_swizzle(kernel: Sm90Kernel, side: int) -> Any:
    return hardware_swizzle(atom_bytes(kernel, side))


def _stages_bytes(kernel: Sm90Kernel, side: int) -> int:
    if kernel.is_packed(side):
        return kernel.stages * kernel.stage_bytes(side)
    return kernel.input_bytes(side, cute.cosize(stage_layout(kernel, side)))


def ring_offsets(kernel: Sm90Kernel) -> tuple[int, int]:
    """Where B's stages begin, and where the ring ends, in bytes."""
    a, b = (round_up(_stages_bytes(kernel, side), SWIZZLE_ALIGN) for side in (0, 1))
    overhang = max(0, WGMMA_M - kernel.tile.m) * atom_bytes(kernel, 0)
    return a, a + max(b, round_up(overhang, SWIZZLE_ALIGN))


def _with_alternating_halves(weights: Any, is_interleaved: bool, apart: Any) -> Any:
    """Return a view in which runs of rows come from the gate's half and the other in turn.

    A thread's sums repeat every 8 rows and columns, so it then holds both factors of each output.
    """
    (rows, *rest), (pitch, *steps) = weights.shape, weights.stride
    shape = (GATE_RUN, 2, rows // (2 * GATE_RUN))
    stride = (pitch, pitch * Int64(rows // 2) if apart is None else apart, pitch * GATE_RUN)
    if is_interleaved:
        stride = (2 * pitch, pitch, 2 * pitch * GATE_RUN)
    stride = tuple(cute.assume(x, divby=128 // weights.element_type.width) for x in stride)
    return cute.make_tensor(
        weights.iterator, cute.make_layout((shape, *rest), stride=(stride, *steps))
    )


def load_op(kernel: Sm90Kernel, side: int) -> Any:
    if kernel.cluster[1 - side] > 1:
        return cpasync.CopyBulkTensorTileG2SMulticastOp()
    return cpasync.CopyBulkTensorTileG2SOp()


def make_load(kernel: Sm90Kernel, side: int, matrix: Any, apart: Any = None) -> Any:
    """The TMA descriptor of A or B. Blocks that need the same tile each load a share for all.

    A gate's halves are `apart` by so many elements, if they need not follow each other.
    """
    if kernel.is_packed(side):  # It needs none.
        return matrix
    if kernel.is_gated and side == kernel.weights_side:
        matrix = _with_alternating_halves(
            matrix, kernel.operands.epilogue.activation.is_interleaved, apart
        )
    sharers = kernel.cluster[1 - side]
    swizzle, stages = stage_swizzle(kernel, side), stage_layout(kernel, side)
    record.note_shared(f"s{'AB'[side]}", stages, swizzle, kernel.input(side).dtype.size)
    record.note_hardware(f"copy {'AB'[side]}", "TMA multicast" if sharers > 1 else "TMA")
    # Slicing a swizzled layout aborts the compiler where the stage stride is no power of two.
    one_stage = cute.make_composed_layout(swizzle, 0, cute.select(stages, mode=[0, 1]))
    return cpasync.make_tiled_tma_atom(
        load_op(kernel, side), matrix, one_stage, (kernel.tile[side], kernel.tile.k), sharers
    )


class Ring(Fixed):
    def __init__(
        self,
        kernel: Sm90Kernel,
        base: Any,
        first_rank: Any,
        scales: ScaleTensors | None,
        probe: Probe,
    ) -> None:
        """The blocks that share loads with this one have the ranks from `first_rank` on."""
        self.kernel, self.first_rank, self.probe = kernel, first_rank, probe
        self.peers = kernel.cluster.m * kernel.cluster.n
        self.addresses = (base, base + ring_offsets(kernel)[0])
        self.full = barrier_pointer(base + barrier_offset(kernel))
        self.empty = self.full + kernel.stages
        self.scales = scales and ScaleStages(kernel, scales, base + barrier_offset(kernel))

    def tensor(self, side: int, element: Any, rows: int | None = None) -> Any:
        pointer = shared_pointer(element, self.addresses[side], stage_swizzle(self.kernel, side))
        return cute.make_tensor(pointer, stage_layout(self.kernel, side, rows))

    def initialise(self) -> None:
        """By one warp."""
        readers = 4 * self.kernel.team * self.kernel.warps.k * self.peers
        with cute.arch.elect_one():
            for stage in range(self.kernel.stages):
                cute.arch.mbarrier_init(self.full + stage, 1 + LANES if self.scales else 1)
                cute.arch.mbarrier_init(self.empty + stage, readers)
        cute.arch.mbarrier_init_fence()

    def next(self, at: Position) -> Position:
        wraps = at.stage == self.kernel.stages - 1
        return Position(INTEGERS.select(wraps, 0, at.stage + 1), at.phase ^ Int32(wraps))

    def skip(self, at: Position, count: Any) -> Position:
        ahead, stages = cutlass.Uint32(at.stage + count), self.kernel.stages
        return Position(Int32(ahead % stages), at.phase ^ (Int32(ahead // stages) & 1))

    def await_full(self, at: Position) -> None:
        with self.probe.span(Phase.WAITING_FOR_DATA, SHORTEST_WAIT):
            wait(self.full + at.stage, at.phase)

    def is_full(self, at: Position) -> Any:
        """Return whether the stage has landed, without waiting."""
        return cute.arch.mbarrier_test_wait(self.full + at.stage, at.phase)

    def await_empty(self, at: Position) -> None:
        with self.probe.span(Phase.WAITING_FOR_A_FREE_STAGE, SHORTEST_WAIT):
            wait(self.empty + at.stage, at.phase ^ 1)  # passes on the first lap

    @cute.jit
    def acquire(self, at: Position, size: Any) -> None:
        """Wait until the stage is empty, and have its barrier expect `size` bytes."""
        self.await_empty(at)
        with cute.arch.elect_one():
            cute.arch.mbarrier_arrive_and_expect_tx(self.full + at.stage, size)

    @cute.jit
    def release(self, stage: Any, where: Any) -> None:
        """By each consumer warp: one lane tells each block of the cluster."""
        lane = cute.arch.lane_idx()
        if where & (lane < self.peers):
            peer = self.first_rank + lane if cutlass.const_expr(self.peers > 1) else None
            cute.arch.mbarrier_arrive(self.empty + stage, peer)


class Loader(Fixed):
    """The producer warp's view of A and B."""

    def __init__(
        self, kernel: Sm90Kernel, ring: Ring, loads: tuple[Any, Any], rank: Any, weights_policy: Any
    ) -> None:
        self.kernel, self.ring, self.loads = kernel, ring, loads
        self.bytes = kernel.stage_bytes(0) + kernel.stage_bytes(1)
        rows, columns, _ = kernel.cluster
        row, column = rank % rows, rank // rows
        same_row = sum(1 << (rows * i) for i in range(columns))
        masks = (Int32(same_row) << row, Int32((1 << rows) - 1) << (rows * column))
        self.shares, self.options = (column, row), list[dict[str, Any]]()
        for side in (0, 1):
            options = {"cache_policy": weights_policy} if side == kernel.weights_side else {}
            if kernel.cluster[1 - side] > 1:
                options["mcast_mask"] = Int16(masks[side] << ring.first_rank)
            self.options.append(options)

    def _ends(self, side: int, place: Place, k_tile: Any) -> tuple[Any, Any]:
        """Return this block's share of a k-tile in global memory, and of the ring's stages.

        A group's last tile also reads the rows after it. Their sums are never stored.
        """
        kernel, load, sharers = self.kernel, self.loads[side], self.kernel.cluster[1 - side]
        matrix, (number, batch) = load.tma_tensor, place.source(kernel, side)
        if place.rows and side != kernel.weights_side:
            matrix, batch = cute.domain_offset((place.rows[0], 0, 0), matrix), 0
        if place.k_group:
            matrix = cute.domain_offset((0, place.k_group[1], 0), matrix)
        shared = self.ring.tensor(side, getattr(cutlass, f"Uint{kernel.input(side).dtype.bits}"))
        # (rows, K, row tiles, k-tiles, batches)
        tiled = cute.local_tile(matrix, (kernel.tile[side], kernel.tile.k), (None, None, None))
        record.note_layout(f"g{'AB'[side]}, for TMA", tiled.layout)
        target, source = cpasync.tma_partition(
            load.atom,
            self.shares[side] if sharers > 1 else 0,
            cute.make_layout(sharers),
            cute.group_modes(shared, 0, 2),
            cute.group_modes(tiled, 0, 2),
        )
        record.note_layout(f"t{'AB'[side]}s{'AB'[side]}", target.layout)
        return source[None, number, k_tile, batch], target

    def fill(self, at: Position, place: Place, k_tile: Any) -> None:
        self.ring.acquire(at, self.bytes)
        for side in (0, 1):
            self.issue(side, at.stage, place, k_tile)

    def issue(self, side: int, stage: Any, place: Place, k_tile: Any) -> None:
        source, target = self._ends(side, place, k_tile)
        options = {"tma_bar_ptr": self.ring.full + stage, **self.options[side]}
        cute.copy(self.loads[side].atom, source, target[None, stage], **options)

    def prefetch(self, side: int, place: Place, k_tile: Any) -> None:
        """Start a k-tile of A or B on its way to L2."""
        cute.prefetch(self.loads[side].atom, self._ends(side, place, k_tile)[0])
