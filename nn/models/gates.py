"""Tells by its values whether a model's activation or gate is one that our kernels fuse."""

from collections.abc import Callable

import torch
from torch import Tensor

from ...ops.arith import ceil_div
from ...ops.gemm.epilogue import ACTIVATIONS, GATE_RUN

_SAMPLES = 2**13
_LEAST, _MOST = -8, 17  # Powers of two, between which a clamp or another bend shows.


def _arguments(n: int) -> Tensor:
    shape, generator = (2, ceil_div(_SAMPLES, n), n), torch.Generator().manual_seed(0)
    sizes, signs = torch.rand(shape, generator=generator, dtype=torch.float64, device="cpu")
    return (_LEAST + (_MOST - _LEAST) * sizes).exp2().copysign(signs - 0.5)


def activation_of(function: Callable[[Tensor], Tensor], n: int) -> str | None:
    """Return our name for a function of rows of n sums, if we have one."""
    x = _arguments(n)
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            found = function(x.clone()).double()
    except Exception:  # It is the model's own code, and may need the GPU or its own type.
        return None
    for name, own in ACTIVATIONS.items():
        fits = found.shape == (*x.shape[:-1], n // 2 if own.is_gate else n)
        is_whole = not (own.is_gate and n % (2 * GATE_RUN))
        if fits and is_whole and found.allclose(own.of_sums(x), 1e-5, 1e-8):
            return name
    return None
