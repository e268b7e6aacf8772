"""The click command of an operation, built from its flags and the options of a run."""

import sys
from collections.abc import Iterable, Mapping, Sequence

import click

from ..ops.errors import TooLarge
from ..ops.flags.values import Flag, Given
from ..ops.operation import Operation
from ..profiles.flags.arguments import read_arguments, unknown_flag, usual_name
from ..profiles.flags.drop_in import UNNEEDED
from ..profiles.flags.options import OPTIONS, Option
from ..reports.terminal.progress import notice
from . import drop_in

Sections = Mapping[str, Sequence[click.Option]]


def _collecting(name: str, metavar: str, help: str, stands_alone: bool) -> click.Option:
    """It only collects words. They are read below the command line, as the API's values are."""
    return click.Option(
        [f"--{name}", name],
        multiple=True,
        metavar=metavar,
        help=help,
        **({"is_flag": False, "flag_value": "true"} if stands_alone else {}),  # type: ignore[arg-type]
    )


def _of_flag(flag: Flag) -> click.Option:
    return _collecting(flag.name, flag.metavar, flag.help, flag.is_switch)


def option_sections(operation: Operation, options: Iterable[Option]) -> Sections:
    sections = {"": [_collecting(name, "", "", stands_alone=True) for name in UNNEEDED]}
    for option in options:
        if option.name == "suite":
            help = option.help if operation.suites else ""
            option = option._replace(metavar="|".join(operation.suites), help=help)
        if option.name == "peers":
            names = f"{', '.join(operation.peers)}, all or none. [cutlass on a B200 or B300]"
            option = option._replace(help=f"{option.help[:-1]}: {names}" if operation.peers else "")
        of_gemms = ("model", "tp", "ep", "training", "problem_sizes_file")
        if option.name in of_gemms and not operation.model_rows:
            option = option._replace(help="")
        made = _collecting(option.name, option.metavar, option.help, option.metavar == "BOOL")
        sections.setdefault(option.section, []).append(made)
    return sections


class FlagsCommand(click.Command):
    """Takes an operation's problem and kernel flags, under all their spellings, and `more`."""

    def __init__(self, operation: Operation, more: Sections, help: str) -> None:
        self.operation = operation
        kernel_flags = sorted(operation.kernel_flags, key=lambda flag: flag.name)
        self._sections = {
            "Problem": [
                *map(
                    _of_flag,
                    (*operation.problem_flags, *operation.form_flags, *operation.report_flags),
                )
            ],
            "Kernel (what is left open, tileprof chooses)": [*map(_of_flag, kernel_flags)],
            **more,
        }
        params: list[click.Parameter] = [x for options in self._sections.values() for x in options]
        super().__init__(operation.name, params=params, help=help)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, options in self._sections.items():
            rows = [
                (f"{option.opts[0]}={option.make_metavar(ctx)}".removesuffix("=BOOL"), option.help)
                for option in options
                if option.help
            ]
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        words = []
        for word in args:
            name, equals, value = word.removeprefix("--").partition("=")
            is_flag = word.startswith("--")
            words.append(
                f"--{usual_name(self.operation, name)}{equals}{value}" if is_flag else word
            )
        try:
            return super().parse_args(ctx, list(words))
        except click.NoSuchOption as error:
            word = next((x for x in words if x.startswith(error.option_name)), error.option_name)
            known = [option.opts[0] for option in self.params]
            raise click.UsageError(unknown_flag(self.operation, word, known), ctx) from None


def given_flags(ctx: click.Context) -> Given:
    return {name: words for name, words in ctx.params.items() if words}


class OperationCommand(FlagsCommand):
    def __init__(self, operation: Operation) -> None:
        super().__init__(
            operation,
            option_sections(operation, OPTIONS.values()),
            f"{operation.help}\n\nProblem and kernel flags take lists (64,128) and ranges "
            "(64:512:64 or 64:512:x2), and a size may follow another (--n=m). "
            "A flag that is shown without a value also takes =true and =false.",
        )

    def invoke(self, ctx: click.Context) -> int:
        from ..session.offers import CommandLine, offering
        from ..session.run import Session

        is_drop_in = ctx.find_root().obj == drop_in.MARK
        session = Session(read_arguments(self.operation, given_flags(ctx), notice, is_drop_in))
        typed = CommandLine("tileprof" if is_drop_in else ctx.command_path, given_flags(ctx))
        try:
            with offering(self.operation, session.space, typed):
                session.sweep(to_stdout=True)
        except (TooLarge, KeyboardInterrupt):
            for line in session.closing_lines():
                notice(line)
            raise
        is_table = session.options.format in (None, "table")
        for line in session.closing_lines():
            print(line, file=sys.stdout if is_table else sys.stderr)
        if missed := session.missed_requirement:
            notice(missed)
        return 1 if missed or session.has_faults else 0
