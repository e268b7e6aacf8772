"""A GEMM problem: sizes, types, layouts and arithmetic."""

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
from ..dtypes import FOUR_BITS, S32, DType
from ..flags import problem_fields
from ..flags.problem_fields import Role, declared, nested
from ..protocol import CallingConvention, Cells
from .distribution import Distribution
from .epilogue import IDENTITY, Epilogue, transform_flag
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
    ROUTINGS,
    SIZES_FLAG,
    capacity,
    group_sizes,
    routing_at,
)
from .instructions import ACCUMULATORS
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
    MICRO,
    WIDTH_FLAG,
    microscaled_storage,
    scale_storage,
)
from .weights.formats import (
    GROUP_SIZE_FLAG,
    ZERO_POINTS_FLAG,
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
        "A",
        "A's type (f16, bf16, tf32, f32, f64, e4m3, e5m2, s8, mxfp4 or nvfp4) and "
        "its layout (row or column). [f16:row]",
    )
    b: Matrix = matrix_field(
        "B",
        "B's type and layout. With a 16-bit A, it may hold narrow weights: s4, u4, mxfp4, nvfp4, "
        "s8 or e4m3. [A's type, column]",
    )
    c: Matrix | None = matrix_field(
        "C",
        "C's type and layout, or void for no C. [as D]",
        matters=lambda texts: float(texts.get("beta") or 0) != 0,
    )
    d: Matrix = matrix_field(
        "D", "D's type and layout. [as C, else the inputs' usual output type, row]"
    )
    alpha: float = scalar_field("alpha", "Factor of A * B. [1]", 1.0)
    beta: float = scalar_field("beta", "Factor of C. At 0, C is not read. [0]", 0.0)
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
    lda: int | None = pitch_field("a", "Leading dimension of A, in elements. [packed]")
    ldb: int | None = pitch_field("b", "Leading dimension of B. [packed]")
    ldc: int | None = pitch_field("c", "Leading dimension of C. [packed]")
    ldd: int | None = pitch_field("d", "Leading dimension of D. [packed]")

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
