"""Explanations side by side in a terminal. A star marks the lines that differ."""

from collections.abc import Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from .outline import Explanation, outline


def print_explanations(
    console: Console, explanations: Sequence[Explanation], in_full: bool
) -> None:
    sections, several = outline(explanations, in_full), len(explanations) > 1
    label_width = max(len(line.label) for lines in sections.values() for line in lines)
    for title, lines in sections.items():
        console.print(Text(title, "bold"))
        labelled = any(line.label for line in lines)
        grid = Table.grid(padding=(0, 2), expand=several)
        grid.add_column(width=2 + label_width * labelled, no_wrap=True)
        for _ in explanations:
            grid.add_column(overflow="fold", ratio=1)
        for line in lines:
            style = "yellow" if line.differs else ""
            label = Text(f"{'*' if line.differs else ' '} {line.label}", style or "dim")
            values = (
                line.values if line.differs else [line.values[0], *["="] * len(line.values[1:])]
            )
            grid.add_row(label, *(Text(value, style) for value in values))
        with console.capture() as captured:
            console.print(grid)
        console.file.write("".join(f"{x.rstrip()}\n" for x in captured.get().splitlines()))
        console.file.write("\n" * (in_full or not several))
    keys = ["* differs; = is the same as the first."] * several
    keys += ["--all adds the layouts, and --code their program."] * (not in_full)
    if keys:
        console.print(Text(" ".join(keys), "dim"))
