"""The values of narrow weights, from their stored bytes, in plain torch."""

from collections.abc import Mapping

import torch
from torch import Tensor

from ...dtypes import E4M3, MXFP4, S4
from ...verify.buffers import Block, torch_type
from ..operands import Storage
from ..problem import GemmProblem
from ..weights.formats import GLOBAL_SCALE, SCALES, ZERO_POINTS

E2M1 = (0, 0.5, 1, 1.5, 2, 3, 4, 6)
E8M0_ONE = 127  # The code of a scale of 1.


def repeated(tensor: Tensor, kept: Storage, block: Block) -> Tensor:
    """Return the element of a (batches, rows, columns) tensor that applies at each place."""
    tensor = tensor[block[0]] if kept.batched else tensor
    for axis, extent, cut in zip((1, 2), kept.extents, block[1:], strict=True):
        length = cut.stop - cut.start
        if extent is None:
            tensor = tensor.expand(*(length if i == axis else -1 for i in range(3)))
        else:
            first, last = cut.start // extent.block, (cut.stop - 1) // extent.block
            tensor = tensor.narrow(axis, first, last + 1 - first)
            if extent.block > 1:
                places = torch.arange(cut.start, cut.stop, device=tensor.device)
                tensor = tensor.index_select(axis, places // extent.block - first)
    return tensor


def scale_values(p: GemmProblem, scales: Tensor) -> Tensor:
    """Return them in f64. Those of MXFP4 are exponents."""
    return (scales.view(torch.float8_e8m0fnu) if p.b.dtype == MXFP4 else scales).float().double()


def decoded(p: GemmProblem, tensors: Mapping[str, Tensor], block: Block) -> Tensor:
    """Return a block of B in f64. Each tensor has three dimensions, as `p.shape` gives them.

    A value times its group's 16-bit scale is rounded to A's type. Nothing else is.
    """

    def part(name: str) -> Tensor:
        return repeated(tensors[name], p.storage[name], block)

    dtype, codes = p.b.dtype, part("b")
    if dtype.bits == 4:
        ks = torch.arange(block[1].start, block[1].stop, device=codes.device)
        codes = codes >> (ks[:, None] % 2 * 4).byte() & 15
        if dtype == S4:
            codes = (codes ^ 8).char() - 8
        elif not dtype.is_integer:
            codes = torch.tensor(E2M1, device=codes.device)[codes.int() & 7].copysign(
                0.5 - (codes >> 3)
            )
    values = (codes.float() if dtype == E4M3 else codes).double()
    if ZERO_POINTS in tensors:
        values = values - part(ZERO_POINTS)
    if SCALES in tensors:
        values = values * scale_values(p, part(SCALES))
        if p.storage[SCALES].dtype == p.a.dtype:
            values = values.float().to(torch_type(p.a.dtype)).double()
    return values * part(GLOBAL_SCALE) if GLOBAL_SCALE in tensors else values
