"""The staged permute: a box of any rank, with 16-byte loads and vector stores at any alignment.

cp.async brings the box's lines into shared memory as they lie in the source. Each thread then
gathers a vector of the target by the element. Every size and stride is a run-time argument, so the
tile is no CuTe layout: `permute.places` leads from an access's number to its addresses.
"""

from typing import Any

import cutlass
from cutlass import Int32, cute

from ...hardware.swizzle import BANK_ROW_BYTES, Swizzle
from ...kernels import memory, record
from ...kernels.tiles import Fixed, Partition, SharedTile
from ..kernel import VECTOR_BYTES
from ..permute.kernel import StagedArguments, StagedKernel, Walk
from ..permute.places import StagedTile, end_count
from . import grid
from .integers import INTEGERS

# An SM's blocks share so much memory. More blocks hide more work, and fewer keep memory in order.
_LIGHT_BYTES, _HEAVY_BYTES = 98 * 1024, 160 * 1024
_LEAST_RESIDENT = 4


@cute.jit
def launch(kernel: cutlass.Constexpr, args: StagedArguments, stream: Any) -> None:
    _launch(kernel, args, stream)


def _launch(kernel: StagedKernel, args: StagedArguments, stream: Any) -> None:
    def used(walk: Walk, depth: int) -> Walk:
        levels = (x._replace(reciprocal=Int32(x.reciprocal)) for x in walk.levels[:depth])
        return Walk(walk.extent, tuple(levels))

    cuts, divisor = args.cuts[: kernel.rank], cute.fast_divmod_create_divisor_v2
    trimmed = args._replace(
        cuts=tuple(cut._replace(tiles=divisor(cut.tiles)) for cut in cuts),
        loads=used(args.loads, kernel.depth),
        stores=used(args.stores, kernel.depth),
        line=used(args.line, kernel.line_depth),
    )
    record.launch(
        _permute,
        (kernel, trimmed, end_count(kernel, args) if kernel.is_ragged else Int32(0)),
        kernel.name,
        blocks=cute.size(tuple(cut.tiles for cut in cuts)),
        threads=kernel.threads.total,
        shared_bytes=kernel.shared_bytes,
        stream=stream,
        preferred_smem_carveout=grid.carveout(_resident_bytes(kernel)),
    )


def _resident_bytes(kernel: StagedKernel) -> int:
    is_heavy = kernel.is_ragged or kernel.line_depth > 1 or kernel.unit_bytes == 1
    return max(_HEAVY_BYTES if is_heavy else _LIGHT_BYTES, _LEAST_RESIDENT * kernel.shared_bytes)


@cute.kernel
def _permute(kernel: cutlass.Constexpr, args: StagedArguments, ends: Int32) -> None:
    (thread, _, _), threads = cute.arch.thread_idx(), kernel.threads.total
    block = _Block(kernel, args)
    for number in cutlass.range(thread, args.loads.extent, threads, unroll=1):
        block.load(number)
    memory.await_copies()
    for number in cutlass.range(thread, args.stores.extent, threads, unroll=1):
        block.store(number)
    if cutlass.const_expr(kernel.is_ragged):
        for number in cutlass.range(thread, ends, threads, unroll=1):
            block.store_end(number)


class _Block(Fixed):
    def __init__(self, kernel: StagedKernel, args: StagedArguments) -> None:
        self.kernel, self.base = kernel, memory.shared_base(BANK_ROW_BYTES)
        self.tile = StagedTile(INTEGERS, kernel, args, cute.arch.block_idx()[0])
        self._note()

    def _note(self) -> None:
        """The notes number the accesses in one row. The case's `Addressing` gives their places."""
        kernel, size, threads = self.kernel, self.kernel.unit_bytes, self.kernel.threads.total
        row = cute.make_layout((1, kernel.shared_bytes // size))
        shared = SharedTile(self.base, row, Swizzle(), size).noted("s1")
        shape = (1, kernel.tile_bytes // size)
        loads = Partition.numbered(shape, 1, VECTOR_BYTES // size, threads)
        loads.note("load", "cp.async", VECTOR_BYTES, shared, "In")
        stores = Partition.numbered(shape, 1, kernel.vector, threads)
        stores.note("read s1", "ld.shared", size, shared)
        stores.note("store", "st.global", kernel.store_bytes, operand="Out")

    @cute.jit
    def load(self, number: Any) -> None:
        address, offset, left = self.tile.load(number)
        if left >= VECTOR_BYTES:
            memory.copy_async(
                self.base + offset, address, VECTOR_BYTES, None, None, self.kernel.fetched_bytes
            )
        elif left > 0:
            memory.copy_async(self.base + offset, address, VECTOR_BYTES, None, Int32(left))

    def store(self, number: Any) -> None:
        kernel, (place, exists) = self.kernel, self.tile.store(number)
        addresses = (self.base + self.tile.element(place, i) for i in range(kernel.vector))
        parts = [part for address in addresses for part in memory.load(address, kernel.unit_bytes)]
        memory.store(
            place.memory, memory.join(parts, kernel.unit_bytes), kernel.store_bytes, exists
        )

    def store_end(self, number: Any) -> None:
        size, (place, exists) = self.kernel.unit_bytes, self.tile.end(number)
        words = memory.load(self.base + self.tile.element(place), size, exists)
        memory.store(place.memory, words, size, exists)
