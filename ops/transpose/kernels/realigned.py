"""The realigned transpose: 16-byte accesses on both sides, whatever the row pitches.

Loads take the aligned vectors that cover each row of the tile, so a row lies in shared memory as
skewed as it did in global memory. For stores the tile itself is skewed: each row of the output
begins up to `halo_rows` - 1 elements early, where a sector does. No two blocks then share a sector,
and only the matrix's own edges are stored by the element.

On an H100 these were no faster: a bulk copy for each row, prefetches by earlier blocks, and a path
without predicates for the tiles inside the matrix.
"""

from typing import Any

import cutlass
from cutlass import Int32, Int64, Uint32, cute

from ...arith import ceil_div, log2
from ...hardware.banks import WARP
from ...hardware.swizzle import BANK_ROW_BYTES, Swizzle
from ...kernels import memory
from ...kernels.tiles import Coord, Fixed, GlobalTile, Mode, Partition, SharedTile
from .. import skew
from ..kernel import LINE_BYTES, VECTOR_BYTES, TransposeArguments, TransposeKernel
from . import grid
from .grid import M, N

_LANES_DOWN = 8  # These store neighbouring vectors.
# On an H100, three blocks on an SM were 1% faster and two 10% slower. Faster memory needs more.
_RESIDENT, _LEAST_BLOCK_BYTES = 5, 24 * 1024
_FETCHED_BYTES = 2 * LINE_BYTES  # L2 fetches these for a vector. One line was 1% slower (H100).


@cute.jit
def launch(kernel: cutlass.Constexpr, args: TransposeArguments, stream: Any) -> None:
    matrices = grid.matrices(kernel, args)
    carveout = grid.carveout(_RESIDENT * max(kernel.shared_bytes, _LEAST_BLOCK_BYTES))
    grid.launch(_transpose, kernel, args, matrices, stream, preferred_smem_carveout=carveout)


@cute.kernel
def _transpose(kernel: cutlass.Constexpr, matrices: grid.Matrices, counts: grid.TileCounts) -> None:
    index = grid.tile_index(counts, kernel.goes_along_n(matrices.source.shape[M]))
    block = _Block(kernel, matrices, index)
    block.load()
    memory.await_copies()
    block.store()


