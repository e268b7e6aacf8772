"""Kernel names and patterns, read as the flags that they fix."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from ..columns import text
from ..errors import Refusal
from ..hardware.targets import Card
from ..protocol import Case, Problem, Request

Flags = Mapping[str, Any]


@dataclass(eq=False)
class Pattern:
    text: str
    fixed: dict[str, Any] = field(default_factory=dict)  # a flag may only agree with these
    usual: dict[str, Any] = field(default_factory=dict)  # a flag overrides these
    notices: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return self.text

    def applied(self, flags: Flags) -> dict[str, Any]:
        """A part of a flag is named after the flag, as in "A type"."""
        for name, value in self.fixed.items():
            if flags.get(name, value) != value:
                raise Refusal(
                    f"--kernels={self.text} has {name} {text(value)}, and the flags give "
                    f"{text(flags[name])}; leave one of them out",
                    {name.split()[0]: None},
                )
        return {**self.usual, **flags, **self.fixed}

    def values(self, case: Any) -> Flags:
        """A case's flags, in the form of `fixed`."""
        return {**case.problem.cells(), **case.flags(), **case.cells()}

    def matches(self, case: Any) -> bool:
        """By tileprof's own name, where the pieces must occur in order; or by the flags."""
        if re.search(".*".join(map(re.escape, self.text.split("*"))), case.kernel.name):
            return True
        values = self.values(case)
        agreed = (text(values.get(name)) == text(value) for name, value in self.fixed.items())
        return bool(self.fixed) and all(agreed)


@dataclass(frozen=True)
class Ignoring:
    """A request, without the kernels of --ignore-kernels."""

    request: Request
    patterns: Sequence[Pattern]

    @property
    def problem(self) -> Problem:
        return self.request.problem

    def _wanted(self, case: Case) -> bool:
        return not any(pattern.matches(case) for pattern in self.patterns)

    def ranked(self, card: Card) -> Iterator[Case]:
        cases = filter(self._wanted, self.request.ranked(card))
        if (first := next(cases, None)) is None:
            raise Refusal("--ignore-kernels matches every kernel that the other flags allow")
        yield first
        yield from cases

    def candidates(self, card: Card, budget: int) -> list[Case]:
        varied = filter(self._wanted, self.request.candidates(card, 4 * budget))
        return list(islice(varied, budget)) or list(islice(self.ranked(card), budget))
