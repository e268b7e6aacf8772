"""The vectorized transpose: 16-byte cp.async in, patches of a swizzled tile, 16-byte stores."""

from typing import Any

import cutlass
from cutlass import cute

from ...arith import log2
from ...hardware.swizzle import BANK_ROW_BYTES, Swizzle
from ...kernels import memory
from ...kernels.tiles import GlobalTile, Partition, SharedTile
from ..kernel import LINE_BYTES, NEXT_LINE_ROWS, VECTOR_BYTES, TransposeArguments, TransposeKernel
from . import grid
from .grid import M, N
from .patches import deal_patches, output_vectors

_VECTORS_IN_BANKS = BANK_ROW_BYTES // VECTOR_BYTES
_LANES_DOWN = 16  # These store neighbouring vectors. 8 were 1% slower (H200).
_RESIDENT = 3  # Six blocks on an SM were 2% slower, and one was 17% slower (H200).
_FEW_BLOCKS_BYTES = 62 * 1024  # This holds three tiles of 16 KiB, or one of 32.


@cute.jit
def launch(kernel: cutlass.Constexpr, args: TransposeArguments, stream: Any) -> None:
    matrices = grid.matrices(kernel, args)
    percentage = carveout(kernel)
    grid.launch(_transpose, kernel, args, matrices, stream, preferred_smem_carveout=percentage)


def carveout(kernel: TransposeKernel) -> int:
    is_alone = kernel.variant == "prefetched"
    needed = kernel.shared_bytes + 1024 if is_alone else _RESIDENT * kernel.shared_bytes
    return grid.carveout(max(_FEW_BLOCKS_BYTES, needed))


@cute.kernel
def _transpose(kernel: cutlass.Constexpr, matrices: grid.Matrices, counts: grid.TileCounts) -> None:
    thread, _, _ = cute.arch.thread_idx()
    source, target = grid.own_tiles(kernel, matrices, counts)
    shared = shared_tile(kernel)
    is_short = matrices.source.shape[M] <= NEXT_LINE_ROWS
    # Rows of one cache line have L2 fetch the next line too, for the next column of tiles.
    is_one_line = kernel.cta_n * kernel.element_bytes == LINE_BYTES
    fetches = {LINE_BYTES: ~is_short, 2 * LINE_BYTES: is_short}
    load(kernel, source, shared, thread, fetches if is_one_line else {LINE_BYTES: True})
    memory.await_copies()
    store(kernel, shared, target, thread)


def shared_tile(kernel: TransposeKernel) -> SharedTile:
    """Lanes that store neighbouring vectors read one column, so their rows must change banks."""
    shift = log2(kernel.cta_n)
    swizzle = Swizzle(min(log2(_VECTORS_IN_BANKS), shift), log2(kernel.access_elements), shift)
    layout = cute.make_layout(kernel.tile, stride=(kernel.shared_pitch, 1))
    base = memory.shared_base(BANK_ROW_BYTES)
    return SharedTile(base, layout, swizzle, kernel.element_bytes).noted("s1")


def load(
    kernel: TransposeKernel,
    source: GlobalTile,
    shared: SharedTile,
    thread: Any,
    fetches: dict[int, Any],
) -> None:
    """`fetches` has the bytes that L2 may fetch for each vector, and the predicate of each."""
    vectors = Partition.dealt(kernel.tile, N, kernel.access_elements, kernel.threads.total)
    vectors.note("load", "cp.async", VECTOR_BYTES, shared, "In")
    origin = vectors.origin(thread)
    source, shared = source.at(origin), shared.at(origin)
    for step in vectors.steps:
        for fetched_bytes, applies in fetches.items():
            where = source.holds(step) & applies
            ends = (shared.address(step), source.address(step))
            memory.copy_async(*ends, VECTOR_BYTES, where, prefetch=fetched_bytes)


def store(kernel: TransposeKernel, shared: SharedTile, target: GlobalTile, thread: Any) -> None:
    # The swizzle spreads 8 lanes over the banks, and that many are served at once if they read
    # vectors. Where the tile is low, or square patches would leave threads idle, they read words.
    squares = cute.size(kernel.tile) // kernel.access_elements**2
    is_tall = kernel.cta_m >= _LANES_DOWN * kernel.access_elements
    if is_tall and 2 * squares >= kernel.threads.total:
        lanes_down, patch_bytes = _LANES_DOWN, VECTOR_BYTES
    else:
        lanes_down, patch_bytes = _VECTORS_IN_BANKS, kernel.word_bytes
    patches = deal_patches(kernel, lanes_down, patch_bytes)
    origin = patches.origin(thread)
    target = target.at(origin)
    for step, words, _ in output_vectors(kernel, patches, shared, origin, patch_bytes):
        memory.store(target.address(step), words, VECTOR_BYTES, target.holds(step))
    patches.note("store", "st.global", VECTOR_BYTES, operand="Out")
