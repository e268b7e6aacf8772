"""Which transpose the model picks, and where a realigned tile's rows and lanes go."""

from itertools import product

import pytest

from support import H100, case
from tileprof.ops.hardware import banks
from tileprof.ops.hardware.targets import KNOWN_CARDS
from tileprof.ops.transpose.remedies import analysis
from tileprof.ops.transpose.request import TransposeRequest

(H200,) = (card for card in KNOWN_CARDS if card.name == "H200")


@pytest.mark.parametrize(
    ("flags", "variant"),
    [
        ("m=6144 n=10240 dtype=u8", "prefetched"),
        ("m=512 n=512 batch_count=300 dtype=f16", "prefetched"),
        ("m=1024 n=1024", "vectorized"),
        ("m=6000 n=6016", "vectorized"),
        ("m=1048576 n=64", "vectorized"),
        ("m=9008 n=9216 dtype=u8", "realigned"),
        ("m=9216 n=9008 dtype=u8", "prefetched"),
        ("m=1000 n=520 dtype=f16", "vectorized"),
        ("m=3 n=1000000", "staged"),
        ("m=3 n=1000000 cta_m=4", "padded"),
        ("m=10007 n=6151", "realigned"),
        ("shape=64x56x56x256 perm=0,3,1,2 dtype=f16", "vectorized"),
        ("shape=512x2048x7x7 perm=0,2,3,1 dtype=f16", "staged"),
        ("shape=8x4096x32x128 perm=0,2,1,3 dtype=f16", "staged"),
        ("shape=64x100x100x1024 perm=0,2,1,3 dtype=f16", "direct"),
        ("m=4096 n=4096 out_dtype=fe4m3", "cast"),
    ],
)
def test_the_variant_follows_from_the_size_and_the_pitches(flags, variant):
    assert case(f"transpose {flags}").config.variant == variant


@pytest.mark.parametrize(
    ("card", "budget", "picked", "tried"),
    [(H100, 16, "prefetched", "banded"), (H200, 8, "banded", "prefetched")],
)
def test_the_memorys_speed_picks_the_order_and_the_tuner_tries_the_other(
    card, budget, picked, tried
):
    candidates = TransposeRequest.from_flags({"m": 6144, "n": 10240}).candidates(card, budget)
    assert candidates[0].config.variant == picked
    assert {tried, "vectorized"} <= {candidate.config.variant for candidate in candidates}


@pytest.mark.parametrize("flags", ["m=2048 n=4096", "m=9216 n=9008 dtype=u8"])
def test_bands_need_a_large_input_of_whole_lines(flags):
    assert case(f"transpose {flags}", H200).config.variant == "vectorized"


@pytest.mark.parametrize(("card", "tile"), [(H100, (128, 128)), (H200, (128, 256))])
def test_faster_memory_gets_a_wider_tile_for_bytes_at_an_odd_pitch(card, tile):
    kernel = case("transpose m=8191 n=8193 dtype=u8", card).kernel
    assert (kernel.variant, kernel.tile, kernel.threads.total) == ("realigned", tile, 256)


@pytest.mark.parametrize(
    ("flags", "second_tile"),
    [
        ("m=4096 variant=vectorized", (1, 0)),
        ("m=4096 variant=prefetched", (0, 1)),
        ("m=4096 variant=banded", (1, 0)),
        ("m=4096 variant=banded dtype=u8", (0, 1)),
        ("m=4097 variant=realigned", (1, 0)),
        ("m=50257 variant=realigned", (0, 1)),
    ],
)
def test_explain_visits_every_tile_once_in_the_variants_order(flags, second_tile):
    made = case(f"transpose n=320 cta_m=64 cta_n=64 {flags}")
    tiles_m, tiles_n, _ = made.tile_counts
    visited = [*map(analysis(made, H100).grid.visit, range(made.blocks))]
    assert visited[1] == second_tile
    assert sorted(visited) == [*product(range(tiles_m), range(tiles_n))]


@pytest.mark.parametrize("dtype", ["u8", "f16"])
def test_realigned_reads_conflict_two_ways_at_most_and_never_at_an_odd_pitch(dtype):
    for m, n in product(range(1024, 1040), repeat=2):
        made = case(
            f"transpose m={m} n={n} dtype={dtype} variant=realigned cta_m=128 cta_n=128 threads=256"
        )
        kernel, size = made.kernel, made.kernel.element_bytes
        lanes = product(range(0, 16 // size, 4 // size), range(0, 128 // size, 16 // size))
        places = (made.addressing().skew("read s1", (row, column))[0] for column, row in lanes)
        request = [(row * kernel.shared_pitch + column) * size for row, column in places]
        assert banks.conflict_degree(request, size) == (1 if n % 2 else 2), (m, n)


def test_a_realigned_tile_that_fills_shared_memory_gives_up_its_wide_skew():
    made = case("transpose m=999 n=999 dtype=u8 variant=realigned cta_m=1024 cta_n=128")
    assert made.kernel.shared_bytes == (1024 + 32) * (128 + 16 + 1)
