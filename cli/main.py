"""The entry point: the one place where errors become messages and exit codes."""

import io
import os
import sys
from collections.abc import Sequence

import click

from .. import __version__
from ..ops.errors import MachineError, Refusal
from . import machine
from .commands import OperationCommand
from .compare import compare
from .gemm import GEMM
from .layout import layout
from .transpose import TRANSPOSE

USAGE, MACHINE, INTERRUPTED, BROKEN_PIPE = 2, 3, 130, 141


@click.group(
    commands=[
        *map(OperationCommand, (GEMM, TRANSPOSE)),
        layout,
        compare,
        machine.device,
        machine.cache,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="tileprof")
def tileprof() -> None:
    """Build any GEMM or transpose tile in seconds, check every element, and time it.

    \b
    tileprof gemm --m=4096 --n=4096 --k=4096 --A=bf16:row --B=bf16:column
    tileprof gemm --cta_m=256 --cta_n=128 --cta_k=32 --stages=3,4 --output=gemm.csv
    tileprof transpose --m=2048 --n=4096 --dtype=f32
    """


def tidy(arguments: Sequence[str]) -> list[str]:
    """Drop what pasting leaves around arguments, and spell flags' names with underscores."""
    words = []
    for word in filter(None, (argument.strip(" \t\r\n\\\u00a0") for argument in arguments)):
        name, equals, value = word.partition("=")
        words.append(
            f"--{name[2:].replace('-', '_')}{equals}{value}" if word.startswith("--") else word
        )
    return words


def execute(arguments: Sequence[str]) -> int:
    try:
        with tileprof.make_context("tileprof", tidy(arguments) or ["--help"]) as context:
            code = tileprof.invoke(context) or 0
        sys.stdout.flush()
    except click.exceptions.Exit as done:
        return done.exit_code
    except click.UsageError as error:
        where = error.ctx.command_path if error.ctx else "tileprof"
        return _fail(f"{error.format_message()} (see `{where} --help`)", USAGE)
    except Refusal as error:
        return _fail(error.reason, USAGE)
    except MachineError as error:
        return _fail(str(error), MACHINE)
    except KeyboardInterrupt:
        return _fail("interrupted; the finished rows are kept", INTERRUPTED)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes it on exit
        return BROKEN_PIPE
    except OSError as error:
        return _fail(str(error), MACHINE)
    return code


def _fail(message: str, code: int) -> int:
    click.echo(f"tileprof: {message}", err=True)
    return code


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # labels may not fit the locale
    sys.exit(execute(sys.argv[1:]))
