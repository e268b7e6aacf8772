"""The cooperative and pingpong GEMM kernels: persistent, with TMA loads and wgmma.

The first warpgroups consume. The warp after them produces: it walks the block's units of work and
keeps the ring of stages full, running ahead into the next tile while the last one is stored. Any
block scales are copied by the next warp.

* Cooperative: all consumers share each tile. Where registers allow, a finished tile waits in them,
  converted, and is stored in the shadow of the next tile's first instructions.
* Pingpong: consumers take whole tiles in turn. The tensor cores are handed from one to the next, so
  that one's epilogue hides under another's mainloop.

A unit that covers only part of k leaves partial sums. Once a block has no more to multiply, it
waits for the other parts of those tiles and finishes an equal share of each. No block waits before
it has left all its own sums. Such a grid is launched cooperatively, so that it starts only once the
GPU has room for all of it: else two of them, on two streams, could each hold half for good. With
`cluster_k`, a tile's parts are one cluster, which has that one tile and adds in shared memory.

With groups, the grid is as large as any offsets could need, and a block may find no work.

Under a dependent launch, no thread reads or writes global memory before `griddepcontrol.wait`,
except for the weights that `Overlap` names.
"""

from copy import copy
from typing import Any, NamedTuple

import cutlass
from cutlass import Int32, cute
from cutlass.cute.nvgpu import cpasync

from ....hardware.swizzle import SWIZZLE_ALIGN
from ....kernels import memory, record
from ....kernels.tiles import Fixed
from ....timeline import Phase
from ...arguments import GemmArguments, Overlap
from ...families import sm90_plan
from ...families.sm90_plan import Sm90Kernel
from ...kernel import SplitK
from ...workspace import slot_bytes
from .. import group_scheduler, split_k, tile_scheduler
from ..epilogue import OutputTile
from ..tensors import DEVICE_WARP, INTEGERS, Output, Place, in_cluster, output, place
from ..tile_scheduler import Unit, Work
from .block_scales import ScaleTensors, scale_tensors
from .load_c import CStages, make_c_loads
from .mainloop import Mainloop, drain, multiply
from .pipeline import Loader, Position, Ring, make_load, ring_offsets
from .probe import Probe
from .repack import readable_inputs
from .store import Deferred, TileStore, Waiting, make_stores, staging_bytes
from .subtiles import WARPGROUP
from .vectors import Vectors


class NamedBarrier:
    """The ids of `bar.sync`. The first two are followed by one for each further consumer."""

    WARPGROUP = 1  # A warpgroup's threads, around its staging buffers.
    MMA_TURN = 4  # Pingpong's hand-over of the tensor cores.
    TEAM = 7  # The warpgroups that share a tile.
    START = 8  # The whole block, once the pipeline's barriers exist.


class Descriptors(NamedTuple):
    """TMA's views of the operands. C and D have one for each width of subtile, or none."""

    inputs: tuple[Any, Any]
    c: tuple[Any, ...]
    d: tuple[Any, ...]
    scales: ScaleTensors | None  # The threads copy these.


@cute.jit
def launch(kernel: cutlass.Constexpr, args: GemmArguments, stream: Any) -> None:
    a, b = readable_inputs(kernel, args, stream)
    out = output(kernel, args)
    work = tile_scheduler.plan(kernel, args, INTEGERS)
    loads = (make_load(kernel, 0, a), make_load(kernel, 1, b))
    tma = Descriptors(
        loads, make_c_loads(kernel, out), make_stores(kernel, out.d), scale_tensors(kernel, args)
    )
    record.launch(
        _gemm,
        (
            kernel,
            work,
            _routing(kernel, args),
            tma,
            out,
            args.overlap,
            args.weights_policy,
            _timeline(kernel, args),
        ),
        kernel.name,
        blocks=work.workers * kernel.cluster_size,
        threads=sm90_plan.threads(kernel),
        shared_bytes=_shared_bytes(kernel),
        cluster=kernel.cluster_size,
        stream=stream,
        use_pdl=args.overlap.enabled,
        cooperative=args.scheduler.cooperative if cutlass.const_expr(kernel.waits) else False,
        min_blocks_per_mp=1,
    )
    if cutlass.const_expr(kernel.split == SplitK.PARALLEL):
        split_k.launch_reduction(kernel, out, work, stream, args.overlap.enabled)


