"""From flags to a problem: the defaults for what is left open, and what no arithmetic allows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

from ..arith import round_up
from ..dtypes import BF16, F16, F32, F64, FOUR_BITS, FP8, MXFP4, NVFP4, S8, S32, TF32, DType
from ..errors import Refusal
from ..flags import problem_fields
from ..flags.problem_fields import Role
from .epilogue import GATE_RUN, NONE
from .fields import (
    PITCH_FLAGS,
)
from .groups import (
    DIM_FLAG,
    GROUP_FLAGS,
    completed_groups,
)
from .instructions import ACCUMULATORS, OUTPUTS
from .operands import (
    Content,
    Matrix,
    MatrixFlag,
)
from .problem import PROBLEM_FLAGS, GemmProblem
from .scales import (
    GROUP,
    MICRO,
    SCALE_BLOCK,
    WIDTH_FLAG,
    microscale_block,
)
from .weights.formats import (
    GROUP_SIZE_FLAG,
    NARROW,
    ZERO_POINTS_FLAG,
    check_weights,
    completed_scales,
    is_narrow,
)

_KIND_FLAGS = (
    *(x.name for x in PROBLEM_FLAGS if x.role > Role.BATCH and x.role != Role.PITCH),
    *GROUP_FLAGS,
    "op_class",
)


def make_problem(flags: Mapping[str, Any]) -> GemmProblem:
    """Return the problem that `flags` describe. Raise Refusal if there is no such arithmetic."""
    if any(map(flags.get, GROUP_FLAGS)):
        flags = completed_groups(flags)
    kind = _kind(*map(flags.get, _KIND_FLAGS))
    m, n, k = flags.get("m", kind.m), flags.get("n", kind.n), flags.get("k", kind.k)
    if n % (2 * GATE_RUN) and kind.epilogue.activation.is_gate:
        raise Refusal(
            f"--n={n} counts both halves of a gate, and each must be a multiple of {GATE_RUN}",
            {"n": round_up(n, 2 * GATE_RUN)},
        )
    if kind.is_microscaled and k % (block := microscale_block(kind.a.dtype)):
        reason = f"--k={k}: with microscales, k is a multiple of their block, which is {block}"
        raise Refusal(reason, {"k": round_up(k, block)})
    packed = replace(kind, m=m, n=n, k=k, batch=flags.get("batch_count", 1))
    given = {operand: flags[name] for operand, name in PITCH_FLAGS.items() if flags.get(name)}
    return _with_pitches(packed, given) if given else packed


def _with_pitches(p: GemmProblem, given: Mapping[str, int]) -> GemmProblem:
    """Keep those that leave gaps, in matrices that are read or written."""
    pitches: dict[str, Any] = {}
    for name, tensor in p.storage.items():
        length = p.lines(tensor).length
        if tensor.content == Content.CODES:
            length = p.k
        if (pitch := given.get(name, length)) < length:
            raise Refusal(
                f"--{PITCH_FLAGS[name]}={pitch}: {name.upper()} is {tensor.layout}-major, and each "
                f"of its {tensor.layout}s has {length} elements",
                {PITCH_FLAGS[name]: None},
            )
        if pitch > length and tensor.content == Content.CODES:
            what = "narrow weights" if p.has_narrow_weights else "4-bit inputs"
            reason = f"--{PITCH_FLAGS[name]}={pitch}: {what} are packed, so they have no pitch"
            raise Refusal(reason, {PITCH_FLAGS[name]: None})
        if pitch > length:
            pitches[PITCH_FLAGS[name]] = pitch
    return replace(p, **pitches)


@lru_cache(maxsize=256)
def usual_result(a_type: DType, is_scaled: bool) -> DType:
    """Return the type that D has if neither it nor C is given."""
    return BF16 if a_type in FP8 or is_scaled else {TF32: F32, S8: S32}.get(a_type, a_type)


def _kind(*values: Any) -> GemmProblem:
    """Return the problem at the default sizes."""
    flags = {name: x for name, x in zip(_KIND_FLAGS, values, strict=True) if x is not None}
    if width := flags.get(WIDTH_FLAG.name):
        if (scales := flags.setdefault("scales", "block")) != "block":
            reason = f"--{WIDTH_FLAG.name} means --scales=block, not {scales}"
            raise Refusal(reason, {WIDTH_FLAG.name: None})
        flags[WIDTH_FLAG.name] = None if width == SCALE_BLOCK else width
    a, b, c, d = (flags.get(name, MatrixFlag()) for name in "ABCD")
    for name, flag in zip("ABD", (a, b, d), strict=True):
        if flag.void:
            raise Refusal(f"--{name} cannot be void; only --C can", {name: None})
    # tf32 is stored as f32, and cutlass_profiler's rows name it as an output's type.
    c, d = (x._replace(dtype=F32) if x.dtype == TF32 else x for x in (c, d))
    output = d.dtype or c.dtype
    of_weights = flags.get("scales") == GROUP or flags.get(ZERO_POINTS_FLAG.name)
    if b.dtype in (NARROW if of_weights else FOUR_BITS) and flags.get("scales") != MICRO:
        a_type = a.dtype or (F16 if output == F16 else BF16)
    else:
        a_type = a.dtype or b.dtype or _implied_input(flags, output)
    if a_type in FOUR_BITS and (a_type not in (MXFP4, NVFP4) or b.dtype not in (None, a_type)):
        reason = f"--A={a}: only weights have 4 bits; give them as --B, beside a 16-bit A"
        reason += ", or give A and B one type" * (a_type in (MXFP4, NVFP4))
        raise Refusal(reason, {"A": None, "B": MatrixFlag(a_type)})
    if a_type not in ACCUMULATORS:
        name = "A" if a.dtype else "B"
        raise Refusal(
            f"--{name}={flags[name]}: GEMM inputs are {_listed(ACCUMULATORS)}",
            {"A": None, "B": None},
        )
    b_type = b.dtype or a_type
    flags |= completed_scales(flags, a_type, b_type)
    usual = usual_result(a_type, flags["scales"] != NONE and not is_narrow(a_type, b_type))
    d_type = d.dtype or c.dtype or usual
    d_layout = d.layout or c.layout or "row"
    layouts = ("column", "row") if flags.get(DIM_FLAG.name) == "k" else ("row", "column")
    completed = {
        "A": Matrix(a_type, a.layout or layouts[0]),
        "B": Matrix(b_type, b.layout or layouts[1]),
        "C": None if c.void else Matrix(c.dtype or d_type, c.layout or d_layout),
        "D": Matrix(d_type, d_layout),
        "accum": flags.get("accum") or ACCUMULATORS[a_type][0],
    }
    problem = problem_fields.made_from(GemmProblem, flags | completed)
    _check_groups(problem)
    groups = (flags["scales"], problem.scale_k, problem.zero_points)
    check_weights(a_type, problem.b, problem.accum, *groups)
    _check_scales(problem)
    _check_types(problem)
    _check_gate(problem)
    _check_scalars(problem)
    return problem


def _check_groups(p: GemmProblem) -> None:
    if not p.cuts_k:
        if p.groups and p.a.layout != "row":
            reason = "--num_groups needs a row-major A, since a group may begin at any row"
            raise Refusal(reason, {"A": Matrix(p.a.dtype, "row")})
        return
    if narrow := [x.dtype for x in (p.a, p.b) if x.dtype.bits != 16]:
        reason = f"--group_dim=k is for f16 and bf16 inputs, not {narrow[0]}"
        raise Refusal(reason, {"A": Matrix(BF16, "column"), "B": None, "accum": None})
    if (p.a.layout, p.b.layout) != ("column", "row"):
        raise Refusal(
            "--group_dim=k needs a column-major A and a row-major B, since a group may begin at "
            "any position of k",
            {"A": Matrix(p.a.dtype, "column"), "B": Matrix(p.b.dtype, "row")},
        )
    if fused := problem_fields.departures(p.epilogue, Role.ARITHMETIC):
        name, value = min(fused.items())
        reason = f"--{name}={value}: with --group_dim=k, only alpha and beta follow the sums"
        raise Refusal(reason, dict.fromkeys(fused))


def _implied_input(flags: Mapping[str, Any], output: DType | None) -> DType:
    implied = {F64: F64, S32: S8, F16: F16}.get(flags.get("accum"))  # type: ignore[arg-type]
    if implied:
        return implied
    if flags.get("fast_accum") or flags.get("scales", NONE) not in (NONE, GROUP):
        return FP8[0]
    if GROUP_SIZE_FLAG.name in flags and "scales" not in flags:
        return FP8[0]
    if flags.get("op_class") == "simt":
        return output if output in (F16, F64) else F32
    if output is None or output not in (BF16, F64, S8, S32, *FP8):
        return F16
    return S8 if output == S32 else output


def _listed(dtypes: Any) -> str:
    *most, last = (dtype.name for dtype in dtypes)
    return f"{', '.join(most)} or {last}" if most else last


def _check_types(p: GemmProblem) -> None:
    a, b = p.a.dtype, p.b.dtype
    if a != b and not (a in FP8 and b in FP8) and not p.has_narrow_weights:
        raise Refusal(
            f"--A is {a} and --B is {b}: they must have one type, or both be fp8, or be a 16-bit "
            f"A with a B of {_listed(NARROW)}",
            {"B": Matrix(a, p.b.layout)},
        )
    if p.accum not in ACCUMULATORS[a]:
        raise Refusal(
            f"--accum={p.accum}: {a} inputs are summed in {_listed(ACCUMULATORS[a])}",
            {"accum": ACCUMULATORS[a][0]},
        )
    if p.fast_accum and a not in FP8:
        raise Refusal(f"--fast_accum is for fp8 inputs, and these are {a}", {"fast_accum": None})
    for name, matrix in (("D", p.d), ("C", p.c)):
        if matrix and matrix.dtype not in OUTPUTS[p.accum]:
            raise Refusal(
                f"{name} is {matrix.dtype}: with {p.accum} sums, --C and --D are "
                f"{_listed(OUTPUTS[p.accum])}",
                {"C": None, "D": Matrix(p.accum, p.d.layout)},
            )


def _check_scales(p: GemmProblem) -> None:
    scales, source = p.epilogue.scales, p.a.dtype
    if source.bits == 4 or (p.is_microscaled and source in (*FP8, S8)):
        _check_microscales(p)
        return
    if scales == NONE or source.bits != p.b.dtype.bits:
        return
    if source not in (*FP8, S8):
        reason = f"--scales={scales} is for fp8 and s8 inputs, and these are {source}"
        raise Refusal(reason, {"A": Matrix(FP8[0], p.a.layout), "B": None, "accum": None})
    if p.d.dtype.is_integer:
        reason = f"--scales={scales} needs a floating-point D, not {p.d.dtype}"
        raise Refusal(reason, {"C": None, "D": Matrix(BF16, p.d.layout)})
    if p.operands.has_block_scales and source == S8:
        raise Refusal("--scales=block is for fp8 inputs; s8 takes tensor or row", {"scales": "row"})
    if p.operands.has_block_scales and p.fast_accum:
        reason = "--scales=block scales the sums of every 128 of k, which --fast_accum skips"
        raise Refusal(reason, {"fast_accum": None})


def _check_microscales(p: GemmProblem) -> None:
    a, b = p.a.dtype, p.b.dtype
    if not p.is_microscaled:
        raise Refusal(
            f"--scales={p.epilogue.scales}: {a} inputs have microscales", {"scales": None}
        )
    if a == S8:
        raise Refusal("--scales=micro is for fp8, mxfp4 and nvfp4 inputs", {"scales": "row"})
    if (p.a.layout, p.b.layout) != ("row", "column"):
        reason = "microscales run along k, so A is row-major and B is column-major"
        raise Refusal(reason, {"A": Matrix(a, "row"), "B": Matrix(b, "column")})
    given = problem_fields.departures(p, Role.BATCH, Role.ARITHMETIC, Role.DATA)
    unfit = ["num_groups", "group_sizes", "a_transform", "b_transform", "fast_accum"]
    if names := [x for x in (*unfit, *["dist"] * (a.bits == 4)) if x in given]:
        raise Refusal(f"--{names[0]} does not go with microscaled {a}", dict.fromkeys(names))


def _check_gate(p: GemmProblem) -> None:
    if not p.epilogue.activation.is_gate:
        return
    name = f"--activation={p.epilogue.d_transform}"
    if p.reads_c:
        raise Refusal(f"{name} halves the columns, so there is no C to add", {"beta": None})
    if p.scale_n:
        reason = f"{name} needs block scales of {SCALE_BLOCK} columns, as weights have"
        raise Refusal(reason, {WIDTH_FLAG.name: None})
    if p.b.layout != "column":
        reason = f"{name} needs a column-major B, as a checkpoint stores its weights"
        raise Refusal(reason, {"B": Matrix(p.b.dtype, "column")})


def _check_scalars(p: GemmProblem) -> None:
    if p.c is None and p.reads_c:
        raise Refusal(f"--beta={p.beta:g} needs a C to read, and --C is void", {"beta": 0})
    limit = p.accum.largest if p.accum == F64 else F32.largest
    whole = p.operands.scale_type == S32
    for name, value in (("alpha", p.alpha), ("beta", p.beta)):
        if abs(value) > limit:
            raise Refusal(f"--{name}={value:g} is too large for f32 arithmetic", {name: 1})
        if whole and not (value == int(value) and abs(value) < 2**31):
            raise Refusal(
                f"--{name}={value:g}: an s32 D is scaled in 32-bit integers; "
                "give a whole number, or a floating-point --D",
                {"C": None, "D": Matrix(F32, p.d.layout)},
            )
