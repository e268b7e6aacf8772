"""A transpose problem."""

# ruff: noqa: RUF009
# Each of those calls returns a dataclass field.

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ..arith import ceil_div
from ..dtypes import BF16, F16, F32, FP8, DType
from ..errors import BadValue, Refusal
from ..flags import problem_fields
from ..flags.problem_fields import ProblemFlag, Role, declared
from ..flags.values import dtype, dtypes, one_of, sizes
from ..protocol import CallingConvention, Cells
from .axes import Axis, Matrices, Permutation
from .shapes import Perm, Shape, read_perm, read_shapes

SCALE_BLOCK = 128  # So many values share a block scale.
# The outputs of a cast, for each value of --scales.
CAST_OUTPUTS = {
    "none": ("out", "out_t"),
    "tensor": ("out", "out_t", "amax"),
    "block": ("out", "out_t", "scale", "scale_t"),
}
CAST_INPUTS = (BF16, F16, F32)
_MATRIX_FLAGS = ("m", "n", "batch_count")
_MAX_BYTES = 2**60


def _size(name: str, help: str) -> Any:
    return declared(
        ProblemFlag(name, sizes("m", "n"), "N", help, role=Role.SIZE, default=1024, always=True)
    )


def _read_fp8(item: str) -> Sequence[DType]:
    if (found := dtype(item, [x.name for x in FP8])) not in FP8:
        raise BadValue("a transpose casts only to fe4m3 or fe5m2")
    return [found]


_DTYPE = ProblemFlag(
    "dtype",
    dtypes,
    "TYPE",
    "Any type of 1, 2, 4 or 8 bytes, such as u8 or f16. [f32, or bf16 for a cast]",
    role=Role.OPERAND,
    label="{value}",
    always=True,
)
_SHAPE = ProblemFlag(
    "shape",
    read_shapes,
    "DIMS",
    "Permute a tensor of this shape, such as 64x256x56x56.",
    has_commas=True,
    role=Role.SHAPE,
    label="{value}",
)
_PERM = ProblemFlag(
    "perm", read_perm, "DIMS", "The new order of its dimensions, as in 0,2,3,1.", has_commas=True
)
_OUT_DTYPE = ProblemFlag(
    "out_dtype",
    _read_fp8,
    "TYPE",
    "Cast to fe4m3 or fe5m2, and write both the matrix and its transpose.",
)
_SCALES = ProblemFlag(
    "scales",
    one_of(*CAST_OUTPUTS),
    "NAME",
    "Scale a cast: tensor uses a given scale, and block finds one for every 128 values. [none]",
    default="none",
)


