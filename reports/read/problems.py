"""Reads a list of problems, whose columns are flags or labels. A results file is one too."""

import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ...ops.errors import Refusal
from ...ops.flags.synonyms import Synonym, synonym_key
from ...ops.flags.values import Flag, Values
from ...ops.operation import Operation
from ..labels import COUNT, OWN_LABELS, from_text, printable
from .any_format import read_sheet
from .numbers import plain_value, plain_whole
from .records import read_record
from .sheet import Sheet, SheetRow, column_key
from .sheet_habits import check_empty_cells, refuse_totals
from .text_file import Foreign, TextFile, bytes_of, read_file

Notice = Callable[[str], None]

_IMAGE_AXES = ({"c", "channel", "channels"}, {"h", "height"}, {"w", "width"})


class Entry(NamedTuple):
    axes: dict[str, Values]
    labels: dict[str, str]
    untouched_by: Collection[str] = ()  # of the command line's flags
    refusal: Refusal | None = None  # of all its points


def label_name(operation: Operation, heading: str) -> str:
    """A label never takes a column's name."""
    return f"{heading}_label" if heading in operation.columns.header() else heading


def flag_texts(
    flags: Mapping[str, Flag], row: Mapping[str, str], delimiter: str
) -> dict[str, list[str]]:
    """Return the flags of a row of results. Raise ValueError for a number with two readings."""
    return {
        flag.name: [plain_value(flag, cell, delimiter)]
        for key, cell in row.items()
        if cell and (flag := flags.get(key))
    }


def file_entries(
    operation: Operation,
    source: Path | bytes,
    replaced: Collection[str],
    notice: Notice,
    named: bool = False,
) -> list[Entry]:
    """With `named`, the first column holds kernel names. Measurements are dropped.

    The cells of `replaced` flags are not read, and their axes have no values.
    """
    flags = {column_key(name): flag for name, flag in operation.flags.items()}
    flags |= {alias: operation.flags[name] for alias, name in operation.aliases.items()}
    try:
        file = _list_in(operation, source, notice)
        sheet = read_sheet(file, lambda key: key in flags or _is_sure(operation, key))
    except Foreign as error:
        raise _with_advice(operation, error) from None
    if not sheet.is_results:
        _refuse_images(operation, sheet)
        sheet = sheet._replace(rows=list(sheet.rows))
    columns = _Columns(operation, sheet, flags, named)
    if not (sheet.is_results or sheet.is_recorded):
        own = {i: flag for i, flag in columns.flags.items() if flag.name not in replaced}
        for index, synonym in columns.synonyms.items():
            first = next(iter(synonym.flags), "")
            if first in operation.flags and first not in replaced:
                own[index] = operation.flags[first]
        refuse_totals(sheet, own, columns.labels)
        check_empty_cells(sheet, own, columns.labels, notice)
    try:
        entries, timed = _entries(operation, sheet, columns, replaced)
    except Refusal as error:
        is_foreign = sheet.header and not (columns.flags or columns.synonyms)
        raise _with_advice(operation, error) if is_foreign else error from None
    for how in timed:
        notice(f"{file.path.name} has rows that were timed {how}; this run follows its own flags.")
    if not sheet.is_results:
        columns.tell(notice)
    return entries


def _list_in(operation: Operation, source: Path | bytes, notice: Notice) -> TextFile:
    """The record of a run is read as the list that `tileprof record` would write for it."""
    if isinstance(source, bytes):
        return TextFile(Path("the DataFrame"), source, "utf-8")
    piped = None if os.path.isfile(source) else bytes_of(source)
    if not (calls := read_record(operation, source, piped)):
        return read_file(source, piped)
    for line in calls.notices():
        notice(line)
    return TextFile(source, calls.rows().as_csv(), "utf-8")


def _with_advice(operation: Operation, error: Refusal) -> Refusal:
    readers = operation.call_readers
    return Refusal(f"{error}. {readers.advice}") if readers else error


def _refuse_images(operation: Operation, sheet: Sheet) -> None:
    """Their N is a batch and not --n, and they do not say which axes are to be moved."""
    keys = {synonym_key(key) for key in sheet.keys}
    if not keys & {"m", "perm"} and all(keys & names for names in _IMAGE_AXES):
        raise Refusal(
            f"{sheet.path} lists tensors by their channels, height and width, which `tileprof "
            f"{operation.name}` does not take. To transpose NCHW to NHWC, give columns shape and "
            'perm, as in 64x256x56x56 and "0,2,3,1"'
        )


def _is_sure(operation: Operation, key: str) -> bool:
    synonym = operation.synonyms.get(synonym_key(key))
    return synonym is not None and (not synonym.pattern or len(synonym.flags) > 2)


