"""What makes a problem the problem that it is, declared once on the fields of its dataclass.

The flags, a row's cells, the words that name a problem, the rows that a callable may choose among,
and the baselines that apply are all derived from that declaration, so none can miss a field.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, fields
from enum import IntEnum
from functools import cache
from operator import attrgetter
from typing import Any

from ..columns import text
from ..protocol import SEED
from .values import Flag, integers

Texts = Mapping[str, str]  # A row's cells, under the names of their flags.


class Role(IntEnum):
    """A problem's name lists its fields in this order."""

    SIZE = 0
    BATCH = 1
    SHAPE = 2  # All of a tensor's sizes. Where it is given, it stands for those two.
    OPERAND = 3  # The type and layout of a tensor.
    PITCH = 4  # Of a tensor that has gaps between its lines. It fits only some sizes.
    ARITHMETIC = 5  # It changes what is computed from the tensors.
    SCALAR = 6  # It does so too, but each call may give its own.
    DATA = 7  # It changes only the values that are timed.


@dataclass(frozen=True)
class ProblemFlag(Flag):
    role: Role = Role.ARITHMETIC
    default: Any = None  # A problem's name does not mention this value.
    label: str = "{name}={value}"
    always: bool = False  # A row's Command gives it even at its default.
    matters: Callable[[Texts], bool] = lambda texts: True


BATCH_FLAG = ProblemFlag(
    "batch_count",
    integers(),
    "N",
    "Independent problems in one launch. [1]",
    role=Role.BATCH,
    default=1,
    label="x{value}",
    always=True,
)
SEED_FLAG = ProblemFlag(
    "seed",
    integers(0, 2**62),
    "N",
    f"Seed of the random data. [{SEED}]",
    role=Role.DATA,
    default=SEED,
)


def declared(flag: ProblemFlag) -> Any:
    """Return a dataclass field that `flag` sets."""
    return field(default=flag.default, metadata={"flag": flag})


def nested(kind: type[Any]) -> Any:
    """Return a dataclass field whose own fields are declared."""
    return field(default=kind(), metadata={"nested": kind})


@cache
def declaration(kind: Any) -> dict[str, ProblemFlag]:
    """Return the flags of a dataclass, by the dotted paths of their attributes."""
    found: dict[str, ProblemFlag] = {}
    for each in fields(kind):
        if inner := each.metadata.get("nested"):
            found |= {f"{each.name}.{path}": flag for path, flag in declaration(inner).items()}
        else:
            found[each.name] = each.metadata["flag"]
    return found


def made_from(kind: type[Any], given: Mapping[str, Any]) -> Any:
    """Make the dataclass from values under the names of their flags."""
    found = {}
    for each in fields(kind):
        if inner := each.metadata.get("nested"):
            found[each.name] = made_from(inner, given)
        elif (name := each.metadata["flag"].name) in given:
            found[each.name] = given[name]
    return kind(**found)


@cache
def _reader(kind: Any) -> Callable[[Any], tuple[Any, ...]]:
    return attrgetter(*declaration(kind))


def _values(problem: Any) -> Iterable[tuple[ProblemFlag, Any]]:
    kind: Any = type(problem)
    return zip(declaration(kind).values(), _reader(kind)(problem), strict=True)


def values(problem: Any) -> dict[str, Any]:
    """Return its fields under the names of their flags."""
    return {flag.name: value for flag, value in _values(problem)}


def changed(problem: Any, given: Mapping[str, Any]) -> Any:
    """Return the problem with other values for some of its flags."""
    return made_from(type(problem), {**values(problem), **given})


def cells(problem: Any) -> dict[str, object]:
    """Return the flags that give the problem again."""
    return {
        flag.name: value if isinstance(value, int | float) else str(value)
        for flag, value in _values(problem)
        if flag.always or value != flag.default
    }


def departures(problem: Any, *roles: Role) -> dict[str, Any]:
    """Return the values in those roles that are not the default ones, by flag."""
    return {
        flag.name: value
        for flag, value in _values(problem)
        if flag.role in roles and value != flag.default
    }


def describe(flags: Iterable[Flag], texts: Texts, roles: Collection[Role] = tuple(Role)) -> str:
    """Name a problem by its cells. They may hold values that tileprof itself cannot run."""
    sizes, words = [], []
    declared_flags = (flag for flag in flags if isinstance(flag, ProblemFlag))
    for flag in sorted(declared_flags, key=attrgetter("role")):
        value = texts.get(flag.name)
        if not value or flag.role not in roles:
            continue
        if flag.role == Role.SIZE:
            sizes.append(value)
        elif value != text(flag.default) and flag.matters(texts):
            words.append(flag.label.format(name=flag.name, value=value))
    return " ".join(filter(None, ["x".join(sizes), *words]))
