"""A program's calls as a list of problems, in which equal calls are one row with a count."""

import csv
import io
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import Any

from ...ops.calls import Listed, Unlisted
from ...ops.errors import Refusal
from ...ops.operation import Operation
from ...ops.protocol import Problem
from ..labels import COUNT, PROGRAM_TIME, printable
from ..terminal.progress import counted

KIND = "OperationKind"  # With a count, this column tells such a list from one that was typed.
_MAX_NAMED = 12


class Calls(list[dict[str, str]]):
    """A row of labels and flags for each problem that a program called. Give it as `problems=`.

    `skipped` counts the calls that tileprof cannot run, by their name and the reason.
    """

    skipped: Mapping[str, int] = MappingProxyType({})

    def as_csv(self) -> bytes:
        if not self:
            raise Refusal("the list of calls is empty: its block has not ended, or had no GEMM")
        text = io.StringIO()
        writer = csv.DictWriter(text, [*self[0]], lineterminator="\n")
        writer.writeheader()
        writer.writerows(self)
        return text.getvalue().encode()

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Write the list for `--problems`."""
        Path(path).write_bytes(self.as_csv())


@dataclass
class _Equals:
    flags: Mapping[str, str]
    calls: int = 0
    timed: int = 0
    microseconds: float = 0


class CallList:
    def __init__(self, operation: Operation) -> None:
        self._operation = operation
        self._problems: dict[Problem, _Equals] = {}
        self._remarks = Counter[str]()
        self._skipped_time: dict[str, float] = defaultdict(float)
        self.skipped = Counter[str]()  # The calls that have no problem, by their name and reason.

    def add(
        self,
        read: Callable[[Any], Listed],
        call: Any,
        count: int,
        microseconds: float | None = None,
    ) -> Problem | None:
        """`microseconds` is the time of all `count` calls in the program."""
        try:
            flags, remarks = read(call)
            problem = self._problem(flags) if flags else None
        except Unlisted as error:
            self.skip(str(error), count, microseconds)
            return None
        if problem:
            equals = self._problems.setdefault(problem, _Equals(flags))
            equals.calls += count
            equals.timed += count if microseconds else 0
            equals.microseconds += microseconds or 0
            self._remarks.update(dict.fromkeys(remarks, count))
        return problem

    def _problem(self, flags: Mapping[str, str]) -> Problem:
        try:
            return self._operation.make_request(self._operation.read_point(flags)).problem
        except Refusal as refusal:
            sizes = "x".join(flags[name] for name in (*"mnk", "shape") if name in flags)
            raise Unlisted(sizes, refusal.reason) from None

    def skip(self, what: str, count: int, microseconds: float | None = None) -> None:
        self.skipped[what] += count
        self._skipped_time[what] += microseconds or 0

    @property
    def problems(self) -> list[Problem]:
        """In the order of the rows."""
        return [*self._problems]

    def rows(self) -> Calls:
        """In the order of their first calls. A flag that no call needs has no column."""
        found = self._problems.values()
        used = {name for equals in found for name in equals.flags}
        names = [flag.name for flag in self._operation.problem_flags if flag.name in used]
        is_timed, rows = any(equals.timed for equals in found), Calls()
        for equals in found:
            time = f"{equals.microseconds / equals.timed:.3f}" if equals.timed else ""
            labels = {COUNT: str(equals.calls), **({PROGRAM_TIME: time} if is_timed else {})}
            flags = {name: equals.flags.get(name, "") for name in names}
            rows.append({**labels, KIND: self._operation.name, **flags})
        return rows

    def notices(self) -> Iterator[str]:
        calls = sum(equals.calls for equals in self._problems.values())
        if calls:
            yield f"Found {counted(calls, 'call')} of {counted(len(self._problems), 'problem')}."
        for remark, count in self._remarks.items():
            yield f"For {count:,} of the calls, {remark}."
        yield from self.skipped_lines()

    def skipped_lines(self) -> Iterator[str]:
        """The dearest come first."""
        if not self.skipped:
            return
        from ..terminal.table import duration

        times = self._skipped_time

        def took(time: float) -> str:
            return f" ({duration(time / 1000)} in the program)" if time else ""

        yield f"Left out: {counted(self.skipped.total(), 'call')}{took(sum(times.values()))}."
        ranked = sorted(self.skipped, key=lambda what: (-times[what], -self.skipped[what]))
        for what in ranked[:_MAX_NAMED]:
            yield f"  {self.skipped[what]:,} of {printable(what)}{took(times[what])}"
        if rest := ranked[_MAX_NAMED:]:
            yield f"  {sum(self.skipped[x] for x in rest):,} of {counted(len(rest), 'other kind')}"
