"""Pictures of boxes and arrows: a pipeline, its turns in time, shared memory, and the waves."""

import math
from collections.abc import Iterator, Sequence
from html import escape
from typing import NamedTuple

from ..layouts.pictures import EMPTY, PALETTE
from ..terminal.progress import counted
from .facts import Facts

_BLUE, _ORANGE, _GREEN, _RED, _VIOLET, _YELLOW = PALETTE[:6]
_LETTER, _LINE, _TOP = 7.3, 16, 28  # pixels: a 12 px letter, a line of them, the title
_BAR = 720  # pixels, of a bar that is drawn to scale
_TILES_SHOWN, _WAVES_SHOWN, _STAGES_SHOWN = 4, 5, 8


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    lines: Sequence[str] = ()  # They are left out if the box is too narrow.
    fill: str = ""  # With none, it is only a label, set flush left.


class Arrow(NamedTuple):
    """A level one, with a label above it."""

    start: float
    end: float
    y: float
    label: str = ""


class Diagram(NamedTuple):
    boxes: Sequence[Box]
    arrows: Sequence[Arrow] = ()

    def svg(self, title: str) -> str:
        width = round(max(len(title) * 8, *(x.x + x.width for x in self.boxes))) + 2
        height = round(max(x.y + x.height for x in self.boxes)) + _TOP + 2
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            f'viewBox="0 0 {width} {height}" role="img" aria-label="{escape(title)}" '
            'font-family="monospace" font-size="12">'
            f'<text x="2" y="15" font-size="13" font-weight="bold">{escape(title)}</text>'
            f'<g transform="translate(1 {_TOP})">'
            f"{''.join([*map(_box, self.boxes), *map(_arrow, self.arrows)])}</g></svg>\n"
        )


def _text(x: float, y: float, words: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(words)}</text>'


def _box(box: Box) -> str:
    x, y, width, height, lines, fill = box
    first = y + (height - _LINE * len(lines)) / 2 + 12
    if not fill:
        return "".join(_text(x, first + i * _LINE, s, "start") for i, s in enumerate(lines))
    shown = lines if all(len(line) * _LETTER < width for line in lines) else ()
    return (
        f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" '
        f'fill="#{fill}" stroke="#888" stroke-width=".6"/>'
    ) + "".join(_text(x + width / 2, first + i * _LINE, s) for i, s in enumerate(shown))


def _arrow(arrow: Arrow) -> str:
    start, end, y, label = arrow
    back = -7 if end > start else 7
    path = f"M{start} {y:.1f}H{end}m{back} -4L{end} {y:.1f}l{back} 4"
    return f'<path d="{path}" fill="none" stroke="#333"/>' + _text((start + end) / 2, y - 7, label)


def _label(x: float, y: float, words: str, height: float = 22) -> Box:
    return Box(x, y, len(words) * _LETTER, height, [words])


def pipeline(facts: Facts) -> Iterator[tuple[str, Diagram]]:
    if not (plan := facts.analysis.pipeline):
        return
    stages = [f"stage {i}" for i in range(plan.stages)]
    if plan.stages > _STAGES_SHOWN:
        stages[_STAGES_SHOWN - 2 : -1] = ["..."]
    height = max(22 * len(stages), 76 * len(plan.consumers), _LINE * (len(plan.loads) + 3), 110)
    stage, share = height / len(stages), (height + 8) / len(plan.consumers)
    boxes = [Box(0, 0, 190, height, ["producer warp", "", *plan.loads], _ORANGE)]
    boxes += [Box(280, i * stage, 80, stage, [x], _BLUE) for i, x in enumerate(stages)]
    arrows = [Arrow(190, 280, height / 2 - 12, "TMA"), Arrow(280, 190, height / 2 + 20, "empty")]
    for i, lines in enumerate(plan.consumers):
        middle = i * share + (share - 8) / 2
        boxes.append(Box(450, i * share, 240, share - 8, [f"consumer {i + 1}", *lines], _GREEN))
        arrows += [Arrow(360, 450, middle - 8, "full"), Arrow(450, 360, middle + 20, "release")]
        arrows += [Arrow(690, 730, middle)] * (i < plan.storers)
    boxes.append(Box(730, 0, 170, height, ["epilogue", "", *plan.store], _VIOLET))
    title = f"{counted(plan.stages, 'stage')}, {counted(len(plan.consumers), 'consumer')}"
    yield f"One block: {title}", Diagram(boxes, arrows)


