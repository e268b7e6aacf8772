"""One sweep, as the command line and the Python API both run it: flag values in, rows out."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING

from ..ops.errors import Refusal
from ..ops.hardware.targets import known_cards
from ..profiles.device import likely_card
from ..profiles.flags.arguments import Arguments
from ..profiles.impl.functions import Functions
from ..profiles.measure.result import Outcome, Result
from ..profiles.peers.lineup import Lineup
from ..profiles.settings import Settings
from ..profiles.sweep.point import NothingValid
from ..reports.labels import COUNT, MODEL_LABELS, PASS
from ..reports.rows import Row, with_nearest_command
from ..reports.terminal.progress import Progress, counted, notice
from ..reports.terminal.summary import Summary
from ..reports.terminal.transcripts import Transcripts
from ..reports.write.writers import Writer
from .points import Space

if TYPE_CHECKING:
    from ..profiles.sweep.placement import Placement
    from .earlier.continued_file import ContinuedFile
    from .earlier.finished import Finished
    from .follow_ups import FollowUps
    from .time_shares import TimeShares


class Session:
    """Making one reads and checks the flags, and raises Refusal. Notices go to stderr."""

    def __init__(self, arguments: Arguments) -> None:
        self.operation, self.options = arguments.operation, arguments.options
        self.space, self.settings = Space(arguments, notice), self.options.settings(notice)
        self._lineup = Lineup(
            self.operation,
            self.options.peers,
            arguments.flags,
            self.space.ignored,
            self.settings,
            notice,
        )
        self._functions = self._read_functions() if self.options.impl else None
        self.header = self.operation.columns.header(self.space.labels)
        self.header += self._functions.columns if self._functions else []
        self._fixed_flags = arguments.flags.keys() - dict(self.space.swept).keys()
        self.summary = Summary()
        self._earlier_faults = 0
        self._shares = self._make_shares() if COUNT in self.space.labels else None
        self._follow_ups = (
            self._make_follow_ups() if self.options.why or self.options.timeline else None
        )

    def _make_follow_ups(self) -> FollowUps:
        from .follow_ups import FollowUps

        return FollowUps(self.options, self.space, notice)

    def _make_shares(self) -> TimeShares | None:
        from .time_shares import TimeShares, is_counted

        options = self.options
        written = (*MODEL_LABELS, PASS) if options.training else MODEL_LABELS
        if options.model and (taken := next((x for x, _ in options.tags if x in written), "")):
            raise Refusal(f"--tags={taken}: --model writes this column; name the tag otherwise")
        is_ranked = is_counted(self.space, options, notice)
        return TimeShares(self.operation, options, self.space, notice) if is_ranked else None

    def closing_lines(self) -> list[str]:
        return [*self.summary.lines(), *self.follow_up_lines]

    @property
    def follow_up_lines(self) -> list[str]:
        own = self._follow_ups.lines if self._follow_ups else []
        return [*own, *(self._shares.lines() if self._shares else [])]

    def _read_functions(self) -> Functions:
        """Only the options can name code to import. A cell of a file never gets here."""
        taken = self.operation.columns.header(self.space.labels)
        impls, keywords = self.options.impl, self.options.impl_arg
        functions = Functions(impls, keywords, taken, self.settings.compile_timeout)
        functions.require_fit(self.space.problems())
        return functions

    @property
    def has_faults(self) -> bool:
        """Whether a kernel was wrong, crashed or hung, here or in the file that was resumed."""
        in_follow_up = any(x and x.has_faults for x in (self._follow_ups, self._shares))
        return self.summary.has_faults or self._earlier_faults > 0 or in_follow_up

    @property
    def missed_requirement(self) -> str | None:
        """What --error_on_no_match or --error_if_nothing_is_profiled found, if anything."""
        for name, count in (
            ("error_on_no_match", self.summary.without_kernel),
            ("error_if_nothing_is_profiled", self.summary.without_time),
        ):
            if getattr(self.options, name) and count:
                return f"--{name}: this holds for {counted(count, 'problem')}."
        return None

    def sweep(self, writers: Sequence[Writer] = (), to_stdout: bool = False) -> None:
        """Give each row to `writers`, and to the files that the options name."""
        try:
            self._refuse_at_once()
            self._sweep(writers, to_stdout)
        except NothingValid as error:
            raise with_nearest_command(self.operation.name, error, self.settings.target) from None

    def _refuse_at_once(self) -> None:
        """The sweep would refuse the same, but only after the driver and much else has loaded."""
        space, target = self.space, self.settings.target
        card = known_cards(target)[0] if target else likely_card()
        if not card or self._lineup.wanted(card.target):  # A peer may have what we refuse.
            return
        if space.size == 1 and (target or not self.settings.scheduler):
            (point,) = space
            try:
                space.first_case(point, card)
            except Refusal as refusal:
                raise NothingValid(point, refusal) from None

    def _sweep(self, own_writers: Sequence[Writer], to_stdout: bool) -> None:
        from ..profiles.sweep.sweep import Sweep
        from .outputs import Outputs

        space, settings, finished = self.space, self.settings, None
        sources = self._functions.source_files if self._functions else ()
        shares = [self._shares] if self._shares else []
        with ExitStack() as stack:
            outputs = Outputs(
                self.operation,
                space,
                self.header,
                self.options,
                sources,
                stack,
                notice,
                bool(shares),
            )
            progress = Progress(space.size)
            running = stack.enter_context(
                Sweep(self.operation.name, settings, progress, self._functions, self._lineup)
            )
            self._require_own_names()
            progress.mode = mode = running.placement.mode
            _tell_what_is_unused(settings, mode)
            if not (settings.tune or settings.best):
                space.keep_to_one_family(running.placement.cards[0])
            follow_ups = [self._follow_ups] if self._follow_ups else []
            for each in follow_ups:
                each.check(running)
            if self._shares:
                self._shares.start(running, outputs.shares_plot)
            if self.options.resume and outputs.continued:
                finished = self._finished(outputs.continued, running.placement)
            of_kernels = [*outputs.emitter(running.builder.artifact), *follow_ups]
            writers = [
                *outputs.files,
                *of_kernels,
                Transcripts(),
                self.summary,
                *shares,
                *own_writers,
                *(outputs.stdout() if to_stdout else []),
            ]
            for writer in writers:
                stack.callback(writer.close)
            stack.callback(progress.close)
            results = running.results(space.make_request, space, finished)
            _write(stack.enter_context(closing(results)), writers)
            outputs.complete()
            if finished and of_kernels:
                _write(self._stored_results(finished, running.placement), of_kernels)
            for each in follow_ups:
                each.run(running)
            if self._shares:
                self._shares.run(running)
        if finished:
            self._earlier_faults = finished.faults
            faults = f", and {counted(finished.faults, 'row')} at fault" if finished.faults else ""
            notice(
                f"{self.options.output} already had {counted(finished.skipped, 'point')}{faults}."
            )

    def _require_own_names(self) -> None:
        peers = {peer.name for peer in self._lineup.peers}
        for name in peers.intersection(self._functions.names if self._functions else ()):
            raise Refusal(f"--impl={name}: a peer of this run has that name; give it another")

    def _finished(self, file: ContinuedFile, placement: Placement) -> Finished:
        from .earlier.finished import Finished

        rows, labels = file.rows()
        found = Finished(self.operation, rows, labels, self.settings, placement, self._fixed_flags)
        for other, count in found.unlike.items():
            notice(f"Not counted as done: {counted(count, 'row')} with another {other}.")
        return found

    def _stored_results(self, finished: Finished, placement: Placement) -> Iterator[Result]:
        """Yield the kernels of the points that were skipped, numbered apart from this run's."""
        outcome = Outcome("not_run", device=next(iter(placement.devices), None))
        for number, stored in enumerate(finished.kernels(), 1):
            try:
                case = self.space.case_for(placement.cards[0], stored)
            except Refusal as refusal:
                notice(f"A kernel of {self.options.output} cannot be made again: {refusal}")
                continue
            flags = {**case.problem.cells(), **case.flags(), **self.settings.row_flags()}
            yield Result(-number, self.operation.name, flags, outcome, case.problem, case)


def _write(results: Iterable[Result], writers: Sequence[Writer]) -> None:
    """A writer that fails does not keep the row from the others."""
    for row in map(Row, results):
        failure = None
        for writer in writers:
            try:
                writer.write(row)
            except Exception as error:
                failure = failure or error
        if failure:
            raise failure


def _tell_what_is_unused(settings: Settings, mode: str) -> None:
    if settings.best and mode != "profile":
        notice("Nothing is timed, so --best keeps each problem's first row.")
    if settings.devices != Settings.devices and mode in ("build", "enumerate"):
        notice("Nothing is run, so --devices is not used.")
