"""cutlass_profiler's command lines, with the program's name changed."""

import csv
import io
import re
import shlex
from xml.etree import ElementTree

import pytest

from support import PASTED

TILE = "--m=72 --n=136 --k=256 --cta_m=64 --cta_n=64"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def csv_results(out):
    return list(csv.DictReader(io.StringIO(out.split("CSV Results:\n\n")[1])))


def listed(tileprof, line):
    run = tileprof("--mode=enumerate --format=csv", *shlex.split(line))
    assert run.code == 0, run.err
    return run.rows


@pytest.mark.usefixtures("pretend_gpu")
def test_it_tunes_prints_blocks_and_writes_the_file_that_scripts_expect(tileprof, tmp_path):
    run = tileprof(f"--operation=Gemm {TILE} --tune-budget=3 --output=r.csv --tags=gpu:h100,n:2")
    assert run.code == 0
    rows = csv_results(run.out)
    assert rows == list(csv.DictReader((tmp_path / "r.gemm.csv").open()))
    assert [row["Timing"] for row in rows][:1] == ["final"]
    assert list(rows[0])[:3] == ["gpu", "n_label", "Problem"]
    assert run.out.count("=" * 29 + "\n  Problem ID: 1\n") == len(rows) == 3
    assert re.findall(r"Runtime: (\S+)  ms", run.out) == [row["Runtime"] for row in rows]
    assert re.findall(r"Math: (\S+) GFLOP/s", run.out) == [row["GFLOPs"] for row in rows]
    for line in ("Disposition: Passed", "Verification: ON", "Wrote results to 'r.gemm.csv'"):
        assert line in run.out


def test_it_implies_profile_so_no_gpu_is_an_error(tileprof):
    assert tileprof("--operation=Gemm --m=64").code == 3


@pytest.mark.parametrize(("given", "written"), [("r", "r.gemm.csv"), ("a.txt", "a.txt.gemm.csv")])
def test_the_outputs_name(tileprof, tmp_path, given, written):
    run = tileprof(f"--mode=dry_run --output={given} --junit-output=j --verbose=false")
    assert (run.code, run.out) == (0, "")
    assert {path.name for path in tmp_path.iterdir()} == {written, "j.gemm.junit.xml"}


@pytest.mark.parametrize(
    "line",
    [
        PASTED.replace("\\", ""),
        "--m=24 --n=17 --k=9 --batch_count=99 --a_transform=abs --seed=3 --profiling-iterations=7",
        "--A=f32 --dist=gaussian,mean:1,scale:-1 --l2=warm",
    ],
)
def test_a_printed_arguments_line_runs_as_pasted(tileprof, line):
    first = tileprof(f"--mode=enumerate {line}").out
    arguments = first.split("Arguments: ")[1].split("\n\n")[0]
    assert max(map(len, arguments.splitlines())) < 180
    assert tileprof("--mode=enumerate", *shlex.split(arguments)).out == first


@pytest.mark.parametrize(
    "flags",
    [
        "--workspace-count=3",
        "--workspace-count=0 --l2=warm",
        "--profiling-iterations=7 --min-iterations=3 --sleep-duration=1 --warmup-iterations=2",
        "--profiling-iterations=0 --profiling-duration=5 --min-iterations=3",
        "--verification-enabled=false",
        "--profiling-enabled=false",
        "--arch=sm_80",
    ],
)
def test_a_rows_command_keeps_how_it_was_measured(tileprof, flags):
    (row,) = listed(tileprof, f"{TILE} {flags}")
    assert listed(tileprof, row["Command"].removeprefix("tileprof gemm")) == [row]


def test_aliases_mean_their_flags(tileprof):
    aliased = (
        "--function=gemm --problem-size::m=64 --epilogue::beta=2 --threadblock-shape::n=32 "
        "--opcode-class=tensorop --accumulator-type=F16 --threadblock-stages=3 --warp-count::m=2 "
        "--instruction-shape::m=16 --gemm_kind=batched --operation_names=gemm"
    )
    plain = "--m=64 --beta=2 --cta_n=32 --accum=f16 --stages=3 --warps_m=2 --inst_m=16"
    assert listed(tileprof, aliased) == listed(tileprof, plain)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--operation=rank_2k", "rank_2k"),
        ("--operation=Conv2d", "Conv2d"),
        ("gemm --operation=spgemm", "spgemm"),
        ("--gemm_kind=planar_complex", "planar_complex"),
        ("--A=s2:row", "sub-byte"),
        ("--A=s8:nk32", "interleaved"),
        ("--A=f16:row:2048:4096", "one pitch"),
        ("--op_class=wmma", "WMMA"),
        ("--vesrbose=true", "did you mean '--verbose'"),
        ("--sleep=5000", "'--sleep_duration'"),
        ("--A:s8=row", "'--A=s8:row'"),
        ("--a=f16", "'--A'"),
        ("--dist=normal", "gaussian"),
        ("--dist=uniform,mean:1", "unknown key mean"),
        ("--dist=uniform,min:2,max:1", "min must not exceed max"),
        ("--tags=a:1,a:2", "a name of its own"),
        ("--verification-required --verification-enabled=false", "contradicts"),
        ("--devices=0,0", "twice"),
        ("--m=n --n=m", "follows itself"),
        ("--m=8:64:x1", "factor above 1"),
        ("--m=rand:9:15:3:8", "no multiple of 8"),
        ("--resume", "--output"),
        ("--plot=a.jpg", ".png or .svg"),
    ],
)
def test_what_tileprof_lacks_or_cannot_read_is_refused_by_name(tileprof, line, words):
    run = tileprof(line, "--mode=enumerate")
    assert (run.code, run.out) == (2, "")
    assert words in run.err


