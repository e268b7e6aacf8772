"""The cast-transpose in plain torch, which the kernel must equal bit for bit."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ...arith import ceil_div
from ...binding import ResultSpec, packed_strides
from ..problem import SCALE_BLOCK
from .kernel import LEAST_AMAX


def results(shape: Sequence[int], dtype: torch.dtype, scales: str) -> list[ResultSpec]:
    """Block scales are column-major, as a GEMM takes those of A."""
    *leading, m, n = shape
    shapes = [(*leading, m, n), (*leading, n, m)]
    found = [ResultSpec(x, packed_strides(x), dtype) for x in shapes]
    if scales == "tensor":
        found.append(ResultSpec((), (), torch.float32))
    for lines, length in ((m, n), (n, m)) if scales == "block" else ():
        count = ceil_div(length, SCALE_BLOCK)
        strides = (*packed_strides((*leading, count, lines))[:-2], 1, lines)
        found.append(ResultSpec((*leading, lines, count), strides, torch.float32))
    return found


def cast_transpose(
    x: Tensor, dtype: torch.dtype, scales: str, scale: Tensor | None = None
) -> list[Tensor]:
    """Return the outputs in the order of `CAST_OUTPUTS`."""
    if scales == "block":
        (out, of_rows), (out_t, of_columns) = _by_blocks(x, dtype), _by_blocks(x.mT, dtype)
        return [out, out_t, of_rows, of_columns]
    out = _saturated(x.float() if scale is None else x.float() * (1 / scale.reshape(())), dtype)
    both = [out, out.mT.clone(memory_format=torch.contiguous_format)]
    return both if scales == "none" else [*both, x.abs().amax().float()]


def _saturated(x: Tensor, dtype: torch.dtype) -> Tensor:
    largest = torch.finfo(dtype).max
    return x.clamp(-largest, largest).to(dtype).contiguous()


def _by_blocks(x: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    length = x.shape[-1]
    whole = torch.nn.functional.pad(x, (0, -length % SCALE_BLOCK))
    blocks = whole.unflatten(-1, (whole.shape[-1] // SCALE_BLOCK, SCALE_BLOCK))
    amax = blocks.nan_to_num().abs().amax(-1).float().clamp(min=LEAST_AMAX)
    scale = amax * (1 / torch.finfo(dtype).max)
    quotients = (blocks.float() * (1 / scale)[..., None]).flatten(-2)[..., :length]
    return _saturated(quotients, dtype), scale.mT.contiguous().mT
