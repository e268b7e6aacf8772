"""Callables as a model's layers, on a Hopper GPU: overlapped in chains, at any m, and fused."""

import copy
import json
from collections import Counter

import pytest
import torch

import gpu_cases
import tileprof as api
from decoder import DecoderBlock
from support import case, cases
from tileprof.reports.rows import command

pytestmark = pytest.mark.gpu


def loaded(made, **options):
    return api.load(command("gemm", {**made.problem.cells(), **made.flags()}), **options)


def uniform(*shape, scale=1):
    return torch.empty(shape, dtype=torch.bfloat16, device="cuda").uniform_(-scale, scale)


def whole(*shape, dtype=torch.bfloat16):
    return torch.randint(-1, 2, shape, device="cuda").to(dtype)


def replayed(work, x, inputs):
    """The result of a graph of `work` for each input in turn, without a wait between them."""
    graph = torch.cuda.CUDAGraph()
    work()
    with torch.cuda.graph(graph):
        result = work()
    outputs = result.new_empty(len(inputs), *result.shape)
    for given, output in zip(inputs, outputs, strict=True):
        x.copy_(given)
        graph.replay()
        output.copy_(result)
    return outputs


@pytest.mark.parametrize("constant_b", [False, True])
def test_a_chain_gives_the_same_bits_with_overlap_as_without(constant_b):
    """Two buffers take turns, so a launch that read or wrote too early would show."""
    layers = [case(line) for line in gpu_cases.CHAINED] * 2
    weights = [uniform(1024, 1024, scale=(3 / 1024) ** 0.5).T for _ in layers]
    buffers, inputs = [uniform(96, 1024) for _ in range(2)], uniform(3000, 96, 1024)

    def outputs(**options):
        gemms = [loaded(made, **options) for made in layers]

        def chain():
            for i, (gemm, weight) in enumerate(zip(gemms, weights, strict=True)):
                gemm(buffers[i % 2], weight, out=buffers[1 - i % 2])
            return buffers[0]

        return replayed(chain, buffers[0], inputs)

    plain = outputs(use_pdl=False)
    assert plain.isfinite().all()
    assert not torch.equal(plain[0], plain[1])
    assert torch.equal(outputs(use_pdl=True, constant_b=constant_b), plain)


def test_weights_that_the_launch_before_writes_are_read_after_it():
    made = case(gpu_cases.CHAINED[0])
    x, left, right = uniform(96, 1024), uniform(1024, 1024, scale=0.05), uniform(1024, 1024)
    inputs, weight = uniform(1000, 96, 1024), uniform(1024, 1024)

    def outputs(use_pdl):
        gemm = loaded(made, use_pdl=use_pdl)

        def chain():
            left[:96] = x * 0.05
            return gemm(x, gemm(left, right.T, out=weight).T)

        return replayed(chain, x, inputs)

    assert torch.equal(outputs(True), outputs(False))


def test_a_callable_is_right_at_every_m_and_compiles_nothing_after_loading(monkeypatch):
    gemm, weight = gpu_cases.loaded_for_any_m(), whole(1024, 2048).T
    monkeypatch.setattr("tileprof.profiles.call.gpu._load", None)
    for m in (*range(1, 70), *range(70, 513, 13)):
        x = whole(m, 2048)
        assert torch.equal(gemm(x, weight), (x.double() @ weight.double()).bfloat16())


@pytest.mark.parametrize("line", gpu_cases.WITH_NAN)
def test_nan_stays_nan(line):
    x, weight = whole(64, 64), whole(64, 64)
    x[3, 5] = float("nan")
    is_nan = loaded(case(line))(x, weight.T).isnan()
    assert is_nan[3].all()
    assert is_nan.sum() == is_nan.shape[1]


