"""A callable's choice of kernel between its rows' m, and its overlap of launches."""

import pickle
import random

import pytest
import torch

import emulation
import tileprof as api
from support import H100, case
from tileprof.ops.gemm.call import route
from tileprof.ops.gemm.choose import any_m
from tileprof.ops.hardware.targets import find_target, known_cards
from tileprof.profiles.build.cache import Cache
from tileprof.profiles.call import gpu

(H200,) = known_cards(find_target("H200"))
LAYER = {"n": 4096, "k": 4096, "A": "bf16", "mode": "enumerate"}
WEIGHTS = torch.empty(4096, 4096, dtype=torch.bfloat16).T


@pytest.fixture(scope="module")
def rows():
    return api.profile(m=[16, 128, 2048], **LAYER)


@pytest.fixture
def launch(launched, monkeypatch):
    """The launch that a call at some m makes. Nothing is computed."""
    monkeypatch.setattr(emulation, "emulate", lambda kernel, arguments: None)

    def at(gemm, m, weights=WEIGHTS):
        gemm(torch.empty(m, len(weights), dtype=torch.bfloat16), weights)
        return launched[-1]

    return at


def blocks(made):
    kernel, shape = made.kernel, made.arguments.shape
    tiles = -(-shape.m // kernel.tile.m) * -(-shape.n // kernel.tile.n)
    return tiles * made.arguments.scheduler.slices


def test_between_its_rows_a_callable_fills_the_gpu_and_pads_little(rows, launch):
    gemm = api.load(rows)
    for m in (40, 72, 300, 500, 513, 1100):
        made = launch(gemm, m)
        # By the stored times, half of the SMs stream these weights as fast as all.
        assert blocks(made) >= (96 if m > 64 else 64)
        tile = made.kernel.tile.n if made.kernel.swapped else made.kernel.tile.m
        assert -(-m // tile) * tile <= 1.8 * m


def test_the_few_kernels_of_an_octave_come_close_to_the_cost_models_best_at_each_m():
    """Twelve kernels, picked at half as many m, lost 8% at m = 1100."""
    for m in (384, 640, 1100, *random.Random(0).sample(range(257, 2049), 12)):
        best = case(f"gemm m={m} n=4096 k=4096 A=bf16", H200)
        few = next(any_m.ranked(best.problem, [], H200, use_pdl=False))
        times = [any_m.microseconds(x, H200, overlaps=False) for x in (few, best)]
        assert times[0] < 1.04 * times[1]


def test_a_single_row_or_command_means_that_kernel_at_every_m(rows, launch):
    for source in (rows.iloc[0], rows[:1], rows.Command[0]):
        assert {launch(api.load(source), m).kernel.name for m in (1, 300)} == {rows.Operation[0]}


def test_the_kernels_for_a_range_are_few_and_serve_all_of_it(rows, launch, monkeypatch):
    built = []
    monkeypatch.setattr("tileprof.nn.callables.build", lambda f, _: built.extend(f(H100)))
    gemm, rng = api.load(rows, m=range(1, 8193)), random.Random(0)
    kernels = {made.kernel for made in built}
    assert len(kernels) <= 8 * 11  # Eight for each octave.
    sizes = [1, 8, 9, 8192, *(round(8192 ** rng.random()) for _ in range(60))]
    assert {launch(gemm, m).kernel for m in sizes} <= kernels


def test_a_long_range_needs_the_kernels_of_all_its_octaves_and_alignments():
    def kinds(ms):
        return {(any_m.octave(m), m & -m & 15) for m in ms}

    for ms in (range(1, 200_000), range(300_000, 5, -3)):
        assert kinds(any_m.representatives(ms)) == kinds(ms)


def test_without_a_compiler_the_best_cached_kernel_runs(rows, launch, monkeypatch):
    stray = case("gemm n=4096 k=4096 A=bf16 m=4096").kernel
    cached = {stray.name, rows.Operation[1]}
    monkeypatch.setattr(gpu, "can_run", lambda *_: lambda kernel: kernel.name in cached)
    gemm = api.load(rows)
    assert {launch(gemm, m).kernel.name for m in (16, 128, 300, 8192)} <= cached
    assert launch(gemm, 128).kernel.name == rows.Operation[1]


def test_short_launches_overlap_by_default_and_read_weights_early_only_on_the_callers_word(launch):
    rows = api.profile(m=[16, 128], **{**LAYER, "n": 1024, "k": 1024})

    def overlap(**options):
        gemm = pickle.loads(pickle.dumps(api.load(rows, **options)))
        return launch(gemm, 16, WEIGHTS[:1024, :1024]).arguments.overlap

    assert (overlap().enabled, overlap().preloaded) == (1, 0)
    assert overlap(use_pdl=False) == (0, 0, 0)
    assert overlap(constant_b=True).preloaded == rows.stages[0]


def test_weights_that_are_repacked_are_never_read_early():
    for swap in (False, True):
        made = case(f"gemm m=64 k=1023 use_pdl=1 schedule=cooperative swap_ab={swap}")
        early = type(made)(made.problem, made.config, constant_b=True)
        assert early.arguments({}, 0, 132).overlap.preloaded == 0


@pytest.mark.parametrize(
    "options",
    [{"m": 0}, {"m": []}, {"m": [1.5]}, {"use_pdl": 1}, {"use_pdl": False, "constant_b": True}],
)
def test_bad_options_are_refused(rows, options):
    with pytest.raises(api.Refusal):
        api.load(rows, **options)


def test_mode_build_caches_the_set_that_load_builds(tileprof, tmp_path):
    sizes = {"n": 64, "k": 64, "A": "bf16"}
    flags = [f"--{name}={value}" for name, value in sizes.items()]
    assert (
        tileprof("gemm --m=4,8 --mode=build --any_m=1:8", *flags, f"--cache_dir={tmp_path}").code
        == 0
    )
    before = Cache(tmp_path).usage().kernels
    gemm = api.load(
        api.profile(m=[4, 8], mode="enumerate", **sizes), m=range(1, 9), cache_dir=tmp_path
    )
    assert Cache(tmp_path).usage().kernels == before > 0
    wanted = route.cases_for(gemm.route.rows, route.RouteOptions(), H100, range(1, 9))
    assert all(Cache(tmp_path).load(made.kernel, "sm_90a") for made in wanted)
    assert "serves every size" in tileprof("transpose --any_m=1:8 --mode=build").err
