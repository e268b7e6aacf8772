"""The points of a sweep."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ...ops.errors import Refusal


class Point(NamedTuple):
    flags: Mapping[str, Any]  # one value each
    labels: dict[str, str]
    refusal: Refusal | None = None  # if its flags contradict each other
    family_flag: str = ""  # if it was not given, but added to keep our kernels to one family


class NothingValid(Exception):
    """No point of the sweep has a kernel."""

    def __init__(self, point: Point, refusal: Refusal) -> None:
        super().__init__(refusal.reason)
        self.point, self.refusal = point, refusal
