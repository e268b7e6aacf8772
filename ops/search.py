"""From the kernel flags that were given to valid configs, or to a refusal with the nearest fix."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from enum import IntEnum
from itertools import islice
from typing import Any, Generic, NamedTuple, TypeVar

from .errors import Refusal

Pins = Mapping[str, Any]
Config = TypeVar("Config")

_NEIGHBOURS = 60  # valid configs among which the nearest value of a flag is looked for


class Stage(IntEnum):
    """Rules apply in this order, so the config that fails last is the one the user meant."""

    FAMILY = 0
    TYPES = 1
    SHAPE = 2
    SHARED = 3
    REGISTERS = 4
    SIZE = 5


class Objection(NamedTuple):
    stage: Stage
    reason: str
    flags: tuple[str, ...]  # those that could mend it, the cheapest change first
    amount: int = 0  # of what ran out
    always: bool = False  # it holds however the open flags are filled


class Search(Generic[Config]):
    """`complete` fills the open flags in every sensible way, and `judge` applies the rules."""

    def __init__(
        self,
        complete: Callable[[Pins], Iterable[Config]],
        judge: Callable[[Config], Objection | None],
    ) -> None:
        self._complete = complete
        self._judge = judge

    def valid(self, pins: Pins) -> Iterator[Config]:
        return (config for config in self._complete(pins) if self._judge(config) is None)

    def refusal(self, pins: Pins) -> Refusal | None:
        """Why `pins` have no valid config, and the least change that gives them one."""
        first = objection = self._objection(pins)
        if first is None:
            return None
        kept, dropped = dict(pins), []
        while objection:
            blamed = next((flag for flag in (*objection.flags, *kept) if flag in kept), None)
            if blamed is None:
                return Refusal(first.reason)
            del kept[blamed]
            dropped.append(blamed)
            objection = self._objection(kept)
        fix: dict[str, object] = {}
        for flag in reversed(dropped):
            if len(dropped) > 1 and self._objection({**kept, flag: pins[flag]}) is None:
                kept[flag] = pins[flag]
                continue
            values = {getattr(config, flag) for config in islice(self.valid(kept), _NEIGHBOURS)}
            fix[flag] = _nearest(pins[flag], values)
            if fix[flag] is not None:
                kept[flag] = fix[flag]
        return Refusal(first.reason, fix)

    def _objection(self, pins: Pins) -> Objection | None:
        """None if some config is valid; else what stopped the one that came closest."""
        objections = []
        for config in self._complete(pins):
            objection = self._judge(config)
            if objection is None or objection.always:
                return objection
            objections.append(objection)
        return max(objections, key=lambda o: (o.stage, -o.amount))


def _nearest(wanted: Any, values: set[Any]) -> Any:
    """The closest number; None, which drops the flag, where closeness means nothing."""
    if type(wanted) is not int:
        return None
    return min(sorted(filter(None, values)), key=lambda v: abs(math.log(v / wanted)), default=None)
