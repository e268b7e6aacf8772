"""What a kernel's accesses cost, worked out from the layouts that its trace noted."""

from collections.abc import Callable, Iterator, Mapping
from statistics import fmean
from typing import Any, NamedTuple

from ..arith import ceil_div
from . import banks
from .banks import SECTOR_BYTES, WARP, Request
from .swizzle import Swizzle

Coord = tuple[int, int]
Note = Mapping[str, Any]  # see `kernels.record`
_WARPS, _STEPS = 4, 4  # that are looked at; the rest repeat them
_GLOBAL = ("cp.async", "global")


class GlobalMatrix(NamedTuple):
    """An operand in global memory."""

    shape: tuple[int, int, int]  # with the batches
    strides: Coord  # in elements
    size: int  # of an element


class Addressing(NamedTuple):
    """What a problem adds at run time to the layouts of the trace."""

    matrices: Mapping[str, GlobalMatrix]
    # For a kernel that skews its tile: an access's name and a lane's coordinate -> where the lane
    # goes in shared memory, and in global memory.
    skew: Callable[[str, Coord], tuple[Coord, Coord]] | None = None


class Cost(NamedTuple):
    """Of a warp's request. What does not apply is None."""

    conflicts: int | None = None  # the worst degree
    wavefronts: float | None = None
    sectors: float | None = None
    least_sectors: float | None = None  # that would hold the same bytes


def leaves(nested: Any) -> list[Any]:
    if isinstance(nested, list | tuple):
        return [leaf for part in nested for leaf in leaves(part)]
    return [nested]


def offsets(layout: Note, mode: int) -> list[int]:
    """What each coordinate along one mode adds."""
    found = [0]
    for extent, stride in zip(*(leaves(layout[x][mode]) for x in ("shape", "stride")), strict=True):
        found = [offset + i * stride for i in range(extent) for offset in found]
    return found


def _placement(note: Note, addressing: Addressing) -> Callable[[Coord], int]:
    """A coordinate's offset in the shared tile, before the swizzle."""
    layout = note["shared"]
    if None in leaves(layout["stride"]):  # the operand lies there as it does in global memory
        down, across = addressing.matrices[note["operand"]].strides
        return lambda at: at[0] * down + at[1] * across
    rows, columns = offsets(layout, 0), offsets(layout, 1)
    return lambda at: rows[at[0]] + columns[at[1]]


def _spread(items: list[Any], most: int) -> list[Any]:
    return items if len(items) <= most else [*items[: most - 1], items[-1]]


def _coordinate(note: Note, index: int) -> Coord | None:
    """None outside the tile."""
    column, row = divmod(index, note["rows"])
    return (row, column) if row < note["tile"][0] and column < note["tile"][1] else None


def starts(note: Note, addressing: Addressing) -> list[int]:
    """The values at which a thread begins an access. The others ride along in its vector."""
    values = {x: at for x in offsets(note["layout"], 1) if (at := _coordinate(note, x))}
    if "shared" not in note:
        return list(values)
    place, vector = _placement(note, addressing), note["bytes"] // note["shared"]["element"]
    return [value for value, at in values.items() if place(at) % vector == 0]


def _lanes(note: Note, addressing: Addressing) -> Iterator[list[Coord | None]]:
    """Where each lane starts, for a sample of the requests."""
    threads, steps = offsets(note["layout"], 0), _spread(starts(note, addressing), _STEPS)
    for first in _spread([*range(0, len(threads), WARP)], _WARPS):
        for step in steps:
            request = [_coordinate(note, thread + step) for thread in threads[first : first + WARP]]
            if any(request):
                yield request


def pairs_merge(note: Note) -> bool:
    return "ld.shared" in note["instruction"]


def _requests(
    name: str, note: Note, addressing: Addressing, side: int, address: Callable[[Coord], int]
) -> list[Request]:
    skew = addressing.skew or (lambda _, at: (at, at))
    return [
        [address(skew(name, at)[side]) if at else None for at in request]
        for request in _lanes(note, addressing)
    ]


def shared_requests(name: str, note: Note, addressing: Addressing) -> list[Request]:
    if "shared" not in note:
        return []
    place, swizzle = _placement(note, addressing), Swizzle(*note["shared"]["swizzle"])
    size = note["shared"]["element"]
    return _requests(name, note, addressing, 0, lambda at: swizzle.apply(place(at)) * size)


def global_requests(name: str, note: Note, addressing: Addressing) -> list[Request]:
    if "layout" not in note or not any(word in note["instruction"] for word in _GLOBAL):
        return []
    if matrix := addressing.matrices.get(note["operand"]):
        _, (down, across), size = matrix
    else:  # one run of bytes
        down, across, size = 0, 1, note["shared"]["element"]
    return _requests(name, note, addressing, 1, lambda at: (at[0] * down + at[1] * across) * size)


def shared_cost(name: str, note: Note, addressing: Addressing) -> Cost:
    size, merges = note.get("bytes", 0), pairs_merge(note)
    counts = [
        [banks.wavefronts(phase, size) for phase in banks.phases(request, size, merges)]
        for request in shared_requests(name, note, addressing)
    ]
    return Cost(max(map(max, counts)), fmean(map(sum, counts))) if counts else Cost()


def cost(name: str, note: Note, addressing: Addressing) -> Cost:
    """For the matrix's first tile."""
    found, requests = shared_cost(name, note, addressing), global_requests(name, note, addressing)
    if not requests:
        return found
    size = note["bytes"]
    least = fmean(ceil_div(len({*x} - {None}) * size, SECTOR_BYTES) for x in requests)
    found = found._replace(
        sectors=fmean(banks.sectors(x, size) for x in requests), least_sectors=least
    )
    if (note["instruction"], size) == ("cp.async", 16):
        pairs = zip(requests, shared_requests(name, note, addressing), strict=True)
        sectors, passes = zip(*(banks.bypassing_copy(*pair) for pair in pairs), strict=True)
        return found._replace(
            sectors=fmean(sectors), wavefronts=max(fmean(passes), found.wavefronts or 0)
        )
    return found


def worst_conflict(notes: Mapping[str, Note], addressing: Addressing) -> int:
    """1 where nothing conflicts. TMA and wgmma have the hardware's swizzle, and never do."""
    return max(shared_cost(name, note, addressing).conflicts or 1 for name, note in notes.items())


def depends_on_problem(notes: Mapping[str, Note], addressing: Addressing) -> bool:
    """Whether one kernel's conflicts may differ from problem to problem."""
    strides = [note["shared"]["stride"] for note in notes.values() if "shared" in note]
    return addressing.skew is not None or None in leaves(strides)
