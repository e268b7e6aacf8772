"""The flags of narrow weights, and the tensors that hold them before they are packed."""

import math
from collections.abc import Mapping
from typing import Any

from ...dtypes import BF16, DTYPES, E4M3, F16, F32, FOUR_BITS, MXFP4, NVFP4, S8, DType
from ...errors import Refusal
from ...flags.problem_fields import ProblemFlag
from ...flags.values import booleans, integers
from ..operands import Content, Extent, K, Matrix, N, OperandRole, Storage
from ..scales import BLOCK_SIZES, GROUP, MICRO, NONE, SCALE_BLOCK, microscale_block
from .layout import LARGEST_GRANULE, STEP, WeightFormat

WIDE = (F16, BF16)
NARROW = (*FOUR_BITS, S8, E4M3)
SCALES, ZERO_POINTS, GLOBAL_SCALE = "scale_b", "zero_points", "global_scale"
_USUAL_GROUP = 128
_U8 = DTYPES["u8"]
_OWN_SCALES = {MXFP4: (_U8, 32), NVFP4: (E4M3, 16)}  # Their type, and the size of a group.

GROUP_SIZE_FLAG = ProblemFlag(
    "scale_vec_size_k",
    integers(),
    "N",
    "How many values along k share a scale of narrow weights. [128; mxfp4: 32; nvfp4: 16]",
    label="of {value}",
)
ZERO_POINTS_FLAG = ProblemFlag(
    ZERO_POINTS,
    booleans,
    "BOOL",
    "Give narrow integer weights a zero point for each scale.",
    is_switch=True,
    default=False,
    label="zero points",
)


def is_narrow(a: DType | None, b: DType | None) -> bool:
    return a in WIDE and b in NARROW


def completed_scales(flags: Mapping[str, Any], a: DType, b: DType) -> dict[str, Any]:
    """Return the kind of scales and the size of their groups, with what follows from the types."""
    size, scales = flags.get(GROUP_SIZE_FLAG.name), flags.get("scales")
    if is_narrow(a, b):
        scales = scales or (GROUP if size or b in FOUR_BITS else NONE)
    elif a.bits == 4:
        scales = scales or MICRO
    else:  # cutlass_profiler's block scales have this flag.
        scales = scales or ("block" if size else NONE)
    if scales == GROUP:
        size = size or _OWN_SCALES.get(b, (a, _USUAL_GROUP))[1]
    elif (scales, size) in (("block", SCALE_BLOCK), (MICRO, microscale_block(a))):
        size = None
    elif size:
        rule = {
            "block": BLOCK_SIZES,
            MICRO: f"{a} inputs have a microscale for every {microscale_block(a)} values of k",
        }.get(scales, f"--scales={scales} has no groups along k")
        raise Refusal(f"--{GROUP_SIZE_FLAG.name}={size}: {rule}", {GROUP_SIZE_FLAG.name: None})
    return {"scales": scales, GROUP_SIZE_FLAG.name: size}


def check_weights(
    a: DType, b: Matrix, accum: DType, scales: str, size: int | None, has_zero_points: bool
) -> None:
    """Raise Refusal if the flags of narrow weights do not fit each other, or the types."""
    if not is_narrow(a, dtype := b.dtype):
        given = [*["scales=group"] * (scales == GROUP), *[ZERO_POINTS] * has_zero_points]
        if given:
            reason = f"--{given[0]} is for narrow weights: a B of 4 or 8 bits, with a 16-bit A"
            raise Refusal(reason, dict.fromkeys(("scales", GROUP_SIZE_FLAG.name, ZERO_POINTS)))
        return
    if b.layout != "column":
        reason = f"--B={b}: narrow weights are column-major, as a checkpoint stores them"
        raise Refusal(reason, {"B": Matrix(dtype, "column")})
    if accum != F32:
        raise Refusal(f"--accum={accum}: narrow weights are summed in f32", {"accum": None})
    if dtype in _OWN_SCALES and scales != MICRO and size != _OWN_SCALES[dtype][1]:
        reason = f"--B={dtype} has a scale for every {_OWN_SCALES[dtype][1]} values of k"
        raise Refusal(reason, dict.fromkeys(("scales", GROUP_SIZE_FLAG.name)))
    if scales in ("block", MICRO):
        reason = f"--scales={scales} is for an fp8 A; narrow weights take tensor, column or group"
        raise Refusal(reason, {"scales": GROUP})
    if size and size % STEP:
        reason = f"--{GROUP_SIZE_FLAG.name}={size}: a group is a multiple of {STEP} values"
        raise Refusal(reason, {GROUP_SIZE_FLAG.name: None})
    if has_zero_points and not (dtype.is_integer and scales != NONE):
        reason = f"--{ZERO_POINTS} needs integer weights with scales"
        raise Refusal(reason, {ZERO_POINTS: None})


def weight_storage(
    a: DType, b: DType, scales: str, size: int | None, has_zero_points: bool
) -> dict[str, Storage]:
    """Return B and what goes with it. A byte holds two 4-bit codes, the first in its low half."""
    codes = Storage(b, "column", OperandRole.INPUT, (K, N), Content.CODES, per_group=True)
    tensors = {"b": codes._replace(dtype=_U8, extents=(Extent("k", 2), N)) if b.bits < 8 else codes}
    whole = Storage(F32, "row", OperandRole.PACKED, (None, None), Content.SCALES, False, True)
    by_column = whole._replace(extents=(None, N), batched=True)
    if size:
        dtype = _OWN_SCALES.get(b, (a,))[0]
        extents = (Extent("k", size), N)
        tensors[SCALES] = by_column._replace(dtype=dtype, layout="column", extents=extents)
    elif scales != NONE:
        tensors[SCALES] = whole if scales == "tensor" else by_column
    if has_zero_points:
        tensors[ZERO_POINTS] = tensors[SCALES]._replace(dtype=S8, content=Content.ZERO_POINTS)
    return tensors | ({GLOBAL_SCALE: by_column} if b == NVFP4 else {})


def weight_format(a: DType, b: DType, size: int | None, has_zero_points: bool) -> WeightFormat:
    granule = math.gcd(size or 0, LARGEST_GRANULE) if size or has_zero_points else 0
    return WeightFormat(b, a, granule, has_zero_points)
