"""A GEMM problem: sizes, types, layouts and arithmetic, with the defaults for what is left open."""

# ruff: noqa: RUF009
# Each of those calls returns a dataclass field.

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

from ..arith import ceil_div, round_up
from ..columns import text
from ..dtypes import BF16, F16, F32, F64, FOUR_BITS, FP8, MXFP4, NVFP4, S8, S32, TF32, DType
from ..errors import Refusal
from ..flags import problem_fields
from ..flags.problem_fields import Role, declared, nested
from ..protocol import CallingConvention, Cells
from .distribution import Distribution
from .epilogue import GATE_RUN, IDENTITY, NONE, Epilogue, transform_flag
from .fields import (
    ACCUM_FLAG,
    DIST_FLAG,
    FAST_ACCUM_FLAG,
    PITCH_FLAGS,
    matrix_field,
    pitch_field,
    scalar_field,
    size_field,
)
from .groups import (
    COUNT_FLAG,
    DIM_FLAG,
    GROUP_FLAGS,
    ROUTINGS,
    SIZES_FLAG,
    capacity,
    completed_groups,
    group_sizes,
    routing_at,
)
from .instructions import ACCUMULATORS, OUTPUTS
from .kernel import Operands
from .operands import (
    OFFSETS,
    TMA_ALIGN,
    VOID,
    Content,
    Extent,
    K,
    Lines,
    M,
    Matrix,
    MatrixFlag,
    N,
    Operand,
    OperandRole,
    Storage,
)
from .scales import (
    GROUP,
    MICRO,
    SCALE_BLOCK,
    WIDTH_FLAG,
    microscale_block,
    microscaled_storage,
    scale_storage,
)
from .weights.formats import (
    GROUP_SIZE_FLAG,
    NARROW,
    ZERO_POINTS_FLAG,
    check_weights,
    completed_scales,
    is_narrow,
    weight_format,
    weight_storage,
)
from .weights.layout import WeightFormat

_PERIOD = 2 * TMA_ALIGN  # Of alignment in a size, where an element of it takes half a byte.
_USUAL_K_TILE = 64


