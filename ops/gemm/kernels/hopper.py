"""The cooperative and pingpong GEMM kernels: persistent, with TMA loads and wgmma.

The last warpgroup produces: one of its warps walks the block's units of work and keeps the ring of
stages full, running ahead into the next tile while the last one is stored. The others consume.

* Cooperative: all consumers share each tile.
* Pingpong: consumers take whole tiles in turn. The tensor cores are handed from one to the next, so
  that one's epilogue hides under another's mainloop.

A unit that covers only part of k leaves partial sums. Once a block has no more to multiply, it
waits for the other parts of those tiles and finishes an equal share of each. All blocks are
resident at once, and none waits before it has left all its own sums, so this cannot deadlock.
"""

from typing import Any

import cutlass
from cutlass import Int32, cute
from cutlass.cute.nvgpu import cpasync

from ...kernels import memory, record
from .. import schedule
from ..hopper_plan import BARRIER_BYTES, REGISTERS, SWIZZLE_ALIGN, group_tile, team
from ..kernel import GemmArguments
from ..schedule import Work
from . import split_k
from .operands import INTEGERS, Output, output, place
from .output import OutputTile
from .repack import readable_inputs
from .tma_ring import Loader, Position, Ring, make_load, ring_offsets
from .wgmma import Multiplier, drain, multiply
from .wgmma_epilogue import GROUP, Epilogue, make_stores, staging_bytes

# Named barriers. The first two are followed by one for each further consumer.
_GROUP_BARRIER, _TURN_BARRIER, _TEAM_BARRIER = 1, 4, 7


@cute.jit
def launch(kernel: cutlass.Constexpr, args: GemmArguments, stream: Any) -> None:
    a, b = readable_inputs(kernel, args, stream)
    out = output(kernel, args)
    work = schedule.plan(kernel, args, INTEGERS)
    loads = (make_load(kernel, 0, a), make_load(kernel, 1, b))
    record.launch(
        _gemm,
        (kernel, loads, make_stores(kernel, out.d), out, work),
        kernel.name,
        blocks=work.workers * kernel.cluster_size,
        threads=kernel.threads,
        shared_bytes=ring_offsets(kernel)[1]
        + staging_bytes(kernel)
        + BARRIER_BYTES * kernel.stages,
        cluster=kernel.cluster_size,
        stream=stream,
        min_blocks_per_mp=1,
        use_pdl=kernel.pdl,
    )
    if cutlass.const_expr(kernel.split == "parallel"):
        split_k.launch_reduction(kernel, out, work, stream)


