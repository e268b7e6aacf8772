"""A transpose problem with the kernel flags that were given, and the cases that it leads to."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice, product
from typing import Any, NamedTuple

from ..hardware.targets import Card, Target
from ..search import Objection, Pins, Search, Stage
from . import cost, rules
from .case import MatrixCase, TransposeCase, TransposeConfig
from .cast import choice as cast
from .cast.case import CastCase
from .kernel import CAST, ELEMENTWISE, GENERAL, Threads
from .permute import choice as permute
from .permute.case import DirectCase, StagedCase
from .problem import TransposeProblem, make_problem

_SIDES = (4, 8, 16, 32, 64, 128, 256, 512)
_THREADS = (Threads(256), Threads(128), Threads(512))
# The element-wise rungs share one config, so that the ladder changes one thing at a time.
_LADDER: Pins = {"cta_m": 32, "cta_n": 64, "threads": Threads(256, 32)}


class _Family(NamedTuple):
    """All that choosing needs of some variants."""

    case: Callable[[TransposeProblem, TransposeConfig], TransposeCase]
    tiles: Callable[[TransposeProblem, str, Pins], Iterable[tuple[int, int, Threads]]]
    objections: Callable[[Any, Target], Iterator[Objection]]
    relative_time: Callable[[Any, Card], float]


def _matrix_tiles(
    problem: TransposeProblem, variant: str, pins: Pins
) -> Iterable[tuple[int, int, Threads]]:
    usual = variant in ELEMENTWISE and "variant" in pins
    threads: Sequence[Threads] = (_LADDER["threads"], *_THREADS[1:]) if usual else _THREADS
    rows, columns = ((pins[x],) if x in pins else _SIDES for x in ("cta_m", "cta_n"))
    return product(rows, columns, threads)


_MATRIX = _Family(MatrixCase, _matrix_tiles, rules.objections, cost.relative_time)
_FAMILIES = {
    "direct": _Family(
        DirectCase, permute.direct_tiles, permute.direct_objections, permute.direct_time
    ),
    "staged": _Family(
        StagedCase, permute.staged_tiles, permute.staged_objections, permute.staged_time
    ),
    CAST: _Family(CastCase, cast.tiles, cast.objections, cast.relative_time),
}


def _family(variant: str) -> _Family:
    return _FAMILIES.get(variant, _MATRIX)


@dataclass(frozen=True)
class TransposeRequest:
    problem: TransposeProblem
    given: tuple[tuple[str, Any], ...] = ()

    @classmethod
    def from_flags(cls, flags: Mapping[str, Any]) -> TransposeRequest:
        return cls.of(make_problem(flags), flags)

    @classmethod
    def of(cls, problem: TransposeProblem, flags: Mapping[str, Any]) -> TransposeRequest:
        """Take only the kernel's flags."""
        return cls(problem, tuple((x, flags[x]) for x in TransposeConfig._fields if x in flags))

    def ranked(self, card: Card) -> Iterator[Any]:
        pins = dict(self.given)
        search = Search(self._complete, partial(self._objection, card.target))
        if refusal := search.refusal(pins):
            raise refusal
        cases = sorted(
            map(self._case, search.valid(pins)),
            key=lambda case: _family(case.config.variant).relative_time(case, card),
        )
        if pins.get("variant") in ELEMENTWISE:
            usual = min(cases, key=lambda x: _departures(x.config))
            cases.sort(key=lambda x: x != usual)
        return iter(cases)

    def candidates(self, card: Card, budget: int) -> list[TransposeCase]:
        return list(islice(self.ranked(card), budget))

    def _case(self, config: TransposeConfig) -> TransposeCase:
        return _family(config.variant).case(self.problem, config)

    def _objection(self, target: Target, config: TransposeConfig) -> Objection | None:
        """Return the first rule that the config breaks, if it breaks any."""
        if (config.variant == CAST) != bool(self.problem.out_dtype):
            lack = "needs --out_dtype" if config.variant == CAST else "does not cast"
            return Objection(Stage.FAMILY, f"--variant={config.variant} {lack}", ("variant",))
        return next(_family(config.variant).objections(self._case(config), target), None)

    def _open_variants(self, pins: Pins) -> Sequence[str]:
        if self.problem.out_dtype:
            return [CAST]
        if not self.problem.matrices:
            return GENERAL
        if "threads" in pins and pins["threads"].across:
            return ["padded"]
        is_tile_of_matrix = not self.problem.shape and pins.keys() & {"cta_m", "cta_n"}
        return [*cost.VARIANT_TIMES, *(() if is_tile_of_matrix else GENERAL)]

    def _complete(self, pins: Pins) -> Iterator[TransposeConfig]:
        """Yield every config that keeps the given flags."""
        for variant in [pins["variant"]] if "variant" in pins else self._open_variants(pins):
            tiles = _family(variant).tiles(self.problem, variant, pins)
            if given := pins.get("threads"):
                threads = given if variant in ELEMENTWISE else Threads(given.total)
                tiles = dict.fromkeys((cta_m, cta_n, threads) for cta_m, cta_n, _ in tiles)
            yield from (TransposeConfig(variant, *tile) for tile in tiles)


def _departures(config: TransposeConfig) -> int:
    """Count the flags in which a config differs from the ladder's."""
    return sum(getattr(config, name) != value for name, value in _LADDER.items())
