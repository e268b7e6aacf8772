"""`--why` and `--timeline`: further kernels that are run for a sweep's rows, once it is over."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from textwrap import fill
from typing import Any

from ..ops.errors import Refusal
from ..ops.hardware.targets import Card
from ..ops.protocol import Case
from ..profiles.flags.options import Options
from ..profiles.impl.cases import ForeignCase
from ..profiles.measure.result import FAULTS, Outcome, Result
from ..profiles.sweep.sweep import Sweep
from ..reports.explain.facts import Facts
from ..reports.plots.timeline import Timeline, check_timeline
from ..reports.rows import Row
from ..reports.terminal.table import duration
from .explaining import MAX_POINTS
from .points import Space
from .suggest import why

_WIDTH = 100


class FollowUps:
    """With `--tune` or `--best`, only each problem's best row is followed up."""

    def __init__(self, options: Options, space: Space, notice: Callable[[str], None]) -> None:
        self._options, self._space, self._notice = options, space, notice
        self._rows: dict[object, tuple[Case, Result]] = {}
        self.lines: list[str] = []
        self.has_faults = False
        if options.timeline:
            check_timeline(options.timeline)
        flag, most = ("timeline", 1) if options.timeline else ("why", MAX_POINTS)
        if space.size > most:
            raise Refusal(
                f"these flags span {space.size:,} points, and --{flag} takes at most {most}"
            )

    def check(self, sweep: Sweep) -> None:
        """Refuse a kernel that cannot be traced, before anything runs."""
        if self._options.timeline:
            (point,) = self._space
            try:
                case = self._space.first_case(point, sweep.placement.cards[0])
            except Refusal:  # The sweep says why, with the nearest command.
                return
            case.with_timeline()

    def write(self, row: Row) -> None:
        result, case = row.result, row.result.case
        if case and not isinstance(case, ForeignCase) and result.outcome.disposition not in FAULTS:
            is_ranked = self._options.tune or self._options.best
            self._rows.setdefault(result.number if is_ranked else case, (case, result))

    def close(self) -> None:
        pass

    def run(self, sweep: Sweep) -> None:
        for case, result in self._rows.values():
            lines = [f"{case.label}, at {case.problem.size_label}:"]
            lines += self._why(sweep, case, result) if self._options.why else []
            lines += self._timeline(sweep, case, result.outcome) if self._options.timeline else []
            self.lines += [
                "",
                lines[0],
                *(
                    fill(
                        x,
                        _WIDTH,
                        initial_indent="  ",
                        subsequent_indent="    ",
                        break_on_hyphens=False,
                        break_long_words=False,
                    )
                    for x in lines[1:]
                ),
            ]
        if not self._rows:
            self._notice("No kernel of tileprof's ran, so there is none to follow up.")

    def _given(self, case: Case, card: Card) -> Mapping[str, Any]:
        """Return the flags of the point that leads to the case. A tuned one has its row's."""
        for point in self._space:
            with suppress(Refusal):
                if self._space.first_case(point, card) == case:
                    return point.flags
        return {**case.problem.cells(), **case.flags()}

    def _beside(
        self, sweep: Sweep, case: Case, other: Case, outcome: Outcome
    ) -> tuple[Outcome, Outcome]:
        own, others = sweep.again([case, other], outcome.device)
        self.has_faults |= others.disposition in FAULTS
        return own, others

    def _why(self, sweep: Sweep, case: Case, result: Result) -> Iterator[str]:
        outcome = result.outcome
        card = outcome.device.card if outcome.device else sweep.placement.cards[0]
        facts = Facts(case, sweep.builder.artifact(case.kernel).record, card)
        resolve = partial(self._space.case_for, card)
        found = why(facts, self._given(case, card), resolve, sweep.builder)
        if outcome.time:
            ratio = (
                f", {outcome.speedup:.3f} of {outcome.baseline}'s speed" if outcome.speedup else ""
            )
            yield f"Measured: {duration(outcome.time.milliseconds)}{ratio}."
        yield from found.sentences()
        if found.suggestion and outcome.time:
            own, other = self._beside(sweep, case, found.suggestion.case, outcome)
            if own.time and other.time:
                gain = own.time.milliseconds / other.time.milliseconds
                time = duration(other.time.milliseconds)
                yield f"Measured with that change: {time}, {gain:.2f} times as fast."
            else:
                yield f"The kernel with that change has no time: {other.reason or own.reason}."

    def _timeline(self, sweep: Sweep, case: Case, outcome: Outcome) -> Iterator[str]:
        assert self._options.timeline
        plain, traced = self._beside(sweep, case, case.with_timeline(), outcome)
        if not (plain.time and traced.time and traced.tracks):
            yield f"No timeline is written: {traced.reason or plain.reason}."
            return
        timeline, (with_it, without) = (
            Timeline(traced.tracks),
            (x.milliseconds for x in (traced.time, plain.time)),
        )
        yield from timeline.lines()
        times = f"{duration(with_it)} against {duration(without)}"
        yield f"Tracing costs {with_it / without - 1:+.1%}: {times}."
        yield from timeline.write(
            self._options.timeline, f"{case.label}, at {case.problem.size_label}"
        )
