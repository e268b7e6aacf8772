"""Patched experts, held against transformers' own in f32. Launches are emulated."""

import copy
import pickle
import pickletools
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.nn import functional
from transformers.integrations.moe import use_experts_implementation

import tileprof as api
from small_models import assert_as_exact, inputs_of, model_of, output
from tileprof.profiles.call import gpu

pytestmark = pytest.mark.usefixtures("launched", "any_kernel")
COUNT, SIDE, TOKENS = 4, 32, 8


def clamped(self, sums):
    gate, up = sums[..., ::2].clamp(max=self.limit), sums[..., 1::2].clamp(-self.limit, self.limit)
    return gate * (1.702 * gate).sigmoid() * (up + 1)


def experts(function=functional.silu, gate=None, limit=7, **form):
    class Experts(nn.Module):
        def __init__(self, config):
            super().__init__()
            self.num_experts, self.act_fn, self.limit = COUNT, function, limit
            first = ("gate_up_proj", 2 * SIDE) if form.get("has_gate", True) else ("up_proj", SIDE)
            for name, n in (first, ("down_proj", SIDE)):
                shape = (SIDE, n) if form.get("is_transposed") else (n, SIDE)
                setattr(self, name, nn.Parameter(torch.randn(COUNT, *shape) / 6))
                if form.get("has_bias"):
                    setattr(self, f"{name}_bias", nn.Parameter(torch.randn(COUNT, n)))

        def forward(self, *_):
            raise NotImplementedError

    if gate:
        Experts._apply_gate = gate
    torch.manual_seed(0)
    config = SimpleNamespace(_experts_implementation="grouped_mm", num_experts_per_tok=2)
    return use_experts_implementation(Experts, **form)(config).bfloat16()


def routed(among=COUNT):
    weights, chosen = torch.rand(TOKENS, among, generator=torch.Generator().manual_seed(1)).topk(2)
    return torch.randn(TOKENS, SIDE).bfloat16(), chosen.clamp(max=COUNT), weights * (chosen < COUNT)


def results(layer, call, x, chosen, weights):
    """The output without gradients and with them, and all the gradients."""
    with torch.no_grad():
        first = call(x, chosen, weights)
    x, weights = x.clone().requires_grad_(), weights.clone().requires_grad_()
    second = call(x, chosen, weights)
    loss = (second * torch.linspace(-1, 1, SIDE)).sum()
    return [first, second, *torch.autograd.grad(loss, [x, weights, *layer.parameters()])]


def assert_like_f32(layer, given, call=None):
    api.unpatch(wide := copy.deepcopy(layer).float())
    exact = results(wide, wide, given[0].float(), *given[1:])
    for found, expected in zip(
        results(layer, layer if call is None else call, *given), exact, strict=True
    ):
        assert (found - expected).norm() < 2**-6 * expected.norm()


def activations(launched):
    """Those of all launches but the weights' gradients."""
    return [x.kernel.operands.epilogue.d_transform for x in launched if x.kernel.is_grouped]


FORMS = {
    "swiglu": ({}, "swiglu"),
    "geglu": ({"function": nn.GELU("tanh"), "has_bias": True}, "geglu"),
    "the exact gelu": ({"function": functional.gelu}, "identity"),
    "a distant clamp": ({"function": lambda x: functional.silu(x.clamp(max=5000))}, "identity"),
    "a function with a parameter": ({"function": nn.PReLU(init=0), "has_gate": False}, "identity"),
    "interleaved": ({"gate": clamped, "is_concatenated": False}, "swiglu_clamped"),
    "another limit": ({"gate": clamped, "limit": 7.5}, "identity"),
    "gpt-oss": ({"gate": clamped, "is_transposed": True, "has_bias": True}, "identity"),
    "no gate": ({"function": nn.GELU(), "has_gate": False}, "gelu"),
}


@pytest.mark.parametrize("name", FORMS)
def test_experts_are_two_launches_with_a_known_gate_fused_in_inference(name, launched):
    form, fused = FORMS[name]
    report = api.patch(layer := experts(**form))
    assert ([x.patched for x in report.layers], report.share) == ([True, True], 1)
    assert_like_f32(layer, routed())
    assert activations(launched) == [fused, *["identity"] * 5]


@pytest.mark.parametrize("is_compiled", [False, True])
def test_other_gpus_experts_add_nothing(is_compiled, launched, monkeypatch):
    def poisoned(result, on):
        return lambda: torch.full(result.shape, torch.nan, dtype=result.dtype)

    monkeypatch.setattr(gpu, "allocator", poisoned)
    layer = experts(has_bias=True)
    layer._is_expert_parallel = True
    api.patch(layer)
    call = torch.compile(layer, backend="aot_eager", fullgraph=True) if is_compiled else None
    assert_like_f32(layer, routed(among=2 * COUNT), call)
    assert len(activations(launched)) == 6