@pytest.mark.parametrize(
    "flag",
    [
        "--providers=cutlass",
        "--epsilon=0.1",
        "--use-cuda-graphs=false",
        "--save-workspace=always",
        "--llc-capacity=4096",
        "--verification-providers=host",
        "--append=true",
    ],
)
def test_a_flag_that_is_not_needed_draws_a_notice_and_changes_no_row(tileprof, flag):
    run = tileprof("--mode=enumerate --format=csv", flag)
    assert flag.partition("=")[0].replace("-", "_")[2:] in run.err
    assert run.rows == listed(tileprof, "")


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ("--m=256:8192:x2 --n=m --k=m", [(2**i,) * 3 for i in range(8, 14)]),
        ("--m=8:20:x1.5 --n=16 --k=n", [(8, 16, 16), (12, 16, 16), (18, 16, 16)]),
        ("--m=1:1000:x10 --n=k", [(m, 1024, 1024) for m in (1, 10, 100, 1000)]),
        ("--m=32:16:-16", [(32, 1024, 1024), (16, 1024, 1024)]),
    ],
)
def test_geometric_ranges_and_sizes_that_follow(tileprof, sizes, expected):
    assert [tuple(int(row[x]) for x in "mnk") for row in listed(tileprof, sizes)] == expected


@pytest.mark.parametrize("kind", ["rand", "randlg2"])
def test_random_sizes_keep_their_bounds_and_never_change(tileprof, kind):
    rows = listed(tileprof, f"--m={kind}:100:900:30:64 --cta_m=64 --cta_n=64")
    assert len({row["m"] for row in rows}) > 5
    assert all(int(row["m"]) in range(128, 897, 64) for row in rows)
    assert rows == listed(tileprof, f"--m={kind}:100:900:30:64 --cta_m=64 --cta_n=64")


@pytest.mark.usefixtures("pretend_gpu")
@pytest.mark.parametrize(
    ("flags", "runtime", "method"),
    [
        ("--profiling-iterations=100", 100.01005, "burst"),
        ("--profiling-iterations=7 --warmup-iterations=500 --sleep-duration=0", 7.5, "burst"),
        (
            "--profiling-iterations=0 --profiling-duration=50 --warmup-iterations=0",
            40.00005,
            "burst",
        ),
        ("--warmup-iterations=5 --sleep-duration=1", 1.25, "settled"),
    ],
)
def test_the_iteration_flags_set_the_launches_that_are_timed(tileprof, flags, runtime, method):
    (row,) = tileprof(f"gemm {TILE} --swizzle_size=25 --format=csv {flags}").rows
    assert (float(row["Runtime"]), row["TimingMethod"]) == (pytest.approx(runtime, 0.03), method)
    assert all(word.replace("-", "_")[2:] in row["Command"] for word in flags.split())


@pytest.mark.usefixtures("pretend_gpu")
def test_verification_and_timing_can_each_be_switched_off(tileprof, monkeypatch):
    line = f"gemm {TILE} --swizzle_size=1,2 --format=csv"
    monkeypatch.setenv("FAULTS", "wrong_element")
    rows = tileprof(line, "--verification-enabled=false").rows
    assert [(x["Disposition"], bool(x["Runtime"])) for x in rows] == [("not_verified", True)] * 2
    rows = tileprof(line, "--profiling-enabled=false", "--junit-output=j.xml").rows
    assert [(x["Disposition"], x["Runtime"]) for x in rows] == [("incorrect", ""), ("passed", "")]
    suite = ElementTree.parse("j.xml").getroot()
    assert (suite.get("tests"), suite.get("failures")) == ("2", "1")
    assert [len(case.findall("failure")) for case in suite] == [1, 0]


@pytest.mark.usefixtures("pretend_gpu")
def test_sorting_reaches_the_file_and_leaves_earlier_rows_in_place(tileprof, tmp_path):
    line = f"gemm {TILE} --format=csv --output=r.csv --append --sort-results-flops-per-sec"
    tileprof(line, "--swizzle_size=50")
    run = tileprof(line, "--swizzle_size=30,10,20")
    assert [row["swizzle_size"] for row in run.rows] == ["10", "20", "30"]
    written = csv.DictReader((tmp_path / "r.csv").open())
    assert [row["swizzle_size"] for row in written] == ["50", "10", "20", "30"]


def test_the_error_flags_make_a_problem_without_rows_fail(tileprof):
    line = "gemm --mode=enumerate --k=64,4096 --split_k_slices=9"
    assert [tileprof(line, x).code for x in ("", "--error-on-no-match")] == [0, 1]
    assert tileprof("gemm --mode=enumerate --error-if-nothing-is-profiled").code == 1


def test_a_kernels_file_and_a_test_list(tileprof, tmp_path):
    (tmp_path / "k.txt").write_text("\ufeffsgemm\r\n\r\n# two\r\npingpong\r\n")
    rows = listed(tileprof, "--kernels-file=k.txt")
    assert [(x["op_class"], x["schedule"]) for x in rows] == [
        ("simt", "multistage"),
        ("tensorop", "pingpong"),
    ]
    (tmp_path / "t.csv").write_text("procedural_name,m,beta\nhgemm,64,1\ndgemm_64x64,32,0\n")
    rows = listed(tileprof, "--testlist-file=t.csv")
    assert [(x["accum"], x["m"], x["beta"]) for x in rows] == [
        ("f16", "64", "1"),
        ("f64", "32", "0"),
    ]
