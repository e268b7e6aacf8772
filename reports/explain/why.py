"""Why a kernel takes the time that it does, and the one change of flags that should help most."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ...ops.columns import text
from ...ops.explain.analysis import Cause
from ...ops.flags.kernel_names import Flags
from ...ops.protocol import Case
from ..rows import command, flag_words
from ..terminal.table import duration
from .facts import Facts

_BOUNDING_SHARE = 0.1


class Suggestion(NamedTuple):
    case: Case
    changes: Flags  # Of the given flags. None drops one.
    gain: float

    @property
    def words(self) -> str:
        dropped = [f"--{name}" for name, value in self.changes.items() if value is None]
        added = flag_words(self.changes, self.changes.values())
        return " ".join([added, *(["without", *dropped] if dropped else [])]).strip()


class Why(NamedTuple):
    facts: Facts
    causes: Sequence[Cause]
    suggestion: Suggestion | None

    @property
    def main_cause(self) -> Cause | None:
        """None for a kernel that is near its floor."""
        if self.causes and (self.causes[0].share >= _BOUNDING_SHARE or self.suggestion):
            return self.causes[0]
        return None

    def sentences(self) -> Iterator[str]:
        found, causes = self.facts.diagnosis, list(self.causes)
        time, least = (duration(x / 1000) for x in (found.microseconds, found.least_microseconds))
        if self.main_cause:
            first = causes.pop(0)
            verb = "is bound by" if first.share >= _BOUNDING_SHARE else "loses most to"
            yield f"It {verb} {first.name}: {first.words}."
            floor = f"{least}, from {found.limit}"
            yield f"That costs an estimated {first.share:.0%} of {time}. The floor is {floor}."
        else:
            yield f"It is bound by {found.limit}."
            yield f"That sets a floor of {least}, and the kernel takes an estimated {time}."
        if causes:
            yield f"Lesser costs: {', '.join(f'{x.name} {x.share:.0%}' for x in causes[:3])}."
        if self.suggestion:
            gain = self.suggestion.gain
            yield f"Try {self.suggestion.words}: an estimated {gain:.2f} times as fast."
        else:
            yield "No one change of its flags is expected to gain much; --tune measures many."

    def as_json(self) -> dict[str, Any]:
        found, suggestion = self.facts.diagnosis, self.suggestion
        return {
            "text": [*self.sentences()],
            "estimated_microseconds": found.microseconds,
            "floor_microseconds": found.least_microseconds,
            "limit": found.limit,
            "causes": [cause._asdict() for cause in self.causes],
            "suggestion": suggestion
            and {
                "flags": {x: None if y is None else text(y) for x, y in suggestion.changes.items()},
                "text": suggestion.words,
                "estimated_gain": suggestion.gain,
                "command": command_of(suggestion.case),
            },
        }


def command_of(case: Case) -> str:
    return command(case.problem.operation, {**case.problem.cells(), **case.flags()})
