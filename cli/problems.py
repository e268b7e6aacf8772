"""Many problems at once: the rows of a file or a suite, crossed with the command line's flags."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ..ops.errors import Refusal
from ..profiles.points import Point
from ..reports.writers import from_text
from .operation import Operation
from .sheet import column_key, plain_number, read_sheet
from .values import Values

MAX_POINTS = 10_000_000


class Entry(NamedTuple):
    axes: dict[str, Values]
    labels: dict[str, str]


class Space:
    """All points of a run. They are counted at once, and made one at a time."""

    def __init__(
        self,
        operation: Operation,
        given: dict[str, Values],
        entries: Sequence[Entry],
        notice: Callable[[str], None],
    ) -> None:
        self._operation = operation
        for name in given:
            if any(name in entry.axes for entry in entries):
                notice(f"--{name} replaces the {name} of the listed problems.")
        self._entries = [Entry({**entry.axes, **given}, entry.labels) for entry in entries]
        self.labels = list(entries[0].labels)
        self.size = sum(math.prod(map(len, entry.axes.values())) for entry in self._entries)
        if self.size > MAX_POINTS:
            raise Refusal(
                f"these lists and ranges span {self.size:,} points; the limit is {MAX_POINTS:,}"
            )

    def __iter__(self) -> Iterator[Point]:
        for axes, labels in self._entries:
            for flags in self._operation.points(axes):
                yield Point(flags, labels)


def suite_entries(operation: Operation, rows: Sequence[Mapping[str, str]]) -> list[Entry]:
    return [
        Entry(
            operation.axes({name: [text] for name, text in row.items()}),
            {name: text for name, text in row.items() if name not in operation.flags},
        )
        for row in rows
    ]


def file_entries(operation: Operation, path: Path, notice: Callable[[str], None]) -> list[Entry]:
    """Columns are flags or labels. A results file's measurements are neither, and are dropped."""
    flags = {column_key(name): flag for name, flag in operation.flags.items()}
    reported = {column_key(name) for name in operation.columns.header()}
    sheet = read_sheet(path, lambda heading: column_key(heading) in flags)
    keys = [column_key(heading) for heading in sheet.header]
    if repeated := next((key for key in keys if key and keys.count(key) > 1), None):
        raise Refusal(f"{path} has two columns named {repeated}")
    is_results = {"provider", "disposition"} <= set(keys)
    labels = {
        index: f"{heading}_label" if key in reported else from_text(heading)
        for index, (heading, key) in enumerate(zip(sheet.header, keys, strict=True))
        if key and key not in flags and not (is_results and key in reported)
    }
    entries = []
    for line, cells in sheet.rows:
        row = dict(zip(keys, cells, strict=True))
        try:
            if row.get("operationkind", "").lower() not in ("", operation.name):
                raise ValueError(f"this row is for `tileprof {row['operationkind']}`")
            texts = {
                flags[key].name: [plain_number(cell, sheet.delimiter, flags[key].metavar == "N")]
                for key, cell in row.items()
                if key in flags and cell
            }
            if not texts:
                raise ValueError("this row gives no flag")
            axes = operation.axes(texts)
        except (Refusal, ValueError) as error:
            raise Refusal(f"{path}, line {line}: {error}") from None
        entries.append(Entry(axes, {name: from_text(cells[i]) for i, name in labels.items()}))
    if not entries:
        raise Refusal(f"{path} has a header but no rows")
    if is_results and "l2" in keys and any(x.cells[keys.index("l2")] == "warm" for x in sheet.rows):
        notice(
            f"{path.name} has rows that were timed with --l2=warm; this run follows its own --l2."
        )
    if labels and not is_results:
        names = ", ".join(labels.values())
        notice(f"These columns of {path.name} are not flags, so they are labels: {names}.")
    return entries
