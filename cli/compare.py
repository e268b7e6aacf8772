"""`tileprof compare`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ..ops.errors import Refusal
from ..reports.labels import as_text, printable
from ..reports.terminal.progress import counted, notice
from .option_types import FILE, Positive, names

if TYPE_CHECKING:
    import pandas as pd

    from ..reports.compare.comparison import Criteria

_MOST_LISTED = 50  # regressions on stderr; stdout has them all


@click.command()
@click.argument("files", nargs=-1, required=True, type=FILE)
@click.option(
    "--fail_below",
    type=Positive(),
    metavar="RATIO",
    help="Exit with 1 if a speed-up is below this, or if a later file has no correct, timed row "
    "for something in the first.",
)
@click.option(
    "--by",
    type=names("problem", "kernel"),
    default="problem",
    help="Match each problem's best row, or each kernel's own. [problem]",
)
@click.option(
    "--metric",
    type=names("runtime", "speedup", time="runtime"),
    default="runtime",
    help="Compare times, or ratios to the baseline, which hold across cards and days. [runtime]",
)
@click.option(
    "--format",
    "form",
    type=names("table", "csv", "json", "markdown", md="markdown"),
    default="table",
    help="Print a table, csv, json or markdown. [table]",
)
@click.option("--plot", type=FILE, metavar="FILE", help="Draw the comparison, as PNG or SVG.")
def compare(
    files: tuple[Path, ...],
    fail_below: float | None,
    by: str,
    metric: str,
    form: str,
    plot: Path | None,
) -> int:
    """Compare results files: show their speed-ups over the first.

    The files may be tileprof's or cutlass_profiler's: CSV, JSON or saved output.
    """
    if len(files) < 2:
        raise Refusal("give two results files or more: tileprof compare OLD.csv NEW.csv")
    if len(set(files[1:])) < len(files) - 1:
        raise Refusal("a file is given twice")
    if plot:
        from ..reports.plots.figures import check_plot
        from ..reports.write.claims import claimed
        from ..reports.write.writers import keep_apart

        keep_apart({str(path): path for path in files}, {"plot": plot})
        check_plot("plot", plot)
        click.get_current_context().with_resource(claimed("plot", plot))
    from ..reports.compare import comparison, conditions
    from ..reports.read.measurements import read_measurements

    criteria = comparison.Criteria(by == "kernel", metric == "speedup", fail_below)
    sources = [*map(read_measurements, files)]
    table = comparison.compare(sources, criteria)
    differences = conditions.differences(sources, criteria.over_baseline)
    for difference in differences:
        notice(f"Warning: {printable(difference)}")
    for name, count in table.attrs["unused"].items():
        if count:
            notice(f"{printable(name)} holds several runs, so {counted(count, 'row')} went unused.")
    if plot and len(table):
        from ..reports.compare.plot import plot_comparison

        plot_comparison(plot, table, sources, criteria)
    lacking = "has a Speedup" if criteria.over_baseline else "is timed"
    means = [
        f"{name}: geometric mean {mean:.3f} over {counted(count, by)}."
        if count
        else f"{name}: no {by} in common {lacking}."
        for name, (mean, count) in comparison.geometric_means(table).items()
    ]
    failed = table[table.Verdict == comparison.REGRESSION]
    failure = _failure(table, len(failed), fail_below)
    _show(table, form, sources[0].name, criteria, [*filter(None, [failure]), *means, *differences])
    for line in means:
        click.echo(printable(line), err=form != "table")
    if failure:
        notice("\n".join([failure, *_listed(failed)]))
    return 1 if failure else 0


def _failure(table: pd.DataFrame, regressions: int, floor: float | None) -> str:
    if floor is None:
        return ""
    if regressions:
        return (
            f"Below {floor:g}, missing, not run or incorrect: {counted(regressions, 'regression')}."
        )
    return "Nothing could be compared." if table.Speedup.isna().all() else ""


def _listed(failed: pd.DataFrame) -> list[str]:
    from ..reports.compare.table import subjects

    shown = failed.head(_MOST_LISTED)
    lines = [f"  {printable(x)}: {y}" for x, y in zip(shown.File, subjects(shown), strict=True)]
    return (
        lines if len(failed) == len(shown) else [*lines, f"  and {len(failed) - len(shown):,} more"]
    )


def _show(
    table: pd.DataFrame, form: str, first: str, criteria: Criteria, remarks: list[str]
) -> None:
    from ..reports.compare.table import markdown, print_comparison
    from ..reports.terminal.table import stdout_console

    if form == "table":
        print_comparison(stdout_console(), table, first, criteria)
    elif form == "markdown":
        click.echo(markdown(table, first, criteria, remarks))
    elif form == "csv":
        cells = table.map(lambda cell: as_text(cell) if isinstance(cell, str) else cell)
        cells.rename(columns=as_text).to_csv(sys.stdout, index=False)
    else:
        click.echo(table.to_json(orient="records"))
