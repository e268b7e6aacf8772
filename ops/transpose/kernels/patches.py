"""Transposing in registers, so that shared memory is read in whole words for every type.

A patch is a word or a vector wide, and as high as a 16-byte vector of the output is long. A thread
reads its rows, and gets one vector for each of its columns.
"""

from collections.abc import Iterator
from typing import Any

from cutlass import Int32, cute

from ...arith import ceil_div
from ...kernels import memory
from ...kernels.tiles import Coord, Mode, Partition, SharedTile, plus
from ..kernel import TransposeKernel


def patches(kernel: TransposeKernel, down: int, size: int) -> Partition:
    """Lanes go `down` rows of patches, then across the tile. A patch is `size` bytes wide."""
    height, width = kernel.vector, size // kernel.size
    rows, columns = kernel.tile[0] // height, kernel.tile[1] // width
    down = min(rows, down)
    across = min(columns, kernel.threads.total // down)
    further = kernel.threads.total // (down * across)
    return Partition(
        kernel.tile,
        [Mode(down, 0, height), Mode(across, 1, width), Mode(further, 0, down * height)],
        [
            Mode(ceil_div(rows, down * further), 0, down * further * height),
            Mode(columns // across, 1, across * width),
        ],
    )


def vectors(
    kernel: TransposeKernel, access: Partition, shared: SharedTile, origin: Coord, size: int
) -> Iterator[tuple[Coord, memory.Words, Any]]:
    """Each of a thread's vectors, after its step from `origin`; and whether it is in the tile."""
    access.note("read s1", "ld.shared", size, shared)
    shared = shared.at(origin)
    inside = origin[0] < kernel.tile[0] if access.reach(0) > kernel.tile[0] else None
    for step in access.steps:
        addresses = (shared.address(plus(step, (row, 0))) for row in range(kernel.vector))
        rows = [memory.load(address, size, inside) for address in addresses]
        each = kernel.word_bytes // 4
        words = ([x for row in rows for x in row[i : i + each]] for i in range(0, size // 4, each))
        columns = (vector for strip in words for vector in _columns(strip, kernel.size))
        for column, vector in enumerate(columns):
            yield plus(step, (0, column)), vector, inside


def _columns(rows: memory.Words, size: int) -> list[memory.Words]:
    """From one word of each row to the packed words of each column."""
    if size >= 4:
        return [rows]

    def mix(words: memory.Words, selector: int) -> memory.Words:
        pairs = zip(words[::2], words[1::2], strict=True)
        return [Int32(cute.arch.prmt(low, high, selector)) for low, high in pairs]

    halves = [rows] if size == 2 else [mix(rows, 0x5140), mix(rows, 0x7362)]
    return [mix(words, selector) for words in halves for selector in (0x5410, 0x7632)]
