"""CSV and JSON, written row by row so that a stopped run keeps what it finished."""

import csv
import io
import json
import math
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol

from ..ops.errors import MachineError
from .rows import Row

_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")

Order = Callable[[Row], float]


def as_text(label: str) -> str:
    """Users' text, so that a spreadsheet does not take it for a formula."""
    return f"'{label}" if _FORMULA.match(label) and not _NUMBER.fullmatch(label) else label


def from_text(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


class Writer(Protocol):
    def write(self, row: Row) -> None: ...

    def close(self) -> None: ...


def check_writable(flag: str, path: Path) -> None:
    """Before a long run, not after it."""
    if path.is_dir():
        cause = "it is a folder"
    elif not path.parent.is_dir():
        cause = f"there is no folder {path.parent}"
    elif not os.access(path if path.exists() else path.parent, os.W_OK):
        cause = "permission denied"
    else:
        return
    raise MachineError(f"cannot write --{flag}={path}: {cause}")


@contextmanager
def writing(flag: str, path: Path) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise MachineError(f"cannot write --{flag}={path}: {error.strerror}") from None


def _is_replaceable(path: Path) -> bool:
    """/dev/stdout may lead to a file, but to one that a shell holds open."""
    ordinary = path.is_file() and not str(path).startswith(("/dev/std", "/dev/fd/", "/proc/"))
    return ordinary and os.access(path.resolve().parent, os.W_OK)


def replace_file(path: Path, data: bytes) -> None:
    """If this fails, the old content is still there. Pipes and devices are simply written."""
    if not _is_replaceable(path):
        path.write_bytes(data)
        return
    path = path.resolve()
    with tempfile.TemporaryDirectory(prefix=".partial", dir=path.parent) as folder:
        partial = Path(folder, path.name)
        partial.write_bytes(data)
        shutil.copymode(path, partial)
        partial.replace(path)


def csv_line(cells: Sequence[str]) -> str:
    line = ",".join(cells)
    if line.count(",") == len(cells) - 1 and not ('"' in line or "\r" in line or "\n" in line):
        return line + "\n"
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerow(cells)
    return buffer.getvalue()


def header_line(header: Sequence[str]) -> str:
    return csv_line([*map(as_text, header)])


def row_line(header: Sequence[str], row: Row) -> str:
    labels = [*map(as_text, row.result.labels.values())]
    return csv_line(labels + row.texts(header[len(labels) :]))


class CsvWriter:
    def __init__(self, stream: Any, header: Sequence[str]) -> None:
        self._stream, self._header, self._before = stream, header, header_line(header)

    def write(self, row: Row) -> None:
        self._stream.write(self._before + row_line(self._header, row))
        self._stream.flush()
        self._before = ""

    def close(self) -> None:
        pass


class CsvFile:
    """It holds whole rows only. An existing file is replaced only once there is a row to write.

    With `upgrade`, that is called then instead, and rows are added. With `order`, this run's rows
    are sorted at the end.
    """

    def __init__(
        self,
        path: Path,
        header: Sequence[str],
        order: Order | None = None,
        upgrade: Callable[[], None] | None = None,
    ) -> None:
        check_writable("output", path)
        self._path, self._header, self._order, self._upgrade = path, header, order, upgrade
        self._file: io.FileIO | None = None
        self._lines: list[tuple[float, bytes]] = []

    def write(self, row: Row) -> None:
        line = row_line(self._header, row).encode(errors="backslashreplace")
        with writing("output", self._path):
            if self._file:
                self._add(self._file, line)
            else:
                self._start(line)
        if self._order:
            self._lines.append((self._order(row), line))

    def _start(self, line: bytes) -> None:
        first = header_line(self._header).encode(errors="backslashreplace") + line
        if self._upgrade:
            self._upgrade()
            first = line
        elif self._path.is_file():
            replace_file(self._path, first)
            first = b""
        self._file = io.FileIO(self._path, "a")
        self._add(self._file, first)

    def _add(self, file: io.FileIO, data: bytes) -> None:
        written = 0
        try:
            while written < len(data):
                written += file.write(data[written:])
        except OSError:
            with suppress(OSError):
                file.truncate(os.fstat(file.fileno()).st_size - written)
            raise

    def close(self) -> None:
        with writing("output", self._path):
            if self._file:
                self._file.close()
            if self._lines and self._path.is_file():
                content, own = self._path.read_bytes(), b"".join(x for _, x in self._lines)
                if content.endswith(own):  # else another run has added to it meanwhile
                    ordered = (line for _, line in sorted(self._lines, key=lambda x: x[0]))
                    replace_file(self._path, content.removesuffix(own) + b"".join(ordered))


class JsonWriter:
    """An array with an object for each row, whose keys are the CSV's columns."""

    def __init__(self, stream: Any, header: Sequence[str]) -> None:
        self._stream, self._header = stream, header
        self._started = False

    def write(self, row: Row) -> None:
        values = {name: _finite(row.cells.get(name)) for name in self._header}
        self._stream.write((",\n" if self._started else "[\n") + json.dumps(values))
        self._stream.flush()
        self._started = True

    def close(self) -> None:
        if self._started:
            self._stream.write("\n]\n")


def _finite(value: object) -> object:
    """JSON has no infinity, which is the error of a NaN."""
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


class Sorted:
    """Holds back a writer's rows until the end."""

    def __init__(self, writer: Writer, order: Order) -> None:
        self._writer, self._order, self._rows = writer, order, list[Row]()

    def write(self, row: Row) -> None:
        self._rows.append(row)

    def close(self) -> None:
        for row in sorted(self._rows, key=self._order):
            self._writer.write(row)
        self._writer.close()
