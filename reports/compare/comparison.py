"""Compares results files with the first one, by problem or by kernel."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...profiles.measure.result import FAULTS
from ..read.measurements import Measurement, Pairs, Source
from .newest import last_method, newest

REGRESSION = "regression"


class Criteria(NamedTuple):
    by_kernel: bool = False  # Else a problem is represented by its best row.
    over_baseline: bool = False  # Rows are judged by their ratios to the baseline, not their times.
    floor: float | None = None  # A smaller speed-up is a regression.


class Subject(NamedTuple):
    """What is matched between files."""

    problem: str
    kernel: str
    labels: tuple[str, ...]


def compare(sources: Sequence[Source], criteria: Criteria) -> pd.DataFrame:
    """Return a row for each subject and each file after the first. `Speedup` is over the first.

    The files' labels follow the other columns, and `attrs["labels"]` names them. `attrs["unused"]`
    counts each file's rows that other runs in it supersede.
    """
    numbers: dict[Subject, int] = {}
    subject, bests = _subject_reader(sources, criteria.by_kernel), []
    methods: dict[int, str | None] = {}  # of the first file
    unused = {}
    for place, source in enumerate(sources):
        by_subject = defaultdict(list)
        for row in source.rows:
            by_subject[numbers.setdefault(subject(source, row), len(numbers))].append(row)
        methods = methods or {number: last_method(rows) for number, rows in by_subject.items()}
        is_strict = place > 0 and criteria.floor is not None
        kept = {x: newest(rows, methods.get(x), is_strict) for x, rows in by_subject.items()}
        bests.append(_best(source.labels, kept, criteria))
        unused[source.name] = len(source.rows) - sum(map(len, kept.values()))
    labels = list(dict.fromkeys(name for source in sources for name in source.labels))
    first, subjects, parts = bests[0], pd.DataFrame(list(numbers)), []
    for source, other in zip(sources[1:], bests[1:], strict=True):
        index = first.index.union(other.index, sort=False)
        old, new = first.reindex(index), other.reindex(index)
        part = _paired(old, new, subjects.loc[index], source.name, criteria)
        names = [f"{label}_label" if label in part else label for label in labels]
        for name, label in zip(names, labels, strict=True):
            this, theirs = (
                x.get(f"label {label}", pd.Series(None, index, object)) for x in (new, old)
            )
            part[name] = this.where(this.notna(), theirs).fillna("")
        parts.append(part)
    table = pd.concat(parts, ignore_index=True)
    if criteria.by_kernel:  # candidates that were only screened differ from one tuning to the next
        table = table[~table[["FirstStatus", "Status"]].isin(["screened", "missing"]).all(axis=1)]
    table.attrs = {"labels": names, "unused": unused}
    return table


def _subject_reader(
    sources: Sequence[Source], by_kernel: bool
) -> Callable[[Source, Measurement], Subject]:
    """A label tells subjects apart if it has the same values in every file, as a layer's name has
    and a run's has not. Where a file has several providers, none stands for another.
    """
    values = [
        {name: {row.labels[i] for row in source.rows} for i, name in enumerate(source.labels)}
        for source in sources
    ]
    shared = [name for name, own in values[0].items() if all(x.get(name) == own for x in values)]
    places = {source.name: [*map(source.labels.index, shared)] for source in sources}
    is_mixed = any(len({(row.is_users, row.peer) for row in source.rows}) > 1 for source in sources)
    telling = _telling_flags(sources) if by_kernel else set()

    def labels(source: Source, row: Measurement) -> tuple[str, ...]:
        return tuple(row.labels[i] for i in places[source.name])

    def subject(source: Source, row: Measurement) -> Subject:
        kernel = row.kernel if by_kernel or (is_mixed and row.is_users) else ""
        if is_mixed and row.peer and not by_kernel:
            return Subject(row.problem, row.peer, labels(source, row))
        if telling:
            kernel = _with_flags(kernel, row, telling)
        return Subject(row.problem, kernel, labels(source, row))

    return subject


def _with_flags(kernel: str, row: Measurement, names: Collection[str]) -> str:
    flags = (f"{name}={value}" for name, value in row.choices if name in names)
    return " ".join([kernel, *flags]).strip()


def _telling_flags(sources: Sequence[Source]) -> set[str]:
    """Return the flags, such as swizzle_size, in which one kernel's rows for a problem differ."""
    pairs = set()
    for source in sources:
        first: dict[tuple[str, str], Pairs] = {}
        for row in (row for row in source.rows if row.status != "not_supported"):
            pairs.add((first.setdefault((row.problem, row.kernel), row.choices), row.choices))
    return {name for one, other in pairs for name, _ in {*one} ^ {*other}}