class _Columns:
    """What each column of a sheet is, by its place: a flag, a synonym of flags, or a label."""

    def __init__(
        self, operation: Operation, sheet: Sheet, flags: Mapping[str, Flag], named: bool
    ) -> None:
        self._sheet, keys = sheet, sheet.keys
        if named and keys:
            keys[0] = "kernels"
        self.flags = {index: flags[key] for index, key in enumerate(keys) if key in flags}
        self.synonyms = {} if sheet.is_results else self._synonyms(operation, keys)
        self.flags = {i: flag for i, flag in self.flags.items() if i not in self.synonyms}
        self.labels = self._labels(operation)
        names = Counter([*(flag.name for flag in self.flags.values()), *self.labels.values()])
        if repeated := next((name for name, count in names.items() if count > 1), None):
            raise Refusal(f"{sheet.path} has two columns named {repeated}")

    def _synonyms(self, operation: Operation, keys: Sequence[str]) -> dict[int, Synonym]:
        """A name that may as well be a label's is one, if the flag has a column of its own."""
        places = {synonym_key(key): index for index, key in enumerate(keys)}
        taken, found = {flag.name for flag in self.flags.values()}, {}
        for name, synonym in operation.synonyms.items():
            if (index := places.get(name)) is None:
                continue
            own = self.flags.get(index)
            if synonym.pattern:
                fits = any(synonym.fits(row.cells[index]) for row in self._sheet.rows)
                if not fits or {*synonym.flags} <= taken - {own and own.name}:
                    continue
                taken |= {*synonym.flags} if len(synonym.flags) == 1 else set()
            found[index] = synonym
        return found

    def _labels(self, operation: Operation) -> dict[int, str]:
        reported = {column_key(name) for name in operation.columns.header()}
        labels, lead, is_results = {}, self._sheet.lead, self._sheet.is_results
        for index, heading in enumerate(self._sheet.header):
            key = column_key(heading)
            if not key or index in self.flags or index in self.synonyms:
                continue
            if key == "operationkind" and self._sheet.is_recorded:
                continue
            if index < lead:
                labels[index] = label_name(operation, from_text(heading))
            elif not (is_results and (key in reported or key.startswith("runtime_"))):
                labels[index] = f"{heading}_label" if key in reported else from_text(heading)
        return labels

    def tell(self, notice: Notice) -> None:
        header, name = self._sheet.header, self._sheet.path.name
        readings = [
            f"{header[index]} as --{' and --'.join(synonym.flags)}"
            for index, synonym in sorted(self.synonyms.items())
            if synonym.flags not in ((), (column_key(header[index]),))
            and any(self._read(index, row.cells) for row in self._sheet.rows)
        ]
        if readings:
            notice(f"From {name}, tileprof reads {', '.join(readings)}.")
        labels = {*self.labels.values()}
        if labels and not {COUNT} <= labels <= {*OWN_LABELS}:
            names = printable(", ".join(self.labels.values()))
            notice(f"These columns of {name} are not flags, so they are labels: {names}.")

    def _read(self, index: int, cells: Sequence[str]) -> Mapping[str, str]:
        synonym, cell = self.synonyms[index], cells[index]
        try:
            if cell and not synonym.fits(cell):
                raise ValueError("the other rows have another kind of value here")
            return synonym.read(plain_whole(cell)) if cell else {}
        except ValueError as error:
            raise ValueError(f"{self._sheet.header[index]} is {cell}: {error}") from None

    def texts(self, cells: Sequence[str]) -> dict[str, str]:
        """Return the text of each flag that a row gives. Raise ValueError for a bad cell."""
        own = [(flag.name, cells[index]) for index, flag in self.flags.items() if cells[index]]
        texts: dict[str, str] = {}
        halves = [pair for index in self.synonyms for pair in self._read(index, cells).items()]
        for name, half in (*halves, *own):
            texts[name] = _joined(texts[name], half) if name in texts else half
        return texts


def _joined(earlier: str, later: str) -> str:
    """Complete one half of a text such as f16:row with the other half."""
    (old_type, _, old_layout), (new_type, _, new_layout) = (
        earlier.partition(":"),
        later.partition(":"),
    )
    return f"{new_type or old_type}:{new_layout or old_layout}".removesuffix(":")


def _entries(
    operation: Operation, sheet: Sheet, columns: _Columns, replaced: Collection[str]
) -> tuple[list[Entry], dict[str, None]]:
    """Return the entries, and the unusual ways in which the rows were timed."""
    may_be_list, is_recorded, places = not sheet.is_results, sheet.is_recorded, sheet.places
    problem_flags = {flag.name for flag in operation.problem_flags}

    @cache
    def axis(name: str, cell: str) -> dict[str, Values]:
        if name not in operation.flags:
            raise ValueError(f"this row needs --{name}, which `tileprof {operation.name}` lacks")
        if name in replaced:
            return {name: Values([])}
        flag = operation.flags[name]
        return operation.axes({name: [plain_value(flag, cell, sheet.delimiter, may_be_list)]})

    def word(row: SheetRow, key: str) -> str:
        return row.cells[places[key]].lower() if key in places else ""

    entries, timed, keywords = [], dict[str, None](), set()
    for row in sheet.rows:
        axes: dict[str, Values] = {}
        try:
            if (kind := word(row, "operationkind")) not in ("", operation.name):
                raise ValueError(f"this row is for `tileprof {kind}`")
            if is_recorded and not kind:
                raise ValueError("a call has an OperationKind, and this row has none")
            if not may_be_list and not word(row, "disposition"):
                raise ValueError("a result has a Disposition, and this row has none")
            if not (texts := columns.texts(row.cells)):
                raise ValueError("this row gives no flag")
            is_users = word(row, "provider") == "user"  # a file never names code to import
            is_peers = sheet.is_results and word(row, "peers")
            for name, cell in texts.items():
                if name in problem_flags or not (is_users or is_peers):
                    axes |= axis(name, cell)
        except (Refusal, ValueError) as error:
            raise sheet.refusal(row, error) from None
        labels = {name: from_text(row.cells[index]) for index, name in columns.labels.items()}
        entries.append(Entry(axes, labels))
        if is_users:
            keywords.update(re.findall(r"(\w+)=", word(row, "impl_arg")))
        if not may_be_list and word(row, "l2") == "warm":
            timed["with --l2=warm"] = None
        if not may_be_list and word(row, "timingmethod") == "burst":
            timed["in a burst"] = None
    if not entries:
        raise Refusal(f"{sheet.path} has no rows")
    trailing = (name for index, name in columns.labels.items() if index > sheet.lead)
    for name in (x for x in trailing if x.lower().removesuffix("_arg") in keywords):
        for entry in entries:  # these columns repeat impl_arg
            del entry.labels[name]
    return entries, timed
