"""The multistage GEMM kernel: one block for each tile, with cp.async and mma.sync or FMA.

All warps both load and multiply. Stages are filled ahead through cp.async, and fragments are read
one k-block ahead, also across k-tiles. There is one barrier per k-tile: past it, the next stage
has arrived and the current one is wholly in registers, so it is refilled at once.

A unit's last k-tile, the only one that can be ragged, is taken first. The loop then checks no k.
"""

from typing import Any

import cutlass
from cutlass import Int32, cute

from ....arith import round_up
from ....hardware.swizzle import BANK_ROW_BYTES
from ....kernels import memory, record
from ....kernels.tiles import (
    Coord,
    Fixed,
    GlobalTile,
    Partition,
    SharedTile,
    along,
    fetch,
    fetch_instruction,
)
from ...arguments import GemmArguments
from ...families.multistage_plan import MultistageKernel, pairs_up, stage, threads
from ...kernel import SplitK
from .. import split_k, tile_scheduler
from ..epilogue import OutputTile
from ..tensors import INTEGERS, Output, Place, output, place, tensor
from ..tile_scheduler import Unit, Work
from .store import Exchange, exchange_bytes
from .thread_fma import ThreadFma
from .warp_mma import WarpMma, fragment_reader

_TRANSPOSING_LANES = 8  # along k, when elements are scattered into an M- or N-major stage


@cute.jit
def launch(kernel: cutlass.Constexpr, args: GemmArguments, stream: Any) -> None:
    inputs = (tensor(kernel, args, "a"), tensor(kernel, args, "b"))
    launch_pipeline(kernel, args, inputs, Pipeline, stream)


@cute.jit
def launch_pipeline(
    kernel: cutlass.Constexpr,
    args: GemmArguments,
    inputs: Any,
    pipeline_type: cutlass.Constexpr,
    stream: Any,
) -> None:
    out = output(kernel, args)
    work = tile_scheduler.plan(kernel, args, INTEGERS)
    ring = kernel.stages * (_stage_bytes(kernel, 0) + _stage_bytes(kernel, 1))
    record.launch(
        _gemm,
        (kernel, pipeline_type, inputs, out, work),
        kernel.name,
        blocks=work.workers,
        threads=threads(kernel),
        shared_bytes=max(ring, kernel.warps.k * exchange_bytes(kernel)),
        stream=stream,
        use_pdl=kernel.pdl,
        **_occupancy(kernel),
    )
    if cutlass.const_expr(kernel.split == SplitK.PARALLEL):
        split_k.launch_reduction(kernel, out, work, stream, kernel.pdl)


def _occupancy(kernel: MultistageKernel) -> dict[str, int]:
    return {"min_blocks_per_mp": 2, "preferred_smem_carveout": 100} if pairs_up(kernel) else {}


def _stage_layout(kernel: MultistageKernel, side: int) -> Any:
    plan = stage(kernel, side)
    return cute.make_layout(plan.shape, stride=along(plan.inner, 1, plan.pitch))


def _stage_bytes(kernel: MultistageKernel, side: int) -> int:
    if kernel.is_packed(side):
        return kernel.stage_bytes(side)
    layout, plan = _stage_layout(kernel, side), stage(kernel, side)
    lines = 1 - plan.inner
    elements = round_up(layout.shape[lines] * layout.stride[lines], plan.swizzle.block)
    return round_up(kernel.input_bytes(side, elements), BANK_ROW_BYTES)


def stage_tile(kernel: MultistageKernel, side: int, base: Any) -> SharedTile:
    """Return A's or B's part of the stage at `base`."""
    start, size = base + _stage_bytes(kernel, 0) if side else base, kernel.input(side).dtype.size
    tile = SharedTile(start, _stage_layout(kernel, side), stage(kernel, side).swizzle, size)
    return tile.noted(f"s{'AB'[side]}")


class Copier(Fixed):
    """One thread's share of copying k-tiles of A or B to a stage."""

    def __init__(
        self,
        kernel: MultistageKernel,
        side: int,
        matrix: Any,
        where: Place,
        tile: SharedTile,
        thread: Any,
    ) -> None:
        plan, inner = stage(kernel, side), kernel.input(side).inner
        self.size, self.depth = plan.copy_bytes, kernel.tile.k
        most = threads(kernel) if inner == plan.inner else _TRANSPOSING_LANES
        self.access = Partition.dealt(
            plan.shape, inner, self.size // tile.size, threads(kernel), most
        )
        name = "AB"[side]
        self.access.note(f"copy {name}", fetch_instruction(self.size), self.size, tile, name)
        self.origin = self.access.origin(thread)
        rows = kernel.tile[side]
        panel = GlobalTile.of(matrix, (where[side] * rows, 0), where.batch, (rows, matrix.shape[1]))
        self.source, self.target = panel.at(self.origin).kept(), tile.at(self.origin).kept()

    def copy(self, offset: Any, k_tile: Any, live: Any, ragged: bool) -> None:
        """Rows past the matrix are left unwritten: they reach only outputs that are not stored."""
        source = self.source.at((0, k_tile * self.depth))
        rows = INTEGERS.select(live, source.left[0], 0)

        def wanted(step: Coord) -> Any:
            if self.access.reach(1) > self.depth:
                return (rows > step[0]) & (self.origin[1] + step[1] < self.depth)
            return rows > step[0]

        real = (lambda step: source.left[1] > step[1]) if ragged else None
        fetch(self.access.steps, source, self.target.shifted(offset), self.size, wanted, real)


