"""The points of a sweep that a results file already has rows for."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from operator import getitem
from typing import NamedTuple

from ...ops.columns import text
from ...ops.operation import Operation
from ...ops.protocol import Case, Problem
from ...profiles.impl.cases import PROVIDER, ForeignCase, UserCase
from ...profiles.measure.result import FAULTS
from ...profiles.peers.cases import PeerCase
from ...profiles.settings import Settings
from ...profiles.sweep.placement import Placement
from ...profiles.sweep.point import Point
from ...reports.labels import from_text
from ...reports.read.results import FlagCells, figure, picker
from ...reports.read.sheet import Sheet
from .made_alike import Differences

Cells = tuple[str, ...]
Key = tuple[Cells | None, Cells]  # a problem's flags, if they describe one, and its labels

_ANY, _REFUSED = "", "refused"  # In place of the name of a peer's kernel.


class _Stored(NamedTuple):
    key: Key
    flags: Cells  # the problem's, then the kernel's
    rank: tuple[bool, bool, float]  # whether it is at fault, whether screened, and its time


class _Index:
    """Rows, found by their key and their values of any flags."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names, self.rows = names, list[_Stored]()
        self._by_names: dict[Cells, dict[tuple[Key, Cells], list[_Stored]]] = {}

    def find(self, key: Key, flags: Mapping[str, str]) -> list[_Stored]:
        if (names := tuple(flags)) not in self._by_names:
            places, found = [*map(self._names.index, names)], defaultdict(list)
            for row in self.rows:
                found[row.key, tuple(map(row.flags.__getitem__, places))].append(row)
            self._by_names[names] = found
        return self._by_names[names].get((key, tuple(flags.values())), [])


