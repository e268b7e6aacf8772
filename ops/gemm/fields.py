"""The flags that set a GEMM problem's own fields."""

from collections.abc import Sequence
from typing import Any

from ..dtypes import F32, DType
from ..errors import Refusal
from ..flags.problem_fields import ProblemFlag, Role, declared
from ..flags.values import booleans, dtypes, reals, sizes
from .distribution import distribution
from .operands import PitchedFlag, read_matrix, read_pitch

PITCH_FLAGS = {name: f"ld{name}" for name in "abcd"}  # By the names of their operands.


def size_field(name: str, help: str) -> Any:
    return declared(
        ProblemFlag(
            name, sizes("m", "n", "k"), "N", help, role=Role.SIZE, default=1024, always=True
        )
    )


def matrix_field(name: str, help: str, **more: Any) -> Any:
    return declared(
        ProblemFlag(name, read_matrix, "TYPE:LAYOUT", help, role=Role.OPERAND, always=True, **more)
    )


def scalar_field(name: str, help: str, default: float) -> Any:
    return declared(
        ProblemFlag(name, reals, "X", help, role=Role.SCALAR, default=default, always=True)
    )


def pitch_field(matrix: str, help: str) -> Any:
    return declared(ProblemFlag(PITCH_FLAGS[matrix], read_pitch, "N", help, role=Role.PITCH))


def _read_accum(item: str) -> Sequence[DType | None]:
    return [None] if item in ("*", "unknown") else dtypes(item)


ACCUM_FLAG = ProblemFlag(
    "accum",
    _read_accum,
    "TYPE",
    "Type of the accumulator. [f32, but f64 for f64 and s32 for s8]",
    default=F32,
    label="{value} sums",
    always=True,
)
FAST_ACCUM_FLAG = ProblemFlag(
    "fast_accum",
    booleans,
    "BOOL",
    "Leave fp8 sums in the tensor cores, which is faster and less precise.",
    is_switch=True,
    default=False,
    label="fast sums",
    always=True,
)
DIST_FLAG = ProblemFlag(
    "dist",
    distribution,
    "KIND,...",
    "The timed data: uniform, gaussian, sequential or identity, as in "
    "gaussian,mean:0,stddev:1,scale:-1. [uniform from -1 to 1]",
    has_commas=True,
    role=Role.DATA,
)


def with_pitches_apart(flags: dict[str, Any]) -> dict[str, Any]:
    """Return one point's flags, with --A=f16:row:960 as --A=f16:row and --lda=960."""
    for operand, name in PITCH_FLAGS.items():
        if isinstance(given := flags.get(matrix := operand.upper()), PitchedFlag):
            if flags.get(name, given.pitch) != given.pitch:
                raise Refusal(f"--{matrix}={given} and --{name}={flags[name]} give two pitches")
            flags = {**flags, matrix: given.matrix, name: given.pitch}
    return flags
