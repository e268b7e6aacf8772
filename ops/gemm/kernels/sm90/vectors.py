"""A tile's bias and scales in registers. They are loaded before its mainloop, which hides that.

Along M each thread loads its own rows. Along N a warp holds each pair of columns once, in one of
its lanes, and shuffles hand them round: 256 columns then take 4 or 8 registers, and not 64.
"""

from typing import Any

from cutlass import Int32, Int64, cute

from ....arith import ceil_div
from ....kernels import memory
from ....kernels.convert import unpack
from ....kernels.tiles import Coord, Fixed, plus
from ...families.sm90_plan import Sm90Kernel, group_tile
from ...instructions import WGMMA_M
from ...operands import Operand
from ..tensors import Output, Place, weights_index

_WARP_COLUMNS = 64


class _Vector(Fixed):
    """The words stay packed until they are used, since unpacking would wait for the loads."""

    def __init__(
        self, kernel: Sm90Kernel, operand: Operand, tensor: Any, start: Coord, batch: Any, row: Any
    ) -> None:
        self.operand, self.lane, size = operand, cute.arch.lane_idx(), operand.dtype.size
        base = Int64(tensor.iterator.toint()) + Int64(batch) * Int64(tensor.stride[2]) * size
        rows, columns = group_tile(kernel)

        def load(side: int, offset: Any, count: int) -> memory.Words:
            position, extent = start[side] + offset, tensor.shape[side]
            index = weights_index(kernel, side, position, extent)
            return memory.load(base + Int64(index) * size, count * size, position < extent)

        are_neighbours = not kernel.operands.epilogue.activation.is_interleaved
        self.run = 2 if are_neighbours and operand.align >= 2 * size else 1
        if operand.varies[0]:
            slabs = range(0, rows, WGMMA_M)
            self.words = [[load(0, row + slab + i, 1) for i in (0, 8)] for slab in slabs]
        elif operand.varies[1]:
            firsts = (
                i * _WARP_COLUMNS + 2 * self.lane for i in range(ceil_div(columns, _WARP_COLUMNS))
            )
            self.words = [
                [load(1, first + i, self.run) for i in range(0, 2, self.run)] for first in firsts
            ]
        else:
            self.words = [[memory.load(base, size)] * 2] * ceil_div(rows, WGMMA_M)

    def block(self, slab: int, column: int) -> list[Any]:
        """Return the elements beside a thread's four sums in the 64 x 8 block at `column`."""
        dtype = self.operand.dtype
        if not self.operand.varies[1]:
            upper, lower = (unpack(words, dtype, 1)[0] for words in self.words[slab])
            return [upper, upper, lower, lower]
        source = column % _WARP_COLUMNS // 2 + (self.lane & 3)
        runs = (
            [Int32(cute.arch.shuffle_sync(word, source)) for word in words]
            for words in self.words[column // _WARP_COLUMNS]
        )
        return [value for words in runs for value in unpack(words, dtype, self.run)] * 2


class Vectors(Fixed):
    """Making one starts the loads, for the share at `corner`. `row` is the thread's first."""

    def __init__(
        self, kernel: Sm90Kernel, out: Output, place: Place, corner: Coord, row: Any
    ) -> None:
        start = plus(place.corner(kernel), corner)
        pairs = zip(kernel.operands.epilogue_inputs, out.inputs, strict=True)
        self.vectors = {
            name: _Vector(kernel, operand, tensor, start, place.batch, row)
            for (name, operand), tensor in pairs
            if not operand.is_matrix
        }

    def beside(self, slab: int, columns: range) -> dict[str, list[Any]]:
        """Return each vector's elements beside the sums of the blocks at those columns."""
        return {
            name: [value for column in columns for value in vector.block(slab, column)]
            for name, vector in self.vectors.items()
        }
