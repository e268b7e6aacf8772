"""The choice of the order in which a GEMM's tiles are visited."""

import math
from collections.abc import Iterator

from ...arith import ceil_div
from ...hardware.targets import Card
from ..config import GemmConfig
from ..problem import GemmProblem


def tile_orders(
    p: GemmProblem, c: GemmConfig, card: Card, order: str | None
) -> Iterator[tuple[str, int]]:
    """Raster orders, unless one is given, with widths of bands: the best first.

    Bands cut the shorter side, so that a wave is about square, or as wide as stays in L2. In a
    single wave it is the side with fewer tiles, which was 4% to 7% faster on an H200. A
    group's size is not known, so there the bands cut m, and are not evened out: most groups then
    read their B once.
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
