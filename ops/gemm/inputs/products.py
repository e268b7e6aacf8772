"""The flags of a product of strided tensors, whichever library was called with them."""

from collections.abc import Mapping
from typing import NamedTuple

from ...calls import Listed, TensorInfo, Unlisted
from ...columns import text
from ...dtypes import dtype_named
from ..completion import usual_result

_GUESSED = "their strides were not recorded, so they have torch.nn.Linear's layouts"
_REGROUPED = "the matrices of a batch were shared, interleaved or apart, and now follow each other"


class _Lines(NamedTuple):
    layout: str
    pitch: int  # In elements.
    length: int
    number: int


def transposed(x: TensorInfo) -> TensorInfo:
    def turned(values: tuple[int, ...]) -> tuple[int, ...]:
        return (*values[:-2], values[-1], values[-2])

    return x._replace(sizes=turned(x.sizes), strides=x.strides and turned(x.strides))


def size_words(a: TensorInfo, b: TensorInfo) -> str:
    """Name a product in a message."""
    return f"{a.sizes[-2]}x{b.sizes[-1]}x{a.sizes[-1]}"


def _lines(x: TensorInfo, usual: str) -> _Lines:
    """A stride along a size of 1 means nothing. torch packs a matrix that has no lines."""
    sizes, strides = x.sizes[-2:], x.strides[-2:] if x.strides else None
    found = []
    for layout, inner in (("row", 1), ("column", 0)):
        length, number = sizes[inner], sizes[1 - inner]
        pitch = strides[1 - inner] if strides and number > 1 else length
        if pitch >= length and (not strides or length == 1 or strides[inner] == 1):
            found.append(_Lines(layout, pitch, length, number))
    packed = _Lines("row", sizes[1], sizes[1], sizes[0])
    return min(found, key=lambda x: (x.pitch > x.length, x.layout != usual), default=packed)


def product(
    matrices: Mapping[str, TensorInfo], more: Mapping[str, object], *remarks: str
) -> Listed:
    """`matrices` has A, B and D, and C if it is read. A first of three sizes is their batch.

    A type that follows from A's is left open, so that --A changes the whole problem's.
    """
    a, b = matrices["A"], matrices["B"]
    if 0 in (*a.sizes, *b.sizes):
        return Listed({})
    types = {}
    for name, x in matrices.items():
        if not (dtype := dtype_named(x.dtype)):
            raise Unlisted(size_words(a, b), f"tileprof has no GEMM of the type {x.dtype}")
        types[name] = dtype
    implied = {"B": types["A"], "C": types["D"], "D": usual_result(types["A"], "scales" in more)}
    if types.get("C", types["D"]) != types["D"]:
        del implied["D"]  # An open D would take C's type.
    flags: dict[str, object] = {"m": a.sizes[-2], "n": b.sizes[-1], "k": a.sizes[-1]}
    if len(a.sizes) > 2 and a.sizes[0] > 1:
        flags["batch_count"] = a.sizes[0]
    said = [*remarks, *([] if a.strides else [_GUESSED])]
    for name, x in matrices.items():
        lines = _lines(x, "column" if name == "B" else "row")
        flags[name] = f"{'*' if implied.get(name) == types[name] else types[name]}:{lines.layout}"
        if lines.pitch > lines.length:
            flags[f"ld{name.lower()}"] = lines.pitch
        has_batch = len(x.sizes) > 2 and x.sizes[0] > 1
        if has_batch and x.strides and x.strides[0] != lines.number * lines.pitch:
            said.append(_REGROUPED)
    return Listed(
        {name: text(x) for name, x in (flags | dict(more)).items()}, (*dict.fromkeys(said),)
    )
