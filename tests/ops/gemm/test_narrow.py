"""Narrow weights through the command: flags, checks, files, scripts and users' functions."""

import re
import shlex

import pytest
import torch

import checkpoints
import tileprof as api
from emulation import emulate_gemm
from support import case, requests
from tileprof.ops.gemm.check.example import example
from tileprof.ops.gemm.check.workload import GemmWorkload
from tileprof.ops.gemm.explain.mends import mends
from tileprof.ops.gemm.packing.reorder import packed
from tileprof.reports.rows import command

ENUMERATE = "gemm --mode=enumerate --format=csv"
TILE = "cta_m=16 cta_n=64 cta_k=64 warps_k=1 inst_m=64"


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("B=s4", "bf16 bf16 group 128"),
        ("B=uint4 D=f16", "f16 f16 group 128"),
        ("A=f16 B=mxfp4", "f16 f16 group 32"),
        ("B=nvfp4 D=f32", "bf16 f32 group 16"),
        ("B=s4 scales=column", "bf16 bf16 row None"),
        ("B=s8 scales=group", "bf16 bf16 group 128"),
        ("A=f16 B=s8", "f16 f16 none None"),
        ("A=f16 B=e4m3 scale_vec_size_k=64", "f16 f16 group 64"),
    ],
)
def test_open_flags_follow_from_the_weights(flags, expected):
    p = requests(f"gemm {flags}")[0].problem
    assert f"{p.a.dtype} {p.d.dtype} {p.epilogue.scales} {p.scale_k}" == expected


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--B=s4:row", "narrow weights are column-major"),
        ("--A=f16 --B=s4 --accum=f16", "summed in f32"),
        ("--A=e4m3 --B=s4", "--A is fe4m3 and --B is s4"),
        ("--A=s4", "only weights have 4 bits"),
        ("--B=s4 --scale_vec_size_k=24", "a multiple of 16"),
        ("--B=s4 --scales=column --scale_vec_size_k=32", "has no groups along k"),
        ("--B=s4 --scales=block", "is for an fp8 A"),
        ("--B=mxfp4 --scale_vec_size_k=16", "a scale for every 32"),
        ("--B=nvfp4 --zero_points", "needs integer weights"),
        ("--B=s4 --ldb=2048", "have no pitch"),
        ("--B=s4 --schedule=pingpong", "needs the narrow schedule"),
        ("--B=s4 --cta_k=32", "a multiple of 64"),
        ("--schedule=narrow", "is for a B of 4 or 8 bits"),
        ("--zero_points", "is for narrow weights"),
        ("--B=s4 --inst_m=16 --activation=swiglu", "needs --inst_m=64"),
        ("--warps_k=4 --inst_m=64", "has warps_k 1"),
        ("--B=s4 --warps_k=4 --consumers=2", "warps_n x warps_k = 4"),
    ],
)
def test_a_refusal_names_its_cause_and_offers_a_command_that_works(tileprof, flags, cause):
    run = tileprof(f"{ENUMERATE} {flags}")
    assert (run.code, cause in run.err) == (2, True), run.err
    offer = re.search(r"This works:\s+tileprof (.*)", run.err)[1]
    assert tileprof("", *shlex.split(offer), "--mode=enumerate").code == 0


@pytest.mark.parametrize("inputs", ["", "--B=s4", "--A=s8", "--A=nvfp4 --B=nvfp4"])
@pytest.mark.parametrize("dtype", ["s4", "u4", "mxfp4", "nvfp4"])
def test_no_result_has_four_bits(tileprof, inputs, dtype):
    for name in "CD":
        run = tileprof(f"{ENUMERATE} {inputs} --{name}={dtype}")
        assert (run.code, f"is {dtype}: with" in run.err) == (2, True), run.err
        assert "f16, bf16, f32, fe4m3, fe5m2 or s8" in run.err


@pytest.mark.parametrize(
    "flags",
    [
        "k=48 B=u4 zero_points=1 scale_vec_size_k=16",
        "k=48 A=f16 B=nvfp4",
        "k=34 B=mxfp4 num_groups=2 group_sizes=even",
        "k=8 A=bf16 B=s8 scales=column zero_points=1",
    ],
)
def test_the_exact_check_sees_any_one_code_zero_point_or_scale(flags):
    made = case(f"gemm m=4 n=2 {flags} {TILE}")
    workload = GemmWorkload(made.problem, torch.device("cpu"), 1)

    def is_seen(name, place, bit):
        for trial in workload.exact_trials(made, 0, 1):
            inputs = workload._integers
            spoiled = {x: y.contiguous().clone() for x, y in inputs.weights().items()}
            flat = spoiled[name].flatten()
            if flat.is_floating_point():
                flat[place] = flat[place].float() * (1 + bit)
            else:
                flat[place] ^= bit
            inputs.launched["b"].bytes(0).copy_(packed(made.problem, spoiled).flatten())
            emulate_gemm(made.kernel, trial.arguments)
            if trial.check().reason:
                return True
        return False

    assert not is_seen("b", 0, 0)
    for name, tensor in workload._integers.weights().items():
        bits = (1, 16) if name == "b" and made.problem.b.dtype.bits == 4 else (1,)
        places = [(i, bit) for i in range(tensor.numel()) for bit in bits]
        assert [x for x in places if not is_seen(name, *x)] == [], name


@pytest.mark.parametrize(
    "flags",
    [
        "B=s4 k=201 scale_vec_size_k=96 bias=n beta=2",
        "B=u4 scales=none A=f16 ldd=40",
        "B=u4 scales=tensor zero_points=1 num_groups=3 bias=n",
        "B=mxfp4 k=80 num_groups=3 d_transform=swiglu_clamped bias=n",
        "B=nvfp4 batch_count=2 d_transform=geglu",
        "A=f16 B=s8 scales=column zero_points=1 batch_count=2",
        "A=bf16 B=e4m3 scales=group",
        "A=bf16 d_transform=swiglu_clamped",
    ],
)
def test_an_emitted_script_packs_its_weights_and_checks_the_result(flags, launched, monkeypatch):
    made = case(f"gemm m=20 n=32 k=160 {flags} {TILE}")
    kernel = api.load(command("gemm", {**made.problem.cells(), **made.flags()}))
    source = example(made.problem).replace('"cuda"', '"cpu"')
    exec(source, {"torch": torch, "tileprof": api, "kernel": kernel})
    assert [x.kernel for x in launched] == [made.kernel]
    with pytest.raises(AssertionError, match="not close"):
        exec(source, {"torch": torch, "tileprof": api, "kernel": lambda *x, **y: -kernel(*x, **y)})


def test_packed_weights_need_no_padding():
    assert [*mends(requests("gemm B=s4 k=2888")[0].problem)] == []
    (mend,) = mends(requests("gemm B=s4 k=2881")[0].problem)
    assert mend.changes == {"k": 2888}


def test_a_sweep_checks_a_users_function(pretend_gpu, tileprof):
    line = f"gemm m=16 n=64 k=128 B=u4 scale_vec_size_k=32 zero_points=1 {TILE} format=csv"
    run = tileprof(line.replace(" ", " --"), f"--impl={checkpoints.__file__}:by_stored_weights")
    assert [x["Disposition"] for x in run.rows] == ["passed"] * 2, run.err
