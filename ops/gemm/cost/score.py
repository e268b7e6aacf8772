"""The one function that predicts kernels' times: for ranking, for fitting and for `explain`.

A kernel takes as long as the slowest of its SMs' own work, the traffic through L2 and the traffic
through memory, plus what it spends before and after. If it would draw more than the card's power,
the clock falls. `correction` then adjusts the times of a family that gives it features.

Each part of a time is named by the topic of its cause, so that `explain` can leave causes out.
"""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from ...arith import blend
from .constants import CardConstants, Fitted, fitted
from .correction import correction
from .tiling import CYCLES_PER_MICROSECOND, Tiling

FLOOR = ""  # The topic of a part that no kernel could avoid.
Parts = Mapping[str, Any]  # By their topics. They add up.
Topics = Collection[str] | None  # None stands for all.


def total(parts: Parts, topics: Topics = None) -> Any:
    return sum(x for topic, x in parts.items() if _counts(topic, topics))


def _counts(topic: str, topics: Topics) -> bool:
    return topics is None or topic == FLOOR or topic in topics


class Step(NamedTuple):
    """The cycles of a k-tile: the slowest of some limits, and what none of them hides."""

    limits: Mapping[str, Parts]
    power: Any  # Of their blend.
    exposed: Parts

    def cycles(self, topics: Topics = None) -> Any:
        limits = (total(parts, topics) for parts in self.limits.values())
        return blend(self.power, *limits) + total(self.exposed, topics)


class Terms(NamedTuple):
    """Where some kernels' cycles go, at the card's full clock."""

    step: Step
    between: Parts  # What the busiest SM spends beside its steps.
    l2: Any
    extra_bytes: Any  # Through memory, beyond each operand once.
    power: Any  # Of the blend of the SMs, L2 and memory.
    serial: Parts  # What comes before or after all that.
    energy: Any = 0  # Of an SM, without memory's.
    features: Callable[[], Mapping[str, Any]] | None = None  # Each is of the order of one.


def terms_of(tiling: Tiling, numbers: Fitted | None = None) -> Terms:
    return tiling.t.terms(tiling, (numbers or fitted()).of(tiling.t.constants))


class Score:
    """A fit gives other `numbers`, and says which times were bursts, at the full clock.

    `explain` gives `terms` with what a build showed, and the `topics` that count.
    """

    def __init__(
        self,
        tiling: Tiling,
        terms: Terms | None = None,
        topics: Topics = None,
        numbers: Fitted | None = None,
        is_burst: Any = False,
    ) -> None:
        numbers = numbers or fitted()
        self._networks = numbers.networks.get(tiling.t.constants.__name__)
        self._terms = terms = terms or terms_of(tiling, numbers)
        c, self._step = numbers.of(CardConstants), terms.step.cycles(topics)
        self.own = tiling.steps * self._step + total(terms.between, topics)
        if not _counts("waves", topics):
            self.own = self.own * tiling.mean_steps / tiling.steps
        if not _counts("padding", topics):
            self.own = self.own * tiling.useful
        moved = tiling.least_bytes + terms.extra_bytes * _counts("memory", topics)
        self.l2, self.memory = terms.l2 * _counts("l2", topics), moved * tiling.cycles_per_byte
        self._cycles = blend(terms.power, self.own, self.l2, self.memory * c.memory)
        self._cycles = self._cycles + total(terms.serial, topics)

        energy = terms.energy + c.memory_energy * moved / tiling.sms
        power = blend(c.knee, 1, c.idle_energy + energy / self._cycles)
        waiting = np.minimum(1, c.waiting * (self.memory / self._cycles) ** 2)
        self.throttling = np.where(is_burst, 1, power ** (c.power_law * (1 - waiting)))
        self.uncorrected = self._cycles * self.throttling / CYCLES_PER_MICROSECOND

    def microseconds(self, among: Any = slice(None)) -> Any:
        if not self._networks:
            return self.uncorrected[among]
        (names, layers), features = self._networks, self.features(among)
        columns = np.stack([features[name] for name in names], axis=1)
        return self.uncorrected[among] * np.exp(correction(columns, layers))

    def features(self, among: Any = slice(None)) -> dict[str, Any]:
        """Return what the correction reads: the share of each part, and the family's own."""
        terms = self._terms
        if not terms.features:
            return {}
        parts = {"own": self.own, "l2": self.l2, "memory": self.memory}
        parts |= {f"between {topic}": x for topic, x in terms.between.items()}
        parts |= {f"serial {topic}": x for topic, x in terms.serial.items() if topic != FLOOR}
        found = {name: 2 * x / self._cycles for name, x in parts.items()}
        found |= {f"step {name}": total(x) / self._step for name, x in terms.step.limits.items()}
        found["time"] = np.log(self._cycles / 40_000) / 2
        found["throttling"] = 8 * np.log(self.throttling)
        found |= terms.features()
        table = np.empty((len(found), len(self._cycles[among])), "f4")
        for row, x in zip(table, found.values(), strict=True):
            row[:] = x[among] if np.ndim(x) else x
        return dict(zip(found, table.clip(-2, 2), strict=True))