def test_a_norm_after_each_expert_is_applied():
    layer = experts()
    if not hasattr(layer, "has_post_expert_norm"):
        pytest.skip("this transformers has no such norm")
    layer.has_post_expert_norm = True
    type(layer)._apply_post_expert_norm = lambda self, rows, ids: rows * (1 + ids[:, None])
    assert api.patch(layer).layers[0].patched
    assert_like_f32(layer, routed())


def test_training_saves_no_more_than_transformers_does(launched):
    def saved_bytes():
        saved = []
        with torch.autograd.graph.saved_tensors_hooks(saved.append, id):
            layer(x.requires_grad_(), chosen, weights.requires_grad_())
        stores = (each.untyped_storage() for each in saved if each.is_floating_point())
        return sum({store.data_ptr(): store.nbytes() for store in stores}.values())

    layer, (x, chosen, weights) = experts(), routed()
    before = saved_bytes()
    api.patch(layer)
    assert saved_bytes() <= before
    assert (layer(x[:0], chosen[:0], weights[:0]).shape, len(launched)) == ((0, SIDE), 2)


def test_modes_see_torchs_grouped_products_while_ours_run(launched):
    api.patch(layer := experts())
    with api.record() as calls:
        assert_like_f32(layer, routed())
    ours = [x for x in calls if x["num_groups"] and x["A"].startswith("bf16")]
    assert ({(x["n"], x["k"]) for x in ours} >= {("64", "32"), ("32", "32")}, len(launched)) == (
        True,
        4,
    )


def test_second_gradients_are_right():
    def penalty(layer, x):
        y = layer(x := x.clone().requires_grad_(), *given[1:]).float().sin().sum()
        (grad,) = torch.autograd.grad(y, x, create_graph=True)
        return torch.autograd.grad(grad.square().sum(), [x, *layer.parameters()])

    wide, given = (layer := experts()).__class__(layer.config), routed()
    wide.load_state_dict(layer.state_dict())
    api.patch(layer)
    for found, exact in zip(penalty(layer, given[0]), penalty(wide, given[0].float()), strict=True):
        assert (found - exact).norm() < 2**-5 * exact.norm()


def test_what_may_compute_something_else_is_left_with_a_reason(launched):
    layers = nn.ModuleList([experts(), experts(), experts(), experts().float()])
    layers[0].__class__ = type("Own", (type(layers[0]),), {"forward": lambda self: None})
    layers[1].forward, layers[2].has_shared_gate = torch.neg, True
    assert [(x.patched, x.reason) for x in api.patch(layers).layers[::2]] == [
        (False, "it is a Own, whose forward is its own"),
        (False, "something else has replaced its forward"),
        (False, "it sets has_shared_gate, which tileprof does not know"),
        (False, "its experts have torch.float32, and only those of 16 bits gain"),
    ]
    api.patch(layer := experts())
    x, chosen, weights = routed()
    assert layer.float()(x.float(), chosen, weights).equal(
        experts().float()(x.float(), chosen, weights)
    )
    assert not launched


@pytest.mark.parametrize(("name", "launches"), [("gpt_oss", 7), ("gpt2", 5)])
def test_a_patched_model_is_copied_and_restored_and_leaves_its_config_be(name, launches, launched):
    model = model_of(name, hidden=64, blocks=1)
    plain = type(model)(model.config).bfloat16().eval()
    plain.load_state_dict(model.state_dict())
    x, names, fields = inputs_of(model), [*model.state_dict()], dict(vars(model.config))
    before, report = output(model, x), api.patch(model)
    found = output(model, x)
    assert_as_exact(found, plain, x)
    assert (len(launched), [*model.state_dict()], vars(model.config)) == (launches, names, fields)
    data = pickle.dumps((model, report), 2)
    named = {x for op, x, _ in pickletools.genops(data) if op.name == "GLOBAL" and "tileprof" in x}
    assert {x.split()[0] for x in named} == {"tileprof"}
    for other in (copy.deepcopy(model), pickle.loads(data)[0]):
        assert output(other, x).equal(found)
    assert repr(pickle.loads(data)[1]) == repr(report)
    report.undo()
    assert (output(model, x).equal(before), len(launched)) == (True, 3 * launches)
    assert b"tileprof" not in pickle.dumps(model)
