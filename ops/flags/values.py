"""Reads flags' values: numbers, lists and ranges, names and types."""

import difflib
import math
import os
import random
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

from ..columns import text
from ..dtypes import DTYPES, DType, dtype_named
from ..errors import BadValue, Refusal
from ..scalars import MAX_EXTENT

# From one item of a list to its values, among which None leaves a flag open.
Parser = Callable[[str], Collection[Any]]
# For each flag, what stood there each time: a word of the command line, or any Python value.
Given = Mapping[str, Sequence[Any]]

MAX_POINTS = 10_000_000  # of a sweep

_BOOLEANS = {
    **dict.fromkeys(("true", "1", "yes", "on", "t"), True),
    **dict.fromkeys(("false", "0", "no", "off", "f"), False),
}
TYPE_ALIASES = {"e4m3": "fe4m3", "e5m2": "fe5m2"}
FOREIGN_TYPE = re.compile(r"c(f|bf|tf|s|u)\d+|[su][24]|b1|f[468]|fu?e\dm\d")


class Follows(NamedTuple):
    """The value of another flag, at each point."""

    flag: str


class Values:
    """A flag's values, in order. Ranges are never listed, however long."""

    def __init__(self, parts: Sequence[Collection[Any]]) -> None:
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
    has_commas: bool = False  # in one value, so that only repeating the flag makes a list
    implies: Mapping[str, str] | None = None  # other flags' values, which giving this one means
    means: Mapping[Any, Mapping[str, str]] | None = None  # the same, for some of its values

    def read(self, occurrences: Sequence[Any]) -> Values:
        parts = []
        for item in (item for given in occurrences for item in self._items(given)):
            try:
                parts.append(self.parse(item))
            except BadValue as error:
                raise Refusal(f"--{self.name}={item}: {error}") from None
        if (count := sum(map(len, parts))) > MAX_POINTS:
            raise Refusal(f"--{self.name} spans {count:,} points; the limit is {MAX_POINTS:,}")
        return Values(parts)

    def _items(self, given: Any) -> list[str]:
        """Where one value has commas, a Python list is one value, and a list of lists several."""
        if not self.has_commas:
            return items(given)
        nested = isinstance(given, list | tuple) and {*map(type, given)} in ({list}, {tuple})
        return [",".join(items(value)) for value in (given if nested else [given])]


def notation(value: Any) -> str:
    """One Python value as the flags write it: a number, a range, a torch type, a name or a path."""
    if isinstance(value, range) and value:
        return f"{value[0]}:{value[-1]}:{value.step}"
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return text(value.item() if getattr(value, "ndim", None) == 0 else value).strip()


def items(given: Any) -> list[str]:
    """The items of a list, which is written with commas or is any Python collection."""
    if isinstance(given, str):
        return [*map(notation, given.split(","))]
    if isinstance(given, Mapping):
        return [f"{name}:{value}" for name, value in given.items()]
    is_list = isinstance(given, Iterable) and getattr(given, "ndim", None) != 0
    if is_list and not isinstance(given, range):
        return [item for each in given for item in items(each)] or [""]
    return [notation(given)]


def _whole(word: str) -> int:
    if not re.fullmatch(r"[+-]?[0-9]{1,20}", word):
        raise BadValue(
            "give a whole number such as 4096, a list (64,128) or a range (64:512:64 or 64:512:x2)"
        )
    return int(word)


def integers(least: int = 1, most: int = MAX_EXTENT, open_at: int | None = None) -> Parser:
    def parse(item: str) -> Collection[Any]:
        parts = [part.strip() for part in item.lower().split(":")]
        if parts[0] in ("rand", "randlg2") and len(parts) > 1:
            return _Drawn.of(parts[0], [*map(_whole, parts[1:])], least, most)
        if len(parts) > 3:
            raise BadValue("a range is first:last, first:last:step or first:last:xFACTOR")
        first, last = _whole(parts[0]), _whole(parts[:2][-1])
        if len(parts) == 1 and first == open_at:
            return [None]
        if min(first, last) < least or max(first, last) > most:
            raise BadValue(f"give a number from {least} to {most:,}")
        if len(parts) == 3 and parts[2].startswith("x"):
            return _geometric(first, last, parts[2][1:])
        step = _whole(parts[2]) if len(parts) == 3 else 1
        values = range(first, last + (1 if step > 0 else -1), step) if step else range(0)
        if not values:
            raise BadValue(f"a step of {step} never leads from {first} to {last}")
        return values

    return parse


def sizes(*flags: str) -> Parser:
    """Whole numbers, or the name of one of `flags`."""
    numbers = integers()
    return lambda item: [Follows(item.lower())] if item.lower() in flags else numbers(item)


def _geometric(first: int, last: int, word: str) -> list[int]:
    factor = float(word) if re.fullmatch(r"\d{1,9}(\.\d{1,9})?", word) else 0
    if factor < 1.001 or not 0 < first <= last:
        raise BadValue(
            "a geometric range rises from above 0 by a factor above 1, as in 256:8192:x2"
        )
    count = int(math.log((last + 0.5) / first, factor)) + 1
    return list(dict.fromkeys(min(last, round(first * factor**i)) for i in range(count)))


@dataclass(frozen=True)
class _Drawn:
    """cutlass_profiler's random sizes. They never change, so that a run can be resumed."""

    kind: str
    low: int
    high: int
    count: int
    unit: int = 1

    @classmethod
    def of(cls, kind: str, numbers: list[int], least: int, most: int) -> "_Drawn":
        if len(numbers) not in (3, 4) or min(numbers[2:]) < 1:
            raise BadValue(f"write {kind}:min:max:count or {kind}:min:max:count:multiple")
        drawn = cls(kind, *numbers)
        if not max(1, least) <= drawn.low <= drawn.high <= most or drawn.count > MAX_POINTS:
            raise BadValue(
                f"min and max must rise, from {max(1, least)} to {most:,}, "
                f"and the count is at most {MAX_POINTS:,}"
            )
        if drawn.high // drawn.unit * drawn.unit < drawn.low:
            raise BadValue(f"no multiple of {drawn.unit} lies from {drawn.low} to {drawn.high}")
        return drawn

    def __len__(self) -> int:
        return self.count

    def __contains__(self, value: object) -> bool:
        return any(value == drawn for drawn in self)

    def __iter__(self) -> Iterator[int]:
        rng, unit = random.Random(repr(self)), self.unit
        for _ in range(self.count):
            at = rng.random()
            value = self.low + (self.high - self.low) * at
            if self.kind == "randlg2":
                value = self.low * (self.high / self.low) ** at
            yield unit * min(max(round(value / unit), -(-self.low // unit)), self.high // unit)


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
    if known := dtype_named(item):
        return known
    name = item.lower()
    if FOREIGN_TYPE.fullmatch(name) or re.search(r"complex|(int|fp|float)[246](?!\d)", name):
        raise BadValue(
            f"tileprof lacks this complex or sub-byte type; choose from {', '.join(shown)}"
        )
    if "fnuz" in name:
        raise BadValue(f"this is AMD's fp8, with other values; choose from {', '.join(shown)}")
    return lookup(name, dict.fromkeys(shown), "type")


def dtypes(item: str) -> Sequence[DType]:
    return [dtype(item)]


def kernels_flag(read_name: Callable[[str], Any]) -> Flag:
    help = "Kernel names, or patterns with *. Each is read as the flags that it implies."
    return Flag("kernels", lambda item: [read_name(item.strip("\"'"))], "PATTERNS", help)
