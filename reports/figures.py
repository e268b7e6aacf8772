"""What all plots share: the kinds of file, and matplotlib without a display."""

from __future__ import annotations

import io
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..ops.errors import Refusal
from .writers import check_writable, replace_file, writing

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def check_plot(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg"):
        raise Refusal(f"--plot={path}: name a .png or .svg file")
    check_writable("plot", path)


def new_figure(width: float, height: float) -> Figure:
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), dpi=130, layout="constrained")


def plain(label: object) -> str:
    """Users' text is no formula."""
    return str(label).replace("$", r"\$")


def number_axis(axes: Any, xs: Sequence[float]) -> None:
    """For rising values: logarithmic if their steps grow, and with a tick at each of a few."""
    if len(xs) > 3 and xs[0] > 0 and xs[-1] - xs[-2] >= 4 * (xs[1] - xs[0]):
        axes.set_xscale("log", base=2)
    if len(xs) <= 12:
        axes.set_xticks(xs, [f"{x:g}" if x < 1e6 else str(x) for x in xs])


def save(figure: Figure, path: Path) -> None:
    from matplotlib import rc_context

    buffer = io.BytesIO()
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(buffer, format=path.suffix[1:].lower())
    with writing("plot", path):
        replace_file(path, buffer.getvalue())
