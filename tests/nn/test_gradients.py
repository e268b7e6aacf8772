"""Callables under autograd. Their launches are emulated."""

import pytest
import torch
from torch.nn.functional import gelu, silu

import tileprof as api
from tileprof.ops.gemm.choose import any_m
from tileprof.ops.hardware.targets import TARGETS, known_cards
from tileprof.profiles.call import gpu

pytestmark = pytest.mark.usefixtures("launched", "any_kernel")
SIZES = {"m": 24, "n": 32, "k": 64}


def loaded(operation="gemm", **flags):
    return api.load(api.profile(operation, mode="enumerate", **flags))


def leaf(*shape, dtype=torch.bfloat16):
    generator = torch.Generator().manual_seed(sum(shape))
    return (torch.randint(-2, 3, shape, generator=generator) / 4).to(dtype).requires_grad_()


@pytest.mark.parametrize(
    ("flags", "shapes", "finish"),
    [
        ({}, {}, lambda z: z),
        ({"batch_count": 3, "bias": "n"}, {"bias": (32,)}, lambda z, bias: z + bias),
        ({"alpha": 2, "beta": -0.5}, {"c": (24, 32)}, lambda z, c: 2 * z - c / 2),
        (
            {"bias": "m", "activation": "gelu"},
            {"bias": (24,)},
            lambda z, bias: gelu(z + bias[:, None]),
        ),
        ({"activation": "swiglu"}, {}, lambda z: silu(z[:, :16]) * z[:, 16:]),
    ],
)
def test_gradients_are_those_of_the_same_layer_in_torch(flags, shapes, finish):
    batch = (flags["batch_count"],) if "batch_count" in flags else ()
    x, weight = leaf(*batch, 24, 64), leaf(*batch, 32, 64)
    others = {name: leaf(*shape) for name, shape in shapes.items()}
    ours = loaded(**SIZES, A="bf16", **flags)(x, weight.mT, **others)
    theirs = finish(x.float() @ weight.float().mT, **others).bfloat16()
    leaves, grad = [x, weight, *others.values()], leaf(*ours.shape).detach()
    found, expected = (torch.autograd.grad(y, leaves, grad) for y in (ours, theirs))
    torch.testing.assert_close(found, expected, rtol=2**-7, atol=2**-6)


def products(launches):
    """Each launch's A and B as in its kernel's name, and its activation."""
    operands = (
        x.kernel.operands.swapped if x.kernel.swapped else x.kernel.operands for x in launches
    )
    return [f"{'nt'[o.a.inner]}{'tn'[o.b.inner]} {o.epilogue.d_transform}" for o in operands]


@pytest.mark.parametrize(
    ("k", "forward"), [(64, ["tn swiglu", "tn identity"]), (256, ["tn identity"])]
)
def test_a_gate_keeps_its_argument_where_a_second_product_would_cost_more(launched, k, forward):
    x, weight, bias = leaves = leaf(2, 12, k), leaf(32, k), leaf(32)
    gate, up = (x.float() @ weight.float().T + bias).chunk(2, -1)
    both = (api.linear(*leaves, "swiglu"), (silu(gate) * up).bfloat16())
    for found, expected in zip(*(torch.autograd.grad(y.sum(), leaves) for y in both), strict=True):
        assert (found - expected).norm() < 2**-7 * expected.norm()
    assert products(launched) == [*forward, "tt identity", "nt identity"]


def test_a_weights_gradient_has_one_choice_for_an_octave_of_tokens(launched):
    weight = leaf(32, 64)
    any_m._for_octave_of_k.cache_clear()
    for tokens in (17, 23, 32):
        x = leaf(tokens, 64).detach()
        (found,) = torch.autograd.grad(api.linear(x, weight).sum(), weight)
        assert found.equal(x.sum(0).expand(32, 64))
    assert (
        len({x.kernel for x in launched[1::2]}) == any_m._for_octave_of_k.cache_info().misses == 1
    )


