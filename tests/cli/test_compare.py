import json

import pytest

OURS = (
    "Provider,OperationKind,Operation,Disposition,m,n,k,A,B,C,D,beta,accum,"
    "Runtime,Timing,Spread,Device"
)
THEIRS = "tag,Provider,OperationKind,Operation,Disposition,m,n,k,A,B,C,alpha,beta,accum,Runtime"
TYPES = "f16:row,f16:column"


def ours(*rows, device="H200"):
    """Each row is (m, runtime, disposition, timing)."""
    filled = [(*row, *("passed", "final")[len(row) - 2 :]) for row in rows]
    lines = [
        f"tileprof,gemm,k{i},{state},{m},64,64,{TYPES},void:row,f16:row,0,f32,{time},{timing},0.01,{device}"
        for i, (m, time, state, timing) in enumerate(filled)
    ]
    return "\n".join([OURS, *lines])


@pytest.fixture
def compare(tileprof, tmp_path):
    def run(*contents, flags="--format=json"):
        paths = [tmp_path / f"{i}.csv" for i in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_text(content)
        return tileprof(f"compare {flags}", *paths)

    return run


def test_the_best_valid_row_of_each_problem_is_compared(compare):
    old = ours((1, 4.0), (1, 8.0), (2, 1.0), (3, 1.0))
    new = ours((2, 1.01), (1, 0.1, "passed", "screened"), (1, 1.0), (4, 1.0))
    run = compare(old, new)
    rows = [
        (x["Problem"][:1], x["Speedup"], x["WithinSpread"], x["Status"])
        for x in json.loads(run.out)
    ]
    assert rows == [
        ("1", 4, False, "timed"),
        ("2", pytest.approx(1 / 1.01), True, "timed"),
        ("3", None, False, "missing"),
        ("4", None, False, "timed"),
    ]
    assert (run.code, "geometric mean 1.990 over 2 problems" in run.err) == (0, True)
    assert "Warning" not in run.err


def test_an_old_cutlass_file_matches_with_a_warning(compare):
    theirs = f"{THEIRS}\nx,CUTLASS,gemm,c,not_verified,1,64,64,{TYPES},f16:row,1,0,f32,3"
    run = compare(theirs, ours((1, 2.0)), flags="")
    assert "1.500" in run.out
    assert "timing methods differ" in run.err
    assert "cards differ" in compare(ours((1, 1)), ours((1, 1), device="H100")).err


@pytest.mark.parametrize(
    ("new", "code"),
    [
        ([(1, 1.02), (2, 0.5), (3, 9.0)], 0),
        ([(1, 1.04), (2, 0.5)], 1),
        ([(1, 1.0)], 1),
        ([(1, 1.0), (2, "", "not_run")], 1),
        ([(1, 1.0), (2, 0.5, "incorrect")], 1),
        ([(1, 1.0), (2, 1.0), (2, "", "incorrect")], 1),
    ],
)
def test_a_nightly_job_cannot_pass_by_running_less(compare, new, code):
    assert compare(ours((1, 1.0), (2, 1.0)), ours(*new), flags="--fail-below=0.97").code == code


@pytest.mark.parametrize("state", ["not_run", "not_supported"])
def test_two_files_without_times_do_not_pass(compare, state):
    assert compare(ours((1, "", state)), ours((1, "", state)), flags="--fail-below=0.5").code == 1


def test_a_spreadsheets_copy_compares_as_equal(compare):
    clean = ours((1, 0.25), (4096, 1.5))
    saved = "Results;\n\n" + clean.upper().replace(",", ";").replace(".", ",")
    assert [row["Speedup"] for row in json.loads(compare(clean, saved).out)] == [1, 1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("m,n,k\n1,2,3", "no column disposition, runtime"),
        (OURS, "no rows"),
        (ours((1, "x")), "line 2"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(compare, content, message):
    run = compare(ours((1, 1.0)), content)
    assert (run.code, message in run.err) == (2, True)
