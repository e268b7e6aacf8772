"""The few kernels that serve a layer at every m, and the choice among them for one m.

A layer is a problem whose m varies. Its m are cut into octaves. For each, the cost model picks
up to sixteen kernels that together come close to its own best at every m there. These depend on the
layer and the card alone, so they can be built before any row is measured.

In a weight's gradient it is k that varies. There, all k of an octave share one choice.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import islice

from ...arith import ceil_div
from ...errors import Refusal
from ...hardware.targets import Card
from ..case import GemmCase
from ..config import GemmConfig
from ..cost.tiling import Sizes
from ..families.catalog import TILED, kernel_of
from ..groups import routing_at
from ..kernel import GemmKernel, Operands
from ..operands import TMA_ALIGN
from ..problem import GemmProblem
from .ranking import Prediction, Ranking
from .request import GemmRequest, ranking_of

_FIRST_OCTAVE = 8  # It holds every m up to wgmma's narrowest n.
_SAMPLES = 32  # Of the m in an octave.
_CONSIDERED = 200  # The cost model's best at each of those.
_MOST_KERNELS = 16
_WORTHWHILE = 0.0005  # What a further kernel must save, on average over the octave.
_HOPELESS = 1.5  # A kernel is counted as at most this many times slower than the best.
# A row's kernel beat the cost model's choice, so its time is overrated. This limits the credit.
_LEAST_CREDIT, _MOST_CREDIT = 0.99, 0.9


def octave(m: int) -> int:
    """Return the largest m of the octave that holds `m`."""
    return max(_FIRST_OCTAVE, 1 << (m - 1).bit_length())


def has_any_k(p: GemmProblem) -> bool:
    """Return whether k is strided in A and in B, as the tokens are in a weight's gradient."""
    return (p.a.layout, p.b.layout) == ("column", "row")


def representatives(ms: Iterable[int]) -> list[int]:
    """Return a few of the m, which need the same kernels as all of them together."""
    if isinstance(ms, range) and len(ms) > 2**16:  # Sixteen steps meet every alignment.
        rising = ms if ms.step > 0 else ms[::-1]
        firsts = (max(0, ceil_div(2**i + 1 - rising.start, rising.step)) for i in range(32))
        ms = [m for first in (0, *firsts) for m in rising[first : first + TMA_ALIGN]]
    return list({(octave(m), math.gcd(m, TMA_ALIGN)): m for m in ms}.values())


def cases_for(problem: GemmProblem, card: Card, ms: Iterable[int]) -> list[GemmCase]:
    """Return a case for each kernel that the cost model may pick for the layer at those m."""
    problems = (problem.with_m(m) for m in representatives(ms))
    cases = (GemmCase(p, config) for p in problems for config in _cover(_top(p), card))
    return list({case.kernel: case for case in cases}.values())


def _top(p: GemmProblem) -> GemmProblem:
    """Return the problem at the end of its octave, with no written sizes of groups."""
    return _with_top_k(replace(p.with_m(octave(p.m)), routing=routing_at(p.routing, 0, 0)))


def _with_top_k(p: GemmProblem) -> GemmProblem:
    return replace(p, k=octave(p.k), routing=routing_at(p.routing, 0, 0)) if has_any_k(p) else p


def _loss(slowdown: float) -> float:
    """It grows faster than the time, since the worst m matters as well as the mean."""
    return math.log(slowdown) + 20 * math.log(slowdown) ** 2


