"""The entry point: the one place where errors become messages and exit codes."""

import errno
import gc
import io
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress

import click

from ..ops.catalog import OPERATIONS
from ..ops.errors import MachineError, Refusal
from ..version import __version__
from . import drop_in, machine
from .commands import OperationCommand
from .compare import compare
from .explain import explain_group
from .help import InOrder
from .layout import layout
from .plot import plot
from .record import record

USAGE, MACHINE, INTERRUPTED, BROKEN_PIPE = 2, 3, 130, 141


@click.group(
    cls=InOrder,
    commands=[
        *map(OperationCommand, OPERATIONS.values()),
        explain_group(OPERATIONS.values()),
        record,
        compare,
        plot,
        layout,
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
    tileprof transpose --m=2048 --n=4096 --dtype=f32 --variant=all

    With flags and no command, it stands in for cutlass_profiler:

    \b
    tileprof --operation=Gemm --m=4096 --n=4096 --k=4096 --output=report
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
        words, form = tidy(arguments) or ["--help"], None
        if [*arguments[:1]] == [record.name]:  # Another program's words must stay as they are.
            words = [*arguments]
        elif drop_in.is_drop_in(words):
            words, form = drop_in.as_subcommand(words, OPERATIONS), drop_in.MARK
        with tileprof.make_context("tileprof", words, obj=form) as context:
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
        _discard_stdout()
        return BROKEN_PIPE
    except OSError as error:
        if error.errno == errno.ENOSPC and not error.filename:
            _discard_stdout()
            return _fail(
                f"cannot write to stdout, or to a temporary file: {error.strerror}", MACHINE
            )
        return _fail(str(error), MACHINE)
    return code


def _discard_stdout() -> None:
    """Python flushes it on exit, and would report the same failure again."""
    with suppress(OSError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _fail(message: str, code: int) -> int:
    click.echo(f"tileprof: {message}", err=True)
    return code


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # labels may not fit the locale
    gc.set_threshold(200_000)  # sweeps and files make many small objects, and few cycles
    if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:  # a job's time limit is a Ctrl-C too
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(execute(sys.argv[1:]))
