"""CSV and JSON, written row by row so that a stopped run keeps what it finished."""

import csv
import json
import math
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol, TextIO

from ..ops.errors import MachineError
from ..profiles.result import Result
from .rows import Columns, cells, text

_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def as_text(label: str) -> str:
    """Users' text, so that a spreadsheet does not take it for a formula."""
    return f"'{label}" if _FORMULA.match(label) and not _NUMBER.fullmatch(label) else label


def from_text(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


class Writer(Protocol):
    def write(self, result: Result) -> None: ...

    def close(self) -> None: ...


class CsvWriter:
    def __init__(self, stream: TextIO, columns: Columns, labels: Sequence[str]) -> None:
        self._stream, self._header, self._labels = stream, columns.header(labels), set(labels)
        self._csv = csv.writer(stream, lineterminator="\n")
        self._started = False

    def write(self, result: Result) -> None:
        if not self._started:
            self._csv.writerow(map(as_text, self._header))
            self._started = True
        row = cells(result)
        self._csv.writerow(
            as_text(text(row.get(name))) if name in self._labels else text(row.get(name))
            for name in self._header
        )
        self._stream.flush()

    def close(self) -> None:
        pass


class CsvFile:
    """An existing file is replaced only once there is a row to write."""

    def __init__(self, path: Path, columns: Columns, labels: Sequence[str]) -> None:
        self._path, self._layout = path, (columns, labels)
        self._open: tuple[TextIO, CsvWriter] | None = None
        if path.is_dir():
            raise self._error("it is a folder")
        if not path.parent.is_dir():
            raise self._error(f"there is no folder {path.parent}")
        if not os.access(path if path.exists() else path.parent, os.W_OK):
            raise self._error("permission denied")

    def _error(self, cause: str | None) -> MachineError:
        return MachineError(f"cannot write --output={self._path}: {cause}")

    def write(self, result: Result) -> None:
        try:
            if self._open is None:
                stream = self._path.open("w", encoding="utf-8", newline="")
                self._open = stream, CsvWriter(stream, *self._layout)
            self._open[1].write(result)
        except OSError as error:
            raise self._error(error.strerror) from None

    def close(self) -> None:
        try:
            if self._open:
                self._open[0].close()
        except OSError as error:
            raise self._error(error.strerror) from None


class JsonWriter:
    """An array with an object for each row, whose keys are the CSV's columns."""

    def __init__(self, stream: TextIO, columns: Columns, labels: Sequence[str]) -> None:
        self._stream, self._header = stream, columns.header(labels)
        self._started = False

    def write(self, result: Result) -> None:
        row = cells(result)
        values = {name: _finite(row.get(name)) for name in self._header}
        self._stream.write((",\n" if self._started else "[\n") + json.dumps(values))
        self._stream.flush()
        self._started = True

    def close(self) -> None:
        if self._started:
            self._stream.write("\n]\n")


def _finite(value: object) -> object:
    """JSON has no infinity, which is the error of a NaN."""
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
