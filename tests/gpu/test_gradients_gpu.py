"""Groups along k, and the backward pass, on the GPU. The kernels are compiled as they are met."""

import re

import pytest
import torch
from torch.nn import functional

import tileprof as api
from gpu_cases import COOPERATIVE, TILE
from tileprof.api import backend
from tileprof.nn.callables import Linear
from tileprof.profiles.call import gpu

pytestmark = pytest.mark.gpu
DEVICE = "cuda"
SIZES = [0, 130, 1, 0, 64, 700, 63, 0]
KERNELS = [
    COOPERATIVE,
    f"schedule=pingpong {TILE}",
    "schedule=cooperative swap_ab=1 cta_m=256 cta_n=128 cluster_m=1 cluster_n=2 use_pdl=1",
]
M, N = 1544, 520  # With eight groups, each block has several tiles.


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    torch.compiler.reset()


def ends_of(sizes):
    return torch.tensor(sizes, device=DEVICE).cumsum(0).int()


def whole(*shape):
    return torch.randint(-1, 2, shape, device=DEVICE).bfloat16()


def along_k(kernel, **flags):
    flags |= dict(word.split("=") for word in kernel.split())
    problem = {"m": M, "n": N, "group_sizes": "+".join(map(str, SIZES)), "group_dim": "k"}
    return api.load(api.profile(**problem, A="bf16", mode="enumerate", **flags))


