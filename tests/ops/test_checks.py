"""The two checks, on the CPU: they pass a right product and fail a wrong one."""

import pytest
import torch

from faulty_bench import emulate_gemm
from support import accepted, case, draw_multistage, draw_wgmma
from tileprof.ops import buffers
from tileprof.ops.gemm.data import Inputs, Pattern

CPU = torch.device("cpu")


def reasons(line, spoil=lambda arguments: arguments):
    """What the exact check and the bounded check say of an emulated kernel."""
    made = case(line)
    workload = made.problem.workload(CPU, 2)
    exact = ""
    for trial in workload.exact_trials(made, 0, 1):
        emulate_gemm(made.kernel, spoil(trial.arguments))
        exact = exact or trial.check().reason
    emulate_gemm(made.kernel, spoil(workload.arguments(made, 1, 0, 1)))
    return exact, workload.check(made, 1).reason


@pytest.mark.parametrize("line", accepted(draw_wgmma, 8, 3) + accepted(draw_multistage, 12, 3))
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
    exact, _ = reasons(f"gemm {flags}", lambda arguments: arguments._replace(k=arguments.k - 17))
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
    pattern, inputs = Pattern.of(problem), Inputs(problem, 1, CPU)
    reached = torch.zeros(problem.k, dtype=torch.bool)
    for round_ in range(pattern.rounds):
        inputs.fill_pattern(pattern, round_)
        a, b = (stored.view()[0].float().abs() for stored in (inputs.a, inputs.b))
        reached |= a.any(0) & b.any(1)
        assert (a @ b).max() <= 2**problem.accum.digits
    assert reached.all()
