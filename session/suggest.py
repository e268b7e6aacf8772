"""Builds a kernel's alternatives, to find the one change of flags that should help most."""

from collections.abc import Callable, Sequence

from ..ops.catalog import OPERATIONS
from ..ops.errors import MachineError, Refusal
from ..ops.explain.analysis import Built, Cause
from ..ops.flags.kernel_names import Flags
from ..ops.protocol import Case
from ..profiles.build.builder import Builder
from ..reports.explain.facts import Facts
from ..reports.explain.why import Suggestion, Why

_LEAST_SHARE = 0.03  # Of the time, for a cause to be named.
_LEAST_GAIN = 1.04  # The model errs by a few percent, and a suggestion must not be slower.
_NEARLY_AS_GOOD = (
    0.7  # Of the best change's gain, a smaller change needs this much to be preferred.
)
_CLEAR_GAIN = 1.15
_AS_GOOD = 0.98
_MOST_BUILDS = 4
_CEILING = "instruction"

Resolve = Callable[[Flags], Case]  # From a point's flags. It may raise Refusal.


def why(facts: Facts, given: Flags, resolve: Resolve, builder: Builder) -> Why:
    """`given` are the flags that led to the case."""
    causes = [cause for cause in facts.diagnosis.causes if cause.share >= _LEAST_SHARE]
    gains = _gains(facts, causes[:2], builder)
    # A given instruction is usually meant, so a mendable cause of like size goes before it.
    is_close = (
        len(causes) > 1 and causes[0].topic == _CEILING and 2 * causes[1].share > causes[0].share
    )
    if is_close and max(gains[causes[1].topic].values(), default=0) > _CLEAR_GAIN:
        causes[:2] = causes[1::-1]
    for cause in causes[:2]:
        enough = max(gains[cause.topic].values(), default=1) ** _NEARLY_AS_GOOD
        for case, gain in sorted(gains[cause.topic].items(), key=lambda x: x[1] < enough):
            if suggestion := _suggestion(facts, case, gain, given, resolve, builder):
                return Why(facts, causes, suggestion)
    return Why(facts, causes, None)


def _unbuilt_gain(facts: Facts, case: Case) -> float:
    analysis = OPERATIONS[case.problem.operation].analysis(case, facts.card)
    return facts.diagnosis.microseconds / analysis.diagnose(Built()).microseconds


def _gain(facts: Facts, case: Case, builder: Builder) -> float:
    """The case is built, to see its spills and conflicts. One that cannot be gains nothing."""
    try:
        other = Facts(case, builder.artifact(case.kernel).record, facts.card)
    except MachineError:
        return 0
    return facts.diagnosis.microseconds / other.diagnosis.microseconds


def _gains(facts: Facts, causes: Sequence[Cause], builder: Builder) -> dict[str, dict[Case, float]]:
    """Return each cause's worthwhile alternatives."""
    hopeful = [
        (cause.topic, case)
        for cause in causes
        for case in dict.fromkeys(facts.analysis.alternatives(cause.topic))
        if case != facts.case and _unbuilt_gain(facts, case) >= _LEAST_GAIN
    ][:_MOST_BUILDS]
    for _, case in hopeful:
        builder.submit(case.kernel)
    gains: dict[str, dict[Case, float]] = {cause.topic: {} for cause in causes}
    for topic, case in hopeful:
        if (gain := _gain(facts, case, builder)) >= _LEAST_GAIN:
            gains[topic][case] = gain
    return gains


def _suggestion(
    facts: Facts, case: Case, gain: float, given: Flags, resolve: Resolve, builder: Builder
) -> Suggestion | None:
    """Find few changes of the given flags that lead to the case, or to one that is as good.

    A flag that keeps its value is never named, so they may lead to a lesser case, or to none.
    """
    before, wanted = facts.case.flags(), case.flags()
    dropped = dict.fromkeys(sorted(before.keys() & given.keys() - wanted.keys()))
    every = {**dropped, **{name: x for name, x in wanted.items() if before.get(name) != x}}

    def led_to(changes: Flags) -> Case | None:
        try:
            return resolve({name: x for name, x in {**given, **changes}.items() if x is not None})
        except Refusal:
            return None

    def fewest(is_enough: Callable[[Case], bool]) -> Suggestion | None:
        changes = every
        for name in reversed(every):  # Those of the tile go last.
            fewer = {x: value for x, value in changes.items() if x != name}
            if (other := led_to(fewer)) and is_enough(other):
                changes = fewer
        if (found := led_to(changes)) and (gained := _gain(facts, found, builder)) >= _LEAST_GAIN:
            return Suggestion(found, changes, gained)
        return None

    least = _AS_GOOD * _unbuilt_gain(facts, case)
    short = fewest(lambda other: other != facts.case and _unbuilt_gain(facts, other) >= least)
    if short and short.gain >= _AS_GOOD * gain:
        return short
    aim = led_to(every)
    return fewest(lambda other: other == aim) or short
