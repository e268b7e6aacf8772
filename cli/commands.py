"""The click command of an operation, built from its flags and the options of a run."""

import sys
from collections.abc import Iterable, Sequence

import click

from ..ops.errors import TooLarge
from ..ops.flags.values import Given
from ..ops.operation import Operation
from ..profiles.flags.arguments import read_arguments, unknown_flag, usual_name
from ..profiles.flags.options import OPTIONS, Option
from ..reports.terminal.progress import notice
from . import drop_in
from .help import sections, write_sections


class FlagsCommand(click.Command):
    """Takes an operation's flags under all their spellings, `options` of a run, and `own` ones."""

    def __init__(
        self,
        operation: Operation,
        options: Iterable[Option],
        help: str,
        own: Sequence[click.Option] = (),
    ) -> None:
        self.operation = operation
        self._sections = sections(operation, options, own)
        params: list[click.Parameter] = [x for listed in self._sections.values() for x in listed]
        super().__init__(operation.name, params=params, help=help)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        write_sections(self._sections, ctx, formatter)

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
            OPTIONS.values(),
            f"{operation.help}\n\nTo sweep a flag of the problem or the kernel, give it a list "
            "(64,128) or a range (64:512:64 or 64:512:x2). A size may follow another (--n=m). "
            "A flag that is shown without a value also takes =true and =false. "
            "Defaults are in square brackets.",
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
