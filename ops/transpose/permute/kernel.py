"""What the two general kernels fix at compile time, and what they are told at run time."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

from ...arith import ceil_div, round_up
from ...hardware.swizzle import BANK_ROW_BYTES
from ...scalars import I32, I64
from ..axes import MAX_RANK
from ..kernel import Threads

MAX_DEPTH = MAX_RANK + 1  # The order of a tile's stores may split one axis in two.
MAX_STAGED_BYTES = 2**16  # A `Level` divides exactly only up to here.
_KERNELS = f"{__package__.rpartition('.')[0]}.kernels"


class Span(NamedTuple):
    """An axis of the direct variant. Its stride counts bytes."""

    extent: I32
    source: I64


class DirectArguments(NamedTuple):
    source: I64
    target: I64
    elements: I32  # widened ones
    axes: Annotated[tuple[Span, ...], MAX_RANK]


class Cut(NamedTuple):
    """An axis of the staged variant, as its tiles cut it. The strides count bytes."""

    tiles: I32
    extent: I32  # of a tile
    last: I32  # The last tile begins here.
    source: I64
    target: I64


class Level(NamedTuple):
    """A term of a `Place`: a number's quotient by some period, times each of three steps."""

    reciprocal: I64  # 2^32 over the period, rounded up. The first level's period is one.
    memory: I64
    shared: I32
    position: I32


class Walk(NamedTuple):
    """It leads from each number below `extent` to a place in the tile."""

    extent: I32
    levels: Annotated[tuple[Level, ...], MAX_DEPTH]


class StagedArguments(NamedTuple):
    source: I64
    target: I64
    reach: I64  # of the source, in bytes
    cuts: Annotated[tuple[Cut, ...], MAX_RANK]
    loads: Walk  # over the vectors that cover the source's lines
    stores: Walk  # over the vectors of the target's lines
    line: Walk  # over the elements of one of those lines
    swizzle: I32  # the shift of a CuTe swizzle of 16-byte vectors


@dataclass(frozen=True)
class _PermuteKernel:
    element_bytes: int
    cta_m: int
    cta_n: int
    threads: Threads
    unit_bytes: int  # of a widened element
    rank: int

    variant = ""

    @property
    def module(self) -> str:
        return f"{_KERNELS}.{self.variant}"

    @property
    def tile_bytes(self) -> int:
        return self.cta_m * self.cta_n * self.element_bytes

    @property
    def name(self) -> str:
        return (
            f"tileprof_transpose_{self.variant}_b{8 * self.element_bytes}"
            f"_{self.cta_m}x{self.cta_n}_threads{self.threads}"
        )


@dataclass(frozen=True)
class DirectKernel(_PermuteKernel):
    """Each block fills cta_m x cta_n neighbouring elements of the target."""

    variant = "direct"
    argument_type = DirectArguments
    shared_bytes = 0

    @property
    def tile_units(self) -> int:
        return ceil_div(self.tile_bytes, self.unit_bytes)


def staged_room(tile_bytes: int) -> int:
    """Return the shared memory for a tile, whose lines may need room around them."""
    return round_up(tile_bytes + tile_bytes // 8, BANK_ROW_BYTES)


def staged_shared_bytes(tile_bytes: int) -> int:
    """A tile begins as far into a row of the banks as into a cache line."""
    return staged_room(tile_bytes) + BANK_ROW_BYTES


@dataclass(frozen=True)
class StagedKernel(_PermuteKernel):
    """Each block moves a box of up to cta_m x cta_n elements through shared memory."""

    depth: int  # the levels of the loads' and the stores' walks
    line_depth: int
    store_bytes: int
    is_ragged: bool  # The target's lines may begin and end within a sector.
    fetched_bytes: int  # L2 fetches so many for each vector.
    is_swizzled: bool

    variant = "staged"
    argument_type = StagedArguments

    @property
    def vector(self) -> int:
        """The widened elements in one store."""
        return self.store_bytes // self.unit_bytes

    @property
    def shared_bytes(self) -> int:
        return staged_shared_bytes(self.tile_bytes)
