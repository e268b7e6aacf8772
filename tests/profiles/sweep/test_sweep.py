"""The whole path: real builds, the child process, the checks and the reports; emulated launches."""

import json

import pytest

from support import FAULTS

pytestmark = pytest.mark.usefixtures("pretend_gpu")

SMALL = "gemm --m=72 --n=136 --k=256 --batch_count=2 --cta_m=64 --cta_n=64"


def test_each_planted_fault_is_incorrect_and_untimed(tileprof, monkeypatch):
    monkeypatch.setenv("FAULTS", ",".join(FAULTS))
    run = tileprof(f"{SMALL} --swizzle_size=1:{len(FAULTS) + 1} --format=csv")
    assert run.code == 1
    *faulty, sound = run.rows
    for row, words in zip(faulty, FAULTS.values(), strict=True):
        assert (row["Disposition"], row["Runtime"], row["Speedup"]) == ("incorrect", "", "")
        assert words in row["Reason"]
    assert "of batch 1" in faulty[1]["Reason"]
    assert sound["Disposition"] == "passed"


@pytest.mark.parametrize("fault", ["wrong_element", "unwritten_tile", "write_past_end"])
def test_a_faulty_transpose_is_incorrect(tileprof, monkeypatch, fault):
    monkeypatch.setenv("FAULTS", fault)
    run = tileprof("transpose --m=64 --n=128 --dtype=u8 --variant=vectorized --format=csv")
    assert (run.code, run.rows[0]["Disposition"]) == (1, "incorrect")


def test_a_crash_or_a_hang_costs_one_row(tileprof, monkeypatch):
    monkeypatch.setenv("FAULTS", "crash,hang")
    run = tileprof(f"{SMALL} --swizzle_size=1:3 --timeout=8 --format=csv")
    assert run.code == 1
    assert [row["Disposition"] for row in run.rows] == ["failed", "failed", "passed"]
    assert "Aborted" in run.rows[0]["Reason"]
    assert "no answer within 8 s" in run.rows[1]["Reason"]


def test_a_row_holds_what_was_measured(tileprof):
    (row,) = json.loads(tileprof(f"{SMALL} --beta=0.5 --swizzle_size=25 --format=json").out)
    size = 2 * 2 * (72 * 256 + 256 * 136 + 2 * 72 * 136)
    flops = 2 * 2 * (72 * 136 * 256 + 72 * 136)
    assert (row["Bytes"], row["Flops"], row["Flops/Byte"]) == (size, flops, flops // size)
    assert (row["Runtime"], row["BaselineRuntime"], row["Speedup"]) == (1.25, 2, 1.6)
    assert row["GB/s"] == pytest.approx(size / 2**30 / 1.25e-3, rel=1e-5)
    assert row["GFLOPs"] == pytest.approx(flops / 1.25e6, rel=1e-5)
    assert (row["Timing"], row["SmClock"], row["Throttle"]) == ("final", 1755, "power")
    assert (row["Baseline"], row["Device"], row["L2State"]) == ("cuBLAS", "Pretend H100", "cold")
    assert 0 < row["Error"] <= row["ErrorBound"] < 0.02


def test_tuning_writes_the_best_first_and_only_finalists_have_a_ratio(tileprof):
    line = f"{SMALL} --swizzle_size=30,12,9,2,1 --tune --tune-budget=1 --format=csv"
    rows = tileprof(line).rows
    assert [(row["swizzle_size"], row["Timing"], bool(row["Speedup"])) for row in rows] == [
        ("1", "final", True),
        ("2", "final", True),
        ("9", "screened", False),
        ("12", "screened", False),
        ("30", "screened", False),
    ]
    assert tileprof(line, "--best").rows == rows[:1]


def test_the_table_fits_and_ends_with_the_mean(tileprof):
    run = tileprof(f"{SMALL} --m=80 --swizzle_size=25")
    assert max(map(len, run.out.splitlines())) <= 100
    assert all(word in run.out for word in ("72x136x256 x2", "1250 us", "1.600", "passed"))
    assert "2 problems: geometric mean 1.600, worst 1.600" in run.out
    assert "2 problems, 1 kernel" in run.err


def test_trace_checks_one_launch_and_times_nothing(tileprof, monkeypatch):
    monkeypatch.setenv("FAULTS", "right_once")
    (row,) = tileprof(f"{SMALL} --swizzle_size=1 --mode=trace --format=csv").rows
    assert (row["Disposition"], row["Runtime"]) == ("passed", "")


def test_a_problem_that_cannot_fit_exits_3_with_its_bytes(tileprof):
    run = tileprof("gemm --m=65536 --n=65536 --k=64 --cta_m=64 --cta_n=64")
    assert run.code == 3
    assert "8,606,711,808 bytes" in run.err
