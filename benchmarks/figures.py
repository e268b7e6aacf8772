"""Writes the stored rows into the manual, as tables and plots.

A table stands between the lines `<!-- table: NAME -->` and `<!-- end -->`.
"""

import hashlib
import re
from collections.abc import Callable, Mapping

from matplotlib.axes import Axes

import transcripts
from parts import PICTURES, pages
from tables import race, table
from tileprof.reports.plots.figures import new_figure

_TABLE = re.compile(r"(<!-- table: (\w+) -->\n).*?(?=<!-- end -->)", re.DOTALL)
_PLOTTED = {
    "dense": "dense bf16",
    "other_layers": "other models' layers",
    "fused": "fused layers",
    "scaled": "scaled fp8",
    "experts": "experts",
    "gradients": "experts' gradients",
}

Points = list[tuple[str, float]]


def filled(page: str) -> str:
    return _TABLE.sub(lambda x: f"{x[1]}{table(x[2])}\n", transcripts.filled(page))


def _speedups() -> Points:
    return [(name, x) for part, name in _PLOTTED.items() for x in race(part).Speedup]


def _draw_speedups(axes: Axes, names: list[str], ratios: list[float]) -> None:
    axes.scatter(ratios, names, alpha=0.6)
    axes.axvline(1, color="black", linewidth=1)
    axes.grid(axis="x", alpha=0.3)
    axes.set(xlabel="times as fast as torch's best call", title="Each problem, without tuning")


def _ladder() -> Points:
    return [(x.variant, x.Speedup) for x in race("ladder").itertuples()]


def _draw_ladder(axes: Axes, names: list[str], shares: list[float]) -> None:
    axes.barh(names, shares)
    axes.set(
        xlim=(0, 1), xlabel="share of a copy's speed", title="A transpose of 2048 x 4096 in f32"
    )


PLOTS: Mapping[str, tuple[Callable[[], Points], Callable[..., None]]] = {
    "speed.png": (_speedups, _draw_speedups),
    "ladder.png": (_ladder, _draw_ladder),
}


def digest(points: Points) -> str:
    """A picture carries it, since its pixels depend on matplotlib's version."""
    return hashlib.sha256(repr([(name, f"{x:.3f}") for name, x in points]).encode()).hexdigest()


def write() -> None:
    for page, text in {page: filled(page.read_text()) for page in pages()}.items():
        page.write_text(text)
    for name, (points, draw) in PLOTS.items():
        figure = new_figure(7, 3.2)
        draw(axes := figure.subplots(), *map(list, zip(*points(), strict=True)))
        axes.invert_yaxis()
        figure.savefig(PICTURES / name, metadata={"Source": digest(points())})
