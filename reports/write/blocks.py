"""What cutlass_profiler prints, for scripts that parse it: a block for each row, then the CSV."""

import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..labels import printable
from ..rows import Row, flag_words
from .formats import CsvForm
from .writers import Order, Sorted, StreamWriter, Writer

_RULE = "=" * 29
_LINE = re.compile(r".{98}\S* |.+")
_STATUS = {
    "success": "Success",
    "not_supported": "Error: not supported",
    "internal": "Error: internal",
}


class _Spool:
    """A temporary file that need not be flushed, since nobody reads it before the end."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile("w+", encoding="utf-8", errors="backslashreplace")  # noqa: SIM115
        self.write = self.file.write

    def flush(self) -> None:
        pass


class BlockWriter:
    """Arguments are the Command's, then the `reported` columns. `output` is where the CSV went."""

    def __init__(
        self,
        stream: Any,
        header: Sequence[str],
        reported: Sequence[str],
        order: Order | None,
        output: Path | None,
    ) -> None:
        self._stream, self._reported, self._output, self._spool = stream, reported, output, _Spool()
        csv: Writer = StreamWriter(self._spool, CsvForm(header))
        self._csv, self._started = Sorted(csv, order) if order else csv, False

    def write(self, row: Row) -> None:
        self._csv.write(row)
        self._started = True
        self._stream.write(_heading(row) + self._arguments(row) + _figures(row))
        if row.result.outcome.device:
            self._stream.flush()

    def _arguments(self, row: Row) -> str:
        flags = row["Command"].split(" ", 2)[2:]
        names = [name for name in self._reported if name not in row.result.flags]
        reported = flag_words(names, map(row.cells.get, names))
        lines = _LINE.findall(" ".join([*flags, reported, ""]).lstrip())
        return "\n       Arguments: " + f" \\\n{' ' * 18}".join(lines) + "\n\n"

    def close(self) -> None:
        with self._spool.file as spool:
            self._csv.close()
            if self._started:
                wrote = f"Wrote results to '{self._output}'\n" if self._output else ""
                self._stream.write(f"\n\n{wrote}{_RULE}\n\nCSV Results:\n\n")
                spool.seek(0)
                shutil.copyfileobj(spool, self._stream)


def _heading(row: Row) -> str:
    result, cells = row.result, row.cells
    tags = printable(",".join(map(":".join, result.labels.items())))
    disposition = result.outcome.disposition.replace("_", " ").capitalize()
    checked = result.outcome.verdict is not None
    return (
        f"\n\n\n{_RULE}\n  Problem ID: {result.number}\n"
        + (f"        Tags: {tags}\n" if tags else "")
        + f"\n        Provider: {cells['Provider']}\n   OperationKind: {result.operation}\n"
        f"       Operation: {cells['Operation'] or ''}\n\n"
        f"          Status: {_STATUS[row['Status']]}\n"
        f"    Verification: {'ON' if checked else 'OFF'}\n"
        f"     Disposition: {disposition}\n"
        + (f"          Reason: {result.outcome.reason}\n" if result.outcome.reason else "")
        + (f"\nreference_device: {disposition}\n" if checked else "\n")
    )


def _figures(row: Row) -> str:
    cells, outcome, text = row.cells, row.result.outcome, ""
    if row.result.problem:
        text += (
            f"           Bytes: {cells['Bytes']}  bytes\n"
            f"           FLOPs: {cells['Flops']}  flops\n"
            f"           FLOPs/Byte: {cells['Flops/Byte']}\n\n"
        )
    if outcome.time:
        text += (
            f"         Runtime: {row['Runtime']}  ms\n          Memory: {row['GB/s']} GiB/s\n\n"
            f"            Math: {row['GFLOPs']} GFLOP/s\n\n          Timing: {row['Timing']}\n"
        )
    if outcome.speedup:
        text += f"         Speedup: {row['Speedup']} over {outcome.baseline}\n"
    return text + (f"         Warning: {outcome.warning}\n" if outcome.warning else "")
