"""Draws a sweep: its rate against one swept flag, or a heat map for two. More make panels."""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..ops.errors import Refusal
from .figures import check_plot, new_figure, number_axis, plain, save
from .rows import Row

MAX_PANELS = 12
_MAX_TICKS = 24
_MAX_WRITTEN = 150  # cells of a heat map that have room for their numbers


class _Rates(NamedTuple):
    own: float
    baseline: float  # NaN if there is none


Points = dict[tuple[Any, ...], _Rates]


class SweepPlot:
    """`swept` maps flags to their numbers of values; "" stands for a list of problems.

    Each point shows its best final row.
    """

    def __init__(self, path: Path, swept: Mapping[str, int], notice: Callable[[str], None]) -> None:
        check_plot(path)
        self._path, self._names, self._notice = path, list(swept) or [""], notice
        if (panels := math.prod(list(swept.values())[2:])) > MAX_PANELS:
            raise Refusal(
                f"--plot draws two swept flags, and a panel for each value of the others; "
                f"{', '.join(self._names[2:])} make {panels} panels, and the limit is {MAX_PANELS}"
            )
        self._points: Points = {}
        self._titles: dict[str, None] = {}
        self._unit, self._baseline, self._rows = "", "", 0

    def write(self, row: Row) -> None:
        result, outcome = row.result, row.result.outcome
        self._rows += 1
        if not (result.problem and result.case and outcome.time and outcome.final):
            return
        problem = result.problem
        work, self._unit = (
            (problem.flops / 1e9, "TFLOP/s") if problem.flops else (problem.bytes / 1e6, "GB/s")
        )
        rival = outcome.baseline_time.milliseconds if outcome.baseline_time else math.nan
        rates = _Rates(work / outcome.time.milliseconds, work / rival)
        listed = " ".join([*result.labels.values(), problem.size_label])
        others = {"": listed, "kernels": result.case.label}
        key = tuple(row.cells.get(name, others.get(name, "default")) for name in self._names)
        self._points[key] = max(rates, self._points.get(key, rates))
        self._baseline = self._baseline or outcome.baseline
        fixed = [] if {"", "m", "n", "k", "batch_count"} & {*self._names} else [problem.size_label]
        self._titles[
            " ".join([result.operation, *fixed, problem.kind_label, "on", result.device])
        ] = None

    def close(self) -> None:
        if not self._points:
            if self._rows:
                self._notice(f"No row was timed, so {self._path} is not written.")
            return
        if len(self._names) == 1:
            figure = new_figure(8, 4.8)
            self._curve(figure.subplots())
        else:
            figure = self._heat_maps()
        words = [title.split() for title in self._titles]
        figure.suptitle(plain(" ".join(x for x in words[0] if all(x in other for other in words))))
        save(figure, self._path)

    def _curve(self, axes: Any) -> None:
        xs = _ordered([key[0] for key in self._points])
        series = {"tileprof": [self._points[x,].own for x in xs]}
        if self._baseline:
            series[self._baseline] = [self._points[x,].baseline for x in xs]
        numeric = len(xs) > 1 and all(type(x) in (int, float) for x in xs)
        width = 0.8 / len(series)
        for number, (name, ys) in enumerate(series.items()):
            style = {"label": name, "color": ("tab:blue", "0.6")[number], "zorder": 3 - number / 2}
            if numeric:
                axes.plot(xs, ys, marker="o" if len(xs) <= 64 else "", markersize=4, **style)
            else:
                shift = (number - (len(series) - 1) / 2) * width
                axes.bar([i + shift for i in range(len(xs))], ys, width, **style)
        if not numeric:
            _ticks(axes.xaxis, xs, rotation=35, ha="right", rotation_mode="anchor")
        else:
            number_axis(axes, xs)
        axes.set(xlabel=self._names[0], ylabel=self._unit, ylim=(0, None))
        axes.grid(axis="y", alpha=0.3)
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))

    def _heat_maps(self) -> Any:
        from matplotlib.colors import CenteredNorm, Normalize

        xs, ys = (_ordered([key[i] for key in self._points]) for i in (0, 1))
        panels = list(dict.fromkeys(key[2:] for key in self._points))
        own = {key: rates.own for key, rates in self._points.items()}
        maps = [(self._unit, own, "viridis", Normalize(min(own.values()), max(own.values())))]
        if self._baseline:
            ratios = {key: rates.own / rates.baseline for key, rates in self._points.items()}
            reach = max(0.05, *(min(1, abs(x - 1)) for x in ratios.values() if not math.isnan(x)))
            maps.append((f"x {self._baseline}", ratios, "RdBu", CenteredNorm(1, reach)))
        figure = new_figure(6.5 * len(maps), 0.6 + 4.4 * len(panels))
        for panel, row in zip(
            panels, figure.subplots(len(panels), len(maps), squeeze=False), strict=True
        ):
            which = [f"{name}={x}" for name, x in zip(self._names[2:], panel, strict=True)]
            for axes, (unit, values, colours, norm) in zip(row, maps, strict=True):
                grid = [[values.get((x, y, *panel), math.nan) for x in xs] for y in ys]
                image = axes.imshow(
                    grid, colours, norm, aspect="auto", origin="lower", interpolation="nearest"
                )
                figure.colorbar(image, ax=axes)
                axes.set(
                    title=plain(" ".join([unit, *which])),
                    xlabel=self._names[0],
                    ylabel=self._names[1],
                )
                _ticks(axes.xaxis, xs, rotation=35, ha="right", rotation_mode="anchor")
                _ticks(axes.yaxis, ys)
                _write_values(axes, image, grid)
        return figure


def _ordered(values: Sequence[Any]) -> list[Any]:
    distinct = list(dict.fromkeys(values))
    return sorted(distinct) if all(type(x) in (int, float) for x in distinct) else distinct


def _ticks(axis: Any, values: Sequence[Any], **style: Any) -> None:
    shown = range(0, len(values), math.ceil(len(values) / _MAX_TICKS))
    axis.set_ticks(shown, [plain(values[i]) for i in shown], **style)


def _write_values(axes: Any, image: Any, grid: list[list[float]]) -> None:
    cells = [
        (x, y, v) for y, row in enumerate(grid) for x, v in enumerate(row) if not math.isnan(v)
    ]
    for x, y, value in cells if len(grid) * len(grid[0]) <= _MAX_WRITTEN else ():
        red, green, blue, _ = image.cmap(image.norm(value))
        colour = "black" if 0.3 * red + 0.6 * green + 0.1 * blue > 0.5 else "white"
        label = f"{value:.{2 if value < 10 else 0}f}"
        axes.text(x, y, label, ha="center", va="center", color=colour, fontsize=8)
