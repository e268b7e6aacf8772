"""The best row of each problem in some results, as the flags that give its kernel again."""

import math
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ..ops.binding import BestRow
from ..ops.errors import Refusal
from ..ops.flags.values import Given
from ..ops.hardware.targets import DEFAULT_TARGET, known_cards
from ..ops.operation import Operation
from ..ops.peer import NeedsPeer
from ..ops.protocol import Problem
from ..profiles.flags.arguments import by_name, named_values, read_arguments
from ..profiles.impl.cases import PROVIDER
from ..reports.read.problems import flag_texts
from ..reports.read.results import figure, results_sheet
from ..reports.read.sheet import column_key
from ..reports.read.text_file import read_file
from .points import Space

Rows = Sequence[Mapping[str, str]]
_PEERS = "this Command runs a peer's kernel; call that library, as a script of --emit does"
_USABLE = ("passed", "not_verified", "not_run", "")


class BestRows(NamedTuple):
    operation: str
    rows: Sequence[BestRow]
    one_kernel: bool = False  # The source was one row or a Command, and so names one kernel.


def read_best_rows(source: Path | Rows | str, operations: Mapping[str, Operation]) -> BestRows:
    """From a file, from rows of text, or from one row's Command."""
    if isinstance(source, str):
        return _from_command(source, operations)
    delimiter, where = ",", "the rows"
    if isinstance(source, Path):
        sheet = results_sheet(read_file(source))
        where, delimiter, places = str(source), sheet.delimiter, sheet.places
        source = [{key: row.cells[index] for key, index in places.items()} for row in sheet.rows]
    rows = [{column_key(name): cell for name, cell in row.items()} for row in source]
    rows = [row for row in rows if row.get("provider") != PROVIDER and not row.get("peers")] or rows
    operation = _operation(rows, where, operations)
    known = {column_key(name): flag for name, flag in operation.flags.items()}
    best: dict[Problem, tuple[tuple[bool, float], BestRow]] = {}
    for row in rows:
        if row.get("disposition", "").lower() in _USABLE:
            try:
                speedup = figure("Speedup", row.get("speedup") or "0", delimiter) or None
                found = row_of(operation, flag_texts(known, row, delimiter), speedup)
                runtime = figure("Runtime", row.get("runtime") or "0", delimiter) or math.inf
            except ValueError as error:
                raise Refusal(f"{where}: {error}") from None
            rank = (row.get("timing", "").lower() != "final", runtime)
            if found.problem not in best or rank < best[found.problem][0]:
                best[found.problem] = (rank, found)
    if not best:
        first = f"{rows[0]['disposition']}: {rows[0].get('reason', '')}"
        raise Refusal(f"no kernel in {where} can be used; the first is {first}")
    return BestRows(operation.name, [x for _, x in best.values()], one_kernel=len(rows) == 1)


def _operation(rows: Rows, where: str, operations: Mapping[str, Operation]) -> Operation:
    kinds = {row.get("operationkind", "").lower() for row in rows}
    if len(kinds) != 1 or not kinds <= set(operations):
        raise Refusal(f"{where} must be results of one operation, named under OperationKind")
    if any(row.get("provider", "tileprof").lower() != "tileprof" for row in rows):
        raise Refusal(f"{where}: these are not tileprof's kernels; measure them with --problems")
    return operations[kinds.pop()]


def row_of(operation: Operation, given: Given, speedup: float | None) -> BestRow:
    flags = next(operation.points(operation.axes(given)))
    return BestRow(operation.make_request(flags).problem, flags, speedup)


def _from_command(line: str, operations: Mapping[str, Operation]) -> BestRows:
    try:
        words = shlex.split(line)[1:]
    except ValueError as error:
        raise Refusal(f"cannot read this Command: {error}") from None
    if not words or (name := words[0]) not in operations:
        raise Refusal(f"a Command begins with `tileprof {'` or `tileprof '.join(operations)}`")
    given = by_name(operations[name], named_values(words[1:]))
    if "impl" in given:
        raise Refusal("this Command runs a function of yours; import that, and call it")
    if "peers" in given:
        raise Refusal(_PEERS)
    space = Space(read_arguments(operations[name], given, _unsaid), _unsaid)
    if space.size > 1:
        raise Refusal(f"a Command describes one kernel, and this one spans {space.size:,}")
    (point,) = space
    if point.refusal:
        raise point.refusal
    try:
        space.first_case(point, known_cards(DEFAULT_TARGET)[0])
    except NeedsPeer:
        raise Refusal(_PEERS) from None
    except Refusal:  # The flags may fit another card, and a call says so if they do not.
        pass
    row = BestRow(space.make_request(point.flags).problem, point.flags)
    return BestRows(name, [row], one_kernel=True)


def _unsaid(notice: str) -> None:
    """Notices are about a run, and loading a Command runs nothing."""
