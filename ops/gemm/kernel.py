"""What a GEMM kernel fixes at compile time. Each family extends `GemmKernel` with its own plan.

A kernel sees A as (M, K), B as (N, K), and the other operands as (M, N). With swapped operands it
computes the transposed product, so its M is the problem's n.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from ..dtypes import F16, F32, F64, FP8, S8, S32, DType
from ..flags.problem_fields import Role, departures
from .arguments import GemmArguments, ProblemShape
from .epilogue import IDENTITY, Epilogue
from .instructions import FP8_CC, MMA_SYNC, Shape
from .operands import Content, Operand, OperandRole
from .weights.layout import WeightFormat

ANY_CC = 1024  # cutlass_profiler's max_cc for a kernel that all later cards run.


class SplitK(StrEnum):
    """Who adds up the parts of a tile."""

    NONE = ""
    SERIAL = "serial"
    PARALLEL = "parallel"
    STREAM = "stream"
    CLUSTER = "cluster"  # Serial, through the shared memory of a cluster that holds all slices.


class Operands(NamedTuple):
    """All that a kernel's code depends on in a problem."""

    a: Operand
    b: Operand
    d: Operand
    others: tuple[tuple[str, Operand], ...]  # Those of `arguments.OPTIONAL` that are read.
    accum: DType
    fast_accum: bool
    input_transforms: tuple[str, str]  # Of the elements of A and B.
    epilogue: Epilogue
    groups: int = 0  # The most that a kernel with groups along m takes.
    weights: WeightFormat | None = None  # Where the problem's B is narrow.
    cuts_k: bool = False  # Whether it has groups along k, which may be any number.

    @property
    def has_groups(self) -> bool:
        return self.groups > 0 or self.cuts_k

    @property
    def named(self) -> dict[str, Operand]:
        return {"a": self.a, "b": self.b, **dict(self.others), "d": self.d}

    @property
    def epilogue_inputs(self) -> tuple[tuple[str, Operand], ...]:
        return tuple(pair for pair in self.others if pair[1].role == OperandRole.EPILOGUE)

    @property
    def has_block_scales(self) -> bool:
        """Whether the mainloop applies scales."""
        return bool(self.others) and any(
            x.role == OperandRole.MAINLOOP and x.content == Content.SCALES for _, x in self.others
        )

    @property
    def scales_each_column(self) -> bool:
        """Whether B's block scales are for single columns, as A's are for single rows."""
        return self.epilogue.has_block_scales and 1 in dict(self.others)["scale_b"].blocks

    @property
    def converts_fp8(self) -> bool:
        """Whether it takes the hardware's fp8. Narrow weights are decoded without that."""
        return any(x.dtype in FP8 and x.content != Content.CODES for x in self.named.values())

    @property
    def has_unaligned_gaps(self) -> bool:
        """Whether an operand's `pitch_align` is set."""
        own = self.a.pitch_align or self.b.pitch_align or self.d.pitch_align
        return bool(own or (self.others and any(x.pitch_align for _, x in self.others)))

    @property
    def c(self) -> Operand | None:
        """None when C is not read."""
        return dict(self.others).get("c") if self.others else None

    def mapped(self, change: Callable[[str, Operand], Operand]) -> Operands:
        a, b, *inputs, d = ((name, change(name, x)) for name, x in self.named.items())
        return self._replace(a=a[1], b=b[1], d=d[1], others=tuple(inputs))

    @property
    def swapped(self) -> Operands:
        inputs = tuple((name, x.transposed) for name, x in self.others)
        return self._replace(a=self.b, b=self.a, d=self.d.transposed, others=inputs)

    @property
    def partial_type(self) -> DType:
        """Sums outside the mainloop keep the accumulator's type, but f16 is widened."""
        return F32 if self.accum == F16 else self.accum

    @property
    def scale_type(self) -> DType:
        """The type that the epilogue computes in."""
        if self.accum == F64:
            return F64
        whole = all(x.dtype in (S8, S32) for _, x in self.others)
        return S32 if whole and self.epilogue.activation.is_exact and self.d.dtype == S32 else F32


