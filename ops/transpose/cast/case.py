"""The case of a cast-transpose."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from ...explain.analysis import Grid
from ...hardware.accesses import Addressing, GlobalMatrix
from ..case import TransposeCase, matrix_grid
from ..kernel import VECTOR_BYTES
from .kernel import COUNTER_BYTES, CastArguments, CastKernel


def _store_bytes(row_bytes: int) -> int:
    return next(width for width in (VECTOR_BYTES, 4, 1) if row_bytes % width == 0)


@dataclass(frozen=True)
class CastCase(TransposeCase):
    strides: tuple[int, int] | None = None  # x's pitch and batch stride, if it is not packed

    @property
    def _sizes(self) -> tuple[int, int, int]:
        return self.problem.m, self.problem.n, self.problem.batch

    @property
    def _strides(self) -> tuple[int, int]:
        return self.strides or (self.problem.n, self.problem.m * self.problem.n)

    @cached_property
    def kernel(self) -> CastKernel:
        p = self.problem
        assert p.out_dtype
        load = math.gcd(VECTOR_BYTES, *(x * p.dtype.size for x in (p.n, *self._strides)))
        stores = (_store_bytes(p.m), _store_bytes(p.n))
        return CastKernel(p.dtype, p.out_dtype, p.scales, *self.config[1:], load, stores)

    @property
    def access_bytes(self) -> tuple[int, int]:
        return self.kernel.load_bytes, min(self.kernel.store_bytes)

    @property
    def blocks(self) -> int:
        m, n, batch = self._sizes
        return math.prod(self.kernel.tile_counts(m, n)) * batch

    def grid(self) -> Grid:
        return matrix_grid(self.kernel, self._sizes)

    def remarks(self) -> dict[str, str]:
        return {"modes": "all three matrices are (m,n,batch)"}

    def addressing(self) -> Addressing:
        m, n, _ = sizes = self._sizes
        matrices = {
            "In": GlobalMatrix(sizes, (n, 1), self.problem.dtype.size),
            "Out": GlobalMatrix(sizes, (n, 1), 1),
            "OutT": GlobalMatrix(sizes, (1, m), 1),
        }
        return Addressing(matrices)

    def scratch_bytes(self, resident: int) -> int:
        return COUNTER_BYTES if self.problem.scales == "tensor" else 0

    def arguments(self, at: Mapping[str, int]) -> CastArguments:
        """`at` has the addresses of the tensors and of the counters. Any others are not read."""
        others = (at.get(name, 0) for name in CastArguments._fields[6:])
        return CastArguments(*self._sizes, at["x"], *self._strides, *others)
