"""`tileprof explain gemm|transpose`."""

from __future__ import annotations

import json
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ..ops.errors import Refusal
from ..ops.operation import Operation
from ..profiles.flags.arguments import read_arguments
from ..profiles.flags.options import INPUT_FILES, OPTIONS
from ..reports.terminal.progress import notice
from .commands import FlagsCommand, given_flags
from .option_types import FILE, names

if TYPE_CHECKING:
    from ..reports.explain.outline import Explanation

_USED = (
    *(*INPUT_FILES, "suite", "tp", "ep", "training", "ignore_kernels", "operation"),
    *("arch", "cache_dir", "cache_limit", "jobs", "compile_timeout"),
)


class ExplainCommand(FlagsCommand):
    """It takes every flag of a run, so that a row's Command needs only the word `explain`."""

    def __init__(self, operation: Operation) -> None:
        of_a_run = [
            option if name in _USED else option._replace(help="")
            for name, option in OPTIONS.items()
            if name != "format"
        ]
        output = [
            click.Option(
                ["--all", "in_full"],
                type=click.BOOL,
                is_flag=False,
                flag_value="true",
                metavar="BOOL",
                help="Add the layouts, accesses and tile order.",
            ),
            click.Option(
                ["--code"],
                type=names("python", "cpp", dsl="python"),
                is_flag=False,
                flag_value="python",
                metavar="python|cpp",
                help="Print the layouts as a program; for several kernels, its differences.",
            ),
            click.Option(["--format"], type=names("table", "json"), help="What to print. [table]"),
            click.Option(
                ["--html"], type=FILE, metavar="FILE", help="Also write a page with the pictures."
            ),
        ]
        help = (
            f"Say what bounds a {operation.name} kernel, and show its layouts. It needs no GPU.\n\n"
            "With a list, such as --cta_n=64,32, the kernels appear side by side."
        )
        super().__init__(operation, of_a_run, help, output)

    def invoke(self, ctx: click.Context) -> int:
        from ..reports.write.writers import check_writable, keep_apart
        from ..session.explaining import BuildFailed, explain
        from ..session.offers import CommandLine, offering
        from ..session.points import Space

        form, html = ctx.params.pop("format"), ctx.params.pop("html")
        in_full, code = ctx.params.pop("in_full"), ctx.params.pop("code")
        if code and in_full:
            raise Refusal(
                "--code prints a program in place of the text that --all extends; give one"
            )
        given = given_flags(ctx)
        used = {x: words for x, words in given.items() if x in _USED or x in self.operation.flags}
        # Every row's Command has --l2=cold.
        if unused := [
            f"--{x}" for x in given if x not in used and given[x] != ("cold",) and x != "why"
        ]:
            notice(f"explain runs nothing, so it does not use {', '.join(unused)}.")
        if html:
            lists = {f"--{x}": OPTIONS[x].read(given[x]) for x in INPUT_FILES if x in given}
            keep_apart(lists, {"html": html})
            check_writable("html", html)
        arguments = read_arguments(self.operation, used, notice)
        space = Space(arguments, notice)
        shown = {"all": in_full, "code": code, "format": form, "html": html}
        typed = {**used, **{name: [x] for name, x in shown.items() if x}}
        try:
            with offering(self.operation, space, CommandLine(ctx.command_path, typed)):
                advises = bool(html) or form == "json" or not code
                explanations = explain(arguments, space, notice, advises)
        except BuildFailed as failure:
            notice(f"tileprof: {failure}")
            return 1
        if html:
            _write_page(explanations, html)
        if form == "json":
            objects = [
                x.as_json() | ({"code": _program(x, code)} if code else {}) for x in explanations
            ]
            click.echo(json.dumps(objects))
        elif code:
            _print_code(explanations, code)
        else:
            _print(explanations, bool(in_full))
        return 0


def _write_page(explanations: list[Explanation], path: Path) -> None:
    from ..reports.explain.page import page
    from ..reports.write.writers import replace_file, writing

    with writing("html", path):
        replace_file(path, page(explanations).encode())


def _program(explanation: Explanation, language: str) -> str:
    from ..reports.explain.code.cpp import Cpp
    from ..reports.explain.code.dsl import Dsl
    from ..reports.explain.code.program import program

    return program(explanation.facts, Cpp() if language == "cpp" else Dsl())


def _print_code(explanations: list[Explanation], language: str) -> None:
    from ..reports.explain.code.program import difference

    first, *others = explanations
    if not others:
        click.echo(_program(first, language), nl=False)
    for other in others:
        programs = (_program(first, language), _program(other, language))
        found = difference(*programs, (first.title(explanations), other.title(explanations)))
        click.echo(found.strip() or f"{other.title(explanations)} has the same declarations.")


def _print(explanations: list[Explanation], in_full: bool) -> None:
    from ..reports.explain.terminal import print_explanations
    from ..reports.terminal.table import stdout_console

    console, (first, *others) = stdout_console(), explanations
    beside = max(1, console.width // 50 - 1)
    for start in range(0, max(1, len(others)), beside):
        print_explanations(console, [first, *others[start : start + beside]], in_full)


def explain_group(operations: Iterable[Operation]) -> click.Group:
    return click.Group(
        "explain",
        [*map(ExplainCommand, operations)],
        help="Say why a kernel is slow; show its layouts and their code.",
    )
