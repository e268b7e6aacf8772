"""A transpose problem with the kernel flags that were given, and the cases that it leads to."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice, product
from typing import Any

from ..dtypes import F32
from ..search import Pins, Search
from ..targets import Card
from .case import TransposeCase, TransposeConfig
from .problem import TransposeProblem

_OPEN_VALUES = {
    "cta_m": (4, 8, 16, 32, 64, 128, 256, 512),
    "cta_n": (4, 8, 16, 32, 64, 128, 256, 512),
    "threads": (256, 128, 512),
}
_TILE_BYTES = 16384
_ACCESSES = 6


@dataclass(frozen=True)
class TransposeRequest:
    problem: TransposeProblem
    given: tuple[tuple[str, Any], ...]

    @classmethod
    def from_flags(cls, flags: Mapping[str, Any]) -> TransposeRequest:
        problem = TransposeProblem(
            flags.get("m", 1024),
            flags.get("n", 1024),
            flags.get("dtype", F32),
            flags.get("batch_count", 1),
        )
        return cls(problem, tuple((name, flags[name]) for name in _OPEN_VALUES if name in flags))

    def ranked(self, card: Card) -> Iterator[TransposeCase]:
        def case(config: TransposeConfig) -> TransposeCase:
            return TransposeCase(self.problem, config)

        search = Search(_complete, lambda config: case(config).objection(card.target))
        if refusal := search.refusal(dict(self.given)):
            raise refusal
        return iter(sorted(map(case, search.valid(dict(self.given))), key=_cost))

    def candidates(self, card: Card, budget: int) -> list[TransposeCase]:
        return list(islice(self.ranked(card), budget))


def _complete(pins: Pins) -> Iterator[TransposeConfig]:
    options = ((pins[name],) if name in pins else values for name, values in _OPEN_VALUES.items())
    return (TransposeConfig(*values) for values in product(*options))


def _cost(case: TransposeCase) -> float:
    """Relative time: threads that fall outside the matrix, short runs in memory, and tile size."""
    p, c, kernel = case.problem, case.config, case.kernel
    covered = case.blocks * c.cta_m * c.cta_n / (p.m * p.n * p.batch)
    read_run = (c.cta_n if c.cta_n < p.n else p.n * c.cta_m) * kernel.size
    write_run = (c.cta_m if c.cta_m < p.m else p.m * c.cta_n) * kernel.size
    accesses = kernel.shared_bytes / c.threads / max(kernel.load_bytes, kernel.store_bytes)
    return (
        covered**0.5
        + 16 / min(read_run, 512)
        + 20 / min(write_run, 512)
        + 0.04 * math.log2(kernel.shared_bytes / _TILE_BYTES) ** 2
        + 0.005 * math.log2(accesses / _ACCESSES) ** 2
    )
