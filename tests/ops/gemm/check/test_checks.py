"""The two checks, on the CPU: they pass a right product and fail a wrong one."""

import pytest
import torch

from emulation import emulate_gemm
from support import accepted, case, draw_multistage, draw_narrow, draw_wgmma
from tileprof.ops.catalog import OPERATIONS
from tileprof.ops.gemm.check.data import Inputs, IntegerPattern
from tileprof.ops.verify import buffers

CPU = torch.device("cpu")


def reasons(line, spoil=lambda arguments: arguments):
    """What the exact check and the bounded check say of an emulated kernel."""
    made = case(line)
    workload = OPERATIONS[made.problem.operation].workload(made.problem, CPU, 2)
    exact = ""
    for trial in workload.exact_trials(made, 0, 1):
        emulate_gemm(made.kernel, spoil(trial.arguments))
        exact = exact or trial.check().reason
    emulate_gemm(made.kernel, spoil(workload.arguments(made, 1, 0, 1)))
    return exact, workload.check(made, 1).reason


@pytest.mark.parametrize(
    "line",
    accepted(draw_wgmma, 8, 3) + accepted(draw_multistage, 12, 3) + accepted(draw_narrow, 12, 3),
)
def test_a_right_product_passes_also_in_small_blocks(line, monkeypatch):
    monkeypatch.setattr(buffers, "BLOCK_ELEMENTS", 2**17)
    assert reasons(line) == ("", "")


HARD = [
    "m=64 n=64 k=16384 accum=f16",
    "m=1 n=1 k=16384 accum=f16",
    "m=64 n=64 k=16384 A=e4m3 D=e4m3 fast_accum=1",
    "m=64 n=64 k=16384 A=s8 D=s8",
    "m=8 n=8 k=500000",
    "m=8 n=8 k=500000 A=bf16",
]


@pytest.mark.parametrize("flags", HARD)
def test_a_dropped_k_tile_is_caught(flags):
    assert reasons(f"gemm {flags}") == ("", "")
    exact, _ = reasons(
        f"gemm {flags}",
        lambda arguments: arguments._replace(
            shape=arguments.shape._replace(k=arguments.shape.k - 17)
        ),
    )
    assert "wrong on small integers" in exact


@pytest.mark.parametrize(
    "flags", [*HARD[:1], *HARD[2:], "m=64 n=64 k=16384 op_class=simt accum=f16"]
)
def test_the_bound_does_not_pass_zeros(flags):
    _, bounded = reasons(f"gemm {flags}", lambda arguments: arguments._replace(alpha=0))
    assert "wrong on uniform data" in bounded


@pytest.mark.parametrize(("flags", "error"), [("A=f32", 1e-4), ("A=f64", 1e-12), ("D=f32", 1e-3)])
def test_the_bound_sees_lost_precision(flags, error):
    line = f"gemm m=64 n=64 k=512 {flags}"
    _, bounded = reasons(line, lambda arguments: arguments._replace(alpha=arguments.alpha + error))
    assert "wrong on uniform data" in bounded


@pytest.mark.parametrize(
    "flags", [*HARD[:4], "m=3 n=700 k=9000 D=e5m2", "m=1 n=2 k=9000 accum=f16"]
)
def test_every_k_position_reaches_an_output_and_no_sum_can_round(flags):
    problem = case(f"gemm {flags}").problem
    pattern, inputs = IntegerPattern.of(problem), Inputs(problem, 1, CPU)
    reached = torch.zeros(problem.k, dtype=torch.bool)
    for round_ in range(pattern.rounds):
        inputs.fill_pattern(pattern, round_)
        a, b = (stored.view()[0].float().abs() for stored in (inputs["a"], inputs["b"]))
        reached |= a.any(0) & b.any(1)
        assert (a @ b).max() <= 2**problem.accum.digits
    assert reached.all()


def timed_a(flags):
    problem = case(f"gemm m=64 n=8 k=128 {flags}").problem
    inputs = Inputs(problem, 1, CPU)
    inputs.fill_timed(problem.dist)
    return inputs["a"].view()[0].double()


def test_dist_and_seed_set_the_timed_data():
    assert timed_a("dist=uniform").unique().tolist() == list(range(-4, 5))
    assert timed_a("dist=uniform,min:0,max:1,scale:1").unique().tolist() == [0, 0.5, 1]
    normal = timed_a("A=f32 dist=gaussian,mean:3,stddev:2,scale:-1")
    assert (normal.mean(), normal.std()) == pytest.approx((3, 2), abs=0.1)
    assert (timed_a("dist=uniform,min:1,max:2,pnzA:0.25") > 0).double().mean() == pytest.approx(
        0.25, abs=0.03
    )
    assert timed_a("A=f32:column dist=sequential,start:5,delta:2")[1, 2] == 5 + 2 * (1 + 2 * 64)
    assert torch.equal(timed_a("dist=identity"), torch.eye(64, 128).double())
    assert torch.equal(timed_a("seed=2019"), timed_a(""))
    assert not torch.equal(timed_a("seed=1"), timed_a(""))


@pytest.mark.parametrize(
    "dist", ["uniform", "uniform,min:0,max:1,scale:-1", "sequential,delta:0.001"]
)
def test_the_bound_bites_on_other_data_too(dist):
    line = f"gemm m=64 n=64 k=512 D=f32 dist={dist}"
    assert reasons(line) == ("", "")
    _, bounded = reasons(line, lambda arguments: arguments._replace(alpha=arguments.alpha + 0.01))
    assert "elements are wrong" in bounded


def test_with_little_memory_the_exact_check_borrows_the_operands_and_restores_them(monkeypatch):
    monkeypatch.setattr("tileprof.ops.gemm.check.workload.free_bytes", lambda device: 0)
    made = case("gemm m=64 n=64 k=512 beta=1")
    workload = OPERATIONS[made.problem.operation].workload(made.problem, CPU, 1)
    timed = workload.arguments(made, 0, 0, 1)
    emulate_gemm(made.kernel, timed)
    before = workload.outputs["out"].bytes(0).clone()
    for trial in workload.exact_trials(made, 0, 1):
        emulate_gemm(made.kernel, trial.arguments)
        assert (trial.arguments.tensors, trial.check().reason) == (timed.tensors, "")
    emulate_gemm(made.kernel, timed)
    assert torch.equal(workload.outputs["out"].bytes(0), before)
