"""What D should be, in higher precision, and how far from it a correct kernel may land."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any

import torch

from ...dtypes import F16, F64, FP8, S32, TF32
from ...verify import buffers
from ...verify.buffers import Block, blocks, torch_type
from ..epilogue import NONE, TRANSFORMS, Estimate
from ..instructions import PROMOTION_K
from ..operands import Content, OperandRole
from ..packing.decoding import decoded, repeated
from ..problem import GemmProblem
from . import microscales
from .compare import Expected
from .data import Inputs, Stored

FP8_SUM_UNIT = 2.0**-13  # tensor cores keep 14 bits of an fp8 sum, and cut off the rest
_RANDOM_WALK = 1.5  # on the sums' size, of which a typical partial sum is a fifth: over 7 sigma
_SUM_SIGMAS = 4


def _is_one_sided(p: GemmProblem) -> bool:
    """With such data every rounding may point one way, so only the worst-case bound holds."""
    return p.dist is not None and not p.dist.is_centred


def sum_error(p: GemmProblem, simt: bool) -> float:
    """The error that summing k products may leave, relative to the size of the sums.

    Roundings to nearest add up as a random walk. Tensor cores cut off their f32 and fp8 sums, once
    an instruction, and those errors all point one way. The worst-case bound, k times the unit,
    would pass a D of zeros.
    """
    if p.accum.is_integer:
        return 0.0
    unit = 2.0**-p.accum.digits
    if _is_one_sided(p):
        return 2 * (p.k + 1) * (FP8_SUM_UNIT if p.a.dtype in FP8 else unit)
    if simt or p.accum == F64:
        return _RANDOM_WALK * math.sqrt(p.k) * unit
    instructions = math.ceil(p.arithmetic.bytes_of(p.k) / 16)
    if p.accum == F16:
        return _RANDOM_WALK * math.sqrt(instructions + 1) * unit
    error = (_RANDOM_WALK * math.sqrt(p.k) + instructions) * unit
    if p.a.dtype in FP8:
        k = p.k if p.fast_accum else min(p.k, PROMOTION_K)
        error += (math.sqrt(k) + math.ceil(k / 32)) * FP8_SUM_UNIT
    return error


def exact(p: GemmProblem, inputs: Inputs) -> Iterator[Expected]:
    """For data on which nothing rounds before the activation. Only that may leave an error."""
    for _, block, product, _ in _products(p, inputs, split=False):
        if not p.epilogue.activation.is_exact:
            yield _rounded(p, block, _finished(p, inputs, block, Estimate(product, product * 0)))
            continue
        value = _finished(p, inputs, block, Estimate(product)).value
        narrow = torch.float64 if p.d.dtype in (F64, S32) else torch.float32
        yield Expected(block, value.to(narrow).to(torch_type(p.d.dtype)), None)


def bounded(p: GemmProblem, inputs: Inputs, simt: bool) -> Iterator[Expected]:
    for k, block, product, sigma in _products(p, inputs, split=p.accum == F64):
        if p.operands.scale_type == S32:
            yield Expected(block, _finished(p, inputs, block, Estimate(product)).value, None)
            continue
        if _is_one_sided(p):
            sums = sigma * math.sqrt(k)  # No partial sum exceeds |row| * |column|.
        else:
            sums = product.abs().add_(sigma, alpha=_SUM_SIGMAS)
        error = sums * (sum_error(replace(p, k=k), simt) + _epilogue_unit(p))
        if p.accum == F16:
            error.add_(F16.tiniest * math.sqrt(k))  # The sums may be subnormal.
        if p.dist:  # It may fill the sums past their range, and then any result is right.
            error.masked_fill_(sums > p.accum.largest, math.inf)
        yield _rounded(p, block, _finished(p, inputs, block, Estimate(product, error)))


def _rounded(p: GemmProblem, block: Block, finished: Estimate) -> Expected:
    """Add the rounding to D's type to the bound."""
    d, (value, bound) = p.d.dtype, finished
    assert bound is not None
    bound.nan_to_num_(math.inf, math.inf)  # No bound, times zero, is still none.
    if d.is_integer:
        return Expected(block, value, bound.add_(0.5))
    return Expected(
        block, value, bound.add_(value.abs() + bound, alpha=2.0**-d.digits).add_(d.tiniest / 2)
    )


def _epilogue_unit(p: GemmProblem) -> float:
    """Return the relative error of the epilogue's few operations."""
    return (4 if p.epilogue.scales == NONE else 7) * 2.0**-p.operands.scale_type.digits


def _finished(p: GemmProblem, inputs: Inputs, block: Block, sums: Estimate) -> Estimate:
    """Return a block of D, saturated but not yet rounded."""

    def beside(name: str, part: Block) -> torch.Tensor:
        return _joined([_repeated(inputs[name], *part[:2], x) for x in _halves(p, part[2])])

    read = {
        name: _joined([beside(name, part) for part in _by_group(p, block)], 1)
        for name, x in p.tensors(OperandRole.EPILOGUE).items()
        if x.content == Content.VALUES  # The sums already have their scales.
    }
    if p.operands.scale_type == S32:  # 32-bit arithmetic wraps.
        whole = {name: x.long() for name, x in read.items()}
        scalars = (int(p.alpha), int(p.beta))
        value = p.epilogue.reference(Estimate(sums.value.long()), whole, *scalars, 0).value
        return Estimate(value.int().double())
    value, error = p.epilogue.reference(sums, read, p.alpha, p.beta, _epilogue_unit(p))
    return Estimate(value.clamp_(p.d.dtype.lowest, p.d.dtype.largest), error)


