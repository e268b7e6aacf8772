"""The direct permute: threads go through the target in order, and each finds its own source.

It needs no shared memory, and is coalesced on both sides where a long innermost axis stays.
"""

from typing import Any

import cutlass
from cutlass import Int64, cute

from ...arith import ceil_div
from ...kernels import memory, record
from ...kernels.tiles import Partition
from ..permute.kernel import DirectArguments, DirectKernel
from ..permute.places import source_offset
from .integers import INTEGERS

_LOADS_IN_FLIGHT = 16


@cute.jit
def launch(kernel: cutlass.Constexpr, args: DirectArguments, stream: Any) -> None:
    record.launch(
        _permute,
        (kernel, _with_divisors(kernel, args)),
        kernel.name,
        blocks=ceil_div(args.elements, kernel.tile_units),
        threads=kernel.threads.total,
        stream=stream,
    )


def _with_divisors(kernel: DirectKernel, args: DirectArguments) -> DirectArguments:
    divisor = cute.fast_divmod_create_divisor_v2
    axes = (axis._replace(extent=divisor(axis.extent)) for axis in args.axes[: kernel.rank])
    return args._replace(axes=tuple(axes))


@cute.kernel
def _permute(kernel: cutlass.Constexpr, args: DirectArguments) -> None:
    _move(kernel, args)


def _move(kernel: DirectKernel, args: DirectArguments) -> None:
    size, units, threads = kernel.unit_bytes, kernel.tile_units, kernel.threads.total
    accesses = Partition.numbered((1, units), 1, 1, threads)
    accesses.note("load", "ld.global", size, operand="In")
    accesses.note("store", "st.global", size, operand="Out")
    start = cute.arch.block_idx()[0] * units
    first = start + cute.arch.thread_idx()[0]
    end = start + cutlass.min(args.elements - start, units)
    target, steps = args.target + Int64(first) * size, range(0, units, threads)
    for some in (steps[i : i + _LOADS_IN_FLIGHT] for i in range(0, len(steps), _LOADS_IN_FLIGHT)):
        loaded = [
            memory.load(
                args.source + source_offset(INTEGERS, args.axes, number), size, number < end
            )
            for number in (first + step for step in some)
        ]
        for step, words in zip(some, loaded, strict=True):
            memory.store(target + step * size, words, size, first + step < end)
