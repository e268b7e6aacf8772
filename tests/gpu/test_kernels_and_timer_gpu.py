"""Kernels and the timer, on a Hopper GPU. `gpu_cases.py` builds what they need."""

import csv
import shutil
import statistics
import subprocess
import sys

import psutil
import pytest
import torch

import gpu_cases
from support import FAULTS, case, cases
from tileprof.ops.gemm.arguments import OPERANDS
from tileprof.profiles.build.cache import Cache
from tileprof.profiles.device import find_device
from tileprof.profiles.measure import timing
from tileprof.profiles.measure.bench import Bench
from tileprof.profiles.measure.contenders import Library
from tileprof.profiles.settings import Pace, Settings
from tileprof.profiles.sweep.runner import Runner

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def failures(builder):
    """Runs in the child process, so that a crash fails one test."""
    runner = Runner(
        find_device(), Cache().runtime, builder.artifact, Settings(l2="warm", timeout=60)
    )

    def run(some_cases):
        outcomes = {made: runner.measure([made], timing.SCREEN)[0] for made in some_cases}
        return [
            (made.kernel.name, x.reason)
            for made, x in outcomes.items()
            if x.disposition != "passed"
        ]

    yield run
    runner.close()


@pytest.fixture(scope="module")
def bench():
    return Bench(find_device(), Cache().runtime())


@pytest.fixture
def opened(bench, builder):
    def launcher(made, l2="warm"):
        bench.open(made.problem, Settings(l2=l2))
        return bench.contender(made, builder.artifact(made.kernel))

    return launcher


@pytest.mark.parametrize(
    "line",
    [
        *gpu_cases.DRAWN,
        *gpu_cases.ANY_PROBLEM,
        *gpu_cases.GIVEN_FLAGS,
        *gpu_cases.EDGES,
        *gpu_cases.GROUPED,
    ],
)
def test_what_the_rules_accept_passes(failures, line):
    assert failures([made for card in gpu_cases.HOPPER for made in cases(line, card)]) == []


@pytest.mark.parametrize(("line", "card"), gpu_cases.OTHER_TARGETS)
def test_other_targets_choices_pass(failures, line, card):
    assert failures(cases(line, card)) == []


@pytest.mark.parametrize(("baseline", "line"), gpu_cases.PITCHED)
def test_a_view_passes_and_so_does_its_baseline(bench, builder, baseline, line):
    for made in cases(line):
        bench.open(made.problem, Settings(l2="warm", pace=Pace(0, 1, 3)))
        (found,) = bench.measure([(made, builder.artifact(made.kernel))], timing.FINAL)
        assert (found.disposition, found.reason) == ("passed", "")
        assert found.baseline == baseline, found.remarks


def test_planted_faults_are_incorrect(tileprof, monkeypatch):
    monkeypatch.setattr(Runner, "bench_module", "faulty_bench")
    monkeypatch.setenv("FAULTS", ",".join(FAULTS))
    flags = gpu_cases.FAULTY.replace(" ", " --")
    run = tileprof(f"{flags} --swizzle_size=1:{len(FAULTS) + 1} --format=csv")
    assert run.code == 1
    assert [row["Disposition"] for row in run.rows] == ["incorrect"] * len(FAULTS) + ["passed"]
    assert all(
        words in row["Reason"] for row, words in zip(run.rows, FAULTS.values(), strict=False)
    )


@pytest.mark.parametrize("line", gpu_cases.HARD_TO_CHECK)
def test_a_dropped_k_tile_is_caught_where_it_is_hard_to_see(bench, opened, failures, line):
    assert failures(cases(line)) == []
    for made in cases(line):
        launcher, reasons = opened(made), []
        for trial in bench.workload.exact_trials(made, *launcher.context):
            shape = trial.arguments.shape._replace(k=made.problem.k - made.config.cta_k)
            short = trial.arguments._replace(shape=shape)
            launcher.bind(short)()
            reasons.append(trial.check().reason)
        assert any(reasons)


@pytest.mark.parametrize("line", gpu_cases.REPEATABLE)
def test_split_k_gives_the_same_bits_on_every_run(bench, opened, line):
    for made in cases(line):
        launch, outputs = opened(made), []
        for _ in range(20):
            bench.workload.outputs["out"].poison()
            launch(0)
            outputs.append(bench.workload.outputs["out"].bytes(0).clone())
        assert bench.workload.check(made, 0).reason == ""
        assert all(torch.equal(output, outputs[0]) for output in outputs)


def test_c_is_not_read_at_beta_0(bench, opened):
    made = case(gpu_cases.FAULTY)
    launcher = opened(made)
    arguments = bench.workload.arguments(made, 0, *launcher.context)
    tensors = [arguments.tensor("d" if name == "c" else name) for name in OPERANDS]
    launcher.bind(arguments._replace(tensors=tuple(tensors)))()  # D holds NaN
    assert bench.workload.check(made, 0).reason == ""


