"""Ranks a list of counted problems by their time, after its sweep, and tries to mend some."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..ops.errors import Refusal
from ..ops.explain.analysis import Built, Diagnosis, Mend
from ..ops.operation import Operation
from ..ops.protocol import Case, Problem
from ..profiles.flags.options import Options
from ..profiles.impl.cases import ForeignCase
from ..profiles.measure.result import FAULTS, Outcome
from ..profiles.sweep.sweep import Sweep
from ..reports.labels import COUNT, PER_TOKEN, PROGRAM_TIME, TOKENS
from ..reports.plots.shares_plot import plot_shares
from ..reports.read.numbers import plain_real, plain_whole
from ..reports.rows import Row, flag_words
from ..reports.shares import MAX_SHOWN, Share, Shares, Times
from .points import Space

MAX_TABLES = 12  # Of more runs through the list, only the totals are shown.
_MAX_ESTIMATES = 2000  # points; each takes some milliseconds
_MAX_MENDED = 4  # problems of a table; each costs a build and a measurement
_LEAST_SHARE, _LEAST_GAIN = 0.02, 1.1  # of what is worth the reader's time
_UNNAMED = (COUNT, PROGRAM_TIME, PER_TOKEN, TOKENS)


class _Found(NamedTuple):
    """A problem's fastest final row, or with nothing timed, the one with the lowest estimate."""

    case: Case
    outcome: Outcome
    milliseconds: float


def is_counted(space: Space, options: Options, notice: Callable[[str], None]) -> bool:
    """Whether the list has a column of counts. A tag is no such column."""
    if COUNT not in space.labels or COUNT in dict(options.tags):
        return False
    for cell in space.label_values(COUNT):
        with suppress(ValueError):
            if (whole := plain_whole(cell)).isdecimal() and len(whole) < 20:
                continue
        notice(f"The count {cell!r} is no plain whole number, so the problems are not ranked.")
        return False
    return True


