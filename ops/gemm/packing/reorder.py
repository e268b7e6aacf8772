"""Reorders narrow weights, once, into the form that `weights/layout.py` describes."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn.functional import pad

from ...arith import ceil_div
from ...dtypes import E4M3
from ...verify.buffers import torch_type
from ...verify.footprint import BLOCK_ELEMENTS
from ..epilogue import GATE_RUN
from ..problem import GemmProblem
from ..weights.formats import GLOBAL_SCALE, SCALES, ZERO_POINTS
from ..weights.layout import FACTOR_BYTES, SLAB, STEP, WeightFormat
from .decoding import scale_values

_E4M3_NAN = 0x7F


def packed(p: GemmProblem, tensors: Mapping[str, Tensor]) -> Tensor:
    """Return B as (batches, bytes). Each tensor has three dimensions, as `p.shape` gives them."""
    form, (batches, _, n) = p.operands.weights, tensors["b"].shape
    assert form
    at, device = form.regions(n, p.k), tensors["b"].device
    whole = torch.zeros(batches, form.bytes(n, p.k), dtype=torch.uint8, device=device)
    starts = (0, at.factors, at.scales)
    sizes = (at.slab_codes, FACTOR_BYTES, at.slab_scales)
    regions = [
        whole[:, start : start + at.slabs * size].view(batches, at.slabs, size)
        for start, size in zip(starts, sizes, strict=True)
    ]
    order = pad(_column_order(p, device), (0, at.slabs * SLAB - n)).view(at.slabs, SLAB)
    slabs = max(1, BLOCK_ELEMENTS // (SLAB * p.k))
    depth = max(1, slabs // at.slabs)
    for batch in range(0, batches, depth):
        for first in range(0, at.slabs, slabs):
            cut = (slice(batch, batch + depth), slice(first, first + slabs))
            some = {
                name: _as_bytes_if_fp8(x).expand(batches, -1, n).mT[cut[0], order[cut[1]]]
                for name, x in tensors.items()
            }
            for region, part in zip(regions, _slabs(p, form, some), strict=False):
                region[cut] = part.flatten(2).contiguous().view(torch.uint8)
    return whole


def _as_bytes_if_fp8(x: Tensor) -> Tensor:
    return x.view(torch.uint8) if x.dtype == torch_type(E4M3) else x


def _column_order(p: GemmProblem, device: torch.device) -> Tensor:
    """A gate's halves alternate in runs, so that a thread holds both factors of an output."""
    columns = torch.arange(p.n, device=device)
    if not p.epilogue.activation.is_gate:
        return columns
    halves = [half.reshape(-1, GATE_RUN) for half in p.epilogue.activation.halves(columns)]
    return torch.stack(halves, 1).flatten()


def _slabs(p: GemmProblem, form: WeightFormat, tensors: Mapping[str, Tensor]) -> list[Tensor]:
    """Return codes, factors and any scales. All tensors begin with (batches, slabs, 64)."""
    codes = _unsigned(p, form, tensors["b"])
    k, whole = codes.shape[-1], torch.ones_like(codes[..., :1], dtype=torch.float64)
    scales = factors = whole
    if SCALES in tensors:
        given = scale_values(p, tensors[SCALES].view(torch_type(p.storage[SCALES].dtype)))
        scales, factors = (given, whole) if p.scale_k else (whole, given)
    if GLOBAL_SCALE in tensors:
        factors = factors * tensors[GLOBAL_SCALE]
    is_nan = ~scales.isfinite().all(-1, keepdim=True)
    if form.codes == E4M3:
        is_nan |= (codes & _E4M3_NAN == _E4M3_NAN).any(-1, keepdim=True)
    scales = scales.nan_to_num(0, 0, 0)
    if form.line_k > form.granule:  # A scale of 8 bits has no sign, and may have no zero.
        signs = _along_k(p, scales.sign().char(), 1, k)
        codes, scales = (codes ^ (signs < 0).byte() * 8) * (signs != 0), scales.abs()
    largest = scales.abs().amax(-1, keepdim=True)
    power = largest / (2 * largest.frexp().mantissa)
    shrink = power.nan_to_num(1) / form.top_scale
    units = torch.tensor([form.unit(0), form.unit(1)], dtype=torch.float64, device=codes.device)
    units = units.repeat_interleave(8).repeat(4)[:, None]
    factors = (factors * shrink / units).masked_fill(is_nan, torch.nan).float()
    found = [_words(form, codes), _by_thread(factors)]
    if not form.granule:
        return found
    lines = [scales / shrink]
    if form.has_zero_points:
        lines.append(-(tensors[ZERO_POINTS].double() + form.offset) * units)
    pairs = [
        _by_thread(_along_k(p, x.float().to(torch_type(form.wide)), form.granule, k)) for x in lines
    ]
    words = torch.stack(pairs, 3).view(torch.int32)
    if form.line_k > form.granule:
        first, second = (words & form.scale_bits[0]).unflatten(2, (-1, 2)).unbind(3)
        words = first | second << 8 | second >> 24
    return [*found, words]


def _unsigned(p: GemmProblem, form: WeightFormat, stored: Tensor) -> Tensor:
    """Return a byte for each code, up to the padded k."""
    codes = stored.view(torch.uint8)
    if form.codes.bits == 4:
        codes = torch.stack([codes & 15, codes >> 4], -1).flatten(-2)
    padded = form.regions(1, p.k).slab_codes // form.code_bytes(1)
    return pad(codes[..., : p.k], (0, padded - p.k)) ^ form.offset


def _along_k(p: GemmProblem, values: Tensor, step: int, k: int) -> Tensor:
    """Return the group's value at every `step` of k. The last group's fills the padding."""
    groups = torch.arange(ceil_div(k, step), device=values.device) * step // (p.scale_k or k)
    return values[..., groups.clamp(max=values.shape[-1] - 1)]


def _by_thread(values: Tensor) -> Tensor:
    """Turn (64 columns, lines) into lines in which columns 8 apart are neighbours."""
    return values.unflatten(2, (4, 2, 8)).permute(0, 1, 5, 2, 4, 3).flatten(3).contiguous()


def _words(form: WeightFormat, codes: Tensor) -> Tensor:
    # Columns are (warp, lower rows, lane / 4), and k is (piece, step, later 8, lane % 4, pair).
    shape = (*codes.shape[:2], 4, 2, 8, -1, 2 * 128 // form.codes.bits // STEP, 2, 4, 2)
    ordered = codes.reshape(shape).permute(0, 1, 5, 2, 4, 8, 6, 7, 3, 9)
    slots = ordered.reshape(*codes.shape[:2], -1, 32 // form.codes.bits)
    words = torch.zeros(slots.shape[:-1], dtype=torch.int32, device=codes.device)
    for table, slot in zip(_scattered(form).to(codes.device), slots.unbind(-1), strict=True):
        words |= table[slot.int()]
    return words


def _scattered(form: WeightFormat) -> Tensor:
    """Return the bits that each code sets in a word, for each of the word's slots."""
    places = torch.tensor(
        [
            [(place + half + turn) % 32 for place, turn in zip(*register, strict=True)]
            for register in form.registers
            for half in (0, 16)
        ]
    )
    bits = torch.arange(2**form.codes.bits)[:, None] >> torch.arange(form.codes.bits) & 1
    return (bits << places[:, None]).sum(-1).int()
