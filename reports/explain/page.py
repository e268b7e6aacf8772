"""Explanations side by side as one HTML page, which loads nothing and runs no script."""

import re
from collections.abc import Iterable, Sequence
from html import escape

from ..rows import command
from .code.dsl import Dsl
from .code.program import program
from .galleries import GALLERIES, Figure, Gallery, leading
from .outline import Explanation, LabelledLine, outline

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; margin: 2em; color: #1c1c1c; background: #fff }
h1 { font-size: 1.3em } summary { font-weight: bold; margin: .7em 0 .3em; cursor: pointer }
nav { position: sticky; top: 0; padding: .5em 0; background: #fff; border-bottom: 1px solid #ccc }
nav a { margin-right: .8em; white-space: nowrap } details > div { scroll-margin-top: 6em }
table { border-collapse: collapse; table-layout: fixed; width: 100% }
th { width: 13em; text-align: left; font-weight: normal; color: #555 }
th, td { padding: .15em .6em; vertical-align: top; border-bottom: 1px solid #eee }
td, code { font: 13px/1.5 monospace; white-space: pre-wrap; overflow-wrap: anywhere }
tr.differs { background: #fff6d6 } p { color: #555; margin: .2em 0 .6em }
.sides { display: grid; grid-auto-flow: column; grid-auto-columns: minmax(0, 1fr); gap: 1.5em }
.side { display: flex; flex-wrap: wrap; gap: 1.2em; align-content: start; align-items: start }
.side h3, .side p { flex-basis: 100%; margin: 0 } .side h3 { font-size: 1em }
figure { margin: 0; max-width: 100% } svg { max-width: 100%; height: auto }
.why { color: inherit; white-space: pre-line } details p { max-width: 62em }
"""
_OPEN = ("Why", "Kernel", "Resources", "Findings")


def page(explanations: Sequence[Explanation]) -> str:
    title = escape(" | ".join(x.title(explanations) for x in explanations))
    sections = outline(explanations, in_full=True)
    del sections["Tile order"]  # it is drawn
    why, (sentences,) = next(iter(sections.items()))
    del sections[why]
    figures = {x: [x.figures(each.facts) for each in explanations] for x in GALLERIES}
    firsts = (
        leading(each, [x for x in GALLERIES if figures[x][i]])
        for i, each in enumerate(explanations)
    )
    first = [*filter(None, firsts)][:1]
    drawn = {x.heading: _gallery(explanations, x, figures[x]) for x in figures if any(figures[x])}
    parts = {
        why: _sides(explanations, [[f'<p class="why">{escape(x)}</p>'] for x in sentences.values]),
        **{x.heading: drawn.pop(x.heading) for x in first},
        **{heading: _table(lines) for heading, lines in sections.items()},
        **drawn,
    }
    opened = (*_OPEN, *(x.heading for x in first))
    for heading, texts in (
        ("Code", [program(x.facts, Dsl()) for x in explanations]),
        ("To profile it", [command(x.operation, x.flags) for x in explanations]),
    ):
        parts[heading] = _sides(explanations, [[f"<code>{escape(x)}</code>"] for x in texts])
    links = (
        f'<a href="#part{i}">{escape(re.split("[:,]", x)[0])}</a>' for i, x in enumerate(parts)
    )
    # A browser opens the part that holds a link's target.
    folded = (
        f"<details{' open' * heading.startswith(opened)}><summary>{escape(heading)}</summary>"
        f'<div id="part{number}">{content}</div></details>'
        for number, (heading, content) in enumerate(parts.items())
    )
    return "\n".join(
        [
            f'<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8"><title>{title}</title>',
            f'<link rel="icon" href="data:,"><style>{_STYLE}</style></head><body>',
            f"<nav>{' '.join(links)}</nav><h1>{title}</h1>",
            "<p>In the tables, shaded lines differ.</p>" if len(explanations) > 1 else "",
            *folded,
            "</body></html>\n",
        ]
    )


def _gallery(
    explanations: Sequence[Explanation], gallery: Gallery, figures: Sequence[Sequence[Figure]]
) -> str:
    """What two kernels have in common is drawn for the first."""
    caption, owners = f"<p>{escape(gallery.caption)}</p>", dict[str, str]()
    if all(x == figures[0] for x in figures):
        caption += "<p>These are the same for all the kernels.</p>" * (len(figures) > 1)
        explanations, figures = explanations[:1], figures[:1]

    def shown(figure: Figure, kernel: str) -> str:
        key = repr(figure[1:])
        if key in owners:
            return f"<p>{escape(f'{figure.title}. See {owners[key]}.')}</p>"
        owners[key] = " of ".join(filter(None, (*figure.names[:1], kernel)))
        return f"<figure>{figure.svg()}</figure>"

    contents = [
        [shown(figure, each.title(explanations)) for figure in own]
        for each, own in zip(explanations, figures, strict=True)
    ]
    return caption + _sides(explanations, contents)


def _table(lines: Iterable[LabelledLine]) -> str:
    rows = (
        f'<tr class="{"differs" if line.differs else "same"}"><th>{escape(line.label)}</th>'
        + "".join(f"<td>{escape(value)}</td>" for value in line.values)
        + "</tr>"
        for line in lines
    )
    return f"<table>{''.join(rows)}</table>"


def _sides(explanations: Sequence[Explanation], contents: Sequence[Sequence[str]]) -> str:
    sides = (
        '<div class="side">'
        + (f"<h3>{escape(x.title(explanations))}</h3>" if len(explanations) > 1 else "")
        + f"{''.join(content)}</div>"
        for x, content in zip(explanations, contents, strict=True)
    )
    return f'<div class="sides">{"".join(sides)}</div>'
