"""A consumer warpgroup's epilogue: from registers through shared memory to D, a subtile at a time.

Each warpgroup has its own buffers and its own barrier, so it never waits for another. While TMA
reads one subtile, the next is written to another buffer. Where D's alignment rules TMA out, the
threads carry the subtiles out themselves.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import cutlass
from cutlass import Int32, Int64, cute
from cutlass.cute.nvgpu import cpasync

from ....arith import round_up
from ....hardware.swizzle import SWIZZLE_ALIGN
from ....kernels import memory, record, tiles
from ....kernels.tiles import Fixed, Mode, Partition, SharedTile, along, plus
from ....timeline import Phase
from ...families.sm90_plan import (
    Sm90Kernel,
    c_pipeline,
    group_tile,
    share_corner,
    stages_d,
    staging,
)
from ...instructions import WGMMA_M
from ..epilogue import Inputs, OutputTile, apply_epilogue
from ..split_k import Slots
from ..tensors import Output, Place
from .load_c import CStages
from .mainloop import Mainloop
from .pipeline import Position
from .subtiles import FRAGMENT, WARPGROUP, Subtile, SubtileLayout
from .vectors import Vectors


class Waiting(NamedTuple):
    """A finished tile in registers, of which `due` subtiles are still to be stored."""

    subtiles: list[memory.Words]
    place: Place
    due: Any


def make_stores(kernel: Sm90Kernel, d: Any) -> tuple[Any, ...]:
    """Return D's TMA descriptors, or none if the threads store it."""
    plan = staging(kernel).subtiles
    if not (stages_d(kernel) and plan.by_tma):
        return ()
    matrix = _ragged(kernel, d) if kernel.is_grouped else d
    return SubtileLayout("D", plan).descriptors(cpasync.CopyBulkTensorTileS2GOp(), matrix)


def _ragged(kernel: Sm90Kernel, d: Any) -> Any:
    """Return a view of D whose batch number e holds the m rows that end at row e.

    TMA cuts a store off at the view's edge, so with a group's end as the batch, it spares the next
    group. The rows before D's first are never addressed.
    """
    operand, side = kernel.operands.d, 1 - kernel.weights_side
    m, pitch, size = d.shape[side], d.stride[side], operand.dtype.size
    address = Int64(d.iterator.toint()) - Int64(m) * Int64(pitch) * size
    return tiles.matrix(
        address, size, operand.align, (*d.shape[:2], m + 1), operand.inner, pitch, pitch
    )


def staging_bytes(kernel: Sm90Kernel) -> int:
    """Return the size of all warpgroups' buffers."""
    if not stages_d(kernel):
        return 0
    plan, buffers = staging(kernel)
    layout, _ = SubtileLayout("D", plan).layout(plan.width)
    each = round_up(cute.cosize(layout) * plan.operand.dtype.size, SWIZZLE_ALIGN)
    return kernel.storers * buffers * each


