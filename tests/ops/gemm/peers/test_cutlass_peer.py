"""The peer that takes our flags, and Blackwell's instructions. No GPU is needed."""

import ast
import shlex

import pytest

from support import requests
from tileprof.ops.gemm.peers.cutlass import designs
from tileprof.ops.hardware.targets import TARGETS
from tileprof.profiles.device import installed_version

pytestmark = pytest.mark.skipif(
    not installed_version("nvidia-cutlass-operators"), reason="install tileprof's dependencies"
)

B200 = "--arch=B200 --mode=enumerate --format=csv"
NAME = "cutlass3x_sm100_tensorop_gemm_bf16_bf16_f32_void_f32_256x256x64_0x0x1_0_tnt_align8_2sm"


def shape(row, stem, end=""):
    return "x".join(row[f"{stem}_{axis}{end}"] for axis in "mnk")


@pytest.mark.parametrize(
    ("target", "flags"),
    [
        ("sm_80", "A=f16:column D=f32"),
        ("sm_90a", "A=bf16"),
        ("sm_90a", "A=e4m3 fast_accum=true"),
        ("sm_100a", "A=bf16"),
        ("sm_103a", "A=e5m2 D=f32 batch_count=2"),
        ("sm_100a", "A=s8 B=s8:row"),
        ("sm_100a", "bias=n d_transform=gelu_tanh beta=1"),
        ("sm_100a", "alpha=2"),
        ("sm_100a", "A=bf16 num_groups=3"),
        ("sm_103a", "A=mxfp4"),
        ("sm_100a", "A=e4m3 B=e5m2 scales=micro"),
    ],
)
def test_our_list_is_the_librarys(target, flags):
    import cutlass.operators

    from tileprof.ops.gemm.peers.cutlass import library

    p = requests(f"gemm {flags}")[0].problem
    listed = cutlass.operators.get_operators(library.blank_arguments(p), target_sm=target[3:])
    theirs = {library.design_of(x.metadata, p.a.dtype.bits) for x in listed}
    if not designs.is_fused(p):  # These would only repeat the plain ones.
        theirs = {x for x in theirs if x.operator != designs.FUSED}
    assert not designs.lacks(p, TARGETS[target])
    assert {*designs.designs(p, TARGETS[target])} == theirs


def test_blackwell_kernels_build_and_hold_tcgen05(tileprof, tmp_path):
    flags = "gemm --arch=B200 --mode=build --format=csv --jobs=1 --schedule=2sm --A=bf16,nvfp4"
    run = tileprof(flags, "--emit", tmp_path)
    assert [(x["Provider"], x["Reason"]) for x in run.rows] == [("cutlass", "built only")] * 2
    for row, is_scaled in zip(run.rows, (False, True), strict=True):
        ptx = (tmp_path / f"{row['Operation']}.ptx").read_text()
        assert "tcgen05.mma.cta_group::2" in ptx
        assert ("block_scale" in ptx) == is_scaled
        (m, n, k), bits = (int(row[f"cta_{axis}"]) for axis in "mnk"), 4 if is_scaled else 16
        ring = int(row["stages"]) * (m + n) // 2 * k * bits // 8
        assert 100_000 < ring < int(row["SharedBytes"]) <= TARGETS["sm_100a"].shared_bytes
        assert 16 < int(row["Registers"]) < 256
    for script in (scripts := [*tmp_path.glob("*.py")]):
        tree = ast.parse(script.read_text())
        imported = {x.names[0].name for x in ast.walk(tree) if isinstance(x, ast.Import)}
        assert imported == {"cutlass.operators", "torch"}
    assert len(scripts) == 2


def test_it_is_on_by_default_only_on_blackwell(tileprof):
    def providers(flags):
        return [x["Provider"] for x in tileprof(f"gemm {B200} {flags}").rows]

    assert providers("") == providers("--arch=sm_103a") == ["tileprof", "cutlass"]
    assert providers("--peers=none") == providers("--arch=H100") == ["tileprof"]
    assert providers("--A=f64") == providers("--arch=sm_120a") == ["tileprof"]
    row = tileprof(f"gemm {B200} --m=4096 --n=4096 --k=4096").rows[1]
    assert (shape(row, "cta"), shape(row, "inst"), row["schedule"]) == (
        "256x256x64",
        "256x256x16",
        "2sm",
    )


