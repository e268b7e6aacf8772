"""How the tiles and slices of many kernels cover a problem on a card, as arrays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ...hardware.targets import Card
from ..config import GemmConfig
from ..problem import GemmProblem

CYCLES_PER_MICROSECOND = 1800


class SplitMode(IntEnum):
    """`SplitK` as numbers, for arrays. An unsplit kernel is serial, with one slice."""

    SERIAL = 0
    PARALLEL = 1
    STREAM = 2
    CLUSTER = 3


class Split(NamedTuple):
    """How each kernel splits k."""

    mode: Any = SplitMode.SERIAL
    slices: Any = 1

    @classmethod
    def of(cls, configs: Sequence[GemmConfig]) -> Split:
        modes = ("cluster" if x.cluster_k > 1 else x.split_k_mode for x in configs)
        slices = [x.split_k_slices for x in configs]
        return cls(np.array([SplitMode[x.upper()] for x in modes]), np.array(slices))


class Sizes(NamedTuple):
    """What the cost model knows of a problem beyond its kernels' traits."""

    m: float
    n: int
    k: int
    batch: int
    overlaps: bool = False  # Whether it is launched with --use_pdl.
    groups: tuple[int, ...] = ()  # The rows of each one that has any.
    pitches: tuple[int, int] = (0, 0)  # Of A and B, in elements, where they are not packed.

    @classmethod
    def of(cls, p: GemmProblem, overlaps: bool = False) -> Sizes:
        """Groups count as a batch of their mean size."""
        p = p.as_batch
        groups = tuple(filter(None, p.group_sizes))
        m, batch = (p.m / len(groups), len(groups)) if groups else (p.m, p.batch)
        return cls(m, p.n, p.k, batch, overlaps, groups, (p.lda or 0, p.ldb or 0))


def resident_clusters(sms: Any, size: Any) -> Any:
    """Clusters of over two blocks leave SMs of each GPC idle: 132 hold 39 of 3, or 30 of 4."""
    return np.floor(sms * np.where(size > 3, 0.91, np.where(size == 3, 0.89, 1)) / size)


def _count(extent: Any, span: Any, is_ragged: Any, groups: Sequence[int]) -> Any:
    """Return the tiles along one side. Where groups cut it, that is their mean."""
    if not groups:
        return np.ceil(extent / span)
    spans, which = np.unique(span, return_inverse=True)
    means = np.ceil(np.divide.outer(groups, spans)).mean(0)
    return np.where(is_ragged, means[which], np.ceil(extent / span))


