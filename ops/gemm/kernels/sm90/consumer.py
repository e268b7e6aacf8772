"""The warpgroups that multiply each unit of work, and then store it or add up its parts."""

from typing import Any

import cutlass
from cutlass import Int32, cute

from ....arith import log2
from ....kernels.tiles import Fixed
from ....timeline import Phase
from ...families import sm90_plan
from ...kernel import SplitK
from .. import split_k
from ..epilogue import OutputTile
from ..tensors import INTEGERS, Output, Place
from ..tile_scheduler import Unit
from .block import Block, Descriptors, NamedBarrier
from .mainloop import Mainloop, drain, multiply
from .pipeline import Position, ring_offsets
from .promotion import Promotion, multiply_and_promote
from .store import Deferred, TileStore, Waiting
from .subtiles import WARPGROUP
from .vectors import Vectors


class Consumer(Fixed):
    """One warpgroup. Its team is the warpgroups that share a tile with it.

    Where several teams share each k-tile, `layer` numbers them, and only the first has an epilogue.
    """

    mainloop_type: type[Mainloop] = Mainloop

    def __init__(self, block: Block, out: Output, tma: Descriptors, warp: Any) -> None:
        self.block, self.kernel, self.out, self.span = block, block.kernel, out, block.probe.span
        group, self.layer = warp >> 2 if self.kernel.consumers > 1 else 0, 0
        if self.kernel.warps.k > 1:
            team = self.kernel.team
            group, self.layer = (
                (group & (team - 1), group >> log2(team)) if team > 1 else (0, group)
            )
        self.group, corner = group, sm90_plan.share_corner(self.kernel, group)
        self.mainloop = self.mainloop_type(self.kernel, block.ring, corner, self.layer)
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
        """Return whether it finishes the numbered unit."""
        if not self.kernel.pingpong:
            return self.layer == 0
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
            at, pending = self.sum_unit(unit, where, at, waiting)
            if cutlass.const_expr(self.kernel.pingpong):  # noqa: SIM102
                if index + 1 < count:
                    self._pass_turn(unit, at)
            self.drain(pending)
        with self.span(Phase.EPILOGUE):
            if cutlass.const_expr(self.kernel.warps.k == 1):  # noqa: SIM114
                at, waiting = self._finish(unit, where, vectors, index, count, at, waiting)
            elif self.layer == 0:
                at, waiting = self._finish(unit, where, vectors, index, count, at, waiting)
        return at, waiting

    def sum_unit(self, unit: Unit, where: Place, at: Position, waiting: Waiting) -> tuple[Any, Any]:
        """Issue its k-tiles. Return the next position, and what `drain` needs to end them."""
        meanwhile = Deferred(self.store, waiting)
        if self.kernel.promotes:
            return multiply_and_promote(Promotion(self.mainloop), at, unit.k_count, meanwhile), None
        return multiply(self.mainloop, at, unit.k_count, meanwhile)

    def drain(self, pending: Any) -> None:
        if not self.kernel.promotes:
            drain(self.mainloop, pending)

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
                self._finish_parts(slots, tile)

    def _finish_parts(self, slots: split_k.WorkspaceSlots, tile: OutputTile) -> None:
        thread, threads = self.team_thread, self.team_threads
        with self.span(Phase.WAITING_FOR_OTHER_SLICES):
            duty = split_k.await_parts(slots, thread, self.team_barrier, threads)
        with self.span(Phase.EPILOGUE):
            split_k.add_up_duty(slots, tile, duty, thread, threads)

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
