"""Reads from a results file what a comparison or a plot needs."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, lru_cache
from pathlib import Path
from sys import intern
from typing import NamedTuple

from ...ops.catalog import OPERATIONS
from ...ops.columns import IMPL, PROVENANCE, text
from ...ops.errors import Refusal
from ...ops.flags.problem_fields import ProblemFlag, Role, describe
from ..labels import from_text
from .results import FlagCells, count, figure, label_columns, picker, results_sheet
from .sheet import Sheet
from .text_file import read_file

_SIZES = (Role.SIZE, Role.BATCH)
_KINDS = tuple(role for role in Role if role not in (*_SIZES, Role.DATA))
_WORDS = ("Provider", "Operation", "Disposition", "Timing", "peers", *IMPL)
_CONDITIONS = ("Device", "Baseline", "Version", *PROVENANCE)

Pairs = tuple[tuple[str, str], ...]


class Measurement(NamedTuple):
    problem: str  # the same text for the same problem, whichever program wrote the row
    kernel: str
    is_users: bool  # The kernel is a function of the user's.
    peer: str  # The library whose kernel it is, if --peers ran it.
    status: str  # "timed", or why the row does not count
    kind: Pairs  # the problem's flags that are no sizes, and not at their defaults
    choices: Pairs  # the kernel's flags
    conditions: Pairs  # the card, the timing method, the date and the versions
    sizes: Pairs = ()
    labels: tuple[str, ...] = ()
    runtime: float = math.nan
    speedup: float = math.nan  # over the baseline
    spread: float = math.nan
    flops: float = 0
    bytes: float = 0


class Source(NamedTuple):
    name: str
    labels: list[str]
    rows: Sequence[Measurement]


def read_measurements(path: Path) -> Source:
    source = measurements_in(path)
    if not source.rows:
        raise Refusal(f"{path} has no rows")
    return source


def measurements_in(path: Path) -> Source:
    sheet = results_sheet(read_file(path))
    kind_of, labels = sheet.places.get("operationkind", -1), label_columns(sheet)
    reader = cache(lambda kind: _Reader(sheet, kind.lower() or "gemm", list(labels)))
    rows = []
    for row in sheet.rows:
        try:
            rows.append(reader(row.cells[kind_of]).read(row.cells))
        except ValueError as error:
            raise sheet.refusal(row, error) from None
    return Source(str(path), list(labels.values()), rows)


def _given(names: Iterable[str], values: Iterable[str]) -> Pairs:
    return tuple([_pair(name, value) for name, value in zip(names, values, strict=True) if value])


@lru_cache(maxsize=4096)
def _pair(name: str, value: str) -> tuple[str, str]:
    """Rows share their pairs, which would else take most of the memory."""
    return name, value


class _Sizes:
    """Reads the sizes of rows, in which each row of a long sweep differs from all others."""

    def __init__(
        self, sheet: Sheet, extents: Sequence[ProblemFlag], batches: Sequence[ProblemFlag]
    ) -> None:
        self._cells, self._count = FlagCells(sheet, [*extents, *batches]), len(extents)
        self._defaults = [text(flag.default) for flag in (*extents, *batches)]
        self._extents = picker(sheet, [flag.name for flag in extents])
        self._form = describe(extents, {flag.name: "{}" for flag in extents})
        names = [flag.name for flag in batches]
        self._batch = cache(
            lambda *values: describe(batches, dict(zip(names, values, strict=True)))
        )

    def read(self, cells: Sequence[str], is_timed: bool) -> tuple[str, Pairs]:
        """Return the words for the sizes, and their flags."""
        if is_timed and "" in self._extents(cells):
            raise ValueError("a size is empty or has no column, though the row has a Runtime")
        values = [
            x or default for x, default in zip(self._cells(cells), self._defaults, strict=True)
        ]
        words = f"{self._form.format(*values)} {self._batch(*values[self._count :])}".rstrip()
        return words, tuple(map(_pair, self._cells.names, values))


class _Reader:
    """Reads the rows of one OperationKind. What many rows share is worked out and kept once."""

    def __init__(self, sheet: Sheet, kind: str, labels: Sequence[int]) -> None:
        operation = OPERATIONS.get(kind, OPERATIONS["gemm"])  # cutlass_profiler has more GEMMs
        declared = [flag for flag in operation.problem_flags if isinstance(flag, ProblemFlag)]
        extents, batches = ([flag for flag in declared if flag.role == role] for role in _SIZES)
        self._kind_flags = [flag for flag in declared if flag.role not in _SIZES]
        self._kinds = FlagCells(sheet, self._kind_flags)
        self._choices = FlagCells(sheet, operation.kernel_flags)
        self._sizes = _Sizes(sheet, extents, batches)
        self._shapes = {flag.name for flag in declared if flag.role == Role.SHAPE}
        self._figures = picker(sheet, ("Runtime", "Speedup", "Spread", "Flops", "Bytes"))
        self._words = picker(sheet, _WORDS)
        self._conditions = picker(sheet, ("l2", "TimingMethod", *_CONDITIONS))
        all_but_sizes = (*self._kinds.names, *self._choices.names, "l2", "TimingMethod")
        self._shared = picker(sheet, (*_WORDS, *_CONDITIONS, *all_but_sizes))
        self._prefix = "" if kind == "gemm" else f"{kind} "
        self._labels, self._delimiter = labels, sheet.delimiter
        self._templates: dict[str, Measurement] = {}

    def read(self, cells: Sequence[str]) -> Measurement:
        key, delimiter = "\0".join(self._shared(cells)), self._delimiter
        if not (like := self._templates.get(key)):
            like = self._templates[key] = self._template(cells)
        runtime, speedup, spread, flops, size_in_bytes = self._figures(cells)
        milliseconds = figure("Runtime", runtime, delimiter)
        has_shape = self._shapes and any(name in self._shapes for name, _ in like.kind)
        size, sizes = ("", ()) if has_shape else self._sizes.read(cells, is_timed=milliseconds > 0)
        return Measurement(
            problem=intern((self._prefix + f"{size} {like.problem}".strip()).strip()),
            kernel=like.kernel,
            is_users=like.is_users,
            peer=like.peer,
            status=like.status if milliseconds > 0 or like.status != "timed" else "not_run",
            kind=like.kind,
            choices=like.choices,
            conditions=like.conditions,
            sizes=sizes,
            labels=tuple([intern(from_text(cells[index])) for index in self._labels]),
            runtime=milliseconds,
            speedup=figure("Speedup", speedup, delimiter) or math.nan,
            spread=figure("Spread", spread, delimiter),
            flops=count("Flops", flops, delimiter),
            bytes=count("Bytes", size_in_bytes, delimiter),
        )

    def _template(self, cells: Sequence[str]) -> Measurement:
        """Return a row without its sizes, labels and figures, which leaves what many rows share."""
        provider, name, disposition, timing, peer, *impl = self._words(cells)
        status = disposition.lower().replace(" ", "_")
        if status in ("passed", "not_verified"):
            status = "screened" if timing.lower() == "screened" else "timed"
        texts = dict(_given(self._kinds.names, self._kinds(cells)))
        texts = _as_cutlass_profiler_implies(texts, name) | texts
        l2, how, *conditions = self._conditions(cells)
        method = _method(
            "tileprof" if peer else provider,
            l2,
            how,
            describe(self._kind_flags, texts, [Role.DATA]),
        )
        return Measurement(
            problem=describe(self._kind_flags, texts, _KINDS),
            kernel=intern(name),
            is_users=provider.lower() == "user",
            peer=peer.lower(),
            status=status,
            kind=_given(texts, texts.values()),
            choices=_given([*self._choices.names, *IMPL], [*self._choices(cells), *impl]),
            conditions=_given(["method", "l2", *_CONDITIONS], [method, l2.lower(), *conditions]),
        )


def _method(provider: str, l2: str, how: str, data: str) -> str:
    words = [
        {"user": "tileprof", "cutlass": "cutlass_profiler"}.get(provider.lower(), provider.lower()),
        f"with {l2.lower()} L2" if l2 else "",
        "in a burst" if how.lower() == "burst" else "",
        f"and {data}" if data else "",
    ]
    return " ".join(filter(None, words))


def _as_cutlass_profiler_implies(texts: Mapping[str, str], kernel: str) -> dict[str, str]:
    """Its old files have no D, which was C, and only a kernel's name shows its fast sums."""
    implied = {
        "D": texts.get("C", ""),
        "fast_accum": "true" if "fastaccum" in kernel.lower() else "",
    }
    return {name: value for name, value in implied.items() if value}
