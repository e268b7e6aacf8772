"""Users' functions and the baselines' checks, on a GPU."""

import importlib.util
from pathlib import Path

import pytest
import torch

import planted
import tileprof as api
from planted import GEMM, TRANSPOSE, WRONG_GEMMS, WRONG_TRANSPOSES, outcome
from support import requests
from tileprof.profiles.build.cache import Cache
from tileprof.profiles.device import find_device
from tileprof.profiles.measure.bench import Bench
from tileprof.profiles.measure.contenders import Library
from tileprof.profiles.settings import Settings

pytestmark = pytest.mark.gpu
ROOT = Path(__file__).parents[2]
TRITON = ROOT / "examples" / "triton_gemm.py"
needs_triton = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton")
BURST = "--format=csv --profiling-iterations=5 --workspace-count=3"

# Each leaves 4,000,000 cycles of work on another stream, which take over 1.9 ms.
STREAMS = """
import torch

side = torch.cuda.Stream()

def on_side(a, b, out):
    with torch.cuda.stream(side):
        torch.cuda._sleep(4_000_000)
        torch.mm(a, b, out=out)

def on_default(a, b, out):
    with torch.cuda.stream(torch.cuda.default_stream()):
        torch.cuda._sleep(4_000_000)
        torch.mm(a, b, out=out)

def forks(a, b, out):
    side.wait_stream(torch.cuda.current_stream())
    on_side(a, b, out)

def joins(a, b, out):
    forks(a, b, out)
    torch.cuda.current_stream().wait_stream(side)

def synchronises(a, b, out):
    on_side(a, b, out)
    torch.cuda.synchronize()

def faults(a, b, out):
    out[torch.full((1,), 10**6, device="cuda")] = 0
"""


@pytest.fixture(scope="module")
def bench():
    return Bench(find_device(), Cache().runtime())


def test_a_wrong_function_is_told_where(bench):
    missing = {}
    for function, phrases in (WRONG_GEMMS | WRONG_TRANSPOSES).items():
        found = outcome(bench, GEMM if function in WRONG_GEMMS else TRANSPOSE, function)
        if found.time or not all(words in found.reason for words in phrases):
            missing[function.__name__] = found.reason
    assert missing == {}
    assert "never written" in outcome(bench, GEMM, planted.returns_unwritten_rows).reason


def test_a_cache_that_notices_changes_is_timed_in_full(bench):
    found = outcome(bench, GEMM, planted.caches_by_version)
    assert (found.disposition, found.method) == ("passed", "eager")
    assert found.time.milliseconds >= 2


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("on_side", "eager"),
        ("on_default", "eager"),
        ("forks", "eager"),
        ("synchronises", "eager"),
        ("joins", "burst"),
    ],
)
def test_work_on_another_stream_is_timed_in_full(tileprof, tmp_path, name, method):
    (tmp_path / "streams.py").write_text(STREAMS)
    run = tileprof(f"gemm --m=256 --n=m --k=m {BURST} --impl={tmp_path}/streams.py:{name}")
    ours, theirs = run.rows
    assert (run.code, ours["TimingMethod"], theirs["TimingMethod"]) == (0, "burst", method), theirs
    assert float(theirs["Runtime"]) > 1.9
    assert ("host time is included" in theirs["Warning"]) == (method == "eager")


def test_a_fault_on_the_gpu_costs_one_row(tileprof, tmp_path):
    (tmp_path / "streams.py").write_text(STREAMS)
    impls = f"--impl={tmp_path}/streams.py:faults --impl=torch:mm"
    run = tileprof(f"gemm --m=256 --n=m --k=m {BURST} {impls}")
    assert [row["Disposition"] for row in run.rows] == ["passed", "failed", "passed"]


