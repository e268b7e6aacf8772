"""The values of `--shape` and `--perm`."""

import re
from collections.abc import Sequence

from ..errors import BadValue
from ..scalars import MAX_EXTENT
from .axes import MAX_RANK


class Shape(tuple[int, ...]):
    def __str__(self) -> str:
        return "x".join(map(str, self))


class Perm(tuple[int, ...]):
    def __str__(self) -> str:
        return ",".join(map(str, self))


def _numbers(text: str, separator: str, example: str) -> list[int]:
    words = [word.strip() for word in text.strip("()[] ").removesuffix(",").split(separator)]
    if not all(re.fullmatch(r"-?[0-9]{1,20}", word) for word in words):
        raise BadValue(f"give whole numbers, as in {example}")
    if len(words) > MAX_RANK:
        raise BadValue(f"this has {len(words)} dimensions; the limit is {MAX_RANK}")
    return [*map(int, words)]


def read_shapes(item: str) -> Sequence[Shape]:
    """Commas separate shapes that are written with x, and otherwise the sizes of one."""
    texts, separator = (item.lower().split(","), "x") if "x" in item.lower() else ([item], ",")
    shapes = [Shape(_numbers(text, separator, "64x256x56x56")) for text in texts]
    if not all(1 <= extent <= MAX_EXTENT for shape in shapes for extent in shape):
        raise BadValue(f"give sizes from 1 to {MAX_EXTENT:,}")
    return shapes


def read_perm(item: str) -> Sequence[Perm]:
    """As in torch, a negative number counts from the end."""
    given = _numbers(item, ",", "0,2,3,1")
    perm = Perm(dim + len(given) if dim < 0 else dim for dim in given)
    if sorted(perm) != [*range(len(perm))]:
        raise BadValue(f"name each dimension from 0 to {len(perm) - 1} once")
    return [perm]
