"""A transpose config, what the cases of all variants share, and the case of a batch of matrices."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, NoReturn

from ..errors import Refusal
from ..explain.analysis import Grid
from ..hardware.accesses import Addressing, Coord, GlobalMatrix
from ..protocol import Cells
from . import skew
from .axes import Matrices
from .kernel import PREFETCHING, VECTOR_BYTES, Threads, TransposeArguments, TransposeKernel
from .problem import TransposeProblem


class TransposeConfig(NamedTuple):
    variant: str
    cta_m: int
    cta_n: int
    threads: Threads


@dataclass(frozen=True)
class TransposeCase(ABC):
    problem: TransposeProblem
    config: TransposeConfig

    @property
    @abstractmethod
    def kernel(self) -> Any: ...

    @property
    @abstractmethod
    def access_bytes(self) -> tuple[int, int]:
        """The widths of a thread's global loads and stores."""

    @property
    @abstractmethod
    def blocks(self) -> int: ...

    @abstractmethod
    def grid(self) -> Grid: ...

    @abstractmethod
    def remarks(self) -> dict[str, str]:
        """Say what a reader of `explain` must know to follow the layouts."""

    @abstractmethod
    def addressing(self) -> Addressing: ...

    @property
    def tile_bytes(self) -> int:
        return self.config.cta_m * self.config.cta_n * self.problem.dtype.size

    @property
    def label(self) -> str:
        variant, cta_m, cta_n, threads = self.config
        return f"{variant} {cta_m}x{cta_n}, {threads} threads"

    def flags(self) -> Cells:
        threads = self.config.threads
        shown = str(threads) if threads.across else threads.total
        return {**self.config._asdict(), "threads": shown}

    def cells(self) -> Cells:
        load, store = self.access_bytes
        simplified = {"Simplified": self.problem.simplified} if self.problem.shape else {}
        return {"load_bytes": load, "store_bytes": store, **simplified}

    def scratch_bytes(self, resident: int) -> int:
        return 0

    def with_timeline(self) -> NoReturn:
        raise Refusal(
            "--timeline follows the warp roles of a Hopper GEMM, and a transpose has none"
        )

    def tracks(self, scratch: Any) -> list[Any]:
        return []


class CopyCase(TransposeCase):
    """It moves bits from one tensor to another."""

    @abstractmethod
    def arguments(self, source: int, target: int) -> Any: ...

    @property
    @abstractmethod
    def alignments(self) -> tuple[int, int]:
        """The source's and the target's addresses must be multiples of so many bytes."""


class MatrixCase(CopyCase):
    """The rules accept one only if the problem is a batch of matrices."""

    @cached_property
    def kernel(self) -> TransposeKernel:
        return TransposeKernel(element_bytes=self.problem.dtype.size, **self.config._asdict())

    @property
    def matrices(self) -> Matrices:
        assert self.problem.matrices
        return self.problem.matrices

    @cached_property
    def sizes(self) -> tuple[int, int, int]:
        m, n, batch = self.matrices
        return m.extent, n.extent, batch.extent

    @property
    def access_bytes(self) -> tuple[int, int]:
        return self.kernel.access_bytes, self.kernel.access_bytes

    @property
    def alignments(self) -> tuple[int, int]:
        return self.kernel.alignment, self.kernel.alignment

    @property
    def tile_counts(self) -> tuple[int, int, int]:
        """The grid has this many tiles along m, along n, and over the batch."""
        m, n, batch = self.sizes
        return *self.kernel.tile_counts(m, n), batch

    @property
    def blocks(self) -> int:
        return math.prod(self.tile_counts)

    def grid(self) -> Grid:
        return matrix_grid(self.kernel, self.sizes)

    def remarks(self) -> dict[str, str]:
        remarks = {"modes": "both matrices are (m,n,batch)"}
        if self.config.variant in PREFETCHING:
            remarks["prefetch"] = "each block also has L2 fetch as much input for later blocks"
        if self.config.variant == "realigned":
            remarks["skew"] = (
                "each row of s1 begins further on, by an offset that its address gives"
            )
        return remarks

    def addressing(self) -> Addressing:
        (m, n, _), size = self.sizes, self.kernel.element_bytes
        matrices = {
            "In": GlobalMatrix(self.sizes, (n, 1), size),
            "Out": GlobalMatrix(self.sizes, (1, m), size),
        }
        return Addressing(matrices, self._skew if self.kernel.halo_rows else None)

    def _skew(self, access: str, at: Coord) -> tuple[Coord, Coord]:
        """Move a realigned lane to where it really goes in shared memory, and in global memory."""
        (row, column), (m, n, _), kernel = at, self.sizes, self.kernel
        size = kernel.element_bytes
        if access == "load":
            vectors, rest = divmod(skew.row_skew(kernel, 0, n, row), VECTOR_BYTES)
            return (row, column + vectors * kernel.access_elements), (row, column - rest // size)
        row -= skew.early_rows(kernel, column * m * size)
        read = row + kernel.halo_rows
        if size < kernel.word_bytes:
            read += skew.first_word(kernel, n, m, column) * kernel.word_bytes // size
        return (read, column + skew.row_skew(kernel, 0, n, read) // size), (row, column)

    def arguments(self, source: int, target: int) -> TransposeArguments:
        m, n, batch = self.matrices
        return TransposeArguments(
            *self.sizes, source, m.source, batch.source, target, n.target, batch.target
        )


def matrix_grid(kernel: Any, sizes: tuple[int, int, int]) -> Grid:
    """Describe the order in which `kernels.grid` deals out the tiles."""
    m, n, batch = sizes
    counts, along_n = kernel.tile_counts(m, n), kernel.goes_along_n(m)

    def visit(block: int) -> tuple[int, int]:
        rest, place = divmod(block, kernel.band)
        bands, inner = divmod(rest, counts[along_n])
        outer = bands * kernel.band + place
        return (outer, inner) if along_n else (inner, outer)

    filled = m * n / math.prod((*counts, *kernel.tile))
    return Grid((counts[0], counts[1], batch), kernel.tile, 1, filled, visit)
