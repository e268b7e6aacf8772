"""Predicts the time of many GEMM configs at once, to choose among them.

The prediction only ranks; it is never reported.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..arith import ceil_div
from ..dtypes import F64
from ..targets import Card
from . import hopper_plan, multistage_plan
from .config import GemmConfig
from .kernel import GemmKernel
from .problem import GemmProblem
from .scratch import repacks


class Traits(NamedTuple):
    """What the model needs of a kernel. As arrays, the same for many kernels."""

    wgmma: float
    pingpong: float
    swapped: float
    rows: float
    columns: float
    depth: float
    cluster_rows: float
    cluster_columns: float
    stages: float
    mma_cycles: float  # of one SM for one k-tile
    shared_cycles: float
    resident: float  # blocks on an SM


def traits(kernel: GemmKernel, card: Card) -> Traits:
    rows, columns, depth = kernel.tile
    size = kernel.operands.a.dtype.size
    if kernel.is_wgmma:
        padded = max(rows, 64)
        mma = padded * columns * depth * size / 4096
        reads = padded / 64 * columns / kernel.inst[1] * (64 + kernel.inst[1]) * depth * size
        resident = 1
    else:
        rate = (
            128 / (size / 4)
            if kernel.is_simt
            else 256
            if kernel.operands.accum == F64
            else 2600 / size
        )
        warps = multistage_plan.threads(kernel) // 32
        mma = rows * columns * depth / rate / min(1, warps / 4)
        reads = (rows * kernel.warps[1] + columns * kernel.warps[0]) * depth * size
        copies = sum(
            kernel.tile[s] * depth * size / multistage_plan.stage(kernel, s).copy_bytes
            for s in (0, 1)
        )
        mma += (
            copies / 32
            + 60
            + 20 * (kernel.stages == 2)
            + mma * (multistage_plan.sum_registers(kernel) > 128)
        )
        resident = 1
    assert hopper_plan
    shared = (reads + (rows + columns) * depth * size) / 128
    return Traits(
        kernel.is_wgmma,
        kernel.schedule == "pingpong",
        kernel.swapped,
        rows,
        columns,
        depth,
        *kernel.cluster,
        kernel.stages,
        mma,
        shared,
        resident,
    )


class Model:
    def __init__(
        self, configs: Sequence[GemmConfig], kernels: Sequence[GemmKernel], card: Card
    ) -> None:
        self.card = card
        self.t = Traits(*np.array([traits(kernel, card) for kernel in kernels], dtype=float).T)
        self.repacks = np.array([any(repacks(k, k.input(s)) for s in (0, 1)) for k in kernels])

    def tiles(self, p: GemmProblem) -> np.ndarray:
        t = self.t
        m, n = np.where(t.swapped, p.n, p.m), np.where(t.swapped, p.m, p.n)
        return (
            np.ceil(m / (t.rows * t.cluster_rows))
            * np.ceil(n / (t.columns * t.cluster_columns))
            * p.batch
        )

    def workers(self) -> np.ndarray:
        return self.card.sms // (self.t.cluster_rows * self.t.cluster_columns)

    def filling_slices(self, p: GemmProblem) -> np.ndarray:
        """The most slices that still make one wave."""
        return np.maximum(
            1, np.minimum(self.workers() // self.tiles(p), np.ceil(p.k / self.t.depth))
        )

    def microseconds(self, p: GemmProblem, mode: str, slices: np.ndarray) -> np.ndarray:
        t, size = self.t, p.a.dtype.size
        tiles, workers, k_tiles = self.tiles(p), self.workers(), np.ceil(p.k / t.depth)
        waves = np.ceil(tiles * slices / workers)
        steps = waves * np.ceil(k_tiles / slices)
        if mode == "stream":
            steps = np.ceil(tiles * k_tiles / workers)
        loaded = (t.rows + t.columns) * t.depth * size
        from_l2 = (t.rows / t.cluster_columns + t.columns / t.cluster_rows) * t.depth * size
        step = (
            t.mma_cycles**6
            + t.shared_cycles**6
            + (loaded / 60) ** 6
            + (from_l2 / 45) ** 6
            + 100.0**6
        ) ** (1 / 6)
        epilogue = t.rows * t.columns / 20
        cycles = (
            steps * step
            + epilogue * np.where(t.pingpong, 1, waves)
            + (slices > 1) * (3500 + epilogue * 2)
        )
        cycles += (
            (mode == "stream") * (4000 + 4 * epilogue)
            + (mode == "parallel") * 3000
            + t.swapped * 10
        )
        memory = p.bytes / self.card.memory_gbps / 900
        return ((cycles / 1700) ** 4 + memory**4) ** 0.25 + self.repacks * (3 + 2 * memory)


def tile_order(
    p: GemmProblem, c: GemmConfig, card: Card, raster_order: str | None
) -> tuple[str, int]:
    """The raster order, unless it is given, and the width of a band."""
    order = raster_order or ("along_m" if p.m > p.n else "along_n")
    sides = (c.cta_m * c.cluster_m, c.cta_n * c.cluster_n)
    (across, forward), extent = (sides, p.m) if order == "along_n" else (sides[::-1], p.n)
    workers = card.sms // (c.cluster_m * c.cluster_n)
    square = max(1, round((workers * forward / across) ** 0.5))
    count = ceil_div(extent, across)
    return order, ceil_div(count, max(1, round(count / square)))
