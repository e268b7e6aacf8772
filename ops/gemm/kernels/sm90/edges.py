"""Loads of a tile that hangs over the last row of A or B.

TMA takes about three times as long to fill a row with zeros as to fetch one. The block with that
tile then falls behind its neighbours, and no longer shares their requests to L2: up to 25% in all
(H100). So it loads its rows as one or two strips of half the height, which may overlap. The other
rows keep what the stage held, and their sums are never stored. With five or six shorter strips,
shallow rings lost 10%.
"""

from functools import reduce
from operator import add
from typing import Any

import cutlass
from cutlass import Int32, cute
from cutlass.cute.nvgpu import cpasync

from ....kernels import record
from ....kernels.tiles import Fixed
from ....kernels.tma import shared_pointer
from ...families.sm90_plan import (
    SWIZZLE_ROWS,
    Sm90Kernel,
    atom_bytes,
    loaded_rows,
    strip_rows,
)
from ..tensors import INTEGERS, Place
from .pipeline import Loader, Position, load_op, stage_swizzle


def _strip_layout(kernel: Sm90Kernel, side: int) -> Any:
    length = 8 * atom_bytes(kernel, side) // kernel.input(side).dtype.bits
    return cute.make_layout((strip_rows(kernel, side), length), stride=(length, 1))


def make_strip_load(kernel: Sm90Kernel, side: int, matrix: Any) -> Any:
    """Return the TMA descriptor of a strip of A or B, or None."""
    if not strip_rows(kernel, side):
        return None
    layout = _strip_layout(kernel, side)
    swizzled = cute.make_composed_layout(stage_swizzle(kernel, side), 0, layout)
    return cpasync.make_tiled_tma_atom(load_op(kernel, side), matrix, swizzled, layout.shape)


class EdgeTile(Fixed):
    """The loads of one tile. Each block that shares it loads the rows of its own share."""

    def __init__(self, loader: Loader, strips: tuple[Any, Any], place: Place) -> None:
        self.loader, self.strips, self.place, self.kernel = loader, strips, place, loader.kernel

    def _left(self, side: int) -> Any:
        """Return the matrix's rows from the tile's first on."""
        return self.strips[side].tma_tensor.shape[0] - self.place[side] * self.kernel.tile[side]

    def is_short(self) -> Any:
        short = cutlass.Boolean(False)
        for side in (0, 1):
            if self.strips[side]:
                short |= self._left(side) <= self.kernel.tile[side] - SWIZZLE_ROWS
        return short

    def _first(self, side: int, share: Any) -> Any:
        return share * loaded_rows(self.kernel, side) if self.kernel.cluster[1 - side] > 1 else 0

    def _rows(self, side: int, share: Any) -> Any:
        """Return the rows of that share which are needed. A strip begins where the swizzle does."""
        left = cutlass.max(0, self._left(side) - self._first(side, share))
        rows = cutlass.min(left, loaded_rows(self.kernel, side))
        return (rows + SWIZZLE_ROWS - 1) & -SWIZZLE_ROWS

    def _lines(self, side: int, share: int) -> Any:
        """Return the rows that arrive for that share. Those in both strips do so twice."""
        whole, strip = loaded_rows(self.kernel, side), strip_rows(self.kernel, side)
        if not strip:
            return whole
        rows = self._rows(side, share)
        return INTEGERS.select(
            rows == whole, whole, (Int32(rows > 0) + Int32(rows > strip)) * strip
        )

    def _bytes(self) -> Any:
        """Lines of one size are counted together, so that they take one multiplication."""
        kernel, lines = self.kernel, dict[int, Any]()
        for side in (0, 1):
            size = kernel.stage_bytes(side) // kernel.tile[side]
            for share in range(kernel.cluster[1 - side]):
                lines[size] = lines.get(size, 0) + self._lines(side, share)
        return reduce(add, (count * size for size, count in lines.items()))

    @cute.jit
    def fill(self, at: Position, k_tile: Any) -> None:
        self.loader.ring.acquire(at, self._bytes())
        for side in cutlass.range_constexpr(2):
            if cutlass.const_expr(self.strips[side] is None):
                self.loader.issue(side, at.stage, self.place, k_tile)
            else:
                self._issue_share(side, at.stage, k_tile)

    @cute.jit
    def _issue_share(self, side: cutlass.Constexpr, stage: Any, k_tile: Any) -> None:
        rows, strip = self._rows(side, self.loader.shares[side]), strip_rows(self.kernel, side)
        if rows == loaded_rows(self.kernel, side):
            self.loader.issue(side, stage, self.place, k_tile)
        elif rows > 0:
            self._issue_strip(side, stage, 0, k_tile)
            if rows > strip:
                self._issue_strip(side, stage, rows - strip, k_tile)

    def _issue_strip(self, side: int, stage: Any, row: Any, k_tile: Any) -> None:
        kernel, ring, load = self.kernel, self.loader.ring, self.strips[side]
        layout, line = _strip_layout(kernel, side), atom_bytes(kernel, side)
        element = getattr(cutlass, f"Uint{kernel.input(side).dtype.bits}")
        row += self._first(side, self.loader.shares[side])
        start = ring.addresses[side] + stage * kernel.stage_bytes(side) + row * line
        record.note_hardware(f"copy {'AB'[side]}, at its edge", "TMA")
        number, batch = self.place.source(kernel, side)
        for atom, k in enumerate(range(0, kernel.tile.k, layout.shape[1])):
            corner = (number * kernel.tile[side] + row, k_tile * kernel.tile.k + k)
            from_corner = cute.domain_offset((*corner, batch), load.tma_tensor)
            far = cute.local_tile(from_corner, layout.shape, (0, 0, 0))
            address = start + atom * kernel.tile[side] * line
            near = cute.make_tensor(
                shared_pointer(element, address, stage_swizzle(kernel, side)), layout
            )
            grouped = (cute.group_modes(near, 0, 2), cute.group_modes(far, 0, 2))
            target, source = cpasync.tma_partition(load.atom, 0, cute.make_layout(1), *grouped)
            options = self.loader.options[side]
            cute.copy(load.atom, source, target, tma_bar_ptr=ring.full + stage, **options)