class _Block(Fixed):
    """One block's tile with the halo above it. Rows count from the first of the halo."""

    def __init__(
        self, kernel: TransposeKernel, matrices: grid.Matrices, index: grid.TileIndex
    ) -> None:
        self.kernel, (self.thread, _, _) = kernel, cute.arch.thread_idx()
        self.rows = kernel.cta_m + kernel.halo_rows
        top, left = index.m * kernel.cta_m - kernel.halo_rows, index.n * kernel.cta_n
        self.source, self.target = (
            GlobalTile.of(matrix, (top, left), index.batch, (self.rows, kernel.cta_n))
            for matrix in matrices
        )
        self.first_row, (self.end_row, self.columns) = -top, self.source.left
        self.source_pitch = Int32(matrices.source.stride[M])
        self.target_pitch = Int32(matrices.target.stride[N])
        layout = cute.make_layout(
            ((kernel.access_elements, self.rows // kernel.access_elements), kernel.shared_pitch),
            stride=((kernel.shared_pitch, kernel.group_pitch), 1),
        )
        base = memory.shared_base(BANK_ROW_BYTES)
        self.shared = SharedTile(base, layout, Swizzle(), kernel.element_bytes).noted("s1")

    def load(self) -> None:
        kernel, threads = self.kernel, self.kernel.threads.total
        per_row = kernel.cta_n // kernel.access_elements + 1  # One more holds a skewed row's end.
        shape = (self.rows, per_row * kernel.access_elements)
        vectors = Partition.numbered(shape, N, kernel.access_elements, threads)
        vectors.note("load", "cp.async", VECTOR_BYTES, self.shared, "In")
        for first in range(0, self.rows * per_row, threads):
            number = Uint32(self.thread + first)
            row, offset = Int32(number // per_row), Int32(number % per_row) * VECTOR_BYTES
            start = offset - (self._skew(row) & (VECTOR_BYTES - 1))
            length = cutlass.min(self.columns * kernel.element_bytes - start, VECTOR_BYTES)
            ends = (self._row_address(row) + start, self.source.address((row, 0)) + Int64(start))
            where = self._has(row) & (length > 0)
            memory.copy_async(*ends, VECTOR_BYTES, where, length, _FETCHED_BYTES)

    def store(self) -> None:
        kernel, vectors = self.kernel, self._output_vectors()
        vectors.note("read s1", "ld.shared", kernel.element_bytes, self.shared)
        vectors.note("store", "st.global", VECTOR_BYTES, operand="Out")
        first_row, column = vectors.origin(self.thread)
        in_tile = first_row < kernel.cta_m if vectors.reach(M) > kernel.cta_m else None
        for down, across in vectors.steps:
            # Columns that are whole halos apart begin equally early, and so share their addresses.
            address = Int32(self.target.address((0, column + across % kernel.halo_rows)))
            row = first_row + kernel.halo_rows - skew.early_rows(kernel, address)
            words = self._gather((row, column), (down, across), in_tile)
            wanted = column + across < self.columns
            wanted = wanted if in_tile is None else wanted & in_tile
            self._store_vector((row + down, column + across), words, wanted)

    def _skew(self, row: Any) -> Any:
        return skew.row_skew(self.kernel, Int32(self.source.base), self.source_pitch, row)

    def _row_address(self, row: Any) -> Any:
        """This is the shared layout and the skew, in arithmetic that needs no division."""
        kernel = self.kernel
        padding = kernel.group_pitch - kernel.access_elements * kernel.shared_pitch
        offset = row * kernel.shared_pitch + (row >> log2(kernel.access_elements)) * padding
        return self.shared.base + offset * kernel.element_bytes + self._skew(row)

    def _has(self, row: Any) -> Any:
        return (row >= self.first_row) & (row < self.end_row)

    def _output_vectors(self) -> Partition:
        """Lanes go down a column, and then to columns that are a word apart."""
        kernel, threads = self.kernel, self.kernel.threads.total
        height = kernel.access_elements
        down = max(min(kernel.cta_m // height, _LANES_DOWN), threads // kernel.cta_n)
        across, in_warp = threads // down, max(1, WARP // down)
        gap = min(kernel.word_bytes // kernel.element_bytes, across // in_warp)
        return Partition(
            kernel.tile,
            [
                Mode(down, M, height),
                Mode(in_warp, N, gap),
                Mode(gap, N, 1),
                Mode(across // (in_warp * gap), N, in_warp * gap),
            ],
            [
                Mode(ceil_div(kernel.cta_m // height, down), M, down * height),
                Mode(kernel.cta_n // across, N, across),
            ],
        )

    def _gather(self, origin: Coord, step: Coord, in_tile: Any) -> memory.Words:
        """Read an output vector by the element. Steps down are so long that the skews repeat."""
        kernel, size, (row, column) = self.kernel, self.kernel.element_bytes, origin
        offset, per_word = (column + self.shared.layout(step)) * size, kernel.word_bytes // size

        def word(number: Any) -> memory.Words:
            addresses = (self._row_address(row + number * per_word + i) for i in range(per_word))
            parts = [part for at in addresses for part in memory.load(at + offset, size, in_tile)]
            return memory.join(parts, size)

        numbers = range(kernel.access_elements // per_word)
        if per_word == 1:
            return [register for number in numbers for register in word(number)]
        first = skew.first_word(kernel, self.source_pitch, self.target_pitch, column)
        words = [part for i in numbers for part in word((first + i) & (skew.VECTOR_WORDS - 1))]
        return _rotated_right(words, first)

    @cute.jit
    def _store_vector(self, at: Coord, words: memory.Words, wanted: Any) -> None:
        address, (row, _) = self.target.address(at), at
        is_whole = self._has(row) & self._has(row + self.kernel.access_elements - 1)
        memory.store(address, words, VECTOR_BYTES, wanted & is_whole)
        if wanted & ~is_whole:
            self._store_elements(address, row, words)

    def _store_elements(self, address: Any, row: Any, words: memory.Words) -> None:
        size = self.kernel.element_bytes
        for i in range(self.kernel.access_elements):
            word, byte = divmod(i * size, 4)
            element = [register >> 8 * byte for register in words[word : word + ceil_div(size, 4)]]
            memory.store(address + i * size, element, size, self._has(row + i))


def _rotated_right(words: memory.Words, places: Any) -> memory.Words:
    """Rotate four registers by a run-time amount. An index would move them to local memory."""
    for bit in (1, 2):
        moves = (places & bit) != 0
        words = [Int32(cutlass.select_(moves, words[i - bit], words[i])) for i in range(len(words))]
    return words
