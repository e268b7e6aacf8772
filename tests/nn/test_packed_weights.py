"""Packed weights in `tileprof.linear` and the callables. Launches are emulated."""

import copy
import io
import pickle
import pickletools

import pytest
import torch
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.utils.flop_counter import FlopCounterMode

import tileprof as api
from checkpoints import FORMATS, compressed, gpt_oss, gptq

ROW = "tileprof gemm --m=16 --n=32 --k=64 --A=bf16 --cta_m=16 --cta_n=64 --cta_k=64 --warps_k=1"
S4 = f"{ROW} --B=s4 --scale_vec_size_k=32"


@pytest.fixture(autouse=True)
def seeded(launched):
    torch.manual_seed(0)


def whole(*shape, dtype=torch.bfloat16):
    return torch.randint(-1, 2, shape).to(dtype)


def packed(layer, **keywords):
    return api.pack(layer.tensors, layer.config, **keywords), layer.values


def product(x, values):
    return (x.double() @ values.mT).to(x.dtype)


@pytest.mark.usefixtures("any_kernel")
@pytest.mark.parametrize("name", ["int4", "gptq act-order", "modelopt", "fp8"])
def test_linear_takes_a_packed_weight(name, launched):
    weight, values = packed(FORMATS[name](24, 96))
    x, bias = whole(2, 3, 192, dtype=weight.dtype)[..., ::2], whole(24, dtype=weight.dtype)
    expected = (x.double() @ values.T + bias).relu().to(x.dtype)
    assert api.linear(x, weight, bias, "relu").equal(expected)
    assert api.linear(x[:0], weight).shape == (0, 3, 24)
    assert [x.kernel.schedule for x in launched] == ["narrow"]


def test_a_callable_takes_one_at_any_size_and_into_out(launched):
    gemm = api.load(f"{S4} --beta=2")
    for m, n, k in ((16, 32, 64), (70, 72, 160)):
        (weight, values), x, c = (
            packed(compressed(n, k, is_ordered=False)),
            whole(m, k),
            whole(m, n),
        )
        expected = (x.double() @ values.T + 2 * c).bfloat16()
        assert gemm(x, weight.T, c).equal(expected)
        assert gemm(x, weight, c, out=c).equal(expected)
    assert {x.kernel.tile for x in launched} == {(64, 16, 64)}


def test_a_stack_serves_groups_with_gpt_osss_gate_or_a_batch():
    gemm = api.load(f"{ROW} --B=mxfp4 --num_groups=3 --bias --activation=swiglu_clamped")
    weight, values = packed(gpt_oss(32, 64, experts=(3,)), activation="swiglu_clamped")
    x, bias, group = whole(9, 64), whole(3, 32), torch.tensor([0] * 4 + [2] * 5)
    sums = (values[group] @ x.double()[..., None])[..., 0] + bias[group]
    gate, up = sums[:, ::2].clamp(max=7), sums[:, 1::2].clamp(-7, 7)
    found = gemm(x, weight, bias=bias, offsets=torch.tensor([4, 4, 9]).int())
    torch.testing.assert_close(found, (gate * (1.702 * gate).sigmoid() * (up + 1)).bfloat16())
    (weight, values), x = packed(gpt_oss(32, 64, experts=(3,))), whole(3, 5, 64)
    assert api.load(f"{ROW} --B=mxfp4")(x, weight).equal(product(x, values))


@pytest.mark.usefixtures("any_kernel")
def test_the_weights_format_picks_the_row(launched):
    sizes = {"m": 16, "n": 32, "k": 64, "A": "bf16", "cta_m": 16, "cta_n": 64}
    gemm = api.load(api.profile(B=["bf16", "mxfp4", "e4m3"], **sizes, mode="enumerate"))
    x = whole(16, 64)
    for weight, values in (packed(gpt_oss(32, 64)), packed(FORMATS["fp8"](32, 64))):
        assert gemm(x, weight).equal(product(x, values))
    gemm(x, whole(32, 64).T)
    assert [x.kernel.name.split("_")[3] for x in launched] == ["mxfp4", "e4m3", "bf16"]


