"""What cutlass_profiler prints, for scripts that parse it: a block for each row, then the CSV."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .rows import Row, flag_words
from .writers import CsvWriter, Order, Sorted, Writer

_RULE = "=" * 29
_WRAP = 98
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
    """`flags` are the columns that make up the Arguments line. `output` is where the CSV went."""

    def __init__(
        self,
        stream: Any,
        header: Sequence[str],
        flags: Sequence[str],
        order: Order | None,
        output: Path | None,
    ) -> None:
        self._stream, self._flags, self._output, self._spool = stream, flags, output, _Spool()
        csv: Writer = CsvWriter(self._spool, header)
        self._csv, self._started = Sorted(csv, order) if order else csv, False

    def write(self, row: Row) -> None:
        self._csv.write(row)
        self._started = True
        self._stream.write(_heading(row) + self._arguments(row) + _figures(row))
        if row.result.outcome.device:
            self._stream.flush()

    def _arguments(self, row: Row) -> str:
        texts = row.texts
        given = {name: texts[name] for name in self._flags if texts.get(name)}
        others = {name: x for name, x in row.result.flags.items() if name not in given}
        lines, line = [], ""
        for word in flag_words(given | others):
            line += f"{word} "
            if len(line) > _WRAP:
                lines.append(line)
                line = ""
        return (
            "\n       Arguments: " + f" \\\n{' ' * 18}".join(filter(None, [*lines, line])) + "\n\n"
        )

    def close(self) -> None:
        with self._spool.file as spool:
            self._csv.close()
            if self._started:
                wrote = f"Wrote results to '{self._output}'\n" if self._output else ""
                self._stream.write(f"\n\n{wrote}{_RULE}\n\nCSV Results:\n\n")
                spool.seek(0)
                shutil.copyfileobj(spool, self._stream)


def _heading(row: Row) -> str:
    t, result = row.texts, row.result
    tags = ",".join(f"{name}:{value}" for name, value in result.labels.items())
    disposition = t["Disposition"].replace("_", " ").capitalize()
    checked = result.outcome.verdict is not None
    return (
        f"\n\n\n{_RULE}\n  Problem ID: {t['Problem']}\n"
        + (f"        Tags: {tags}\n" if tags else "")
        + f"\n        Provider: {t['Provider']}\n   OperationKind: {t['OperationKind']}\n"
        f"       Operation: {t['Operation']}\n\n"
        f"          Status: {_STATUS[t['Status']]}\n"
        f"    Verification: {'ON' if checked else 'OFF'}\n"
        f"     Disposition: {disposition}\n"
        + (f"          Reason: {t['Reason']}\n" if t["Reason"] else "")
        + (f"\nreference_device: {disposition}\n" if checked else "\n")
    )


def _figures(row: Row) -> str:
    t, text = row.texts, ""
    if t.get("Bytes"):
        text += (
            f"           Bytes: {t['Bytes']}  bytes\n           FLOPs: {t['Flops']}  flops\n"
            f"           FLOPs/Byte: {t['Flops/Byte']}\n\n"
        )
    if t.get("Runtime"):
        text += (
            f"         Runtime: {t['Runtime']}  ms\n          Memory: {t['GB/s']} GiB/s\n\n"
            f"            Math: {t['GFLOPs']} GFLOP/s\n\n          Timing: {t['Timing']}\n"
        )
    if t.get("Speedup"):
        text += f"         Speedup: {t['Speedup']} over {t['Baseline']}\n"
    return text + (f"         Warning: {t['Warning']}\n" if t.get("Warning") else "")
