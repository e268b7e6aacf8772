"""Element types, under cutlass_profiler's names."""

import re
from dataclasses import dataclass
from functools import cached_property


@dataclass(frozen=True, eq=False)
class DType:
    """There is one object for each type, in every process."""

    name: str
    bits: int
    torch_name: str
    digits: int  # every whole number up to 2**digits in size is exact (below that, for integers)
    largest: float
    tiniest: float = 0.0  # the smallest subnormal; 0 for an integer type

    @cached_property
    def size(self) -> int:
        """In bytes. Only a type of whole bytes has one; `bytes_of` serves every type."""
        assert self.bits % 8 == 0, f"{self.name} has no size in bytes"
        return self.bits // 8

    def bytes_of(self, elements: int) -> int:
        return (elements * self.bits + 7) // 8

    @property
    def is_integer(self) -> bool:
        return self.tiniest == 0

    @property
    def lowest(self) -> float:
        if self.name.startswith("u"):
            return 0
        return -self.largest - self.is_integer

    def __reduce__(self) -> tuple[object, ...]:
        return _named, (self.name,)

    def __repr__(self) -> str:
        return self.name


F16 = DType("f16", 16, "float16", 11, 65504.0, 2.0**-24)
BF16 = DType("bf16", 16, "bfloat16", 8, (2 - 2.0**-7) * 2.0**127, 2.0**-133)
TF32 = DType("tf32", 32, "float32", 11, (2 - 2.0**-10) * 2.0**127, 2.0**-136)
F32 = DType("f32", 32, "float32", 24, (2 - 2.0**-23) * 2.0**127, 2.0**-149)
F64 = DType("f64", 64, "float64", 53, (2 - 2.0**-52) * 2.0**1023, 2.0**-1074)
E4M3 = DType("fe4m3", 8, "float8_e4m3fn", 4, 448.0, 2.0**-9)
E5M2 = DType("fe5m2", 8, "float8_e5m2", 3, 57344.0, 2.0**-16)
FP8 = (E4M3, E5M2)

_INTEGERS = [
    DType(f"{letter}{bits}", bits, f"{prefix}{bits}", bits - sign, 2 ** (bits - sign) - 1)
    for bits in (8, 16, 32, 64)
    for letter, prefix, sign in (("s", "int", 1), ("u", "uint", 0))
]
DTYPES = {dtype.name: dtype for dtype in (F16, BF16, TF32, F32, F64, *FP8, *_INTEGERS)}
S8, S32 = DTYPES["s8"], DTYPES["s32"]

# Only weights have these. torch holds two in a byte. The last two are e2m1, with unlike scales.
S4, U4 = DType("s4", 4, "uint8", 3, 7), DType("u4", 4, "uint8", 4, 15)
MXFP4, NVFP4 = (DType(name, 4, "uint8", 2, 6.0, 0.5) for name in ("mxfp4", "nvfp4"))
FOUR_BITS = (S4, U4, MXFP4, NVFP4)


# What PyTorch, CUDA, BLAS libraries, CUTLASS and the DSL call them.
_SPELLINGS = {
    **{dtype.torch_name: dtype for dtype in DTYPES.values() if dtype != TF32},
    **{f"i{dtype.name[1:]}": dtype for dtype in _INTEGERS if dtype.name.startswith("s")},
    **{
        dtype.name[1:] + dtype.name[0].replace("s", "i"): dtype
        for dtype in (F16, F32, F64, *_INTEGERS)
    },
    **dict.fromkeys(("fp16", "half"), F16),
    **dict.fromkeys(("16bf", "bfp16"), BF16),
    **dict.fromkeys(("tfloat32", "xf32"), TF32),
    **dict.fromkeys(("fp32", "float"), F32),
    **dict.fromkeys(("fp64", "double"), F64),
    **dict.fromkeys(("fp8", "f8_r"), E4M3),
    "bf8_r": E5M2,
    "short": DTYPES["s16"],
    "int": S32,
    "long": DTYPES["s64"],
    **DTYPES,
}
_PREFIX = re.compile(r"(\w+(\.|::))+|(cuda|hip)_r_")
_FP8 = re.compile(r"(?:f|fp8|f8|8f|float8?)?_?(e4m3|e5m2)(?:fn)?")


def dtype_named(name: str) -> DType | None:
    """Return the type that is meant by a name such as bf16, torch.half, f16_r or cute::half_t."""
    bare = _PREFIX.sub("", name.lower(), count=1)
    stem = re.sub("_[rt]$", "", bare)
    fp8 = _FP8.fullmatch(stem)
    return DTYPES[f"f{fp8[1]}"] if fp8 else _SPELLINGS.get(bare) or _SPELLINGS.get(stem)


def _named(name: str) -> DType:
    return DTYPES.get(name) or next(dtype for dtype in FOUR_BITS if dtype.name == name)
