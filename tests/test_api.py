"""The Python API, as far as it goes without a GPU. A call is followed up to its launch."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import tileprof as api

SMALL = {"m": 72, "n": 136, "k": 256, "cta_m": 64, "cta_n": 64}


def listed(operation="gemm", /, **flags):
    return api.profile(operation, mode="enumerate", **flags)


def whole(*shape, dtype=torch.float16):
    return torch.randint(-2, 3, shape).to(dtype)


@pytest.mark.usefixtures("pretend_gpu")
def test_tuning_gives_a_frame_with_the_csvs_columns(tileprof):
    frame = api.tune("gemm", **SMALL, swizzle_size=[25, 50], tune_budget=1, tags={"run": 7})
    header = tileprof("gemm --mode=enumerate --format=csv --tags=run:7").out.splitlines()[0]
    assert list(frame.columns) == header.split(",")
    assert frame.Runtime.tolist() == [1.25, 1.5]
    assert (frame.Speedup[0], frame.m[0], frame.run[0]) == (1.6, 72, "7")


def test_keywords_take_lists_ranges_and_torch_types():
    frame = listed(m=range(8, 25, 8), n="m", A=[torch.bfloat16, "f32:column"], cta_m=None)
    assert frame.n.tolist() == [8, 16, 24] * 2
    assert frame.A.unique().tolist() == ["bf16:row", "f32:column"]


def test_text_is_taken_whole(tmp_path):
    path = tmp_path / "a,b\\"
    frame = listed(tags={"note": "a,b", "time:utc": "1:2\\"}, output=path)
    assert frame.iloc[0, :3].to_dict() == {"note": "a,b", "time:utc": "1:2\\", "Problem": 1}
    assert path.read_text().splitlines()[1].startswith('"a,b",1:2\\,1,')


def test_a_value_with_commas_sweeps_as_a_list_of_lists():
    frame = listed(dist=[["gaussian", "mean:1"], ["identity"]])
    assert [cell.split(",")[0] for cell in frame.dist] == ["gaussian", "identity"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"cta_mm": 1}, "did you mean '--cta_m'"),
        ({"stages": 1}, "This works"),
        ({"m": 0}, "from 1"),
        ({"m": []}, "whole number"),
        ({"m": range(1, 10**9)}, "the limit is"),
        ({"jobs": [1, 2]}, "whole number"),
        ({"operation": "transpose"}, "contradicts"),
    ],
)
def test_bad_flags_raise(flags, words):
    with pytest.raises(api.Refusal, match=words):
        listed(**flags)


def test_a_file_picks_by_types_n_and_k_and_runs_a_rows_kernel_at_its_m(launched, tmp_path):
    path = tmp_path / "r.csv"
    for m, tile in ((16, 48), (200, 256)):
        kinds = {"n": [64, 96], "k": 128, "A": ["f16", "bf16"]}
        listed(m=m, **kinds, cta_m=tile, cta_n=64, output=path, append=True)
    gemm = api.load(path)
    for m, dtype, tile in ((16, torch.float16, 48), (200, torch.bfloat16, 256)):
        a, b = whole(m, 128, dtype=dtype), whole(96, 128, dtype=dtype).T
        assert torch.equal(gemm(a, b), (a.double() @ b.double()).to(dtype))
        assert f"_{tile}x64x" in launched[-1].kernel.name


def test_of_a_problems_rows_the_fastest_sound_final_one_is_taken(launched):
    frame = listed(**SMALL, stages=[2, 3, 4, 5])
    frame["Runtime"] = [1, 2, 4, 3]
    frame["Disposition"] = ["incorrect", "passed", "passed", "passed"]
    frame["Timing"] = ["final", "screened", "final", "final"]
    a, b = whole(72, 256), whole(136, 256).T
    for source in (frame, frame.iloc[2], frame.iloc[1].to_dict(), frame.Command[2]):
        api.load(source)(a, b)
    assert [made.kernel.stages for made in launched] == [5, 4, 3, 4]
    with pytest.raises(api.Refusal, match="incorrect"):
        api.load(frame.iloc[0])


@pytest.mark.parametrize("flags", [{"swap_ab": True}, {"D": "f32:column"}, {"inst_m": 16}])
def test_strided_views_and_scalars_reach_the_kernel(launched, flags):
    gemm = api.load(listed(**SMALL, beta=1, C="f16:row", **flags))
    a, b, c = (
        whole(6, 40, 272)[::2, :, 8:264],
        whole(3, 150, 264)[:, :136, 8:].mT,
        whole(3, 40, 144)[..., :136],
    )
    d = gemm(a, b, c, alpha=2, beta=-1)
    assert torch.equal(d.double(), 2 * (a.double() @ b.double()) - c.double())


def test_a_size_that_the_rows_kernel_cannot_run_gets_another(launched):
    gemm = api.load(listed(m=16, n=16, k=16, batch_count=999, schedule="block"))
    for m in (9, 300):
        a, b = whole(m, 16), whole(16, 16).T
        assert torch.equal(gemm(a, b).double(), a.double() @ b.double())
    transpose = api.load(listed("transpose", variant="tma"))
    for x in (whole(64, 72, dtype=torch.float32)[:, 4:], whole(2, 33, 7, dtype=torch.float32)):
        assert torch.equal(transpose(x), x.mT)
    names = [made.kernel.name.replace("_transpose", "").split("_")[1] for made in launched]
    assert (names[0], names[2]) == ("block", "tma")
    assert not {names[1], names[3]} & {"block", "tma"}


A, B = whole(72, 256), whole(136, 256).T


@pytest.mark.parametrize(
    ("tensors", "more", "words"),
    [
        ((A.float(), B), {}, "a has type torch.float32, and the rows have torch.float16"),
        ((A, B.contiguous()), {}, "b has strides .* column-major"),
        ((whole(72, 512)[:, ::2], B), {}, "a has strides"),
        ((A, B[:128]), {}, "b has shape"),
        ((A, B[0]), {}, "b has shape"),
        ((A, None), {}, "b: .* not NoneType"),
        ((A.to_sparse(), B), {}, "not sparse"),
        ((A, B), {"alpha": [2]}, "finite Python numbers"),
        ((A, B), {"alpha": float("nan")}, "finite Python numbers"),
        ((A, B), {"out": A[:, :136]}, "out is a, which is read"),
        ((whole(72, 257)[:, 1:], B), {}, "514 bytes apart"),
        ((A, B, whole(72, 136)), {}, "give beta"),
        ((A, B), {"bais": whole(136)}, "bais is no operand"),
        ((A, B), {"bias": whole(136)}, "the call has a bias, and the rows have no bias"),
        ((A, B), {"beta": 1}, "give c"),
        ((A, B), {"out": whole(1, 136).expand(72, 136)}, "overlap"),
        ((A, B), {"out": whole(72, 136).float()}, "out has type"),
    ],
)
def test_tensors_that_do_not_fit_are_rejected(launched, tensors, more, words):
    with pytest.raises(api.Refusal, match=words):
        api.load(listed(**SMALL))(*tensors, **more)


def test_what_is_not_on_a_gpu_or_no_tensor_is_rejected():
    gemm = api.load(listed(**SMALL))
    with pytest.raises(api.Refusal, match="one CUDA device: a is on cpu"):
        gemm(A, B)
    with pytest.raises(api.Refusal, match="torch tensors, not ndarray"):
        gemm(A.numpy(), B)


def test_rows_that_compute_different_things_are_not_chosen_among(launched):
    with pytest.raises(api.Refusal, match=r"different things.*A=f32.*A=tf32"):
        api.load(listed(**SMALL, A=["f32", "tf32"]))(A.float(), B.float())


@pytest.mark.parametrize(
    "line",
    [
        "gemm --m=72 --n=136 --k=256 --cta_m=64 --cta_n=64 --beta=0.3 --C=f32:column --D=bf16",
        "gemm --m=24 --n=17 --k=9 --batch_count=5 --a_transform=relu --d_transform=square",
        "gemm --m=24 --n=272 --k=144 --scales=block --bias --activation=geglu --cta_n=32",
        "gemm --group_sizes=20+0+4 --n=272 --k=144 --scales=block --bias --cta_n=32",
        "transpose --m=64 --n=128 --variant=smem",
    ],
)
def test_emit_writes_the_code_and_a_script_whose_check_bites(
    tileprof, launched, tmp_path, monkeypatch, line
):
    (row,) = tileprof(line, "--format=csv", "--emit", tmp_path).rows
    assert ".entry " + row["Operation"] in (tmp_path / f"{row['Operation']}.ptx").read_text()
    assert (tmp_path / f"{row['Operation']}.cubin").read_bytes()[:4] == b"\x7fELF"
    (script,) = tmp_path.glob("*.py")
    script.write_text(script.read_text().replace('"cuda"', '"cpu"'))
    runpy.run_path(str(script))
    assert launched[0].kernel.name == row["Operation"]
    script.write_text(script.read_text().replace("= kernel(", "= 2 * kernel("))
    with pytest.raises(AssertionError):
        runpy.run_path(str(script))


def test_the_example_of_the_cooperative_gemm_compiles():
    example = Path(__file__).parent.parent / "examples" / "fused_mlp.py"
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": "", "CUTE_DSL_ARCH": "sm_80"}
    done = subprocess.run(
        [sys.executable, example], env=environment, capture_output=True, text=True
    )
    assert done.stdout.startswith("compiled"), done.stderr
