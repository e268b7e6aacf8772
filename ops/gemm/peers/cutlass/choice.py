"""Selects among the library's kernels by our flags, and puts the likely fastest first."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from ....arith import ceil_div
from ....columns import text
from ....flags.kernel_names import Flags
from ....hardware.targets import Card
from ....peer import NotInLibrary
from ...instructions import TCGEN05
from ...problem import GemmProblem
from .designs import AMPERE, Design, designs, values

FLAGS = (
    *("schedule", "op_class", "swap_ab"),
    *(name.format(axis) for name in ("cta_{}", "inst_{}", "cluster_{}") for axis in "mnk"),
    *(f"cluster_{axis}_fallback" for axis in "mnk"),
)
_PER_TILE = 4  # That are tried before any more of one tile.
_LOAD_COST = 64  # Of a row of A or B that comes from L2, in sums.

Pins = tuple[tuple[str, object], ...]


def ranked(p: GemmProblem, card: Card, pins: Flags) -> list[Design]:
    """It raises NotInLibrary."""
    matching = _matching(designs(p, card.target), p.a.dtype.bits, (*pins.items(),))
    seen, turns = Counter[object](), {}
    for design in sorted(matching, key=lambda design: _cost(design, p, card)):
        turns[design] = seen[design.tile] // _PER_TILE
        seen[design.tile] += 1
    return sorted(turns, key=turns.__getitem__)


def _differences(design: Design, bits: int, pins: Pins) -> dict[str, tuple[object, object]]:
    """Before Blackwell, cutlass_profiler only echoes a fallback cluster."""
    own = values(design, bits)
    return {
        name: (given, own[name])
        for name, given in pins
        if given != own[name]
        and not (given == TCGEN05 if design.is_tcgen05 else name.endswith("_fallback"))
    }


def _distance(name: str, given: object, own: object) -> float:
    """The instruction counts most, and then the tile."""
    if type(given) is int and type(own) is int:
        return (1 + abs(math.log2(given / own))) * (1 if name.startswith("cluster") else 3)
    return 2 if "sm" in str(own) and ("sm" in str(given) or given == TCGEN05) else 20


@lru_cache(maxsize=256)
def _matching(among: tuple[Design, ...], bits: int, pins: Pins) -> Sequence[Design]:
    found = {design: _differences(design, bits, pins) for design in among}
    if matching := [design for design, differences in found.items() if not differences]:
        return matching
    nearest = min(found.values(), key=lambda x: sum(_distance(name, *x[name]) for name in x))
    given, own = (" ".join(f"--{x}={text(nearest[x][i])}" for x in nearest) for i in (0, 1))
    fix = {name: value for name, (_, value) in nearest.items()}
    raise NotInLibrary(f"no kernel has {given} with these flags; the nearest has {own}", fix)


def _cost(design: Design, p: GemmProblem, card: Card) -> float:
    """A count of waves, sums and loads. It is fitted to no card: --tune measures."""
    (m, n, _), (along_m, along_n) = design.tile, design.cluster
    m, size = m // design.sms, along_m * along_n
    groups = p.groups or 1
    rows, columns = ceil_div(ceil_div(p.m, groups), m), ceil_div(p.n, n)  # Of blocks.
    clusters = ceil_div(rows, along_m) * ceil_div(columns, along_n)
    usable = card.sms * (1 if size <= 2 else 0.9 if size == 4 else 0.75)  # A cluster fits one GPC.
    waves = ceil_div(clusters * groups * p.batch, max(1, int(usable) // size))
    sums = (
        max(m, 128) * n
        if design.is_tcgen05 and m > 32
        else m * n * (1 + (design.operator == AMPERE))
    )
    loads = m / min(along_n, columns) + n / min(along_m, rows) + (m + n / design.sms) / 2
    return waves * (sums + _LOAD_COST * loads) * (1 + size / 16)  # Its blocks wait for each other.
