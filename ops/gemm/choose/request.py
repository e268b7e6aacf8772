"""A GEMM problem with the kernel flags that were given, and the cases that it leads to."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from ...errors import Refusal
from ...flags import problem_fields
from ...flags.problem_fields import Role
from ...hardware.targets import Card, Target
from ...peer import NeedsPeer
from ...search import Objection, Pins, Search
from ..case import GemmCase
from ..completion import make_problem
from ..config import GemmConfig
from ..families.block import BLOCK
from ..families.catalog import FAMILIES, TILED
from ..families.family import options
from ..instructions import TCGEN05_SCHEDULES
from ..kernel import Operands
from ..problem import PROBLEM_FLAGS, GemmProblem
from ..weights.formats import GROUP_SIZE_FLAG, ZERO_POINTS
from .tile_order import tile_orders

if TYPE_CHECKING:
    from .ranking import Prediction, Ranking

Given = tuple[tuple[str, Any], ...]

_RUN_TIME = ("raster_order", "swizzle_size")
_PER_KIND = 2
_REFERENCE_TILES = 32  # along m and n, of the problem for which a given tile is completed
_BLOCK_SIZES = {"m": 32, "n": 32, "k": 32}  # suggested where a problem is too large for one block


@dataclass(frozen=True)
class GemmRequest:
    problem: GemmProblem
    given: Given

    @classmethod
    def from_flags(cls, flags: Mapping[str, Any]) -> GemmRequest:
        given = tuple((name, flags[name]) for name in GemmConfig._fields if name in flags)
        problem = make_problem(flags)
        if not _peers_part(dict(given), problem):
            _require_family(dict(given), problem)
        return cls(problem, given)

    def ranked(self, card: Card) -> Iterator[GemmCase]:
        """With the tile given, the rest is chosen for a large problem, whatever the real size.

        A sweep over sizes then measures one kernel, and compiles once.
        """
        pins = dict(self.given)
        return self._ranked(card, any_size="cta_m" in pins and "cta_n" in pins)

    def best_for_its_size(self, card: Card) -> GemmCase:
        return next(self._ranked(card, any_size=False))

    def candidates(self, card: Card, budget: int) -> list[GemmCase]:
        """The cost model's best, with few of each tile so that its mistakes cannot fill the list.

        It judges clusters least well, so the best tile comes with and without one at the front.
        Other tile orders of those two follow: they cost no compiling.
        """
        first = next(self.ranked(card))
        varied, alike, seen = [first], list[GemmCase](), Counter([_kind(first)])
        for case in self._ranked(card, any_size=False):
            if len(alike) > 10 * budget or len(varied) > 3 * budget:
                break
            if case != first:
                seen[_kind(case)] += 1
                (varied if seen[_kind(case)] <= _PER_KIND else alike).append(case)
        tile, clustered = _kind(first)
        sibling = [case for case in varied if _kind(case) == (tile, not clustered)][:1]
        varied = list(dict.fromkeys([first, *sibling, *varied]))
        reordered = [
            other for case in varied[:2] for other in [*self.orders(case.config, card)][1:]
        ]
        reordered = reordered[: budget // 4]
        kept = budget - len(reordered)
        return [*varied[:kept], *reordered, *varied[kept:], *alike][:budget]

    def _ranked(self, card: Card, any_size: bool) -> Iterator[GemmCase]:
        p, pins, target = self.problem, dict(self.given), card.target
        if needs_peer := _peers_part(pins, p):
            raise needs_peer
        if BLOCK.is_required(pins, p):
            if refusal := self._block_search(target).refusal(pins):
                raise self._mended(refusal, target)
            timed: Iterable[Prediction] = self._blocks(card, any_size)
        else:
            timed = self._tiled(card, any_size)
            if BLOCK.serves(p.operands) and BLOCK.is_worth_trying(pins, p, target):
                timed = heapq.merge(timed, self._blocks(card, any_size), key=lambda x: x[:2])
        found = False
        for *_, config in timed:
            family = FAMILIES[config.schedule]
            if not any(family.size_objections(config, p)):
                found = True
                yield next(self.orders(family.as_built(config, p.operands), card))
        if not found and (refusal := _tiled_search(p.operands, target, p).refusal(pins)):
            raise refusal

    def _tiled(self, card: Card, any_size: bool) -> Iterator[Prediction]:
        p, pins = self.problem, dict(self.given)
        compiled = tuple(pin for pin in self.given if pin[0] not in _RUN_TIME)
        ranking = ranking_of(compiled, p.operands, card)
        if isinstance(ranking, Refusal):
            refusal = Refusal(ranking.reason, ranking.fix)
            raise self._mended(refusal, card.target) if _extras(p) else refusal
        from ..cost.tiling import Sizes

        if any_size and (pins.get("split_k_mode") != "parallel" or "split_k_slices" in pins):
            m, n = pins["cta_m"] * _REFERENCE_TILES, pins["cta_n"] * _REFERENCE_TILES
            return ranking.predictions(Sizes(m, n, 8192, card.sms), False)
        return ranking.predictions(Sizes.of(p), True)

    def _block_search(self, target: Target) -> Search[GemmConfig]:
        p = self.problem
        return Search(lambda pins: BLOCK.candidates(pins, p, target), _judge(p.operands, target, p))

    def _blocks(self, card: Card, any_size: bool) -> Iterable[Prediction]:
        from ..cost.tiling import Sizes
        from .ranking import Ranking

        p, pins = self.problem, dict(self.given)
        configs = list(dict.fromkeys(self._block_search(card.target).valid(pins)))
        sizes = Sizes.of(p)
        if any_size:
            sizes = Sizes(pins["cta_m"], pins["cta_n"], pins.get("cta_k", p.k), 1000 * card.sms)
        return Ranking(configs, {}, p.operands, card).every(sizes, False) if configs else ()

    def _is_valid(self, target: Target) -> bool:
        p, pins = self.problem, dict(self.given)
        if _peers_part(pins, p):
            return False
        search = (
            self._block_search(target)
            if BLOCK.is_required(pins, p)
            else _tiled_search(p.operands, target, p)
        )
        return next(search.valid(pins), None) is not None

    def _mended(self, refusal: Refusal, target: Target) -> Refusal:
        """Where no change within the schedule helps: a problem that fits a block, or no flags."""
        p, pins = self.problem, dict(self.given)
        if refusal.fix and not ("schedule" in refusal.fix and BLOCK.is_required(pins, p)):
            return refusal
        small = replace(p, m=32, n=32, k=32)
        plain = problem_fields.changed(p, _extras(p))
        unpinned = dict.fromkeys(pins)
        ways: list[tuple[GemmRequest, Pins]] = [(replace(self, problem=small), _BLOCK_SIZES)]
        ways += [(GemmRequest(p, ()), unpinned), (GemmRequest(small, ()), unpinned | _BLOCK_SIZES)]
        ways += [(GemmRequest(plain, ()), unpinned | dict.fromkeys(_extras(p)))]
        fix = next((fix for request, fix in ways if request._is_valid(target)), None)
        return Refusal(refusal.reason, fix)

    def orders(self, config: GemmConfig, card: Card) -> Iterator[GemmCase]:
        """Yield the config with each tile order that is worth trying, the best first."""
        if config.schedule not in TILED:
            yield GemmCase(self.problem, config)
            return
        pins, seen = dict(self.given), set()
        for order, band in tile_orders(self.problem, config, card, pins.get("raster_order")):
            ordered = config._replace(
                raster_order=order, swizzle_size=pins.get("swizzle_size", band)
            )
            if ordered not in seen:
                seen.add(ordered)
                yield GemmCase(self.problem, ordered)


def _peers_part(pins: Pins, p: GemmProblem) -> NeedsPeer | None:
    """Blackwell's instructions are in none of our kernels."""
    where = (
        "which only the cutlass peer has. It runs on a B200 or B300 unless --peers leaves it out, "
        "and builds anywhere with --arch=B200 --mode=build"
    )
    if p.is_microscaled:
        plain = dict.fromkeys(("scales", *"AB" * (p.a.dtype.bits == 4)))
        return NeedsPeer(f"microscaled inputs need Blackwell's instructions, {where}", plain)
    if (schedule := pins.get("schedule")) in TCGEN05_SCHEDULES:
        reason = f"--schedule={schedule} is that of an SM100 kernel, {where}"
        return NeedsPeer(reason, {"schedule": None})
    return None