def by_group(dy, x, sizes):
    pairs = zip(*(each[: sum(sizes)].float().split(sizes) for each in (dy, x)), strict=True)
    return torch.stack([a.T @ b for a, b in pairs])


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_nan_stays_in_its_group_and_an_empty_group_is_zeros(kernel):
    gemm, dy, x = along_k(kernel), whole(sum(SIZES) + 9, M), whole(sum(SIZES) + 9, N)
    for rows in (slice(130, 131), slice(195, 895), slice(sum(SIZES), None)):
        dy[rows] = x[rows] = torch.nan
    out = torch.full((len(SIZES), M, N), 7, dtype=torch.bfloat16, device=DEVICE)
    gemm(dy.T, x, offsets=ends_of(SIZES), out=out)
    expected = by_group(dy, x, SIZES).bfloat16()
    torch.testing.assert_close(out, expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("kernel", KERNELS[:2])
def test_gradients_add_up_in_f32_and_an_empty_group_keeps_its_own(kernel):
    gemm, dy, x = along_k(kernel, D="f32", beta=1), whole(sum(SIZES), M), whole(sum(SIZES), N)
    total = whole(len(SIZES), M, N).float()
    expected = total + by_group(dy, x, SIZES)
    gemm(dy.T, x, total, offsets=ends_of(SIZES), out=total)
    assert total.equal(expected)


def test_a_graph_follows_new_offsets():
    gemm, dy, x = along_k(COOPERATIVE), whole(sum(SIZES), M), whole(sum(SIZES), N)
    ends, graph = ends_of(SIZES), torch.cuda.CUDAGraph()
    gemm(dy.T, x, offsets=ends)
    with torch.cuda.graph(graph):
        found = gemm(dy.T, x, offsets=ends)
    for sizes in (SIZES[::-1], [0] * 7 + [sum(SIZES)], [1] * 8):
        ends.copy_(ends_of(sizes))
        graph.replay()
        assert found.equal(by_group(dy, x, sizes).bfloat16())


@pytest.mark.parametrize(
    ("baseline", "flags"),
    [
        ("_grouped_mm", "group_dim=k num_groups=8 A=bf16"),
        ("cuBLAS for each group", "group_dim=k num_groups=8 A=bf16 D=f32 beta=1"),
        ("cuBLAS", "A=bf16:column B=bf16:row D=f32 beta=1"),
        ("cuBLAS", "scale_vec_size_n=1"),
    ],
)
def test_a_weights_gradient_is_timed_beside_its_baseline(baseline, flags):
    given = dict(word.split("=") for word in flags.split())
    ((_, row),) = api.profile(m=512, n=768, k=2048, **given).iterrows()
    assert (row["Disposition"], row["Baseline"]) == ("passed", baseline), row["Warning"]


def in_torch(x, weight, bias, activation, ends):
    if ends is None:
        sums = functional.linear(x, weight, bias)
    elif x.dtype == torch.bfloat16:
        sums = torch._grouped_mm(x, weight.mT, ends)
    else:
        sums = torch.cat([*map(functional.linear, x.tensor_split(ends[:-1].tolist()), weight)])
    if activation == "swiglu":
        gate, up = sums.chunk(2, -1)
        return functional.silu(gate) * up
    return functional.gelu(sums) if activation else sums


@pytest.mark.parametrize(
    ("activation", "is_grouped", "is_compiled"),
    [("gelu", False, False), ("swiglu", True, False), (None, False, True), (None, True, True)],
)
def test_gradients_are_as_close_to_f32_as_torchs(monkeypatch, activation, is_grouped, is_compiled):
    kernels, load = [], gpu.load_kernel
    monkeypatch.setattr(gpu, "load_kernel", lambda x, *more: kernels.append(x) or load(x, *more))
    ends = ends_of([130, 1, 64, 806]) if is_grouped else None
    shapes = [(1001, 512), (4, 768, 512)] if is_grouped else [(1001, 512), (768, 512), (768,)]
    leaves = [(torch.randn(x, device=DEVICE) / 5).bfloat16() for x in shapes]
    grad = torch.randn(1001, 384 if activation == "swiglu" else 768, device=DEVICE).bfloat16()

    def gradients(layer, dtype):
        inputs = [x.to(dtype, copy=True).requires_grad_() for x in leaves]
        torch._dynamo.mark_dynamic(inputs[0], 0)
        y = layer(*[*inputs, None][:3], activation, ends)
        return torch.autograd.grad(y, inputs, grad.to(dtype))

    ours = torch.compile(in_torch, backend=backend) if is_compiled else Linear({}).call
    found, theirs = (gradients(layer, torch.bfloat16) for layer in (ours, in_torch))
    for x, y, exact in zip(found, theirs, gradients(in_torch, torch.float32), strict=True):
        assert (x - exact).norm() <= 1.5 * (y - exact).norm()
    layouts = {re.search("_([tn]{2})[tn]_", x.name)[1] for x in kernels}
    assert layouts == {"tn", "tt", "nt"}


def trained(layer, steps, tokens=2048, width=256, experts=8):
    """Return the losses of a mixture of experts that learns a linear map, and its peak memory."""
    torch.manual_seed(0)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    shapes = [
        (width, width),
        (experts, width),
        (experts, 2 * width, width),
        (experts, width, width),
    ]
    wanted, *weights = [(torch.randn(x, device=DEVICE) / width**0.5).bfloat16() for x in shapes]
    router, up, down = (x.requires_grad_() for x in weights)
    optimizer, losses = torch.optim.Adam(weights, 2e-3), []
    for _ in range(steps):
        x = torch.randn(tokens, width, device=DEVICE).bfloat16()
        shares, chosen = (x @ router.T).softmax(-1).topk(2)
        owners, order = chosen.flatten().sort(stable=True)
        numbers = torch.arange(experts, device=DEVICE)
        ends = torch.searchsorted(owners, numbers, right=True, out_int32=True)
        rows = layer(layer(x[order // 2], up, None, "swiglu", ends), down, None, None, ends)
        y = (rows[order.argsort()].view(tokens, 2, width) * shares[..., None]).sum(1)
        loss = functional.mse_loss(y.float(), (x @ wanted).float())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return torch.tensor(losses), torch.cuda.max_memory_allocated() - before


def test_a_mixture_of_experts_follows_torchs_loss_in_its_memory():
    for layer in (api.linear, in_torch):  # Each takes its workspaces.
        trained(layer, 1)
    (ours, our_peak), (theirs, their_peak) = (trained(x, 200) for x in (api.linear, in_torch))
    assert theirs[-1] < 0.8 * theirs[0]
    torch.testing.assert_close(*(x.view(-1, 20).mean(1) for x in (ours, theirs)), rtol=0.03, atol=0)
    assert our_peak <= 1.02 * their_peak
