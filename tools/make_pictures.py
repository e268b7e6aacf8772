"""Draws the manual's pictures. It needs no GPU.

    python tools/make_pictures.py

The plots take their figures from the tables of docs/benchmarks.md, so run it when those change.
"""

import shlex
import sys
from itertools import takewhile
from pathlib import Path

from matplotlib.figure import Figure

from tileprof.cli.main import execute
from tileprof.reports.plots.figures import new_figure

DOCS = Path(__file__).parent.parent / "docs"
# Each line of the plot of ratios: the section of its table, and the columns.
RATIOS = {
    "core suite, bf16": ("The core suite", ["Ratio"]),
    "Llama-3-8B's layers": ("Llama-3-8B's layers", ["m = 16", "m = 128", "m = 2048"]),
    "bias and activation": ("Fused layers", ["Ratio"]),
    "gates": ("Gated layers", ["Ratio"]),
    "fp8, tensor scales": ("Scaled fp8", ["tensor"]),
    "fp8, row scales": ("Scaled fp8", ["row"]),
    "fp8, block scales": ("Scaled fp8", ["block"]),
    "experts": ("Layers of experts", ["Tuned"]),
}
LAYOUTS = {
    "plain": '"(8,32):(32,1)" --dtype=tf32 --access=ldmatrix',
    "swizzled": '"(8,32):(32,1)" --dtype=tf32 --access=ldmatrix --swizzle=3,2,3',
}


def column(section: str, name: str) -> dict[str, float]:
    """Return the figures above the means, by the cells before them."""
    text = (
        (DOCS / "reference/benchmarks.md").read_text(encoding="utf-8").split(f"## {section}\n")[1]
    )
    rows = (
        [cell.strip(" `†") for cell in line.split("|")[1:-1]] if line.startswith("|") else []
        for line in text.splitlines()
    )
    place = next(row for row in rows if name in row).index(name)
    _, *body = takewhile(lambda row: row and "geometric mean" not in row, rows)
    return {" ".join(row[:place]): float(row[place]) for row in body}


def speed() -> Figure:
    figure = new_figure(7, 3.2)
    axes = figure.subplots()
    for label, (section, names) in RATIOS.items():
        ratios = [ratio for name in names for ratio in column(section, name).values()]
        axes.scatter(ratios, [label] * len(ratios), alpha=0.6, color="C0")
    axes.axvline(1, color="black", linewidth=1)
    axes.invert_yaxis()
    axes.grid(axis="x", alpha=0.3)
    axes.set_xlabel("times as fast as torch's best call")
    axes.set_title("Each tuned shape, on an H100")
    return figure


def ladder() -> Figure:
    figure = new_figure(7, 3.2)
    axes, rates = figure.subplots(), column("Transposes", "GB/s")
    shares = list(column("Transposes", "Share of a copy").values())
    bars = axes.barh(list(rates), shares, color=["C7" if x == "torch" else "C0" for x in rates])
    axes.bar_label(
        bars, [f"{rate:.0f} GB/s" for rate in rates.values()], padding=-58, color="white"
    )
    axes.invert_yaxis()
    axes.set(xlim=(0, 1), xlabel="share of a copy's rate", title="2048 x 4096 in f32, on an H100")
    return figure


def main() -> None:
    folder = DOCS / "pictures"
    folder.mkdir(exist_ok=True)
    for draw in (speed, ladder):
        draw().savefig(folder / f"{draw.__name__}.png")
    for name, layout in LAYOUTS.items():
        if code := execute(["layout", *shlex.split(layout), f"--output={folder / name}.png"]):
            sys.exit(code)


if __name__ == "__main__":
    main()
