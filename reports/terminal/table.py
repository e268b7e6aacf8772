"""Results as rich tables that fit 100 columns."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ...ops.columns import text
from ...profiles.impl.cases import ForeignCase, author
from ...profiles.measure.result import Result
from ..labels import PROGRAM_TIME, printable
from ..rows import Row

PAGE_ROWS = 200
_MOST_RICH_LINES = 1000
_LONG_LABEL = 38  # a longer one needs the room of two columns
MAX_SCREENED = 5  # shown for each problem; files hold them all

_STYLES = {
    "passed": "green",
    "incorrect": "bold red",
    "failed": "bold red",
    "not_supported": "yellow",
    "not_verified": "yellow",
}

Cell = Callable[[Result], str]


def duration(milliseconds: float) -> str:
    value, unit = (milliseconds * 1000, "us") if milliseconds < 10 else (milliseconds, "ms")
    return f"{value:.{2 if value < 100 else 1 if value < 1000 else 0}f} {unit}"


class _Stdout(Console):
    def on_broken_pipe(self) -> None:
        """rich would exit with 1, the code of a wrong result."""
        self.quiet = True
        raise BrokenPipeError


def stdout_console() -> Console:
    return _Stdout(width=None if sys.stdout.isatty() else 100)


def plain_table() -> Table:
    return Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)


class Line(NamedTuple):
    cells: list[str]
    style: str  # of the last cell


def print_table(console: Console, headings: list[str], left: int, lines: list[Line]) -> None:
    """The first `left` columns may fold, and the others but the last are figures."""
    widths = [
        max(map(cell_len, {*x})) for x in zip(headings, *(x.cells for x in lines), strict=True)
    ]
    total = sum(widths) + 2 * len(widths) - 2
    if len(lines) > _MOST_RICH_LINES or (not console.is_terminal and total <= console.width):
        # With nothing to fold or colour, this is thirty times as fast as rich's table.
        sides = ["<" if i < left or i + 1 == len(widths) else ">" for i in range(len(widths))]
        form = "  ".join(f"{{:{side}{width}}}" for side, width in zip(sides, widths, strict=True))
        head, *body = (form.format(*x).rstrip() for x in (headings, *(x.cells for x in lines)))
        rule = ("-" if console.options.ascii_only else "─") * total
        console.file.write("\n".join([head, rule, *body, ""]))
        return
    table = plain_table()
    for number, heading in enumerate(headings[:-1]):
        table.add_column(
            heading,
            overflow="fold",
            no_wrap=number >= left,
            justify="left" if number < left else "right",
        )
    table.add_column(headings[-1], no_wrap=True)
    for (*cells, verdict), style in lines:
        table.add_row(*map(Text, cells), Text(verdict, style))
    console.print(table)


class TableWriter:
    """Rows whose problems differ only in size share a table."""

    def __init__(self, console: Console, legend: str) -> None:
        self._console, self._legend = console, legend
        self._rows: list[Result] = []
        self._screened = (0, 0)  # a problem's number, and how many such rows it has had
        self._hidden, self._kind = 0, ""
        self._needs_legend = False

    def write(self, row: Row) -> None:
        result = row.result
        if result.outcome.time and not result.outcome.final:
            number, count = self._screened
            self._screened = (result.number, count + 1 if number == result.number else 1)
            if self._screened[1] > MAX_SCREENED:
                self._hidden += 1
                return
        if (kind := _kind(result)) != self._kind or len(self._rows) >= PAGE_ROWS:
            self._flush()
        self._kind = kind
        self._rows.append(result)
        self._needs_legend |= result.case is not None

    def close(self) -> None:
        self._flush()
        if self._hidden:
            self._say(
                f"{self._hidden} slower candidates are not shown; --output holds every row.", "dim"
            )
        if self._needs_legend and self._legend:
            self._say(self._legend, "dim")

    def _say(self, line: str, style: str = "") -> None:
        self._console.print(Text("\n".join(map(printable, line.split("\n"))), style))

    def _flush(self) -> None:
        rows, self._rows = self._rows, []
        if not rows:
            return
        several = len({_subject(row) for row in rows}) > 1
        names = dict.fromkeys(row.device for row in rows if row.device)
        device = f"on {' and '.join(names)}" if names else ""
        title = (rows[0].operation, "" if several else _subject(rows[0]), _kind(rows[0]), device)
        self._say("  ".join(filter(None, title)), "bold")
        columns, notes = _figures(rows, several), dict[str, int]()
        labels, shared = _kernel_labels(rows)
        if max(map(len, labels)) > _LONG_LABEL:
            columns.pop("Peak", None)
            columns.pop("Spread", None)
        left = ["Problem", "Kernel"] if several else ["Kernel"]
        print_table(
            self._console,
            [*left, *columns, "Verdict"],
            len(left),
            [*_lines(rows, iter(labels), several, columns, notes)],
        )
        if shared:
            has_others = any(isinstance(row.case, ForeignCase) for row in rows)
            who = "tileprof's have" if has_others else "All have" if rows[1:] else "It has"
            self._say(f"{who}: {', '.join(shared)}.", "dim")
        for reason, number in notes.items():
            self._say(f"[{number}] {reason}")
        if conditions := _conditions(rows):
            self._say(conditions, "dim")
        self._console.print()


def _lines(
    rows: Sequence[Result],
    labels: Iterator[str],
    several: bool,
    columns: Mapping[str, Cell],
    notes: dict[str, int],
) -> Iterator[Line]:
    for _, same in groupby(rows, key=lambda row: row.number):
        group = list(same)
        for index, row in enumerate(group):
            cells = ["" if index else _subject(row), next(labels)] if several else [next(labels)]
            verdict, style = _verdict(row, notes)
            yield Line([*cells, *(cell(row) for cell in columns.values()), verdict], style)
        for name, row in _status_quo(group):
            cells = ["", name] if several else [name]
            yield Line([*cells, *(cell(row) for cell in columns.values()), ""], "")


def _status_quo(rows: Sequence[Result]) -> list[tuple[str, Result]]:
    """What users have today, as one more row of the problem."""
    for row in rows:
        if today := row.outcome.status_quo:
            return [
                (today[0], replace(row, outcome=replace(row.outcome, time=today[1]), resources={}))
            ]
    return []


def _kind(row: Result) -> str:
    return row.problem.kind_label if row.problem else ""


def _subject(row: Result) -> str:
    size = row.problem.size_label if row.problem else ""
    shown = ((name, x) for name, x in row.labels.items() if name != PROGRAM_TIME)
    labels = (f"{name}={x}" if x.isdigit() else x for name, x in shown)
    return printable(" ".join([*labels, size]).strip())


def _kernel_labels(rows: Sequence[Result]) -> tuple[list[str], list[str]]:
    """Return what tells each row's kernel from the others, and the phrases that all of ours share.

    Rows of one label and problem also get the flags in which they differ.
    """
    own = {
        row.case.label: row.case.label.split(", ")
        for row in rows
        if row.case and not author(row.case)
    }
    shared = [
        x for x in next(iter(own.values()), [])[1:] if all(x in parts for parts in own.values())
    ]
    short = {label: ", ".join(x for x in parts if x not in shared) for label, parts in own.items()}
    alike: dict[tuple[int, str], list[Result]] = {}
    keys = [(row.number, row.case.label if row.case else "") for row in rows]
    for key, row in zip(keys, rows, strict=True):
        alike.setdefault(key, []).append(row)
    labels = []
    for key, row in zip(keys, rows, strict=True):
        differing = (
            [
                f"{name}={text(value)}"
                for name, value in row.flags.items()
                if any(other.flags.get(name) != value for other in alike[key])
            ]
            if len(alike[key]) > 1
            else []
        )
        if not row.case:
            problem = row.problem.cells() if row.problem else {}
            differing = [
                f"{name}={text(x)}" for name, x in row.flags.items() if name not in problem
            ]
        labels.append(
            ", ".join(filter(None, [short.get(key[1], key[1]), " ".join(differing)])) or "-"
        )
    return labels, shared


def _figures(rows: Sequence[Result], several: bool) -> dict[str, Cell]:
    def timed(show: Callable[[Result, float], str]) -> Cell:
        return lambda row: show(row, row.outcome.time.milliseconds) if row.outcome.time else ""

    def resource(name: str) -> Cell:
        return lambda row: "" if (x := row.resources.get(name)) is None else f"{x:,}"

    if not any(row.outcome.time for row in rows):
        headings = {
            "Registers": "registers",
            "Spill B": "spill_bytes",
            "Shared B": "shared_bytes",
            "Conflicts": "bank_conflicts",
        }
        built = any(row.resources for row in rows)
        return {heading: resource(name) for heading, name in headings.items() if built}
    columns = {"Time": timed(lambda _, ms: duration(ms))}
    if any(row.problem and row.problem.flops for row in rows):
        columns["TFLOP/s"] = timed(
            lambda row, ms: f"{row.problem.flops / ms / 1e9:.1f}" if row.problem else ""
        )
    else:
        columns["GB/s"] = timed(
            lambda row, ms: f"{row.problem.bytes / ms / 1e6:.0f}" if row.problem else ""
        )
        columns["Conflicts"] = resource("bank_conflicts")
    if not several:
        columns["Peak"] = lambda row: f"{peak[1]:.0%}" if (peak := row.peak_share) else ""
        columns["Spread"] = lambda row: (
            f"{time.spread:.1%}" if (time := row.outcome.time) and time.spread is not None else ""
        )
    if baseline := next((row.outcome.baseline for row in rows if row.outcome.baseline), ""):
        if not several:
            columns[baseline] = lambda row: (
                duration(t.milliseconds) if (t := row.outcome.baseline_time) else ""
            )
        columns[f"x {baseline}"] = lambda row: (
            f"{row.outcome.speedup:.3f}" if row.outcome.speedup else ""
        )
    return columns


def _verdict(row: Result, notes: dict[str, int]) -> tuple[str, str]:
    """With its style."""
    outcome = row.outcome
    if outcome.disposition == "not_run":
        return "built" if row.resources else "valid", ""
    if outcome.time and not outcome.final:
        return "screened", "dim"
    remarks = filter(None, (outcome.reason, outcome.warning))
    note = "".join(f" [{notes.setdefault(remark, len(notes) + 1)}]" for remark in remarks)
    word = outcome.disposition.replace("not_supported", "skipped").replace("not_", "un")
    return word + note, _STYLES[outcome.disposition]


def _conditions(rows: Sequence[Result]) -> str:
    final = [
        (row.outcome, row.outcome.time) for row in rows if row.outcome.final and row.outcome.time
    ]
    if not final:
        return ""
    parts = [f"L2 {' or '.join(sorted({outcome.l2 for outcome, _ in final}))}"]
    if any(outcome.method == "burst" for outcome, _ in final):
        parts.append("timed in one burst")
    if clocks := sorted({time.sm_mhz for _, time in final if time.sm_mhz}):
        span = f"{clocks[0]}-{clocks[-1]}" if len(clocks) > 1 else clocks[0]
        parts.append(f"SM clock {span} MHz")
    if throttles := sorted({name for _, time in final for name in time.throttles}):
        parts.append(f"limited by {' and '.join(throttles)}")
    if not all(outcome.baseline or outcome.warning for outcome, _ in final):
        parts.append("a missing ratio means that torch has no like-for-like baseline")
    return "; ".join(parts) + "."