@pytest.mark.parametrize("made", cases(gpu_cases.SCALED), ids=lambda x: x.problem.epilogue.scales)
def test_scales_are_taken_as_scaled_mm_takes_them(made):
    def scales(*shape):
        return torch.randint(1, 3, shape, device="cuda").float()

    a, b = (whole(rows, 512, dtype=torch.float8_e4m3fn) for rows in (80, 256))
    scale_a, scale_b = {
        "tensor": (scales(), scales()),
        "row": (scales(80, 1), scales(1, 256)),
        "block": (scales(4, 80).T, scales(2, 4).T),
    }[made.problem.epilogue.scales]
    bias = whole(256)
    ours = loaded(made)(a, b.T, bias=bias, scale_a=scale_a, scale_b=scale_b)
    theirs = torch._scaled_mm(a, b.T, scale_a, scale_b, out_dtype=torch.bfloat16)
    torch.testing.assert_close(ours, theirs + bias, rtol=2**-7, atol=0)


@pytest.mark.parametrize("line", gpu_cases.ROUTED)
def test_one_graph_serves_any_routing_and_bad_offsets_touch_nothing_else(line):
    gemm, x, weights = loaded(case(line)), whole(600, 256), whole(40, 256, 256)
    offsets, padded = torch.zeros(40, dtype=torch.int32, device="cuda"), whole(1800, 256)

    def work():
        gemm(x, weights.mT, offsets=offsets + 0, out=padded.fill_(torch.nan)[600:1200])
        return padded

    generator = torch.Generator().manual_seed(0)
    good = [torch.randint(0, top, (40,), generator=generator).sort()[0] for top in (1, 9, 601, 601)]
    bad = [torch.randint(-top, top, (40,), generator=generator) for top in (50, 900, 2**31)]
    results = replayed(work, offsets, [each.cuda() for each in (*good, *bad)])
    for result in results:
        assert result[:600].isnan().all() & result[1200:].isnan().all()
    for ends, result in zip(good, results, strict=False):
        group = torch.bucketize(torch.arange(ends[-1]), ends, right=True).cuda()
        expected = (x[: len(group), None].float() @ weights[group].float().mT)[:, 0]
        assert result[600:][: len(group)].equal(expected.bfloat16())
        assert result[600 + len(group) :].isnan().all()


def test_a_patched_block_matches_forward_and_backward():
    torch.manual_seed(0)
    plain = DecoderBlock(hidden=512, inner=1024).to("cuda", torch.bfloat16)
    block, x = copy.deepcopy(plain), uniform(2, 50, 512)
    assert all(layer.patched for layer in api.patch(block, m=100).layers)
    outputs = [model(x) for model in (block, plain)]
    torch.testing.assert_close(*outputs, rtol=2**-7, atol=2**-6)
    for y in outputs:
        y.backward(x)
    for ours, theirs in zip(block.parameters(), plain.parameters(), strict=True):
        assert (ours.grad - theirs.grad).norm() < 2**-6 * theirs.grad.norm()


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_the_ops_run_under_inductor_and_autocast(mode):
    split, weight, bias = loaded(case(gpu_cases.SKINNY)), whole(512, 4096), whole(512)

    def layers(x):
        with torch.autocast("cuda", torch.bfloat16):
            return api.linear(x, weight, bias.float(), "relu") + split(x, weight.T)

    compiled = torch.compile(layers, fullgraph=True, dynamic=True, mode=mode)
    for m in (40, 40, 40, 50):
        x = whole(2, m, 4096).float()
        sums = x @ weight.float().T
        assert compiled(x).equal((sums + bias).relu().bfloat16() + sums.bfloat16())
    leaves = (x.bfloat16().requires_grad_(), weight, bias, "relu")
    assert set(torch.library.opcheck(torch.ops.tileprof.linear.default, leaves).values()) == {
        "SUCCESS"
    }


@pytest.mark.parametrize("line", gpu_cases.TRACED)
def test_a_timeline_has_a_span_for_every_tile(tileprof, tmp_path, line):
    path = tmp_path / "trace.json"
    done = tileprof(line.replace(" ", " --"), f"--timeline={path}", "--profiling_iterations=5")
    assert (done.code, "Tracing costs" in done.out, path.with_suffix(".png").exists()) == (
        0,
        True,
        True,
    )
    names = Counter(event["name"] for event in json.loads(path.read_text())["traceEvents"])
    made = case(line)
    assert names["loading"] == 16 * 32 * made.config.split_k_slices
    assert names["multiplying"] == names["loading"] * made.kernel.team
    assert bool(names["waiting for other slices"]) == bool(made.kernel.split)