def _require_family(pins: Pins, p: GemmProblem) -> None:
    """Narrow weights have a family of their own."""
    schedule = pins.get("schedule", BLOCK.name if BLOCK.is_required(pins, p) else None)
    if schedule and not FAMILIES[schedule].serves(p.operands):
        reason = f"--schedule={schedule} is for a B of 4 or 8 bits with a 16-bit A"
        if p.has_narrow_weights:
            reason = f"--B={p.b.dtype} with a 16-bit A needs the narrow schedule, not {schedule}"
        unset = ("schedule", "cta_batch", "a_transform", "b_transform")
        raise Refusal(reason, dict.fromkeys(unset))


def _extras(p: GemmProblem) -> dict[str, Any]:
    """Return the given flags that add to a plain GEMM, each with its value for a plain one."""
    given = problem_fields.departures(p, Role.ARITHMETIC)
    own = ("scales", GROUP_SIZE_FLAG.name, ZERO_POINTS) if p.has_narrow_weights else ()
    added = (x for x in PROBLEM_FLAGS if x.name in given and not x.always)
    return {x.name: x.default for x in added if x.name not in own}


def _kind(case: GemmCase) -> tuple[object, bool]:
    c, kernel = case.config, case.kernel
    shape = sorted((c.cta_m, c.cta_n)) if c.schedule in TILED else kernel.warps
    return (c.schedule, *shape, kernel.split), kernel.cluster_size > 1


def _judge(
    operands: Operands, target: Target, problem: GemmProblem | None
) -> Callable[[GemmConfig], Objection | None]:
    def judge(config: GemmConfig) -> Objection | None:
        family = FAMILIES[config.schedule]
        objection = family.objection(config, operands, target)
        return objection or (
            next(family.size_objections(config, problem), None) if problem else None
        )

    return judge


def _tiled_search(
    operands: Operands, target: Target, problem: GemmProblem | None
) -> Search[GemmConfig]:
    def complete(pins: Pins) -> Iterator[GemmConfig]:
        serving = (family for family in TILED.values() if family.serves(operands))
        offered = [family.name for family in serving if family.is_offered(pins, target)]
        for name in options(pins, "schedule", offered):
            yield from TILED[name].candidates(pins, operands, target)

    return Search(complete, _judge(operands, target, problem))


@lru_cache(maxsize=256)
def ranking_of(given: Given, operands: Operands, card: Card) -> Ranking | Refusal:
    search, pins = _tiled_search(operands, card.target, None), dict(given)
    if refusal := search.refusal(pins):
        return refusal
    from .ranking import Ranking  # numpy loads only once there is something to rank

    return Ranking(list(dict.fromkeys(search.valid(pins))), pins, operands, card)