@dataclass(frozen=True)
class TransposeProblem:
    """Each packed row-major m x n matrix of the batch becomes a packed row-major n x m one.

    With a `shape`, m, n and the batch have no meaning, and that packed tensor is permuted.
    """

    m: int = _size("m", "Rows of the row-major input. [1024]")
    n: int = _size("n", "Columns of the input. [1024]")
    dtype: DType = declared(_DTYPE)
    batch: int = declared(problem_fields.BATCH_FLAG)
    seed: int = declared(problem_fields.SEED_FLAG)
    shape: Shape | None = declared(_SHAPE)
    perm: Perm | None = declared(_PERM)
    out_dtype: DType | None = declared(_OUT_DTYPE)
    scales: str = declared(_SCALES)

    operation = "transpose"
    flops = 0
    arithmetic = None

    @property
    def call(self) -> CallingConvention:
        if not self.out_dtype:
            return CallingConvention(("x",), scalars=(("perm", self.perm),) if self.perm else ())
        given = ("scale",) if self.scales == "tensor" else ()
        return CallingConvention(("x",), (*given, *CAST_OUTPUTS[self.scales][1:]))

    @property
    def tensor(self) -> tuple[Sequence[int], Sequence[int]]:
        """The input's shape, and the order of its dimensions in the output."""
        if self.shape and self.perm:
            return self.shape, self.perm
        if self.batch > 1:
            return (self.batch, self.m, self.n), (0, 2, 1)
        return (self.m, self.n), (1, 0)

    @cached_property
    def permutation(self) -> Permutation:
        return Permutation.of(*self.tensor, self.dtype.size)

    @cached_property
    def matrices(self) -> Matrices | None:
        """The same as a batch of matrices, if it is one."""
        if self.shape:
            return self.permutation.as_matrices()
        m, n = self.m, self.n
        return Matrices(Axis(m, n, 1), Axis(n, 1, m), Axis(self.batch, m * n, m * n))

    @property
    def simplified(self) -> str:
        """The shape and the perm that are left, where a shape is given."""
        shape, perm = self.permutation.shape_and_perm()
        return f"{Shape(shape)} by {Perm(perm)}" if self.shape else ""

    @property
    def size_label(self) -> str:
        if self.shape:
            return str(self.shape)
        matrix = f"{self.m}x{self.n}"
        return f"{matrix} x{self.batch}" if self.batch > 1 else matrix

    @property
    def kind_label(self) -> str:
        if self.out_dtype:
            scales = f" scales={self.scales}" * (self.scales != "none")
            return f"{self.dtype} to {self.out_dtype}{scales}"
        if not self.shape:
            return self.dtype.name
        is_simpler = len(self.permutation.axes) < len(self.shape)
        return f"{self.dtype} by {self.perm}" + f" (as {self.simplified})" * is_simpler

    @property
    def stored_bytes(self) -> int:
        return self.bytes

    @property
    def bytes(self) -> int:
        elements = math.prod(self.tensor[0])
        if not self.out_dtype:
            return 2 * elements * self.dtype.size
        blocks = self.m * ceil_div(self.n, SCALE_BLOCK) + self.n * ceil_div(self.m, SCALE_BLOCK)
        scales = {"none": 0, "tensor": 2, "block": self.batch * blocks}[self.scales]
        return elements * (self.dtype.size + 2) + F32.size * scales

    def cells(self) -> Cells:
        cells = problem_fields.cells(self)
        return {name: x for name, x in cells.items() if not (self.shape and name in _MATRIX_FLAGS)}


@dataclass(frozen=True)
class ViewProblem(TransposeProblem):
    """The copy of a user's tensor, which may have any strides. No flags give it."""

    view: Permutation = Permutation((), 0)

    @cached_property
    def permutation(self) -> Permutation:
        return self.view

    @cached_property
    def matrices(self) -> Matrices | None:
        return self.view.as_matrices()

    @property
    def bytes(self) -> int:
        return 2 * self.view.elements * self.view.size


PROBLEM_FLAGS = list(problem_fields.declaration(TransposeProblem).values())


def make_problem(flags: Mapping[str, Any]) -> TransposeProblem:
    """The type is not the flag's default, since a problem's name gives it in any case."""
    usual = BF16 if "out_dtype" in flags else F32
    problem = problem_fields.made_from(TransposeProblem, {"dtype": usual, **flags})
    if refusal := next(_refusals(problem, flags), None):
        raise refusal
    return problem


def _refusals(problem: TransposeProblem, flags: Mapping[str, Any]) -> Iterator[Refusal]:
    shape, perm = problem.shape, problem.perm
    if perm and not shape:
        yield Refusal(f"--perm={perm} needs a --shape with as many dimensions", {"perm": None})
    if shape and len(shape) != len(perm or ()):
        has = f", and --perm={perm} has {len(perm)}" if perm else "; give their order as --perm"
        backwards = Perm(reversed(range(len(shape))))
        yield Refusal(f"--shape={shape} has {len(shape)} dimensions{has}", {"perm": backwards})
    if shape and (given := [name for name in _MATRIX_FLAGS if name in flags]):
        reason = f"--shape and --{given[0]} both give the sizes; leave one of them out"
        yield Refusal(reason, dict.fromkeys(given))
    if shape and problem.bytes > _MAX_BYTES:
        yield Refusal(f"--shape={shape} has more than 2^59 bytes")
    if shape and problem.out_dtype:
        reason = "--out_dtype casts matrices: give --m, --n and --batch_count, and no --shape"
        yield Refusal(reason, {"out_dtype": None, "scales": None})
    if problem.scales != "none" and not problem.out_dtype:
        reason = f"--scales={problem.scales} is for a cast; give --out_dtype"
        yield Refusal(reason, {"out_dtype": FP8[0]})
    if problem.out_dtype and problem.dtype not in CAST_INPUTS:
        yield Refusal(f"--dtype={problem.dtype}: a cast reads bf16, f16 or f32", {"dtype": BF16})
