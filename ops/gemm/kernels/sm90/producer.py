"""The warps that fill the ring: one loads tiles with TMA, and the next copies any block scales."""

from typing import Any

import cutlass
from cutlass import Int32, cute

from ....kernels import memory
from ....kernels.tiles import Fixed
from ....timeline import Phase
from ...arguments import Overlap
from ..tensors import INTEGERS, Place
from ..tile_scheduler import Unit
from .block import Block, Descriptors
from .edges import EdgeTile
from .pipeline import Loader, Position


def _k_order(unit: Unit, index: Any) -> tuple[Any, Any]:
    """Every second unit runs k backwards, and so begins with what the last one left in L2."""
    return unit.k_first + (index & 1) * (unit.k_count - 1), 1 - 2 * (index & 1)


@cute.jit
def copy_scales(block: Any) -> None:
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


class Producer(Fixed):
    def __init__(self, block: Block, tma: Descriptors, loader: Loader) -> None:
        self.block, self.ring, self.strips = block, block.ring, tma.strips
        self.has_strips = any(strip is not None for strip in tma.strips)
        self.loader, self.parts = loader, tma.parts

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
        where, loaded = self._place(unit), Int32(0)
        edge = EdgeTile(self.loader, self.strips, where)
        whole = self._whole_k_tiles(edge, unit, index)
        if index == 0:
            known = [*where[:3], *where.weights, whole]
            memory.emit("// the first tile is worked out before the wait", [], known)
            loaded = self._start(unit, where, overlap)
            at = self.ring.skip(at, loaded)
        first, step = _k_order(unit, index)
        for k_tile in cutlass.range(loaded, whole, unroll=1):
            self.loader.fill(at, where, first + step * k_tile)
            at = self.ring.next(at)
        if cutlass.const_expr(self.has_strips):
            for k_tile in cutlass.range(cutlass.max(loaded, whole), unit.k_count, unroll=1):
                edge.fill(at, first + step * k_tile)
                at = self.ring.next(at)
        if cutlass.const_expr(block.c is not None):  # noqa: SIM102
            if unit.parts == 1:
                at = block.c.fill(at, where)
        return at

    def _place(self, unit: Unit) -> Place:
        place = self.block.place(unit)
        if self.block.cuts:
            return place._replace(k_group=self.block.k_range(unit)[:2])
        return self.parts.source(self.block.kernel, place) if self.parts else place

    def _whole_k_tiles(self, edge: EdgeTile, unit: Unit, index: Any) -> Any:
        """At an edge, one lap of them replaces the last tile's rows by zeros, which saves power."""
        if not self.has_strips:
            return unit.k_count
        lap = INTEGERS.select(index == 0, 0, cutlass.min(unit.k_count, self.block.kernel.stages))
        return INTEGERS.select(edge.is_short(), lap, unit.k_count)

    @cute.jit
    def _start(self, unit: Unit, where: Place, overlap: Overlap) -> Any:
        """Wait for the barriers, then for the launch before. Return the k-tiles that are loaded."""
        loader, weights = self.loader, self.block.kernel.weights_side
        for i in cutlass.range(cutlass.min(unit.k_count, overlap.prefetched), unroll=1):
            loader.prefetch(weights, where, unit.k_first + i)
        self.block.await_barriers()
        preloaded = cutlass.min(unit.k_count, overlap.preloaded)
        for i in cutlass.range(preloaded, unroll=1):
            self.ring.acquire(Position(i, Int32(0)), loader.bytes)
            loader.issue(weights, i, where, unit.k_first + i)
        self.block.await_launch_before()
        for i in cutlass.range(preloaded, unroll=1):
            loader.issue(1 - weights, i, where, unit.k_first + i)
        return preloaded
