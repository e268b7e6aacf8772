"""Permutes: their simplest form, their kernels' index arithmetic, their rows and their callable."""

import json
import math
import random
from itertools import pairwise

import pytest
import torch

import tileprof as api
from emulation import emulate
from support import H100, accepted, case, cases, draw_permute, draw_shape, draw_view
from tileprof.ops.transpose.axes import Permutation
from tileprof.ops.transpose.call.permute import view_problem
from tileprof.ops.transpose.permute.staging import stagings
from tileprof.ops.transpose.request import TransposeRequest
from tileprof.ops.transpose.workload import TransposeWorkload

ENUMERATE = "--mode=enumerate --format=csv"
NHWC = "transpose --shape=4x24x7x7 --perm=0,2,3,1 --dtype=f16"


def copied(kernel, arguments, view):
    """Return the emulated kernel's output, once its guard bands are shown to be intact."""
    memory = torch.full((view.numel() + 256,), 111, dtype=view.dtype)
    out = memory[128:-128].view(view.shape)
    emulate(kernel, arguments._replace(source=view.data_ptr(), target=out.data_ptr()))
    assert memory[:128].eq(111).all()
    assert memory[-128:].eq(111).all()
    return out


def test_the_simplified_problem_is_torchs_and_cannot_be_simpler():
    rng = random.Random(0)
    for _ in range(300):
        shape, perm = draw_shape(rng, 20_000)
        x = torch.randperm(torch.Size(shape).numel())
        simple, order = Permutation.of(shape, perm, 8).shape_and_perm()
        assert x.view(simple).permute(order).flatten().equal(x.view(shape).permute(perm).flatten())
        assert simple == (1,) or 1 not in simple
        assert all(b != a + 1 for a, b in pairwise(order))


def test_the_kernel_for_a_drawn_problem_moves_every_element():
    for made in map(case, accepted(lambda rng: draw_permute(rng, 30_000), 120, 0)):
        problem = made.problem
        x = torch.randint(0, 100, problem.shape).to(getattr(torch, f"int{problem.dtype.bits}"))
        view = x.permute(problem.perm)
        assert copied(made.kernel, made.arguments(0, 0), view).equal(view), made


def test_every_way_to_stage_a_strided_view_moves_every_element():
    rng, kinds = random.Random(1), set()
    for _ in range(100):
        x, perm = draw_view(rng)
        view, tile = x.permute(perm), {"cta_m": 2 ** rng.randint(3, 6), "cta_n": rng.randint(2, 99)}
        made = next(
            TransposeRequest.of(view_problem(view), {"variant": "staged", **tile}).ranked(H100)
        )
        for (kernel, arguments), _ in stagings(made.box, made._fixed()):
            assert copied(kernel, arguments, view).equal(view), (view.shape, view.stride(), kernel)
            kinds.add((kernel.is_ragged, kernel.is_swizzled, kernel.line_depth > 1))
    assert [{*each} for each in zip(*kinds, strict=True)] == [{False, True}] * 3


def test_a_sweep_over_sizes_shares_its_kernels():
    shapes = ",".join(f"{batch}x{tokens}x32x128" for batch in (8, 9, 50) for tokens in (512, 1536))
    assert len({x.kernel for x in cases(f"transpose shape={shapes} perm=0,2,1,3 dtype=f16")}) == 1


def test_a_row_shows_the_simplest_form_and_its_command_gives_it_again(tileprof):
    (row,) = tileprof(f"transpose --shape=4x1x24x7x7 --perm=1,0,-2,-1,2 {ENUMERATE}").rows
    assert (row["perm"], row["Simplified"], row["m"]) == ("1,0,3,4,2", "4x24x49 by 0,2,1", "")
    assert tileprof(row["Command"].removeprefix("tileprof"), *ENUMERATE.split()).rows == [row]
    frame = api.profile("transpose", shape=(4, 5), perm=[(1, 0), (0, 1)], mode="enumerate")
    assert [*frame.Simplified] == ["4x5 by 1,0", "20 by 0"]
    again = api.profile("transpose", problems=frame, mode="enumerate")
    assert [*again.Command] == [*frame.Command]


def test_a_list_may_hold_matrices_beside_tensors(tileprof, tmp_path):
    (path := tmp_path / "list.csv").write_text('m,n,shape,perm\n8,9,,\n,,4x5,"1,0"\n')
    rows = tileprof(f"transpose {ENUMERATE} --problems", path).rows
    assert [(row["m"], row["shape"], row["perm"]) for row in rows] == [
        ("8", "", ""),
        ("", "4x5", "1,0"),
    ]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--shape=2x3x4", "give their order as --perm"),
        ("--perm=1,0", "needs a --shape"),
        ("--shape=2x3x4 --perm=1,0", "has 3 dimensions, and --perm=1,0 has 2"),
        ("--shape=2x3x4 --perm=0,1,1", "each dimension from 0 to 2 once"),
        ("--shape=2x0 --perm=1,0", "sizes from 1 to"),
        ("--shape=2x2x2x2x2x2x2x2x2 --perm=0", "the limit is 8"),
        ("--shape=2x3 --perm=1,0 --m=2", "both give the sizes"),
        ("--shape=2x3x4 --perm=2,1,0 --variant=padded", "this permutation is none"),
        ("--shape=99x99x99 --perm=2,1,0 --variant=staged --cta_m=256 --cta_n=128", "65,536 bytes"),
        ("--shape=65536x65537 --perm=1,0 --variant=direct", "31 bits"),
    ],
)
def test_bad_flags_are_refused_with_their_cause(tileprof, flags, words):
    run = tileprof(f"transpose {flags} --mode=enumerate")
    assert (run.code, words in run.err) == (2, True), run.err


