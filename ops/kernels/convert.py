"""Between stored types, packed in words, and the f32, f64 or s32 values that are computed with."""

from collections.abc import Sequence
from typing import Any

import cutlass
from cutlass import Float32, Float64, Int32, Int64

from ..dtypes import BF16, E4M3, E5M2, F16, F32, F64, FP8, S8, S32, TF32, DType
from .memory import Words, emit, join

NUMERIC = {
    F16: cutlass.Float16,
    BF16: cutlass.BFloat16,
    TF32: cutlass.TFloat32,
    F32: Float32,
    F64: Float64,
    E4M3: cutlass.Float8E4M3FN,
    E5M2: cutlass.Float8E5M2,
    S8: cutlass.Int8,
    S32: Int32,
}


def ptx_name(dtype: DType) -> str:
    return dtype.name.replace("fe", "e")


def _pure(code: str, outputs: Sequence[Any], *inputs: Any) -> Words:
    return emit(code, outputs, inputs, has_side_effects=False)


def wide(words: Words) -> list[Any]:
    """Pairs of words as 64-bit integers."""
    pairs = zip(words[::2], words[1::2], strict=True)
    return [_pure("mov.b64 {$w0}, {{$r0}, {$r1}};", [Int64], *pair)[0] for pair in pairs]


def unpack(words: Words, dtype: DType, count: int) -> list[Any]:
    """The first `count` elements, exactly, as Float32, Float64 or Int32."""
    if dtype == F64:
        return [bits.bitcast(Float64) for bits in wide(words)]
    return [value for word in words for value in _unpack_word(word, dtype)][:count]


def _unpack_word(word: Any, dtype: DType) -> list[Any]:
    if dtype == S32:
        return [word]
    if dtype == S8:
        return [(word << shift) >> 24 for shift in (24, 16, 8, 0)]
    if dtype == BF16:
        return [(word << 16).bitcast(Float32), (word & -0x10000).bitcast(Float32)]
    halves = "{ .reg .b16 a, b; mov.b32 {a, b}, {$r0}; CVT {$w0}, a; CVT {$w1}, b; }"
    if dtype == F16:
        return _pure(halves.replace("CVT", "cvt.f32.f16"), [Float32] * 2, word)
    if dtype in FP8:
        pairs = _pure(halves.replace("CVT", f"cvt.rn.f16x2.{ptx_name(dtype)}x2"), [Int32] * 2, word)
        return [value for pair in pairs for value in _unpack_word(pair, F16)]
    return [word.bitcast(Float32)]


def pack(values: Sequence[Any], dtype: DType) -> Words:
    """Round to nearest even. Integers and fp8 saturate."""
    if dtype == F64:
        code = "mov.b64 {{$w0}, {$w1}}, {$r0};"
        return [word for value in values for word in _pure(code, [Int32] * 2, value)]
    if dtype == S32 and isinstance(values[0], Float32):
        return [_pure("cvt.rni.s32.f32 {$w0}, {$r0};", [Int32], value)[0] for value in values]
    if dtype.size == 4:
        return [NUMERIC[dtype](value).bitcast(Int32) for value in values]
    if dtype == S8:
        code = "cvt.rni.sat.s8.f32 {$w0}, {$r0};"
        return join([_pure(code, [Int32], value)[0] & 0xFF for value in values], 1)
    pairs = [(values[i], values[min(i + 1, len(values) - 1)]) for i in range(0, len(values), 2)]
    if dtype in FP8:
        convert = f"cvt.rn.satfinite.{ptx_name(dtype)}x2.f32 h, {{$r1}}, {{$r0}};"
        code = f"{{ .reg .b16 h; {convert} cvt.u32.u16 {{$w0}}, h; }}"
        return join([_pure(code, [Int32], *pair)[0] for pair in pairs], 2)
    code = f"cvt.rn.{dtype.name}x2.f32 {{$w0}}, {{$r1}}, {{$r0}};"
    return [_pure(code, [Int32], *pair)[0] for pair in pairs]
