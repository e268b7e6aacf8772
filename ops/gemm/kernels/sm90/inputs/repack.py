"""Copies operands that TMA or wgmma cannot take as they lie, to rows that start on cache lines.

Rows at a pitch that TMA cannot address are realigned. An 8-bit or tf32 operand whose k is not
contiguous is transposed, in registers. One launch serves both operands.
"""

from typing import Any, NamedTuple

import cutlass
from cutlass import Int32, Int64, cute

from .....arith import ceil_div
from .....kernels import memory, record, tiles
from ....arguments import GemmArguments
from ....families.sm90_plan import Sm90Kernel
from ....operands import TMA_ALIGN
from ....workspace import LINE_BYTES, packed_pitch
from ...tensors import tensor

_THREADS = 256
_VECTORS = 4  # of 16 bytes, per thread
_BLOCK_VECTORS = _THREADS * _VECTORS
_BLOCK_LINES = _BLOCK_VECTORS * TMA_ALIGN // LINE_BYTES  # Of the target, where it transposes.


class _Job(NamedTuple):
    """One operand. Pitches, the batch stride and a line's length are in bytes."""

    source: Any
    pitch: Any
    stride: Any
    length: Any
    batch_lines: Any
    target: Any
    target_pitch: Any
    lines: Any  # Of the target, in all batches.
    by_line: Any  # Divides by the vectors of a target's line, or by its blocks if it transposes.
    by_batch: Any  # Divides by a batch's lines, or by its rows of blocks.
    blocks: Any