@pytest.mark.parametrize(
    "flags",
    [
        "m=1,16,128,256 n=1,64,256,4096 k=4096,65536 A=f16,bf16",
        "m=8,200 n=24,1000 k=3000,100000 A=bf16,f16,tf32,f32,f64 alpha=0.3 beta=0,-2",
        "m=32,512 n=64 k=512,32768 A=e4m3,s8",
        "m=32,512 n=64 k=512,32768 A=e4m3 fast_accum=1",
        "m=32,512 n=64 k=512,32768 accum=f16",
        "m=33 n=65 k=8200 batch_count=1,5 D=f32,f16:column dist=uniform",
    ],
)
def test_cublas_is_never_rejected(bench, flags):
    rejected, count = {}, 0
    for request in requests(f"gemm {flags}"):
        bench.open(request.problem, Settings(l2="warm"))
        for _, fault in bench.baselines.checked(bench.workload.baselines()):
            count += 1
            if fault:
                rejected[request.problem] = fault
    assert (rejected, count > 0) == ({}, True)


def test_nor_is_torchs_product_as_a_function(bench):
    for m in (16, 256):
        for dtype in ("f16", "bf16", "tf32", "f32", "f64"):
            found = outcome(bench, f"gemm m={m} n=256 k=65536 A={dtype}", planted.returns)
            assert (found.disposition, found.method) == ("passed", "burst"), found.reason


def test_a_baselines_graph_keeps_its_workspace_when_torch_frees_the_streams(bench):
    """From 2.12 on, torch frees it whenever any graph of the stream is destroyed."""
    bench.open(requests("gemm m=64 n=64 k=65536")[0].problem, Settings(l2="warm"))
    (cublas,) = bench.workload.baselines()
    graph = bench.graph(Library(bench.workload, cublas))
    torch._C._cuda_clearCublasWorkspaces()
    free = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
    others = [torch.zeros(2**21, dtype=torch.uint8, device="cuda") for _ in range(free // 2**21)]
    graph.replay()
    assert not any(tensor.any() for tensor in others)
    assert bench.workload.check(None, 0).reason == ""


def test_the_tutorials_transpose_gets_its_diagnosis_and_passes_once_mended(tileprof, tmp_path):
    example = ROOT / "examples" / "first_transpose.py"
    (tmp_path / "mine.py").write_text(example.read_text().replace("y * DOWN", "y * ACROSS"))
    impls = f"--impl={tmp_path}/mine.py:run --impl={example}:run"
    _, wrong, right = tileprof(f"transpose --m=2048 --n=4096 {BURST} {impls}").rows
    tutorial = " ".join((ROOT / "docs/guides/tutorial.md").read_text().split())
    assert (right["Disposition"], right["TimingMethod"]) == ("passed", "burst"), right
    assert wrong["Reason"].split("; ", 1)[1] in tutorial


@pytest.mark.parametrize(
    ("flags", "count"),
    [
        ("--m=1,333 --A=bf16", 2),
        ("--m=333 --impl-arg=tile_m=64 --impl-arg=tile_n=192 --impl-arg=stages=3", 1),
    ],
)
def test_the_hopper_example_passes_on_a_ragged_problem(tileprof, flags, count):
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs Hopper")
    example = ROOT / "examples" / "hopper_gemm.py"
    rows = tileprof(f"gemm {flags} --n=520 --k=1000 {BURST} --impl={example}:run").rows
    found = [(x["Disposition"], x["TimingMethod"]) for x in rows if x["Provider"] == "user"]
    assert found == [("passed", "burst")] * count, rows


@needs_triton
def test_the_triton_example_passes(tileprof):
    line = f"gemm --m=200 --n=136 --k=300 {BURST} --impl={TRITON}:run --impl-arg=BLOCK_N=64,128"
    rows = tileprof(line).rows
    assert [(x["Disposition"], x["TimingMethod"]) for x in rows] == [("passed", "burst")] * 3, rows


@needs_triton
def test_a_triton_kernel_that_ran_in_a_notebook_passes():
    names = {"__name__": "__main__"}
    exec(compile(TRITON.read_text(), TRITON, "exec"), names)
    a = torch.ones(64, 64, dtype=torch.float16, device="cuda")
    names["run"](a, a, torch.empty_like(a))
    rows = api.profile(m=200, n=136, k=300, impl={"mine": names["run"]}, profiling_enabled=False)
    assert rows.Disposition.tolist() == ["passed"] * 2, rows.Reason[1]