def test_cublas_timed_against_itself_is_level(bench, opened):
    opened(case(gpu_cases.TIMED), "cold")
    (cublas,) = bench.workload.baselines()
    twice = [bench.graph(Library(bench.workload, cublas)) for _ in range(2)]
    first, second = timing.measure(twice, timing.FINAL)
    print(f"cuBLAS against itself: {first.milliseconds / second.milliseconds:.4f}")
    assert first.milliseconds / second.milliseconds == pytest.approx(1, abs=0.01)


def test_2000_rows_hold_host_and_gpu_memory_steady(bench, builder):
    settings, used = Settings(pace=Pace(0, 0, 1)), []
    for made in cases(f"gemm m=1000:4992:8 n=1024:2560:512 k=1024 {gpu_cases.COOPERATIVE}"):
        bench.open(made.problem, settings)
        (outcome,) = bench.measure([(made, builder.artifact(made.kernel))], timing.FINAL)
        assert outcome.disposition == "passed"
        used.append((psutil.Process().memory_info().rss, torch.cuda.memory_reserved()))
    assert len(used) == 2000
    assert used[-1][0] - used[500][0] < 100 * 2**20
    assert max(reserved for _, reserved in used[500:]) < 4 * 2**30


def _profiled(work):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        result = work()
        torch.cuda.synchronize()
    return result, [x for x in profile.events() if x.device_type == torch.autograd.DeviceType.CUDA]


def test_the_time_agrees_with_torchs_profiler_over_the_same_replays(bench, opened):
    made = case(gpu_cases.TIMED)
    replay = bench.graph(opened(made, "cold"))
    replay.run(0.3)
    block, events = _profiled(lambda: replay.run(0.2))
    theirs = statistics.fmean(x.device_time for x in events if made.kernel.name in x.name) / 1000
    print(f"events {statistics.fmean(block.samples):.5f} ms, torch.profiler {theirs:.5f} ms")
    assert statistics.fmean(block.samples) == pytest.approx(theirs, rel=0.05)


@pytest.mark.parametrize(
    "flags",
    [
        "A=bf16",
        "C=f16:column beta=2",
        "A=f16:column B=f16:row alpha=2 batch_count=2",
        "D=f32",
        "accum=f16",
        "A=tf32",
        "A=f64",
        "A=e4m3",
        "A=e4m3 D=bf16:column alpha=2",
        "A=s8",
    ],
)
def test_the_baseline_computes_the_same_product_and_copies_nothing(bench, flags):
    made = case(f"gemm m=1024 n=768 k=512 {flags}")
    bench.open(made.problem, Settings(l2="warm"))
    (cublas,) = bench.workload.baselines()
    cublas.run(0)
    cublas.prepare()
    _, events = _profiled(lambda: cublas.run(0))
    assert bench.workload.check(made, 0).reason == ""
    assert events
    assert [x.name for x in events if "Memcpy" in x.name or "elementwise" in x.name] == []


@pytest.mark.skipif(not shutil.which("ncu"), reason="Nsight Compute is not installed")
@pytest.mark.parametrize("flag", ["--mode=trace", "--profiling_enabled=false"])
def test_nsight_compute_can_profile_clusters_that_wait_for_each_other(flag):
    ncu = "ncu --target-processes all --clock-control none -k regex:tileprof -c 1"
    ncu += " --metrics gpu__time_duration.sum"
    flags = gpu_cases.SKINNY.replace(" ", " --").split()
    command = [*ncu.split(), sys.executable, "-P", "-m", "tileprof", *flags, flag, "--format=csv"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, ",passed," in done.stdout) == (0, True), done.stdout


@pytest.mark.skipif(
    not shutil.which("compute-sanitizer"), reason="compute-sanitizer is not installed"
)
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
@pytest.mark.parametrize("operation", ["gemm", "transpose"])
def test_compute_sanitizer_finds_nothing(operation, tool, tmp_path):
    lines = [line for line in gpu_cases.SANITIZED if line.startswith(operation)]
    rows = [{**x.problem.cells(), **x.flags()} for line in lines for x in cases(line)]
    names = list(dict.fromkeys(name for row in rows for name in row))
    table = [names, *([str(row.get(name, "")) for name in names] for row in rows)]
    problems, log = tmp_path / "problems.csv", tmp_path / f"{operation}.log"
    with problems.open("w", newline="") as file:
        csv.writer(file).writerows(table)
    sanitizer = [
        "compute-sanitizer",
        f"--tool={tool}",
        "--target-processes=all",
        f"--log-file={log}",
    ]
    sanitizer += ["--kernel-name", "kns=tileprof", "--error-exitcode=9"]
    sanitizer += ["--report-api-errors=no"]  # cuda-python probes for newer drivers' functions
    command = [
        sys.executable,
        "-P",
        "-m",
        "tileprof",
        operation,
        "--mode=trace",
        "--format=csv",
    ]
    done = subprocess.run(
        [
            "env",
            "PYTORCH_NO_CUDA_MEMORY_CACHING=1",
            *sanitizer,
            *command,
            f"--problems={problems}",
        ],
        capture_output=True,
        text=True,
    )
    report = log.read_text()
    assert (done.returncode, done.stdout.count(",passed,")) == (0, len(rows)), report + done.stderr
    assert "SUMMARY: 0 " in report