@dataclass(frozen=True)
class GemmKernel(ABC):
    schedule: str
    operands: Operands
    swapped: bool
    tile: Shape
    inst: Shape
    warps: Shape
    cluster: Shape
    stages: int
    split: SplitK
    pdl: bool
    traced: bool = field(default=False, kw_only=True)  # Whether it records a timeline.

    argument_type = GemmArguments
    folder: ClassVar[str]  # Under `kernels/`. Its `gemm.py` has the launch function.
    persistent: ClassVar[bool] = False  # Whether one block stays on each SM.
    max_cc: ClassVar[int] = ANY_CC

    def __post_init__(self) -> None:
        if self.operands.has_unaligned_gaps:
            object.__setattr__(self, "operands", self.operands.mapped(lambda _, x: self.assumed(x)))

    def assumed(self, operand: Operand) -> Operand:
        """Return what the code relies on. Pitches are arguments, so packed problems share it."""
        return operand._replace(pitch_align=0)

    def source(self, side: int) -> Operand:
        """Return A for side 0, which spans M, and B for side 1, which spans N."""
        return self.operands.b if side else self.operands.a

    def input(self, side: int) -> Operand:
        """Return the same as the mainloop loads it."""
        return self.source(side)

    def mma_type(self, side: int) -> DType:
        """Return the type in which A or B is multiplied."""
        weights = self.operands.weights
        return weights.wide if weights else self.source(side).dtype

    def is_packed(self, side: int) -> bool:
        """Return whether A or B is narrow weights, which have a layout of their own."""
        return self.source(side).content == Content.CODES

    def input_bytes(self, side: int, elements: int) -> int:
        """Return the size of so many elements of A (side 0) or B (side 1)."""
        return self.source(side).dtype.bytes_of(elements)

    @property
    def weights_side(self) -> int:
        """The side on which the problem's B lies."""
        return 0 if self.swapped else 1

    @property
    def is_grouped(self) -> bool:
        """Whether groups cut m, which is the side that the weights do not lie on."""
        return self.operands.groups > 0

    @property
    def is_gated(self) -> bool:
        return self.operands.epilogue.activation.is_gate

    @property
    def takes_parts(self) -> bool:
        """Whether it heeds `WeightParts`."""
        return False

    def in_d(self, pair: tuple[Any, ...]) -> tuple[Any, Any]:
        """Return a place or an extent among the sums as one in D. A gate halves B's side."""
        rows, columns = pair[:2]
        if not self.is_gated:
            return rows, columns
        return (rows // 2, columns) if self.swapped else (rows, columns // 2)

    def extents(self, shape: ProblemShape, operand: str) -> tuple[Any, Any]:
        """Return the rows and columns of the named operand. A vector counts as repeated."""
        if operand == "d":
            return self.in_d(shape)
        return {"a": (shape.m, shape.k), "b": (shape.n, shape.k)}.get(operand, (shape.m, shape.n))

    def batches(self, shape: ProblemShape, operand: str) -> Any:
        """Return how many matrices the named one has. A group's vector goes by stride alone."""
        x = self.operands.named[operand]
        if self.operands.cuts_k and x.role == OperandRole.INPUT:
            return 1
        return 1 if self.is_grouped and not (x.per_group and x.is_matrix) else shape.batch

    def span(self, side: int) -> int:
        """Return the rows (side 0) or the columns that a cluster covers."""
        return self.tile[side] * self.cluster[side]

    def repacks(self, side: int) -> bool:
        """Return whether A or B is first copied to the workspace, in the form that is loaded."""
        return self.input(side) != self.source(side)

    def transposes(self, side: int) -> bool:
        return self.input(side).inner != self.source(side).inner

    @property
    def is_simt(self) -> bool:
        return self.inst.m == 1

    @property
    def promotes(self) -> bool:
        """Whether the tensor cores' short fp8 sums are added into true f32 ones as it goes."""
        return self.mma_type(0) in FP8 and not self.operands.fast_accum

    @property
    def cluster_size(self) -> int:
        return self.cluster.m * self.cluster.n * self.cluster.k

    @property
    def min_cc(self) -> int:
        operands = self.operands
        needs = [x.min_cc for x in MMA_SYNC.get(self.mma_type(0), ()) if x.shape == self.inst]
        return max([90 if self.pdl else 80, FP8_CC * operands.converts_fp8, *needs])

    @property
    def module(self) -> str:
        return f"{__package__}.kernels.{self.folder}.gemm"

    @abstractmethod
    def name_parts(self) -> Iterator[str]:
        """Yield what the family adds to the name."""

    @cached_property
    def name(self) -> str:
        """Types, tile, cluster and layouts appear as the problem has them, swapped or not."""
        o = self.operands.swapped if self.swapped else self.operands
        order = -1 if self.swapped else 1
        types = (o.a.dtype, o.b.dtype, o.accum, o.c.dtype if o.c else "void", o.d.dtype)
        outputs = "".join("nt"[x.inner] for x in (o.c, o.d) if x)
        transforms = zip("ab", o.input_transforms, strict=True)
        epilogue = departures(o.epilogue, Role.ARITHMETIC).items()
        parts = [
            "tileprof",
            self.schedule,
            *(str(dtype).replace("fe", "e") for dtype in types),
            joined((*self.tile[:2][::order], self.tile.k)),
            joined(self.cluster[:2][::order]),
            str(self.stages),
            "nt"[o.a.inner] + "tn"[o.b.inner] + outputs,
            f"warps{joined(self.warps)}",
            f"inst{joined(self.inst)}",
            f"align{joined(tuple(8 * x.align // x.dtype.bits for x in (o.a, o.b, o.d)))}",
            *self.name_parts(),
            *(f"{operand}{name}" for operand, name in transforms if name != IDENTITY),
            *(
                f"{flag.removesuffix('_transform')}{value}".replace("_", "")
                for flag, value in epilogue
            ),
            "eachcolumn" if o.scales_each_column else "",
            f"every{o.weights.granule}" if o.weights and o.weights.granule else "",
            "zeropoints" if o.weights and o.weights.has_zero_points else "",
            f"groups{o.groups}" if o.groups else "",
            "kgroups" if o.cuts_k else "",
            "swap" if self.swapped else "",
            "fastaccum" if o.fast_accum else "",
            f"{self.split}k{self.cluster.k if self.cluster.k > 1 else ''}" if self.split else "",
            "pdl" if self.pdl else "",
            "traced" if self.traced else "",
        ]
        return "_".join(filter(None, parts))


def register_limit(threads: int) -> int:
    """Return a thread's limit. A quarter of an SM has 512 registers a lane for its warps."""
    return min(255, 512 // -(-threads // 128) // 8 * 8)


def joined(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))
