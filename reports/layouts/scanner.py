"""A cursor over a layout's text, whose refusals point at the place."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from ...ops.errors import Refusal

MAX_CHARACTERS = 4000
MAX_DEPTH = 16
MAX_NUMBER = 2**62

_SHOWN = 40  # characters on each side of a fault
_FILLER = re.compile(r"(?:\s|const\b|(?:::)?(?:cute|cutlass)(?:::|\.))*")
_INTEGER = r"(?:Int|C)\s*<\s*([-+]?[0-9]+)[uUlL]*\s*>|(?:_|(?=[-+0-9]))([-+m]?[0-9]+)[uUlL]*"


class Scanner:
    def __init__(self, text: str, what: str) -> None:
        if len(text) > MAX_CHARACTERS:
            raise Refusal(f"{what} is longer than {MAX_CHARACTERS:,} characters")
        self._text, self._what, self._depth = text, what, 0
        self._move(0)

    def _move(self, place: int) -> None:
        filler = _FILLER.match(self._text, place)
        self.place = filler.end() if filler else place

    def sees(self, pattern: str) -> re.Match[str] | None:
        return re.compile(pattern).match(self._text, self.place)

    def since(self, place: int) -> str:
        return self._text[place : self.place]

    def take(self, pattern: str) -> re.Match[str] | None:
        if match := self.sees(pattern):
            self._move(match.end())
        return match

    def refuse_anywhere(self, pattern: str, reason: str) -> None:
        if match := re.search(pattern, self._text):
            raise self.refusal(reason, match.start())

    def expect(self, pattern: str, wanted: str) -> re.Match[str]:
        if match := self.take(pattern):
            return match
        if self.sees(r"\?|(?:unsigned|long|u?int(?:\d+_t)?)\b"):
            raise self.refusal("this value is known only at run time; put its number in its place")
        raise self.refusal(f"expected {wanted}")

    def integer(self, wanted: str = "a whole number") -> int:
        start, match = self.place, self.expect(_INTEGER, wanted)
        digits = (match[1] or match[2]).replace("m", "-")  # C++ names -1 `_m1`
        if len(digits) > 30 or abs(int(digits)) > MAX_NUMBER:
            raise self.refusal("this number is beyond 2^62", start)
        self.take(r"\{\s*\}")
        return int(digits)

    def finish(self) -> None:
        self.expect(r"\Z", "the end of the text")

    @contextmanager
    def deeper(self) -> Iterator[None]:
        if self._depth >= MAX_DEPTH:
            raise self.refusal(f"the nesting is deeper than {MAX_DEPTH}")
        self._depth += 1
        yield
        self._depth -= 1

    def refusal(self, reason: str, place: int | None = None) -> Refusal:
        place = self.place if place is None else place
        first = max(0, place - _SHOWN)
        shown = "".join(c if c.isprintable() else " " for c in self._text[first : place + _SHOWN])
        where = f"{self._what}, at character {place + 1}"
        return Refusal(f"{where}: {reason}\n  {shown}\n  {' ' * (place - first)}^")
