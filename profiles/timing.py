"""How long to measure, and what the samples add up to. The clock itself is a `Contender`."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple, Protocol


class Block(NamedTuple):
    """One contender's uninterrupted run."""

    samples: list[float]  # milliseconds per launch, one for each graph replay
    sm_mhz: int | None = None
    throttles: tuple[str, ...] = ()

    @property
    def settled(self) -> list[float]:
        """Without the start, when the clock is still the previous contender's."""
        return self.samples[math.ceil(len(self.samples) / 5) if len(self.samples) > 1 else 0 :]

    @property
    def mean(self) -> float:
        return statistics.fmean(self.settled)


class Contender(Protocol):
    def run(self, seconds: float) -> Block: ...


class Method(NamedTuple):
    """Contenders take turns; a round is one block of each."""

    block_seconds: float
    warm_up: tuple[int, int]  # the fewest and the most rounds
    rounds: tuple[int, int]


SCREEN = Method(0.004, (0, 0), (1, 1))  # enough to tell clear losers
HEAT = Method(0.02, (1, 1), (2, 2))  # long enough to meet the power limit
FINAL = Method(0.05, (3, 10), (5, 16))

SETTLED = 0.01  # change between rounds of the warm-up
STEADY = 0.002  # standard error of each ratio between contenders


class Time(NamedTuple):
    milliseconds: float  # the median over the blocks
    spread: float  # the interquartile range of the replays, over their median
    sm_mhz: int | None
    throttles: tuple[str, ...]


def measure(contenders: Sequence[Contender], method: Method) -> list[Time]:
    def one_round() -> list[Block]:
        return [contender.run(method.block_seconds) for contender in contenders]

    warm: list[list[Block]] = []
    while len(warm) < method.warm_up[0] or (
        len(warm) < method.warm_up[1] and not _settled(*warm[-2:])
    ):
        warm.append(one_round())
    rounds: list[list[Block]] = []
    while len(rounds) < method.rounds[0] or (
        len(rounds) < method.rounds[1] and not _steady(rounds)
    ):
        rounds.append(one_round())
    return [_summary(blocks) for blocks in zip(*rounds, strict=True)]


def _settled(before: list[Block], after: list[Block]) -> bool:
    def near(a: float | None, b: float | None) -> bool:
        return not a or not b or abs(a / b - 1) <= SETTLED

    pairs = zip(before, after, strict=True)
    return all(near(a.mean, b.mean) and near(a.sm_mhz, b.sm_mhz) for a, b in pairs)


def _steady(rounds: list[list[Block]]) -> bool:
    """Drift that all contenders share cancels in their ratios to the first. One alone has its time."""
    series = [
        [blocks[i].mean / blocks[0].mean for blocks in rounds] for i in range(1, len(rounds[0]))
    ]
    return all(
        statistics.stdev(values) / statistics.fmean(values) <= STEADY * math.sqrt(len(values))
        for values in series or [[blocks[0].mean for blocks in rounds]]
    )


def _summary(blocks: Sequence[Block]) -> Time:
    samples = [sample for block in blocks for sample in block.settled]
    low, middle, high = statistics.quantiles(samples * (1 + (len(samples) < 2)), method="inclusive")
    clocks = [block.sm_mhz for block in blocks if block.sm_mhz]
    return Time(
        statistics.median(block.mean for block in blocks),
        (high - low) / middle,
        statistics.median_low(clocks) if clocks else None,
        tuple(sorted({name for block in blocks for name in block.throttles})),
    )