@cute.kernel
def _gemm(kernel: cutlass.Constexpr, loads: Any, stores: Any, out: Output, work: Work) -> None:
    warp = cute.arch.make_warp_uniform(cute.arch.warp_idx())
    block = cutlass.Uint32(cute.arch.block_idx()[0])
    worker, rank = Int32(block // kernel.cluster_size), Int32(block % kernel.cluster_size)
    # The shuffle keeps the address in a register; else it is derived anew in every k-tile.
    base = cute.arch.make_warp_uniform(memory.shared_base(SWIZZLE_ALIGN))
    buffers = base + ring_offsets(kernel)[1]
    ring = Ring(kernel, base, buffers + staging_bytes(kernel))
    producer = 4 * kernel.consumers

    if warp == producer:
        _prefetch(loads)
        ring.initialise(cute.arch.lane_idx())
    elif warp == 0:
        _prefetch(stores)
    if cutlass.const_expr(kernel.cluster_size > 1):
        cute.arch.cluster_arrive_relaxed()
        cute.arch.cluster_wait()
    else:
        cute.arch.sync_threads()
    if cutlass.const_expr(kernel.pdl):
        cute.arch.griddepcontrol_launch_dependents()
        cute.arch.griddepcontrol_wait()

    if warp >= producer:
        if cutlass.const_expr(kernel.consumers > 1):
            cute.arch.setmaxregister_decrease(REGISTERS[kernel.consumers][0])
        if warp == producer:
            _produce(kernel, Loader(kernel, ring, loads, rank), work, worker, rank)
    else:
        if cutlass.const_expr(kernel.consumers > 1):
            cute.arch.setmaxregister_increase(REGISTERS[kernel.consumers][1])
        group = warp >> 2 if cutlass.const_expr(kernel.consumers > 1) else 0
        corner = _corner(kernel, group)
        epilogue = Epilogue(kernel, out, stores, buffers, group, corner, _GROUP_BARRIER + group)
        _consume(kernel, Multiplier(kernel, ring, corner), epilogue, work, worker, rank, group)
        if cutlass.const_expr(kernel.split in ("serial", "stream")):
            _add_up(kernel, out, work, worker, rank, group)
        epilogue.await_reads(0)


def _prefetch(descriptors: Any) -> None:
    for descriptor in descriptors:
        cpasync.prefetch_descriptor(descriptor.atom)


def _corner(kernel: Any, group: Any) -> tuple[Any, Any]:
    (along_m, along_n), (rows, columns) = team(kernel), group_tile(kernel)
    return (group * rows if along_m > 1 else 0), (group * columns if along_n > 1 else 0)


@cute.jit
def _produce(kernel: cutlass.Constexpr, loader: Loader, work: Work, worker: Any, rank: Any) -> None:
    ring, at = loader.ring, Position(Int32(0), Int32(0))
    for index in cutlass.range(schedule.unit_count(kernel.split, work, worker, INTEGERS), unroll=1):
        unit = schedule.unit_at(kernel.split, work, worker, index, INTEGERS)
        where = place(kernel, work, unit.tile, rank)
        for k_tile in cutlass.range(unit.k_first, unit.k_first + unit.k_count, unroll=1):
            loader.fill(at, where, k_tile)
            at = ring.next(at)
    if cutlass.const_expr(kernel.cluster_size > 1):
        # Neighbours signal this block's barriers, so it must outlive their last release.
        for _ in cutlass.range(kernel.stages, unroll=1):
            ring.await_empty(at)
            at = ring.next(at)


@cute.jit
def _consume(
    kernel: cutlass.Constexpr,
    mma: Multiplier,
    epilogue: Epilogue,
    work: Work,
    worker: Any,
    rank: Any,
    group: Any,
) -> None:
    at = Position(Int32(0), Int32(0))
    count = schedule.unit_count(kernel.split, work, worker, INTEGERS)
    pingpong = kernel.schedule == "pingpong"
    for index in cutlass.range(count, unroll=1):
        unit = schedule.unit_at(kernel.split, work, worker, index, INTEGERS)
        if _owns(kernel, group, index):
            where = place(kernel, work, unit.tile, rank)
            if cutlass.const_expr(pingpong):  # noqa: SIM102
                if index > 0:
                    cute.arch.barrier(barrier_id=_TURN_BARRIER + group, number_of_threads=2 * GROUP)
            at, held = multiply(mma, at, unit.k_count)
            if cutlass.const_expr(pingpong):  # noqa: SIM102
                if index + 1 < count:
                    turn = _TURN_BARRIER + (group + 1) % kernel.consumers
                    cute.arch.barrier_arrive(barrier_id=turn, number_of_threads=2 * GROUP)
            drain(mma, held)
            _deliver(kernel, mma, epilogue, unit, where, rank, group)
        else:
            at = mma.ring.skip(at, unit.k_count)


def _owns(kernel: Any, group: Any, index: Any) -> Any:
    if kernel.schedule != "pingpong":
        return True
    return Int32(cutlass.Uint32(index) % kernel.consumers) == group


@cute.jit
def _deliver(
    kernel: cutlass.Constexpr,
    mma: Multiplier,
    epilogue: Epilogue,
    unit: schedule.Unit,
    where: Any,
    rank: Any,
    group: Any,
) -> None:
    if cutlass.const_expr(not kernel.split):
        epilogue.store(mma, where)
    elif cutlass.const_expr(kernel.split != "stream"):
        _leave_partials(kernel, mma, epilogue, unit, where, rank, group)
    elif unit.parts == 1:
        epilogue.store(mma, where)
    else:
        _leave_partials(kernel, mma, epilogue, unit, where, rank, group)


def _leave_partials(
    kernel: Any, mma: Multiplier, epilogue: Epilogue, unit: Any, where: Any, rank: Any, group: Any
) -> None:
    slots = split_k.Slots(kernel, epilogue.out, unit, rank)
    epilogue.leave_partials(mma, where, slots)
    if kernel.split != "parallel":
        _sync_team(kernel, group)
        split_k.announce(slots, _team_thread(kernel))


def _team_thread(kernel: Any) -> Any:
    return cute.arch.thread_idx()[0] % (GROUP * kernel.warps[1])


def _sync_team(kernel: Any, group: Any) -> None:
    barrier = _TEAM_BARRIER if kernel.warps[1] > 1 else _GROUP_BARRIER + group
    cute.arch.barrier(barrier_id=barrier, number_of_threads=GROUP * kernel.warps[1])


@cute.jit
def _add_up(
    kernel: cutlass.Constexpr, out: Output, work: Work, worker: Any, rank: Any, group: Any
) -> None:
    thread = _team_thread(kernel)
    for index in cutlass.range(schedule.unit_count(kernel.split, work, worker, INTEGERS), unroll=1):
        unit = schedule.unit_at(kernel.split, work, worker, index, INTEGERS)
        if (unit.parts > 1) & _owns(kernel, group, index):
            slots = split_k.Slots(kernel, out, unit, rank)
            tile = OutputTile.of(kernel, out, place(kernel, work, unit.tile, rank))
            split_k.await_parts(slots, thread)
            _sync_team(kernel, group)
            split_k.add_up_share(slots, tile, thread, GROUP * kernel.warps[1])
