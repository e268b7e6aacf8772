"""The types and instructions that GEMM kernels are built from."""

from typing import NamedTuple

from ..dtypes import BF16, E4M3, E5M2, F16, F32, F64, FP8, MXFP4, NVFP4, S8, S32, TF32, DType


class Shape(NamedTuple):
    m: int
    n: int
    k: int


# Input type -> the types of its sums, the default first.
ACCUMULATORS: dict[DType, tuple[DType, ...]] = {
    F16: (F32, F16),
    BF16: (F32,),
    TF32: (F32,),
    F32: (F32,),
    F64: (F64,),
    E4M3: (F32,),
    E5M2: (F32,),
    S8: (S32,),
    MXFP4: (F32,),
    NVFP4: (F32,),
}

# Type of the sums -> the types of C and D.
_FROM_F32 = (F16, BF16, F32, *FP8, S8)
OUTPUTS: dict[DType, tuple[DType, ...]] = {
    F16: _FROM_F32,
    F32: _FROM_F32,
    F64: (F64,),
    S32: (S32, *_FROM_F32),
}

FP8_CC = 89  # the first architecture that multiplies or converts fp8
PROMOTION_K = 128  # the tensor cores' short fp8 sums run over at most this much of k
# The schedules of Blackwell's kernels, which only a peer has. The first stands for any of them.
TCGEN05 = "tcgen05"
TCGEN05_SCHEDULES = (TCGEN05, "1sm", "2sm", "1sm_dynamic", "2sm_dynamic")
SIMT_INPUTS = (F32, F64, F16)
SIMT_INSTRUCTION = Shape(1, 1, 1)


class Instruction(NamedTuple):
    shape: Shape
    min_cc: int = 80


# Input type -> its mma.sync shapes, the default first.
_SIXTEEN_BIT = (Instruction(Shape(16, 8, 16)), Instruction(Shape(16, 8, 8)))
MMA_SYNC: dict[DType, tuple[Instruction, ...]] = {
    F16: _SIXTEEN_BIT,
    BF16: _SIXTEEN_BIT,
    TF32: (Instruction(Shape(16, 8, 8)), Instruction(Shape(16, 8, 4))),
    F64: (Instruction(Shape(16, 8, 4), 90), Instruction(Shape(8, 8, 4))),
    E4M3: (Instruction(Shape(16, 8, 32), FP8_CC),),
    E5M2: (Instruction(Shape(16, 8, 32), FP8_CC),),
    S8: (
        Instruction(Shape(16, 8, 32)),
        Instruction(Shape(16, 8, 16)),
        Instruction(Shape(8, 8, 16)),
    ),
}

WGMMA_INPUTS = (F16, BF16, TF32, *FP8, S8)
WGMMA_M = 64
WGMMA_K_BYTES = 32


def wgmma_widths(dtype: DType) -> tuple[int, ...]:
    """The values of N that the instruction has."""
    return (8, 16, 24, *range(32, 257, 16)) if dtype == S8 else tuple(range(8, 257, 8))
