"""What a cast-transpose kernel fixes at compile time, and what it is told at run time."""

from dataclasses import dataclass
from typing import NamedTuple

from ...arith import ceil_div
from ...dtypes import DType
from ...scalars import I32, I64
from ..kernel import CAST, VECTOR_BYTES, Threads

LEAST_AMAX = 1e-12  # A block of zeros, or nearly so, gets the scale of this magnitude.
COUNTER_BYTES = 8  # the largest magnitude so far, and the blocks that have added theirs


class CastArguments(NamedTuple):
    """The source's pitch and batch stride count elements. The outputs are packed."""

    m: I32
    n: I32
    batch: I32
    x: I64
    pitch: I64
    stride: I64
    out: I64
    out_t: I64
    scale: I64 = 0  # It is read with a tensor scale, and written with block scales.
    scale_t: I64 = 0
    amax: I64 = 0
    counters: I64 = 0


@dataclass(frozen=True)
class CastKernel:
    """Each block casts cta_m rows by cta_n columns, and writes them both ways."""

    dtype: DType
    out_dtype: DType
    scales: str
    cta_m: int
    cta_n: int
    threads: Threads
    load_bytes: int
    store_bytes: tuple[int, int]  # of the transposed output, and of the plain one

    variant = CAST
    band = 1
    argument_type = CastArguments
    module = f"{__package__.rpartition('.')[0]}.kernels.cast"

    @property
    def name(self) -> str:
        return (
            f"tileprof_transpose_cast_{self.dtype}_{self.out_dtype}_{self.scales}"
            f"_{self.cta_m}x{self.cta_n}_threads{self.threads}"
        )

    @property
    def tile(self) -> tuple[int, int]:
        return self.cta_m, self.cta_n

    def goes_along_n(self, m: I32) -> bool:
        return True

    def tile_counts(self, m: I32, n: I32) -> tuple[I32, I32]:
        return ceil_div(m, self.cta_m), ceil_div(n, self.cta_n)

    @property
    def tile_bytes(self) -> int:
        return self.cta_m * self.cta_n * self.dtype.size

    @property
    def shared_bytes(self) -> int:
        """With a tensor scale, the block's largest magnitude follows the tile."""
        return self.tile_bytes + VECTOR_BYTES * (self.scales == "tensor")
