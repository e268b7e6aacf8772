"""Weights whose parts lie apart in memory, on a Hopper GPU."""

from itertools import permutations

import pytest
import torch
from torch.nn import functional

import gpu_cases
from support import case, product_op
from tileprof.api import _best_rows
from tileprof.nn.callables import Linear
from tileprof.nn.recipe import plain_recipe
from tileprof.profiles.call import gpu

pytestmark = pytest.mark.gpu


def whole(*shape):
    return torch.randint(-1, 2, shape, device="cuda").bfloat16()


@pytest.mark.parametrize(("sizes", "line"), gpu_cases.IN_PARTS)
def test_parts_in_any_order_give_the_whole_weights_product(sizes, line, monkeypatch):
    made, loaded, load = case(line), [], gpu.load_kernel
    monkeypatch.setattr(gpu, "load_kernel", lambda *x: loaded.append(x[0]) or load(*x))
    rows = _best_rows("tileprof " + line.replace(" ", " --"))
    key, p = Linear(plain_recipe(rows, None, None, False))._key, made.problem
    gate = p.epilogue.d_transform if p.epilogue.activation.is_gate else None
    x, bias = whole(p.m, p.k), whole(p.n) if p.epilogue.bias == "n" else None
    for order in permutations(range(len(sizes))):
        slots = torch.full((len(sizes), 2**22), torch.nan, dtype=x.dtype, device="cuda")
        weights = [slots[i, : n * p.k].view(n, p.k) for i, n in zip(order, sizes, strict=True)]
        whole_weight = torch.cat([weight.copy_(whole(*weight.shape)) for weight in weights])
        sums = x.double() @ whole_weight.double().T + (0 if bias is None else bias)
        found = product_op(x, weights, bias, gate, key)
        if gate:
            expected = functional.silu(sums[:, : sizes[0]]) * sums[:, sizes[0] :]
            torch.testing.assert_close(found.double(), expected, rtol=2**-8, atol=1e-5)
        else:
            assert torch.equal(found, sums.bfloat16())
    assert loaded == [made.kernel]
