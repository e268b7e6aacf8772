"""Why a kernel is slow, in `explain` and on a run, and the timeline of its warps."""

import json
from contextlib import closing

import pytest
import torch
from slow_kernels import KERNELS, explained

from support import H100
from tileprof.ops import timeline
from tileprof.ops.timeline import Phase
from tileprof.profiles.build.builder import Builder, LocalCompilers
from tileprof.profiles.build.cache import Cache
from tileprof.reports.plots.timeline import Timeline

SLOW = "gemm --m=512 --n=512 --k=512 --schedule=cooperative --cta_m=128 --cta_n=256 --cta_k=64"


@pytest.fixture(scope="module")
def builder(cache_dir):
    with closing(Builder(Cache(cache_dir), "sm_90a", LocalCompilers(), 300)) as made:
        yield made


@pytest.mark.parametrize(("reason", "line"), KERNELS[:1] + KERNELS[2:])
def test_the_known_reason_comes_first_with_a_change_that_mends_it(builder, reason, line):
    found = explained(line, H100, builder)
    assert found.causes[0].topic == reason
    assert next(found.sentences()).startswith(f"It is bound by {found.causes[0].name}")
    assert found.suggestion.case.problem == found.facts.case.problem
    assert not found.suggestion.changes.items() & found.facts.case.flags().items()


def test_the_models_own_choice_gets_its_floor_and_no_advice(builder):
    found = explained("gemm --m=16 --n=28672 --k=4096", H100, builder)
    assert next(found.sentences()) == "It is bound by memory, for 236 MB at 3,352 GB/s."
    assert found.suggestion is None


def test_advice_names_no_flag_that_keeps_its_value(builder):
    """The kernel that it aims at has no cluster, and nor has this one."""
    line = "gemm --m=4096 --n=4096 --k=256 --schedule=cooperative --cta_m=64 --cta_n=64"
    found = explained(line, H100, builder)
    assert not found.suggestion.changes.items() & found.facts.case.flags().items()


def test_the_suggested_flags_give_the_suggested_kernel(tileprof):
    (first,) = json.loads(tileprof(f"explain {SLOW} --format=json").out)
    suggestion, given = first["why"]["suggestion"], dict(x.split("=") for x in SLOW.split()[1:])
    given |= {f"--{name}": value for name, value in suggestion["flags"].items()}
    words = [f"{name}={value}" for name, value in given.items() if value]
    (row,) = tileprof("gemm --mode=enumerate --format=csv", *words).rows
    assert row["Command"].startswith(suggestion["command"])


@pytest.mark.parametrize(
    "line",
    [KERNELS[0][1], KERNELS[10][1], f"{KERNELS[10][1]},swizzled", "transpose --variant=smem"],
)
def test_by_default_explain_fits_30_lines(tileprof, line):
    lines = tileprof(f"explain {line}").out.splitlines()
    assert (len(lines) <= 30, "estimates" in lines[0], "Shared memory" in lines) == (
        True,
        True,
        False,
    )
    assert "Shared memory" in tileprof(f"explain {line} --all").out.splitlines()


def test_explain_gives_the_share_of_a_groups_tiles_that_is_wasted(tileprof):
    line = "explain gemm --group_sizes=65+0+31 --n=64 --cta_m=64 --cta_n=64"
    line += " --cluster_m=1 --cluster_n=1"
    assert "3 x 1 of 64x64, 50% of each wasted" in tileprof(line).out
    assert json.loads(tileprof(line, "--format=json").out)[0]["tile_order"] == [[0], [1], [2]]


@pytest.mark.usefixtures("pretend_gpu")
def test_a_run_measures_the_suggestion_and_keeps_it_out_of_the_rows(tileprof):
    done = tileprof(f"{SLOW} --why --format=csv")
    assert (done.code, len(done.rows)) == (0, 1)
    for words in ("Measured: 10", "It is bound by idle SMs", "Measured with that change: 10"):
        assert words in done.err


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("gemm --timeline=t.json --inst_m=16", "--timeline needs the cooperative"),
        ("gemm --timeline=t.json --B=s4 --inst_m=16", "--timeline needs wgmma (--inst_m=64"),
        ("transpose --timeline=t.json", "a transpose has none"),
        ("gemm --timeline=t.json --m=64,128", "takes at most 1"),
        ("gemm --timeline=t.png", "name a .json file"),
        ("gemm --timeline=t.json --plot=t.png", "t.png"),
        ("gemm --timeline=t.json --mode=trace", "records a timed run"),
        ("gemm --why --mode=enumerate", "need built kernels"),
    ],
)
def test_what_cannot_be_followed_up_is_refused(tileprof, tmp_path, monkeypatch, line, words):
    monkeypatch.chdir(tmp_path)
    done = tileprof(line)
    assert (done.code, words in done.err, [*tmp_path.iterdir()]) == (2, True, [])


def test_a_timeline_is_a_build_of_its_own(tileprof, builder, tmp_path):
    made = explained(SLOW, H100, builder).facts.case
    done = tileprof(f"{SLOW} --timeline={tmp_path}/t.json")
    assert (done.code, "No timeline is written: built only" in done.out) == (0, True)
    plain, traced = (builder.artifact(x.kernel).ptx for x in (made, made.with_timeline()))
    assert ("%clock" in plain, "%clock" in traced) == (False, True)


def test_spans_become_shares_and_a_trace_across_the_clocks_wrap(tmp_path):
    memory = torch.zeros(timeline.TIMELINE_BYTES, dtype=torch.uint8)
    entries = memory.view(torch.int32).view(timeline.BLOCKS, timeline.ROLES, -1, 4)
    # 2,000 cycles in 1,000 ns, from 500 cycles before the clock wraps.
    entries[0, 0, :5] = torch.tensor(
        [
            [7000, 1, -500, 9],
            [8000, 1, 1500, 3],
            [-100, 300, Phase.WAITING_FOR_DATA, 0],
            [-300, 1100, Phase.MULTIPLYING, 0],
            [1100, 1460, Phase.EPILOGUE, 0],
        ]
    )
    found = Timeline(timeline.read_tracks(memory, ["consumer 1", "producer"]))
    assert [*found.lines()][1:] == [
        "  consumer 1: multiplying 50%, waiting for data 20%, epilogue 18%, between these 12%"
    ]
    assert len([*found.write(tmp_path / "t.json", "$a title$")]) == 1
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    assert [(x["name"], x["ts"], x["dur"]) for x in events if x["ph"] == "X"] == [
        ("multiplying", 0.1, 0.7),
        ("waiting for data", 0.2, 0.2),
        ("epilogue", 0.8, 0.18),
    ]
    assert (events[0]["args"], (tmp_path / "t.png").read_bytes()[:4]) == (
        {"name": "SM 9"},
        b"\x89PNG",
    )