@pytest.mark.parametrize("arch", ["H100", "B200"])
def test_a_command_selects_its_rows_kernel_alone(tileprof, arch):
    line = f"gemm {B200} --arch={arch} --peers=cutlass --m=24 --tune --tune_budget=1000"
    rows = [
        x
        for x in tileprof(line, "--schedule=cooperative,tcgen05").rows
        if x["cta_m"] and x["peers"]
    ]
    assert len({x["Operation"] for x in rows}) == len(rows) == {"H100": 24, "B200": 691}[arch]
    for row in rows[:: len(rows) // 3]:
        again = tileprof("", *shlex.split(row["Command"])[1:], *B200.split()[1:], "--tune").rows
        assert [x["Operation"] for x in again if x["peers"]] == [row["Operation"]]


def test_sm100_names_and_commands_get_their_tile(tileprof):
    clusters = "--cluster_m=2,4 --cluster_n=1,2 --cluster_m_fallback=2 --cluster_n_fallback=1"
    run = tileprof(f"--operation=Gemm --kernels={NAME} {clusters} {B200}")
    assert [shape(x, "cluster") for x in run.rows] == ["2x1x1", "4x1x1", "2x2x1", "4x2x1"]
    assert {(shape(x, "cta"), shape(x, "cluster", "_fallback"), x["D"]) for x in run.rows} == {
        ("256x256x64", "2x1x1", "f32:row")
    }
    name = "cutlass3x_sm100_bstensorop_gemm_ue4m3xe2m1_ue4m3xe2m1_f32_void_f16_128x192x256_2x4x1"
    run = tileprof(f"gemm --kernels={name}_0_tnt_align32_1sm --swizzle_size=4,8 {B200}")
    (row,) = run.rows
    assert (row["A"], row["scales"], row["schedule"]) == ("nvfp4:row", "micro", "1sm")
    assert (shape(row, "cta"), shape(row, "cluster")) == ("128x192x256", "2x4x1")
    assert "cutlass does not take --swizzle_size" in run.err


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("--schedule=2sm --cta_m=192 --cta_n=128", "the nearest has --cta_m=256"),
        ("--cta_m=256 --cta_n=160 --cluster_m=2", "the nearest has --cta_n=128"),
        (f"--kernels={NAME} --cluster_m=4 --cluster_m_fallback=1", "has --cluster_m_fallback=2"),
        ("--A=nvfp4 --cta_n=256", "the nearest has --cta_n=192"),
        ("--A=mxfp4 --k=48", "a multiple of their block, which is 32"),
        ("--schedule=2sm --arch=H100", "only the cutlass peer has"),
        ("--scales=micro --A=e4m3:column", "A is row-major and B is column-major"),
    ],
)
def test_what_it_lacks_is_refused_with_the_nearest(tileprof, flags, reason):
    run = tileprof(f"gemm {B200} {flags}")
    assert (run.code, reason in run.err) == (2, True), run.err
    offered = shlex.split(run.err.rpartition("This works: tileprof")[2])
    assert tileprof("", *offered, "--mode=enumerate").code == 0


def test_no_cluster_is_chosen_across_a_single_tile(tileprof):
    rows = tileprof("gemm --mode=enumerate --format=csv --peers=cutlass --m=1 --n=768").rows
    assert (rows[1]["Provider"], rows[1]["cluster_m"]) == ("cutlass", "1")


def test_on_hopper_its_refusal_is_a_row_beside_ours(tileprof):
    run = tileprof("gemm --mode=enumerate --format=csv --peers=cutlass --cta_m=192 --cta_n=128")
    assert [(x["Provider"], x["Disposition"]) for x in run.rows] == [
        ("tileprof", "not_run"),
        ("cutlass", "not_supported"),
    ]
    assert (run.code, run.rows[1]["Reason"].endswith("nearest has --cta_m=128")) == (0, True)


def test_rows_that_only_it_has_are_resumed(tileprof, tmp_path):
    line = f"gemm {B200} --A=nvfp4 --resume --output={tmp_path}/r.csv"
    assert len(tileprof(line, "--cta_n=64").rows) == 1
    run = tileprof(line, "--cta_n=64,128")
    assert ([x["cta_n"] for x in run.rows], "already had 1 point" in run.err) == (["128"], True)
