"""Measures the manual's figures on this machine's GPU, and writes them into its pages.

Without PARTS it runs them all. Their rows replace those in benchmarks/rows.
"""

import subprocess
import sys

import click

import figures
import transcripts
from parts import PARTS, ROOT, rows_file

GUIDES = "guides"


def _run(command: str, *flags: str) -> None:
    print(f"$ {command}", flush=True)
    if code := subprocess.call([*transcripts.arguments(command), *flags], cwd=ROOT):
        sys.exit(f"That ended with exit code {code}. --resume goes on from the stored rows.")


def measure(part: str) -> None:
    """Go on from the rows that the part has. A script writes its own only at the end."""
    for command in PARTS[part]:
        if command.startswith("tileprof"):
            _run(command, f"--output={rows_file(part)}", "--resume")
        elif not rows_file(part).exists():
            _run(command, f"--output={rows_file(part)}")


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice([*PARTS, GUIDES]))
@click.option("--resume", is_flag=True, help="Keep the stored rows, and measure what is missing.")
@click.option("--pages_only", is_flag=True, help="Measure nothing. This needs no GPU.")
def main(parts: tuple[str, ...], resume: bool, pages_only: bool) -> None:
    if pages_only and (parts or resume):
        raise click.UsageError("--pages_only writes all pages, so give it alone")
    chosen = () if pages_only else parts or (*PARTS, GUIDES)
    if chosen:
        _run("tileprof device")  # Without a GPU, this ends the run before any rows are deleted.
    for part in () if resume else chosen:
        (transcripts.FILE if part == GUIDES else rows_file(part)).unlink(missing_ok=True)
    for part in chosen:
        transcripts.measure() if part == GUIDES else measure(part)
    missing = [part for part in PARTS if not rows_file(part).exists()]
    if missing := missing + [GUIDES] * (not transcripts.are_stored()):
        sys.exit(f"The pages need the rows of {', '.join(missing)}. --resume measures those.")
    figures.write()


if __name__ == "__main__":
    main()