@dataclass
class Tiling:
    """M and N are the kernel's own. Any field may differ from kernel to kernel, as in a fit."""

    t: Any  # The kernels' `Traits`.
    m: Any
    n: Any
    k: Any
    batch: Any
    a_pitch: Any  # In bytes.
    b_pitch: Any
    overlaps: Any
    down: Any  # The clusters' tiles along M,
    across: Any  # and along N.
    ragged_m: Any  # Whether groups cut M.
    ragged_n: Any
    largest_group: Any
    mode: Any
    slices: Any
    sms: Any
    l2_capacity: Any
    cycles_per_byte: Any  # Of memory, at its peak.

    @classmethod
    def of(cls, t: Any, p: Sizes, split: Split, card: Card) -> Tiling:
        m, n = np.where(t.swapped, p.n, p.m), np.where(t.swapped, p.m, p.n)
        ragged = (t.swapped == 0, t.swapped > 0) if p.groups else (np.False_, np.False_)
        a, b = (np.where(t.swapped, x, y) for y, x in (p.pitches, p.pitches[::-1]))
        return cls(
            t,
            m,
            n,
            p.k,
            p.batch,
            a_pitch=np.where(a, a, np.where(t.a_along_k, p.k, m)) * t.a_bytes,
            b_pitch=np.where(b, b, np.where(t.b_along_k, p.k, n)) * t.b_bytes,
            overlaps=np.bool_(p.overlaps),
            down=_count(m, t.rows * t.cluster_rows, ragged[0], p.groups),
            across=_count(n, t.columns * t.cluster_columns, ragged[1], p.groups),
            ragged_m=ragged[0],
            ragged_n=ragged[1],
            largest_group=max(p.groups, default=0),
            mode=split.mode,
            slices=split.slices,
            sms=card.sms,
            l2_capacity=card.l2_bytes,
            cycles_per_byte=CYCLES_PER_MICROSECOND / 1000 / card.memory_gbps,
        )

    def __post_init__(self) -> None:
        t = self.t
        self.is_grouped = self.ragged_m | self.ragged_n
        self.cluster = t.cluster_rows * t.cluster_columns
        self.workers = resident_clusters(self.sms, self.cluster)
        self.tiles, self.k_tiles = self.down * self.across * self.batch, np.ceil(self.k / t.depth)
        # The mean part of a tile that lies inside the matrix. Past a group lies the next one.
        self.rows = np.where(self.ragged_m, t.rows, self.m / (self.down * t.cluster_rows))
        self.columns = np.where(
            self.ragged_n, t.columns, self.n / (self.across * t.cluster_columns)
        )
        self.stream = self.mode == SplitMode.STREAM
        self.in_cluster = self.mode == SplitMode.CLUSTER

    @cached_property
    def load(self) -> Any:
        """The waves, as a fraction."""
        in_clusters = resident_clusters(self.sms, self.cluster * self.slices) * self.slices
        return self.tiles * self.slices / np.where(self.in_cluster, in_clusters, self.workers)

    @cached_property
    def waves(self) -> Any:
        return np.ceil(self.load)

    @cached_property
    def together(self) -> Any:
        """The blocks that an SM runs at once."""
        return np.minimum(self.t.resident, self.waves)

    @cached_property
    def steps(self) -> Any:
        """Those of the SM that has most."""
        in_stream = np.ceil(self.tiles * self.k_tiles / self.workers)
        return np.where(self.stream, in_stream, self.waves * np.ceil(self.k_tiles / self.slices))

    @cached_property
    def mean_steps(self) -> Any:
        return self.tiles * self.cluster * self.k_tiles / self.sms

    @property
    def useful(self) -> Any:
        """The share of all multiply-adds that the problem needs."""
        done = self.mean_steps * self.sms * self.t.products
        return self.m * self.n * self.k * self.batch / done

    @cached_property
    def cut(self) -> Any:
        """Whether any tile is cut along k."""
        return np.where(self.stream, self.tiles % self.workers > 0, self.slices > 1)

    @property
    def filling_slices(self) -> Any:
        """The most slices that still make one wave."""
        room = self.workers * np.minimum(self.t.resident, 2) // self.tiles
        return np.maximum(1, np.minimum(room, self.k_tiles))

    def line_bytes(self, rows: Any, columns: Any) -> Any:
        """Return the size of so many whole lines of k, of A and of B."""
        return (rows * self.t.a_bytes + columns * self.t.b_bytes) * self.k

    @cached_property
    def step_bytes(self) -> Any:
        """Those that a block receives in a step."""
        return self.line_bytes(self.rows, self.columns) / self.k_tiles

    @cached_property
    def input_bytes(self) -> Any:
        return self.line_bytes(self.m, self.n) * self.batch

    @cached_property
    def least_bytes(self) -> Any:
        """Of each operand, once."""
        return self.input_bytes + self.m * self.n * self.batch * (self.t.d_bytes + self.t.c_bytes)

    @property
    def reread_bytes(self) -> Any:
        """Each wave reads a band of A and one of B, unless one is small enough to stay in L2."""
        a, b = self.line_bytes(1, 0), self.line_bytes(0, 1)
        band = np.sqrt(self.rows * a * self.columns * b * self.sms)
        more = np.maximum(0, 1.5 * self.tiles / self.workers * band - self.input_bytes)
        return more * (np.minimum(self.m * a, self.n * b) >= self.l2_capacity / 4)

    @cached_property
    def l2_bytes(self) -> Any:
        """The bytes that L2 serves for each SM. Multicast serves a cluster at once."""
        t = self.t
        each = self.line_bytes(self.rows * t.cluster_rows, self.columns * t.cluster_columns)
        return self.tiles * each / self.sms
