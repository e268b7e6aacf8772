"""Grouped GEMM: its sizes, its scheduler, its checks and its callable."""

from collections import Counter
from itertools import accumulate

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tileprof as api
from emulation import emulate_gemm
from support import accepted, case, draw_grouped
from tileprof.ops.catalog import OPERATIONS
from tileprof.ops.gemm.arguments import OPERANDS
from tileprof.ops.gemm.case import GemmCase
from tileprof.ops.gemm.completion import make_problem
from tileprof.ops.gemm.kernels import group_scheduler, tile_scheduler
from tileprof.ops.gemm.kernels.tile_scheduler import PYTHON

CPU = torch.device("cpu")
LISTED = "--mode=enumerate --format=csv"
CONFIG = case("gemm num_groups=2 schedule=cooperative cta_m=64 cta_n=64 swap_ab=0").config


def tiles_of(offsets, m, n, resident, **config):
    """Each tile that some worker takes, as its group, its rows and its column."""
    problem = make_problem({"m": m, "n": n, "num_groups": len(offsets)})
    made = GemmCase(problem, CONFIG._replace(cluster_n=1, **config))
    kernel, arguments = made.kernel, made.arguments({}, 0, resident)
    routing = group_scheduler.plan(kernel, arguments, PYTHON)
    groups = group_scheduler.Groups(kernel, routing, group_scheduler.host_warp(offsets))
    work = tile_scheduler.plan(kernel, arguments, PYTHON)._replace(tiles=groups.tiles)
    height = made.config.cta_m * made.config.cluster_m
    for worker in range(work.workers):
        for index in range(tile_scheduler.unit_count(kernel.split, work, worker, PYTHON)):
            unit = tile_scheduler.unit_at(kernel.split, work, worker, index, PYTHON)
            row, column, group, first, end = map(int, groups.tile_at(unit.tile))
            row, column = (column, row) if kernel.swapped else (row, column)
            start = first + row * height
            yield group, range(start, min(start + height, end)), column


CONFIGS = st.fixed_dictionaries(
    {
        "cta_m": st.sampled_from([8, 64]),
        "cluster_m": st.sampled_from([1, 2]),
        "swap_ab": st.booleans(),
        "raster_order": st.sampled_from(["along_m", "along_n"]),
        "swizzle_size": st.integers(1, 5),
        "resident": st.integers(1, 40),
    }
)


