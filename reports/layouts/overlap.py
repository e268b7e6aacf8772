"""Finds two coordinates with one offset, without listing the layout's elements.

They differ by some x, not all zero, with |x[i]| < extent[i] and sum(x[i] * stride[i]) == 0. A
swizzle is one to one, so it neither makes nor removes an overlap.
"""

from itertools import accumulate
from math import gcd
from typing import NamedTuple

from tensor_layouts import Layout, size

from ...ops.errors import Refusal
from .placement import leaves

MAX_STEPS = 400_000  # the problem is NP-hard; three modes of 65,536 need half of this at worst
MAX_LISTED = 2**20


class _Term(NamedTuple):
    """`stride * x`, for x from `least` to `most`."""

    stride: int
    least: int
    most: int
    weight: int  # what one step of x adds to the column-major index; negative with the stride


class _GaveUp(Exception):
    pass


def find_overlap(layout: Layout) -> tuple[int, int] | None:
    """The column-major indices of two elements that collide."""
    terms, weight = [], 1
    for extent, stride in leaves(layout):
        if extent > 1:
            if stride == 0:
                return 0, weight
            terms.append(_Term(abs(stride), 1 - extent, extent - 1, weight * stride // abs(stride)))
        weight *= extent
    terms.sort()
    search = _Search()
    try:
        for count, top in enumerate(terms):
            # By symmetry, the largest stride that takes part steps forward.
            if moves := search.solve((*terms[:count], top._replace(least=1)), 0):
                ends = sum(x for x in moves if x > 0), -sum(x for x in moves if x < 0)
                return min(ends), max(ends)
    except _GaveUp:
        return _by_listing(layout)
    return None


class _Search:
    def __init__(self) -> None:
        self._steps = 0

    def solve(self, terms: tuple[_Term, ...], target: int) -> list[int] | None:
        """Each term's change of index, such that the terms add up to `target`."""
        if not terms:
            return None if target else []
        self._steps += len(terms)
        if self._steps > MAX_STEPS:
            raise _GaveUp
        choices = _choices(terms, target)
        pick = min(range(len(terms)), key=lambda i: _length(choices[i]))
        term, others = terms[pick], terms[:pick] + terms[pick + 1 :]
        for x in choices[pick]:
            if (moves := self.solve(others, target - x * term.stride)) is not None:
                return [*moves, x * term.weight]
        return None


def _length(values: range) -> int:
    return (values.stop - values.start - 1) // values.step  # len() overflows at 2**63


def _choices(terms: tuple[_Term, ...], target: int) -> list[range]:
    """For each term, the values that leave the others a sum within their reach and their gcd."""
    strides = [term.stride for term in terms]
    before = list(accumulate(strides, gcd, initial=0))
    after = list(accumulate(reversed(strides), gcd, initial=0))[::-1]
    if target % after[0]:
        return [range(0)] * len(terms)
    spare_below = target - sum(term.stride * term.least for term in terms)
    spare_above = sum(term.stride * term.most for term in terms) - target
    choices = []
    for i, (stride, least, most, _) in enumerate(terms):
        step = gcd(before[i], after[i + 1]) // after[0] or 1
        residue = target // after[0] * pow(stride // after[0], -1, step)
        first = max(least, most - spare_above // stride)
        last = min(most, least + spare_below // stride)
        choices.append(range(first + (residue - first) % step, last + 1, step))
    return choices


def _by_listing(layout: Layout) -> tuple[int, int] | None:
    if size(layout) > MAX_LISTED:
        raise Refusal(
            "the layout's strides interleave too irregularly to find its overlaps; "
            f"give a part of it with at most {MAX_LISTED:,} elements"
        )
    offsets = [0]
    for extent, stride in leaves(layout):
        offsets = [offset + x * stride for x in range(extent) for offset in offsets]
    first: dict[int, int] = {}
    for index, offset in enumerate(offsets):
        if first.setdefault(offset, index) != index:
            return first[offset], index
    return None