@dataclass(frozen=True)
class GemmProblem:
    """A is m x k, B is k x n, and C and D are m x n. A pitch is None where there are no gaps.

    The matrices of a batch follow each other, each with all of its gaps. With groups,
    only B and what goes with it has a batch: one for each group. Where they cut k, only C and D do.
    """

    m: int = size_field("m", "Rows of A and D. [1024]")
    n: int = size_field("n", "Columns of B and D. [1024]")
    k: int = size_field("k", "Columns of A, rows of B. [1024]")
    a: Matrix = matrix_field(
        "A", "f16, bf16, tf32, f32, f64, e4m3, e5m2, s8, mxfp4 or nvfp4. [f16:row]"
    )
    b: Matrix = matrix_field(
        "B", "Beside a 16-bit A also s4, u4, mxfp4, nvfp4, s8 or e4m3. [A's type, column]"
    )
    c: Matrix | None = matrix_field(
        "C", "Or void, for no C. [as D]", matters=lambda texts: float(texts.get("beta") or 0) != 0
    )
    d: Matrix = matrix_field("D", "[as C, else the inputs' usual output type, row]")
    alpha: float = scalar_field("alpha", "[1]", 1.0)
    beta: float = scalar_field("beta", "At 0, C is not read. [0]", 0.0)
    batch: int = declared(problem_fields.BATCH_FLAG)
    accum: DType = declared(ACCUM_FLAG)
    fast_accum: bool = declared(FAST_ACCUM_FLAG)
    a_transform: str = declared(transform_flag("A"))
    b_transform: str = declared(transform_flag("B"))
    epilogue: Epilogue = nested(Epilogue)
    scale_k: int | None = declared(GROUP_SIZE_FLAG)
    scale_n: int | None = declared(WIDTH_FLAG)  # None where it is a whole block.
    zero_points: bool = declared(ZERO_POINTS_FLAG)
    # By default the data is uniform in [-1, 1], or over the range of an integer type.
    dist: Distribution | None = declared(DIST_FLAG)
    seed: int = declared(problem_fields.SEED_FLAG)
    groups: int | None = declared(COUNT_FLAG)
    routing: str | None = declared(SIZES_FLAG)
    group_dim: str | None = declared(DIM_FLAG)  # None where they cut m.
    lda: int | None = pitch_field("a", "Elements from one of A's rows, or columns, to the next.")
    ldb: int | None = pitch_field("b", "The same for B. [packed, as are the others]")
    ldc: int | None = pitch_field("c", "For C.")
    ldd: int | None = pitch_field("d", "For D.")

    operation = "gemm"

    @property
    def reads_c(self) -> bool:
        return self.beta != 0

    @property
    def cuts_k(self) -> bool:
        return self.group_dim == "k"

    @property
    def has_narrow_weights(self) -> bool:
        return is_narrow(self.a.dtype, self.b.dtype)

    @property
    def is_microscaled(self) -> bool:
        """Whether it is MXFP8, MXFP4 or NVFP4 on both sides."""
        return self.epilogue.scales == MICRO

    @property
    def arithmetic(self) -> DType:
        return self.a.dtype

    @property
    def size_label(self) -> str:
        size = f"{self.m}x{self.n}x{self.k}"
        if self.groups:
            routing = self.routing if self.routing in ROUTINGS else "given"
            return f"{size} in {self.groups} {routing} groups{' along k' * self.cuts_k}"
        return f"{size} x{self.batch}" if self.batch > 1 else size

    @property
    def kind_label(self) -> str:
        texts = {name: text(value) for name, value in self.cells().items()}
        if self.accum == ACCUMULATORS[self.a.dtype][0]:
            del texts["accum"]
        return problem_fields.describe(PROBLEM_FLAGS, texts, set(Role) - {Role.SIZE, Role.BATCH})

    @property
    def transforms_inputs(self) -> bool:
        return (self.a_transform, self.b_transform) != (IDENTITY, IDENTITY)

    @cached_property
    def storage(self) -> Mapping[str, Storage]:
        """Every tensor that is read or written, by name."""
        c = self.c if self.reads_c else None
        pitches = (self.lda, self.ldb, self.ldc, self.ldd)
        matrices, groups = (
            (self.a, self.b, c, self.d),
            (self.scale_k, self.scale_n, self.zero_points),
        )
        cut = (self.group_dim or "m") if self.groups else None
        return _storage(*matrices, self.epilogue, *groups, cut, pitches)

    def tensors(self, *roles: OperandRole) -> dict[str, Storage]:
        return {name: x for name, x in self.storage.items() if x.role in roles}

    @property
    def group_sizes(self) -> tuple[int, ...]:
        if not (self.groups and self.routing):
            return ()
        return group_sizes(self.routing, self.k if self.cuts_k else self.m, self.groups, self.seed)

    @cached_property
    def as_batch(self) -> GemmProblem:
        """For estimates, groups along k are a batch. Its k is their mean, in whole k-tiles."""
        if not self.cuts_k:
            return self
        padded = [round_up(max(1, size), _USUAL_K_TILE) for size in self.group_sizes]
        ungrouped: dict[str, Any] = dict.fromkeys(("groups", "routing", "group_dim"))
        return replace(self, k=sum(padded) // len(padded), batch=len(padded), **ungrouped)

    def with_m(self, m: int) -> GemmProblem:
        """Lines that run along m are packed at any other m."""
        outdated: dict[str, Any] = {
            PITCH_FLAGS[name]: None
            for name, x in self.storage.items()
            if x.pitch and x.extents[x.inner] == M and m != self.m
        }
        routing = routing_at(self.routing, self.k if self.cuts_k else m, self.groups)
        return replace(self, m=m, routing=routing, **outdated)

    @property
    def call(self) -> CallingConvention:
        inputs = self.tensors(OperandRole.INPUT)
        named = self.tensors(OperandRole.MAINLOOP, OperandRole.PACKED, OperandRole.EPILOGUE)
        return CallingConvention(
            (*inputs,), (*named,), (("alpha", self.alpha), ("beta", self.beta))
        )

    def _count(self, extent: Extent | None) -> int:
        if extent is None:
            return 1
        size = getattr(self, extent.size)
        return size if extent.block == 1 else ceil_div(size, extent.block)

    def shape(self, tensor: Storage) -> tuple[int, int, int]:
        """Return a tensor's batches, rows and columns."""
        batches = (self.groups or self.batch) if tensor.batched else 1
        return batches, self._count(tensor.extents[0]), self._count(tensor.extents[1])

    def lines(self, tensor: Storage) -> Lines:
        _, *extents = self.shape(tensor)
        length = extents[tensor.inner]
        return Lines(extents[1 - tensor.inner], length, tensor.pitch or length)

    def call_shape(self, tensor: Storage, with_batch: bool) -> tuple[int, ...]:
        """Return the shape in which a function takes the tensor. A bias has one dimension."""
        batches, *extents = self.shape(tensor)
        varying = tuple(x for x, extent in zip(extents, tensor.extents, strict=True) if extent)
        if not tensor.batched:
            return varying
        if self.groups:
            return (batches, *varying)
        return (batches, *extents) if with_batch else tuple(extents)

    def _bytes(self, tensors: Iterable[Storage]) -> int:
        return sum(x.dtype.bytes_of(math.prod(self.shape(x))) for x in tensors)

    @cached_property
    def stored_bytes(self) -> int:
        """Narrow weights are also held packed, and in A's type for the baseline."""
        size = sum(
            x.dtype.bytes_of(self.shape(x)[0] * self.lines(x).stride) for x in self.storage.values()
        )
        if form := self.operands.weights:
            each = form.bytes(self.n, self.k) + self.a.dtype.bytes_of(self.n * self.k)
            size += each * (self.groups or self.batch)
        return size

    @cached_property
    def bytes(self) -> int:
        """Gaps are not read, and neither are an empty group's weights."""
        whole = self._bytes(self.storage.values())
        if not self.groups:
            return whole
        each = self._bytes(x for x in self.storage.values() if x.per_group) // self.groups
        return whole - each * self.group_sizes.count(0)

    @property
    def flops(self) -> int:
        return 2 * (self.m * self.n * self.k + self.m * self.n) * self.batch

    @cached_property
    def operands(self) -> Operands:
        residues = (self.m % TMA_ALIGN, self.n % _PERIOD, self.k % _PERIOD)
        transforms = (self.a_transform, self.b_transform)
        arithmetic = (self.accum, self.fast_accum, transforms, self.epilogue)
        tensors = tuple(self.storage.items())
        types, form = (self.a.dtype, self.b.dtype), None
        if self.has_narrow_weights:
            form = weight_format(*types, self.scale_k, self.zero_points)
        most = 0 if self.cuts_k else capacity(self.groups)
        return _operands(residues, tensors, most, self.cuts_k, form, *arithmetic)

    def cells(self) -> Cells:
        cells = problem_fields.cells(self)
        if self.b.dtype in FOUR_BITS:  # Left open, these would have scales.
            cells["scales"] = self.epilogue.scales
        return cells if self.c else cells | {"C": f"{VOID}:{self.d.layout}"}


PROBLEM_FLAGS = list(problem_fields.declaration(GemmProblem).values())
TRANSFORM_FLAGS = tuple(x.name for x in PROBLEM_FLAGS if x.name.endswith("_transform"))
_KIND_FLAGS = (
    *(x.name for x in PROBLEM_FLAGS if x.role > Role.BATCH and x.role != Role.PITCH),
    *GROUP_FLAGS,
    "op_class",
)


@lru_cache(maxsize=256)
def _storage(
    a: Matrix,
    b: Matrix,
    c: Matrix | None,
    d: Matrix,
    epilogue: Epilogue,
    scale_k: int | None,
    scale_n: int | None,
    has_zero_points: bool,
    cut_by_groups: str | None,
    pitches: tuple[int | None, ...],
) -> dict[str, Storage]:
    if is_narrow(a.dtype, b.dtype):
        scaled = weight_storage(a.dtype, b.dtype, epilogue.scales, scale_k, has_zero_points)
    elif epilogue.scales == MICRO:
        scaled = microscaled_storage(a.dtype)
    else:
        scaled = scale_storage(epilogue.scales, scale_n)
    tensors = {
        "a": Storage(*a, OperandRole.INPUT, (M, K)),
        "b": Storage(*b, OperandRole.INPUT, (K, N), per_group=True),
        **epilogue.inputs(c, d),
        **scaled,
        **epilogue.outputs(d),
    }
    for name, pitch in zip(PITCH_FLAGS, pitches, strict=True):
        if pitch and name in tensors:
            tensors[name] = tensors[name]._replace(pitch=pitch)
    if not cut_by_groups:
        return tensors
    ends = Storage(S32, "row", OperandRole.MAINLOOP, (None, Extent("groups")), Content.GROUP_ENDS)
    tensors[OFFSETS] = ends
    if cut_by_groups == "k":
        return {
            name: x._replace(batched=name in ("c", "d"), per_group=False)
            for name, x in tensors.items()
        }
    return {name: x._replace(batched=x.per_group) for name, x in tensors.items()}


@lru_cache(maxsize=4096)
def _operands(
    mnk: tuple[int, int, int],
    tensors: tuple[tuple[str, Storage], ...],
    most_groups: int,
    cuts_k: bool,
    weights: WeightFormat | None,
    *arithmetic: Any,
) -> Operands:
    def operand(x: Storage) -> Operand:
        line = x.extents[x.inner]
        if line is None or x.role == OperandRole.MAINLOOP:  # These go by the element.
            return x.as_operand(1)
        # So do vectors along m, for one kernel to serve every m. A group may begin at any row.
        if line == M and (most_groups or not x.is_matrix):
            return x.as_operand(1)
        return x.as_operand(mnk["mnk".index(line.size)] // line.block)

    named = {name: operand(x) for name, x in tensors if x.role != OperandRole.PACKED}
    a, b, d = (named.pop(name) for name in "abd")
    if weights:
        b = b._replace(dtype=weights.codes, align=TMA_ALIGN, blocks=(1, 1))
    return Operands(a, b.transposed, d, tuple(named.items()), *arithmetic)._replace(
        groups=most_groups, weights=weights, cuts_k=cuts_k
    )


def flags_of(p: GemmProblem) -> dict[str, Any]:
    """Return flags from which `make_problem` makes the problem again, packed to fit any sizes."""
    matrices = {"A": p.a, "B": p.b, "C": p.c, "D": p.d}
    void = MatrixFlag(layout=p.d.layout, void=True)
    return {
        **problem_fields.values(p),
        **dict.fromkeys(PITCH_FLAGS.values()),
        **{name: MatrixFlag(*x) if x else void for name, x in matrices.items()},
    }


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
