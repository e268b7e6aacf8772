"""`tileprof.linear` on experts and transposed matrices, and the op of compiled graphs."""

import pytest
import torch
from torch.nn import functional

import tileprof as api
from support import product_op
from tileprof.ops.gemm.call import parts

pytestmark = pytest.mark.usefixtures("launched", "any_kernel")
OFFSETS = torch.tensor([3, 3, 9, 16], dtype=torch.int32)


def whole(*shape):
    return torch.randint(-1, 2, shape).bfloat16()


def by_expert(x, weight, bias, activation):
    rows = x.tensor_split(OFFSETS[:-1].long())
    sums = torch.cat([*map(functional.linear, rows, weight, bias)])
    return functional.relu(sums) if activation else sums


@pytest.mark.parametrize("activation", [None, "relu"])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_experts_have_torchs_values_and_gradients(launched, activation, is_transposed):
    torch.manual_seed(0)
    weight = whole(4, 32, 24).mT if is_transposed else whole(4, 24, 32)
    inputs = [x.requires_grad_() for x in (whole(16, 32), weight, whole(4, 24))]
    ours, theirs = api.linear(*inputs, activation, OFFSETS), by_expert(*inputs, activation)
    assert torch.equal(ours, theirs)
    (launch,) = launched
    assert launch.arguments.tensor("ab"[launch.kernel.weights_side]).address == weight.data_ptr()
    found, expected = (torch.autograd.grad(y.sum(), inputs) for y in (ours, theirs))
    assert all(map(torch.equal, found, expected))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"weight": whole(24, 32)}, "where offsets cut k, x and weight must be transposes"),
        ({"weight": whole(32)}, r"give \(experts, n, k\)"),
        ({"offsets": None}, r"give \(n, k\)"),
        ({"offsets": OFFSETS[:3]}, r"offsets has shape \(3,\), and must have \(4,\)"),
        ({"offsets": OFFSETS.long()}, "offsets has type torch.int64, and must have torch.int32"),
        ({"bias": whole(24)}, r"bias has shape \(24,\), and must have \(4, 24\)"),
    ],
)
def test_experts_that_do_not_fit_are_refused(change, message):
    with pytest.raises(api.Refusal, match=message):
        api.linear(**{"x": whole(16, 32), "weight": whole(4, 24, 32), "offsets": OFFSETS, **change})


@pytest.mark.parametrize(("m", "is_read_in_place"), [(16, True), (15, False)])
def test_transposed_matrices_are_not_copied(launched, m, is_read_in_place):
    x, weight = whole(32, m).T, whole(32, 24).T
    assert torch.equal(api.linear(x, weight), x @ weight.T)
    addresses = {launched[0].arguments.tensor(name).address for name in "ab"}
    assert (weight.data_ptr() in addresses, x.data_ptr() in addresses) == (True, is_read_in_place)


def apart(*sizes, gap=128):
    """The last part lies first in memory."""
    memory = whole(sum(sizes) * 64 + gap * len(sizes))
    pieces = memory.split([n * 64 + gap for n in sizes[::-1]])[::-1]
    return [x[:-gap].view(-1, 64) for x in pieces]


@pytest.mark.parametrize("sizes", [(256, 128), (384, 128, 128)])
def test_parts_of_a_weight_take_one_launch_and_no_copy(launched, sizes):
    x, weights, bias = whole(5, 64), apart(*sizes), whole(sum(sizes))
    assert torch.equal(product_op(x, weights, bias), functional.linear(x, torch.cat(weights), bias))
    (launch,) = launched
    assert launch.arguments.parts.second == weights[1].data_ptr()


def test_parts_that_one_descriptor_cannot_reach_are_joined(launched, monkeypatch):
    x = whole(5, 64)
    for weights in (apart(128, 128, gap=8), apart(128, 128)):
        assert torch.equal(product_op(x, weights), x @ torch.cat(weights).T)
        assert launched.pop().arguments.parts.second == 0
        monkeypatch.setattr(parts, "_REACH", 256)


def test_a_gate_has_its_halves_apart():
    x, (gate, up) = whole(5, 64), apart(24, 24)
    expected = functional.silu(x.float() @ gate.float().T) * (x @ up.T)
    torch.testing.assert_close(product_op(x, [gate, up], activation="swiglu"), expected.bfloat16())
