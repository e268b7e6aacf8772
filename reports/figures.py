"""What all plots share: the kinds of file, and matplotlib without a display."""

from __future__ import annotations

import io
from pathlib import Path
from typing import TYPE_CHECKING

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


def save(figure: Figure, path: Path) -> None:
    from matplotlib import rc_context

    buffer = io.BytesIO()
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(buffer, format=path.suffix[1:].lower())
    with writing("plot", path):
        replace_file(path, buffer.getvalue())
