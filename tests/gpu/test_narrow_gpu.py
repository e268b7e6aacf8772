"""Checkpoints' weights in `tileprof.linear`, callables and scripts, on a Hopper GPU."""

import json
import subprocess
import sys
from collections import Counter

import pytest
import torch

import checkpoints
import gpu_cases
import tileprof as api
from checkpoints import FORMATS, compressed, gpt_oss
from support import case, requests
from tileprof.reports.rows import command

pytestmark = pytest.mark.gpu
BURST = "--format=csv --profiling-iterations=5 --workspace-count=3"


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def pinned(line):
    made = case(line)
    return command("gemm", {**made.problem.cells(), **made.flags()})


def whole(*shape, dtype=torch.bfloat16):
    return torch.randint(-1, 2, shape, device="cuda").to(dtype)


def packed(layer, **keywords):
    tensors = {name: x.to("cuda") for name, x in layer.tensors.items()}
    return api.pack(tensors, layer.config, **keywords), layer.values.to("cuda")


def linear_layer(name, **keywords):
    p = requests(gpu_cases.PACKED_LINEAR[name])[0].problem
    weight, values = packed(FORMATS[name](p.n, p.k), **keywords)
    return whole(p.m, p.k, dtype=weight.dtype), weight, values


def product(x, values):
    return (x.double() @ values.mT).to(x.dtype)


def assert_gated(found, opened, gate, up):
    """Beyond D's rounding, the activation may err by a part of its two arguments' product."""
    slack = 2**-19 * (gate.abs().max() * up.abs().max()).item()
    torch.testing.assert_close(found.double(), opened * up, rtol=2**-7, atol=slack)


def test_every_format_is_packed_on_the_gpu_as_on_the_cpu():
    for name, make in FORMATS.items():
        weight, values = packed(layer := make(136, 352))
        assert weight.packed.cpu().equal(api.pack(layer.tensors, layer.config).packed), name
        assert weight.dequantize().double().equal(values), name


def test_linear_gathers_its_inputs_and_applies_a_gate():
    x, weight, values = linear_layer("gptq act-order", activation="swiglu")
    x, bias = x / 16, whole(len(values), dtype=x.dtype)
    gate, up = (x.double() @ values.T + bias).chunk(2, -1)
    assert_gated(api.linear(x, weight, bias, "swiglu"), gate * gate.sigmoid(), gate, up)


def test_linear_gives_each_fp8_weight_for_the_identity():
    x, weight, values = linear_layer("fp8 in blocks")
    assert api.linear(torch.eye(len(x)).to(x), weight).double().equal(values.T)


@pytest.mark.parametrize("line", gpu_cases.PACKED)
def test_a_callable_runs_at_any_size_and_in_a_graph(line):
    gemm = api.load(pinned(line))
    for m, n, k in ((1, 264, 512), (300, 264, 512), (16, 72, 1056)):
        (weight, values), x = packed(compressed(n, k, is_ordered=False)), whole(m, k)
        assert gemm(x, weight).equal(product(x, values))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = gemm(x, weight)
    for _ in range(2):
        x.copy_(whole(m, k))
        graph.replay()
        assert y.equal(product(x, values))


def test_one_graph_of_gpt_osss_experts_serves_any_routing():
    weight, values = packed(gpt_oss(272, 2880, experts=(4,)), activation="swiglu_clamped")
    gemm, x, bias = api.load(pinned(gpu_cases.GPT_OSS)), whole(40, 2880) / 16, whole(4, 272)
    offsets, rows = torch.full((4,), 40, device="cuda").int(), torch.arange(40, device="cuda")
    gemm(x, weight, bias=bias, offsets=offsets)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = gemm(x, weight, bias=bias, offsets=offsets)
    for ends in ([3, 3, 23, 40], [0, 17, 39, 40]):
        offsets.copy_(torch.tensor(ends))
        graph.replay()
        group = (rows[:, None] >= offsets).sum(1)
        sums = (x.double() @ values.mT + bias[:, None])[group, rows]
        gate, up = sums[:, ::2].clamp(max=7), sums[:, 1::2].clamp(-7, 7) + 1
        assert_gated(y, gate * (1.702 * gate).sigmoid(), gate, up)


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_compiled_layers_match_forward_and_backward(mode):
    (x, first, first_values), gemm = linear_layer("modelopt"), api.load(pinned(gpu_cases.PACKED[0]))
    second, second_values = packed(compressed(*first.shape, is_ordered=False))
    torch.compiler.reset()
    run = torch.compile(lambda x: api.linear(x, first) + gemm(x, second), mode=mode, fullgraph=True)
    for _ in range(3):  # A graph is warmed up, recorded and replayed.
        x, grad = whole(*x.shape).requires_grad_(), whole(len(x), len(first_values))
        (y := run(x)).backward(grad)
        assert y.equal(product(x, first_values) + product(x, second_values))
        expected = grad.double() @ (first_values + second_values)
        assert (x.grad - expected).norm() < 2**-6 * expected.norm()


def test_a_users_function_is_checked_and_timed_beside_ours(tileprof):
    flags = pinned(gpu_cases.ZERO_POINTS).removeprefix("tileprof")
    run = tileprof(f"{flags} {BURST}", f"--impl={checkpoints.__file__}:by_stored_weights")
    found = [(x["Disposition"], x["Baseline"]) for x in run.rows]
    assert found == [("passed", "cuBLAS in bf16")] * 2, run.out + run.err


def test_a_timeline_has_a_span_for_every_tile(tileprof, tmp_path):
    flags, path = pinned(gpu_cases.ZERO_POINTS).removeprefix("tileprof"), tmp_path / "trace.json"
    run = tileprof(flags, f"--timeline={path}", "--profiling_iterations=5")
    assert run.code == 0, run.err
    names = Counter(event["name"] for event in json.loads(path.read_text())["traceEvents"])
    assert (names["loading"], names["multiplying"]) == (3, 6)


def test_emitted_scripts_pass(tileprof, tmp_path):
    lines = [*gpu_cases.PACKED, gpu_cases.GPT_OSS, gpu_cases.ZERO_POINTS]
    for number, line in enumerate(lines):
        flags = pinned(line).removeprefix("tileprof")
        assert tileprof(flags, "--mode=build", "--emit", tmp_path / str(number)).code == 0
    runner = "import runpy, sys\nfor path in sys.argv[1:]: runpy.run_path(path)"
    words = [sys.executable, "-P", "-c", runner, *tmp_path.glob("*/*.py")]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.stdout == "passed\n" * len(lines), done.stderr


def test_torchs_own_int4_call_is_recorded():
    codes = torch._convert_weight_to_int4pack(whole(64, 128, dtype=torch.int8).byte(), 8)
    with api.record() as calls:
        torch._weight_int4pack_mm(whole(5, 256), codes, 64, whole(4, 64, 2))
    (row,) = calls
    names = ("m", "n", "k", "B", "scale_vec_size_k")
    assert [row[x] for x in names] == ["5", "64", "256", "u4:column", "64"]
