"""Finds the fastest of a problem's candidates, in three passes of growing length."""

from collections.abc import Callable, Iterable, Sequence

from ..ops.protocol import Case
from . import timing
from .result import Outcome

Measure = Callable[[Sequence[Case], timing.Method], list[Outcome]]

# Each later pass takes at most this many cases, within this factor of the best so far.
PASSES = ((timing.HEAT, 8, 1.15), (timing.FINAL, 3, 1.03))


def tune(ready: Iterable[Case], measure: Measure) -> dict[Case, Outcome]:
    """`ready` yields cases as they are built. Only the last pass is final: it is a fresh measurement,
    so the noise that favoured a finalist does not flatter its figure.
    """
    outcomes = {case: measure([case], timing.SCREEN)[0] for case in ready}
    field = list(outcomes)
    for method, most, margin in PASSES:
        field = _leaders(field, outcomes, most, margin) or _leaders(
            outcomes, outcomes, most, margin
        )
        if len(field) > 1 or (field and method == timing.FINAL):
            outcomes.update(zip(field, measure(field, method), strict=True))
    while not any(outcome.final for outcome in outcomes.values()):  # every finalist broke down
        field = _leaders(outcomes, outcomes, 1, 1)
        if not field:
            break
        outcomes[field[0]] = measure(field, timing.FINAL)[0]
    return outcomes


def _leaders(
    cases: Iterable[Case], outcomes: dict[Case, Outcome], most: int, margin: float
) -> list[Case]:
    times = {case: time.milliseconds for case in cases if (time := outcomes[case].time)}
    best = sorted(times, key=times.__getitem__)[:most]
    return [case for case in best if times[case] <= margin * times[best[0]]]


def rank(outcome: Outcome) -> tuple[bool, bool, float]:
    """A sort key: final rows by time, then screened ones, then those without a time."""
    return outcome.time is None, not outcome.final, outcome.time.milliseconds if outcome.time else 0
