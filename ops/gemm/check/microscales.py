"""The data of a microscaled problem, and the values that it stands for."""

from collections.abc import Callable

import torch
from torch import Tensor

from ...dtypes import NVFP4
from ...verify.buffers import Block
from ..packing.decoding import E2M1, E8M0_ONE, repeated
from ..problem import GemmProblem

_ONE, _SIGN = 2, 8  # Codes of e2m1.

Make = Callable[[Block, torch.Size], Tensor]


def scales(p: GemmProblem, is_whole: bool, generator: torch.Generator, shape: torch.Size) -> Tensor:
    """They are 1 or 2, or differ and bring the inputs to about [-1, 1]. None has a sign."""
    device, is_fp4 = generator.device, p.a.dtype.bits == 4
    low, high = (0, 2) if is_whole else (-4, -1) if is_fp4 else (-1, 2)
    exponents = torch.randint(low, high, shape, generator=generator, device=device)
    if p.a.dtype != NVFP4:
        return exponents + E8M0_ONE
    fractions = torch.empty(shape, device=device).uniform_(0.75, 1.25, generator=generator)
    return torch.exp2(exponents.float()) * (1 if is_whole else fractions)


def in_pairs(make: Make, axis: int) -> Make:
    """From a maker of -1, 0 and 1 to one of their codes, two to a byte along `axis`."""

    def codes(block: Block, shape: torch.Size) -> Tensor:
        cuts, sides = [*block], [*shape]
        cuts[axis], sides[axis] = (
            slice(2 * block[axis].start, 2 * block[axis].stop),
            2 * shape[axis],
        )
        signs = make((cuts[0], cuts[1], cuts[2]), torch.Size(sides))
        each = (signs != 0) * _ONE + (signs < 0) * _SIGN
        low, high = each.unflatten(axis, (-1, 2)).unbind(axis + 1)
        return low | high << 4

    return codes


def decoded(p: GemmProblem, name: str, stored: Tensor, factors: Tensor, block: Block) -> Tensor:
    """Return a block of A or B in f64, times its scales."""
    values = repeated(stored, p.storage[name], block)
    if p.a.dtype.bits == 4:
        axis = 2 if name == "a" else 1
        ks = torch.arange(block[axis].start, block[axis].stop, device=values.device)
        codes = values.int() >> (ks % 2 * 4).view(-1, *[1] * (2 - axis)) & 15
        values = torch.tensor([*E2M1, *(-x for x in E2M1)], device=values.device)[codes]
    factors = repeated(factors, p.storage[f"scale_{name}"], block).double()
    return values.double() * (factors if p.a.dtype == NVFP4 else torch.exp2(factors - E8M0_ONE))