@given(
    count=st.sampled_from([1, 2, 31, 32, 33, 100, 512, 1024]),
    filled=st.lists(st.tuples(st.integers(0, 1023), st.integers(1, 150)), max_size=12),
    spare=st.integers(1, 70),
    n=st.integers(1, 200),
    config=CONFIGS,
)
def test_every_row_of_every_group_is_taken_once(count, filled, spare, n, config):
    sizes = [sum(size for at, size in filled if (1023 - at) % count == i) for i in range(count)]
    offsets = [*accumulate(sizes)]
    tiles = [*tiles_of(offsets, sum(sizes) + spare, n, **config)]
    assert all(rows for _, rows, _ in tiles)
    assert Counter((group, row, column) for group, rows, column in tiles for row in rows) == {
        (group, row, column): 1
        for group, end in enumerate(offsets)
        for row in range(end - sizes[group], end)
        for column in range(-(-n // 64))
    }


@given(
    offsets=st.lists(
        st.integers(-50, 250) | st.sampled_from([-(2**31), 2**31 - 1]), min_size=1, max_size=40
    ),
    config=CONFIGS,
)
def test_no_offsets_lead_outside_the_tensors(offsets, config):
    for group, rows, column in tiles_of(offsets, 100, 100, **config):
        assert 0 <= rows.start < rows.stop <= 100
        assert (group in range(len(offsets)), column in (0, 1)) == (True, True)


def sizes(flags):
    return case(f"gemm {flags}").problem.group_sizes


def test_sizes_follow_from_the_flags_alone():
    assert sizes("m=10 num_groups=4 group_sizes=even") == (3, 3, 2, 2)
    assert sizes("m=100 num_groups=4") == (27, 21, 21, 31) != sizes("m=100 num_groups=4 seed=1")
    for count, few in ((8, 2), (128, 8)):
        skewed = sorted(sizes(f"m=9999 num_groups={count} group_sizes=skewed"))
        assert sum(skewed) == 9999 < 2 * sum(skewed[-few:])


def test_a_row_counts_the_weights_that_are_read_and_its_command_reruns_it(tileprof):
    (row,) = tileprof(f"gemm --group_sizes=100+0+28 --n=64 --k=32 --bias {LISTED}").rows
    assert (row["m"], row["num_groups"], row["group_sizes"]) == ("128", "3", "100+0+28")
    assert int(row["Bytes"]) == 2 * (128 * 32 + 128 * 64 + 2 * (64 * 32 + 64)) + 3 * 4
    assert int(row["Flops"]) == 2 * 128 * 64 * 33
    assert tileprof(row["Command"].removeprefix("tileprof"), *LISTED.split()).rows == [row]
    (named,) = tileprof(f"gemm --kernels={row['Operation']} --group_sizes=5+6 {LISTED}").rows
    assert named["Operation"] == row["Operation"]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--m=4096 --n=1024 --k=4096 --num_groups=28", "114688 1024 4096 28 even f16:row"),
        ("--m=8", "8 1024 1024 1 even f16:row"),
        ("--problem-sizes=[8x64x32][0x64x32][16x64x32]", "24 64 32 3 8+0+16 f16:row"),
        ("--problem-sizes=[64x8x32][64x16x32] --C=f32:column", "24 64 32 2 8+16 f32:row"),
    ],
)
def test_cutlass_profilers_forms_run(tileprof, flags, expected):
    (row,) = tileprof(f"--operation=grouped_gemm {flags} {LISTED}").rows
    assert " ".join(row[x] for x in ("m", "n", "k", "num_groups", "group_sizes", "D")) == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_has_a_group_on_each_line(tileprof, tmp_path, encoding):
    path, line = tmp_path / "sizes.txt", f"--operation=grouped_gemm {LISTED} --problem-sizes-file"
    path.write_text("8x64x32\r\n\r\n16 X 64 X 32\r\n", encoding)
    assert tileprof(line, path).rows[0]["group_sizes"] == "8+16"
    path.write_text("8x64x32\n8x64\n", encoding)
    assert f"{path}: '8x64' is not one group's mxnxk" in tileprof(line, path).err


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--group_sizes=4+-1", "'-1' is no number of rows"),
        ("--group_sizes=0+0", "add up to 0"),
        ("--group_sizes=4+4 --m=9", "means --m=8, not 9"),
        ("--group_sizes=4+4 --num_groups=3", "means --num_groups=2"),
        ("--group_sizes=skewed", "needs --num_groups"),
        ("--num_groups=1025", "from 1 to 1,024"),
        ("--num_groups=2 --batch_count=2", "place of a batch"),
        ("--num_groups=2 --A=bf16:column", "needs a row-major A"),
        ("--num_groups=2 --arch=sm_80", "needs sm_90a, not sm_80"),
        ("--num_groups=2 --schedule=multistage", "--num_groups needs the cooperative"),
        ("--num_groups=2 --split_k_slices=2", "k cannot be split"),
        ("--problem_sizes=[8x8x8][8x8x16]", "the groups differ in k"),
        ("--problem_sizes=[8x8x8][16x16x8]", "the groups differ in m and n"),
        ("--problem_sizes=[8x8x8] --m=8", "both give sizes"),
    ],
)
def test_bad_groups_are_refused_with_the_cause(tileprof, flags, cause):
    done = tileprof(f"gemm {flags} --mode=enumerate")
    assert (done.code, cause in done.err) == (2, True), done.err


def reasons(line, changed=lambda arguments: arguments):
    made = case(line)
    workload, exact = OPERATIONS["gemm"].workload(made.problem, CPU, 1), ""
    for trial in workload.exact_trials(made, 0, 1):
        emulate_gemm(made.kernel, changed(trial.arguments))
        exact = exact or trial.check().reason
    emulate_gemm(made.kernel, changed(workload.arguments(made, 0, 0, 1)))
    return exact, workload.check(made, 0).reason


