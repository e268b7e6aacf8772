"""Users' functions through the whole program, on a pretend GPU."""

import csv
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import planted
import tileprof as api

FLAGS = "gemm --m=72 --n=136 --k=256 --cta_m=64 --cta_n=64 --swizzle_size=1 --format=csv"
SMALL = {"m": 72, "n": 136, "k": 256, "cta_m": 64, "cta_n": 64}
EXAMPLES = Path(__file__).parents[3] / "examples"

pytestmark = pytest.mark.usefixtures("pretend_gpu")


def impls(*names):
    return [f"--impl={planted.__file__}:{name}" for name in names]


def test_functions_race_and_each_fault_costs_one_row(tileprof, tmp_path):
    names = ["raises", "crashes", "hangs", "whole_tiles_only", "reads_back"]
    files = ["--output", tmp_path / "r.csv", "--plot", tmp_path / "p.svg"]
    run = tileprof(FLAGS, *impls(*names), "--impl=torch:mm", "--timeout=4", *files)
    ours, raised, crashed, hung, wrong, eager, mm = run.rows
    assert run.code == 1
    assert (tmp_path / "r.csv").read_text() == run.out
    assert [x["Operation"] for x in run.rows[1:]] == [*names, "mm"]
    assert [x["Provider"] for x in run.rows] == ["tileprof"] + ["user"] * 6
    assert [x["Disposition"] for x in (ours, eager, mm)] == ["passed"] * 3
    assert (mm["Speedup"], mm["impl"], mm["cta_m"], mm["TimingMethod"]) == (
        "1",
        "torch:mm",
        "",
        "settled",
    )
    assert (eager["TimingMethod"], "host time is included" in eager["Warning"]) == ("eager", True)
    for row, words, line in [
        (raised, "raised ZeroDivisionError", "return a @ b * (1 // 0)"),
        (crashed, "Segmentation fault", "ctypes.string_at(0)"),
        (hung, "no answer within 4", "time.sleep(1000)"),
    ]:
        assert (row["Disposition"], row["Runtime"]) == ("failed", "")
        assert words in row["Reason"]
        assert "(planted.py, line " in row["Reason"]
        assert f"in {row['Operation']}\n    {line}" in run.err
    assert ("about to divide" in run.err, "about to divide" in run.out) == (True, False)
    assert "bench.py" not in run.err
    assert wrong["Disposition"] == "incorrect"
    picture = (tmp_path / "p.svg").read_text()
    assert all(x in picture for x in ("share of wrong elements", "whole_tiles_only", "reads_back"))


def test_keywords_are_swept_ranked_resumed_and_never_imported_again(tileprof, tmp_path):
    path, line = tmp_path / "r.csv", [*FLAGS.split(), *impls("tiled", "returns")]
    run = tileprof(
        "", *line, "--impl-arg=BLOCK_M=16,128,32", "--impl-arg=stages=3", "--output", path
    )
    assert list(run.rows[0])[-2:] == ["BLOCK_M", "stages_arg"]
    assert [(x["impl_arg"], x["BLOCK_M"], x["Timing"]) for x in run.rows[1:]] == [
        ("BLOCK_M=32 stages=3", "32", "final"),
        ("BLOCK_M=16 stages=3", "16", "final"),
        ("BLOCK_M=128 stages=3", "128", ""),
        ("", "", "final"),
    ]
    assert "raised SystemExit: out of shared memory" in run.rows[3]["Reason"]
    assert run.err.count("BLOCK_M is 32") <= 20
    command = run.rows[1]["Command"]
    assert f"--impl={planted.__file__}:tiled '--impl_arg=BLOCK_M=32 stages=3'" in command

    line += ["--impl-arg=BLOCK_M=16,8 stages=3", "--mode=enumerate"]
    more = tileprof("", *line, "--output", path, "--resume")
    assert (more.code, [x["impl_arg"] for x in more.rows]) == (1, ["BLOCK_M=8 stages=3"])
    assert len(list(csv.DictReader(path.open()))) == 6
    assert tileprof("compare", path, path).code == 0

    (tmp_path / "evil.py").write_text(f"open({str(tmp_path / 'imported')!r}, 'w')")
    path.write_text(path.read_text().replace(planted.__file__, str(tmp_path / "evil.py")))
    (tmp_path / "p.csv").write_text(f"m,impl\n8,{tmp_path}/evil.py:run\n")
    for problems in (path, tmp_path / "p.csv"):
        rows = tileprof("gemm --mode=enumerate --format=csv --problems", problems).rows
        assert {x["Provider"] for x in rows} == {"tileprof"}
        assert "BLOCK_M" not in rows[0]
    assert "72x136x256" in repr(api.load(path))
    with pytest.raises(api.Refusal, match="a function of yours"):
        api.load(command.replace(planted.__file__, str(tmp_path / "evil.py")))
    assert not (tmp_path / "imported").exists()


def test_a_function_from_python_is_tuned_beside_our_kernel():
    scale = torch.tensor(1.0)

    def local(a, b, BLOCK_M):
        return a @ b * scale

    flags = {**SMALL, "swizzle_size": 1, "tune_budget": 1, "best": True}
    rows = api.tune(**flags, impl={"mine": local}, impl_arg={"BLOCK_M": range(8, 65, 8)})
    assert rows.Provider.tolist() == ["tileprof", "user"]
    assert (rows.Operation[1], rows.BLOCK_M[1], rows.Timing[1]) == ("mine", 64, "final")
    assert rows.Command.isna().tolist() == [False, True]
    with pytest.raises(api.Refusal, match="cannot be pickled"):
        api.profile(impl=lambda a, b, generator=(x for x in ()): 0)


def test_what_our_kernels_share_is_not_said_of_a_function(tileprof):
    run = tileprof(FLAGS, *impls("tiled"), "--mode=enumerate", "--format=table")
    assert ("tileprof's have: " in run.out, "All have" in run.out) == (True, False)


def test_a_trace_calls_it_once(tileprof):
    run = tileprof(FLAGS, *impls("tiled"), "--mode=trace")
    assert [(x["Disposition"], x["Runtime"]) for x in run.rows] == [("passed", "")] * 2
    assert run.err.count("BLOCK_M is 8") == 1


def test_a_notebooks_cute_kernel_compiles_in_another_process():
    """The example stands for a cell, whose text only linecache has."""
    text = (EXAMPLES / "first_transpose.py").read_text()
    text += "import functools\n@functools.cache\ndef build(*xs):\n"
    text += "    return cute.compile(launch, *map(from_dlpack, xs), CUstream(0))\n"
    script = f"""
import linecache, subprocess, sys, torch
from tileprof.profiles.impl.pickling import pickled
linecache.cache["<cell>"] = (0, None, {text.splitlines(True)!r}, "<cell>")
exec(compile({text!r}, "<cell>", "exec"))
build(torch.ones(8, 4), torch.ones(4, 8))
child = "import sys, torch; from tileprof.profiles.impl.pickling import unpickled;"
child += "unpickled(sys.stdin.buffer.read())(torch.ones(8, 4), torch.ones(4, 8)); print('built')"
subprocess.run([sys.executable, "-P", "-c", child], input=pickled(build))
"""
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": "", "CUTE_DSL_ARCH": "sm_80"}
    done = subprocess.run(
        [sys.executable, "-P", "-c", script], env=environment, capture_output=True, text=True
    )
    assert done.stdout == "built\n", done.stderr
