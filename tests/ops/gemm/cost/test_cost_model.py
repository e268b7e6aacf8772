"""The cost model's choices, held against stored times that it was not fitted to."""

import runpy
from itertools import islice, product
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from support import H100, case, requests
from tileprof.ops.gemm.case import GemmCase
from tileprof.ops.gemm.choose.any_m import microseconds
from tileprof.ops.gemm.cost.constants import CardConstants, fitted
from tileprof.ops.gemm.families import multistage_plan
from tileprof.ops.gemm.families.catalog import FAMILIES
from tileprof.ops.gemm.kernel import register_limit
from tileprof.ops.hardware.targets import TARGETS, known_cards

fit = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[4] / "tools" / "fit_model.py")))

# A kind of problem, as a query of the stored times, with the mean and the worst regret allowed.
KINDS = {
    "all": ("microseconds > 0", 0.015, 0.52),
    "wgmma": ("consumers != '0'", 0.014, 0.32),
    "settled": ("state == 'settled'", 0.01, 0.06),
    "overlap": ("use_pdl == 'True' and consumers != '0'", 0.018, 0.32),
    "groups": ("problem.str.contains('groups')", 0.02, 0.07),
    "fp8": ("problem.str.contains('e4m3')", 0.02, 0.3),
    "long k": (r"problem.str.contains('k=\\d{6}')", 0.07, 0.15),
    "narrow": ("microseconds > 0", 0.01, 0.09),
    "mma.sync": ("schedule == 'multistage'", 0.05, 0.17),
}


@pytest.fixture(scope="module")
def held_out():
    rows = fit.read_times()
    return fit.Sample(rows[rows.is_held_out])


@pytest.fixture(scope="module")
def regrets(held_out):
    return held_out.regrets(fitted())


@pytest.mark.parametrize("kind", KINDS)
def test_its_choice_is_close_to_the_best_measured_kernel(regrets, kind):
    query, mean, worst = KINDS[kind]
    regret = regrets[(regrets.schedule == "narrow") == (kind == "narrow")].query(query).regret
    assert len(regret) >= 3
    assert regret.mean() < mean
    assert regret.max() < worst


def test_tiles_that_cut_a_block_of_scales_finely_are_not_thought_too_fast():
    rows = fit.read_times().query("problem.str.contains('scales=block')")
    sample = fit.Sample(rows)
    is_fine = (sample.rows.swap_ab == "False") & (sample.rows.cta_n.astype(int) % 16 == 8)
    assert is_fine.sum() > 100
    assert abs(sample.errors(fitted())[is_fine].mean()) < 0.015


def test_the_regret_shows_a_cost_model_that_was_not_fitted(held_out):
    unfitted = fitted()._replace(constants={}, networks={})
    assert held_out.regrets(unfitted).regret.mean() > 1.5 * KINDS["all"][1]


def test_the_fit_had_the_constants_and_features_that_the_code_has(held_out):
    numbers = fitted()
    kinds = [CardConstants, *(tiling.t.constants for _, tiling in held_out.families)]
    assert {x.__name__: [*x._fields] for x in kinds} == {
        name: [*values] for name, values in numbers.constants.items()
    }
    scores = zip(kinds[1:], held_out.scores(numbers), strict=True)
    features = {kind.__name__: [*score.features()] for kind, (_, score) in scores}
    assert {name: x for name, x in features.items() if x} == {
        name: x.features for name, x in numbers.networks.items()
    }


def test_the_stored_times_are_of_kernels_that_still_exist(held_out):
    rows = held_out.rows
    for line, config in set(zip(rows.problem, fit.read_configs(rows), strict=True)):
        operands = fit.read_problem(line).operands
        assert FAMILIES[config.schedule].objection(config, operands, fit.TARGET) is None, line


def test_the_fit_and_the_ranking_give_one_time(held_out):
    rows = held_out.rows.assign(predicted=np.exp(held_out.predicted(fitted())))
    rows = rows[rows.state == "settled"].drop_duplicates("problem")
    for row, config in zip(rows.itertuples(), fit.read_configs(rows), strict=True):
        made = GemmCase(fit.read_problem(row.problem), config)
        ranked = microseconds(made, fit.CARDS[row.card], config.use_pdl)
        assert ranked == pytest.approx(row.predicted, rel=1e-4)


@pytest.mark.parametrize("target", TARGETS)
def test_no_target_cuts_1024_cubed_into_many_tiny_tiles_for_each_sm(target):
    card = known_cards(TARGETS[target])[0]
    config = case("gemm", card).config
    assert 1024**2 / (config.cta_m * config.cta_n) < 7 * card.sms


@pytest.mark.parametrize("dtype", ["e5m2", "s8", "tf32"])
def test_hopper_transposes_an_operand_that_wgmma_cannot_read(dtype):
    for a, b in [("column", "row"), ("column", "column"), ("row", "row")]:
        kernel = case(f"gemm m=14336 n=4096 k=8192 A={dtype}:{a} B={dtype}:{b}").kernel
        transposed = [kernel.transposes(side) for side in (0, 1)]
        assert sum(transposed) == (a == "column") + (b == "row")


@pytest.mark.parametrize(
    ("target", "dtype"), [("sm_80", "s8"), ("sm_80", "f64"), ("sm_89", "e4m3"), ("sm_86", "f16")]
)
def test_no_default_choice_is_expected_to_spill(target, dtype):
    for a, b in product(("row", "column"), repeat=2):
        line = f"gemm m=14336 n=4096 k=8192 A={dtype}:{a} B={dtype}:{b}"
        kernel = case(line, known_cards(TARGETS[target])[0]).kernel
        limit = register_limit(multistage_plan.threads(kernel))
        assert multistage_plan.working_registers(kernel) <= limit


def test_slices_that_are_given_never_go_into_a_cluster_unasked():
    given = case("gemm m=8 n=4096 k=14336 split_k_slices=2").config
    asked = case("gemm m=8 n=4096 k=14336 cluster_k=2").config
    assert [(x.split_k_slices, x.cluster_k) for x in (given, asked)] == [(2, 1), (2, 2)]


@pytest.mark.parametrize("swap_ab", [0, 1])
def test_a_pitch_that_splits_cache_lines_costs_time(swap_ab):
    tile = f"m=1024 n=4096 k=2048 cta_m=64 cta_n=64 schedule=cooperative swap_ab={swap_ab}"
    packed, whole, split = (
        microseconds(case(f"gemm {tile} cluster_m=1 cluster_n=1 lda={x}"), H100, False)
        for x in (2048, 4096, 2056)
    )
    assert packed == whole < split


def test_the_short_cuts_for_large_outputs_lose_little():
    """They rank a shortlist, at a rounded k."""
    for sizes in ("m=777 n=5120 k=3072", "m=3000 n=5008 k=2000", "m=1536 n=28672 k=14336"):
        (request,) = requests(f"gemm {sizes} A=bf16")
        quick, best = (microseconds(x, H100, False) for x in islice(request.ranked(H100), 2))
        assert quick < 1.02 * best


@pytest.mark.parametrize("flags", ["--m=4096 --n=50257", "--m=8192 --n=30522 --bias"])
def test_the_choice_for_an_odd_vocabulary_hardly_spills(flags, tileprof):
    (row,) = tileprof(f"gemm --k=768 --A=bf16 {flags} --arch=H200 --mode=build --format=csv").rows
    assert int(row["SpillBytes"]) <= 16
