"""Tells by its values whether a model's activation or gate is one that our kernels fuse."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from ...ops.arith import ceil_div
from ...ops.gemm.epilogue import ACTIVATIONS, GATE_RUN, Transform

_SAMPLES = 2**13
_LEAST, _MOST = -8, 17  # Powers of two, between which a clamp or another bend shows.


@cache
def _arguments(n: int) -> Tensor:
    shape, generator = (2, ceil_div(_SAMPLES, n), n), torch.Generator().manual_seed(0)
    sizes, signs = torch.rand(shape, generator=generator, dtype=torch.float64, device="cpu")
    return (_LEAST + (_MOST - _LEAST) * sizes).exp2().copysign(signs - 0.5)


@cache
def _values(name: str, n: int) -> Tensor:
    own = ACTIVATIONS[name]
    if not own.is_gate:
        return own(_arguments(n))
    gate, up = own.halves(_arguments(n))
    return own(gate) * Transform(own.linear)(up)


def activation_of(function: Callable[[Tensor], Tensor], n: int) -> str | None:
    """Return our name for a function of rows of n sums, if we have one."""
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            found = function(_arguments(n).clone()).double()
    except Exception:  # It is the model's own code, and may need the GPU or its own type.
        return None
    names = (name for name, x in ACTIVATIONS.items() if not (x.is_gate and n % (2 * GATE_RUN)))
    alike = (name for name in names if _values(name, n).shape == found.shape)
    return next((name for name in alike if found.allclose(_values(name, n), 1e-5, 1e-8)), None)
