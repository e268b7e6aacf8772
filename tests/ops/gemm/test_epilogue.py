"""Bias, activations, gates and scales: their flags, and checks that still bite."""

import pytest
import torch

import tileprof as api
from emulation import emulate_gemm, strided
from support import accepted, case, draw_block, draw_multistage, draw_wgmma, with_fusions
from tileprof.ops.catalog import OPERATIONS
from tileprof.ops.gemm.arguments import OPERANDS
from tileprof.ops.hardware.targets import TARGETS, known_cards

CPU = torch.device("cpu")
SIZE = "m=72 n=272 k=384"


def reasons(line, run=lambda made, arguments, workload: emulate_gemm(made.kernel, arguments)):
    """What the exact check says, and what the bounded one does."""
    made = case(line)
    workload, exact = OPERATIONS["gemm"].workload(made.problem, CPU, 1), ""
    for trial in workload.exact_trials(made, 0, 1):
        run(made, trial.arguments, workload)
        exact = exact or trial.check().reason
    run(made, workload.arguments(made, 0, 0, 1), workload)
    return exact, workload.check(made, 0).reason


def as_if(flags):
    """A kernel that computes what these flags describe, on the same arguments."""
    other = case(f"gemm {SIZE} {flags}").kernel
    return lambda made, arguments, workload: emulate_gemm(other, arguments)


DRAWN = [
    line
    for draw, count in ((draw_wgmma, 24), (draw_multistage, 6), (draw_block, 4))
    for line in accepted(with_fusions(draw), count, 5)
    if case(line).problem.flops < 5e8
]


@pytest.mark.parametrize("line", DRAWN)
def test_a_right_kernel_passes_both_checks(line):
    assert reasons(line) == ("", "")


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("bias=n", "bias=none"),
        ("bias=n d_transform=swiglu", "d_transform=swiglu"),
        ("d_transform=gelu", "d_transform=gelu_tanh"),
        ("d_transform=gelu_tanh", "d_transform=gelu"),
        ("d_transform=geglu", "d_transform=swiglu"),
    ],
)
@pytest.mark.parametrize("types", ["A=bf16", "A=e4m3 scales=row"])
def test_another_epilogue_is_caught(right, wrong, types):
    pinned = f"{types} swap_ab=0"
    exact, _ = reasons(f"gemm {SIZE} {pinned} {right}", as_if(f"{pinned} {wrong}"))
    assert "wrong" in exact


def test_swapped_halves_of_a_gate_are_caught():
    def swapped(made, arguments, workload):
        b = arguments.tensor("b")
        weights = view_at(b.address, 272 * 384, torch.bfloat16).view(2, -1)
        weights.copy_(weights.flip(0))
        emulate_gemm(made.kernel, arguments)
        weights.copy_(weights.flip(0))

    assert all(reasons(f"gemm {SIZE} A=bf16 d_transform=swiglu swap_ab=0", swapped))


@pytest.mark.parametrize("name", ["scale_a", "scale_b"])
@pytest.mark.parametrize("scales", ["tensor", "row", "block"])
def test_one_wrong_scale_is_caught(name, scales):
    def one_wrong(made, arguments, workload):
        scale = view_at(arguments.tensors[OPERANDS.index(name)].address, 1, torch.float32)
        scale *= 1.25
        emulate_gemm(made.kernel, arguments)
        scale /= 1.25

    assert all(reasons(f"gemm {SIZE} scales={scales}", one_wrong))


def view_at(address, count, dtype):
    return strided(address, dtype, (count,), (1,))


def test_the_checked_scales_differ_from_one_another():
    workload = OPERATIONS["gemm"].workload(case(f"gemm {SIZE} scales=block").problem, CPU, 1)
    tensors = workload.tensors(0)
    assert [tensors[x].unique().numel() for x in ("scale_a", "scale_b")] == [72 * 3, 3 * 3]
    assert [tensors[x].stride() for x in ("scale_a", "scale_b")] == [(1, 72), (1, 3)]


@pytest.mark.parametrize(
    ("flags", "name"),
    [
        ("bias=n", "cuBLASLt"),
        ("d_transform=relu", "cuBLASLt"),
        ("bias=m D=f32:column", "cuBLASLt"),
        ("bias=m d_transform=silu alpha=2", "cuBLAS + pointwise"),
        ("bias=n d_transform=geglu A=tf32", "cuBLAS + pointwise"),
        ("A=s8 scales=row bias=n", "cuBLAS + pointwise"),
    ],
)
def test_the_baseline_is_named_and_computes_the_same(flags, name):
    made = case(f"gemm {SIZE} {'' if 'A=' in flags else 'A=f32'} {flags}")
    workload = OPERATIONS["gemm"].workload(made.problem, CPU, 1)
    (baseline,) = workload.baselines()
    result = baseline.run(0)
    if "pointwise" in name:
        workload.tensors(0)["out"].copy_(result)
    assert (baseline.name, workload.check(None, 0).reason) == (name, "")


def test_rows_carry_the_flags_and_count_every_operand_once(tileprof):
    line = "gemm --m=8 --n=256 --k=384 --bias --activation=swiglu --scales=block --mode=enumerate"
    (row,) = tileprof(line, "--format=csv").rows
    cells = [row[name] for name in ("bias", "d_transform", "scales", "A", "D")]
    assert cells == ["n", "swiglu", "block", "fe4m3:row", "bf16:row"]
    assert int(row["Bytes"]) == (8 + 256) * 384 + 256 * 2 + (8 + 2) * 3 * 4 + 8 * 128 * 2
    for again in (row["Command"].removeprefix("tileprof"), f"gemm --kernels={row['Operation']}"):
        sizes = [] if "--m=" in again else ["--m=8", "--n=256", "--k=384"]
        (same,) = tileprof(again, *sizes, "--mode=enumerate", "--format=csv").rows
        assert same["Operation"] == row["Operation"]


