"""The multipliers of A and B. Those that vary along k are applied in the mainloop."""

from ..dtypes import F32
from ..flags.problem_fields import ProblemFlag
from ..flags.values import one_of
from .operands import Content, Extent, M, N, OperandRole, Storage

NONE, GROUP = "none", "group"
SCALE_BLOCK = 128  # The side of a block of `--scales=block`.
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
    one_of(NONE, *_OF_A_AND_B, GROUP, column="row"),
    "NAME",
    "Multipliers of fp8 or s8 inputs: tensor, row or block (1x128 and 128x128). Of narrow weights: "
    "tensor, column or group. [group for 4 bits, else none]",
    default=NONE,
)


def scale_storage(scales: str) -> dict[str, Storage]:
    """Return the tensors that a value of `--scales` adds to a problem."""
    return dict(zip(OPERANDS, _OF_A_AND_B.get(scales, ()), strict=False))
