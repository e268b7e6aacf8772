"""What a transpose kernel fixes at compile time, and what it is told at run time."""

from dataclasses import dataclass
from typing import NamedTuple

from ..arith import log2
from ..scalars import I32, I64
from ..swizzle import BANK_ROW_BYTES, Swizzle


class TransposeArguments(NamedTuple):
    """Pitches and batch strides count elements."""

    m: I32
    n: I32
    batch: I32
    source: I64
    source_pitch: I64
    source_stride: I64
    target: I64
    target_pitch: I64
    target_stride: I64


@dataclass(frozen=True)
class TransposeKernel:
    size: int  # of an element; types of one size share a kernel
    tile: tuple[int, int]
    threads: int
    load_bytes: int
    store_bytes: int

    argument_type = TransposeArguments
    module = f"{__package__}.kernels.swizzled"

    @property
    def name(self) -> str:
        return (
            f"tileprof_transpose_b{8 * self.size}_{self.tile[0]}x{self.tile[1]}"
            f"_threads{self.threads}_load{self.load_bytes}_store{self.store_bytes}"
        )

    @property
    def shared_bytes(self) -> int:
        return self.tile[0] * self.tile[1] * self.size

    @property
    def word_bytes(self) -> int:
        """A thread reads this much of each of the rows that make up one of its stores."""
        return max(4, self.size)

    @property
    def chunk_bytes(self) -> int:
        """What the swizzle keeps together: one load, and at least one word."""
        return max(self.load_bytes, self.word_bytes)

    @property
    def swizzle(self) -> Swizzle:
        """Threads that store neighbouring vectors read one column, so their rows change banks."""
        base = log2(self.chunk_bytes // self.size)
        shift = log2(self.tile[1] * self.store_bytes // self.size) - base
        return Swizzle(min(log2(BANK_ROW_BYTES // self.chunk_bytes), shift), base, shift)
