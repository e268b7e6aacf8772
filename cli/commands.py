"""The click command of an operation, built from its table of flags."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from ..ops.targets import TARGETS
from ..profiles.settings import MODES, Settings
from .operation import Operation
from .values import BadValue, Flag, lookup

CACHE_DIR = click.Option(
    ["--cache_dir"],
    type=click.Path(path_type=Path, file_okay=False),
    metavar="DIR",
    help="Folder of built kernels. [TILEPROF_CACHE_DIR, else the user's cache]",
)


class Named(click.ParamType):
    """A value that is looked up by name, with a hint where the name is unknown."""

    name = "name"

    def __init__(self, known: Mapping[str, Any], **aliases: Any) -> None:
        self._shown, self._known = list(known), {**known, **aliases}

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str:
        return "|".join(self._shown) if len(self._shown) < 4 else "NAME"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return lookup(value, self._known, f"value {value}", self._shown)
        except BadValue as error:
            self.fail(str(error), param, ctx)


def names(*values: str, **aliases: str) -> Named:
    return Named({value: value for value in values}, **aliases)


class Positive(click.FloatRange):
    def __init__(self) -> None:
        super().__init__(0, 1e6)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        return number if number > 0 else self.fail(f"{value} is not above 0", param, ctx)


def _switch(name: str, help: str) -> click.Option:
    return click.Option(
        [name], type=bool, is_flag=False, flag_value=True, metavar="BOOL", help=help
    )


def _run_options(operation: Operation) -> list[click.Option]:
    option, file, count = click.Option, click.Path(path_type=Path), click.IntRange(1)
    seconds = Positive()
    suites = [
        option(["--suite"], type=names(*operation.suites), help="A built-in list of problems.")
    ]
    return [
        option(["--problems"], type=file, metavar="FILE", help="A CSV whose columns are flags."),
        *suites * bool(operation.suites),
        _switch("--tune", "Measure candidates within the given flags, and rank them."),
        option(
            ["--tune_budget"],
            type=count,
            metavar="N",
            help=f"Most candidates. [{Settings.tune_budget}]",
        ),
        _switch("--best", "Keep one row for each problem."),
        option(
            ["--mode"],
            type=names(*MODES, dry_run="enumerate", dry="enumerate"),
            help="profile, build, enumerate or trace. [profile; build with no driver]",
        ),
        option(
            ["--arch", "target"],
            type=Named(TARGETS, **{name.rstrip("a"): t for name, t in TARGETS.items()}),
            help=f"{', '.join(TARGETS)}. [the GPU's, else sm_90a]",
        ),
        option(
            ["--l2"],
            type=names("cold", "warm"),
            help="Rotate buffers past L2, or reuse one. [cold]",
        ),
        option(
            ["--format"], type=names("table", "csv", "json"), default="table", help="For stdout."
        ),
        option(
            ["--output"], type=file, metavar="FILE", help="Also write the rows to this CSV file."
        ),
        CACHE_DIR,
        option(
            ["--jobs"], type=count, metavar="N", help="Compilers at once. [by cores and memory]"
        ),
        option(
            ["--timeout"],
            type=seconds,
            metavar="S",
            help=f"For each kernel's run. [{Settings.timeout}]",
        ),
        option(
            ["--compile_timeout"],
            type=seconds,
            metavar="S",
            help=f"For each build. [{Settings.compile_timeout}]",
        ),
    ]


def _option(flag: Flag) -> click.Option:
    return click.Option(
        [f"--{flag.name}", flag.name],
        multiple=True,
        metavar=flag.metavar,
        help=flag.help,
        hidden=not flag.help,
        **({"is_flag": False, "flag_value": "true"} if flag.is_switch else {}),  # type: ignore[arg-type]
    )


class OperationCommand(click.Command):
    def __init__(self, operation: Operation) -> None:
        self._operation = operation
        kernel_flags = sorted(operation.kernel_flags, key=lambda flag: flag.name)
        self._sections: dict[str, Sequence[click.Option]] = {
            "Problem": [*map(_option, operation.problem_flags)],
            "Kernel (what is left open, tileprof chooses)": [*map(_option, kernel_flags)],
            "Run": _run_options(operation),
        }
        shown = [option for options in self._sections.values() for option in options]
        super().__init__(
            operation.name,
            params=[*shown, *map(_option, operation.report_flags)],
            help=f"{operation.help}\n\n"
            "Problem and kernel flags take lists (64,128) and ranges (64:512:64).",
        )

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, options in self._sections.items():
            with formatter.section(title):
                formatter.write_dl(
                    [(f"{o.opts[0]}={o.make_metavar(ctx)}", o.help or "") for o in options]
                )

    def invoke(self, ctx: click.Context) -> int:
        from .run import run

        return run(self._operation, ctx.params)
