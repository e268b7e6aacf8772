"""Draws a results file. What was swept is found from the columns that vary."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from ...ops.errors import Refusal
from ..read.measurements import Measurement, Source
from .figures import distinguishing
from .sweep_plot import MAX_PANELS, Chart, Sample

_FULL_ENOUGH = 0.7  # of a grid, since a sweep skips the points that no kernel can run
_LONGEST_WORDS = 80

Column = Sequence[object]


def plot_stored(source: Source, path: Path, flag: str = "output") -> None:
    rows = [row for row in source.rows if row.status == "timed"]
    if not rows:
        raise Refusal(f"{source.name} has no timed row to draw")
    is_tuned = any(row.status == "screened" for row in source.rows)
    axes = _axes(rows, is_tuned)
    chart = Chart(list(axes))
    for row, key in zip(rows, zip(*axes.values(), strict=True), strict=True):
        conditions = dict(row.conditions)
        device = ["on", conditions["Device"]] if "Device" in conditions else []
        own = (
            "cutlass_profiler" if conditions.get("method", "").startswith("cutlass") else "tileprof"
        )
        chart.add(
            key,
            Sample(
                series=row.kernel if row.is_users else row.peer or own,
                milliseconds=row.runtime,
                flops=row.flops,
                bytes=row.bytes,
                baseline=conditions.get("Baseline", "") if row.speedup > 0 else "",
                speedup=row.speedup,
                title=" ".join([row.problem, *device]),
            ),
        )
    chart.save(path, flag)


def _axes(rows: Sequence[Measurement], is_tuned: bool) -> dict[str, Column]:
    """Problems that form no grid are one axis, "". So are the kernels, named "kernels"."""
    problems = [row.problem for row in rows]
    axes = _grid({}, _columns([dict((*row.sizes, *row.kind)) for row in rows]))
    sizes = _columns([dict(row.sizes) for row in rows]).values()
    is_shown = all(len(set(size)) == 1 or size in axes.values() for size in sizes)
    if not is_shown or _points(axes) < len(set(problems)):
        axes = {"": _listed(rows)}
    if any(row.peer for row in rows):  # Their kernels' flags make no grid with ours.
        series = {(row.problem, row.peer) for row in rows}
        has_several = not is_tuned and len({(x.problem, x.peer, x.choices) for x in rows}) > len(
            series
        )
        if has_several or not axes:
            axes = _grid(axes, {"kernels": _in_words(rows) if has_several else _providers(rows)})
    elif not is_tuned:
        own = [dict(() if row.is_users else row.choices) for row in rows]
        with_kernels = _grid(axes, _columns(own))
        kernels = [row.kernel for row in rows]
        is_whole = _points(with_kernels) >= len({*zip(problems, kernels, strict=True)})
        axes = with_kernels if is_whole else _grid(axes, {"kernels": _in_words(rows)})
    return axes or {"": _listed(rows)}


def _in_words(rows: Sequence[Measurement]) -> list[str]:
    """Name kernels by the flags in which they differ. Where those are too many, their names do."""
    named = (x.kernel if x.is_users else " ".join(f"{a}={b}" for a, b in x.choices) for x in rows)
    kernels, words = [row.kernel for row in rows], distinguishing([*named])
    is_clear = len({*words}) >= len({*kernels}) and max(map(len, words)) <= _LONGEST_WORDS
    return words if is_clear else distinguishing(kernels, "_")


def _providers(rows: Sequence[Measurement]) -> list[str]:
    return [row.kernel if row.is_users else row.peer or "tileprof" for row in rows]


def _columns(flags: Sequence[Mapping[str, str]]) -> dict[str, Column]:
    names = {name: None for each in flags for name in each}
    return {name: _typed([each.get(name, "default") for each in flags]) for name in names}


def _typed(texts: Sequence[str]) -> Column:
    try:
        return [int(x) if x.isdigit() else float(x) for x in texts]
    except ValueError:
        return texts


def _points(axes: Mapping[str, Column]) -> int:
    return len({*zip(*axes.values(), strict=True)}) if axes else 1


def _grid(axes: Mapping[str, Column], candidates: Mapping[str, Column]) -> dict[str, Column]:
    """Add each column that was crossed with the axes so far, and not one that follows from them."""
    found = dict(axes)
    lengths = {name: len(set(column)) for name, column in {**axes, **candidates}.items()}
    # Of flags that change together, the tile is the likeliest to have been swept.
    for name in sorted(candidates, key=lambda x: (-lengths[x], not x.startswith("cta_"))):
        wider = found | {name: candidates[name]}
        sides, before, after = [lengths[x] for x in wider], _points(found), _points(wider)
        is_crossed = after > before and after >= _FULL_ENOUGH * math.prod(sides)
        if is_crossed and math.prod(sides[2:]) <= MAX_PANELS:
            found = wider
    return {name: found[name] for name in (*axes, *candidates) if name in found}


def _listed(rows: Sequence[Measurement]) -> list[str]:
    return distinguishing([" ".join([*row.labels, row.problem]) for row in rows])