X, WEIGHT = torch.ones(4, 64).bfloat16(), packed(compressed(32, 64))[0]
GATED, STACK = packed(compressed(32, 64), activation="swiglu")[0], WEIGHT.stack([WEIGHT] * 2)
REFUSED = {
    "x has type torch.float16, and the weight is packed for torch.bfloat16": lambda: api.linear(
        X.half(), WEIGHT
    ),
    "bias has type torch.float32": lambda: api.linear(X, WEIGHT, torch.ones(32)),
    "must end in the weight's 64": lambda: api.linear(X[:, :32], WEIGHT),
    "'swiglu', and the weight is packed for no gate": lambda: api.linear(X, WEIGHT, None, "swiglu"),
    "None, and the weight is packed for a gate of two halves": lambda: api.linear(X, GATED),
    "'swiglu_clamped', and the weight": lambda: api.linear(X, GATED, None, "swiglu_clamped"),
    "a stack of experts": lambda: api.linear(X, STACK),
    "weight has shape": lambda: api.linear(X, WEIGHT.packed),
    "make b with tileprof.pack": lambda: api.load(S4)(X, X.T),
    "the rows have bf16 weights that are not packed": lambda: api.load(ROW)(X, WEIGHT),
    "b is s4 with scales in groups of 32, and the rows have s4 with scales in groups of 128": (
        lambda: api.load(f"{ROW} --B=s4")(X, WEIGHT)
    ),
    "a gate of two halves, and the rows have no gate": lambda: api.load(S4)(X, GATED),
    "a has type torch.float16, and the weight": lambda: api.load(S4)(X.half(), WEIGHT),
    "a has type torch.bfloat16, and the rows": lambda: api.load(S4.replace("bf", "f"))(X, WEIGHT),
    "holds all of its scales": lambda: api.load(S4)(X, WEIGHT, scale_b=torch.ones(1)),
    r"b has shape \(2, 64, 32\)": lambda: api.load(S4)(X, STACK),
    "its flags need": lambda: api.PackedWeight(WEIGHT.flags, WEIGHT.packed[16:]),
    "with layout 99; upgrade": lambda: api.PackedWeight(f"{WEIGHT.flags} layout=99", WEIGHT.packed),
    "with sparsity=2:4; upgrade": lambda: api.PackedWeight(f"{WEIGHT.flags} sparsity=2:4", X),
    "the state is of a weight with": lambda: copy.deepcopy(GATED).load_state_dict(
        WEIGHT.state_dict()
    ),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_weight_that_does_not_fit_is_refused(cause, launched):
    with pytest.raises(api.Refusal, match=cause):
        REFUSED[cause]()
    assert not launched


class Mlp(nn.Module):
    def __init__(self):
        super().__init__()
        layers = [gptq(16, 64, desc_act=True) for _ in "gu"]
        tensors, config = [x.tensors for x in layers], layers[0].config
        self.gate_up = api.pack(tensors, config, dtype="bf16", activation="swiglu")
        self.values = torch.cat([x.values for x in layers])
        self.down, self.down_values = packed(compressed(32, 16))
        self.bias, self.gemm = nn.Parameter(whole(32)), api.load(S4)

    def forward(self, x):
        return self.gemm(api.linear(x, self.gate_up, self.bias, "swiglu"), self.down)

    def expected(self, x):
        gate, up = (x.double() @ self.values.T + self.bias).chunk(2, -1)
        return product((nn.functional.silu(gate) * up).bfloat16(), self.down_values)


@pytest.mark.usefixtures("any_kernel")
@pytest.mark.parametrize("is_compiled", [False, True])
def test_the_input_and_the_bias_have_gradients(is_compiled, launched):
    model = Mlp()
    run = torch.compile(model, backend="aot_eager", fullgraph=True, dynamic=True)
    for m in (5, 7):
        leaves, grad = ((whole(m, 64) / 4).requires_grad_(), model.bias), whole(m, 32)
        found, expected = (run if is_compiled else model)(leaves[0]), model.expected(leaves[0])
        assert found.equal(expected)
        both = (torch.autograd.grad(y, leaves, grad) for y in (found, expected))
        for ours, theirs in zip(*both, strict=True):
            assert (ours - theirs).norm() < 2**-6 * theirs.norm()
    assert sum(bool(x.kernel.operands.weights) for x in launched) == 4


@pytest.mark.usefixtures("any_kernel")
def test_packed_experts_give_the_input_a_gradient():
    x, offsets = X.clone().requires_grad_(), torch.tensor([1, 4]).int()
    api.load(f"{S4} --num_groups=2")(x, STACK, offsets=offsets).sum().backward()
    torch.testing.assert_close(x.grad, STACK.dequantize().sum(1)[[0, 1, 1, 1]])


@pytest.mark.usefixtures("any_kernel")
def test_export_modes_and_transforms_see_an_op():
    model, x, file = Mlp().requires_grad_(False), whole(5, 64), io.BytesIO()
    shapes = ({0: torch.export.Dim.DYNAMIC},)
    torch.export.save(torch.export.export(model, (x,), dynamic_shapes=shapes), file)
    assert torch.export.load(io.BytesIO(file.getvalue())).module()(x[:3]).equal(model(x[:3]))
    with FlopCounterMode(display=False) as counter:
        model(x)
    assert counter.get_total_flops() == 2 * 5 * 32 * (64 + 16)
    with FakeTensorMode(allow_non_fake_inputs=True):
        assert model(torch.empty(9, 64, dtype=x.dtype)).shape == (9, 32)
    assert torch.vmap(lambda row: api.linear(row, WEIGHT))(x).equal(api.linear(x, WEIGHT))
    with torch.autocast("cpu", torch.bfloat16):
        assert model(x.float()).equal(model.expected(x))


def test_a_weight_moves_and_is_saved_with_its_model():
    def saved(thing, **keywords):
        torch.save(thing, file := io.BytesIO())
        return torch.load(io.BytesIO(file.getvalue()), **keywords)

    layer = gptq(16, 64, desc_act=True)
    weight = api.pack(layer.tensors | {"bias": torch.ones(16)}, layer.config)
    emptied = copy.deepcopy(weight).to("meta")
    assert (emptied.device.type, emptied.order.is_meta) == ("meta", True)
    assert api.linear(X.half().to("meta"), emptied).shape == (4, 16)
    emptied.to_empty(device="cpu").load_state_dict(saved(weight.state_dict()))
    data = pickle.dumps(weight, 2)
    for other in (pickle.loads(data), saved(weight, weights_only=False), emptied):
        assert (other.dequantize().double().equal(layer.values), other.bias.sum()) == (True, 16)
    names = {x for op, x, _ in pickletools.genops(data) if op.name == "GLOBAL"}
    assert [x for x in names if "tileprof" in x] == ["tileprof PackedWeight"]
