"""Where each bit of packed weights lies. The packer and the kernels both follow this.

A matrix is cut into slabs of 64 columns of B. It holds, in this order:

* **Codes**, slab by slab, in pieces of 2,048 bytes. A piece has 16 bytes for each of 128 threads:
  its MMA fragments for 64 values of k, or for 32 if a code has 8 bits.
* **Factors**: an f32 for each column, which multiplies its finished sums.
* **Scales**, slab by slab, in lines of 128 bytes. A line has a word for each pair of columns that a
  thread holds. With zero points, a line of those follows each.
* Zeros, so that a k-tile which ends past the last slab's still reads its own memory.

A code's bits lie so that a rotation and a mask put them at the low end of a 16-bit float. That
float is the code's value times a tiny `unit`, exactly, since subnormal numbers are evenly spaced.
One fused multiply-add then scales it, and takes an integer's offset away, with one rounding.
The scale must be huge for that. So each column's are stored times a power of two which brings the
largest to the top of the type's range, and the column's factor undoes it.
"""

import math
from typing import Any, NamedTuple

from ...arith import ceil_div, round_up
from ...dtypes import BF16, E4M3, F16, MXFP4, NVFP4, DType

SLAB = 64  # Columns of B.
STEP = 16  # Of k, in one instruction.
CHUNK = 64  # Of k. A k-tile, and a warp's share of one, are whole chunks.
LONGEST_K_TILE = 512
LARGEST_GRANULE = 128  # A larger group's scale is stored again for so many values of k.
PIECE_BYTES, LINE_BYTES, FACTOR_BYTES = 2048, 128, 4 * SLAB


class Register(NamedTuple):
    """How a word gives two 16-bit floats. Bit i of each one's code has `places[i]` in its half.

    It is there once the word is rotated to the right by `turns[i]`. A turn below 0 is a shift left.
    """

    places: tuple[int, ...]
    turns: tuple[int, ...]

    @property
    def terms(self) -> dict[int, int]:
        """The mask for each turn."""
        masks = dict.fromkeys(self.turns, 0)
        for place, turn in zip(self.places, self.turns, strict=True):
            masks[turn] |= 0x10001 << place
        return masks


# The turns that need fewest instructions, by exhaustive search: 9, 10, 5 and 5 for a word.
_FLOAT_TURNS = {
    (4, BF16): ((0, 0, 0, 0), (-6, -6, -6, -6), (4, 4, 4, 4), (-2, 6, 6, 6)),
    (4, F16): ((0, 0, 0, 0), (-3, -3, -3, -3), (4, 6, 6, 6), (-7, 4, -7, 4)),
    (8, BF16): ((0,) * 8, (-4, -4, -4, 4, 4, 4, 4, 4)),
    (8, F16): ((0,) * 8, (-6, -6, -6, -6, -6, -6, 1, 1)),
}


class Regions(NamedTuple):
    """Of one packed matrix, in bytes."""

    slabs: Any
    slab_codes: Any
    slab_scales: Any
    factors: Any  # Where they begin,
    scales: Any  # and these.


class WeightFormat(NamedTuple):
    """All that a kernel's code depends on in narrow weights."""

    codes: DType
    wide: DType  # What they are decoded to.
    granule: int  # The values of k that share a stored scale, or 0 if none is stored.
    has_zero_points: bool

    @property
    def registers(self) -> list[Register]:
        """Those of one word, in the order of an MMA's. Every second has the lower rows."""
        bits, fraction = self.codes.bits, self.wide.digits - 1
        if self.codes.is_integer:  # Up to the exponent's lowest bit, a float counts evenly.
            firsts = range(fraction - 7, fraction + 1, bits)
            places = [tuple(range(first, first + bits)) for first in firsts]
            return [Register(each, (turn,) * bits) for turn in (0, 8) for each in places]
        first = fraction - (self.codes.digits - 1)
        own = (*range(first, first + bits - 1), 15)
        return [Register(own, turns) for turns in _FLOAT_TURNS[bits, self.wide]]

    def unit(self, half: int) -> float:
        """Return the float that a code of 1 gives, in a fragment's upper rows (0) or lower."""
        lowest = self.wide.tiniest * 2 ** self.registers[half].places[0]
        return lowest / (self.codes.tiniest or 1)

    @property
    def offset(self) -> int:
        """It is added to a signed integer, so that no stored code is negative."""
        return -int(self.codes.lowest) if self.codes.is_integer else 0

    @property
    def top_scale(self) -> float:
        """A column's largest stored scale is at least this, and under twice as much."""
        return min(2.0 ** (math.frexp(self.wide.largest)[1] - 1), 1 / self.unit(1))

    @property
    def scale_bits(self) -> tuple[int, int]:
        """The bits of a pair of scales that are stored, and those that are always set."""
        if self.codes not in (MXFP4, NVFP4):
            return 0xFFFFFFFF, 0
        if (self.codes, self.wide) == (NVFP4, BF16):  # Five bits of exponent span all of e4m3.
            return 0xFF00FF << (BF16.digits - E4M3.digits), 0x70007000
        return 0xFF00FF << 7, 0

    @property
    def line_k(self) -> int:
        """The values of k that a line serves. A word holds two pairs of 8-bit scales."""
        return self.granule * 32 // self.scale_bits[0].bit_count()

    @property
    def line_bytes(self) -> int:
        """With the zero points."""
        return LINE_BYTES * (1 + self.has_zero_points)

    def code_bytes(self, k: Any) -> Any:
        """Return those of one slab, for so many values of k."""
        return k * (SLAB * self.codes.bits // 8)

    def scale_bytes(self, k: Any) -> Any:
        return ceil_div(k, self.line_k) * self.line_bytes if self.granule else 0

    @property
    def bytes_each(self) -> float:
        """Of a weight, with its share of the scales."""
        k = LARGEST_GRANULE
        return (self.code_bytes(k) + self.scale_bytes(k)) / (SLAB * k)

    def regions(self, n: Any, k: Any) -> Regions:
        """The sizes may be a kernel's run-time integers."""
        slabs, k = ceil_div(n, SLAB), round_up(k, LARGEST_GRANULE)
        factors = slabs * self.code_bytes(k)
        sizes = (self.code_bytes(k), self.scale_bytes(k))
        return Regions(slabs, *sizes, factors, factors + slabs * FACTOR_BYTES)

    def bytes(self, n: int, k: int) -> int:
        """Return the size of one packed matrix."""
        at = self.regions(n, k)
        end = at.scales + at.slabs * at.slab_scales + self.scale_bytes(LONGEST_K_TILE)
        return max(end, at.factors + self.code_bytes(LONGEST_K_TILE))
