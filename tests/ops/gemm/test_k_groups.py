"""Groups along k: their flags, their scheduler, their checks and their callable."""

from itertools import accumulate

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from test_groups import CPU, LISTED, reasons, whole, with_tensor

import tileprof as api
from support import accepted, case, draw_k_grouped
from tileprof.ops.catalog import OPERATIONS
from tileprof.ops.gemm.check.example import example
from tileprof.ops.gemm.kernels import k_group_scheduler
from tileprof.ops.gemm.kernels.group_scheduler import host_warp

TILE = "schedule=cooperative cta_m=64 cta_n=64 cta_k=64"
LAYER = f"gemm group_dim=k group_sizes=30+0+9+1 m=24 n=40 beta=1 {TILE}"
KERNEL = case(LAYER).kernel


def positions_read(offsets, k, group):
    """Those of k that TMA fetches for a group. It fills negative ones with zeros."""
    warp = host_warp(offsets)._replace(shuffle=lambda value, lane: int(value))
    cuts = k_group_scheduler.Cuts(0, len(offsets), k)
    first, lead, k_tiles = map(int, k_group_scheduler.k_range(KERNEL, cuts, group, warp))
    assert (k_tiles > 0, -64 <= lead <= 0, 0 <= first <= k) == (True, True, True)
    return [first + x for x in range(lead, lead + 64 * k_tiles) if x >= 0]


@given(st.lists(st.sampled_from([0, 1, 63, 64, 65, 128]) | st.integers(0, 300), min_size=1))
def test_a_group_reads_all_of_its_own_k_and_nothing_else(sizes):
    offsets = [*accumulate(sizes)]
    for group, (size, end) in enumerate(zip(sizes, offsets, strict=True)):
        assert positions_read(offsets, offsets[-1] + 7, group) == [*range(end - size, end)]
    assert positions_read(offsets, offsets[-1] + 7, len(sizes)) == []


@given(st.lists(st.integers(-50, 250) | st.sampled_from([-(2**31), 2**31 - 1]), min_size=1))
def test_no_offsets_lead_outside_the_tensors(offsets):
    for group in range(len(offsets)):
        assert {*positions_read(offsets, 100, group)} <= {*range(100)}


def test_a_row_has_a_d_for_each_group_and_its_command_reruns_it(tileprof):
    (row,) = tileprof(f"gemm --group_dim=k --group_sizes=100+0+28 --m=64 --n=32 {LISTED}").rows
    assert [row[x] for x in ("k", "group_dim", "A", "B")] == ["128", "k", "f16:column", "f16:row"]
    assert int(row["Bytes"]) == 2 * (128 * (64 + 32) + 3 * 64 * 32) + 3 * 4
    assert tileprof(row["Command"].removeprefix("tileprof"), *LISTED.split()).rows == [row]
    (named,) = tileprof(f"gemm --kernels={row['Operation']} --group_sizes=5+6 {LISTED}").rows
    assert (named["Operation"], named["k"]) == (row["Operation"], "11")
    assert case("gemm num_groups=2 group_dim=m").problem == case("gemm num_groups=2").problem


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("", "--group_dim=k needs --num_groups"),
        ("--group_sizes=4+4 --k=9", "means --k=8, not 9"),
        ("--num_groups=2 --A=bf16:row", "needs a column-major A and a row-major B"),
        ("--num_groups=2 --A=e4m3", "is for f16 and bf16 inputs"),
        ("--num_groups=2 --B=s4", "is for f16 and bf16 inputs"),
        ("--num_groups=2 --bias", "only alpha and beta follow"),
        ("--num_groups=2 --split_k_slices=2", "k cannot be split"),
        ("--num_groups=2 --arch=sm_80", "needs sm_90a"),
        ("--num_groups=2 --schedule=multistage", "needs the cooperative"),
        ("--problem_sizes=[8x8x8]", "give --group_sizes"),
    ],
)
def test_bad_flags_are_refused_with_the_cause(tileprof, flags, cause):
    done = tileprof(f"gemm --group_dim=k {flags} --mode=enumerate")
    assert (done.code, cause in done.err) == (2, True), done.err


@pytest.mark.parametrize(
    "line", [LAYER, *(x for x in accepted(draw_k_grouped, 8, 7) if case(x).problem.bytes < 4e6)]
)
def test_a_right_result_passes_both_checks(line):
    assert reasons(line) == ("", "")


@pytest.mark.parametrize("ends", [[31, 31, 39, 40], [29, 30, 39, 40], [30, 30, 39, 39]])
def test_one_position_in_the_wrong_group_is_caught(ends):
    wrong = torch.tensor(ends, dtype=torch.int32)
    assert all(reasons(LAYER, lambda x: with_tensor(x, "offsets", address=wrong.data_ptr())))


def test_the_first_groups_c_in_every_group_is_caught():
    assert all(reasons(LAYER, lambda arguments: with_tensor(arguments, "c", stride=0)))


@pytest.mark.parametrize(
    ("flags", "name"),
    [
        ("", "_grouped_mm"),
        ("beta=1", "_grouped_mm + pointwise"),
        ("beta=1 D=f32", "cuBLAS for each group"),
        ("beta=1 D=f32:column", "cuBLAS for each group"),
    ],
)
def test_the_baseline_computes_the_same(monkeypatch, flags, name):
    def addmm(c, a, b, out_dtype, beta, alpha, out):  # torch has this form only on a GPU.
        return out.copy_(beta * c + alpha * a.to(out_dtype) @ b.to(out_dtype))

    monkeypatch.setattr(torch, "addmm", addmm)
    made = case(f"gemm group_dim=k group_sizes=16+0+32 m=32 n=48 A=bf16 {TILE} {flags}")
    workload = OPERATIONS["gemm"].workload(made.problem, CPU, 1)
    (baseline,) = workload.baselines()
    baseline.prepare()
    workload.tensors(0)["out"].copy_(baseline.run(0))
    assert (baseline.name, workload.check(None, 0).reason) == (name, "")


@pytest.mark.usefixtures("launched", "any_kernel")
@pytest.mark.parametrize("more", [{}, {"beta": 1, "D": "f32:column", "ldd": 32}])
def test_the_callable_passes_its_emitted_check(more):
    flags = {"group_dim": "k", "group_sizes": "30+0+9", "m": 24, "n": 40, "A": "bf16", **more}
    kernel = api.load(api.profile(mode="enumerate", **flags))
    names = {"torch": torch, "kernel": kernel}
    exec(example(kernel.route.rows[0].problem).replace('"cuda"', '"cpu"'), names)
    assert names["d"].shape == (3, 24, 40)
    with pytest.raises(api.Refusal, match="groups along m, and the rows have groups along k"):
        kernel(whole(24, 39), whole(3, 39, 40), offsets=names["offsets"])
