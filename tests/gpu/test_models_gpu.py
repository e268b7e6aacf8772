"""Whole models of transformers, patched, compiled and in 4 bits, on a Hopper GPU."""

import copy

import pytest
import torch

import tileprof as api
from checkpoints import FORMATS
from small_models import assert_as_exact, inputs_of, model_of, output, quantized, saved
from tileprof.api import backend
from tileprof.nn.torch_ops import dispatcher
from tileprof.profiles.call import dispatch

pytestmark = pytest.mark.gpu
DEVICE = "cuda"
# Each model's launches when it is patched, and how many of those are grouped.
MODELS = {
    "llama": (15, 0),
    "qwen3_moe": (13, 4),
    "gpt_oss": (13, 4),
    "gpt2": (9, 0),
    "bert": (13, 0),
    "vit": (13, 0),
}


@pytest.fixture
def kernels(monkeypatch):
    """Those that are launched."""
    found, plan_of, launch = [], dispatch._Plan.__init__, dispatch.Dispatcher._launch

    def planned(plan, binding, *others):
        plan_of(plan, binding, *others)
        plan.kernel = binding.case.kernel

    def listed(self, plan, tensors):
        found.append(plan.kernel)
        return launch(self, plan, tensors)

    monkeypatch.setattr(dispatch._Plan, "__init__", planned)
    monkeypatch.setattr(dispatch.Dispatcher, "_launch", listed)
    dispatcher.cache_clear()
    torch.compiler.reset()
    yield found
    dispatcher.cache_clear()


def counts(kernels):
    return len(kernels), sum(x.is_grouped for x in kernels)


@pytest.mark.parametrize("name", MODELS)
def test_a_patched_model_is_as_exact_as_torch(name, kernels):
    plain = model_of(name).to(DEVICE)
    api.patch(model := copy.deepcopy(plain))
    found = output(model, x := inputs_of(plain))
    assert counts(kernels) == MODELS[name]
    assert_as_exact(found, plain, x)


@pytest.mark.parametrize("name", MODELS)
def test_a_compiled_model_is_as_exact_as_torch(name, kernels):
    plain = model_of(name).to(DEVICE)
    model = copy.deepcopy(plain)
    if MODELS[name][1]:
        model.set_experts_implementation("grouped_mm")
    found = output(torch.compile(model, backend=backend), x := inputs_of(plain))
    assert len(kernels) >= 8
    assert counts(kernels)[1] == MODELS[name][1]
    assert_as_exact(found, plain, x)


@pytest.mark.parametrize("name", ["qwen3_moe", "gpt_oss"])
def test_patched_experts_compile_whole(name, kernels):
    plain = model_of(name).to(DEVICE)
    api.patch(model := copy.deepcopy(plain))
    found = output(torch.compile(model, backend=backend, fullgraph=True), x := inputs_of(plain))
    assert [x.is_gated for x in kernels if x.is_grouped] == [name == "qwen3_moe", False] * 2
    assert_as_exact(found, plain, x)


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize(
    ("name", "form", "narrow"),
    [("llama", "int4", 12), ("gpt_oss", None, 4), ("qwen3_moe", "awq", 12)],
)
def test_a_checkpoint_runs_as_its_decoded_weights(
    name, form, narrow, is_compiled, kernels, tmp_path
):
    plain = model_of(name)
    model = api.from_pretrained(
        saved(tmp_path, *quantized(plain, FORMATS.get(form))), device=DEVICE
    )
    call = torch.compile(model, backend=backend, fullgraph=True) if is_compiled else model
    found = output(call, x := inputs_of(model))
    packed = [kernel for kernel in kernels if kernel.operands.weights]
    assert (len(packed), sum(kernel.is_gated for kernel in packed)) == (narrow, 2)
    assert_as_exact(found, plain.to(DEVICE), x)


def test_a_checkpoint_generates_and_runs_in_a_cuda_graph(tmp_path):
    stored = quantized(model_of("llama", blocks=1, use_cache=False), FORMATS["int4"])
    model = api.from_pretrained(saved(tmp_path, *stored), device=DEVICE)
    expected = output(model, x := inputs_of(model, length=1))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        found = output(model, x)
    graph.replay()
    torch.testing.assert_close(found, expected, rtol=2**-7, atol=2**-7)
    assert model.generate(x, max_new_tokens=2, use_cache=True)[:, 1].equal(
        expected[:, 0].argmax(-1)
    )


def experts_of(name):
    plain = model_of(name, blocks=1).model.layers[0].mlp.experts.to(DEVICE)
    api.patch(ours := copy.deepcopy(plain))
    wide = copy.deepcopy(plain).float()
    wide.config._experts_implementation = "eager"
    return ours, plain, wide


def routed(seed, tokens=40):
    torch.manual_seed(seed)
    weights, chosen = torch.rand(tokens, 4, device=DEVICE).topk(2)
    return torch.randn(tokens, 256, device=DEVICE).bfloat16(), chosen, weights.bfloat16()


def widened(tensors):
    return [x.float() if x.is_floating_point() else x for x in tensors]


def assert_no_further(found, theirs, exact):
    assert (found.float() - exact).norm() <= 1.5 * (theirs.float() - exact).norm()


@pytest.mark.parametrize("name", ["qwen3_moe", "gpt_oss"])
@torch.no_grad()
def test_one_cuda_graph_of_experts_serves_any_routing(name, kernels):
    (ours, plain, wide), held = experts_of(name), routed(0)
    ours(*held)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        found = ours(*held)
    for seed in (1, 2):
        for x, new in zip(held, routed(seed), strict=True):
            x.copy_(new)
        graph.replay()
        assert_no_further(found, plain(*held), wide(*widened(held)))
    assert counts(kernels) == (4, 4)


@pytest.mark.parametrize("name", ["qwen3_moe", "gpt_oss"])
def test_the_gradients_of_experts_are_as_exact_as_torchs(name, kernels):
    def gradients(layer, x, chosen, weights):
        x, weights = (each.clone().requires_grad_() for each in (x, weights))
        loss = layer(x, chosen, weights).float().sin().sum()
        return torch.autograd.grad(loss, [x, weights, *layer.parameters()])

    (ours, plain, wide), given = experts_of(name), routed(0)
    found = gradients(ours, *given), gradients(plain, *given), gradients(wide, *widened(given))
    for each in zip(*found, strict=True):
        assert_no_further(*each)
    assert [x.is_gated for x in kernels if x.is_grouped] == [False] * 4
