"""How long to measure, and what the samples add up to. The clock itself is a `Timer`."""

import math
import random
import statistics
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from ..settings import Pace


class TimedBlock(NamedTuple):
    """One contender's uninterrupted run."""

    samples: list[float]  # milliseconds per launch, one for each graph replay
    sm_mhz: int | None = None
    throttles: tuple[str, ...] = ()

    @property
    def settled(self) -> list[float]:
        """Without the start, when the clock is still the previous contender's."""
        return self.samples[min(math.ceil(UNSETTLED * len(self.samples)), len(self.samples) - 1) :]

    @property
    def mean(self) -> float:
        return statistics.fmean(self.settled)


class Timer(Protocol):
    """Times one contender."""

    @property
    def milliseconds(self) -> float:
        """Roughly, for one launch."""

    def run(self, seconds: float) -> TimedBlock: ...

    def burst(self, pause: float, warm_up: int, count: int) -> TimedBlock:
        """After a pause in seconds and some launches, one sample of `count` more."""

    def replay(self) -> object:
        """Launch as in a timed block, ending on the last copy, and return that launch's result."""


class Method(NamedTuple):
    """Contenders take turns; a round is one block of each."""

    block_seconds: float
    throttled_block_seconds: float
    warm_up: tuple[int, int]  # the fewest and the most rounds
    rounds: int  # of a lap; it ends only after whole laps
    seconds: float  # which further laps must fit
    takes_fastest: bool = False  # of the blocks, and not their mean
    throttled_warm_up_seconds: float = 0  # at least


# At its power limit an H200 takes 60 to 80 ms to find a new kernel's clock. Until then the hungrier
# of two kernels runs on the other's savings: 50 ms blocks showed a ratio of 1.23 where it is 1.10.
UNSETTLED = 0.4
# The limit holds for the mean of the last second, so any pause echoes once a second: an H100 then
# slows by up to 20% for a third of it. Throttled blocks keep to a grid that cuts the second into
# slots, and in a lap of so many rounds each contender meets each slot once.
SLOTS = 5
SCREEN = Method(0.003, 0.003, (0, 0), 1, 0)  # enough to tell clear losers
SHORTLIST = Method(0.02, 1 / SLOTS, (1, 1), 2, 0, takes_fastest=True)  # one block misses the echo
# The pause before a run has the sharpest echo, at the end of the first second. It is shorter than a
# round, and so in a lap it would put a ratio off by up to 2% (H200).
FINAL = Method(0.05, 1 / SLOTS, (2, 3), SLOTS, 2.8, throttled_warm_up_seconds=1)

_CATCHING_UP = 0.25  # of a block, which it may lose to get back on the grid
SETTLED = 0.01  # change between rounds of the warm-up
STEADY = 0.003  # standard error of each ratio between contenders


class Time(NamedTuple):
    milliseconds: float  # the mean of the blocks, without the slowest and the fastest
    spread: float | None  # the interquartile range of the replays, over their median
    sm_mhz: int | None
    throttles: tuple[str, ...]


def measure(
    contenders: Sequence[Timer], method: Method, clock: Callable[[], float] = time.monotonic
) -> list[Time]:
    seconds = _warm_up(contenders, method, clock)
    count, lap = len(contenders), method.rounds
    most = round(method.seconds / (seconds * count)) - lap
    least, due = seconds * (1 - _CATCHING_UP * (seconds > method.block_seconds)), clock()
    rounds: list[list[TimedBlock]] = []
    while not rounds or (len(rounds) <= most and not _steady(rounds)):
        blocks = {}
        for turn in _turns(count, lap, random.Random(len(rounds))):
            due += seconds
            blocks[turn] = contenders[turn[1]].run(min(seconds, max(least, due - clock())))
        rounds += [[blocks[x, number] for number in range(count)] for x in range(lap)]
    return [_summary(blocks, method) for blocks in zip(*rounds, strict=True)]


def _warm_up(contenders: Sequence[Timer], method: Method, clock: Callable[[], float]) -> float:
    """Return the seconds that a timed block needs."""
    seconds, end = method.block_seconds, clock() + method.throttled_warm_up_seconds
    warm: list[list[TimedBlock]] = []
    while len(warm) < method.warm_up[0] or (
        len(warm) < method.warm_up[1] and not _settled(*warm[-2:])
    ):
        warm.append([contender.run(seconds) for contender in contenders])
        if any(block.throttles or not block.sm_mhz for block in warm[-1]):
            seconds = method.throttled_block_seconds
    for done, contender in enumerate(contenders):
        if seconds > method.block_seconds and (left := end - clock()) > 0:
            contender.run(left / (len(contenders) - done))
    return seconds


def _turns(count: int, lap: int, chance: random.Random) -> list[tuple[int, int]]:
    """Return the round and the contender of each block of a lap.

    A block's clock depends on what ran before it. In a fixed order, of two equal kernels beside a
    baseline, one was 3% slower in every round (H200). So a round of over two contenders is one slot
    of successive seconds, which they take in a random order.
    """
    if count > 2 and lap == SLOTS:
        orders = [chance.sample(range(count), count) for _ in range(lap)]
        return [
            (slot, order[second]) for second in range(count) for slot, order in enumerate(orders)
        ]
    shift = count % SLOTS == 0  # Else each contender would always have the same slot.
    return [(x, (x * shift + i) % count) for x in range(lap) for i in range(count)]


def paced(contenders: Sequence[Timer], pace: Pace) -> list[Time]:
    """The final times, as far as cutlass_profiler's flags leave the method to tileprof."""
    if pace.is_burst:
        counts = [pace.launches(contender.milliseconds) for contender in contenders]
        blocks = [
            x.burst(pace.sleep, pace.warm_up, n) for x, n in zip(contenders, counts, strict=True)
        ]
        return [Time(block.mean, None, block.sm_mhz, block.throttles) for block in blocks]
    if pace.sleep or pace.warm_up:
        for contender in contenders:
            contender.burst(pace.sleep, pace.warm_up, 1)
    return measure(contenders, FINAL)


def _settled(before: list[TimedBlock], after: list[TimedBlock]) -> bool:
    def near(a: float | None, b: float | None) -> bool:
        return not a or not b or abs(a / b - 1) <= SETTLED

    pairs = zip(before, after, strict=True)
    return all(near(a.mean, b.mean) and near(a.sm_mhz, b.sm_mhz) for a, b in pairs)


def _steady(rounds: list[list[TimedBlock]]) -> bool:
    """Shared drift cancels in the ratios to the first contender. One alone has its own time."""
    series = [
        [blocks[i].mean / blocks[0].mean for blocks in rounds] for i in range(1, len(rounds[0]))
    ]
    return all(
        statistics.stdev(values) / statistics.fmean(values) <= STEADY * math.sqrt(len(values))
        for values in series or [[blocks[0].mean for blocks in rounds]]
    )


def _summary(blocks: Sequence[TimedBlock], method: Method) -> Time:
    samples = [sample for block in blocks for sample in block.settled]
    low, middle, high = statistics.quantiles(
        samples if samples[1:] else 2 * samples, method="inclusive"
    )
    clocks = [block.sm_mhz for block in blocks if block.sm_mhz]
    # A throttled clock hops between steps 2% apart. A median would report one step or the other.
    means = sorted(block.mean for block in blocks)
    return Time(
        means[0] if method.takes_fastest else statistics.fmean(means[1:-1] or means),
        (high - low) / middle,
        statistics.median_low(clocks) if clocks else None,
        tuple(sorted({name for block in blocks for name in block.throttles})),
    )
