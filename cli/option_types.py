"""click's types and options for the commands that run no sweep."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from ..ops.errors import BadValue
from ..ops.flags.values import lookup
from ..profiles.flags.options import OPTIONS, Option

FILE = click.Path(path_type=Path)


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


class Positive(click.ParamType):
    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = click.FloatRange(0, 1e6).convert(value, param, ctx)
        return number if number > 0 else self.fail(f"{value} is not above 0", param, ctx)


def _read_at_once(option: Option) -> click.Option:
    """One of a run's options, for a command that runs no sweep."""
    return click.Option(
        [f"--{option.name}"],
        metavar=option.metavar,
        help=option.help,
        callback=lambda _, __, word: None if word is None else option.read([word]),
    )


CACHE_DIR, CACHE_LIMIT = (_read_at_once(OPTIONS[name]) for name in ("cache_dir", "cache_limit"))
