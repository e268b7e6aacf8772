"""The values of packed weights, by the arithmetic of the kernels. It undoes `reorder.py`."""

import torch
from torch import Tensor

from ...verify.buffers import torch_type
from ...verify.footprint import BLOCK_ELEMENTS
from ..epilogue import GATE_RUN, Transform
from ..weights.layout import FACTOR_BYTES, LINE_BYTES, SLAB, STEP, WeightFormat
from .described import packed_problem


def unpacked(
    form: WeightFormat, packed: Tensor, n: int, k: int, gate: Transform, dtype: torch.dtype
) -> Tensor:
    """Turn (batches, bytes) into (batches, n, k)."""
    at = form.regions(n, k)
    starts, sizes = (0, at.factors, at.scales), (at.slab_codes, FACTOR_BYTES, at.slab_scales)
    whole = packed.new_empty((len(packed), at.slabs, SLAB, k), dtype=dtype)
    slabs = max(1, BLOCK_ELEMENTS // (SLAB * k))
    for memory, matrix in zip(packed, whole, strict=True):
        regions = [
            memory[start : start + at.slabs * size].view(torch.int32).view(at.slabs, size // 4)
            for start, size in zip(starts, sizes, strict=True)
        ]
        for first in range(0, at.slabs, slabs):
            values, factors = _slabs(form, *(x[first : first + slabs] for x in regions))
            wide = torch.promote_types(dtype, torch.float32)
            matrix[first : first + slabs] = values[..., :k] * factors.to(wide)
    columns = whole.flatten(1, 2)[:, :n]
    if not gate.is_gate:
        return columns.contiguous()
    runs = columns.unflatten(1, (-1, 2, GATE_RUN))
    return runs.transpose(2, 3 if gate.is_interleaved else 1).flatten(1, 3).contiguous()


@torch.library.custom_op("tileprof::unpack", mutates_args=())
def dequantized(packed: Tensor, line: str) -> Tensor:
    """Return (..., n, k) in A's type. As one op, it is not traced into a compiled backward pass."""
    p = packed_problem(line)
    assert p.operands.weights
    described = (p.n, p.k, p.epilogue.activation, torch_type(p.a.dtype))
    values = unpacked(p.operands.weights, torch.atleast_2d(packed), *described)
    return values.view(*packed.shape[:-1], p.n, p.k)


@dequantized.register_fake
def _(packed: Tensor, line: str) -> Tensor:
    p = packed_problem(line)
    return packed.new_empty((*packed.shape[:-1], p.n, p.k), dtype=torch_type(p.a.dtype))


def _slabs(form: WeightFormat, codes: Tensor, factors: Tensor, lines: Tensor) -> tuple[Tensor, ...]:
    """Return what is multiplied, as (slabs, 64, padded k), and each column's factor."""
    wide, values = torch_type(form.wide), _floats(form, codes)
    # A copy from the host could not be captured, as a backward pass may be.
    halves = [
        values.new_full((4, 8), -form.offset * form.unit(i), dtype=torch.float32) for i in (0, 1)
    ]
    offsets = torch.stack(halves, 1).view(SLAB, 1, 1)
    scales: Tensor | float = form.top_scale
    if form.granule:
        words = lines.unflatten(1, (-1, 1 + form.has_zero_points, LINE_BYTES // 4))
        pairs = words[:, :, 0]
        if form.line_k > form.granule:
            pairs = torch.stack([pairs, _turned(pairs, 8)], 2).flatten(1, 2)
        pairs = pairs & _signed(form.scale_bits[0]) | form.scale_bits[1]
        scales = _by_column(pairs.view(wide))[..., None]
        if form.has_zero_points:
            offsets = _by_column(words[:, :, 1].view(wide)).float()[..., None]
    groups = values.unflatten(2, (-1, form.granule or STEP))
    rounded = ((groups + offsets) * scales).to(wide).flatten(2)
    return rounded, _by_column(factors.view(torch.float32)[:, None])


def _floats(form: WeightFormat, words: Tensor) -> Tensor:
    """Return each code times its unit."""
    registers = []
    for register in form.registers:
        first, *others = (_turned(words, x) & _signed(mask) for x, mask in register.terms.items())
        registers.append(sum(others, first))
    floats = torch.stack(registers, -1).view(torch_type(form.wide))
    # These are (piece, warp, lane / 4, lane % 4, step, later 8, lower rows, pair).
    by_thread = floats.view(len(words), -1, 4, 8, 4, len(form.registers), 2, 2, 2)
    return by_thread.permute(0, 2, 7, 3, 1, 5, 6, 4, 8).reshape(len(words), SLAB, -1)


def _by_column(lines: Tensor) -> Tensor:
    """Turn lines in which columns 8 apart are neighbours into (64 columns, lines)."""
    return lines.unflatten(2, (4, 8, 2)).permute(0, 2, 4, 3, 1).flatten(1, 3)


def _turned(words: Tensor, turn: int) -> Tensor:
    if turn <= 0:
        return words << -turn
    return words >> turn & (1 << 32 - turn) - 1 | words << 32 - turn


def _signed(mask: int) -> int:
    return mask - (mask >> 31 << 32)
