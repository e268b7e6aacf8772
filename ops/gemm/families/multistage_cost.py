"""The cost model's terms for the multistage kernels, whose warps both load and multiply."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ...arith import ceil_div
from ...dtypes import F32, F64, FP8
from ...hardware.banks import WARP
from ...hardware.targets import Target, peak_flops_per_cycle
from ..cost.score import FLOOR, Parts, Step, Terms
from ..cost.tiling import SplitMode, Tiling
from ..cost.traits import SHARED_BYTES_PER_CYCLE, Traits, common_traits
from ..instructions import SIMT_INSTRUCTION, Shape
from ..kernel import GemmKernel, register_limit
from . import multistage_plan
from .multistage_plan import MultistageKernel

# Compute capability -> an SM's multiply-adds in a cycle: 16-bit mma.sync, f32 FMA, f64.
_RATES = {
    80: (1024, 64, 64),
    87: (1024, 128, 2),
    90: (1400, 128, 128),
    **dict.fromkeys((100, 103, 110), (1400, 128, 64)),
}
_CONSUMER_RATES = (256, 128, 2)
_LARGEST_WARP = 64  # The side of the sums that a warp's registers hold.


class MultistageConstants(NamedTuple):
    """They count cycles unless noted."""

    start: float = 3800
    fill: float = 1  # Steps before the pipeline is full.
    overlapped: float = 400  # What a dependent launch saves.
    crowded: float = 0.2  # Its blocks crowd the first free SMs: a share of the room there.
    # A step. The warps' instructions share the issue slots, and shared memory's pipe.
    mma: float = 1.05  # Times the instructions' own cycles,
    fma: float = 1.1
    short_mma: float = 0.25  # and a share more for the shorter of a type's two.
    read_issue: float = 0.25  # For a warp's read of fragments.
    copy_issue: float = 0.75  # For its copy from global memory.
    busy_threads: float = 128  # Those that keep an SM busy.
    latent_threads: float = 20  # A share of so many more is lost even above that.
    wavefront: float = 1.2
    exposed_wavefront: float = 0.2  # What the multiplications do not hide of one.
    copy: float = 4  # Of the pipe, for a copy of any width.
    received_byte: float = 0.025
    latency: float = 800
    barrier: float = 60
    plain_copy: float = 700  # The wait for a batch of copies that are too narrow for cp.async.
    spill: float = 8  # For a register of a warp.
    step_blend: float = 3.5  # A power.
    # A tile's epilogue.
    tile: float = 2500
    stored_byte: float = 0.067
    unaligned: float = 3  # A share more.
    activation: float = 0.5  # Times its own cycles.
    # The whole GPU.
    l2_byte: float = 0.02  # For each SM.
    blend: float = 3  # A power.
    split: float = 2000
    split_byte: float = 0.06
    slice: float = 25
    serial_byte: float = 0.033  # The last slice reads all the others.
    second_kernel: float = 1000


@dataclass
class MultistageTraits(Traits):
    least: Any  # The cycles of a step by the best instruction that tileprof has on the target.
    is_simt: Any
    is_short: Any
    threads: Any
    reads: Any  # The warps' instructions that read fragments, in a step,
    copies: Any  # and those that copy from global memory.
    waits: Any  # The batches of plain copies.
    wavefronts: Any  # Of reads without conflicts.
    needed: Any  # The share of them that the largest warps would make too.
    # A build shows these two. Before one, spills are estimated.
    conflicts: Any  # Further wavefronts.
    spilled: Any  # Registers of a thread.

    constants = MultistageConstants

    @classmethod
    def of(cls, kernel: MultistageKernel, target: Target, decoding: float = 0) -> MultistageTraits:
        """`decoding` counts a warp's instructions for a fragment of narrow weights."""
        (rows, columns, depth), threads = kernel.tile, multistage_plan.threads(kernel)
        copies = reads = waits = wavefronts = 0.0
        for side in (0, 1):
            if kernel.is_packed(side):  # Decoding takes issue slots, as reads do.
                size = kernel.stage_bytes(side)
                copies, wavefronts = (
                    size / 16 / WARP,
                    size * kernel.warps.n / SHARED_BYTES_PER_CYCLE,
                )
                reads = rows * depth / 256 * kernel.warps.n * decoding
                continue
            stage, size = multistage_plan.stage(kernel, side), kernel.input(side).dtype.size
            stage_bytes, readers = kernel.tile[side] * depth * size, kernel.warps[1 - side]
            copies += stage_bytes / stage.copy_bytes / WARP
            waits += (stage.copy_bytes < 4) * ceil_div(
                stage_bytes // stage.copy_bytes, 16 * threads
            )
            if kernel.is_simt:  # Lanes share their runs.
                read_bytes = multistage_plan.simt_run(kernel, side) * 6 * size
            else:
                read_bytes = 512 if multistage_plan.has_ldmatrix(kernel, side) else WARP * size
            reads += stage_bytes * readers / read_bytes
            wavefronts += stage_bytes * readers / min(read_bytes, SHARED_BYTES_PER_CYCLE)
        registers, limit = multistage_plan.working_registers(kernel), register_limit(threads)
        by_shared = target.shared_bytes // multistage_plan.shared_bytes(kernel)
        products = rows * columns * depth
        return cls(
            **common_traits(kernel),
            products=products,
            mma=products / _instruction_rate(kernel, target),
            resident=max(1, min(by_shared, 65536 // (threads * registers))),
            adds_in_cluster=False,
            least=products / _best_rate(kernel, target),
            is_simt=kernel.is_simt,
            is_short=not kernel.is_simt and kernel.inst.k * kernel.mma_type(0).size < 32,
            threads=threads,
            reads=reads,
            copies=copies,
            waits=waits,
            wavefronts=wavefronts,
            needed=min(1, 2 / _LARGEST_WARP / (kernel.warps.m / rows + kernel.warps.n / columns)),
            conflicts=0,
            spilled=max(0, registers - limit),
        )

    def needless(self, tiling: Tiling) -> Any:
        return self.spilled > 0

    def terms(self, tiling: Tiling, constants: MultistageConstants) -> Terms:
        g, c, step = tiling, constants, self._step(tiling, constants)
        sums, partial = self.rows * self.columns, g.rows * g.columns * self.sum_bytes
        stored = sums * (self.d_bytes * (1 + c.unaligned * self.d_unaligned) + self.c_bytes)
        epilogue = c.tile + stored * c.stored_byte + sums * self.activation * c.activation
        adding = c.split + c.split_byte * partial + c.slice * g.slices
        adding += np.where(
            g.mode == SplitMode.PARALLEL, c.second_kernel, g.slices * partial * c.serial_byte
        )
        crowding = g.overlaps * c.crowded * (self.resident - g.together) / g.waves
        return Terms(
            step,
            between={
                "epilogue": g.waves * epilogue / g.together,
                "waves": crowding * g.steps * step.cycles(),
            },
            l2=g.l2_bytes * c.l2_byte,
            extra_bytes=g.reread_bytes,
            power=c.blend,
            serial={
                FLOOR: c.start - c.overlapped * g.overlaps,
                "stages": c.fill * step.cycles(),
                "split": g.cut * adding,
            },
        )

    def _step(self, g: Tiling, c: MultistageConstants) -> Step:
        own = self.mma * np.where(self.is_simt, c.fma, c.mma) * (1 + c.short_mma * self.is_short)
        written = g.step_bytes / SHARED_BYTES_PER_CYCLE
        wide = np.minimum(self.copies, written / 4)  # The copies that 16 bytes a thread would take.
        issue = {
            FLOOR: np.minimum(self.least, own),
            "instruction": np.maximum(0, own - self.least),
            "shared": c.read_issue * self.reads + c.copy_issue * wide,
            "copies": c.copy_issue * (self.copies - wide),
        }
        threads = self.threads * g.together
        idle = np.maximum(0, c.busy_threads / threads - 1) + c.latent_threads / threads
        limits = {
            "issue": issue | {"warps": sum(issue.values()) * idle},
            "pipe": {
                **self._reading(c.wavefront, c.copy * wide),
                "copies": c.copy * (self.copies - wide),
                "conflicts": c.wavefront * self.conflicts,
            },
            "received": {"l2": g.step_bytes * c.received_byte},
            "latency": {"stages": (c.latency / g.together + own / 2) / (self.stages - 1)},
        }
        exposed = {
            "stages": c.barrier / g.together,
            "copies": c.plain_copy * self.waits / g.together,
            "spills": c.spill * self.spilled * self.threads / WARP,
            **self._reading(c.exposed_wavefront),
            "conflicts": c.exposed_wavefront * self.conflicts,
        }
        return Step(limits, c.step_blend, exposed)

    def _reading(self, each: float, writing: Any = 0) -> Parts:
        """Reads that no warps could avoid are the instruction's fault, if there is a better one."""
        cycles = each * self.wavefronts
        needed = cycles * self.needed * (self.least < self.mma)
        return {"instruction": needed, "shared": cycles - needed + writing}


def _instruction_rate(kernel: GemmKernel, target: Target) -> float:
    """Return an SM's multiply-adds in a cycle, by mma.sync or FMA."""
    dtype, (tensor, fma, double) = kernel.mma_type(0), _RATES.get(target.cc, _CONSUMER_RATES)
    if kernel.is_simt:
        return max(2, double / 2) if dtype == F64 else fma
    return double if dtype == F64 else tensor * (0.7 if dtype in FP8 else 2 / dtype.size)


def _best_rate(kernel: GemmKernel, target: Target) -> float:
    dtype = kernel.mma_type(0)
    if target.has_wgmma and (flops := peak_flops_per_cycle(90, "", dtype.name)):
        return flops / 2
    best = replace(kernel, inst=SIMT_INSTRUCTION if dtype == F32 else Shape(16, 8, 8))
    return _instruction_rate(best, target)
