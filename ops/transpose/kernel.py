"""What a transpose kernel fixes at compile time, and what it is told at run time."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from ..arith import ceil_div, round_up
from ..hardware.banks import BANK_BYTES, SECTOR_BYTES
from ..hardware.swizzle import BANK_ROW_BYTES, SWIZZLE_ALIGN
from ..scalars import I32, I64

NAIVE = ("naive_read", "naive_write")
ELEMENTWISE = (*NAIVE, "smem", "padded", "swizzled", "two_tile")
LADDER = (*ELEMENTWISE, "vectorized", "tma")
PREFETCHING = ("prefetched", "banded")
MATRIX_VARIANTS = (*LADDER, "realigned", *PREFETCHING)
GENERAL = ("staged", "direct")  # These take any permutation.
CAST = "cast"
VARIANTS = (*MATRIX_VARIANTS, *GENERAL, CAST)
ALIGNED = ("vectorized", "tma", *PREFETCHING)  # These need row pitches of whole vectors.
VECTOR_BYTES = 16
LINE_BYTES = 128  # of the caches
LONG_RUN = 2 * LINE_BYTES  # Memory serves longer runs of bytes little better.
# Up to this m, the line that L2 fetches for the next column of tiles is still there when it comes.
NEXT_LINE_ROWS = 32768
# Two columns of realigned tiles share cache lines, which L2 keeps if a column is no larger (H100).
_KEPT_COLUMN_BYTES = 5 * 2**20
_MBARRIER_BYTES = 8
_LEAST_SHARED_BYTES = 99 * 1024  # Every target gives a block this much.


class Threads(NamedTuple):
    """A block's threads. `across` of them lie along a row in memory; 0 leaves that to the tile."""

    total: int
    across: int = 0

    def __str__(self) -> str:
        return f"{self.total // self.across}x{self.across}" if self.across else str(self.total)


class TransposeArguments(NamedTuple):
    """The source is m x n and the target n x m. Pitches and batch strides count elements."""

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
    """Each block transposes cta_m rows by cta_n columns. Types of one size share a kernel."""

    variant: str
    element_bytes: int
    cta_m: int
    cta_n: int
    threads: Threads

    argument_type = TransposeArguments

    @property
    def module(self) -> str:
        name = "prefetched" if self.variant in PREFETCHING else self.variant
        return f"{__package__}.kernels.{'elementwise' if self.by_element else name}"

    @property
    def name(self) -> str:
        return (
            f"tileprof_transpose_{self.variant}_b{8 * self.element_bytes}"
            f"_{self.cta_m}x{self.cta_n}_threads{self.threads}"
        )

    @property
    def tile(self) -> tuple[int, int]:
        return self.cta_m, self.cta_n

    def tile_counts(self, m: I32, n: I32) -> tuple[I32, I32]:
        """Count the tiles along m and along n. The sizes may be the DSL's run-time integers."""
        bands = ceil_div(n, self.band * self.cta_n)
        return ceil_div(m + max(0, self.halo_rows - 1), self.cta_m), bands * self.band

    @property
    def band(self) -> int:
        """So many blocks read side by side before the next go further down."""
        row_bytes = self.cta_n * self.element_bytes
        return max(1, LONG_RUN // row_bytes) if self.variant == "banded" else 1

    def goes_along_n(self, m: I32) -> Any:
        """Say whether neighbouring blocks read side by side. Otherwise they write side by side.

        Without a prefetch, writing side by side is 3% to 5% faster (H100 and H200).
        """
        if self.variant == "realigned":
            return m > _KEPT_COLUMN_BYTES // (self.cta_n * self.element_bytes)
        return self.variant == "prefetched"

    @property
    def by_element(self) -> bool:
        return self.variant in ELEMENTWISE

    @property
    def alignment(self) -> int:
        """Addresses, row pitches and batch strides must be multiples of this many bytes."""
        return VECTOR_BYTES if self.variant in ALIGNED else self.element_bytes

    @property
    def access_bytes(self) -> int:
        """A thread moves this much with each global load or store."""
        return self.element_bytes if self.by_element else VECTOR_BYTES

    @property
    def access_elements(self) -> int:
        return self.access_bytes // self.element_bytes

    @property
    def word_bytes(self) -> int:
        """A word is what a bank serves at once, or one element if that is more."""
        return max(BANK_BYTES, self.element_bytes)

    @property
    def halo_rows(self) -> int:
        """A realigned block loads these rows above its tile, so that its stores begin sectors.

        Beginning them at 16 bytes was 9% slower, and at 64 no faster (H200).
        """
        return SECTOR_BYTES // self.element_bytes if self.variant == "realigned" else 0

    @property
    def skew_bytes(self) -> int:
        """A realigned row keeps its global address in shared memory, modulo this many bytes.

        cp.async writes a cache line in one pass only if it falls on one row of the banks: keeping
        128 bytes was 2% to 12% faster than 16 (H100). Narrow and huge tiles cannot spare the room.
        """
        row_bytes = self.cta_n * self.element_bytes
        needed = (self.cta_m + self.halo_rows) * (row_bytes + BANK_ROW_BYTES)
        fits = row_bytes >= BANK_ROW_BYTES and needed <= _LEAST_SHARED_BYTES
        return BANK_ROW_BYTES if fits else VECTOR_BYTES

    @property
    def group_pitch(self) -> int:
        """In a realigned tile, the rows of neighbouring output vectors are so many elements apart.

        Rows that are not skewed over all the banks are spread by an odd number of vectors.
        """
        padding = 1 if self.skew_bytes == VECTOR_BYTES else 0
        return self.access_elements * (self.shared_pitch + padding)

    @property
    def shared_pitch(self) -> int:
        """The tile's rows lie this many elements apart in shared memory."""
        if self.variant == "padded":
            per_word = self.word_bytes // self.element_bytes
            odd_words = ceil_div(self.cta_n, per_word) | 1
            return odd_words * per_word
        if self.variant == "realigned":
            return self.cta_n + self.skew_bytes // self.element_bytes
        return self.cta_n

    @property
    def tile_bytes(self) -> int:
        """The input is loaded into a shared buffer of this size."""
        if self.variant == "realigned":
            groups = (self.cta_m + self.halo_rows) // self.access_elements
            return groups * self.group_pitch * self.element_bytes
        alignment = SWIZZLE_ALIGN if self.variant == "tma" else 8
        return round_up(self.cta_m * self.shared_pitch * self.element_bytes, alignment)

    @property
    def shared_bytes(self) -> int:
        if self.variant in NAIVE:
            return 0
        if self.variant == "tma":
            return 2 * self.tile_bytes + _MBARRIER_BYTES
        return 2 * self.tile_bytes if self.variant == "two_tile" else self.tile_bytes
