"""The cases of the two general variants."""

import math
from functools import cached_property
from typing import Any

from ...arith import ceil_div
from ...explain.analysis import Grid
from ...hardware.accesses import Addressing, Coord, GlobalMatrix
from ..axes import MAX_RANK, Permutation
from ..case import CopyCase
from ..kernel import VECTOR_BYTES
from ..shapes import Shape
from .box import Box, fitted_box
from .kernel import DirectArguments, DirectKernel, Span, StagedArguments, StagedKernel
from .places import Integers, StagedTile, source_offset
from .staging import Staging, best_staging, cuts, padded


class _GeneralCase(CopyCase):
    @property
    def permutation(self) -> Permutation:
        return self.problem.permutation.widened()

    @property
    def alignments(self) -> tuple[int, int]:
        return self.permutation.alignment, self.access_bytes[1]

    def _fixed(self) -> dict[str, Any]:
        _, cta_m, cta_n, threads = self.config
        tile = {"cta_m": cta_m, "cta_n": cta_n, "threads": threads}
        form = {"unit_bytes": self.permutation.size, "rank": len(self.permutation.axes)}
        return {"element_bytes": self.problem.dtype.size, **tile, **form}

    def remarks(self) -> dict[str, str]:
        together = self.permutation.size // self.problem.dtype.size
        remarks = {"accesses": "they are numbered in one row; their places follow at run time"}
        return remarks | (
            {"elements": f"{together} neighbours move as one"} if together > 1 else {}
        )

    def addressing(self) -> Addressing:
        flat = GlobalMatrix((1, self.permutation.elements, 1), (0, 1), self.permutation.size)
        return Addressing({"In": flat, "Out": flat}, self._places)

    def _places(self, access: str, at: Coord) -> tuple[Coord, Coord]:
        size = self.permutation.size
        shared, memory = self._offsets(access, at[1])
        return (0, shared // size), (0, memory // size)

    def _offsets(self, access: str, element: int) -> tuple[int, int]:
        """Find where the first tile's access goes in shared and in global memory, in bytes."""
        raise NotImplementedError


class DirectCase(_GeneralCase):
    @cached_property
    def kernel(self) -> DirectKernel:
        return DirectKernel(**self._fixed())

    @property
    def access_bytes(self) -> tuple[int, int]:
        return self.permutation.size, self.permutation.size

    @property
    def blocks(self) -> int:
        return ceil_div(self.permutation.elements, self.kernel.tile_units)

    def grid(self) -> Grid:
        filled = self.permutation.elements / (self.blocks * self.kernel.tile_units)
        return Grid((self.blocks, 1, 1), self.config[1:3], 1, filled, lambda block: (block, 0))

    def arguments(self, source: int, target: int) -> DirectArguments:
        axes, size, _ = self.permutation
        spans = padded([Span(x.extent, x.source * size) for x in axes], MAX_RANK, Span(1, 0))
        return DirectArguments(source, target, self.permutation.elements, spans)

    def _offsets(self, access: str, element: int) -> tuple[int, int]:
        number, axes = element % self.permutation.elements, self.arguments(0, 0).axes
        if access == "store":
            return 0, number * self.permutation.size
        return 0, source_offset(Integers(), axes[: self.kernel.rank], number)


class StagedCase(_GeneralCase):
    @cached_property
    def box(self) -> Box:
        along_source = self.config.cta_n * self.problem.dtype.size
        return fitted_box(self.permutation, along_source, self.tile_bytes)

    @cached_property
    def _staging(self) -> Staging:
        return best_staging(self.box, self._fixed())

    @property
    def kernel(self) -> StagedKernel:
        return self._staging.kernel

    @property
    def access_bytes(self) -> tuple[int, int]:
        return VECTOR_BYTES, self.kernel.store_bytes

    @property
    def blocks(self) -> int:
        return math.prod(self.box.counts)

    def grid(self) -> Grid:
        """The first two axes along which blocks go stand for m and n."""
        first, second, *_ = (*(x.tiles for x in cuts(self.box) if x.tiles > 1), 1, 1)
        tiles = (first, second, self.blocks // (first * second))
        filled = self.problem.bytes / 2 / (self.blocks * self.box.bytes)
        return Grid(tiles, self.config[1:3], 1, filled, lambda x: (x % first, x // first))

    def remarks(self) -> dict[str, str]:
        box, order = self.box, self.permutation.source_order[::-1]
        extents = Shape(box.extents[i] for i in order)
        whole = Shape(self.permutation.axes[i].extent for i in order)
        runs = f"{box.source_run[1]:,} bytes in the input and {box.target_run[1]:,} in the output"
        remarks = {**super().remarks(), "box": f"{extents} of {whole}, with runs of {runs}"}
        if self.kernel.is_swizzled:
            remarks["swizzle"] = f"s1 has Sw<3,4,{self._staging.arguments.swizzle}> on its bytes"
        return remarks

    def arguments(self, source: int, target: int) -> StagedArguments:
        return self._staging.arguments._replace(source=source, target=target)

    @cached_property
    def _first_tile(self) -> StagedTile:
        return StagedTile(Integers(), *self._staging, 0)

    def _offsets(self, access: str, element: int) -> tuple[int, int]:
        (kernel, arguments), tile = self._staging, self._first_tile
        if access == "load":
            number = element * kernel.unit_bytes // VECTOR_BYTES % arguments.loads.extent
            address, offset, _ = tile.load(number)
            return offset, address
        place, _ = tile.store(element // kernel.vector % arguments.stores.extent)
        return tile.element(place), place.memory