@pytest.mark.parametrize(
    "flags", ["--operation=blockwise_gemm", "--scale_vec_size_m=1 --scale_vec_size_k=128"]
)
def test_cutlass_profilers_blockwise_gemm_means_block_scales(tileprof, flags):
    (row,) = tileprof(flags, "--mode=enumerate", "--format=csv").rows
    assert row["scales"] == "block"
    assert "means --scales=block" in tileprof(flags, "--scales=row", "--mode=enumerate").err
    assert "1x128 for A" in tileprof(flags, "--scale_vec_size_n=64", "--mode=enumerate").err


def test_block_scales_may_be_for_single_columns(tileprof):
    line = "gemm --m=64 --n=200 --k=300 --cta_m=64 --cta_n=64 --mode=enumerate --format=csv"
    blocks, columns = tileprof(line, "--scale_vec_size_n=128,1").rows
    assert blocks == tileprof(line, "--scales=block").rows[0]
    assert int(columns["Bytes"]) - int(blocks["Bytes"]) == 4 * 3 * (200 - 2)
    (named,) = tileprof(line, f"--kernels={columns['Operation']}").rows
    assert (named["scales"], named["scale_vec_size_n"]) == ("block", "1")
    gated = tileprof(line, "--scale_vec_size_n=1", "--activation=swiglu")
    assert "needs block scales of 128 columns" in gated.err


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--activation=swiglu --n=1000", "multiple of 8"),
        ("--activation=swiglu --beta=1", "no C to add"),
        ("--activation=geglu --B=f16:row", "column-major B"),
        ("--activation=swiglu --split_k_slices=2", "cannot be split"),
        ("--activation=swiglu --arch=sm_80", "on sm_90a"),
        ("--activation=swiglu --A=f32", "wgmma"),
        ("--activation=swiglu --cta_n=40 --swap_ab=0", "multiple of 16"),
        ("--scales=row --A=bf16", "fp8 and s8"),
        ("--scales=row --A=s8 --D=s32", "floating-point D"),
        ("--scales=block --A=s8", "tensor or row"),
        ("--scales=block --fast_accum", "fast_accum"),
        ("--scales=block --cta_k=64", "multiple of 128"),
        ("--scales=block --arch=sm_89", "on sm_90a"),
        ("--scales=block --inst_m=16", "wgmma"),
    ],
)
def test_what_cannot_be_built_is_refused_with_a_command_that_works(tileprof, flags, words):
    run = tileprof(f"gemm {flags} --mode=enumerate")
    assert (run.code, words in run.err) == (2, True), run.err
    nearest = run.err.partition("This works: tileprof ")[2]
    assert tileprof(nearest, "--mode=enumerate").code == 0, run.err


def test_bias_and_activations_need_no_hopper():
    ampere = known_cards(TARGETS["sm_80"])[0]
    assert (
        case("gemm bias=n d_transform=gelu A=s8 scales=row", ampere).config.schedule == "multistage"
    )


def test_the_callable_takes_a_bias_and_scales_as_scaled_mm_does(launched):
    sizes = {"m": 24, "n": 256, "k": 256, "mode": "enumerate"}
    gemm = api.load(api.profile(scales=["tensor", "row", "block"], bias=["none", "n"], **sizes))
    a, b = (torch.randint(-1, 2, (x, 256)).to(torch.float8_e4m3fn) for x in (40, 256))
    bias = torch.randint(-2, 3, (256,)).bfloat16()

    def scales(*shape):
        return torch.randint(1, 3, shape).float()

    for scale_a, scale_b in (
        (scales(), scales(1)),
        (scales(40, 1), scales(1, 256)),
        (scales(2, 40).T, scales(2, 2).T),
    ):
        wide = [
            x.repeat_interleave(128, -1) if x.shape[1:] == (2,) else x for x in (scale_a, scale_b)
        ]
        wide[1] = wide[1].repeat_interleave(128, 0) if scale_b.shape == (2, 2) else wide[1]
        expected = (a.float() * wide[0]) @ (b.float().T * wide[1])
        assert torch.equal(gemm(a, b.T, scale_a=scale_a, scale_b=scale_b), expected.bfloat16())
        d = gemm(a, b.T, scale_a=scale_a, scale_b=scale_b, bias=bias)
        assert torch.equal(d, (expected + bias).bfloat16())
    with pytest.raises(api.Refusal, match="the call has no scale_a, and the rows have a scale_a"):
        gemm(a, b.T)
    only_rows = api.load(api.profile(scales="row", **sizes))
    with pytest.raises(api.Refusal, match=r"scale_a has shape \(40,\), and must have \(40, 1\)"):
        only_rows(a, b.T, scale_a=scales(40), scale_b=scales(1, 256))


def test_a_gates_callable_returns_half_the_columns(launched):
    gemm = api.load(api.profile(m=[8, 512], n=64, k=32, activation="swiglu", mode="enumerate"))
    for m in (8, 100):
        a, weight = torch.randint(-1, 2, (m, 32)).half(), torch.randint(-1, 2, (64, 32)).half()
        gate, up = (a.double() @ weight.double().T).chunk(2, -1)
        torch.testing.assert_close(gemm(a, weight.T), (gate * gate.sigmoid() * up).half())