@lru_cache(maxsize=4096)
def _cover(top: GemmProblem, card: Card) -> tuple[GemmConfig, ...]:
    """Pick greedily for the octave that ends at `top`. There is none if no tiled kernel fits."""
    operands = top.operands
    ranking = ranking_of((), operands, card)
    if isinstance(ranking, Refusal):
        return ()
    below = top.m // 2 if top.m > _FIRST_OCTAVE else 0
    # Round m fill their tiles, and those just above need a further one.
    steps = [below + (top.m - below) * i // _SAMPLES for i in range(_SAMPLES + 1)]
    ms = sorted({*steps[1:], *(m + 1 for m in steps[:-1:2])} - {0})
    losses: dict[GemmKernel, dict[int, float]] = {}
    configs: dict[GemmKernel, GemmConfig] = {}
    for m in ms:
        predictions = list(islice(ranking.every(Sizes.of(top.with_m(m), True)), _CONSIDERED))
        best = predictions[0].microseconds
        for _, time, config in predictions:
            kernel = kernel_of(config, operands)
            configs.setdefault(kernel, config)
            losses.setdefault(kernel, {}).setdefault(m, _loss(time / best))
    left, chosen = dict.fromkeys(ms, _loss(_HOPELESS)), list[GemmKernel]()

    def saving(kernel: GemmKernel) -> float:
        return sum(max(0, left[m] - loss) for m, loss in losses[kernel].items()) / len(left)

    while len(chosen) < _MOST_KERNELS and saving(pick := max(losses, key=saving)) > _WORTHWHILE:
        chosen.append(pick)
        left |= {m: min(left[m], loss) for m, loss in losses[pick].items()}
    return tuple(configs[kernel] for kernel in chosen)


def ranked(
    problem: GemmProblem, rows: Sequence[GemmCase], card: Card, use_pdl: bool | None
) -> Iterator[GemmCase]:
    """Yield the octave's kernels and the rows', the best first, with slices and order for this m.

    `rows` are the layer's best measured. With `use_pdl` open, the cost model says where it pays.
    """
    if not has_any_k(problem):
        return _ranked(problem, rows, card, use_pdl)
    configs = _for_octave_of_k(_with_top_k(problem), tuple(rows), card, use_pdl)
    return (GemmCase(problem, config) for config in configs if _has_room(config, problem))


@lru_cache(maxsize=4096)
def _for_octave_of_k(
    top: GemmProblem, rows: tuple[GemmCase, ...], card: Card, use_pdl: bool | None
) -> tuple[GemmConfig, ...]:
    return tuple(case.config for case in _ranked(top, rows, card, use_pdl))


def _has_room(config: GemmConfig, problem: GemmProblem) -> bool:
    return not any(TILED[config.schedule].size_objections(config, problem))


def _ranked(
    problem: GemmProblem, rows: Sequence[GemmCase], card: Card, use_pdl: bool | None
) -> Iterator[GemmCase]:
    operands = problem.operands
    credits = {
        kernel_of(row.config, operands): _credit(row, problem, card)
        for row in sorted(rows, key=lambda row: -abs(math.log(row.problem.m / problem.m)))
        if _suits(row.config, operands, card)
    }
    configs = [*_cover(_top(problem), card), *(row.config for row in rows)]
    allowed = {kernel_of(x, operands): x for x in configs if _suits(x, operands, card)}
    if not allowed:
        return
    ranking = _ranking(tuple(dict.fromkeys(map(_unsplit, allowed.values()))), operands, card)
    found = []
    for overlaps in (True, False) if use_pdl is None else (use_pdl,):
        for is_needless, time, config in ranking.every(Sizes.of(problem, overlaps)):
            config = config._replace(use_pdl=overlaps)
            if (kernel := kernel_of(config, operands)) in allowed:
                found.append(Prediction(is_needless, time * credits.get(kernel, 1), config))
    request = GemmRequest(problem, ())
    for *_, config in sorted(found):
        if _has_room(config, problem):
            yield next(request.orders(config, card))


def overlap_pays(case: GemmCase, card: Card) -> bool:
    """Return whether the cost model expects this kernel to gain from a dependent launch."""
    return microseconds(case, card, overlaps=True) < microseconds(case, card, overlaps=False)


def _suits(config: GemmConfig, operands: Operands, card: Card) -> bool:
    family = TILED.get(config.schedule)
    if family is None or not family.serves(operands):
        return False
    return family.objection(config, operands, card.target) is None


def _unsplit(config: GemmConfig) -> GemmConfig:
    open_flags = ("split_k_mode", "split_k_slices", "cluster_k", "raster_order", "swizzle_size")
    return config._replace(**{name: GemmConfig._field_defaults[name] for name in open_flags})


@lru_cache(maxsize=1024)
def _ranking(configs: tuple[GemmConfig, ...], operands: Operands, card: Card) -> Ranking:
    return Ranking(configs, {}, operands, card)


def microseconds(case: GemmCase, card: Card, overlaps: bool) -> float:
    """Return the cost model's time for one tiled case."""
    p, config = case.problem, case.config
    ranking = _ranking((_unsplit(config),), p.operands, card)
    return ranking.microseconds(Sizes.of(p, overlaps), config)


@lru_cache(maxsize=1024)
def _overrating(row: GemmCase, card: Card) -> float:
    """Return the cost model's time for its own favourite at the row's m, over that for the row."""
    ranking, overlaps = ranking_of((), row.problem.operands, card), row.config.use_pdl
    assert isinstance(ranking, Ranking)
    best = next(ranking.every(Sizes.of(row.problem, overlaps))).microseconds
    return min(_LEAST_CREDIT, max(_MOST_CREDIT, best / microseconds(row, card, overlaps)))


def _credit(row: GemmCase, problem: GemmProblem, card: Card) -> float:
    """A row counts in full at an m that has the same tiles, and less with each octave away."""
    height = row.config.cta_m * row.config.cluster_m
    if (
        ceil_div(row.problem.m, height) == ceil_div(problem.m, height)
        and 2 * problem.m > row.problem.m
    ):
        return _overrating(row, card)
    return _overrating(row, card) ** 0.5 ** (1 + abs(math.log2(row.problem.m / problem.m)))