class TileStore(Fixed):
    """The epilogue of warpgroup `group`. All warpgroups' buffers begin at `base`."""

    def __init__(
        self,
        mainloop: Mainloop,
        out: Output,
        stores: Any,
        base: Any,
        group: Any,
        barrier: Any,
    ) -> None:
        self.kernel = kernel = mainloop.kernel
        self.mainloop, self.out, self.stores, self.barrier = mainloop, out, stores, barrier
        self.member = group if kernel.team > 1 else 0
        self.corner = share_corner(kernel, group)
        self.plan, self.buffers = staging(kernel)
        self.layout = SubtileLayout("D", self.plan)
        self.base = base + group * (self.buffers * self.plan.buffer_bytes)
        self.thread = cute.arch.thread_idx()[0] % WARPGROUP
        self.leads = cute.arch.make_warp_uniform(cute.arch.warp_idx()) % 4 == 0
        self.origin = mainloop.origin
        o = kernel.operands
        self.prescales = not o.epilogue_inputs and o.accum == o.scale_type

    def sync(self) -> None:
        cute.arch.barrier(barrier_id=self.barrier, number_of_threads=WARPGROUP)

    @cute.jit
    def await_reads(self, pending: cutlass.Constexpr) -> None:
        """Wait until TMA has read all but the last `pending` subtiles. A `sync` must follow."""
        if cutlass.const_expr(bool(self.stores)):  # noqa: SIM102
            if self.leads:
                cute.arch.cp_async_bulk_wait_group(pending, read=True)

    @cute.jit
    def _prescale(self) -> None:
        if self.out.alpha != 1:
            memory.emit("// keeps this a branch, not a select for each sum", [], [])
            self.mainloop.scale(self.out.alpha)

    def load_vectors(self, place: Place) -> Vectors:
        return Vectors(self.kernel, self.out, place, self.corner, self.origin[0])

    def _mine(self, place: Place) -> OutputTile:
        """Return the tile from this thread's first sum on, with the inputs that are matrices."""
        matrices = [name for name, x in self.kernel.operands.epilogue_inputs if x.is_matrix]
        return (
            OutputTile.of(self.kernel, self.out, place)
            .only(matrices)
            .at(self.corner)
            .at(self.origin)
        )

    def _blocks(self, subtile: Subtile) -> range:
        """Return the columns of the blocks of sums that make the subtile. A gate takes two."""
        width = 2 if self.kernel.is_gated else 1
        return range(width * subtile.column, width * (subtile.column + subtile.width), 8)

    def _sums(self, slab: int, columns: range) -> list[Any]:
        return [value for column in columns for value in self.mainloop.block(slab, column)]

    def _read_matrices(self, mine: OutputTile, subtile: Subtile) -> Inputs:
        rows = [subtile.slab * WGMMA_M + row for row in (0, 8)]
        return mine.read([(row, column) for column in subtile.blocks for row in rows], 1, 2)

    def _values(self, slab: int, columns: range, vectors: Vectors, matrices: Inputs) -> list[Any]:
        sums, inputs = self._sums(slab, columns), {**matrices, **vectors.beside(slab, columns)}
        return apply_epilogue(self.kernel, self.out, sums, inputs, self.prescales)

    def finish_in_place(self, c: CStages, at: Position, place: Place, vectors: Vectors) -> Position:
        """Turn the sums into D's values as C arrives, so that its stages are soon free again."""
        mine = self._mine(place)
        mine = mine.only(mine.inputs.keys() - {"c"})

        def finish(subtile: Subtile, elements: list[Any]) -> None:
            matrices = {**self._read_matrices(mine, subtile), "c": elements}
            values = self._values(subtile.slab, subtile.blocks, vectors, matrices)
            for i, column in enumerate(subtile.blocks):
                self.mainloop.set_block(subtile.slab, column, values[4 * i :][:4])

        return c.consume(at, self.member, self.thread, finish)

    def _finished(self, place: Place, vectors: Vectors) -> Iterator[memory.Words]:
        """Yield each subtile in D's type. The inputs of the next are read before it is used."""
        subtiles = self.layout.subtiles
        if c_pipeline(self.kernel):
            yield from (self.layout.packed(self._sums(x.slab, x.blocks)) for x in subtiles)
            return
        mine = self._mine(place)
        mine.note_inputs(Partition((WGMMA_M, 8), FRAGMENT, [Mode(2, 0, 8)]), 1, 2)
        matrices = self._read_matrices(mine, subtiles[0])
        if self.prescales:
            self._prescale()
        for index, subtile in enumerate(subtiles):
            values = self._values(subtile.slab, self._blocks(subtile), vectors, matrices)
            if index + 1 < len(subtiles):
                matrices = self._read_matrices(mine, subtiles[index + 1])
            yield self.layout.packed(values)

    def store(self, place: Place, vectors: Vectors) -> None:
        if not stages_d(self.kernel):
            self._store_swapped_gate(place, vectors)
            return
        for index, words in enumerate(self._finished(place, vectors)):
            self.write(index, words, place)

    def convert(self, place: Place, vectors: Vectors) -> list[memory.Words]:
        return list(self._finished(place, vectors))

    def _store_swapped_gate(self, place: Place, vectors: Vectors) -> None:
        """A thread's two rows of sums make one row of D, and so a warp's 16 make 8."""
        rows, columns = group_tile(self.kernel)
        warps = [*FRAGMENT[:2], Mode(4, 0, 8)]
        access = Partition((WGMMA_M // 2, 8), warps, [Mode(2, 1, 1)])
        access.note("store D", "st.global", self.kernel.operands.d.dtype.size, operand="D")
        tile = OutputTile.of(self.kernel, self.out, place).at(self.kernel.in_d(self.corner))
        mine = tile.at(access.origin(self.thread))
        if self.prescales:
            self._prescale()
        for row in range(0, rows, WGMMA_M):
            for column in range(0, columns, 8):
                values = self._values(row // WGMMA_M, range(column, column + 1), vectors, {})
                mine.store((row // 2, column), 1, values)

    def nothing_waiting(self, defers: bool) -> Waiting:
        subtiles = self.layout.subtiles if defers else []
        words = [[Int32(0) for _ in range(subtile.width // 4)] for subtile in subtiles]
        rows = (Int32(0), Int32(0)) if self.kernel.is_grouped else ()
        return Waiting(words, Place(Int32(0), Int32(0), Int32(0), rows), Int32(0))

    def write(self, index: int, words: memory.Words, place: Place) -> None:
        """Store the numbered subtile."""
        subtile = self.layout.subtiles[index]
        if index == 0:
            self.await_reads(0)
            self.sync()
        address = self.base + index % self.buffers * self.plan.buffer_bytes
        buffer = self.layout.buffer(address, subtile.width)
        self.layout.write(words, buffer, subtile.width, self.thread)
        if self.stores:
            cute.arch.fence_proxy("async.shared", space="cta")
        if self.buffers <= index + 1 < len(self.layout.subtiles):
            self.await_reads(self.buffers - 2)
        self.sync()
        if self.stores:
            self._send(address, subtile, place)
        else:
            tile = OutputTile.of(self.kernel, self.out, place)
            self._carry(buffer, subtile, tile.at(self.kernel.in_d(self.corner)))

    def leave_partials(self, place: Place, slots: Slots) -> None:
        origin, d = plus(self.corner, self.origin), self._mine(place).d
        (rows, columns), run = group_tile(self.kernel), 1 + self.kernel.operands.d.inner
        for row in range(0, rows, WGMMA_M):
            for column in range(0, columns, 8):
                sums = self.mainloop.block(row // WGMMA_M, column)
                for i in range(0, 4, run):
                    step = (row + i // 2 * 8, column + i % 2)
                    slots.write(origin, step, sums[i : i + run], d.holds(step))

    @cute.jit
    def _send(self, address: Any, subtile: cutlass.Constexpr, place: Place) -> None:
        if self.leads:
            self._issue_store(address, subtile, place)

    def _issue_store(self, address: Any, subtile: Subtile, place: Place) -> None:
        kernel, side = self.kernel, 1 - self.kernel.weights_side
        start = plus(kernel.in_d(plus(place.corner(kernel), self.corner)), subtile.corner)
        corner = (*start, place.batch)
        if place.rows:  # See `_ragged`.
            end = place.rows[1]
            corner = (*plus(start, along(side, self.out.d.shape[side] - end, 0)), end)
        record.note_hardware(f"store D, {subtile.width} wide", "TMA")
        cute.copy(*self.layout.for_tma(self.stores, address, subtile.width, corner))
        cute.arch.cp_async_bulk_commit_group()

    def _carry(self, buffer: SharedTile, subtile: Subtile, tile: OutputTile) -> None:
        d, shape = self.kernel.operands.d, (self.plan.rows, subtile.width)
        size = math.gcd(d.align, self.plan.share[d.inner] * d.dtype.size)
        # Rows of two 128-byte halves are dealt half by half, so that no step carries between them.
        most = self.layout.layout(subtile.width)[1] // size
        access = Partition.dealt(shape, d.inner, size // d.dtype.size, WARPGROUP, most)
        access.note(f"store D, {subtile.width} wide", "ld.shared, st.global", size, buffer, "D")
        origin = access.origin(self.thread)
        source = buffer.at(origin)
        target = tile.d.at(subtile.corner).within(shape).at(origin)
        exact = all(access.reach(axis) <= shape[axis] for axis in (0, 1))
        loaded = [
            memory.load(source.address(step), size, None if exact else target.holds(step))
            for step in access.steps
        ]
        for step, words in zip(access.steps, loaded, strict=True):
            memory.store(target.address(step), words, size, target.holds(step))


class Deferred(Fixed):
    """Stores a waiting tile: a subtile with each k-tile of the next one, or all at once."""

    def __init__(self, store: TileStore, waiting: Waiting) -> None:
        self.store, (self.subtiles, self.place, self.due) = store, waiting

    @cute.jit
    def step(self, k_tile: Any) -> None:
        if cutlass.const_expr(bool(self.subtiles)):  # noqa: SIM102
            if k_tile < self.due:
                with self.store.mainloop.ring.probe.span(Phase.EPILOGUE):
                    for index in cutlass.range_constexpr(len(self.subtiles)):
                        if k_tile == index:
                            self.store.write(index, self.subtiles[index], self.place)

    def flush(self) -> None:
        for index, words in enumerate(self.subtiles):
            self.store.write(index, words, self.place)
