"""Where one GEMM kernel's time goes: the cost model's terms, with what the kernel's build shows.

Each cause of loss can be left out, which gives its cost. All of it is an estimate.
"""

import math
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ...dtypes import F32
from ...explain.analysis import Built, Cause, Diagnosis, Grid
from ...hardware import accesses
from ...hardware.banks import WARP
from ...hardware.targets import Card
from ..case import GemmCase
from ..cost.score import FLOOR, Score, terms_of
from ..cost.tiling import Sizes, Split, Tiling
from ..cost.traits import Traits, tabulated
from ..families import multistage_plan
from ..families.multistage_cost import MultistageTraits
from ..families.multistage_plan import MultistageKernel
from ..instructions import WGMMA_M
from ..kernel import joined

_SAMPLED_WAVES = 12
_KEPT_L2 = 0.5  # The share of L2 that one wave can leave to the next.
_COPY_WAVEFRONTS = 4  # Those of a warp's copy that has no conflicts.
_NAMES = {
    "instruction": "the instruction's ceiling",
    "waves": "idle SMs in the last wave",
    "padding": "padded tiles",
    "memory": "memory traffic",
    "l2": "L2 traffic",
    "shared": "shared-memory bandwidth",
    "stages": "too few stages",
    "spills": "register spills",
    "conflicts": "bank conflicts",
    "copies": "narrow copies",
    "warps": "too few warps",
    "epilogue": "an exposed epilogue",
    "split": "adding up slices of k",
    "repacking": "repacking",
    "issue": "the warps' own instructions",
    "decoding": "decoding the weights",
}


def diagnose(case: GemmCase, card: Card, grid: Grid, built: Built) -> Diagnosis:
    kernel = _Scored(case, card, grid, built)
    found = Diagnosis.of(kernel.microseconds, kernel.limit, kernel.causes())
    return found.corrected(_number(kernel.score(None).microseconds()))


def _number(array: Any) -> float:
    return float(np.ravel(array)[0])


def _traits(case: GemmCase, card: Card, built: Built) -> Traits:
    kernel, traits = case.kernel, case.family.traits(case.kernel, card.target)
    if built.accesses and isinstance(traits, MultistageTraits):
        assert isinstance(kernel, MultistageKernel)
        conflicts = sum(_further_wavefronts(kernel, side, built) for side in (0, 1))
        traits = replace(traits, conflicts=conflicts, spilled=built.spill_bytes / 4)
    return next(tabulated([traits]))[1]


def _further_wavefronts(kernel: MultistageKernel, side: int, built: Built) -> float:
    """Return those that conflicts add to copying and reading a k-tile of A or B."""
    name, further = "AB"[side], 0.0
    cost = built.costs.get(f"copy {name}")
    if (
        cost
        and cost.wavefronts
        and ((cost.conflicts or 1) > 1 or cost.sectors != cost.least_sectors)
    ):
        size = kernel.tile[side] * kernel.tile.k * kernel.input(side).dtype.size
        copies = size / multistage_plan.stage(kernel, side).copy_bytes / WARP
        further += copies * max(0, cost.wavefronts - _COPY_WAVEFRONTS)
    note = built.accesses.get(f"read s{name}")
    if note and (cost := built.costs[f"read s{name}"]).wavefronts:
        threads, values = (len(accesses.offsets(note["layout"], mode)) for mode in (0, 1))
        reads = threads / WARP * values * kernel.tile.k / kernel.warps.k / kernel.inst.k
        further += reads * cost.wavefronts * (1 - 1 / (cost.conflicts or 1))
    return further