class TimeShares:
    """It is given every row. Only tileprof's own count."""

    def __init__(
        self, operation: Operation, options: Options, space: Space, notice: Callable[[str], None]
    ) -> None:
        self._operation, self._options, self._space, self._notice = (
            operation,
            options,
            space,
            notice,
        )
        self._found: dict[tuple[Problem, tuple[str, ...]], _Found] = {}
        self._diagnoses: dict[Case, Diagnosis] = {}
        self._tables: list[Shares] | None = None
        self._estimates = self._has_rows = self.has_faults = False

    def start(self, sweep: Sweep, plot: Path | None) -> None:
        self._card, self._plot = sweep.placement.cards[0], plot
        self._estimates = sweep.placement.mode in ("build", "enumerate")
        if self._estimates and self._space.size > _MAX_ESTIMATES:
            self._estimates = False
            self._notice(f"Times are estimated and ranked for at most {_MAX_ESTIMATES:,} points.")

    def _diagnosis(self, case: Case) -> Diagnosis:
        if case not in self._diagnoses:
            self._diagnoses[case] = self._operation.analysis(case, self._card).diagnose(Built())
        return self._diagnoses[case]

    def write(self, row: Row) -> None:
        case, outcome, self._has_rows = row.result.case, row.result.outcome, True
        if not case or isinstance(case, ForeignCase) or outcome.disposition in FAULTS:
            return
        key = (case.problem, tuple(row.result.labels.values()))
        if outcome.final and outcome.time:
            found = _Found(case, outcome, outcome.time.milliseconds)
        elif self._estimates and not (self._options.tune and key in self._found):
            found = _Found(case, outcome, self._diagnosis(case).microseconds / 1000)
        else:
            return
        self._found[key] = min(self._found.get(key, found), found, key=lambda x: x.milliseconds)

    def close(self) -> None:
        """A run that falls short is drawn too."""
        if not (self._plot and self._has_rows):
            return
        if 0 < len(tables := self.tables()) <= MAX_TABLES:
            plot_shares(tables, self._plot)
        else:
            cause = f"A plot has room for {MAX_TABLES} tables" if tables else "No row was timed"
            self._notice(f"{cause}, so {self._plot} is not written.")

    def _share(self, labels: Mapping[str, str], problems: list[Problem]) -> Share:
        """An entry of the list has several problems only if kernel flags choose its types."""
        count, problem = int(plain_whole(labels[COUNT])), next(iter(problems), None)
        rows = filter(None, (self._found.get((x, tuple(labels.values()))) for x in problems))
        times = Times(program=_milliseconds(labels.get(PROGRAM_TIME, "")))
        if found := min(rows, key=lambda x: x.milliseconds, default=None):
            problem, theirs = found.case.problem, found.outcome.baseline_time
            baseline = theirs.milliseconds if theirs else None
            least = self._diagnosis(found.case).least_microseconds / 1000
            floor = min(filter(None, (least, found.milliseconds, baseline, times.program)))
            times = Times(times.program, baseline, found.milliseconds, floor)
        unnamed = (*_UNNAMED, *dict(self._options.tags))
        words = [x for name, x in labels.items() if name not in unnamed]
        name = " ".join(filter(None, [*words, problem.size_label if problem else ""]))
        return Share(name, count, Times(*(x and count * x for x in times)), problem)

    def tables(self) -> list[Shares]:
        """There is one for each set of values of the problem's flags that are swept."""
        if self._tables is None and self._found:
            runs: dict[tuple[str, ...], dict[tuple[object, ...], list[Share]]] = defaultdict(dict)
            for swept, labels, problems in self._space.entries(("m",) * bool(self._options.model)):
                shares = runs[*swept].setdefault((*swept.values(),), [])
                shares.append(self._share(labels, problems))
            self._tables = [x for x in self._whole_runs(runs) if x.whole]
        return self._tables or []

    def _whole_runs(
        self, runs: Mapping[tuple[str, ...], Mapping[tuple[object, ...], list[Share]]]
    ) -> Iterator[Shares]:
        """An entry that has one value of a flag belongs to the runs at all values of that flag."""
        run = "training step" if self._options.training else "forward pass"
        subject = f"GEMMs of one {run}" if self._options.model else "The listed problems"
        for names in (x for x in runs if not any({*x} < {*other} for other in runs)):
            for values in runs[names]:
                flags = dict(zip(names, values, strict=True))
                parts = (x for x in runs if {*x} <= {*names})
                shares = [s for x in parts for s in runs[x].get((*map(flags.get, x),), ())]
                at = flag_words(flags, values).replace("--", "")
                yield Shares(subject, at, shares, self._estimates)

    def lines(self) -> list[str]:
        if len(tables := self.tables()) > MAX_TABLES:
            return [table.total() for table in tables]
        return [line for table in tables for line in table.lines()]

    def run(self, sweep: Sweep) -> None:
        """Find what the user could mend, in the dearest problems."""
        tables = self.tables()
        found = {problem: x for (problem, _), x in self._found.items()}
        for table in tables if len(tables) <= MAX_TABLES else ():
            mendable = [
                (place, found[x.problem], mends)
                for place, x in enumerate(table.ranked[:MAX_SHOWN])
                if x.problem in found and x.times.today >= _LEAST_SHARE * table.whole
                if (mends := [*self._operation.mends(x.problem)])
            ]
            for place, row, mends in mendable[:_MAX_MENDED]:
                if causes := [x for mend in mends if (x := self._cause(sweep, row, mend))]:
                    table.causes[place] = " ".join(causes)

    def _cause(self, sweep: Sweep, row: _Found, mend: Mend) -> str | None:
        """Both problems get the cost model's kernel, since the row's may be tuned or given."""
        flags = row.case.problem.cells()
        mended = {name: x for name, x in {**flags, **mend.changes}.items() if x is not None}
        try:
            cases = [self._space.case_for(self._card, x) for x in (flags, mended)]
        except Refusal:
            return None
        builder = sweep.builder
        if row.outcome.time and all(
            builder.can_compile or builder.is_cached(x.kernel) for x in cases
        ):
            return self._measured(sweep, row, mend, cases)
        gain = self._diagnosis(cases[0]).microseconds / self._diagnosis(cases[1]).microseconds
        harm = mend.harm and f", which {mend.harm}"
        if gain < _LEAST_GAIN:
            return f"{mend.cause}{harm}. It could be {mend.change}." if harm else None
        return f"{mend.cause}{harm}: {mend.change}, ours is an estimated {gain:.1f} times as fast."

    def _measured(self, sweep: Sweep, row: _Found, mend: Mend, cases: list[Case]) -> str | None:
        old, new = (
            row.outcome if x == row.case else sweep.again([x], row.outcome.device)[0] for x in cases
        )
        if fault := next((x for x in (old, new) if x.disposition in FAULTS), None):
            self.has_faults = True
            return f"{mend.cause}. A kernel that was run to weigh that is at fault: {fault.reason}."
        pairs = {new.baseline: (old.baseline_time, new.baseline_time), "ours": (old.time, new.time)}
        gains = [(who, x.milliseconds / y.milliseconds) for who, (x, y) in pairs.items() if x and y]
        if not any(gain >= _LEAST_GAIN for _, gain in gains):
            return None
        (who, gain), *others = gains
        rest = "".join(f", and {name} {x:.1f} times" for name, x in others)
        return f"{mend.cause}: {mend.change}, {who} is {gain:.1f} times as fast{rest}."


def _milliseconds(microseconds: str) -> float | None:
    with suppress(ValueError):
        if 0 < (value := float(plain_real(microseconds, ";"))) < float("inf"):
            return value / 1000
    return None