def readable_inputs(
    kernel: Sm90Kernel, args: GemmArguments, stream: Any, sides: tuple[int, ...]
) -> list[Any]:
    """A or B as TMA can read them, after launching the copy that this takes, if any."""
    inputs, jobs = [], []
    for side, name in ((side, "ab"[side]) for side in sides):
        matrix = tensor(kernel, args, name)
        if kernel.repacks(side):
            size, inner = kernel.input(side).dtype.size, kernel.input(side).inner
            pitch = packed_pitch(matrix.shape[inner], kernel.input(side).dtype)
            stride = Int64(pitch) * Int64(matrix.shape[1 - inner])
            target = getattr(args.workspace, f"packed_{name}")
            jobs.append(_job(kernel, side, matrix, target, pitch // (TMA_ALIGN // size)))
            matrix = tiles.matrix(target, size, TMA_ALIGN, matrix.shape, inner, pitch, stride)
        inputs.append(matrix)
    if jobs:
        record.launch(
            _repack,
            (kernel, tuple(jobs)),
            f"{kernel.name}_repack",
            blocks=sum(job.blocks for job in jobs),
            threads=_THREADS,
            stream=stream,
        )
    return inputs


def _job(kernel: Sm90Kernel, side: int, matrix: Any, target: Any, line_vectors: Any) -> _Job:
    size, inner = kernel.source(side).dtype.size, kernel.source(side).inner
    target_lines, batches = matrix.shape[1 - kernel.input(side).inner], Int64(matrix.shape[2])
    across, down, together = line_vectors, target_lines, _BLOCK_VECTORS
    if kernel.transposes(side):
        across, together = line_vectors // (LINE_BYTES // TMA_ALIGN), 1
        down = ceil_div(target_lines, _BLOCK_LINES)
    return _Job(
        source=Int64(matrix.iterator.toint()),
        pitch=Int64(matrix.stride[1 - inner]) * size,
        stride=Int64(matrix.stride[2]) * size,
        length=Int64(matrix.shape[inner]) * size,
        batch_lines=Int32(matrix.shape[1 - inner]),
        target=target,
        target_pitch=Int64(line_vectors) * TMA_ALIGN,
        lines=Int32(Int64(target_lines) * batches),
        by_line=cute.fast_divmod_create_divisor_v2(Int32(across)),
        by_batch=cute.fast_divmod_create_divisor_v2(Int32(down)),
        blocks=Int32(ceil_div(Int64(down) * batches * Int64(across), together)),
    )


@cute.kernel
def _repack(kernel: cutlass.Constexpr, jobs: tuple[_Job, ...]) -> None:
    thread, _, _ = cute.arch.thread_idx()
    block, _, _ = cute.arch.block_idx()
    if block < jobs[0].blocks:
        _work(kernel, 0 if cutlass.const_expr(kernel.repacks(0)) else 1, jobs[0], block, thread)
    elif cutlass.const_expr(len(jobs) > 1):
        _work(kernel, 1, jobs[-1], block - jobs[0].blocks, thread)


def _work(kernel: Sm90Kernel, side: int, job: _Job, block: Any, thread: Any) -> None:
    if kernel.transposes(side):
        source = kernel.source(side)
        _transpose(job, source.dtype.size, source.align >= 4, block, thread)
    else:
        _realign(job, block, thread)


def _load_around(start: Any, count: int, left: Any, live: Any) -> tuple[memory.Words, Any]:
    """Return the aligned words that hold `count` words from `start` on, and their skew.

    No word is read that has none of the `left` bytes of the line.
    """
    skew = Int32(start) & 3
    words = [
        memory.load(start - Int64(skew) + 4 * i, 4, live & (4 * i < left + skew), ".nc")[0]
        for i in range(count + 1)
    ]
    return words, skew


def _shifted(words: memory.Words, skew: Any) -> memory.Words:
    selector = 0x3210 + 0x1111 * skew
    return [Int32(cute.arch.prmt(*words[i : i + 2], selector)) for i in range(len(words) - 1)]


def _realign(job: _Job, block: Any, thread: Any) -> None:
    numbers = [block * _BLOCK_VECTORS + i * _THREADS + thread for i in range(_VECTORS)]
    loaded = []
    for number in numbers:
        line, vector = divmod(number, job.by_line)
        batch, row = divmod(line, job.by_batch)
        offset = Int64(vector) * 16
        start = job.source + Int64(batch) * job.stride + Int64(row) * job.pitch + offset
        left = Int32(cutlass.min(job.length - offset, Int64(16)))
        live = line < job.lines
        loaded.append((_load_around(start, 4, left, live & (left > 0)), live))
    for number, (around, live) in zip(numbers, loaded, strict=True):
        memory.store(job.target + Int64(number) * 16, _shifted(*around), 16, live)


def _transpose(job: _Job, size: int, has_whole_words: bool, block: Any, thread: Any) -> None:
    """A thread reads a word of each of some lines, and writes a vector for each of its elements.

    A warp is 8 words wide and 4 vectors deep, so that it reads and writes whole sectors.
    """
    rest, across = divmod(block, job.by_line)
    batch, down = divmod(rest, job.by_batch)
    vector = across * 8 + (thread >> 7) * 4 + (thread >> 3 & 3)
    first_line, extent = vector * (16 // size), Int32(job.length // size)
    source = job.source + Int64(batch) * job.stride + Int64(first_line) * job.pitch
    word = (thread >> 5 & 3) * 8 + (thread & 7)
    firsts = [down * _BLOCK_LINES + (word + 32 * i) * (4 // size) for i in range(size)]

    def read(first: Any, line: int) -> Any:
        start = source + job.pitch * line + Int64(first) * size
        live = (first < extent) & (first_line + line < job.batch_lines)
        if has_whole_words:
            return memory.load(start, 4, live, ".nc")[0]
        return _shifted(*_load_around(start, 1, cutlass.min(extent - first, 4), live))[0]

    strips = [[read(first, line) for line in range(16 // size)] for first in firsts]
    target = job.target + Int64(batch) * Int64(extent) * job.target_pitch + Int64(vector) * 16
    for first, strip in zip(firsts, strips, strict=True):
        for i, words in enumerate(memory.columns(strip, size)):
            address = target + Int64(first + i) * job.target_pitch
            memory.store(address, words, 16, first + i < extent)
