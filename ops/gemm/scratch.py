"""The shapes of what GEMM kernels keep in scratch memory."""

from typing import Any

from ..arith import ceil_div, round_up
from .kernel import TMA_ALIGN, GemmKernel, Operand

LINE_BYTES = 128
SLOT_BLOCK = (4, 8)  # lines of D by elements along them: 128 bytes of f32


def repacks(kernel: GemmKernel, operand: Operand) -> bool:
    """TMA needs 16-byte row pitches, so another operand is first copied to rows that have them."""
    return kernel.is_wgmma and operand.align < TMA_ALIGN


def packed_pitch(extent: Any, size: int) -> Any:
    """In elements: whole cache lines, for ints and run-time integers alike."""
    return ceil_div(extent, LINE_BYTES // size) * (LINE_BYTES // size)


def slot_shape(kernel: GemmKernel) -> tuple[int, int]:
    """A tile of partial sums, as lines of D by elements along them, padded to whole blocks."""
    inner = kernel.operands.d.inner
    lines, length = kernel.tile[1 - inner], kernel.tile[inner]
    return round_up(lines, SLOT_BLOCK[0]), round_up(length, SLOT_BLOCK[1])


def slot_bytes(kernel: GemmKernel) -> int:
    lines, length = slot_shape(kernel)
    return lines * length * kernel.operands.partial_type.size