def turns(facts: Facts) -> Iterator[tuple[str, Diagram]]:
    """The order in which the busiest block works on its first tiles."""
    if not (plan := facts.analysis.pipeline):
        return
    tiles, consumers = min(_TILES_SHOWN, math.ceil(facts.blocks / facts.wave)), len(plan.consumers)
    left, lead, multiply, store, row = 110, 24, 130, 48, 26
    gap = 0 if plan.takes_turns else 14 if plan.defers_store else store
    names = ["producer", *(f"consumer {i + 1}" for i in range(consumers)), "tensor cores"]
    boxes = [_label(0, i * row, name) for i, name in enumerate(names)]
    cores = (consumers + 1) * row
    boxes.append(Box(left, cores, lead, 22, (), _RED))
    for tile in range(tiles):
        start, is_last = left + lead + tile * (multiply + gap), tile == tiles - 1
        end, exposed = start + multiply, store if is_last else gap
        boxes.append(Box(start - lead, 0, multiply, 22, [f"load tile {tile + 1}"], _ORANGE))
        boxes.append(Box(start, cores, multiply, 22, ["busy"], _GREEN))
        boxes += [Box(end, cores, exposed, 22, ["idle"], _RED)] * (exposed > 0)
        work = f"multiply tile {tile + 1}"
        for i in [tile % consumers] if plan.takes_turns else range(consumers):
            boxes.append(Box(start, (i + 1) * row, multiply, 22, [work], _GREEN))
            if i < plan.storers:
                boxes.append(Box(end, (i + 1) * row, exposed or store, 22, ["store"], _VIOLET))
    if plan.defers_store and tiles > 1:
        words = "A finished tile is only rounded, and is stored while the next is multiplied."
        boxes.append(_label(left, cores + row, words))
    yield "In time, not to scale", Diagram(boxes)


def shared_memory(facts: Facts) -> Iterator[tuple[str, Diagram]]:
    if not (plan := facts.analysis.pipeline):
        return
    limit, boxes, used = facts.card.target.shared_bytes, [], 0
    for i, (name, size, count, unit) in enumerate(plan.regions):
        fill, width = (_BLUE, _ORANGE, _VIOLET, _YELLOW, _GREEN)[i], _BAR * size / limit / count
        left, y = _BAR * used / limit, 52 + 18 * i
        boxes += [Box(left + j * width, 0, width, 44, [name, str(j)], fill) for j in range(count)]
        parts = f" in {counted(count, unit)}" if unit else ""
        boxes.append(Box(0, y + 2, 12, 12, (), fill))
        boxes.append(_label(18, y, f"{name}: {size:,} bytes{parts}, from byte {used:,}", _LINE))
        used += size
    boxes.append(Box(_BAR * used / limit, 0, _BAR * (1 - used / limit), 44, ["unused"], EMPTY))
    yield f"{used:,} of {limit:,} bytes, to scale", Diagram(boxes)


def waves(facts: Facts) -> Iterator[tuple[str, Diagram]]:
    grid, count, boxes = facts.analysis.grid, math.ceil(facts.blocks / facts.wave), list[Box]()
    if not grid.balanced:
        rows = [(f"wave {i + 1:,}", 1.0) for i in range(min(count - 1, _WAVES_SHOWN - 1))]
        if count > _WAVES_SHOWN:
            rows[-1] = (f"waves {_WAVES_SHOWN - 1}-{count - 1:,}", 1.0)
        rows.append((f"wave {count:,}", facts.blocks / facts.wave - count + 1))
        for i, (name, share) in enumerate(rows):
            busy = round(share * facts.wave)
            words = (counted(busy, "block"), f"room for {facts.wave - busy:,} more")
            boxes += _bar(26 * i, name, share, words)
        yield f"{facts.blocks:,} blocks of work, {facts.wave:,} at a time", Diagram(boxes)
    if grid.filled < 1:
        words = (f"{grid.filled:.0%} used", f"{1 - grid.filled:.0%} wasted")
        yield "Padding", Diagram(_bar(0, "the mean tile", grid.filled, words))


def _bar(y: float, name: str, share: float, words: tuple[str, str]) -> list[Box]:
    left, whole = 120, _BAR - 120
    used = Box(left, y, whole * share, 22, words[:1], _GREEN)
    rest = Box(left + used.width, y, whole - used.width, 22, words[1:], _RED)
    return [_label(0, y, name), used, *[rest] * (share < 1)]