@pytest.mark.parametrize(
    "line",
    [
        *(x for x in accepted(draw_grouped, 24, 5) if case(x).problem.stored_bytes < 1e7),
        "gemm group_sizes=30+0+9 n=136 k=300 scale_vec_size_n=1 swap_ab=1 cta_m=64 cta_n=64",
    ],
)
def test_a_right_result_passes_both_checks(line):
    assert reasons(line) == ("", "")


def with_tensor(arguments, name, **changes):
    tensors = list(arguments.tensors)
    tensors[OPERANDS.index(name)] = arguments.tensor(name)._replace(**changes)
    return arguments._replace(tensors=tuple(tensors))


LAYER = "gemm group_sizes=30+0+9+1 n=272 k=256 bias=n scales=block swap_ab=0"


@pytest.mark.parametrize("name", ["b", "bias", "scale_b"])
def test_the_first_groups_operand_in_every_group_is_caught(name):
    assert all(reasons(LAYER, lambda arguments: with_tensor(arguments, name, stride=0)))


def test_one_row_in_the_wrong_group_is_caught():
    wrong = torch.tensor([31, 31, 39, 40], dtype=torch.int32)
    assert all(reasons(LAYER, lambda x: with_tensor(x, "offsets", address=wrong.data_ptr())))


@pytest.mark.usefixtures("pretend_gpu")
def test_only_torchs_grouped_kernel_gives_a_ratio(tileprof):
    line = "gemm --m=48 --num_groups=3 --n=32 --k=32 --A=bf16,f16 --bias=none,n --format=csv"
    rows = tileprof(line, "--cta_m=64", "--cta_n=64").rows
    assert [
        (x["Disposition"], x["Baseline"], "loop on the host" in x["Warning"]) for x in rows
    ] == [
        ("passed", "_grouped_mm", False),
        ("passed", "", True),
        ("passed", "_grouped_mm + pointwise", False),
        ("passed", "", True),
    ]


@pytest.mark.usefixtures("pretend_gpu")
def test_routings_are_problems_of_their_own_in_files(tileprof, tmp_path):
    path, line = (
        tmp_path / "a.csv",
        "gemm --m=48 --num_groups=3 --n=32 --k=32 --cta_m=64 --cta_n=64",
    )
    tileprof(line, "--group_sizes=even,8+8+32", f"--output={path}")
    assert (
        "had 1 point"
        in tileprof(line, "--group_sizes=even,skewed", f"--output={path}", "--resume").err
    )
    assert len(tileprof("compare --format=csv", path, path).rows) == 3
    again = tileprof(f"gemm {LISTED}", f"--problems={path}").rows
    assert [row["group_sizes"] for row in again] == ["even", "8+8+32", "skewed"]


def whole(*shape, dtype=torch.bfloat16):
    return torch.randint(-2, 3, shape, generator=torch.Generator().manual_seed(1)).to(dtype)


def test_the_callable_serves_any_routing_with_one_plan(launched):
    flags = {"n": 32, "k": 64, "A": "e4m3", "scales": "row", "bias": "n", "mode": "enumerate"}
    gemm = api.load(api.profile(group_sizes=["5+6", "70+0"], **flags))
    x, weight = (
        whole(20, 64, dtype=torch.float8_e4m3fn),
        whole(3, 32, 64, dtype=torch.float8_e4m3fn),
    )
    scales = {"scale_a": whole(20).float(), "scale_b": whole(3, 32).float()}
    for counts in ([7, 0, 13], [0, 20, 0]):
        group, offsets = (
            torch.repeat_interleave(torch.tensor(counts)),
            torch.tensor(counts).cumsum(0),
        )
        sums = (x.float()[:, None] @ weight.float()[group].mT)[:, 0]
        expected = (
            sums * scales["scale_a"][:, None] * scales["scale_b"][group] + whole(3, 32)[group]
        )
        found = gemm(x, weight.mT, offsets=offsets.int(), bias=whole(3, 32), **scales)
        assert found.equal(expected.bfloat16())
    for bad, words in (
        (offsets, "offsets has type torch.int64"),
        (offsets[:2].int(), r"offsets has shape \(2,\), and must have \(3,\)"),
        (None, "no offsets, and the rows have offsets|b has shape"),
    ):
        with pytest.raises(api.Refusal, match=words):
            gemm(x, weight.mT, offsets=bad, bias=whole(3, 32), **scales)
