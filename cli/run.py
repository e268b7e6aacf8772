"""One run of an operation: flags to points, points to results, results to reports."""

import sys
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import fields
from pathlib import Path
from typing import Any

from ..ops.errors import Refusal
from ..ops.targets import known_cards
from ..profiles.device import likely_card
from ..profiles.points import NothingValid
from ..profiles.settings import Settings, locate
from ..reports.rows import command
from ..reports.summary import Summary
from ..reports.writers import CsvFile, CsvWriter, JsonWriter, Writer
from .operation import Operation
from .problems import Entry, Space, file_entries, suite_entries
from .progress import Progress, notice


def run(operation: Operation, options: Mapping[str, Any]) -> int:
    """Returns the exit code."""
    space = Space(operation, operation.axes(options), _entries(operation, options), notice)
    settings = _settings(options)
    try:
        _refuse_at_once(operation, space, settings)
        summary = _sweep(operation, space, settings, options)
    except NothingValid as error:
        raise _with_nearest_command(operation, error, settings) from None
    for line in summary.lines():
        print(line, file=sys.stdout if options["format"] == "table" else sys.stderr)
    return int(summary.has_faults)


def _refuse_at_once(operation: Operation, space: Space, settings: Settings) -> None:
    """The sweep would refuse the same, but only after the driver and much else has loaded."""
    card = known_cards(settings.target)[0] if settings.target else likely_card()
    if card and space.size == 1:
        (point,) = space
        try:
            next(operation.make_request(point.flags).ranked(card))
        except Refusal as refusal:
            raise NothingValid(point, refusal) from None


def _sweep(
    operation: Operation, space: Space, settings: Settings, options: Mapping[str, Any]
) -> Summary:
    from ..profiles.sweep import Sweep

    summary = Summary()
    writers: list[Writer] = [summary, _stdout_writer(operation, options["format"], space.labels)]
    if options["output"]:
        _protect_input(options["output"], options["problems"])
        writers.insert(0, CsvFile(options["output"], operation.columns, space.labels))
    site = locate(settings, notice)
    if settings.best and site.mode != "profile":
        notice("Nothing is timed, so --best keeps each problem's first row.")
    progress = Progress(space.size, site.mode)
    sweep = Sweep(operation.name, operation.make_request, settings, site, progress)
    with ExitStack() as stack:
        for writer in writers:
            stack.callback(writer.close)
        stack.callback(progress.close)
        for result in stack.enter_context(closing(sweep.results(space))):
            for writer in writers:
                writer.write(result)
    return summary


def _entries(operation: Operation, options: Mapping[str, Any]) -> list[Entry]:
    suite, path = options.get("suite"), options["problems"]
    if suite and path:
        raise Refusal("--suite and --problems both list the problems; give one of them")
    if suite:
        return suite_entries(operation, operation.suites[suite])
    return file_entries(operation, path, notice) if path else [Entry({}, {})]


def _settings(options: Mapping[str, Any]) -> Settings:
    if options["tune_budget"] and not options["tune"]:
        raise Refusal("--tune-budget limits the candidates of --tune; add --tune")
    if options["mode"] == "trace" and options["tune"]:
        raise Refusal("--mode=trace launches one kernel and times nothing; leave out --tune")
    given = {f.name: options[f.name] for f in fields(Settings) if options[f.name] is not None}
    return Settings(**given)


def _protect_input(output: Path, problems: Path | None) -> None:
    if problems and output.exists() and output.samefile(problems):
        raise Refusal(f"--output={output} would overwrite --problems; name another file")


def _stdout_writer(operation: Operation, form: str, labels: list[str]) -> Writer:
    if form != "table":
        return (CsvWriter if form == "csv" else JsonWriter)(sys.stdout, operation.columns, labels)
    from ..reports.table import TableWriter, stdout_console

    return TableWriter(stdout_console(), operation.legend)


def _with_nearest_command(operation: Operation, error: NothingValid, settings: Settings) -> Refusal:
    if not error.refusal.fix:
        return error.refusal
    arch = settings.target.name if settings.target else None
    flags = {**error.point.flags, "arch": arch, **error.refusal.fix}
    return Refusal(f"{error.refusal.reason}\nThis works: {command(operation.name, flags)}")
