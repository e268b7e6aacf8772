"""The click options of an operation's commands, in the sections that `--help` shows."""

from collections.abc import Iterable, Mapping, Sequence

import click

from ..ops.operation import Operation
from ..profiles.flags.drop_in import UNNEEDED
from ..profiles.flags.options import COMMON_SECTIONS, COMPATIBLE, LAST_SECTIONS, RESULTS, Option

Sections = Mapping[str, Sequence[click.Option]]  # An option without help is taken, but not shown.

_NAME_WIDTH = 24
_OTHERS = (
    "cutlass_profiler's other flags are accepted too. One that changes nothing here says so. "
    "See docs/reference/cutlass-profiler.md."
)


class InOrder(click.Group):
    """Lists its commands in the order given."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*self.commands]


def sections(
    operation: Operation, options: Iterable[Option], own: Sequence[click.Option]
) -> Sections:
    """Return every option of a command, the most needed first. Its `own` count as results."""
    common, further, compatible = operation.help_sections
    titles = (*common, *COMMON_SECTIONS, *further, *LAST_SECTIONS)
    found: dict[str, list[click.Option]] = {title: [] for title in titles}
    unlisted = dict(operation.flags)
    for title, names in {**common, **further, COMPATIBLE: compatible}.items():
        flags = map(unlisted.pop, names)
        found[title] += [_collecting(x.name, x.metavar, x.help, x.is_switch) for x in flags]
    for option in (_fitted(operation, x) for x in options):
        made = _collecting(option.name, option.metavar, option.help, option.metavar == "BOOL")
        found[option.section].append(made)
    found[RESULTS] += own
    found[COMPATIBLE] += [_collecting(x.name, "", "", x.is_switch) for x in unlisted.values()]
    found[COMPATIBLE] += [_collecting(name, "", "", stands_alone=True) for name in UNNEEDED]
    return found


def _collecting(name: str, metavar: str, help: str, stands_alone: bool) -> click.Option:
    """It only collects words. They are read below the command line, as the API's values are."""
    return click.Option(
        [f"--{name}", name],
        multiple=True,
        metavar=metavar,
        help=help,
        **({"is_flag": False, "flag_value": "true"} if stands_alone else {}),  # type: ignore[arg-type]
    )


def _fitted(operation: Operation, option: Option) -> Option:
    """Hide an option that the operation refuses. It is still read, so that the refusal says why."""
    needs: dict[str, object] = {
        **dict.fromkeys(("model", "tp", "ep", "training"), operation.model_rows),
        "suite": operation.suites,
        "peers": operation.peers,
        "any_m": operation.any_m,
        "timeline": operation.has_timelines,
        "problem_sizes_file": "problem_sizes" in operation.flags,
    }
    if not (option.help and needs.get(option.name, True)):
        return option._replace(help="")
    if option.name == "suite":
        return option._replace(metavar="|".join(operation.suites))
    if option.name == "peers":
        names = f"{', '.join(operation.peers)}, all or none. [none, but cutlass on a B200 or B300]"
        return option._replace(help=f"{option.help[:-1]}: {names}")
    return option


def write_sections(found: Sections, ctx: click.Context, formatter: click.HelpFormatter) -> None:
    for title, options in found.items():
        rows = [(_usage(x, ctx).ljust(_NAME_WIDTH), x.help) for x in options if x.help]
        if rows:
            with formatter.section(title):
                formatter.write_dl(rows, col_max=_NAME_WIDTH)
    formatter.write_paragraph()
    with formatter.indentation():
        formatter.write_text(_OTHERS)


def _usage(option: click.Option, ctx: click.Context) -> str:
    return f"{option.opts[0]}={option.make_metavar(ctx)}".removesuffix("=BOOL")
