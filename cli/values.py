"""Reads flags' values: numbers, lists and ranges, names and types."""

import difflib
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from ..ops.dtypes import DTYPES, DType
from ..ops.errors import Refusal
from ..ops.scalars import MAX_EXTENT

Parser = Callable[[str], Sequence[Any]]  # one item of a list -> its values; None leaves a flag open

_BOOLEANS = {
    **dict.fromkeys(("true", "1", "yes", "on", "t"), True),
    **dict.fromkeys(("false", "0", "no", "off", "f"), False),
}
_TYPE_ALIASES = {"e4m3": "fe4m3", "e5m2": "fe5m2"}
_FOREIGN_TYPE = re.compile(r"c(f|bf|tf|s|u)\d+|[su][24]|b1|f[468]|fu?e\dm\d")


class BadValue(ValueError):
    """Says what is wrong with a value, and what would be right."""


class Values:
    """A flag's values, in order. Ranges are never listed, however long."""

    def __init__(self, parts: Sequence[Sequence[Any]]) -> None:
        self._parts = parts

    def __len__(self) -> int:
        return sum(map(len, self._parts))

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(self._parts)


@dataclass(frozen=True)
class Flag:
    name: str
    parse: Parser
    metavar: str
    help: str
    is_switch: bool = False  # it may stand without a value

    def read(self, texts: Sequence[str]) -> Values:
        parts = []
        for item in (item.strip() for text in texts for item in text.split(",")):
            try:
                parts.append(self.parse(item))
            except BadValue as error:
                raise Refusal(f"--{self.name}={item}: {error}") from None
        return Values(parts)


def integers(least: int = 1, most: int = MAX_EXTENT, open_at: int | None = None) -> Parser:
    def number(text: str) -> int:
        if not re.fullmatch(r"[+-]?[0-9]{1,20}", text):
            raise BadValue(
                "give a whole number such as 4096, a list (64,128) or a range (64:512:64)"
            )
        return int(text)

    def parse(item: str) -> Sequence[Any]:
        numbers = [number(part.strip()) for part in item.split(":")]
        if numbers == [open_at]:
            return [None]
        if len(numbers) > 3:
            raise BadValue("a range is first:last or first:last:step")
        first, last, step = [*(numbers * 2)[:2], 1] if len(numbers) < 3 else numbers
        if min(first, last) < least or max(first, last) > most:
            raise BadValue(f"give a number from {least} to {most:,}")
        values = range(first, last + (1 if step > 0 else -1), step) if step else range(0)
        if not values:
            raise BadValue(f"a step of {step} never leads from {first} to {last}")
        return values

    return parse


def reals(item: str) -> Sequence[float]:
    try:
        value = float(item)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise BadValue("give a finite number such as 0.5, or a list (0,1)")
    return [value]


def lookup(item: str, known: Mapping[str, Any], what: str, shown: Sequence[str] = ()) -> Any:
    key = item.lower()
    if key in known:
        return known[key]
    close = difflib.get_close_matches(key, list(known), 1)
    hint = f"did you mean {close[0]}? " if close else ""
    raise BadValue(
        f"unknown {what}; {hint}{'Choose' if hint else 'choose'} from {', '.join(shown or known)}"
    )


def one_of(*names: str, **aliases: Any) -> Parser:
    known = {**{name: name for name in names}, **aliases}
    return lambda item: [lookup(item.replace("-", "_"), known, "value", names)]


def booleans(item: str) -> Sequence[bool]:
    return [lookup(item, _BOOLEANS, "value", ("true", "false"))]


def dtype(item: str, shown: Sequence[str] = tuple(DTYPES)) -> DType:
    name = _TYPE_ALIASES.get(item.lower(), item.lower())
    if name not in DTYPES and _FOREIGN_TYPE.fullmatch(name):
        raise BadValue(f"tileprof has no complex or sub-byte types; choose from {', '.join(shown)}")
    return DTYPES.get(name) or lookup(name, dict.fromkeys(shown), "type")


def dtypes(item: str) -> Sequence[DType]:
    return [dtype(item)]
