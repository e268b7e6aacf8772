"""A permutation in its simplest form: the fewest axes that describe the same copy."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, Self

from ..binding import packed_strides
from ..scalars import MAX_EXTENT
from .kernel import VECTOR_BYTES

MAX_RANK = 8


class Axis(NamedTuple):
    """The strides count elements."""

    extent: int
    source: int
    target: int


class Matrices(NamedTuple):
    """A batch of m x n matrices, whose source is contiguous along n, and whose target along m."""

    m: Axis
    n: Axis
    batch: Axis


class Permutation(NamedTuple):
    """A copy from a strided source to a packed target. The target's innermost axis comes first."""

    axes: tuple[Axis, ...]
    size: int  # of an element, in bytes
    alignment: int = VECTOR_BYTES  # of the source's address

    @classmethod
    def of_view(
        cls, shape: Sequence[int], strides: Sequence[int], size: int, alignment: int = VECTOR_BYTES
    ) -> Self:
        """Drop the dimensions of one, and merge those that are adjacent on both sides."""
        axes: list[Axis] = []
        for axis in map(Axis, shape[::-1], strides[::-1], packed_strides(shape)[::-1]):
            if axis.extent == 1:
                continue
            is_adjacent = axes and axis.source == axes[-1].extent * axes[-1].source
            if is_adjacent and axes[-1].extent * axis.extent <= MAX_EXTENT:
                axes[-1] = axes[-1]._replace(extent=axes[-1].extent * axis.extent)
            else:
                axes.append(axis)
        return cls(tuple(axes) or (Axis(1, 1, 1),), size, alignment)

    @classmethod
    def of(cls, shape: Sequence[int], perm: Sequence[int], size: int) -> Self:
        """That of a packed tensor."""
        strides = packed_strides(shape)
        return cls.of_view([shape[i] for i in perm], [strides[i] for i in perm], size)

    @property
    def elements(self) -> int:
        return math.prod(axis.extent for axis in self.axes)

    @property
    def reach(self) -> int:
        """The bytes from the source's first element to the end of its last."""
        return self.size * (1 + sum((axis.extent - 1) * axis.source for axis in self.axes))

    @property
    def source_order(self) -> list[int]:
        """The axes' numbers, from the source's innermost."""
        return sorted(range(len(self.axes)), key=lambda i: self.axes[i].source)

    def shape_and_perm(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Return them as torch would take them, for a packed source."""
        order = self.source_order[::-1]
        perm = tuple(order.index(i) for i in reversed(range(len(order))))
        return tuple(self.axes[i].extent for i in order), perm

    @lru_cache(maxsize=256)  # noqa: B019
    def widened(self) -> Self:
        """Where the innermost axis stays, neighbours move together, as one wider element."""
        inner, *outer = self.axes
        if inner.source != 1:
            return self
        most = max(1, self.alignment // self.size)
        count = math.gcd(most, inner.extent, *(axis.source for axis in outer))
        axes = [Axis(inner.extent // count, 1, 1)] * (inner.extent > count or not outer)
        axes += [Axis(x.extent, x.source // count, x.target // count) for x in outer]
        return self._replace(axes=tuple(axes), size=self.size * count)

    def as_matrices(self) -> Matrices | None:
        """Return None unless this transposes a batch of matrices whose rows do not overlap."""
        if len(self.axes) not in (2, 3):
            return None
        m, n, *others = self.axes
        (batch,) = others or [Axis(1, m.extent * m.source, m.extent * n.extent)]
        return (
            Matrices(m, n, batch)
            if n.source == 1 and m.source >= n.extent and batch.source
            else None
        )