class Finished:
    """`labels` are the places of the run's labels in the sheet.

    `fixed` are the flags that have one value in the whole sweep. --best keeps the row of only one
    of a problem's points, so they alone must match then.
    """

    def __init__(
        self,
        operation: Operation,
        sheet: Sheet,
        labels: Sequence[int],
        settings: Settings,
        placement: Placement,
        fixed: Collection[str],
    ) -> None:
        kernel_flags = [flag for flag in operation.kernel_flags if flag.name != "kernels"]
        self._problem = FlagCells(sheet, operation.problem_flags)
        self._kernel = FlagCells(sheet, kernel_flags)
        self._spellings = {
            name: spellings
            for cells in (self._problem, self._kernel)
            for name, spellings in zip(cells.names, cells.spellings, strict=True)
        }
        self._matched = [x for x in self._kernel.names if x in fixed or not settings.best]
        self._settings, self._keeps_candidates = settings, settings.tune and not settings.best
        self._made, self._refused = _Index([*self._spellings]), _Index([*self._spellings])
        self._users_rows: set[tuple[Key, str, str | None]] = set()
        self._peers_rows: set[tuple[Key, str, str]] = set()
        self._best: dict[object, tuple[Problem, _Stored]] = {}
        self.skipped = self.faults = 0
        self.unlike = Counter[str]()  # rows that do not count, by what is different
        self._needs_final = bool(placement.devices) and not self._keeps_candidates
        self._read(sheet, labels, Differences(sheet, settings, placement))

    def _read(self, sheet: Sheet, labels: Sequence[int], difference: Differences) -> None:
        words = picker(sheet, ("Provider", "Disposition", "Timing", "Bytes", "Runtime"))
        function = picker(sheet, ("impl", "Operation", "impl_arg"))
        peer_words = picker(sheet, ("peers", "Operation", "Device", "Reason"))
        for row in sheet.rows:
            provider, disposition, timing, has_problem, runtime = map(str.lower, words(row.cells))
            try:
                problem, kernel = self._problem(row.cells), self._kernel(row.cells)
                time = figure("Runtime", runtime or "0", sheet.delimiter) or math.inf
            except ValueError as error:
                raise sheet.refusal(row, error) from None
            texts = tuple(_as_matched(from_text(row.cells[index])) for index in labels)
            key = (problem if has_problem else None, texts)
            is_faulty, is_screened = disposition in FAULTS, timing == "screened"
            stored = _Stored(key, problem + kernel, (is_faulty, is_screened, time))
            peer, kernel_name, device, reason = peer_words(row.cells)
            if disposition == "not_supported" and peer:  # With a device, the library refused it.
                self._peers_rows.add((key, peer, _REFUSED if device else reason))
            elif disposition == "not_supported":
                self._refused.rows.append(stored)
            elif other := difference(row.cells):
                self.unlike[other] += 1
            elif not (is_screened and self._needs_final):
                self.faults += is_faulty
                if provider == PROVIDER:
                    given, name, keywords = function(row.cells)
                    self._users_rows.add((key, given or name, self._keywords(keywords)))
                elif peer:
                    self._peers_rows |= {(key, peer, kernel_name), (key, peer, _ANY)}
                else:
                    self._made.rows.append(stored)

    def _keywords(self, keywords: object) -> str | None:
        return None if self._settings.best else str(keywords)

    def _key(self, point: Point, problem: Problem | None) -> Key:
        labels = tuple(map(_as_matched, point.labels.values()))
        if problem is None:
            return None, labels
        texts = map(text, map(problem.cells().get, self._problem.names))
        return tuple(map(getitem, self._problem.spellings, texts)), labels

    def has_foreign(self, point: Point, case: ForeignCase) -> bool:
        key = self._key(point, case.problem)
        if isinstance(case, UserCase):
            keywords = self._keywords(case.flags()["impl_arg"])
            return (key, str(case.impl), keywords) in self._users_rows
        assert isinstance(case, PeerCase)
        kernel = case.selected.name if case.selected and not self._settings.best else _ANY
        wanted = [case.refusal] if case.refusal else [kernel, *[_REFUSED] * (not case.selected)]
        return any((key, case.name, x) in self._peers_rows for x in wanted)

    def count_point(self) -> None:
        self.skipped += 1

    def has_point(
        self, point: Point, problem: Problem | None, cases: Sequence[Case] | None
    ) -> bool:
        if cases is None and self._keeps_candidates:
            return False
        key, wanted = self._key(point, problem), self._wanted(point, problem, cases or ())
        rows = self._made.find(key, wanted)
        if cases is not None and not cases:  # A refusal counts only for a run that refuses too.
            found = bool(rows or self._refused.find(key, wanted))
        else:  # Another release may have tried other candidates, so they are only counted.
            needed = len({*cases}) if cases and self._keeps_candidates else 1
            found = len({row.flags for row in rows}) >= needed
        self.skipped += found
        if found and problem and rows:
            self._remember(problem, min(rows, key=lambda row: row.rank))
        return found

    def _wanted(
        self, point: Point, problem: Problem | None, cases: Sequence[Case]
    ) -> dict[str, str]:
        """A given value may stand for a choice, as `heuristic` does. The cases have made it."""
        names = self._matched if problem else self._spellings
        chosen, wanted = [case.flags() for case in cases], {}
        for name in filter(point.flags.__contains__, names):
            given = point.flags[name]
            value, *others = {text(flags.get(name, given)) for flags in chosen} or {text(given)}
            if not others:
                wanted[name] = self._spellings[name][value]
        return wanted

    def _remember(self, problem: Problem, row: _Stored) -> None:
        subject = row.key if self._settings.tune or self._settings.best else row
        _, other = self._best.get(subject, (problem, row))
        self._best[subject] = problem, min(other, row, key=lambda row: row.rank)

    def kernels(self) -> Iterator[dict[str, object]]:
        """Yield the flags of each finished point's best sound row; in a search, each problem's."""
        for problem, row in self._best.values():
            if not row.rank[0]:
                own = zip(self._kernel.names, row.flags[len(self._problem.names) :], strict=True)
                yield {name: x for name, x in (*problem.cells().items(), *own) if text(x)}


def _as_matched(label: str) -> str:
    """Return a label as it reads after being written, and perhaps saved by pandas or Excel."""
    label = label.encode(errors="backslashreplace").decode().strip().replace("\r\n", "\n")
    return label.removesuffix(".0") if label.removesuffix(".0").isdigit() else label
