"""The transpose ladder and the block schedule, through the command line."""

import pytest

from support import case

ENUMERATE = "--mode=enumerate --format=csv"
LADDER = [
    "naive_read",
    "naive_write",
    "smem",
    "padded",
    "swizzled",
    "two_tile",
    "vectorized",
    "tma",
]


@pytest.mark.usefixtures("pretend_gpu")
def test_the_ladder_shows_each_rung_beside_a_copy_and_torch(tileprof, tmp_path):
    run = tileprof("transpose --m=128 --n=256 --variant=all --output", tmp_path / "r.csv")
    assert [line.split()[0] for line in run.out.splitlines()[3:12]] == [*LADDER, "torch"]
    assert "x copy" in run.out
    assert max(map(len, run.out.splitlines())) <= 100
    rows = type(run)(0, (tmp_path / "r.csv").read_text(), "").rows
    assert [row["BankConflicts"] for row in rows] == ["1", "1", "32", "1", "1", "1", "1", "1"]
    assert {row["TorchRuntime"] for row in rows} == {"2"}
    assert [(x["cta_m"], x["cta_n"], x["threads"]) for x in rows[:6]] == [("32", "64", "8x32")] * 6


def test_only_the_vector_rungs_need_aligned_pitches(tileprof):
    rows = tileprof(f"transpose {ENUMERATE} --m=8191 --n=8193 --variant=all,realigned").rows
    skipped = {x["variant"]: x["Reason"] for x in rows if x["Disposition"] == "not_supported"}
    assert list(skipped) == ["vectorized", "tma"]
    assert "multiples of 16 bytes" in skipped["tma"]
    assert case("transpose m=8191 n=8193").config.variant == "realigned"


def test_two_tiles_use_opt_in_shared_memory_up_to_the_targets_limit(tileprof):
    line = f"transpose {ENUMERATE} --variant=two_tile --dtype=f16 --cta_m=128 --cta_n=128,256"
    assert [row["Disposition"] for row in tileprof(line).rows] == ["not_run"] * 2
    small, large = tileprof(line, "--arch=sm_86").rows
    assert (small["Disposition"], large["Disposition"]) == ("not_run", "not_supported")
    assert "131,072 bytes of shared memory; sm_86 allows 101,376" in large["Reason"]
    assert "sm_90" in tileprof(f"transpose {ENUMERATE} --variant=tma --arch=sm_80").err


def test_a_thread_shape_is_kept_where_it_is_used_and_else_draws_a_notice(tileprof):
    run = tileprof(f"transpose {ENUMERATE} --threads=16x16,128 --variant=smem,vectorized")
    assert [row["threads"] for row in run.rows] == ["16x16", "256", "128", "128"]
    assert "--threads=16x16 gives their number" in run.err


@pytest.mark.parametrize(
    ("flags", "schedule"),
    [
        ("m=16 n=16 k=16 batch_count=100000", "block"),
        ("m=24 n=17 k=9 batch_count=50000 A=f32", "block"),
        ("m=16 n=16 k=16 a_transform=relu", "block"),
        ("m=16 n=16 k=16 batch_count=100000 A=s8 schedule=multistage", "multistage"),
        ("m=512 n=512 k=512 batch_count=1000 A=f32", "multistage"),
    ],
)
def test_the_model_picks_the_block_schedule_for_small_batched_problems(flags, schedule):
    assert case(f"gemm {flags}").config.schedule == schedule


def test_one_block_kernel_serves_all_sizes_within_its_tile(tileprof):
    sizes = "--m=3,17,31 --n=5,9 --k=7,15 --batch_count=1,900"
    run = tileprof(
        f"gemm --mode=enumerate --schedule=block --cta_m=32 --cta_n=16 --cta_k=16 {sizes}"
    )
    assert "24 problems, 1 kernel." in run.err


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--schedule=block", "whole problems in shared memory"),
        ("--a_transform=abs", "whole problems in shared memory"),
        ("--m=32 --n=32 --k=32 --schedule=block --cta_m=16", "must hold all of m = 32"),
        ("--m=32 --n=32 --k=32 --schedule=block --stages=3", "has stages 1"),
        ("--m=32 --n=32 --k=32 --schedule=block --swizzle_size=4", "has swizzle_size 1"),
        ("--m=32 --n=32 --k=32 --schedule=block --A=s8", "not s8"),
        ("--m=32 --n=32 --k=32 --schedule=pingpong --b_transform=relu", "needs --schedule=block"),
        ("--schedule=multistage --cta_batch=2", "needs --schedule=block"),
    ],
)
def test_a_block_refusal_offers_a_command_that_works(tileprof, flags, words):
    run = tileprof(f"gemm {ENUMERATE} {flags}")
    assert run.code == 2
    assert words in run.err
    assert tileprof(run.err.split("This works: tileprof ")[1], "--mode=enumerate").code == 0


@pytest.mark.usefixtures("pretend_gpu")
def test_verification_applies_the_transforms_and_then_there_is_no_baseline(tileprof, monkeypatch):
    line = "gemm --m=24 --n=17 --k=9 --batch_count=5 --beta=2 --format=csv --a_transform=square"
    line += " --b_transform=relu --c_transform=abs --d_transform=negate,square"
    assert [(x["Disposition"], x["Baseline"]) for x in tileprof(line).rows] == [("passed", "")] * 2
    monkeypatch.setenv("FAULTS", "no_transforms")
    assert [row["Disposition"] for row in tileprof(line).rows] == ["incorrect"] * 2


def test_a_sweep_keeps_to_one_family_or_says_that_it_cannot(tileprof):
    line = "gemm --cta_m=64 --cta_n=128 --mode=enumerate --format=csv"
    alone = {tileprof(line, f"--stages={x}").rows[0]["schedule"] for x in (2, 3, 4)}
    swept = tileprof(line, "--stages=2,3,4")
    assert (len(alone) > 1, len({row["schedule"] for row in swept.rows})) == (True, 1)
    taller = tileprof(line.replace("cta_m=64", "cta_m=128"), "--stages=2,3,4")
    assert len({row["schedule"] for row in taller.rows}) == 1
    assert "so the sweep mixes multistage and" in tileprof(line, "--inst_m=16,64").err


def test_a_table_says_in_words_what_differs(tileprof):
    flags = (
        "--cta_m=128 --cta_n=128 --cta_k=64 --cluster_m=2 --cluster_n=1 --consumers=2 --swap_ab=0"
    )
    out = tileprof(
        f"gemm {flags} --schedule=pingpong --stages=3,4 --swizzle_size=1,8 --mode=enumerate"
    ).out
    assert "pingpong 128x128x64, 4 stages, swizzle_size=8 " in out
    assert "All have: cluster 2x1, 2 consumers." in out
