"""The transpose kernel: one block for each tile, through swizzled shared memory.

Rows come in with the widest copies that their pitch allows. Each thread then reads one word from
each of a few neighbouring rows, transposes that patch in registers, and stores one vector of the
output for each element in the word. So shared memory is read in whole words for every type.
"""

from typing import Any

import cutlass
from cutlass import Int32, cute

from ...arith import ceil_div
from ...kernels import memory, record, tiles
from ...kernels.tiles import GlobalTile, Mode, Partition, SharedTile, plus
from ...swizzle import BANK_ROW_BYTES
from ..kernel import TransposeArguments, TransposeKernel


@cute.jit
def launch(kernel: cutlass.Constexpr, args: TransposeArguments, stream: Any) -> None:
    shape = (args.m, args.n, args.batch)
    source = tiles.matrix(
        args.source, kernel.size, kernel.load_bytes, shape, 1, args.source_pitch, args.source_stride
    )
    target = tiles.matrix(
        args.target,
        kernel.size,
        kernel.store_bytes,
        shape,
        0,
        args.target_pitch,
        args.target_stride,
    )
    record.note_layout("source", source.layout)
    record.note_layout("target", target.layout)
    rows, columns = ceil_div(args.m, kernel.tile[0]), ceil_div(args.n, kernel.tile[1])
    counts = (cute.fast_divmod_create_divisor_v2(rows), cute.fast_divmod_create_divisor_v2(columns))
    record.launch(
        _transpose,
        (kernel, source, target, counts),
        kernel.name,
        blocks=rows * columns * args.batch,
        threads=kernel.threads,
        shared_bytes=cute.cosize(_layout(kernel)) * kernel.size,
        stream=stream,
    )


def _layout(kernel: TransposeKernel) -> Any:
    return cute.make_layout(kernel.tile, stride=(kernel.tile[1], 1))


@cute.kernel
def _transpose(kernel: cutlass.Constexpr, source: Any, target: Any, counts: Any) -> None:
    thread, _, _ = cute.arch.thread_idx()
    rest, row = divmod(cute.arch.block_idx()[0], counts[0])
    batch, column = divmod(rest, counts[1])
    corner = (row * kernel.tile[0], column * kernel.tile[1])
    shared = SharedTile(
        memory.shared_base(BANK_ROW_BYTES), _layout(kernel), kernel.swizzle, kernel.size
    )
    _load(kernel, GlobalTile.of(source, corner, batch, kernel.tile), shared, thread)
    cute.arch.cp_async_commit_group()
    cute.arch.cp_async_wait_group(0)
    cute.arch.sync_threads()
    _store(kernel, shared, GlobalTile.of(target, corner, batch, kernel.tile), thread)


def _load(kernel: TransposeKernel, source: GlobalTile, shared: SharedTile, thread: Any) -> None:
    access = Partition.dealt(kernel.tile, 1, kernel.load_bytes // kernel.size, kernel.threads)
    access.note(
        "load", "cp.async" if kernel.load_bytes >= 4 else "ld.global", kernel.load_bytes, shared
    )
    origin = access.origin(thread)
    source = source.at(origin)
    tiles.fetch(access.steps, source, shared.at(origin), kernel.load_bytes, source.holds)


def _patches(kernel: TransposeKernel) -> Partition:
    """Lanes go down as many rows of patches as the swizzle spreads over the banks, then across."""
    height, width = kernel.store_bytes // kernel.size, kernel.word_bytes // kernel.size
    rows, columns = kernel.tile[0] // height, kernel.tile[1] // width
    down = min(rows, BANK_ROW_BYTES // kernel.chunk_bytes)
    across = min(columns, kernel.threads // down)
    further = kernel.threads // (down * across)
    return Partition(
        kernel.tile,
        [Mode(down, 0, height), Mode(across, 1, width), Mode(further, 0, down * height)],
        [
            Mode(ceil_div(rows, down * further), 0, down * further * height),
            Mode(columns // across, 1, across * width),
        ],
    )


def _store(kernel: TransposeKernel, shared: SharedTile, target: GlobalTile, thread: Any) -> None:
    access = _patches(kernel)
    access.note("read shared", "ld.shared", kernel.word_bytes, shared)
    origin = access.origin(thread)
    shared, target = shared.at(origin), target.at(origin)
    inside = origin[0] < kernel.tile[0] if access.reach(0) > kernel.tile[0] else None
    for step in access.steps:
        words = [
            word
            for row in range(kernel.store_bytes // kernel.size)
            for word in memory.load(shared.address(plus(step, (row, 0))), kernel.word_bytes, inside)
        ]
        for column, vector in enumerate(_columns(words, kernel.size)):
            at = plus(step, (0, column))
            memory.store(target.address(at), vector, kernel.store_bytes, target.holds(at))


def _columns(rows: memory.Words, size: int) -> list[memory.Words]:
    """From one word of each row to the packed words of each column."""
    if size >= 4:
        return [rows]

    def mix(words: memory.Words, selector: int) -> memory.Words:
        pairs = zip(words[::2], words[1::2] or words, strict=True)
        return [Int32(cute.arch.prmt(low, high, selector)) for low, high in pairs]

    halves = [rows] if size == 2 else [mix(rows, 0x5140), mix(rows, 0x7362)]
    return [mix(words, selector) for words in halves for selector in (0x5410, 0x7632)]