def test_a_wrong_element_is_named_by_its_place_in_the_input():
    made = case("transpose shape=2x3x4x5 perm=3,0,2,1 dtype=f32")
    workload = TransposeWorkload(made.problem, torch.device("cpu"), 1)
    emulate(made.kernel, workload.arguments(made, 0, 0, 0))
    assert workload.check(made, 0).reason == ""
    x, out = (each.view(torch.int32) for each in workload.tensors(0).values())
    out[4, 1, 0, 2] = x[0, 1, 2, 3]
    reason = workload.check(made, 0).reason
    assert "(x[0, 1, 2, 3]), not" in reason
    assert "(x[1, 2, 0, 4])" in reason


@pytest.mark.usefixtures("pretend_gpu")
def test_rows_are_timed_beside_a_copy_and_torch_and_are_read_back(tileprof, tmp_path):
    (tmp_path / "mine.py").write_text("def run(x, perm):\n    return x.permute(perm).contiguous()")
    line = f"{NHWC} --impl={tmp_path}/mine.py:run --format=csv --output={tmp_path}/r.csv"
    rows = tileprof(line).rows
    assert [(x["Disposition"], x["Baseline"]) for x in rows] == [("passed", "copy")] * 2
    assert all(row["TorchRuntime"] for row in rows)
    compared = tileprof("compare", tmp_path / "r.csv", tmp_path / "r.csv")
    assert (compared.code, "4x24x7x7 f16 perm=0,2,3,1" in compared.out) == (0, True)
    assert tileprof("plot", tmp_path / "r.csv", "--output", tmp_path / "r.png").code == 0


def test_explain_counts_the_sectors_and_conflicts_of_the_run_time_places(tileprof):
    line = "transpose shape=64x50176x3 perm=0,2,1 dtype=f32 variant=direct,staged"
    direct, staged = json.loads(tileprof(f"explain {line.replace(' ', ' --')} --format=json").out)
    load, store = direct["accesses"]
    assert (load["sectors"], load["least_sectors"], store["sectors"]) == (12, 4, 4)
    assert "try --variant=staged" in direct["findings"][0]["text"]
    assert [x["sectors"] == x["least_sectors"] for x in staged["accesses"]] == [True] * 3
    words_apart = 3 * case(line.replace("direct,", "")).kernel.vector  # of neighbouring lanes
    assert staged["conflicts"] == math.gcd(words_apart, 32)


def test_permute_equals_torch_on_any_view(launched):
    rng = random.Random(2)
    for _ in range(60):
        x, perm = draw_view(rng)
        found, count = api.permute(x, perm), len(launched)
        assert found.is_contiguous()
        assert found.equal(x.permute(perm))
        assert api.permute(found, sorted(perm)).data_ptr() == found.data_ptr()
        assert len(launched) == count
    assert len(launched) > 40


def test_equal_views_at_other_addresses_get_kernels_that_fit_them(launched):
    x = torch.arange(40 * 48 * 64).to(torch.uint8)
    for offset in (0, 1, 4, 16):
        view = x[offset : offset + 39 * 48 * 64].view(39, 48, 64)
        assert api.permute(view, (1, 0, 2)).equal(view.permute(1, 0, 2))
    assert [x.kernel.unit_bytes for x in launched] == [16, 1, 4, 16]


def test_torch_copies_what_no_kernel_can(launched, monkeypatch):
    many, conjugated = torch.rand((2,) * 10), torch.rand(3, 4, dtype=torch.complex64).conj()
    for x in (many, conjugated, conjugated.imag):
        perm = [*reversed(range(x.dim()))]
        assert api.permute(x, perm).equal(x.permute(perm))
    monkeypatch.undo()
    assert api.permute(many[0], [*range(8, -1, -1)]).is_contiguous()
    assert launched == []


def test_a_loaded_row_runs_its_kernel_wherever_the_problem_is_its_own(launched):
    permute = api.load(f"tileprof {NHWC} --variant=staged --cta_m=8 --cta_n=49")
    x = torch.rand(4, 24, 7, 7).half()
    for each, dims in ((x, None), (x.flatten(2), (0, 2, 1)), (x[:2], None)):
        assert permute(each, dims).equal(each.permute(dims or (0, 2, 3, 1)))
    assert [x.kernel.cta_n == 49 for x in launched] == [True, True, False]


def test_a_matrix_row_of_a_general_variant_takes_views_and_any_out(launched):
    transpose = api.load("tileprof transpose --m=3 --n=500 --variant=staged")
    x, wide = torch.rand(2, 3, 600)[..., 7:507], torch.zeros(2, 500, 5)
    assert transpose(x).equal(x.mT)
    assert transpose(x, out=wide[..., :3]).equal(x.mT)
    assert [x.kernel.variant for x in launched] == ["staged", "padded"]
