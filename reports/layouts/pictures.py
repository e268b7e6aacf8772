"""A grid of labelled, coloured cells as SVG, PNG or LaTeX.

tensor_layouts.viz colours cells only by a layout, has no LaTeX, and takes seconds for a tile.
"""

import io
from collections.abc import Iterator, Sequence
from html import escape
from itertools import count
from typing import NamedTuple

PALETTE = ("a8c8f0", "f9c68f", "a9dfb0", "f4a9a8", "d3bff0", "f3e790", "9fe0e0", "d9cbbd")
EMPTY = "f4f4f4"

_HEIGHT, _LETTER, _TOP = 18, 7, 40  # pixels: a cell, an 11 px letter at most, the headings
_TITLE_LETTER = 8


class Cell(NamedTuple):
    label: str
    colour: int | None = None  # any whole number, since the palette repeats; None for grey


Grid = Sequence[Sequence[Cell | None]]  # rows of cells; None leaves a gap


class _Frame:
    """Where the cells go, in pixels from the top left."""

    def __init__(self, title: str, grid: Grid) -> None:
        self.rows, self.columns = len(grid), max(map(len, grid), default=0)
        labels = [str(self.columns), *(cell.label for _, _, cell in _cells(grid))]
        self.cell = max(_HEIGHT, 2 * ((max(map(len, labels)) * _LETTER + 7) // 2))
        self.left = len(str(self.rows)) * _LETTER + 8
        self.width = max(self.left + self.columns * self.cell, len(title) * _TITLE_LETTER) + 2
        self.height = _TOP + self.rows * _HEIGHT + 2

    def corner(self, row: int, column: int) -> tuple[int, int]:
        return self.left + column * self.cell, _TOP + row * _HEIGHT

    def anchor(self, row: int, column: int) -> tuple[int, int]:
        """The middle of a label's baseline. Row and column -1 hold the indices."""
        x, y = self.corner(row, column)
        return x + self.cell // 2 if column >= 0 else self.left // 2, y + _HEIGHT - 5

    def indices(self) -> list[tuple[int, int, str]]:
        across = [(*self.anchor(-1, j), str(j)) for j in range(self.columns)]
        return across + [(*self.anchor(i, -1), str(i)) for i in range(self.rows)]

    def labels(self, grid: Grid) -> list[tuple[int, int, str]]:
        return [(*self.anchor(i, j), cell.label) for i, j, cell in _cells(grid) if cell.label]


def _cells(grid: Grid) -> Iterator[tuple[int, int, Cell]]:
    return ((i, j, cell) for i, row in enumerate(grid) for j, cell in enumerate(row) if cell)


def _fill(cell: Cell) -> str:
    return EMPTY if cell.colour is None else PALETTE[cell.colour % len(PALETTE)]


def svg(title: str, grid: Grid) -> str:
    """With no ids, styles or external fonts, so that a page can hold any number of them."""
    frame = _Frame(title, grid)
    outlines: dict[str, list[str]] = {}
    for i, j, cell in _cells(grid):
        x, y = frame.corner(i, j)
        outline = f"M{x} {y}h{frame.cell}v{_HEIGHT}h-{frame.cell}z"
        outlines.setdefault(_fill(cell), []).append(outline)

    def texts(items: list[tuple[int, int, str]]) -> str:
        return "".join(f'<text x="{x}" y="{y}">{escape(text)}</text>' for x, y, text in items)

    paths = "".join(f'<path fill="#{fill}" d="{"".join(d)}"/>' for fill, d in outlines.items())
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{frame.width}" height="{frame.height}" '
        f'viewBox="0 0 {frame.width} {frame.height}" role="img" aria-label="{escape(title)}" '
        'font-family="monospace" font-size="11" text-anchor="middle">'
        '<rect width="100%" height="100%" fill="#fff"/>'
        '<text x="2" y="15" font-size="13" font-weight="bold" text-anchor="start" fill="#000">'
        f'{escape(title)}</text><g stroke="#fff">{paths}</g>'
        f'<g fill="#777">{texts(frame.indices())}</g><g fill="#000">{texts(frame.labels(grid))}</g>'
        "</svg>\n"
    )


def png(title: str, grid: Grid) -> bytes:
    from matplotlib.collections import PolyCollection
    from matplotlib.figure import Figure

    frame = _Frame(title, grid)
    figure = Figure(figsize=(frame.width / 72, frame.height / 72), dpi=144)  # a pixel is a point
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, frame.width), ylim=(frame.height, 0))
    axes.set_axis_off()
    around = ((0, 0), (0, 1), (1, 1), (1, 0))
    boxes = [[frame.corner(i + a, j + b) for a, b in around] for i, j, _ in _cells(grid)]
    fills = [f"#{_fill(cell)}" for _, _, cell in _cells(grid)]
    axes.add_collection(PolyCollection(boxes, facecolors=fills, edgecolors="white"), autolim=False)
    axes.text(2, 15, title, size=13, weight="bold", family="monospace", parse_math=False)
    for colour, items in (("#777777", frame.indices()), ("black", frame.labels(grid))):
        for x, y, text in items:
            axes.text(
                x, y, text, size=11, color=colour, ha="center", family="monospace", parse_math=False
            )
    image = io.BytesIO()
    figure.savefig(image, format="png")
    return image.getvalue()


def latex(title: str, grid: Grid) -> str:
    """A whole document, for pdflatex."""
    frame = _Frame(title, grid)
    names = dict(zip((*PALETTE, EMPTY), count()))
    lines = [
        r"\documentclass[tikz,border=4pt]{standalone}",
        *(rf"\definecolor{{c{n}}}{{HTML}}{{{fill.upper()}}}" for fill, n in names.items()),
        r"\begin{document}",
        r"\begin{tikzpicture}[x=0.8pt,y=-0.8pt,anchor=base,font=\ttfamily\small]",
        rf"\node[anchor=base west] at (0,15) {{{_verbatim(title)}}};",
    ]
    for i, j, cell in _cells(grid):
        x, y = frame.corner(i, j)
        box = f"({x},{y}) rectangle +({frame.cell},{_HEIGHT})"
        lines.append(rf"\draw[white,fill=c{names[_fill(cell)]}] {box};")
    for style, items in (("[gray]", frame.indices()), ("", frame.labels(grid))):
        lines += [rf"\node{style} at ({x},{y}) {{{_verbatim(text)}}};" for x, y, text in items]
    return "\n".join([*lines, r"\end{tikzpicture}", r"\end{document}", ""])


def _verbatim(text: str) -> str:
    return "".join(rf"\symbol{{{ord(c)}}}" if c in r"\{}$&#^_%~" else c for c in text)