def _routing(kernel: Sm90Kernel, args: GemmArguments) -> group_scheduler.Routing | None:
    return group_scheduler.plan(kernel, args, INTEGERS) if kernel.is_grouped else None


def _timeline(kernel: Sm90Kernel, args: GemmArguments) -> Any:
    return args.workspace.timeline if kernel.traced else None


def _shared_bytes(kernel: Sm90Kernel) -> int:
    """Count by the traced layouts, so that a test can hold the rules' count against the record."""
    end = ring_offsets(kernel)[1] + staging_bytes(kernel)
    if kernel.split == SplitK.CLUSTER:
        end = max(end, slot_bytes(kernel))
    return end + sm90_plan.tail_bytes(kernel)


@cute.kernel
def _gemm(
    kernel: cutlass.Constexpr,
    work: Work,
    routing: Any,
    tma: Descriptors,
    out: Output,
    overlap: Overlap,
    weights_policy: Any,
    timeline: Any,
) -> None:
    warp = cute.arch.make_warp_uniform(cute.arch.warp_idx())
    block, producer = _Block(kernel, work, tma, Probe(timeline)), 4 * kernel.consumers
    of_producer, of_consumer = sm90_plan.register_split(kernel.consumers, kernel.operands)

    # Three warps set up at once: in a 6 us kernel, this is a tenth of the time.
    if warp == producer:
        _prefetch((*tma.inputs, *tma.c))
    elif warp == 1:
        block.ring.initialise()
    elif warp == 2:
        _prefetch(tma.d)
    if cutlass.const_expr(block.ring.peers > 1):
        cute.arch.cluster_arrive_relaxed()
    if cutlass.const_expr(kernel.is_grouped):
        block = block.with_groups(routing)

    if warp >= producer:
        if cutlass.const_expr(sm90_plan.moves_registers(kernel)):
            cute.arch.setmaxregister_decrease(of_producer)
        if warp == producer:
            _Producer(block, tma, weights_policy).run(overlap)
        else:
            block.await_barriers()
            if cutlass.const_expr(block.ring.scales is not None):  # noqa: SIM102
                if warp == producer + 1:
                    _copy_scales(block)
    else:
        block.await_barriers()
        if cutlass.const_expr(sm90_plan.moves_registers(kernel)):
            cute.arch.setmaxregister_increase(of_consumer)
        _Consumer(block, out, tma, warp).run()


def _prefetch(descriptors: Any) -> None:
    for descriptor in descriptors:
        cpasync.prefetch_descriptor(descriptor.atom)


