"""Which of a problem's cases are timed together, and for how long."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain, cycle, groupby

from ..impl.cases import AnyCase, author
from ..measure import timing
from ..measure.result import Outcome

Measure = Callable[[Sequence[AnyCase], timing.Method], list[Outcome]]

SHORTLISTED, SHORTLIST_MARGIN = 7, 1.12
FAVOURITE_MARGIN = 1.25  # a burst may meet a clock that is still throttled
FINALISTS, FINAL_MARGIN = 2, 1.02
RACERS = 8  # that take turns with the baseline at a time


def race(
    cases: Sequence[AnyCase], ready: Iterable[AnyCase], measure: Measure
) -> dict[AnyCase, Outcome]:
    """Give every case a final time. Each first runs alone, so that a fault is known by its name."""
    if len(cases) == 1:
        return {case: measure([case], timing.FINAL)[0] for case in ready}
    outcomes = {case: measure([case], timing.SCREEN)[0] for case in ready}
    sound = [case for case, outcome in outcomes.items() if outcome.time]
    for start in range(0, len(sound), RACERS):
        field = sound[start : start + RACERS]
        outcomes.update(zip(field, measure(field, timing.FINAL), strict=True))
    return outcomes


def tune_each(
    cases: Sequence[AnyCase], ready: Iterable[AnyCase], measure: Measure
) -> dict[AnyCase, Outcome]:
    """Tune tileprof's kernels, and each function's keywords. `ready` has them in that order."""
    outcomes: dict[AnyCase, Outcome] = {}
    for _, group in groupby(ready, author):
        outcomes |= tune(cases, group, measure)
    return outcomes


def tune(
    cases: Sequence[AnyCase], ready: Iterable[AnyCase], measure: Measure
) -> dict[AnyCase, Outcome]:
    """Find the fastest in three passes of growing length.

    `cases` are in the model's order, and `ready` yields them as they are built.

    A burst cannot show what a kernel does at the power limit, so the model's favourites join the
    fastest on the shortlist, and its first choice joins the finalists unless it is far behind.
    Only the last pass is final: it is a fresh measurement, and the noise that favoured a finalist
    does not flatter its figure.
    """
    outcomes = {case: measure([case], timing.SCREEN)[0] for case in ready}

    def leaders(among: Iterable[AnyCase], margin: float) -> list[AnyCase]:
        times = {case: time.milliseconds for case in among if (time := outcomes[case].time)}
        ranked = sorted(times, key=times.__getitem__)
        return [case for case in ranked if times[case] <= margin * times[ranked[0]]]

    fastest = leaders(outcomes, SHORTLIST_MARGIN)
    favourites = sorted(leaders(outcomes, FAVOURITE_MARGIN), key=cases.index)
    field = list(dict.fromkeys(chain(*zip(favourites, cycle(fastest), strict=False))))[:SHORTLISTED]
    if len(field) > FINALISTS:
        outcomes.update(zip(field, measure(field, timing.SHORTLIST), strict=True))
        close = [case for case in leaders(field, SHORTLIST_MARGIN) if case == cases[0]]
        field = list(dict.fromkeys([*leaders(field, FINAL_MARGIN)[:FINALISTS], *close]))
    while field := field or leaders(outcomes, 1)[:1]:
        outcomes.update(zip(field, measure(field, timing.FINAL), strict=True))
        if any(outcomes[case].final for case in field):
            break
        field = []  # every finalist broke down, so the next best gets its turn
    return outcomes


def rank(outcome: Outcome) -> tuple[bool, bool, float]:
    """A sort key: final rows by time, then screened ones, then those without a time."""
    return outcome.time is None, not outcome.final, outcome.time.milliseconds if outcome.time else 0
