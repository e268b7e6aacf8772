"""A GEMM's tensors: how a problem stores them, and what a kernel may assume of them."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from ..dtypes import FOUR_BITS, S4, U4, DType
from ..errors import BadValue
from ..flags.values import dtype, integers, lookup

VOID = "void"
OFFSETS = "offsets"  # The operand that holds the row at which each group ends.
TMA_ALIGN = 16  # TMA needs addresses and pitches that are multiples of this many bytes.
_TYPES = ("f16", "bf16", "tf32", "f32", "f64", "fe4m3", "fe5m2", "s8", "s32")
_WEIGHT_TYPES = {**{x.name: x for x in FOUR_BITS}, "int4": S4, "i4": S4, "uint4": U4}
_LAYOUTS = {"row": "row", "t": "row", "column": "column", "col": "column", "n": "column"}
_OPEN = ("*", "unknown", "")
read_pitch = integers(open_at=0)  # In BLAS libraries' benchmarks, 0 means a packed matrix.


class Matrix(NamedTuple):
    dtype: DType
    layout: str  # "row" or "column"

    def __str__(self) -> str:
        return f"{self.dtype.name}:{self.layout}"


class MatrixFlag(NamedTuple):
    """`type[:layout]` as it was given. None stands for an open part."""

    dtype: DType | None = None
    layout: str | None = None
    void: bool = False

    def __str__(self) -> str:
        name = VOID if self.void else self.dtype.name if self.dtype else "*"
        return f"{name}:{self.layout}" if self.layout else name


class PitchedFlag(NamedTuple):
    """`type:layout:pitch`, which stands for two flags."""

    matrix: MatrixFlag
    pitch: int

    def __str__(self) -> str:
        return f"{self.matrix._replace(layout=self.matrix.layout or '*')}:{self.pitch}"


def read_matrix(item: str) -> Sequence[MatrixFlag | PitchedFlag]:
    name, layout, pitch, *more = (part.strip() for part in f"{item.lower()}::".split(":"))
    if any(more):
        raise BadValue("give one pitch, as in f16:row:2048; a batch's matrices follow each other")
    if re.fullmatch(r"[nt]k\d+", layout):
        raise BadValue("tileprof has no interleaved layouts; choose from row, column")
    if not item:
        raise BadValue("give a type and a layout, such as f16:row")
    if name.startswith("mxfp8"):
        raise BadValue("MXFP8 is --A=e4m3 or --A=e5m2, with --scales=micro")
    void, shown = name == VOID, (*_TYPES, *(x.name for x in FOUR_BITS))
    matrix = MatrixFlag(
        None if void or name in _OPEN else _WEIGHT_TYPES.get(name) or dtype(name, shown),
        None if layout in _OPEN else lookup(layout, _LAYOUTS, "layout", ("row", "column")),
        void,
    )
    return [PitchedFlag(matrix, x) if x else matrix for x in read_pitch(pitch or "0")]


class OperandRole(StrEnum):
    INPUT = "input"  # It is multiplied.
    MAINLOOP = "mainloop"  # It is needed while the sums are formed.
    PACKED = "packed"  # It is packed with B, before any launch.
    EPILOGUE = "epilogue"  # It has a value for each finished sum.
    OUTPUT = "output"


class Content(StrEnum):
    """What a tensor's elements mean, and so what data suits it."""

    VALUES = "values"
    CODES = "codes"  # Of narrow weights.
    SCALES = "scales"
    ZERO_POINTS = "zero points"
    GROUP_ENDS = "group ends"


class Extent(NamedTuple):
    """One side of a tensor: it has an element for every `block` positions of a problem's size."""

    size: str  # "m", "n", "k" or "groups"
    block: int = 1


M, N, K = map(Extent, "mnk")


class Lines(NamedTuple):
    """How one matrix lies in memory, in elements."""

    number: int
    length: int
    pitch: int

    @property
    def stride(self) -> int:
        """To the next matrix of a batch."""
        return self.number * self.pitch


class Storage(NamedTuple):
    """A tensor of a problem. Its lines are its rows or its columns, whichever are contiguous."""

    dtype: DType
    layout: str
    role: OperandRole
    extents: tuple[Extent | None, Extent | None]  # It is repeated along a side that has none.
    content: Content = Content.VALUES
    batched: bool = True  # Otherwise one serves the whole batch, or all groups.
    per_group: bool = False  # Whether each group of a grouped problem has its own.
    pitch: int | None = None  # The elements from one line to the next, if that leaves a gap.

    @property
    def inner(self) -> int:
        """The side that is contiguous in memory."""
        return int(self.layout == "row")

    @property
    def is_matrix(self) -> bool:
        return None not in self.extents

    def as_operand(self, length: int) -> Operand:
        """Return it as a kernel sees it, if its lines are multiples of `length` elements long."""
        of_length, of_pitch = (
            math.gcd(8 * TMA_ALIGN, x * self.dtype.bits) // 8 for x in (length, self.pitch or 0)
        )
        align = min(of_length, of_pitch)
        rows, columns = (x.block if x else 0 for x in self.extents)
        pitch_align = of_pitch if self.pitch and align < TMA_ALIGN else 0
        described = (self.role, self.content, (rows, columns), self.per_group)
        return Operand(self.dtype, self.inner, align, *described, pitch_align)


class Operand(NamedTuple):
    """A tensor as a kernel sees it: A as (M, K), B as (N, K), and the epilogue's as (M, N)."""

    dtype: DType
    inner: int  # The mode that is contiguous in memory.
    align: int  # The bytes that divide every line's address and length, up to 16.
    role: OperandRole
    content: Content
    blocks: tuple[int, int]  # The positions that an element stands for, or 0 where it is repeated.
    per_group: bool
    # Where `align` is under 16 and lines have gaps between them: the bytes that divide the pitch.
    pitch_align: int = 0

    @property
    def transposed(self) -> Operand:
        return self._replace(inner=1 - self.inner, blocks=self.blocks[::-1])

    @property
    def varies(self) -> tuple[bool, bool]:
        """Along each mode."""
        return self.blocks[0] > 0, self.blocks[1] > 0

    @property
    def is_matrix(self) -> bool:
        return 0 not in self.blocks

    @property
    def suits_tma(self) -> bool:
        return self.align == TMA_ALIGN

    @property
    def aligned_or_not(self) -> Operand:
        """The same, for a kernel in which one path serves every alignment under 16 bytes."""
        return self if self.suits_tma else self._replace(align=self.dtype.size)