@pytest.mark.parametrize("lack", ["wgmma", "compiler"])
def test_torch_keeps_the_gradients_that_would_not_gain_or_cannot_be_built(
    launched, monkeypatch, lack
):
    x, weight = leaf(24, 64), leaf(32, 64)
    y = api.linear(x, weight)
    if lack == "wgmma":
        monkeypatch.setattr(gpu, "card_of", lambda _: known_cards(TARGETS["sm_80"])[0])
    else:
        monkeypatch.setattr(gpu, "can_run", lambda *_: lambda kernel: False)
    found, expected = (torch.autograd.grad(z.sum(), [x, weight]) for z in (y, x @ weight.T))
    assert (all(map(torch.equal, found, expected)), len(launched)) == (True, 1)


def test_no_tokens_and_a_batch_of_gradients_go_to_torch():
    x, weight, grads = leaf(24, 64), leaf(32, 64), leaf(2, 24, 32).detach()
    (found,) = torch.autograd.grad(api.linear(x, weight), x, grads, is_grads_batched=True)
    assert found.equal(grads @ weight)
    api.linear(x[:0], weight).sum().backward()
    assert weight.grad.equal(torch.zeros_like(weight))


def test_experts_have_second_derivatives(launched):
    sizes, leaves = [8, 0, 16], (leaf(24, 64), leaf(3, 32, 64), leaf(24, 32))
    x, weight, grad = leaves
    ours = api.linear(x, weight, offsets=torch.tensor(sizes).cumsum(0).int())
    theirs = torch.cat([a @ b.T for a, b in zip(x.split(sizes), weight, strict=True)])

    def second(y):
        of_x, of_weight = torch.autograd.grad(y, [x, weight], grad, create_graph=True)
        return torch.autograd.grad([of_x, of_weight], leaves, [x.detach(), weight.detach()])

    torch.testing.assert_close(second(ours), second(theirs), rtol=2**-7, atol=2**-6)


def test_offsets_cut_k_beside_a_weight_of_one_matrix(launched):
    sizes, leaves = [8, 0, 16], (leaf(24, 32), leaf(24, 64))
    ours = api.linear(*(x.T for x in leaves), offsets=torch.tensor(sizes).cumsum(0).int())
    theirs = torch.stack([a.T @ b for a, b in zip(*(x.split(sizes) for x in leaves), strict=True)])
    grad = leaf(3, 32, 64).detach()
    found, expected = (torch.autograd.grad(y, leaves, grad) for y in (ours, theirs))
    assert all(map(torch.equal, [ours, *found], [theirs, *expected]))
    assert [x.kernel.operands.cuts_k for x in launched] == [True, False, False]


def test_a_transposes_gradient_is_transposed():
    x, grad = leaf(24, 32), leaf(32, 24).detach()
    loaded("transpose", m=24, n=32, dtype="bf16")(x).backward(grad)
    assert x.grad.equal(grad.T)


def test_a_form_without_a_gradient_runs_and_raises_once_one_is_needed():
    gemm = loaded(**SIZES, A="bf16", a_transform="relu")
    result = gemm(leaf(24, 64), leaf(32, 64).T)
    with pytest.raises(api.Refusal, match=r"no gradient for .*relu"):
        result.sum().backward()


def test_out_takes_no_gradient_and_autograd_notices_that_it_was_written():
    gemm, x, weight = loaded(**SIZES, A="bf16"), leaf(24, 64), leaf(32, 64).T
    out = torch.zeros(24, 32, dtype=torch.bfloat16)
    product = leaf(24, 32) * out
    with pytest.raises(api.Refusal, match="out= has no gradient"):
        gemm(x, weight, out=out)
    with torch.no_grad():
        assert gemm(x, weight, out=out).equal(x @ weight)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.sum().backward()
    with torch.inference_mode():
        assert gemm(x, weight, out=torch.empty_like(out)).equal(out)


def test_a_negated_view_is_refused_even_after_a_call_with_the_same_strides():
    gemm, x, weight = loaded(**SIZES, A="bf16"), leaf(24, 64).detach(), leaf(32, 64).detach().T
    gemm(x, weight)
    with pytest.raises(api.Refusal, match="a is a negated view"):
        gemm(torch._neg_view(x), weight)
