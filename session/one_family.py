"""Keeps a sweep over kernel flags within one family, so that its rows differ in those flags."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from ..ops.errors import Refusal
from ..ops.protocol import Case
from ..profiles.sweep.point import Point


def in_one_family(
    points: Sequence[Point], flag: str, choose: Callable[[Point], Case], tell: Callable[[str], None]
) -> Iterator[Point]:
    """The points share a problem. `flag` names the family, and is pinned where they need that."""

    def families(given: dict[str, object]) -> dict[int, object]:
        found = {}
        for number, point in enumerate(points):
            with suppress(Refusal):
                found[number] = choose(point._replace(flags={**point.flags, **given})).flags()[flag]
        return found

    chosen = {} if any(flag in point.flags for point in points) else families({})
    counts = Counter(chosen.values())
    fitting = (x for x, _ in counts.most_common() if families({flag: x}).keys() == chosen.keys())
    if len(counts) > 1 and (family := next(fitting, None)):
        return (
            point._replace(flags={**point.flags, flag: family}, family_flag=flag)
            for point in points
        )
    if len(counts) > 1:
        tell(
            f"No one --{flag} fits all points, so the sweep mixes {' and '.join(map(str, counts))}."
        )
    return iter(points)