class _Scored:
    def __init__(self, case: GemmCase, card: Card, grid: Grid, built: Built) -> None:
        self.case, self.card, self.built = case, card, built
        sizes, split = Sizes.of(case.problem, case.config.use_pdl), Split.of([case.config])
        self.tiling = Tiling.of(_traits(case, card, built), sizes, split, card)
        self.terms = terms_of(self.tiling)
        if not case.kernel.is_grouped and math.prod(grid.tiles[:2]) > 1:
            self.terms = self.terms._replace(extra_bytes=max(0, self._reread_bytes(grid)))

    def _reread_bytes(self, grid: Grid) -> float:
        """Follow the real tile order. A wave reads each of its panels once."""
        p, g, (down, across, batches) = self.case.problem.as_batch, self.tiling, grid.tiles
        wave = max(1, int(_number(g.workers * g.together / g.slices)))
        each = p.operands.weights.bytes_each if p.operands.weights else p.b.dtype.size
        whole = (p.m * p.k * p.a.dtype.size, p.n * p.k * each)
        sizes = (whole[0] / down, whole[1] / across)
        sampled, read = min(down * across, wave * _SAMPLED_WAVES), 0.0
        kept: dict[tuple[int, int], float] = {}
        for first in range(0, sampled, wave):
            tiles = map(grid.visit, range(first, min(sampled, first + wave)))
            panels = {(side, tile[side]): sizes[side] for tile in tiles for side in (0, 1)}
            hits = min(1, _KEPT_L2 * self.card.l2_bytes / sum(panels.values()))
            read += sum(size * (1 - hits * (x in kept)) for x, size in panels.items())
            kept = panels
        return batches * (read * down * across / sampled - sum(whole))

    def score(self, topics: Collection[str] | None) -> Score:
        return Score(self.tiling, self.terms, topics)

    def microseconds(self, topics: Collection[str]) -> float:
        return _number(self.score(topics).uncorrected)

    @property
    def limit(self) -> str:
        p, floor = self.case.problem, self.score(())
        own, memory = _number(floor.own), _number(floor.memory)
        if max(own, memory) < _number(self.terms.serial[FLOOR]):
            return "the launch and the first loads"
        if memory > own:
            return f"memory, for {_megabytes(p.bytes)} at {self.card.memory_gbps:,} GB/s"
        if _number(floor.throttling) > 1.05:
            return "the tensor cores at the card's power limit"
        return "the peak of the FMA units" if p.a.dtype == F32 else "the tensor cores' peak"

    def causes(self) -> Iterator[Cause]:
        return (Cause(topic, _NAMES[topic], words) for topic, words in self._words().items())

    def _words(self) -> dict[str, str]:
        p, c, kernel, g = self.case.problem, self.case.config, self.case.kernel, self.tiling
        tile, card, is_wgmma = f"{c.cta_m}x{c.cta_n}", self.card, bool(c.consumers)
        unit = "FMA" if kernel.is_simt else f"mma.sync {joined(kernel.inst)}"
        parts = next(iter(self.terms.step.limits.values()))
        least, slower = _number(parts.get(FLOOR, 1)), _number(parts.get("instruction", 0))
        best = "wgmma's" if card.target.has_wgmma and p.a.dtype.size < 8 else "the best"
        past = "the groups' ends" if p.groups else "the matrices' edges"
        if is_wgmma and kernel.tile.m < WGMMA_M:
            past += f", or in the rest of wgmma's {WGMMA_M} rows"
        warp = f"warps of {kernel.tile.m // c.warps_m}x{kernel.tile.n // c.warps_n}"
        reader = f"{joined(kernel.inst[:2])} wgmmas" if is_wgmma else warp
        widths = (self.built.accesses.get(f"copy {x}", {}).get("bytes", 16) for x in "AB")
        l2_bytes, moved = _number(g.l2_bytes) * card.sms, p.bytes + _number(self.terms.extra_bytes)
        return {
            "instruction": f"{unit} reaches at most {least / (least + slower):.0%} of {best} rate "
            f"on {card.name}",
            "waves": f"{_number(g.tiles * g.cluster * g.slices):,.0f} blocks of work make "
            f"{_number(g.load):.2f} waves, so the {card.sms} SMs are "
            f"{_number(g.mean_steps / g.steps):.0%} busy",
            "padding": f"{1 - _number(g.useful):.0%} of each {tile}x{c.cta_k} tile is wasted past "
            f"{past}",
            "memory": f"this tile order moves {_megabytes(moved)} through memory, "
            f"where the operands are {_megabytes(p.bytes)}",
            "l2": f"{tile} tiles pull {_megabytes(l2_bytes)} from L2 into the SMs",
            "shared": f"{reader} reuse too little of what they read from shared memory",
            "stages": f"{c.stages} stages with a cta_k of {c.cta_k} do not hide the loads' latency",
            "spills": f"each thread spills {self.built.spill_bytes:,} bytes of registers",
            "conflicts": _conflicts(self.built),
            "copies": f"a thread copies {min(widths)} bytes at a time, and not 16",
            "warps": f"too few other warpgroups multiply while one decodes its {p.b.dtype} weights"
            if is_wgmma and p.has_narrow_weights
            else "no other warpgroup multiplies while one promotes its fp8 sums"
            if is_wgmma
            else "an SM has too few warps to keep it busy",
            "epilogue": "nothing is multiplied while a tile is finished and stored, "
            f"after every {math.ceil(p.k / c.cta_k):,} k-tiles",
            "split": "partial sums are written, waited for and read again",
            "repacking": " and ".join(self._repacked()),
            "issue": "a block loads, multiplies and stores in turn",
            "decoding": f"each {p.b.dtype} weight becomes {p.a.dtype} in registers, once for every "
            f"{c.cta_m} rows of A",
        }

    def _repacked(self) -> Iterator[str]:
        p, kernel = self.case.problem, self.case.kernel
        for name, matrix, side in zip(
            "AB", (p.a, p.b), (0, 1)[:: 1 - 2 * kernel.swapped], strict=True
        ):
            if kernel.transposes(side):
                yield (
                    f"the {matrix.layout}-major {name} is first transposed, since wgmma reads "
                    f"{matrix.dtype} only where k is contiguous"
                )
            elif kernel.repacks(side):
                yield f"{name} is first copied for TMA, since its pitch is no multiple of 16 bytes"


def _megabytes(count: float) -> str:
    return f"{count / 1e6:,.0f} MB" if count >= 1e7 else f"{count / 1e6:.2g} MB"


def _conflicts(built: Built) -> str:
    inner = {x: cost.conflicts or 1 for x, cost in built.costs.items() if x[-1] in "AB"}
    if (worst := max(inner.values(), default=1)) == 1:
        return "the stage's layout splits each copy into more wavefronts and sectors than it needs"
    name = max(inner, key=inner.__getitem__)
    verb = "copying" if name.startswith("copy") else "reading"
    return f"{verb} {name[-1]} takes {worst} turns of the banks where one would do"
