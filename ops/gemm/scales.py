"""The multipliers of A and B. Those that vary along k are applied in the mainloop."""

from collections.abc import Sequence

from ..dtypes import DTYPES, E4M3, F32, NVFP4, DType
from ..errors import BadValue
from ..flags.problem_fields import ProblemFlag
from ..flags.values import one_of
from .operands import Content, Extent, M, N, OperandRole, Storage

NONE, GROUP, MICRO = "none", "group", "micro"
SCALE_BLOCK = 128  # The side of a block of `--scales=block`.
BLOCK_SIZES = "block scales are 1x128 for A, and 128x128 or 128x1 for B"
OPERANDS = ("scale_a", "scale_b")

_WHOLE = Storage(F32, "column", OperandRole.EPILOGUE, (None, None), Content.SCALES)
_BLOCKS = _WHOLE._replace(role=OperandRole.MAINLOOP)
_K_BLOCKS, _N_BLOCKS = Extent("k", SCALE_BLOCK), Extent("n", SCALE_BLOCK)
_OF_A_AND_B = {
    "tensor": (_WHOLE._replace(batched=False), _WHOLE._replace(batched=False, per_group=True)),
    "row": (
        _WHOLE._replace(extents=(M, None)),
        _WHOLE._replace(extents=(None, N), layout="row", per_group=True),
    ),
    "block": (
        _BLOCKS._replace(extents=(M, _K_BLOCKS)),
        _BLOCKS._replace(extents=(_K_BLOCKS, _N_BLOCKS), per_group=True),
    ),
}

SCALES_FLAG = ProblemFlag(
    "scales",
    one_of(NONE, *_OF_A_AND_B, MICRO, GROUP, column="row"),
    "NAME",
    "Scale fp8 or s8 inputs by tensor, row, block (1x128 and 128x128) or micro (1x32), or narrow "
    "weights by tensor, column or group. [the format's for 4 bits, else none]",
    default=NONE,
)


def _read_width(item: str) -> Sequence[int]:
    if item not in ("1", str(SCALE_BLOCK)):
        raise BadValue(BLOCK_SIZES)
    return [int(item)]


WIDTH_FLAG = ProblemFlag(
    "scale_vec_size_n",
    _read_width,
    "1|128",
    "How many columns of B share a block scale. [128]",
    label="for {value} column",
    implies={"scales": "block"},
)


def microscale_block(dtype: DType) -> int:
    """Return how many values of k share a scale in MXFP8, MXFP4 or NVFP4."""
    return 16 if dtype == NVFP4 else 32


def microscaled_storage(dtype: DType) -> dict[str, Storage]:
    """Return the scales, and for 4 bits A and B, whose bytes hold two codes, the first one low.

    NVFP4's scales are e4m3. The others' are bytes that hold an exponent.
    """
    blocks, pairs, byte = Extent("k", microscale_block(dtype)), Extent("k", 2), DTYPES["u8"]
    scales = _BLOCKS._replace(dtype=E4M3 if dtype == NVFP4 else byte)
    codes = Storage(byte, "column", OperandRole.INPUT, (pairs, N), Content.CODES, per_group=True)
    inputs = {"a": codes._replace(layout="row", extents=(M, pairs), per_group=False), "b": codes}
    return (inputs if dtype.bits == 4 else {}) | {
        "scale_a": scales._replace(layout="row", extents=(M, blocks)),
        "scale_b": scales._replace(extents=(blocks, N), per_group=True),
    }


def scale_storage(scales: str, width: int | None) -> dict[str, Storage]:
    """Return the tensors that a value of `--scales` adds to a problem."""
    tensors = dict(zip(OPERANDS, _OF_A_AND_B.get(scales, ()), strict=False))
    if scales == "block" and width == 1:
        tensors["scale_b"] = tensors["scale_b"]._replace(extents=(_K_BLOCKS, N), layout="row")
    return tensors
