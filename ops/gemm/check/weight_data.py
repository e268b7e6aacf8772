"""Random codes, scales and zero points for narrow weights."""

import torch

from ...dtypes import E4M3, MXFP4, NVFP4
from ..operands import Content, OperandRole
from ..packing.decoding import E8M0_ONE
from ..problem import GemmProblem
from ..weights.formats import GLOBAL_SCALE

_WHOLE_E4M3 = 15  # Every whole number up to this is one.


def names(p: GemmProblem) -> list[str]:
    """Return the tensors that are packed together. There are none unless B is narrow."""
    return ["b", *p.tensors(OperandRole.PACKED)] if p.has_narrow_weights else []


def whole_sizes(p: GemmProblem) -> tuple[int, int]:
    """Return the largest and the typical size of a whole weight."""
    dtype = p.b.dtype
    codes = _WHOLE_E4M3 if dtype == E4M3 else int(dtype.largest * (1 if dtype.is_integer else 2))
    largest = (codes + 1) * (2 if p.zero_points else 1) * (4 if dtype == NVFP4 else 2)
    return largest, largest // 2


def values(
    p: GemmProblem, name: str, is_whole: bool, generator: torch.Generator, shape: torch.Size
) -> torch.Tensor:
    """Every code occurs. The scales make the weights small whole numbers, or about [-1, 1]."""
    kept, dtype, device = p.storage[name], p.b.dtype, generator.device

    def integers(low: float, high: float) -> torch.Tensor:
        return torch.randint(int(low), int(high) + 1, shape, generator=generator, device=device)

    def uniform(low: float, high: float) -> torch.Tensor:
        return torch.empty(shape, device=device).uniform_(low, high, generator=generator)

    if kept.content == Content.ZERO_POINTS:
        return integers(dtype.lowest, dtype.largest)
    if kept.content == Content.CODES:
        if dtype != E4M3:
            return integers(kept.dtype.lowest, kept.dtype.largest)
        return integers(-_WHOLE_E4M3, _WHOLE_E4M3).float() if is_whole else uniform(-1, 1)
    if dtype == MXFP4:
        return E8M0_ONE + (integers(1, 2) if is_whole else integers(-4, -2))
    if is_whole:
        return (integers(0, 1) * 2 - 1) * integers(1, 2) * (2.0 if name == GLOBAL_SCALE else 1.0)
    is_inner = dtype == E4M3 or (dtype == NVFP4 and name != GLOBAL_SCALE)
    return uniform(0.5, 1.5) / (1 if is_inner else dtype.largest)
