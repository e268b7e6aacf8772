"""The backend of `torch.compile`. Launches are emulated, and most graphs run without Inductor."""

import math
from functools import partial

import pytest
import torch
from functorch.compile import make_boxed_func
from torch import nn
from torch._dynamo.backends.common import aot_autograd
from torch._inductor.decomposition import select_decomp_table
from torch._inductor.fx_passes.post_grad import view_to_reshape
from torch.nn import functional
from torch.nn.functional import linear

import tileprof as api
from tileprof.api import backend
from tileprof.nn.backend import fusing
from tileprof.nn.backend.calls import PRODUCT, Call
from tileprof.nn.backend.rewriting import rewrite
from tileprof.profiles.call import gpu

pytestmark = pytest.mark.usefixtures("launched", "any_kernel")
K = N = 128


@pytest.fixture(autouse=True)
def built(monkeypatch):
    batches = []
    torch.manual_seed(0)
    torch.compiler.reset()
    monkeypatch.setattr(gpu, "build_ahead", lambda cases, *_: batches.append(cases(None)))
    return batches


def random(*shape):
    return (torch.randn(shape) / (shape[-1] ** 0.5 if len(shape) == 2 else 1)).bfloat16()


X, W, V, U, BIAS = random(2, 4, K), random(N, K), random(N, K), random(2 * N, K), random(N)


class Compiled:
    """It keeps each graph's calls and report."""

    def __init__(self, function, key="", **options):
        self.calls, self.reports = [], []

        def compiler(graph, _):
            view_to_reshape(graph)
            self.reports.append(str(rewrite(graph.graph, key)))
            self.calls += [Call.of(x) for x in graph.graph.nodes if x.target is PRODUCT]
            graph.graph.lint()
            graph.recompile()
            return make_boxed_func(graph.forward)

        aot = aot_autograd(fw_compiler=compiler, decompositions=select_decomp_table())
        self.run = torch.compile(function, backend=aot, fullgraph=True, **options)

    @property
    def forms(self):
        extras = ("bias", "offsets", "c", "scale_a", "b2", "b3")
        named = ([*(x for x in extras if getattr(call, x)), call.activation] for call in self.calls)
        return sorted(" ".join(filter(None, names)) or "plain" for names in named)


def assert_close(found, expected):
    for ours, theirs in zip(*map(torch.utils._pytree.tree_leaves, (found, expected)), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        assert (ours - theirs).float().norm() <= 2**-6 * theirs.float().norm()


def written_gelu(x):
    return 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x.pow(3))))


def halves(x, function):
    gate, up = linear(x, U).chunk(2, -1)
    return function(gate, up)


def gpt_oss_gate(x, limit=7.0):
    sums = linear(x, U)
    gate, up = sums[..., ::2].clamp(max=limit), sums[..., 1::2].clamp(-limit, limit)
    return (up + 1) * (gate * torch.sigmoid(gate * 1.702))


def also_returned(x):
    sums = linear(x, W)
    return sums, sums.relu()


def dependent(x):
    first = linear(x, W)
    return first.cos() + linear(x, V * first.mean()).sin()


def strided(x):
    return linear(x, W).as_strided((4, 4), (N, 1)).cos(), linear(x, V).cos()


