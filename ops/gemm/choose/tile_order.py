"""The choice of the order in which a GEMM's tiles are visited."""

import math
from collections.abc import Iterator
from functools import lru_cache

from ...arith import ceil_div
from ...hardware.targets import Card
from ..config import GemmConfig
from ..cost.gpc_traffic import neighbourhoods
from ..problem import GemmProblem

Order = tuple[str, int]  # The raster order, and the width of its bands.

_NAMES = ("along_n", "along_m")
_WIDTHS = (2, 3, 4, 6, 8, 16)


def tile_orders(p: GemmProblem, c: GemmConfig, card: Card, order: str | None) -> Iterator[Order]:
    """Yield raster orders, unless one is given, with widths of bands: the best first."""
    p = p.as_batch
    sides = (c.cta_m * c.cluster_m, c.cta_n * c.cluster_n)
    counts = (ceil_div(max(p.group_sizes, default=p.m), sides[0]), ceil_div(p.n, sides[1]))
    cluster = c.cluster_m * c.cluster_n * c.cluster_k
    is_one_wave = math.prod(counts) * cluster <= card.sms
    if c.consumers and is_one_wave and min(counts) > 1 and not p.groups:
        best = _for_gpcs(counts, sides, c.split_k_slices, cluster > 1)
        yield from [x for x in best if order in (None, x[0])][:4]
    else:
        yield from _for_l2(p, c, card, order)


@lru_cache(maxsize=4096)
def _for_gpcs(
    counts: tuple[int, int], sides: tuple[int, int], slices: int, is_clustered: bool
) -> list[Order]:
    """In a single wave, the best order has each GPC fetch the fewest lines of A and B."""

    def cost(order: Order) -> float:
        near = neighbourhoods(_visited(counts, *order), slices, is_clustered)
        lines = [
            sum(len({tile[axis] for tile in tiles}) * sides[axis] for axis in (0, 1))
            for tiles in near
        ]
        return max(lines) + sum(lines) / len(lines)

    orders = (
        (name, min(width, count))
        for count, name in sorted(zip(counts, _NAMES, strict=True))
        for width in reversed(_WIDTHS)
    )
    return sorted(dict.fromkeys(orders), key=cost)


def _visited(counts: tuple[int, int], name: str, width: int) -> list[tuple[int, ...]]:
    """Return each tile's place along m and n, in the order of the kernel's scheduler."""
    step = 1 if name == "along_n" else -1
    across, length = counts[::step]
    return [
        (line, forward)[::step]
        for band, first in enumerate(range(0, across, width))
        for forward in range(length)[:: -1 if band % 2 else 1]
        for line in range(first, min(first + width, across))
    ]


def _for_l2(p: GemmProblem, c: GemmConfig, card: Card, order: str | None) -> Iterator[Order]:
    """Bands cut the shorter side, so that a wave is about square, or as wide as stays in L2.

    In a single wave that is the side with fewer tiles. A group's size is not known, so there the
    bands cut m, and are not evened out: most groups then read their B once.
    """
    down, along = ceil_div(max(p.group_sizes, default=p.m), c.cta_m), ceil_div(p.n, c.cta_n)
    tall = not p.groups and (down > along if down * along <= card.sms else p.m > p.n)
    for name in [order] if order else ["along_m", "along_n"][:: 1 if tall else -1]:
        sides = (c.cta_m * c.cluster_m, c.cta_n * c.cluster_n)
        (across, forward), extent = (sides, p.m) if name == "along_n" else (sides[::-1], p.n)
        square = math.sqrt(card.sms / (c.cluster_m * c.cluster_n) * forward / across)
        kept = card.l2_bytes / 4 / (across * p.k * p.a.dtype.size)
        count = ceil_div(extent, across)
        for width in (max(square, kept), 2 * square, square / 2):
            even = ceil_div(count, max(1, round(count / width)))
            yield name, min(count, math.ceil(width)) if p.groups else even
            if down <= c.cluster_m or along <= c.cluster_n:  # A single line of tiles has one order.
                return