def _best(
    labels: Sequence[str], by_subject: Mapping[int, Sequence[Measurement]], criteria: Criteria
) -> pd.DataFrame:
    """Return each subject's best row, and whether any of its rows was at fault."""
    subjects, kept = zip(*((x, row) for x, own in by_subject.items() for row in own), strict=True)
    fields = ("kernel", "status", "runtime", "speedup", "spread")
    rows = pd.DataFrame({name: [getattr(row, name) for row in kept] for name in fields})
    for index, label in enumerate(labels):
        rows[f"label {label}"] = [row.labels[index] for row in kept]
    rows["subject"], timed = list(subjects), rows.status == "timed"
    rows["runtime"], rows["speedup"] = rows.runtime.where(timed), rows.speedup.where(timed)
    rows["cost"] = 1 / rows.speedup if criteria.over_baseline else rows.runtime
    rows["status"] = rows.status.mask(timed & rows.cost.isna(), "no_baseline")
    rows["sound"] = ~rows.status.isin(FAULTS)
    rows["faulty"] = ~rows.groupby("subject").sound.transform("all")
    rows["skipped"] = rows.status == "not_supported"
    ranked = rows.sort_values(["cost", "runtime", "sound", "skipped"], kind="stable")
    return ranked.drop_duplicates("subject").set_index("subject").loc[rows.subject.unique()]


def _paired(
    old: pd.DataFrame, new: pd.DataFrame, subjects: pd.DataFrame, name: str, criteria: Criteria
) -> pd.DataFrame:
    speedup = old.cost / new.cost
    first_status, status = old.status.fillna("missing"), new.status.fillna("missing")
    has_faults, failed = new.faulty.eq(True), pd.Series(False, old.index)
    if criteria.floor is not None:
        excused = ["missing", "not_supported", *(["screened"] if criteria.by_kernel else [])]
        has_no_ratio = (first_status == "no_baseline") & new.runtime.notna()
        too_slow = ~(speedup >= criteria.floor) & ~has_no_ratio
        failed = ~first_status.isin(excused) & (has_faults | too_slow)
    within = ((speedup - 1).abs() <= old.spread.add(new.spread, fill_value=0)) & ~failed
    verdicts = {
        REGRESSION: failed,
        "within spread": within,
        "faster": speedup > 1,
        "slower": speedup < 1,
        "equal": speedup == 1,
    }
    return pd.DataFrame(
        {
            "Problem": subjects.problem,
            "File": name,
            "FirstOperation": old.kernel,
            "FirstRuntime": old.runtime,
            "FirstStatus": first_status,
            "Operation": new.kernel,
            "Runtime": new.runtime,
            "Status": status,
            "HasFaults": has_faults,
            "Speedup": speedup,
            "WithinSpread": within,
            "Verdict": np.select(list(verdicts.values()), list(verdicts), ""),
            "Kernel": subjects.kernel,
            "FirstOverBaseline": old.speedup,
            "OverBaseline": new.speedup,
        }
    )


def geometric_means(table: pd.DataFrame) -> dict[str, tuple[float, int]]:
    """Return each file's mean over the subjects that it shares with the first, and their number."""
    shared = {str(name): rows.Speedup.dropna() for name, rows in table.groupby("File", sort=False)}
    return {name: (float(np.exp(np.log(x).mean())), len(x)) for name, x in shared.items()}
