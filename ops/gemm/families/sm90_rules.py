"""Which cooperative and pingpong kernels can be built."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from ...hardware.targets import TMA_BOX, Target
from ...search import Objection, Stage
from ..config import GemmConfig
from ..epilogue import GATE_RUN
from ..instructions import WGMMA_INPUTS, WGMMA_K_BYTES, WGMMA_M, wgmma_widths
from ..kernel import SplitK
from ..problem import GemmProblem
from ..scales import SCALE_BLOCK
from ..workspace import MOST_WAITING_PARTS
from . import sm90_plan
from .rules import INST, SM90_ONLY, WARPS, flag, registers, shared_memory
from .sm90_plan import Sm90Kernel

MAX_CLUSTER = 8
_MAX_REPACKED_BYTES = 2**34
_PROMOTED = " (fp8 sums are promoted into a second set, unless --fast_accum)"
_FIXED: Mapping[str, Any] = {
    "op_class": "tensorop",
    "inst_m": WGMMA_M,
    "warps_m": 4,
    "smem_layout": "swizzled",
    "copy_bytes": 16,
}


def objections(c: GemmConfig, kernel: Sm90Kernel, target: Target) -> Iterator[Objection]:
    yield from of_the_instruction(c, kernel, target)
    yield from _warpgroups(c, kernel)
    yield from of_the_tile(c, kernel, target)


def of_the_instruction(c: GemmConfig, kernel: Sm90Kernel, target: Target) -> Iterator[Objection]:
    dtype = kernel.mma_type(0)
    family = ("schedule", *INST, *SM90_ONLY, "split_k_mode", *WARPS)
    for name, value in _FIXED.items():
        if getattr(c, name) != value:
            reason = f"{flag(c, name)}: the {c.schedule} schedule (wgmma) has {name} {value}"
            yield Objection(Stage.FAMILY, reason, (name,))
    if not target.has_wgmma:
        reason = f"the {c.schedule} schedule (wgmma) needs sm_90a, not {target.name}"
        yield Objection(Stage.FAMILY, reason, family)
    if dtype not in WGMMA_INPUTS:
        yield Objection(Stage.FAMILY, f"the {c.schedule} schedule has no wgmma for {dtype}", family)


def of_the_tile(c: GemmConfig, kernel: Sm90Kernel, target: Target) -> Iterator[Objection]:
    o, dtype = kernel.operands, kernel.mma_type(0)
    yield from _cluster_split(c, kernel)
    if c.inst_k * dtype.size != WGMMA_K_BYTES:
        reason = f"{flag(c, 'inst_k')}: wgmma's k for {dtype} is {WGMMA_K_BYTES // dtype.size}"
        yield Objection(Stage.TYPES, reason, ("inst_k",))
    yield from _shape(c, kernel)
    yield from _fusions(c, kernel)
    yield from shared_memory(c, sm90_plan.shared_bytes(kernel), target)
    limit = sm90_plan.sum_limit(c.consumers, o) - max(0, kernel.feed_registers - 8)
    note = _PROMOTED if kernel.promotes else ""
    yield from registers(c, sm90_plan.sum_registers(kernel), limit, note)
    widest = sm90_plan.widest_instruction(c.consumers)
    if c.inst_n > widest:
        reason = f"{flag(c, 'inst_n')}: {c.consumers} consumers have the registers for {widest}"
        yield Objection(Stage.REGISTERS, reason, ("inst_n",), c.inst_n)


def _warpgroups(c: GemmConfig, kernel: Sm90Kernel) -> Iterator[Objection]:
    if c.warps_k != 1:
        reason = f"{flag(c, 'warps_k')}: the {c.schedule} schedule (wgmma) has warps_k 1"
        yield Objection(Stage.FAMILY, reason, ("warps_k",))
    allowed = (2, 3) if kernel.pingpong else (1, 2, 3)
    if c.consumers not in allowed:
        reason = f"{c.schedule} has {allowed[0]} to 3 consumer warpgroups, not {c.consumers}"
        yield Objection(Stage.FAMILY, f"--consumers, --warps_n: {reason}", ("consumers", "warps_n"))
    sharing = 1 if kernel.pingpong else c.consumers
    if c.warps_n != sharing:
        reason = (
            f"{flag(c, 'warps_n')} counts the warpgroups that share a tile, and a {c.schedule} "
            f"kernel with {c.consumers} consumers has {sharing}"
        )
        yield Objection(Stage.FAMILY, reason, ("warps_n",))


def _cluster_split(c: GemmConfig, kernel: Sm90Kernel) -> Iterator[Objection]:
    if c.cluster_k == 1:
        return
    start = f"{flag(c, 'cluster_k')} puts all of a tile's slices in one cluster"
    if c.split_k_mode != SplitK.SERIAL or c.split_k_slices != c.cluster_k:
        reason = f"{start}, so it means --split_k_mode=serial --split_k_slices={c.cluster_k}"
        yield Objection(Stage.FAMILY, reason, ("cluster_k",), always=True)
    if kernel.pingpong:
        reason = f"{start}, which has no second tile for pingpong to take"
        yield Objection(Stage.FAMILY, reason, ("cluster_k",))


def _fusions(c: GemmConfig, kernel: Sm90Kernel) -> Iterator[Objection]:
    epilogue, side = kernel.operands.epilogue, kernel.weights_side
    if kernel.operands.has_block_scales and c.cta_k % SCALE_BLOCK:
        reason = f"{flag(c, 'cta_k')}: --scales=block needs a multiple of {SCALE_BLOCK}"
        yield Objection(Stage.SHAPE, reason, ("cta_k",))
    if kernel.operands.has_groups and kernel.split:
        reason = "--num_groups: only the device knows the groups' sizes, so k cannot be split"
        yield Objection(Stage.SHAPE, reason, ("cluster_k", "split_k_slices", "split_k_mode"))
    if not kernel.is_gated:
        return
    if kernel.split:
        reason = (
            f"--activation={epilogue.d_transform} is applied to whole sums, so k cannot be split"
        )
        yield Objection(Stage.SHAPE, reason, ("cluster_k", "split_k_slices", "split_k_mode"))
    step = 2 * GATE_RUN * math.lcm(sm90_plan.team(kernel)[side], c.cluster_m)
    if c.cta_n % step:
        reason = (
            f"{flag(c, 'cta_n')}: a gate's halves alternate, so it must be a multiple of {step}"
        )
        yield Objection(Stage.SHAPE, reason, ("cluster_m", "cta_n"))


def _shape(c: GemmConfig, kernel: Sm90Kernel) -> Iterator[Objection]:
    dtype = kernel.mma_type(0)
    names = ("cta_n", "cta_m", "cta_k") if c.swap_ab else ("cta_m", "cta_n", "cta_k")
    clusters = ("cluster_n", "cluster_m") if c.swap_ab else ("cluster_m", "cluster_n")

    def against(axis: int, rule: str, *also: str) -> Objection:
        return Objection(Stage.SHAPE, f"{flag(c, names[axis])}: {rule}", (*also, names[axis]))

    for axis, extent in enumerate(kernel.tile):
        if extent > TMA_BOX and (axis == 1 or not kernel.is_packed(0)):
            yield against(axis, f"TMA copies at most {TMA_BOX} elements along a side")
    rows, columns, depth = kernel.tile
    if rows % WGMMA_M and (rows > WGMMA_M or rows % 8 or kernel.input(0).inner == 0):
        below = ", or of 8 below 64" if kernel.input(0).inner else ""
        yield against(0, f"wgmma needs a multiple of 64 here{below}")
    step = 8 * sm90_plan.team(kernel)[1]
    if columns % step:
        yield against(1, f"wgmma needs a multiple of {step} here")
    width = sm90_plan.group_tile(kernel)[1]
    if c.inst_n not in wgmma_widths(dtype):
        rule = "8, 16, 24 or a multiple of 16" if dtype.is_integer else "a multiple of 8"
        yield Objection(Stage.SHAPE, f"{flag(c, 'inst_n')}: wgmma's n is {rule}, up to 256", INST)
    if width % c.inst_n:
        yield against(1, f"a warpgroup's {width} is no multiple of inst_n = {c.inst_n}", "inst_n")
    if depth % c.inst_k:
        yield against(2, f"it must be a multiple of inst_k = {c.inst_k}")
    if kernel.cluster_size > MAX_CLUSTER:
        reason = f"--cluster_m x _n x _k is {kernel.cluster_size} blocks; the limit is 8"
        yield Objection(Stage.SHAPE, reason, (*clusters, "cluster_k"))
    for side, operand in enumerate(map(kernel.input, (0, 1))):
        axis, sharers = (side if operand.inner else 2), kernel.cluster[1 - side]
        if kernel.tile[axis] % (8 * sharers):
            rule = f"{sharers} blocks share its load, so it must be a multiple of {8 * sharers}"
            yield against(axis, rule, clusters[1 - side])


def size_objections(c: GemmConfig, kernel: Sm90Kernel, p: GemmProblem) -> Iterator[Objection]:
    depth = (1 if p.cuts_k else p.groups or p.batch) * (p.k + 128)
    padded_bytes = max(
        x.dtype.bytes_of((rows + 128) * depth) for x, rows in ((p.a, p.m), (p.b, p.n))
    )
    if padded_bytes >= _MAX_REPACKED_BYTES and any(map(kernel.repacks, (0, 1))):
        reason = "these pitches or layouts need repacking for wgmma, which stops at 16 GiB"
        yield Objection(Stage.SIZE, reason, ("schedule", *INST))
    if kernel.waits and c.split_k_slices > MOST_WAITING_PARTS:
        reason = f"{flag(c, 'split_k_slices')}: wgmma adds at most {MOST_WAITING_PARTS:,} serially"
        yield Objection(Stage.SIZE, reason, ("split_k_slices",))
