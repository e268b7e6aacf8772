"""`tileprof record`."""

from pathlib import Path

import click

from ..reports.terminal.progress import notice
from .option_types import FILE


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--output",
    type=FILE,
    default="calls.csv",
    metavar="FILE",
    help="Write the list to this CSV or JSON file. [calls.csv]",
)
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
def record(output: Path, command: tuple[str, ...]) -> int:
    """Run a program, and list the GEMMs that it gives to cuBLAS.

    Its child processes count too. The program keeps its input, output, signals and exit code.

    \b
    tileprof record --output=calls.csv -- python serve.py
    tileprof gemm --problems=calls.csv
    """
    from ..session import recording

    return recording.record(command, output, notice)
