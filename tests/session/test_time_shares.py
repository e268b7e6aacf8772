"""The table with which a list of counted problems ends."""

import re
from dataclasses import replace

import pytest

from support import case
from tileprof.ops.gemm.explain.mends import mends
from tileprof.profiles.sweep.sweep import Sweep

TILE = "--cta_m=64 --cta_n=64 --swizzle_size=1"


@pytest.fixture
def run(tileprof, tmp_path):
    def ranked(text, flags="--mode=enumerate"):
        (path := tmp_path / "list.csv").write_text(text)
        return tileprof(f"gemm {flags} --problems", path)

    return ranked


def table(text, at=""):
    """The cells of the headings, the problems and the total."""
    lines = text.split(f"Where the time goes{at}, over all calls:\n")[1].splitlines()
    end = next(i for i, x in enumerate(lines) if x.startswith("Total"))
    return [re.split(r"\s\s+", x.strip()) for x in (lines[0], *lines[2 : end + 1])]


@pytest.mark.usefixtures("pretend_gpu")
def test_no_floor_is_above_the_programs_own_time(run):
    headings, line, _ = table(run("count,program_us,m,n,k\n1,0.5,64,64,64\n", TILE).out)
    cells = dict(zip(headings, line, strict=True))
    assert cells["Floor (est.)"] == cells["Program"]


@pytest.mark.usefixtures("pretend_gpu")
def test_measured_times_are_ranked_added_up_and_drawn(run, tmp_path):
    """The pretended kernels take 1.01 ms, and their baselines 2."""
    listed = "layer,count,program_us,m,n,k\nfew,1,1500,64,64,64\n$x$[b],3,,64,64,128\n"
    done = run(listed, f"{TILE} --plot={tmp_path / 'shares.svg'}")
    cells = table(done.out)
    floors = [line.pop(-2) for line in cells]
    assert cells == [
        ["Problem", "Count", "Share", "Program", "Baseline", "Ours", "Saved"],
        ["$x$[b] 64x64x128", "3", "75.0%", "6000 us", "3030 us", "2970 us"],
        ["few 64x64x64", "1", "25.0%", "1500 us", "2000 us", "1010 us", "990.0 us"],
        ["Total", "4", "100.0%", "1500 us", "8000 us", "4040 us", "3960 us"],
    ]
    first, second, total = (float(x.removesuffix(" us")) for x in floors[1:])
    assert 0 < total == pytest.approx(first + second, abs=0.02)
    assert "4.04 ms, against the baselines' 8 ms (1.980x)" in done.out
    picture = (tmp_path / "shares.svg").read_text()
    assert all(x in picture for x in ("$x$[b] 64x64x128  75%", "Baseline", "Program"))


@pytest.mark.usefixtures("pretend_gpu")
def test_a_cause_is_named_only_if_its_mending_is_measured_to_help(run, monkeypatch):
    again = Sweep.again

    def faster_baseline(sweep, cases, device):
        (outcome,) = again(sweep, cases, device)
        assert outcome.disposition == "passed"
        if cases[0].problem.n == 72:
            return [replace(outcome, baseline_time=outcome.time._replace(milliseconds=0.5))]
        return [outcome]

    monkeypatch.setattr(Sweep, "again", faster_baseline)
    done = run("count,m,n,k\n2,64,65,64\n1,64,73,64\n", TILE)
    assert re.findall(r"^\[\d\] .*", done.out, re.MULTILINE) == [
        "[1] n = 65 is odd: padded to 72, cuBLAS is 4.0 times as fast, and ours 1.0 times."
    ]
    assert table(done.out)[1][-1] == "[1]"


def test_without_a_gpu_the_times_are_marked_as_estimates_and_never_stored(run):
    listed = "count,m,n,k\n1,2048,50257,768\n100,2048,768,3072\n"
    done = run(listed, "--mode=enumerate --format=csv")
    assert {row[x] for row in done.rows for x in ("Runtime", "BaselineRuntime", "GFLOPs")} == {""}
    headings, first, second, _ = table(done.err)
    assert headings == ["Problem", "Count", "Share", "Ours (est.)", "Floor (est.)"]
    assert (first[0], second[0]) == ("2048x768x3072", "2048x50257x768")
    words = " ".join(done.err.split())
    assert re.search(r"n = 50257 is odd, which [^:]*. It could be padded to 50264", words)
    assert "estimate; nothing was timed" in words


def test_without_a_gpu_a_mend_that_helps_our_kernel_has_its_gain_estimated(run):
    done = run("count,m,n,k\n3,512,512,4095\n", "--mode=enumerate --format=csv")
    words = " ".join(done.err.split())
    assert re.search(r"k = 4095 is odd, which .*: padded to 4096, ours is an estimated", words)


def test_each_swept_value_has_its_table_with_the_rows_that_do_not_vary(run):
    done = run('layer,count,m,n,k\na,2,"8, 512",64,64\nb,1,32,64,64\n')
    for m in (8, 512):
        names = {line[0] for line in table(done.out, f" at m={m}")[1:-1]}
        assert names == {f"a {m}x64x64", "b 32x64x64"}


def test_a_long_list_adds_up_its_rest_and_a_refused_row_leaves_no_total(run):
    rows = "".join(f"{2**i},{8 * i},64,64,f16\n" for i in range(1, 24))
    done = run(f"count,m,n,k,A\n{rows}5,8,8,8,s32\n")
    *first, rest, total = table(done.out)[1:]
    assert (len(first), rest[:2], total[1]) == (20, ["4 others", "19"], f"{2**24 + 3:,}")
    assert "no total, since this run could estimate 23 of 24" in done.out


@pytest.mark.parametrize(
    ("listed", "flags"), [("count,m\nmany,8\n", ""), ("m\n8\n", "--tags=count:2")]
)
def test_other_counts_are_only_labels(run, listed, flags):
    done = run(listed, f"--mode=enumerate {flags}")
    assert (done.code, "Share" in done.out, "not ranked" in done.err) == (0, False, not flags)


@pytest.mark.parametrize(
    ("flags", "changes"),
    [
        ("m=63", []),
        ("m=63 k=1023 A=f16:column", ["m=64 k=1024"]),
        ("k=1023 lda=1024 ldb=1024", []),
        ("k=1000 lda=1001", ["lda=1008"]),
        ("n=1", []),
        ("A=f32", ["A=tf32:row B=tf32:column"]),
        ("A=s8 B=*:row n=1000", ["n=1008", "B=s8:column ldb=None"]),
    ],
)
def test_what_a_user_could_mend(flags, changes):
    found = mends(case(f"gemm {flags}").problem)
    assert [" ".join(f"{x}={y}" for x, y in mend.changes.items()) for mend in found] == changes
