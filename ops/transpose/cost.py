"""The cost model of transposes. Its times are relative, and only their order matters."""

import math

from ..hardware.banks import SECTOR_BYTES
from ..hardware.targets import Card
from .case import MatrixCase, TransposeCase
from .kernel import ALIGNED, LINE_BYTES, LONG_RUN, NEXT_LINE_ROWS, PREFETCHING, TransposeKernel

# The variants that may be chosen, and their relative times on large matrices (H100 and H200).
VARIANT_TIMES = {
    "vectorized": 1.0,
    "tma": 1.03,
    "realigned": 1.1,
    "padded": 1.35,
    **dict.fromkeys(PREFETCHING, 1.2),  # See `_prefetching_time` for the problems that suit them.
}
# In a smaller matrix the first and last waves count for more than the pattern that memory sees.
_LEAST_STREAMED_BYTES = 32 * 2**20
# On an H200, bands were up to 3% slower than `vectorized` at half of this, or with split lines.
_LEAST_BANDED_BYTES = 64 * 2**20
_BANDED_ACCESSES = 4  # For each thread. Bands were measured so, in tiles that are about square.
_H100_GBPS_PER_SM = 26


def relative_time(case: MatrixCase, card: Card) -> float:
    """Count threads outside the matrix, short runs in memory, and blocks of a poor size."""
    kernel = case.kernel
    if kernel.variant in PREFETCHING:
        variant_time = _prefetching_time(case, card)
    else:
        variant_time = VARIANT_TIMES.get(kernel.variant, 1)
    return (
        variant_time * _coverage(case) ** 0.5
        + _reading_time(case, card)
        + _writing_time(case)
        + _block_time(case, card)
        + idle_time(case, card)
    )


def idle_time(case: TransposeCase, card: Card) -> float:
    return 0.2 * max(0, math.log2(2 * card.sms / case.blocks))


def _best_tile_bytes(kernel: TransposeKernel) -> int:
    if kernel.variant == "prefetched":  # Its rows and its columns must both be long runs.
        return max(32768, LONG_RUN**2 // kernel.element_bytes)
    return 13000 if kernel.variant == "realigned" else 22000


def _has_fast_memory(card: Card) -> bool:
    return card.memory_gbps > _H100_GBPS_PER_SM * card.sms


def _is_streamed(case: MatrixCase) -> bool:
    return case.problem.bytes // 2 >= _LEAST_STREAMED_BYTES


def _needs_long_rows(case: MatrixCase, card: Card) -> bool:
    """On an H200, realigned bytes were 3% faster in a tile twice as wide, and none in a taller."""
    is_realigned_bytes = (case.kernel.variant, case.kernel.element_bytes) == ("realigned", 1)
    return is_realigned_bytes and _is_streamed(case) and _has_fast_memory(card)


def _coverage(case: MatrixCase) -> float:
    """Divide the elements of all tiles by those of the matrices."""
    return case.blocks * math.prod(case.kernel.tile) / math.prod(case.sizes)


def _prefetching_time(case: MatrixCase, card: Card) -> float:
    """Few blocks on an SM need many full tiles, whose stores are long and aligned runs."""
    (m, n, _), kernel = case.sizes, case.kernel
    is_banded = kernel.variant == "banded"
    suits = (
        _is_streamed(case)
        and m * kernel.element_bytes % LONG_RUN == 0
        and m % kernel.cta_m == 0
        and _coverage(case) < 1.03
    )
    if is_banded:
        suits &= case.problem.bytes // 2 >= _LEAST_BANDED_BYTES
        suits &= n * kernel.element_bytes % LINE_BYTES == 0
        suits &= kernel.tile_bytes == _BANDED_ACCESSES * kernel.access_bytes * kernel.threads.total
        suits &= kernel.cta_m <= kernel.cta_n <= 2 * kernel.cta_m
    else:
        suits &= kernel.cta_m * kernel.element_bytes == LONG_RUN
        suits &= kernel.tile_bytes == _best_tile_bytes(kernel)
    if not suits:
        return VARIANT_TIMES[kernel.variant]
    # The other one follows close behind `vectorized`, so that `--tune` tries it.
    return 0.97 if is_banded == _has_fast_memory(card) else 1.02


def _reading_time(case: MatrixCase, card: Card) -> float:
    (m, n, _), kernel = case.sizes, case.kernel
    whole_rows = kernel.cta_n >= n
    run = (n * kernel.cta_m if whole_rows else kernel.cta_n) * kernel.element_bytes
    fetches_next_line = kernel.variant in ("realigned", *PREFETCHING) or (
        kernel.variant == "vectorized" and m <= NEXT_LINE_ROWS
    )
    fetches_next_line &= not _needs_long_rows(case, card)
    if fetches_next_line and kernel.element_bytes == 1 and run == LINE_BYTES:
        run = LONG_RUN
    return 20 / min(run, LONG_RUN) + 0.25 * kernel.halo_rows / kernel.cta_m


def _writing_time(case: MatrixCase) -> float:
    (m, _, _), kernel, size = case.sizes, case.kernel, case.kernel.element_bytes
    whole_columns = kernel.cta_m >= m
    run = (m * kernel.cta_n if whole_columns else kernel.cta_m) * size
    # Two blocks that write halves of one sector cost up to 10%, which `realigned` avoids.
    splits_sectors = kernel.variant in ALIGNED and m * size % SECTOR_BYTES != 0
    penalty = 0.3 if splits_sectors and _is_streamed(case) and not whole_columns else 0
    is_line_enough = size == 1 or kernel.variant == "realigned"
    return 16 / min(run, LINE_BYTES if is_line_enough else LONG_RUN) + penalty


def _block_time(case: MatrixCase, card: Card) -> float:
    kernel, size = case.kernel, case.kernel.element_bytes
    tile_bytes = kernel.cta_m * kernel.cta_n * size
    best_bytes = _best_tile_bytes(kernel)
    accesses = tile_bytes / kernel.threads.total / kernel.access_bytes
    best_accesses = {
        "vectorized": {1: 4, 2: 16}.get(size, 8),
        "realigned": 4 if size in (1, 8) else 8,
        "tma": 8,
        "banded": _BANDED_ACCESSES,
    }.get(kernel.variant, 16)
    if _needs_long_rows(case, card):
        best_bytes, best_accesses = LINE_BYTES * LONG_RUN, 8
    # Realigned tiles with a longer side than this were up to 1% slower, for all their smaller halo.
    is_long = kernel.variant == "realigned" and max(kernel.tile) * size > LONG_RUN
    return (
        0.05 * math.log2(tile_bytes / best_bytes) ** 2
        + 0.005 * math.log2(accesses / best_accesses) ** 2
        + (0.04 if is_long else 0)
    )
