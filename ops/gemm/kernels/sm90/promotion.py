"""The fp8 mainloop, which adds the tensor cores' short sums into true ones after every 128 of k.

A warpgroup waits for each round of wgmmas, and then adds while another multiplies. Anything else
between two rounds leaves the tensor cores idle. So the test of the next stage's barrier, and the
reading of its block scales, run in the shadow of a k-tile's last round.
"""

from typing import Any

import cutlass
from cutlass import Boolean, Float32, cute
from cutlass.cute.nvgpu import warpgroup

from ....kernels.tiles import Fixed
from ...families.sm90_plan import sum_limit, sum_registers
from ...instructions import PROMOTION_K
from .block_scales import Entry, entries_of
from .mainloop import Mainloop
from .pipeline import Position

# The scales of a k-tile that may be read early: with no registers to spare, and with many.
_FEW_SCALES, _MANY_SCALES = 6, 20


class Promotion(Fixed):
    """A round is 128 of k for one instruction's sums."""

    def __init__(self, mainloop: Mainloop) -> None:
        self.mainloop, self.ring, kernel = mainloop, mainloop.ring, mainloop.kernel
        self.short = cute.make_rmem_tensor_like(mainloop.sums[0, 0])
        count, step = (k // kernel.inst.k for k in (kernel.tile.k, PROMOTION_K))
        self.rounds = [
            (range(first, min(first + step, count)), key, entries_of(kernel, first // step, key))
            for first in range(0, count, step)
            for key in mainloop.sums
        ]
        needed = sorted({x for *_, pairs in self.rounds for pair in pairs for x in pair})
        # Beside each scale, a thread holds its products with two rows' scales.
        room = (sum_limit(kernel.consumers, kernel.operands) - sum_registers(kernel)) // 3
        self.early = needed if len(needed) <= max(_FEW_SCALES, min(room, _MANY_SCALES)) else []

    def _read(self, stage: Any, entries: list[Entry], where: Any = None) -> dict[Entry, Any]:
        scales, mainloop = self.ring.scales, self.mainloop
        return (
            scales.read(stage, entries, mainloop.corner, mainloop.origin, where) if scales else {}
        )

    def read_early(self, stage: Any, where: Any = None) -> list[Any]:
        found = self._read(stage, self.early, where)
        return [found[entry] for entry in self.early]

    def step(self, at: Position, early: list[Any]) -> tuple[Any, list[Any]]:
        """Add one k-tile. Return whether the next has landed, and if so its `early` scales."""
        following, scales = self.ring.next(at), dict(zip(self.early, early, strict=True))
        for number, (k_blocks, key, pairs) in enumerate(self.rounds, 1):
            warpgroup.fence()
            for k_block in k_blocks:
                self.mainloop.issue(self.short, key, at.stage, k_block, k_block > k_blocks[0])
            warpgroup.commit_group()
            if pairs:
                # Else ptxas waits for the scales between two wgmmas, and the tensor cores run dry.
                cute.arch.sync_warp()
            if not self.early:
                scales = self._read(at.stage, [entry for pair in pairs for entry in pair])
            factors = [scales[row] * scales[column] for row, column in pairs]
            if is_last := number == len(self.rounds):
                has_landed = self.ring.is_full(following)
                early = self.read_early(following.stage, has_landed)
            warpgroup.wait_group(0)
            if is_last:
                self.ring.release(at.stage, True)
            self._add(self.mainloop.sums[key], factors)
        return has_landed, early

    def _add(self, sums: Any, factors: list[Any]) -> None:
        if not factors:
            sums.store(sums.load() + self.short.load())
        for i, factor in enumerate(factors):
            sums[i] = cute.math.fma(self.short[i], factor, sums[i])


@cute.jit
def multiply_and_promote(
    promotion: Promotion, at: Position, k_tiles: Any, meanwhile: Any
) -> Position:
    """Add up a unit's k-tiles, with `meanwhile.step(k_tile)` after each. None is left in flight."""
    has_landed, early = Boolean(False), [Float32(0)] * len(promotion.early)
    promotion.mainloop.clear()
    for k_tile in cutlass.range(k_tiles, unroll=1):
        if not has_landed:
            promotion.ring.await_full(at)
            early = promotion.read_early(at.stage)
        has_landed, early = promotion.step(at, early)
        meanwhile.step(k_tile)
        at = promotion.ring.next(at)
    return at
