"""The multistage family: one block for each tile, with cp.async and mma.sync or FMA."""

import math
from collections.abc import Iterator
from itertools import product
from typing import TYPE_CHECKING

from ...dtypes import F32
from ...hardware.targets import Target
from ...search import Objection, Pins, Stage
from ..config import GemmConfig
from ..instructions import WGMMA_M, Shape
from ..kernel import Operands, SplitK, joined, register_limit
from . import multistage_plan
from .family import TiledFamily, common_fields, options, tiled_label
from .multistage_plan import MultistageKernel
from .rules import (
    INST,
    NEEDS_WGMMA,
    SM90_ONLY,
    WARPS,
    block_size,
    default_instruction,
    flag,
    instruction,
    registers,
    shared_memory,
    unrolled,
    without_wgmma,
)

if TYPE_CHECKING:
    from ..cost.traits import Traits


class MultistageFamily(TiledFamily[MultistageKernel]):
    name = "multistage"
    conflict_free_layouts = ("swizzled", "padded")

    def kernel(self, config: GemmConfig, operands: Operands) -> MultistageKernel:
        fields = common_fields(config, operands)
        return MultistageKernel(
            **fields, smem_layout=config.smem_layout, copy_bytes=config.copy_bytes
        )

    def shared_bytes(self, kernel: MultistageKernel) -> int:
        return multistage_plan.shared_bytes(kernel)

    def as_built(self, config: GemmConfig, operands: Operands) -> GemmConfig:
        kernel = self.kernel(config, operands)
        widest = max(multistage_plan.stage(kernel, side).copy_bytes for side in (0, 1))
        return config._replace(copy_bytes=widest)

    def label(self, config: GemmConfig, kernel: MultistageKernel) -> str:
        name = "simt" if kernel.is_simt else self.name
        return tiled_label(name, config, kernel, f"{joined(kernel.warps)} warps")

    def objections(
        self, config: GemmConfig, kernel: MultistageKernel, target: Target
    ) -> Iterator[Objection]:
        c, dtype = config, kernel.mma_type(0)
        threads = multistage_plan.threads(kernel)
        yield from without_wgmma(kernel.operands)
        for name, value in SM90_ONLY.items():
            if getattr(c, name) != value:
                yield Objection(Stage.FAMILY, f"{flag(c, name)} {NEEDS_WGMMA}", (name,))
        if c.split_k_mode == SplitK.STREAM:
            yield Objection(Stage.FAMILY, f"--split_k_mode=stream {NEEDS_WGMMA}", ("split_k_mode",))
        if c.inst_m == WGMMA_M:
            yield Objection(Stage.FAMILY, f"--inst_m=64 {NEEDS_WGMMA}", (*INST, *WARPS))
        yield from instruction(c, kernel, target)
        if c.copy_bytes < dtype.size:
            reason = f"{flag(c, 'copy_bytes')} is less than one {dtype} element"
            yield Objection(Stage.TYPES, reason, ("copy_bytes",))
        yield from block_size(kernel, threads)
        for axis, letter in enumerate("mnk"):
            step = kernel.warps[axis] * kernel.inst[axis]
            if kernel.tile[axis] % step:
                name = f"cta_{letter}"
                reason = (
                    f"{flag(c, name)} is no multiple of warps_{letter} x inst_{letter} = {step}"
                )
                yield Objection(Stage.SHAPE, reason, (f"warps_{letter}", name))
        if kernel.is_simt and not multistage_plan.lanes(kernel):
            share = f"{c.cta_m // c.warps_m}x{c.cta_n // c.warps_n}"
            reason = (
                f"--cta_m, --cta_n: a warp's {share} outputs cannot be dealt evenly to 32 threads"
            )
            yield Objection(Stage.SHAPE, reason, ("warps_m", "warps_n", "cta_m", "cta_n"))
        ring = multistage_plan.ring_bytes(kernel)
        needed = ring if ring > target.shared_bytes else multistage_plan.shared_bytes(kernel)
        yield from shared_memory(c, needed, target)
        limit = register_limit(threads) - multistage_plan.SPARE_REGISTERS
        yield from registers(c, multistage_plan.sum_registers(kernel), limit)
        per_instruction = 32 if kernel.is_simt else c.inst_m * c.inst_n * c.inst_k
        yield from unrolled(c, c.cta_m * c.cta_n * c.cta_k // (threads // 32 * per_instruction))

    def candidates(self, pins: Pins, operands: Operands, target: Target) -> Iterator[GemmConfig]:
        dtype = operands.a.dtype
        implies_simt = dtype == F32 or 1 in (pins.get(f"inst_{axis}") for axis in "mnk")
        op_class = pins.get("op_class", "simt" if implies_simt else "tensorop")
        simt = op_class == "simt"
        inst = default_instruction(pins, operands, target, simt)
        steps = [pins.get(f"warps_{axis}", 1) * inst[i] for i, axis in enumerate("mnk")]
        rows, columns = (
            options(pins, f"cta_{axis}", [math.lcm(n, step) for n in (128, 256, 64, 32, 16)])
            for axis, step in zip("mn", steps, strict=False)
        )
        usual = (8, 16) if simt else (64 // dtype.size, 128 // dtype.size)
        depths = dict.fromkeys(options(pins, "cta_k", [math.lcm(n, steps[2]) for n in usual]))
        for cta_m, cta_n in dict.fromkeys(product(rows, columns)):
            for (warps_m, warps_n), cta_k, stages in product(
                _warp_grids(pins, (cta_m, cta_n), inst, max(4, operands.accum.size)),
                depths,
                options(pins, "stages", (3, 4, 2)),
            ):
                config = GemmConfig(
                    self.name, op_class, cta_m, cta_n, cta_k, stages, warps_m, warps_n, 1, *inst
                )
                yield config._replace(**{"smem_layout": "padded" if simt else "swizzled", **pins})

    def traits(self, kernel: MultistageKernel, target: Target) -> "Traits":
        from .multistage_cost import MultistageTraits

        return MultistageTraits.of(kernel, target)


def _warp_grids(
    pins: Pins, tile: tuple[int, int], inst: Shape, sum_bytes: int
) -> list[tuple[int, int]]:
    """The two best grids: even shares, sums within 128 registers, 4 warps or more, few reads."""

    def cost(grid: tuple[int, int]) -> tuple[bool, float, int, float]:
        rows, columns = tile[0] / grid[0], tile[1] / grid[1]
        warps = grid[0] * grid[1] * pins.get("warps_k", 1)
        uneven = rows % inst[0] or columns % inst[1] or rows * columns % 32 or warps > 32
        registers = rows * columns / 32 * sum_bytes / 4
        return bool(uneven), max(registers, 128), -min(warps, 4), 1 / rows + 1 / columns

    grids = product(*(options(pins, f"warps_{axis}", range(1, 9)) for axis in "mn"))
    by_count: dict[int, tuple[int, int]] = {}
    for grid in sorted(grids, key=cost):
        by_count.setdefault(grid[0] * grid[1], grid)
    return list(by_count.values())[:2]


MULTISTAGE = MultistageFamily()
