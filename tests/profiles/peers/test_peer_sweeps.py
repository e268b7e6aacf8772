"""Peers through the whole program, on a pretend GPU and with stand-ins for their libraries."""

import csv
import shlex

import pytest

import tileprof as api
from tileprof.profiles.peers import cases

FLAGS = "gemm --m=72 --n=136 --k=256 --cta_m=64 --cta_n=64 --swizzle_size=1"


@pytest.fixture(autouse=True)
def libraries(monkeypatch):
    versions = {"nvmath-python": "1.1.0", "quack-kernels": "0.6.5", "deep_gemm": "2.1"}
    monkeypatch.setattr(cases, "installed_version", lambda package: versions.get(package, ""))
    monkeypatch.setenv("STAND_INS", "crash")


def test_peers_are_ranked_resumed_compared_and_drawn_apart(tileprof, tmp_path, pretend_gpu):
    path, line = tmp_path / "r.csv", f"{FLAGS} --A=bf16 --m=80 --peers=all"
    run = tileprof(line, "--output", path)
    rows = list(csv.DictReader(path.open()))
    assert [(x["Provider"], x["Runtime"], x["Disposition"]) for x in rows] == 2 * [
        ("cublaslt", "0.5", "passed"),
        ("tileprof", "1.01", "passed"),
        ("quack", "2", "passed"),
        ("deepgemm", "", "failed"),
    ]
    assert run.code == 1
    assert rows[3]["Reason"].startswith("the library crashed")
    assert rows[2]["Operation"] == "quack_cooperative_128x128_2x1"
    assert (rows[2]["cta_m"], rows[2]["Speedup"]) == ("", "1")
    assert "triton is left out: it is not installed; run `pip install triton`" in run.err
    assert ("tileprof's have: " in run.out, "All have" in run.out) == (True, False)
    assert run.out.endswith(
        "Against the best peer over 2 problems: geometric mean 0.495, worst 0.495 "
        "(72x136x256, cublaslt).\n"
    )
    again = tileprof("", *shlex.split(rows[2]["Command"])[1:], "--mode=enumerate", "--format=csv")
    assert [(x["Provider"], x["m"]) for x in again.rows] == [("tileprof", "72"), ("quack", "72")]

    others = tmp_path / "without_quack.csv"
    others.write_text("".join(x for x in path.open() if ",quack," not in x))
    more = tileprof(line, "--output", others, "--resume", "--mode=enumerate", "--format=csv")
    assert [x["Provider"] for x in more.rows] == ["quack"] * 2

    compared = tileprof("compare --format=csv", path, path).rows
    assert [(x["Kernel"], x["Runtime"]) for x in compared[:3]] == [
        ("cublaslt", "0.5"),
        ("", "1.01"),
        ("quack", "2.0"),
    ]
    assert tileprof("plot", path, "--output", tmp_path / "p.svg").code == 0
    picture = (tmp_path / "p.svg").read_text()
    assert all(
        f"<!-- {x} -->" in picture or f">{x}<" in picture for x in ("quack", "tileprof", "m")
    )

    assert "72x136x256" in repr(api.load(path))
    for command in (rows[0]["Command"], "tileprof gemm --A=nvfp4"):
        with pytest.raises(api.Refusal, match="a peer's kernel"):
            api.load(command)


def test_only_a_named_peer_gets_a_row_for_what_it_lacks(tileprof, tmp_path):
    line = f"gemm --mode=enumerate --format=csv --output={tmp_path}/r.csv --resume --peers="
    run = tileprof(line + "all")
    assert [x["Provider"] for x in run.rows] == ["tileprof", "cublaslt", "quack"]
    assert "deepgemm is left out: it has no kernel for f16 inputs" in run.err
    (row,) = tileprof(line + "DeepGEMM").rows
    assert (row["Provider"], row["Disposition"]) == ("deepgemm", "not_supported")
    assert (row["Reason"], row["PeerVersion"]) == (
        "it has no kernel for f16 inputs",
        "deep_gemm 2.1",
    )
    assert tileprof(line + "deepgemm,all").rows == []


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        ("gemm --peers=triton", 3, "run `pip install triton`"),
        ("gemm --peers=quak", 2, "did you mean quack?"),
        ("gemm --peers=none,quack", 2, "give none, or some peers"),
        ("gemm --peers=quack --cta_m=100", 2, "This works"),
        ("gemm --peers=quack --arch=B200 --schedule=2sm", 2, "only the cutlass peer has"),
        ("transpose --peers=all", 2, "has no peers"),
    ],
)
def test_bad_peers_are_refused(tileprof, line, code, words):
    run = tileprof(line, "--mode=enumerate")
    assert (run.code, words in run.err) == (code, True), run.err
