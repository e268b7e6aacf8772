"""The page's groups of pictures, and which of them shows what holds a kernel back."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from ..layouts.pictures import Grid, svg
from . import diagrams, pictures
from .diagrams import Diagram
from .facts import Facts
from .outline import Explanation
from .pictures import Picture


class Figure(NamedTuple):
    """One drawing, and all the accesses or tiles that look like it."""

    names: list[str]
    words: str
    drawing: Grid | Diagram

    @property
    def title(self) -> str:
        return ": ".join(filter(None, (" = ".join(self.names), self.words)))

    def svg(self) -> str:
        if isinstance(self.drawing, Diagram):
            return self.drawing.svg(self.title)
        return svg(self.title, self.drawing)


class Gallery(NamedTuple):
    heading: str
    caption: str
    topics: Sequence[str]  # The causes and findings that it shows.
    grids: Callable[[Facts], Iterable[Picture]] = lambda _: ()
    diagrams: Sequence[Callable[[Facts], Iterable[tuple[str, Diagram]]]] = ()

    def figures(self, facts: Facts) -> list[Figure]:
        found = [Figure([], *x) for draw in self.diagrams for x in draw(facts)]
        for name, words, grid in self.grids(facts):
            if same := next((x for x in found if x[1:] == (words, grid)), None):
                same.names.append(name)
            else:
                found.append(Figure([name], words, grid))
        return found


_PIPELINE = Gallery(
    "Pipeline",
    "The producer fills a ring of stages in shared memory, one k-tile to a stage. A stage's "
    "'full' barrier tells the consumers that its data has come, and its 'empty' barrier tells "
    "the producer that they have released it.",
    ("stages", "epilogue", "shared", "warps", "decoding", "split"),
    diagrams=(diagrams.pipeline, diagrams.turns),
)
GALLERIES = (
    _PIPELINE,
    Gallery(
        "Tiles in shared memory",
        "A grid shows a tile's first lines, with the byte offset of each piece. Pieces of one "
        "colour lie in the same four banks, so a column of one colour cannot be read at once.",
        (),
        pictures.shared_tiles,
        (diagrams.shared_memory,),
    ),
    Gallery(
        "Banks",
        "One warp's worst request. The 32 banks go across, and each row is one pass through them "
        "(a wavefront). A cell names the lane that is served. Grey banks are idle.",
        ("conflicts",),
        pictures.bank_maps,
    ),
    Gallery(
        "Sectors",
        "One warp's worst request to global memory. Each row is a 32-byte sector that it touches, "
        "and a cell names the first lane that uses those 4 bytes. Grey bytes move for nothing.",
        ("sectors",),
        pictures.sector_maps,
    ),
    Gallery(
        "Thread maps",
        "The top left corner of a tile. A cell is one access, and names the thread that makes it. "
        "Each warp has a colour.",
        ("width", "copies"),
        pictures.thread_maps,
    ),
    Gallery(
        "MMA fragments",
        "The thread (T) that holds each element, and which of its values (V) that is.",
        ("instruction", "shared", "spills"),
        pictures.fragments,
    ),
    Gallery(
        "Waves and padding",
        "A wave is as many blocks as the GPU runs at a time. Red marks SMs that have room but no "
        "work, and the part of a tile that lies outside the matrix.",
        ("waves", "padding", "blocks"),
        diagrams=(diagrams.waves,),
    ),
    Gallery(
        "Tile order",
        "When each tile is visited. Each wave has a colour. The fewer rows and columns a colour "
        "spans, the more input its tiles can share in L2.",
        ("memory", "l2"),
        pictures.tile_order,
    ),
)


def leading(explanation: Explanation, drawn: Sequence[Gallery]) -> Gallery | None:
    """Of those that are drawn, the one for the first of its troubles that has a picture."""
    cause = explanation.why.main_cause
    topics = [x.topic for x in (cause, *explanation.findings) if x]
    fitting = (gallery for topic in topics for gallery in drawn if topic in gallery.topics)
    return next(fitting, _PIPELINE if _PIPELINE in drawn else None)
