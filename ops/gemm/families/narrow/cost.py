"""The cost model's terms for the kernels that decode narrow weights."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ....arith import blend
from ....hardware.targets import Target
from ...cost.gpc_traffic import WGMMA_BYTE_PRODUCTS
from ...cost.score import FLOOR, Step, Terms
from ...cost.tiling import SplitMode, Tiling
from ...cost.traits import Traits, common_traits
from ...instructions import WGMMA_M
from ...kernel import SplitK
from ...weights.layout import SLAB, STEP, WeightFormat
from .. import sm90_plan
from ..multistage_cost import MultistageTraits
from .plan import MmaSyncKernel, WgmmaKernel


class NarrowConstants(NamedTuple):
    """They count cycles unless noted."""

    # A launch.
    start: float = 3000
    cluster: float = 380
    consumer: float = 96
    fill: float = 0.44  # Steps before the pipeline is full.
    ring_byte: float = 0.002  # The more loads are in flight, the later the first one lands.
    groups: float = 2000
    group_tile: float = 300  # Finding a tile's group.
    overlapped: float = 900  # What a dependent launch saves,
    overlapped_beside: float = 500  # and more if the next launch's blocks fit beside this one's.
    repack: float = 3600
    # A step, which is the slowest of several limits.
    instruction: float = 17  # The least that a wgmma takes.
    lone_mma: float = 0.15  # A share more, with no other warpgroup to fill the gaps.
    stall: float = 0.47  # Of the tensor cores, for each instruction that decodes,
    stall_columns: float = 64  # and less past so many tokens.
    decode: float = 1.1  # For each instruction that decodes.
    issue: float = 3  # For each wgmma.
    batch: float = 8
    step: float = 20  # For each warpgroup.
    chain_decode: float = 2.1  # The same three, as one warp meets them, one after another.
    chain_batch: float = 39
    chain_step: float = 81
    received_byte: float = 0.0095
    outside_line: float = 2.9  # A line of tokens past the last, which TMA fills with zeros.
    load: float = 25  # For each that the producer issues.
    latency: float = 1400
    held: float = 1.2  # The steps for which a stage is held.
    step_blend: float = 3.5  # A power.
    # A tile's epilogue.
    tile: float = 2000
    stored_byte: float = 0.039
    deferred_byte: float = 0.004
    direct_byte: float = 0.07
    activation: float = 0.5
    exchange: float = 77  # For each further team along k,
    exchange_byte: float = 0.018  # and for its sums.
    # The whole GPU.
    l2_byte: float = 0.012  # For each SM.
    parted: float = 0.1  # The share of a group's weights that each further reader fetches again.
    blend: float = 4.6  # A power.
    # Adding up parts.
    split: float = 2500
    split_byte: float = 0.082
    slice: float = 26
    second_kernel: float = 700
    cluster_split: float = 370
    cluster_split_byte: float = 0.045
    cluster_wave: float = 1800
    stream: float = 3300
    stream_byte: float = 0.13
    # Energies, as in `CardConstants`.
    mma_energy: float = 1.1
    decode_energy: float = 0.2
    received_energy: float = 0.004
    l2_energy: float = 0.003


def decoding_instructions(form: WeightFormat) -> float:
    """Return those of a thread for one step: its four registers, and their share of the scales."""
    terms = [register.terms for register in form.registers]
    turns = {turn for each in terms for turn in each} - {0}
    masking = (len(turns) + sum(map(len, terms))) * 4 / len(terms)
    return (
        masking + 4 * (1 + form.has_zero_points) + (2 * STEP / form.granule if form.granule else 0)
    )


@dataclass
class NarrowTraits(Traits):
    team: Any
    consumers: Any
    fragments: Any  # The 64 x 16 blocks of weights in a step.
    decoding: Any  # The instructions for one.
    batches: Any  # Of one warpgroup, in a step.
    loads: Any
    defers: Any
    stores_directly: Any
    repacks: Any
    leaves_room: Any  # For a second block on its SM.

    constants = NarrowConstants

    def terms(self, tiling: Tiling, constants: NarrowConstants) -> Terms:
        g, c, step = tiling, constants, self._step(tiling, constants)
        cycles, sums = step.cycles(), self.rows * self.columns
        by_byte = np.where(self.stores_directly, c.direct_byte, c.stored_byte)
        shared = c.tile + sums * self.activation * c.activation
        shared += (self.consumers / self.team - 1) * (c.exchange + 4 * sums * c.exchange_byte)
        last = shared + sums * (self.d_bytes + self.c_bytes) * by_byte
        between = np.where(self.defers, shared + sums * self.d_bytes * c.deferred_byte, last)
        starting = c.start + c.consumer * self.consumers + c.groups * g.is_grouped
        starting += c.cluster * ((g.cluster > 1) | g.in_cluster)
        ring = self.stages * g.step_bytes
        starting += c.ring_byte * np.minimum(ring, g.steps * g.step_bytes)
        starting -= g.overlaps * (c.overlapped + c.overlapped_beside * self.leaves_room)
        between += c.group_tile * g.is_grouped
        weights = g.line_bytes(g.m, 0) * g.batch
        energy = c.mma_energy * self.mma + c.decode_energy * self.fragments * self.decoding
        return Terms(
            step,
            between={"epilogue": (g.waves - 1) * (between + g.in_cluster * c.cluster_wave)},
            l2=g.l2_bytes * c.l2_byte,
            extra_bytes=g.reread_bytes
            + g.is_grouped * weights * c.parted * np.minimum(g.across - 1, 2),
            power=c.blend,
            serial={
                FLOOR: starting + c.fill * cycles,
                "epilogue": last,
                "split": g.cut * self._adding_up(g, c),
                "repacking": self.repacks * c.repack,
            },
            energy=g.mean_steps * (energy + c.received_energy * g.step_bytes)
            + c.l2_energy * g.l2_bytes,
            features=partial(self._features, g),
        )

    def _features(self, g: Tiling) -> dict[str, Any]:
        logged = {
            "waves": g.waves,
            "steps": g.steps / g.waves / 16,
            "slices": g.slices,
            "stages": self.stages / 6,
            "ring": self.stages * g.step_bytes / 2**17,
            "rows": self.rows / 128,
            "columns": self.columns / 48,
            "share": self.depth * self.team / self.consumers / 128,
            "readers": np.minimum(g.across, 8),
            "decoding": self.decoding / 12,
            "bytes": self.a_bytes * 2,
        }
        return {name: np.log(x) / 2 for name, x in logged.items()} | {
            "last wave": g.load - g.waves + 1,
            "busy": g.load / g.waves,
            "columns inside": g.columns / self.columns,
            "useful": g.useful,
            "cluster": self.cluster_rows - 1,
            "team": self.team / 2 - 1,
            "consumers": self.consumers - 3,
            "defers": self.defers,
            "gated": self.stores_directly,
            "grouped": g.is_grouped,
            "overlaps": g.overlaps,
            "leaves room": g.overlaps * self.leaves_room,
            "stream": g.stream,
            "in cluster": g.in_cluster,
            "parallel": g.mode == SplitMode.PARALLEL,
        }

    def _step(self, g: Tiling, c: NarrowConstants) -> Step:
        decoding = self.fragments * self.decoding
        mma = blend(c.step_blend, self.mma, self.fragments * c.instruction)
        stalled = decoding * c.stall * np.minimum(1, (c.stall_columns / self.columns) ** 2)
        others = self.fragments * c.issue + self.consumers * (self.batches * c.batch + c.step)
        chain = decoding / self.consumers * c.chain_decode + self.batches * c.chain_batch
        outside = (self.columns - g.columns) * self.depth * self.b_bytes / 128
        limits = {
            "mma": {
                FLOOR: self.mma,
                "padding": mma - self.mma,
                "decoding": stalled,
                "warps": mma * c.lone_mma * (self.consumers == 1),
            },
            "issue": {"decoding": decoding * c.decode + others},
            "chain": {"warps": chain + c.chain_step},
            "received": {"l2": g.step_bytes * c.received_byte, "padding": outside * c.outside_line},
            "loads": {"l2": self.loads * c.load},
        }
        # A ring that is too shallow is a sharp limit.
        own = Step(limits, c.step_blend, {}).cycles()
        waiting = blend(8, own, (c.latency + c.held * own) / self.stages) - own
        return Step(limits, c.step_blend, {"stages": waiting})

    def _adding_up(self, g: Tiling, c: NarrowConstants) -> Any:
        size = g.rows * g.columns * self.sum_bytes
        sliced = c.split + c.split_byte * size + c.slice * g.slices
        sliced += (g.mode == SplitMode.PARALLEL) * c.second_kernel
        in_cluster = g.waves * (c.cluster_split + c.cluster_split_byte * size)
        stream = c.stream + c.stream_byte * size
        return np.where(g.stream, stream, np.where(g.in_cluster, in_cluster, sliced))

    def needless(self, tiling: Tiling) -> Any:
        """They are stream-K with nothing to cut, and a cluster whose second block has no tile."""
        return (tiling.stream & ~tiling.cut) | ((tiling.m <= self.rows) & (self.cluster_rows > 1))


def traits_of(kernel: WgmmaKernel | MmaSyncKernel, target: Target) -> Traits:
    if isinstance(kernel, MmaSyncKernel):
        return MultistageTraits.of(kernel, target, 2 * decoding_instructions(kernel.form))
    kernel = replace(kernel, split=SplitK.NONE)  # The tiling says how k is split.
    rows, columns, depth = kernel.tile
    products = rows * columns * depth
    return NarrowTraits(
        **common_traits(kernel),
        products=products,
        mma=products * 2 / WGMMA_BYTE_PRODUCTS,
        resident=1,
        adds_in_cluster=True,
        team=kernel.team,
        consumers=kernel.consumers,
        fragments=rows // WGMMA_M * depth // STEP,
        decoding=decoding_instructions(kernel.form),
        batches=kernel.share_k // STEP // kernel.batch_steps,
        loads=rows // SLAB * (2 if kernel.form.granule else 1) + depth // 64,
        defers=sm90_plan.deferred_registers(kernel) > 0,
        stores_directly=not sm90_plan.stages_d(kernel),
        repacks=kernel.repacks(1),
        leaves_room=2 * sm90_plan.shared_bytes(kernel) <= sm90_plan.SHARED_LIMIT,
    )
