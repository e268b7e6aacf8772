"""From packed weights to MMA fragments, in registers. `weights/layout.py` says how."""

from functools import reduce
from operator import or_
from typing import Any, NamedTuple

import numpy as np
from cutlass import Float32, Int32, Int64

from ....dtypes import F16
from ....kernels import memory
from ....kernels.tiles import Fixed
from ...arguments import GemmArguments
from ...weights.layout import (
    CHUNK,
    FACTOR_BYTES,
    LINE_BYTES,
    PIECE_BYTES,
    STEP,
    WeightFormat,
)

STEPS = CHUNK // STEP


class Packed(NamedTuple):
    """Packed weights in global memory. `stride` leads to the next matrix."""

    codes: Any
    factors: Any
    scales: Any
    stride: Any
    slabs: Any
    slab_codes: Any
    slab_scales: Any

    @classmethod
    def of(cls, form: WeightFormat, args: GemmArguments) -> "Packed":
        address, _, stride = args.tensor("a")
        at = form.regions(Int64(args.shape.m), Int64(args.shape.k))
        sizes = (Int32(at.slabs), Int64(at.slab_codes), Int64(at.slab_scales))
        return cls(address, address + at.factors, address + at.scales, stride, *sizes)

    def load_factors(self, batch: Any, slab: Any, pair: Any) -> list[Any]:
        """Return those of the slab's numbered pair of rows."""
        address = self.factors + Int64(batch) * self.stride + Int64(slab * FACTOR_BYTES + pair * 8)
        return [word.bitcast(Float32) for word in memory.load(address, 8, cache=".nc")]


class StageView(NamedTuple):
    """Where a thread finds the codes and scales of 16 rows in shared memory."""

    codes: Any
    scales: Any
    piece_bytes: int = PIECE_BYTES
    line_bytes: int = LINE_BYTES


def _word(bits: int) -> Any:
    return Int32((bits + 2**31) % 2**32 - 2**31)


def _turned(word: Any, turn: int) -> Any:
    if turn <= 0:
        return word << -turn if turn else word
    code = f"shf.r.wrap.b32 {{$w0}}, {{$r0}}, {{$r0}}, {turn};"
    return memory.emit(code, [Int32], [word], has_side_effects=False)[0]


class Decoder(Fixed):
    def __init__(self, form: WeightFormat) -> None:
        self.form, self.code_words = form, STEPS * form.codes.bits // 4

    def read(self, view: StageView, chunk: int) -> memory.Words:
        """Return a chunk's codes, and then its words of scales and of zero points."""
        form, pieces = self.form, self.code_words // 4
        at = (view.codes + (chunk * pieces + i) * view.piece_bytes for i in range(pieces))
        words = [word for address in at for word in memory.load(address, 16)]
        if not form.granule:
            return words
        each = 1 + form.has_zero_points
        first, count = chunk * CHUNK // form.line_k * each, max(1, CHUNK // form.line_k) * each
        at = (view.scales + (first + i) * view.line_bytes for i in range(count))
        return words + [memory.load(address, 4)[0] for address in at]

    def fragment(self, words: memory.Words, step: int) -> memory.Words:
        """Return the four registers of the chunk's numbered step."""
        form, count = self.form, self.code_words // STEPS
        raw = [
            reduce(or_, (_turned(word, turn) & _word(mask) for turn, mask in each.terms.items()))
            for word in words[step * count :][:count]
            for each in form.registers
        ]
        scales, zero_points = self._scales(words[self.code_words :], step * STEP)
        added = nothing = self._constant(-0.0, -0.0)
        if zero_points is not None:  # Their product with a scale would be rounded.
            one = self._constant(1, 1)
            raw = [self._fma(x, one, zero_points, i % 2) for i, x in enumerate(raw)]
        elif form.offset:
            offsets = self._constant(*(-form.offset * form.unit(half) for half in (0, 1)))
            added = self._fma(scales, offsets, nothing)
        return [self._fma(x, scales, added, i % 2) for i, x in enumerate(raw)]

    def _scales(self, words: memory.Words, k: int) -> tuple[Any, Any]:
        """Return the scales of a thread's two rows at `k`, and any zero points, negated."""
        form = self.form
        if not form.granule:
            return self._constant(form.top_scale, form.top_scale), None
        line, within = divmod(k, form.line_k)
        if form.has_zero_points:
            return words[2 * line], words[2 * line + 1]
        stored, fixed = form.scale_bits
        word = _turned(words[line], 8 * (within // form.granule))
        return word & _word(stored) | _word(fixed), None

    def _constant(self, *pair: float) -> Any:
        if self.form.wide == F16:
            return _word(int(np.array(pair, "f2").view("u4")[0]))
        low, high = np.array(pair, "f4").view("u4") >> 16
        return _word(int(low | high << 16))

    def _fma(self, x: Any, factors: Any, terms: Any, half: int | None = None) -> Any:
        """With `half`, that half of the factors and of the terms serves both halves of x."""
        spread = (
            "" if half is None else "{ .reg .b16 h<2>; mov.b32 {h0, h1}, R; mov.b32 R, {H, H}; }"
        )
        code = "{ .reg .b32 b, c; mov.b32 b, {$r1}; mov.b32 c, {$r2}; "
        code += " ".join(spread.replace("R", name).replace("H", f"h{half}") for name in "bc")
        code += f" fma.rn.{self.form.wide.name}x2 {{$w0}}, {{$r0}}, b, c; }}"
        return memory.emit(code, [Int32], [x, factors, terms], has_side_effects=False)[0]
