"""The cost model's terms for the cooperative and pingpong kernels."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ...arith import blend, ceil_div
from ..cost.gpc_traffic import GPCS, WGMMA_BYTE_PRODUCTS, fetches, needs_neighbours
from ..cost.score import FLOOR, Step, Terms
from ..cost.tiling import SplitMode, Tiling
from ..cost.traits import SHARED_BYTES_PER_CYCLE, Traits, common_traits
from ..instructions import WGMMA_M
from ..kernel import SplitK
from ..workspace import LINE_BYTES
from . import sm90_plan
from .sm90_plan import Sm90Kernel


class Sm90Constants(NamedTuple):
    """They count cycles unless noted."""

    # A launch.
    start: float = 3600  # The launch, the first loads and the exit.
    cluster: float = 400
    consumer: float = 200
    fill: float = 1.5  # Steps before the pipeline is full.
    groups: float = 2000  # Reading their offsets.
    overlapped: float = 900  # What a dependent launch saves.
    overlapped_cluster: float = 50
    overlapped_waiting: float = 700  # In place of the first, if its blocks wait for each other.
    overlapped_beside: float = 500  # If the next launch's blocks fit beside this one's.
    repack_start: float = 3600
    repack: float = 2  # Times the time in which memory moves those operands.
    # A step, which is the slowest of several limits.
    step: float = 100  # The least that it takes.
    instruction: float = 17
    shared: float = 0.6  # Times shared memory's own cycles.
    received_byte: float = 0.005  # Into one SM.
    tma_line: float = 0.6
    narrow_line: float = 1.25  # Each further one, where a tile's lines are under 128 bytes.
    latency: float = 800
    split_lines: float = 2  # TMA's extra work if rows straddle cache lines,
    split_sectors: float = 3  # and if they straddle sectors.
    outside_line: float = 3  # A line past the matrix's edge, which TMA fills with zeros.
    edge_line: float = 0.8  # One inside it, in the same tile.
    two_strips: float = 240  # The least step of a tile that is loaded in two strips.
    few_stages: float = 0.05
    promotion: float = 0.05  # A share of the instructions' time, with another warpgroup to fill in,
    promotion_alone: float = 0.8  # and without.
    block_scales: float = 0.2  # Another such share,
    block_scales_swapped: float = 0.6  # and that where each column has its own scale.
    step_blend: float = 4.5  # A power.
    # A tile's epilogue.
    tile: float = 800
    stored_byte: float = 0.023
    deferred_byte: float = 0.003
    direct_byte: float = 0.07
    unaligned: float = 3  # A share more, where the threads store D.
    group_end: float = 0.5  # And where they store a tile at the end of a group.
    c_byte: float = 0.01
    activation: float = 0.5  # Times its own cycles.
    vector: float = 0.02  # For each sum.
    last_byte: float = 0.016
    last_byte_alone: float = 0.018
    # The whole GPU.
    l2_byte: float = 0.01  # For each SM.
    link_byte: float = 0.027  # Into a GPC, for each of its SMs.
    uneven: float = 0.1  # A share more, for a launch that gets the half of the SMs that is free.
    # How far blocks are from the best places, where 1 is at random: in one wave, and in several.
    filled: float = 0.02  # Without a cluster.
    filled_waves: float = 0.5
    dealt: float = 1.1
    dealt_waves: float = 1.2
    parted: float = 0.1  # The share of a group's weights that each further reader fetches again,
    parted_clusters: float = 0.1  # and more, where clusters lie along the weights' side.
    blend: float = 3.6  # A power.
    # Adding up parts.
    split: float = 2000
    split_byte: float = 0.06
    slice: float = 25
    second_kernel: float = 700
    second_kernel_overlapped: float = 50
    cluster_split: float = 400
    cluster_split_byte: float = 0.04
    cluster_wave: float = 2700
    stream: float = 3000
    stream_byte: float = 0.09
    stream_step: float = 0.2  # Cut tiles share less in L2.
    # Energies, as in `CardConstants`.
    mma_energy: float = 1.1  # Of a cycle of the tensor cores,
    shared_energy: float = 0.23  # of one of shared memory,
    received_energy: float = 0.004  # and of a byte into it.
    narrow_energy: float = 1.05  # Times those three, for 8-bit inputs.
    padding_energy: float = 0.9  # Times the first, for the stale rows past an edge.
    link_energy: float = 0.003
    l2_energy: float = 0.001


def _spills(kernel: Sm90Kernel) -> bool:
    """Threads that store D themselves need registers for it. Builds past these limits spill 90 to
    900 bytes, and so do a few smaller tiles. One that spilled 384 took 38% longer for each row
    than the next smaller tile did at half the m (H200).
    """
    d = kernel.operands.d
    most = 128 if d.inner == 0 else 192 if kernel.pingpong else 160
    return not d.suits_tma and sm90_plan.sum_registers(kernel) > most


def _column_scales(kernel: Sm90Kernel) -> float:
    """Return how finely block scales cut the columns, where 1 is into single ones.

    A thread reads a scale for each run of columns. The stored times show a cost of short runs only
    where warpgroups take turns on a tile.
    """
    run = sm90_plan.scale_stage(kernel).granules[1]
    return 1 if run == 1 else (kernel.team > 1) * 2 / run


@dataclass
class Sm90Traits(Traits):
    shared: Any  # The cycles of a step on shared memory.
    pingpong: Any
    team: Any  # The warpgroups on one tile.
    consumers: Any
    defers: Any
    stores_directly: Any  # Whether D, or C, bypasses shared memory.
    block_scales: Any
    column_scales: Any
    promotes: Any
    instructions: Any  # The wgmmas of one warpgroup in a step.
    tma_lines: Any  # That one block requests in a step.
    narrow_lines: Any  # How many more it receives because they are shorter than 128 bytes.
    a_strip: Any  # The rows of a load at A's last row, or 0 if that is a whole tile.
    b_strip: Any
    a_repacked: Any
    b_repacked: Any
    spills: Any

    constants = Sm90Constants

    @classmethod
    def of(cls, kernel: Sm90Kernel) -> Sm90Traits:
        kernel = replace(kernel, split=SplitK.NONE)  # The tiling says how k is split.
        (rows, columns, depth), o = kernel.tile, kernel.operands
        a_size, b_size = (kernel.input(side).dtype.size for side in (0, 1))
        stages = [kernel.stage_bytes(side) for side in (0, 1)]
        a_lines, b_lines = (x / sm90_plan.atom_bytes(kernel, side) for side, x in enumerate(stages))
        per_block = ceil_div(rows, WGMMA_M) * columns // kernel.inst.n
        read = per_block * (WGMMA_M * a_size + kernel.inst.n * b_size) * depth
        products = max(rows, WGMMA_M) * columns * depth
        return cls(
            **common_traits(kernel),
            products=products,
            mma=products * max(a_size, b_size) / WGMMA_BYTE_PRODUCTS,
            resident=1,
            adds_in_cluster=not kernel.pingpong,
            shared=(read + sum(stages)) / SHARED_BYTES_PER_CYCLE,
            pingpong=kernel.pingpong,
            team=kernel.team,
            consumers=kernel.consumers,
            defers=sm90_plan.deferred_registers(kernel) > 0,
            stores_directly=not sm90_plan.stages_d(kernel)
            or bool(o.c and not sm90_plan.c_pipeline(kernel)),
            block_scales=o.has_block_scales,
            column_scales=o.has_block_scales and _column_scales(kernel),
            promotes=kernel.promotes,
            instructions=per_block * depth / kernel.inst.k / kernel.team,
            tma_lines=a_lines / kernel.cluster.n + b_lines / kernel.cluster.m,
            narrow_lines=a_lines + b_lines - sum(stages) / LINE_BYTES,
            a_strip=sm90_plan.strip_rows(kernel, 0),
            b_strip=sm90_plan.strip_rows(kernel, 1),
            a_repacked=kernel.repacks(0),
            b_repacked=kernel.repacks(1),
            spills=_spills(kernel),
        )

    def terms(self, tiling: Tiling, constants: Sm90Constants) -> Terms:
        return _Launch(tiling, constants).terms()

    def needless(self, tiling: Tiling) -> Any:
        """A simpler kernel does the same work as each of these.

        They are pingpong in one wave, stream-K with nothing to cut, a cluster whose second block
        has no tile, and a tile with 8 rows or columns more than a short problem has. One that
        spills has a smaller tile in its place.
        """
        g = tiling
        found = ((self.pingpong > 0) & (g.waves == 1)) | (g.stream & ~g.cut) | (self.spills > 0)
        for side, mean, cluster, is_ragged in (
            (self.rows, g.m, self.cluster_rows, g.ragged_m),
            (self.columns, g.n, self.cluster_columns, g.ragged_n),
        ):
            extent = np.where(is_ragged, g.largest_group, mean)
            found |= (extent <= side) & (cluster > 1)
            found |= (np.minimum(side, 2 * extent) <= WGMMA_M) & (extent <= side - 8)
        return found


class _Launch:
    def __init__(self, tiling: Tiling, constants: Sm90Constants) -> None:
        self.g, self.t, self.c = g, t, _ = tiling, tiling.t, constants
        self.clustered = (g.cluster > 1) | g.in_cluster
        self.waits = g.stream | (g.cut & (g.mode == SplitMode.SERIAL))
        self.overlaps = g.overlaps & ~self._needs_neighbours() if g.overlaps.any() else np.False_
        self.leaves_room = self.overlaps & (2 * g.load <= 1)  # For the next launch.
        self.readers = np.where(t.swapped, g.across, g.down)  # Of each tile of the weights.
        self.weights_bytes = g.batch * np.where(
            t.swapped, g.line_bytes(g.m, 0), g.line_bytes(0, g.n)
        )
        self.split_lines, self.split_sectors = (
            sum(pitch % unit > 0 for pitch in (g.a_pitch, g.b_pitch)) / 2
            for unit in (LINE_BYTES, 32)
        )
        self.step = self._step()
        self.step_cycles = self.step.cycles()
        self.tile_cycles = self.step_cycles * g.steps / g.waves
        self.link_bytes = self._link_bytes()

    def terms(self) -> Terms:
        g, c, (between, last) = self.g, self.c, self._epilogues()
        links = self.link_bytes * c.link_byte * (1 + c.uneven * self.leaves_room)
        return Terms(
            self.step,
            between={"epilogue": (g.waves - 1) * between, "padding": self._edges()},
            l2=blend(c.blend, g.l2_bytes * c.l2_byte, links),
            extra_bytes=g.reread_bytes + self._parted_bytes(),
            power=c.blend,
            serial={
                FLOOR: self._starting(),
                "epilogue": last,
                "split": g.cut * self._adding_up(),
                "repacking": self._repacking(),
            },
            energy=self._energy(),
            features=self._features,
        )

    def _needs_neighbours(self) -> Any:
        """Such a kernel does not start early."""
        g, t = self.g, self.t
        products = g.waves * t.products / t.depth / g.slices
        line = g.k * np.maximum(t.a_bytes, t.b_bytes)
        needs = needs_neighbours((g.m, g.n), (g.down, g.across), line, products)
        return needs & ~self.clustered & (g.batch == 1) & ~g.is_grouped

    def _step(self) -> Step:
        g, t, c = self.g, self.t, self.c
        skew = 1 + c.split_lines * self.split_lines + c.split_sectors * self.split_sectors
        finer = t.column_scales * (c.block_scales_swapped - c.block_scales)
        adding = t.block_scales * (c.block_scales + finer)
        adding += t.promotes * np.where(t.team > 1, c.promotion, c.promotion_alone)
        stalls = c.few_stages / t.stages**2
        limits = {
            "mma": {FLOOR: t.mma, "warps": t.mma * adding, "stages": t.mma * stalls},
            "shared": {"shared": t.shared * c.shared},
            "issue": {"shared": c.step + t.instructions * c.instruction},
            "received": {"l2": g.step_bytes * c.received_byte},
            "lines": {"l2": t.tma_lines * c.tma_line * skew + t.narrow_lines * c.narrow_line},
            "latency": {"stages": (c.latency + t.mma) / (t.stages - 1)},
        }
        return Step(limits, c.step_blend, {})

    def _link_bytes(self) -> Any:
        """Return the bytes that reach a GPC, for each of its SMs. See `gpc_traffic`."""
        g, t, c = self.g, self.t, self.c
        side = np.sqrt(g.workers)
        down = np.minimum(g.down, np.maximum(side, g.workers / g.across))
        across = np.minimum(g.across, np.maximum(side, g.workers / g.down))
        a = g.line_bytes(g.rows * t.cluster_rows, 0)
        b = g.line_bytes(0, g.columns * t.cluster_columns)
        scattered = a * fetches(across) + b * fetches(down)
        # In order, a GPC has a patch of tiles that is as nearly square as can be.
        patch = np.clip(np.minimum(g.load, 1) * g.workers / GPCS, 1, down * across)
        high = np.clip(np.sqrt(patch * b / a), patch / across, down).clip(1, patch)
        ordered = a * high / patch + b / high
        chance = np.where(
            self.clustered,
            np.where(g.waves == 1, c.dealt, c.dealt_waves),
            np.where(g.waves == 1, c.filled, c.filled_waves),
        )
        chance = np.where(self.overlaps, 1, chance)
        return g.tiles * (ordered + (scattered - ordered) * chance) / g.sms

    def _parted_bytes(self) -> Any:
        """Return the weights that are read again because a group's tiles do not run at once."""
        g, t, c = self.g, self.t, self.c
        along_weights = np.where(t.swapped, t.cluster_rows, t.cluster_columns) > 1
        share = (c.parted + c.parted_clusters * along_weights) * np.minimum(self.readers - 1, 2)
        return g.is_grouped * self.weights_bytes * share

    def _edges(self) -> Any:
        """Return what the blocks at an edge lose: TMA fills slowly, and each strip is a load."""
        g, t, c = self.g, self.t, self.c
        lost, whole = [], (t.rows * t.a_bytes + t.columns * t.b_bytes) * t.depth / LINE_BYTES
        for side, size, extent, count, cluster, strip, is_ragged in (
            (t.rows, t.a_bytes, g.m, g.down, t.cluster_rows, t.a_strip, g.ragged_m),
            (t.columns, t.b_bytes, g.n, g.across, t.cluster_columns, t.b_strip, g.ragged_n),
        ):
            outside = np.minimum(side, count * cluster * side - extent) * ~is_ragged
            last = extent % (side * cluster / g.cluster)  # The rows of the last load.
            outside = np.where(strip, np.maximum(0, strip - last) * (last > 0), outside)
            lines = outside * size * t.depth / LINE_BYTES
            step = lines * c.outside_line + (whole - lines) * c.edge_line
            step = np.where(outside > 0, step, (strip > 0) * (last > strip) * c.two_strips)
            slower = blend(c.step_blend, step, self.step_cycles) - self.step_cycles
            lost.append(slower * g.steps / g.waves * np.maximum(1, g.waves / count))
        return np.maximum(*lost)

    def _epilogues(self) -> tuple[Any, Any]:
        """Return what a tile's epilogue adds between tiles, and what it adds after the last."""
        g, t, c, sums = self.g, self.t, self.c, self.t.rows * self.t.columns
        by_threads = c.unaligned * t.d_unaligned + c.group_end * g.is_grouped / self.readers
        stored = sums * t.d_bytes * (1 + by_threads)
        work = sums * (t.activation * c.activation + t.vectors * c.vector + t.c_bytes * c.c_byte)
        work += t.stores_directly * sums * (t.d_bytes + t.c_bytes) * c.direct_byte
        last = work + stored * (c.last_byte + c.last_byte_alone / t.team)
        exposed = c.tile + work + stored * np.where(t.defers, c.deferred_byte, c.stored_byte)
        # Pingpong hides an epilogue under the other warpgroup's mainloop, as far as that lasts.
        left_over = np.maximum(0, last + work - self.tile_cycles)
        return np.where(t.pingpong, left_over, exposed) + g.in_cluster * c.cluster_wave, last

    def _starting(self) -> Any:
        g, t, c = self.g, self.t, self.c
        cycles = c.start + c.consumer * t.consumers + c.fill * self.step_cycles
        cycles += c.cluster * self.clustered + c.groups * g.is_grouped
        saved = np.where(self.waits, c.overlapped_waiting, c.overlapped)
        saved += c.overlapped_cluster * self.clustered + c.overlapped_beside * self.leaves_room
        return cycles - self.overlaps * saved

    def _repacking(self) -> Any:
        g, t, c = self.g, self.t, self.c
        size = g.line_bytes(t.a_repacked * g.m, t.b_repacked * g.n) * g.batch
        return (size > 0) * c.repack_start + c.repack * size * g.cycles_per_byte

    def _adding_up(self) -> Any:
        g, c = self.g, self.c
        partial = g.rows * g.columns * self.t.sum_bytes
        second = np.where(self.overlaps, c.second_kernel_overlapped, c.second_kernel)
        sliced = c.split + c.split_byte * partial + c.slice * g.slices
        sliced += (g.mode == SplitMode.PARALLEL) * second
        in_cluster = g.waves * (c.cluster_split + c.cluster_split_byte * partial)
        stream = c.stream + c.stream_byte * partial + c.stream_step * self.tile_cycles
        return np.where(g.stream, stream, np.where(g.in_cluster, in_cluster, sliced))

    def _energy(self) -> Any:
        g, t, c = self.g, self.t, self.c
        mma = c.mma_energy * t.mma * (c.padding_energy + (1 - c.padding_energy) * g.useful)
        step = mma + c.shared_energy * t.shared + c.received_energy * g.step_bytes
        step *= np.where(t.a_bytes == 1, c.narrow_energy, 1)
        return g.mean_steps * step + c.link_energy * self.link_bytes + c.l2_energy * g.l2_bytes

    def _features(self) -> dict[str, Any]:
        g, t = self.g, self.t
        logged = {
            "waves": g.waves,
            "steps": g.steps / g.waves / 30,
            "slices": g.slices,
            "stages": t.stages / 6,
            "rows": t.rows / 100,
            "columns": t.columns / 100,
            "line": t.depth * t.a_bytes / LINE_BYTES,
            "readers": np.minimum(self.readers, 8),
            "weight tiles": np.minimum(g.down * g.across / self.readers, 64) / 16,
            "links": self.link_bytes / g.l2_bytes,
            "bandwidth": np.clip(4.5e-4 / g.cycles_per_byte, 0.8, 1.2) ** 4,
            "activations": (g.input_bytes - self.weights_bytes) / g.l2_capacity * 8,
        }
        return {name: np.log(x) / 2 for name, x in logged.items()} | {
            "last wave": g.load - g.waves + 1,
            "busy": g.load / g.waves,
            "rows inside": g.rows / t.rows,
            "columns inside": g.columns / t.columns,
            "useful": g.useful,
            "weights": self.weights_bytes / g.least_bytes,
            "c": np.minimum(1, 4 * g.m * g.n * g.batch * t.c_bytes / g.least_bytes),
            "split lines": self.split_lines,
            "narrow lines": np.minimum(1, t.narrow_lines / t.tma_lines),
            "swapped": t.swapped,
            "cluster rows": t.cluster_rows - 1,
            "cluster columns": t.cluster_columns - 1,
            "pingpong": t.pingpong,
            "team": t.team - 1,
            "consumers": t.consumers - 2,
            "defers": t.defers,
            "a along k": t.a_along_k,
            "b along k": t.b_along_k,
            "8 bits": t.a_bytes == 1,
            "promotes": t.promotes,
            "block scales": t.block_scales,
            "grouped": g.is_grouped,
            "overlaps": self.overlaps,
            "leaves room": self.leaves_room,
            "ring": np.log(t.stages * g.step_bytes / 2**17),
            "waits": self.waits,
            "stream": g.stream,
            "in cluster": g.in_cluster,
            "parallel": g.mode == SplitMode.PARALLEL,
        }