class Pipeline(Fixed):
    def __init__(
        self, kernel: MultistageKernel, inputs: Any, unit: Unit, where: Place, base: Any
    ) -> None:
        thread, _, _ = cute.arch.thread_idx()
        self.unit, self.stages = unit, kernel.stages
        self.stride = _stage_bytes(kernel, 0) + _stage_bytes(kernel, 1)
        self.copiers, self.mma, self.k_step = self.feed(kernel, inputs, where, base, thread)
        self.k_blocks = kernel.tile.k // kernel.warps.k // self.k_step

    def feed(
        self, kernel: Any, inputs: Any, where: Place, base: Any, thread: Any
    ) -> tuple[list[Any], Any, int]:
        """Return what copies A and B, what multiplies them, and the length of a k-block."""
        tiles = [stage_tile(kernel, side, base) for side in (0, 1)]
        copiers = [Copier(kernel, x, inputs[x], where, tiles[x], thread) for x in (0, 1)]
        if kernel.is_simt:
            return copiers, ThreadFma(kernel, tiles, thread), kernel.inst.k
        readers = [fragment_reader(kernel, side, tiles[side], thread) for side in (0, 1)]
        return copiers, WarpMma(kernel, readers), kernel.inst.k

    def fill(self, offset: Any, turn: Any, ragged: bool = False) -> None:
        """Start the copy of the k-tile that is multiplied in this turn, if there is one."""
        unit = self.unit
        k_tile = unit.k_first + (unit.k_count if ragged else turn) - 1
        for copier in self.copiers:
            copier.copy(offset, k_tile, turn < unit.k_count, ragged)
        cute.arch.cp_async_commit_group()

    def read(self, offset: Any, k_block: int) -> list[Any]:
        return self.mma.read(offset, k_block * self.k_step)

    def turn(
        self, turn: Any, offset: Any, fragments: list[Any], sums: list[Any]
    ) -> tuple[Any, Any, Any]:
        """Multiply the k-tile whose stage lies at `offset`, and whose first fragments are read."""
        for k_block in range(1, self.k_blocks):
            ahead = self.read(offset, k_block)
            sums, fragments = self.mma.multiply(sums, *fragments), ahead
        cute.arch.cp_async_wait_group(self.stages - 2)
        cute.arch.sync_threads()
        last = offset == (self.stages - 1) * self.stride
        following = INTEGERS.select(last, 0, offset + self.stride)
        ahead = self.read(following, 0)
        self.fill(offset, turn + self.stages)
        return following, ahead, self.mma.multiply(sums, *fragments)


@cute.kernel
def _gemm(
    kernel: cutlass.Constexpr,
    pipeline_type: cutlass.Constexpr,
    inputs: Any,
    out: Output,
    work: Work,
) -> None:
    thread, _, _ = cute.arch.thread_idx()
    block, _, _ = cute.arch.block_idx()
    unit = tile_scheduler.unit_at(kernel.split, work, block, 0, INTEGERS)
    where = place(kernel, work, unit.tile)
    base = memory.shared_base(BANK_ROW_BYTES)
    pipeline = pipeline_type(kernel, inputs, unit, where, base)
    if cutlass.const_expr(kernel.pdl):
        cute.arch.griddepcontrol_launch_dependents()
        cute.arch.griddepcontrol_wait()

    pipeline.fill(0, 0, ragged=True)
    for turn in cutlass.range(1, kernel.stages, unroll=1):
        pipeline.fill(turn * pipeline.stride, turn)
    factors = pipeline.mma.load_factors()
    cute.arch.cp_async_wait_group(kernel.stages - 1)
    cute.arch.sync_threads()

    offset, sums = Int32(0), pipeline.mma.zeros()
    fragments = pipeline.read(offset, 0)
    for turn in cutlass.range(unit.k_count, unroll=1):
        offset, fragments, sums = pipeline.turn(turn, offset, fragments, sums)
    cute.arch.cp_async_wait_group(0)

    tile = OutputTile.of(kernel, out, where)
    slots = (
        split_k.WorkspaceSlots(kernel, out, unit)
        if cutlass.const_expr(bool(kernel.split))
        else None
    )
    mma = pipeline.mma
    Exchange(kernel, base, tile, slots, thread).deliver(
        mma.partition, mma.runs, mma.values(sums, factors)
    )
    if cutlass.const_expr(kernel.split == SplitK.SERIAL):
        _add_up_if_last(slots, tile, base, thread, threads(kernel))


@cute.jit
def _add_up_if_last(
    slots: split_k.WorkspaceSlots,
    tile: OutputTile,
    base: Any,
    thread: Any,
    block: cutlass.Constexpr,
) -> None:
    """The part that ends last finishes the tile. No block waits, so any number of them may run."""
    last = slots.unit.parts - 1
    cute.arch.sync_threads()
    if thread == 0:
        memory.store(base, [slots.count(last, "acq_rel")], 4)
    cute.arch.sync_threads()
    if memory.load(base, 4)[0] == last:
        split_k.add_up(slots, tile, thread, slots.runs, block, 2, 4)