PROGRAMS = {
    "bias": (lambda x: linear(x, W) + BIAS, ["bias"]),
    "gelu": (lambda x: functional.gelu(linear(x, W, BIAS)), ["bias gelu"]),
    "written gelu": (lambda x: written_gelu(linear(x, W)), ["gelu_tanh"]),
    "another function": (lambda x: linear(x, W).clamp(0, 1e4), ["plain"]),
    "a result in f32": (lambda x: functional.silu(linear(x, W).float()), ["plain"]),
    "two weights": (lambda x: linear(x, V) * functional.silu(linear(x, W)), ["b2 swiglu"]),
    "two inputs": (lambda x: linear(-x, V) * functional.silu(linear(x, W)), ["plain", "silu"]),
    "halves": (partial(halves, function=lambda g, u: written_gelu(g) * u), ["geglu"]),
    "turned halves": (partial(halves, function=lambda u, g: functional.silu(g) * u), ["plain"]),
    "gpt-oss": (gpt_oss_gate, ["swiglu_clamped"]),
    "another limit": (partial(gpt_oss_gate, limit=7.5), ["plain"]),
    "needed elsewhere": (also_returned, ["plain"]),
    "residual": (lambda x: x + linear(x.cos(), W, BIAS), ["bias c"]),
    "after an activation": (lambda x: x + linear(x, W).relu(), ["relu"]),
    "a scaled term": (lambda x: torch.add(x, linear(x, W), alpha=2), ["plain"]),
    "qkv": (lambda x: [linear(x, w).view(2, 4, -1, 8).cos() for w in (U, W, V)], ["b2 b3"]),
    "biases": (
        lambda x: [linear(x, w, b).cos() for w, b in ((W, BIAS), (V, X[0, 0]))],
        ["bias b2"],
    ),
    "returned": (lambda x: (linear(x, W), linear(x, V)), ["plain", "plain"]),
    "one needs the other": (dependent, ["plain", "plain"]),
    "as_strided": (strided, ["plain", "plain"]),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_what_follows_a_product_is_fused_only_if_it_is_ours_and_nothing_else_needs_it(
    name, launched
):
    program, forms = PROGRAMS[name]
    compiled = Compiled(program)
    assert_close(compiled.run(X * 4), program(X * 4))
    assert (compiled.forms, len(launched)) == (forms, len(forms))


def test_nothing_is_fused_that_the_cost_model_expects_to_lose(monkeypatch):
    monkeypatch.setattr(fusing, "_PASS_MICROSECONDS", -100)
    compiled = Compiled(PROGRAMS["gelu"][0])
    compiled.run(X)
    assert compiled.forms == ["bias"]


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.k, self.gate, self.up, self.down = (nn.Linear(K, N, False) for _ in range(5))
        self.bfloat16()

    def forward(self, x):
        x = self.q(x).cos() * self.k(x)
        return x + self.down(functional.silu(self.gate(x)) * self.up(x))


@pytest.mark.parametrize("is_ours", [False, True])
@pytest.mark.parametrize(("experts", "taken"), [((), 3), ((2,), 3)])
def test_one_backward_graph_serves_any_number_of_tokens(is_ours, experts, taken, launched):
    def in_torch(x, weight, offsets):
        return torch._grouped_mm(x, weight.mT, offsets) if experts else linear(x, weight)

    compiled = Compiled(api.linear if is_ours else lambda x, w, offsets: in_torch(x, w, offsets))
    weight = (random(*experts, N, K) / 8).requires_grad_()
    for tokens in (24, 32):
        x, grad = random(tokens, K).requires_grad_(), random(tokens, N)
        torch._dynamo.mark_dynamic(x, 0)
        ends = torch.tensor([8, tokens], dtype=torch.int32) if experts else None
        both = (f(x, weight, offsets=ends) for f in (compiled.run, in_torch))
        assert_close(*(torch.autograd.grad(y, [x, weight], grad) for y in both))
    assert (len(compiled.calls), len(launched)) == (taken, 2 * taken)


@pytest.mark.parametrize("is_patched", [False, True])
@torch.no_grad()
def test_one_graph_serves_any_size_and_sees_a_changed_weight(is_patched, launched, built):
    model, plain = Block(), Block()
    if is_patched:
        api.patch(model)
    compiled = Compiled(model, dynamic=True)
    for shape in ((2, 3), (4, 2)):
        x = random(*shape, K)
        model.up.weight.neg_()
        model.k.weight.data = random(N, K)
        plain.load_state_dict(model.state_dict())
        assert_close(compiled.run(x), plain(x))
    assert compiled.forms == ["b2", "b2 swiglu", "c"]
    assert [[case.kernel for case in cases] for cases in built] == [
        [x.kernel for x in launched[:3]]
    ]


def test_the_backward_pass_runs_on_our_kernels_and_keeps_what_it_needs(launched):
    model, x = Block(), X.clone().requires_grad_()
    compiled, leaves = Compiled(model), (x, *model.parameters())
    found, expected = (torch.autograd.grad(f(x), leaves, X) for f in (compiled.run, model))
    assert_close(found, expected)
    assert [x.splitlines()[0].split(",")[0].rstrip(".") for x in compiled.reports] == [
        "tileprof runs 5 of this graph's 5 products",
        "tileprof runs 10 of this graph's 10 products",
    ]
    assert len(launched) == 15


def test_grouped_and_scaled_products_are_taken(launched):
    experts, offsets = random(2, 2 * N, K) / 8, torch.tensor([5, 16], dtype=torch.int32)
    x, scale = random(16, K), torch.tensor(0.5)

    def program(x, x8, w8):
        gate, up = torch._grouped_mm(x, experts.mT, offsets).chunk(2, -1)
        scaled = torch._scaled_mm(x8, w8.T, scale, scale, out_dtype=torch.bfloat16)
        return functional.silu(gate) * up, scaled

    inputs, compiled = (x, *(y.to(torch.float8_e4m3fn) for y in (x, W))), Compiled(program)
    assert_close(compiled.run(*inputs), program(*inputs))
    assert compiled.forms == ["offsets swiglu", "scale_a"]


def test_the_report_names_what_is_left_and_the_rows_that_match_nothing():
    rows = api.profile(m=8, n=[N, 2 * N, 24], k=K, A="bf16", mode="enumerate")
    model, wide = nn.Sequential(nn.Linear(K, N, False)).bfloat16(), random(2 * N, K).float()
    api.patch(model, rows.assign(Speedup=[1.1, 0.9, 1.1]))

    def program(x):
        return model(x) @ x.mT, linear(x, U), linear(x.float(), wide)

    compiled = Compiled(program, model[0].tileprof._key)
    with torch.no_grad():
        assert_close(compiled.run(X), program(X))
    assert compiled.reports[0].splitlines() == [
        "tileprof runs 1 of this graph's 4 products, and 20.0% of their weights.",
        "  1 x 8x128x128 A=bf16:row B=bf16:column D=bf16:row, with 1 row.",
        "  Left to torch, 1 x bmm of 2x4x128 by 2x128x4: "
        "only plain, scaled and grouped products are taken.",
        "  Left to torch, 1 x mm of 8x128 by 128x256: the nearest row shows torch to be faster.",
        "  Left to torch, 1 x mm of 8x128 by 128x256: "
        "it has no rows, and only 16-bit and fp8 layers on Hopper gain without tuning.",
        "  No launch uses the row 8x24x128 A=bf16:row B=bf16:column D=bf16:row.",
    ]


def test_inductor_runs_the_pass_and_no_setting_changes(launched, capsys):
    seen, before = [], torch._inductor.config.get_config_copy()
    options = {"report": True, "post_grad_custom_pre_pass": seen.append}

    def program(x):
        return linear(functional.silu(linear(x, W)) * linear(x, V), W) + x

    assert_close(torch.compile(program, backend=backend, options=options)(X), program(X))
    assert (len(launched), len(seen)) == (2, 1)
    assert "tileprof runs 3 of this graph's 3 products" in capsys.readouterr().err
    assert torch._inductor.config.get_config_copy() == before
    with pytest.raises(Exception, match="row is no option"):
        torch.compile(linear, backend=backend, options={"row": 1})(X, W)


def test_only_a_call_of_static_sizes_is_planned_by_its_site():
    compiled = Compiled(lambda x, w, u: (x @ w.T).sin() @ u.T)
    for x in (X[0], X[1], X.flatten(0, 1), X[0, :3]):  # The third makes m dynamic.
        assert_close(compiled.run(x, W, U), (x @ W.T).sin() @ U.T)
    first, second, *dynamic = (call.site for call in compiled.calls)
    assert (len({0, first, second}), dynamic) == (3, [0, 0])