class _Block(Fixed):
    """This block's ring, its place in its cluster, and its units of work."""

    groups: group_scheduler.Groups | None = None

    def __init__(self, kernel: Sm90Kernel, work: Work, tma: Descriptors, probe: Probe) -> None:
        self.kernel, self.work, self.probe = kernel, work, probe
        number, peers = (
            cutlass.Uint32(cute.arch.block_idx()[0]),
            kernel.cluster.m * kernel.cluster.n,
        )
        self.worker = Int32(number // kernel.cluster_size)
        self.rank, self.layer = Int32(number % peers), Int32(number // peers % kernel.cluster.k)
        # The shuffle keeps the address in a register; else it is derived anew in every k-tile.
        self.base = cute.arch.make_warp_uniform(memory.shared_base(SWIZZLE_ALIGN))
        self.ring = Ring(kernel, self.base, self.layer * peers, tma.scales, probe)
        plan = sm90_plan.c_pipeline(kernel)
        self.c: Any = CStages(plan, self.ring, tma.c) if plan else None

    def with_groups(self, routing: group_scheduler.Routing) -> "_Block":
        self.await_launch_before()  # It may write the offsets.
        block = copy(self)
        block.groups = group_scheduler.Groups(self.kernel, routing, DEVICE_WARP)
        block.work = self.work._replace(tiles=block.groups.tiles)
        return block

    def unit_count(self) -> Any:
        return tile_scheduler.unit_count(self.kernel.split, self.work, self.worker, INTEGERS)

    def unit(self, index: Any) -> Unit:
        split = self.kernel.split
        return tile_scheduler.unit_at(split, self.work, self.worker, index, INTEGERS, self.layer)

    def place(self, unit: Unit) -> Place:
        if self.groups:
            return in_cluster(self.kernel, self.rank, *self.groups.tile_at(unit.tile))
        return place(self.kernel, self.work, unit.tile, self.rank)

    def stages_of(self, unit: Unit) -> Any:
        """Return how many stages the unit passes through the ring."""
        if not self.c:
            return unit.k_count
        if not self.kernel.split:
            return unit.k_count + self.c.plan.stages
        return unit.k_count + INTEGERS.select(unit.parts == 1, self.c.plan.stages, 0)

    def await_barriers(self) -> None:
        """Wait until the ring's barriers exist, here and in the peers. Every warp does so once."""
        with self.probe.span(Phase.STARTING):
            if self.ring.peers > 1:
                cute.arch.cluster_wait()
            else:
                threads = sm90_plan.threads(self.kernel)
                cute.arch.barrier(barrier_id=NamedBarrier.START, number_of_threads=threads)

    def await_launch_before(self) -> None:
        with self.probe.span(Phase.STARTING):
            cute.arch.griddepcontrol_wait()


def _k_order(unit: Unit, index: Any) -> tuple[Any, Any]:
    """Every second unit runs k backwards, and so begins with what the last one left in L2."""
    return unit.k_first + (index & 1) * (unit.k_count - 1), 1 - 2 * (index & 1)


@cute.jit
def _copy_scales(block: Any) -> None:
    ring, at = block.ring, Position(Int32(0), Int32(0))
    block.await_launch_before()
    for index in cutlass.range(block.unit_count(), unroll=1):
        unit = block.unit(index)
        sources, (first, step) = ring.scales.sources(block.place(unit)), _k_order(unit, index)
        for k_tile in cutlass.range(unit.k_count, unroll=1):
            ring.await_empty(at)
            ring.scales.fill(at.stage, sources, first + step * k_tile)
            at = ring.next(at)
    memory.emit("cp.async.wait_all;", [], [])


class _Producer(Fixed):
    def __init__(self, block: _Block, tma: Descriptors, weights_policy: Any) -> None:
        self.block, self.ring = block, block.ring
        self.loader = Loader(block.kernel, block.ring, tma.inputs, block.rank, weights_policy)

    @cute.jit
    def run(self, overlap: Overlap) -> None:
        block, at = self.block, Position(Int32(0), Int32(0))
        count = block.unit_count()
        if cutlass.const_expr(block.kernel.is_grouped):  # noqa: SIM102
            if count == 0:
                block.await_barriers()
        for index in cutlass.range(count, unroll=1):
            with block.probe.span(Phase.LOADING):
                at = self._load(index, at, overlap)
        # Any earlier, and the next launch takes the idle SMs out of turn, at up to 14% (H100).
        cute.arch.griddepcontrol_launch_dependents()
        if cutlass.const_expr(self.ring.peers > 1):
            # Neighbours signal this block's barriers, so it must outlive their last release.
            for _ in cutlass.range(block.kernel.stages, unroll=1):
                self.ring.await_empty(at)
                at = self.ring.next(at)
        block.probe.finish()

    @cute.jit
    def _load(self, index: Any, at: Position, overlap: Overlap) -> Position:
        block, unit = self.block, self.block.unit(index)
        where, loaded = block.place(unit), Int32(0)
        if index == 0:
            loaded = self._start(unit, where, overlap)
            at = self.ring.skip(at, loaded)
        first, step = _k_order(unit, index)
        for k_tile in cutlass.range(loaded, unit.k_count, unroll=1):
            self.loader.fill(at, where, first + step * k_tile)
            at = self.ring.next(at)
        if cutlass.const_expr(block.c is not None):  # noqa: SIM102
            if unit.parts == 1:
                at = block.c.fill(at, where)
        return at

    @cute.jit
    def _start(self, unit: Unit, where: Place, overlap: Overlap) -> Any:
        """Wait for the barriers, then for the launch before. Return the k-tiles that are loaded."""
        loader, weights = self.loader, self.block.kernel.weights_side
        for i in cutlass.range(cutlass.min(unit.k_count, overlap.prefetched), unroll=1):
            loader.prefetch(weights, where, unit.k_first + i)
        memory.emit("// the first tile is worked out before the wait", [], where[:3])
        self.block.await_barriers()
        preloaded = cutlass.min(unit.k_count, overlap.preloaded)
        for i in cutlass.range(preloaded, unroll=1):
            self.ring.acquire(Position(i, Int32(0)), loader.bytes)
            loader.issue(weights, i, where, unit.k_first + i)
        self.block.await_launch_before()
        for i in cutlass.range(preloaded, unroll=1):
            loader.issue(1 - weights, i, where, unit.k_first + i)
        return preloaded


class _Consumer(Fixed):
    """One warpgroup. Its team is the warpgroups that share a tile with it."""

    def __init__(self, block: _Block, out: Output, tma: Descriptors, warp: Any) -> None:
        self.block, self.kernel, self.out, self.span = block, block.kernel, out, block.probe.span
        self.group = group = warp >> 2 if self.kernel.consumers > 1 else 0
        self.mainloop = Mainloop(
            self.kernel, block.ring, sm90_plan.share_corner(self.kernel, group)
        )
        buffers, barrier = block.base + ring_offsets(self.kernel)[1], NamedBarrier.WARPGROUP + group
        self.store = TileStore(self.mainloop, out, tma.d, buffers, group, barrier)
        self.defers = sm90_plan.deferred_registers(self.kernel) > 0
        self.team_threads = WARPGROUP * self.kernel.team
        self.team_thread = cute.arch.thread_idx()[0] % self.team_threads
        self.team_barrier = NamedBarrier.TEAM if self.kernel.team > 1 else barrier

    @cute.jit
    def run(self) -> None:
        count, at = self.block.unit_count(), Position(Int32(0), Int32(0))
        waiting = self.store.nothing_waiting(self.defers)
        self.block.await_launch_before()
        for index in cutlass.range(count, unroll=1):
            unit = self.block.unit(index)
            if cutlass.const_expr(not self.kernel.pingpong):  # noqa: SIM114
                at, waiting = self._work_on(unit, index, count, at, waiting)
            elif self._owns(index):
                at, waiting = self._work_on(unit, index, count, at, waiting)
            else:
                at = self.block.ring.skip(at, self.block.stages_of(unit))
        if cutlass.const_expr(self.kernel.waits):
            self._add_up(count)
        with self.span(Phase.EPILOGUE):
            self.store.await_reads(0)
        self.block.probe.finish()

    def _owns(self, index: Any) -> Any:
        if not self.kernel.pingpong:
            return True
        return Int32(cutlass.Uint32(index) % self.kernel.consumers) == self.group

    @cute.jit
    def _work_on(
        self, unit: Unit, index: Any, count: Any, at: Position, waiting: Waiting
    ) -> tuple[Position, Waiting]:
        where = self.block.place(unit)
        if cutlass.const_expr(self.kernel.pingpong):  # noqa: SIM102
            if index > 0:
                turn = NamedBarrier.MMA_TURN + self.group
                with self.span(Phase.WAITING_FOR_ITS_TURN):
                    cute.arch.barrier(barrier_id=turn, number_of_threads=2 * WARPGROUP)
        vectors = self._load_vectors(where)
        with self.span(Phase.MULTIPLYING):
            at, held = multiply(self.mainloop, at, unit.k_count, Deferred(self.store, waiting))
            if cutlass.const_expr(self.kernel.pingpong):  # noqa: SIM102
                if index + 1 < count:
                    self._pass_turn(unit, at)
            drain(self.mainloop, held)
        with self.span(Phase.EPILOGUE):
            at, waiting = self._finish(unit, where, vectors, index, count, at, waiting)
        return at, waiting

    @cute.jit
    def _finish(
        self,
        unit: Unit,
        where: Place,
        vectors: Vectors,
        index: Any,
        count: Any,
        at: Position,
        waiting: Waiting,
    ) -> tuple[Position, Waiting]:
        split = self.kernel.split
        if cutlass.const_expr(not split):
            at, waiting = self._store(where, vectors, index + 1 < count, index, at, waiting)
        elif cutlass.const_expr(split == SplitK.CLUSTER):
            self._add_up_in_cluster(unit, where)
        elif cutlass.const_expr(split != SplitK.STREAM):
            self._leave_partials(unit, where)
        elif unit.parts == 1:
            at, waiting = self._store(where, vectors, index + 1 < count, index, at, waiting)
        else:
            self._leave_partials(unit, where)
            waiting = self.store.nothing_waiting(self.defers)
        return at, waiting

    @cute.jit
    def _pass_turn(self, unit: Unit, at: Position) -> None:
        """A barrier tells only two phases apart, so all earlier stages must have landed by now."""
        if cutlass.const_expr(self.block.c is not None):  # noqa: SIM102
            if unit.parts == 1:
                self.block.c.await_all(at)
        following = NamedBarrier.MMA_TURN + (self.group + 1) % self.kernel.consumers
        cute.arch.barrier_arrive(barrier_id=following, number_of_threads=2 * WARPGROUP)

    @cute.jit
    def _store(
        self,
        where: Place,
        vectors: Vectors,
        has_next: Any,
        index: Any,
        at: Position,
        waiting: Waiting,
    ) -> tuple[Position, Waiting]:
        if cutlass.const_expr(self.block.c is not None):
            at = self.store.finish_in_place(self.block.c, at, where, vectors)
        if cutlass.const_expr(self.defers):
            subtiles = self.store.convert(where, vectors)
            hidden = has_next & (self.block.unit(index + 1).k_count >= len(subtiles))
            waiting = Waiting(subtiles, where, INTEGERS.select(hidden, len(subtiles), 0))
            if waiting.due == 0:
                Deferred(self.store, waiting).flush()
        else:
            self.store.store(where, vectors)
        return at, waiting

    def _load_vectors(self, where: Place) -> Any:
        return self.store.load_vectors(where) if sm90_plan.stores_tiles(self.kernel) else None

    def _sync_team(self) -> None:
        cute.arch.barrier(barrier_id=self.team_barrier, number_of_threads=self.team_threads)

    def _leave_partials(self, unit: Unit, where: Place) -> None:
        slots = split_k.WorkspaceSlots(self.kernel, self.out, unit, self.block.rank)
        self.store.leave_partials(where, slots)
        if self.kernel.waits:
            self._sync_team()
            split_k.announce(slots, self.team_thread)

    @cute.jit
    def _add_up(self, count: Any) -> None:
        for index in cutlass.range(count, unroll=1):
            unit = self.block.unit(index)
            if (unit.parts > 1) & self._owns(index):
                slots = split_k.WorkspaceSlots(self.kernel, self.out, unit, self.block.rank)
                tile = OutputTile.of(self.kernel, self.out, self.block.place(unit))
                with self.span(Phase.WAITING_FOR_OTHER_SLICES):
                    split_k.await_parts(slots, self.team_thread)
                    self._sync_team()
                with self.span(Phase.EPILOGUE):
                    split_k.add_up_share(slots, tile, self.team_thread, self.team_threads)

    def _add_up_in_cluster(self, unit: Unit, where: Place) -> None:
        """The sums go into the spent ring. The cluster's barrier counts no warp that has exited."""
        slots = split_k.ClusterSlots(self.kernel, unit, self.block.base, self.block.rank)
        self._sync_team()
        self.store.leave_partials(where, slots)
        cute.arch.cluster_arrive()
        tile = OutputTile.of(self.kernel, self.out, where)
        with self.span(Phase.WAITING_FOR_OTHER_SLICES):
            cute.arch.cluster_wait()
        split_k.add_up_in_cluster(slots, tile, self.team_thread, self.team_threads)
        # No block may exit while another reads its sums.
        cute.arch.cluster_arrive_relaxed()
        with self.span(Phase.WAITING_FOR_OTHER_SLICES):
            cute.arch.cluster_wait()