def _halves(p: GemmProblem, columns: slice) -> list[slice]:
    """Return the columns of B that these columns of D come from."""
    if p.epilogue.activation.is_interleaved:
        return [slice(2 * columns.start, 2 * columns.stop)]
    other = slice(columns.start + p.n // 2, columns.stop + p.n // 2)
    return [columns, other] if p.epilogue.activation.is_gate else [columns]


def _by_group(p: GemmProblem, block: Block) -> list[Block]:
    """Cut a block of D where groups end. Each part has its group as its batch."""
    if p.cuts_k:
        return [block]
    _, rows, columns = block
    bounds = pairwise(min(max(x, rows.start), rows.stop) for x in accumulate((0, *p.group_sizes)))
    parts = [(slice(i, i + 1), slice(*x), columns) for i, x in enumerate(bounds) if x[0] < x[1]]
    return parts or [block]


def _joined(parts: Sequence[torch.Tensor], axis: int = -1) -> torch.Tensor:
    return torch.cat([*parts], axis) if len(parts) > 1 else parts[0]


def _repeated(stored: Stored, *block: Any) -> torch.Tensor:
    """Return, in f64, the element of a tensor that applies at each of these rows and columns."""
    return repeated(stored.view(), stored.matrix, block).double()


def _input(p: GemmProblem, inputs: Inputs, name: str, block: Block) -> torch.Tensor:
    """A or B is transformed in its own type, so a square is rounded as the kernel's is."""
    if p.is_microscaled:
        stored, factors = inputs[name].view(), inputs[f"scale_{name}"].view()
        return microscales.decoded(p, name, stored, factors, block)
    if inputs[name].matrix.content == Content.CODES:
        return decoded(p, inputs.weights(), block)
    own = block if inputs[name].matrix.batched else (slice(None), *block[1:])
    values = TRANSFORMS[getattr(p, f"{name}_transform")](inputs[name].view()[own])
    if p.a.dtype == TF32:
        values = (values.view(torch.int32) & (-1 << 13)).view(torch.float32)
    scales = inputs.get(f"scale_{name}")
    return values.double() * _repeated(scales, *block) if scales else values.double()


def _products(
    p: GemmProblem, inputs: Inputs, split: bool
) -> Iterator[tuple[int, Block, torch.Tensor, torch.Tensor]]:
    """Blocks of A * B in f64, each with its k and the standard deviation that its inputs imply."""
    for block, summed in _summed(p):
        parts = [_product(p, inputs, part, summed, split) for part in _by_group(p, block)]
        product, sigma = (_joined(each, 1) for each in zip(*parts, strict=True))
        yield len(summed), block, product, sigma


def _summed(p: GemmProblem) -> Iterator[tuple[Block, range]]:
    """Yield the blocks of D, with the positions of k that each of them sums."""
    count, *sides = p.shape(p.storage["d"])
    if not p.cuts_k:
        yield from ((block, range(p.k)) for block in blocks(count, *sides))
        return
    for i, ends in enumerate(pairwise(accumulate((0, *p.group_sizes)))):
        yield from (((slice(i, i + 1), *x[1:]), range(*ends)) for x in blocks(1, *sides))


def _product(
    p: GemmProblem, inputs: Inputs, block: Block, summed: range, split: bool
) -> tuple[torch.Tensor, torch.Tensor]:
    batches, rows, columns = block
    halves, (depth, height, _) = _halves(p, columns), (x.stop - x.start for x in block)
    shape = (depth, height, sum(x.stop - x.start for x in halves))
    step = max(1, buffers.BLOCK_ELEMENTS // (depth * max(shape[1:])))
    product = torch.zeros(shape, dtype=torch.float64, device=inputs.device)
    rest = torch.zeros_like(product) if split else product
    a_squares, b_squares = torch.zeros_like(product[:, :, :1]), torch.zeros_like(product[:, :1])
    for first in summed[::step]:
        ks = slice(first, min(first + step, summed.stop))
        a = _input(p, inputs, "a", (batches, rows, ks))
        b = _joined([_input(p, inputs, "b", (batches, ks, half)) for half in halves])
        a_squares += a.square().sum(2, keepdim=True)
        b_squares += b.square().sum(1, keepdim=True)
        if split:
            a_high, b_high = _leading_bits(a, p.k), _leading_bits(b, p.k)
            rest.baddbmm_(a_high, b - b_high).baddbmm_(a - a_high, b)
            a, b = a_high, b_high
        product.baddbmm_(a, b)
    sigma = a_squares.sqrt() * (b_squares / max(1, len(summed))).sqrt()
    return product + rest if split else product, sigma


def _leading_bits(x: torch.Tensor, k: int) -> torch.Tensor:
    """So few bits of the numbers that k of their products sum exactly in f64.

    This gives f64 kernels a reference with more precision than their own.
    """
    top = math.frexp(float(x.abs().max()))[1]
    scale = 2.0 ** ((F64.digits - k.bit_length()) // 2 - max(0, top))
    return (x * scale).round_() / scale
