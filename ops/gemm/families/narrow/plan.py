"""What follows from the config of a kernel for narrow weights.

Only an MMA's first operand can come from registers. So these kernels compute the transposed
product: the weights are their A, and the tokens lie along N, which can be as short as 8.
"""

from dataclasses import dataclass

from ....arith import round_up
from ....hardware.swizzle import BANK_ROW_BYTES
from ...weights.layout import CHUNK, SLAB, STEP, WeightFormat
from ..multistage_plan import MultistageKernel
from ..sm90_plan import Sm90Kernel, group_tile

WARP_ROWS = 16  # Of an MMA's first operand, in one warp.
_SHORT_MMA = 64  # Up to so many tokens, the wait after a batch costs a noticeable share of it.


def _format(kernel: Sm90Kernel | MultistageKernel) -> WeightFormat:
    assert kernel.operands.weights
    return kernel.operands.weights


def slab_bytes(form: WeightFormat, k: int) -> int:
    """Return the size of one slab's codes and scales in a stage."""
    return form.code_bytes(k) + form.scale_bytes(k)


@dataclass(frozen=True)
class WgmmaKernel(Sm90Kernel):
    """`warps.n` warpgroups lie along the weights, and `warps.k` such teams share each k-tile."""

    form = property(_format)

    @property
    def module(self) -> str:
        return super().module.replace("sm90.gemm", "narrow.wgmma")

    def stage_bytes(self, side: int) -> int:
        if side:
            return super().stage_bytes(side)
        return self.tile.m // SLAB * slab_bytes(self.form, self.tile.k)

    @property
    def share_k(self) -> int:
        """The part of a k-tile that one warpgroup multiplies."""
        return self.tile.k // self.warps.k

    @property
    def slabs(self) -> int:
        """Those of one warpgroup."""
        return group_tile(self)[0] // SLAB

    @property
    def exchange_bytes(self) -> int:
        return (self.warps.k - 1) * self.tile.m * self.tile.n * 4

    @property
    def batch_steps(self) -> int:
        """The steps of k that are decoded while as many multiply. A share has two or more."""
        is_long = self.share_k > CHUNK and self.tile.n <= _SHORT_MMA
        return CHUNK // STEP // (1 if is_long else 2)

    @property
    def feed_registers(self) -> int:
        """ptxas gives each fragment of a share its own. Codes, scales and factors follow."""
        return self.slabs * (self.share_k // 4 + self.form.codes.bits + 4)


@dataclass(frozen=True)
class MmaSyncKernel(MultistageKernel):
    form = property(_format)

    @property
    def module(self) -> str:
        return super().module.replace("multistage.gemm", "narrow.mma_sync")

    def stage_bytes(self, side: int) -> int:
        if side:
            return super().stage_bytes(side)
        return round_up(self.tile.m * slab_bytes(self.form, self.tile.k) // SLAB, BANK_ROW_BYTES)

    def feed_registers(self, side: int) -> int:
        """A whole chunk of k is read ahead."""
        extent = self.tile[side] // self.warps[side]
        if side:
            return super().feed_registers(side) + 2 * extent * (CHUNK - STEP) // 64
        return 4 + extent // WARP_ROWS * (2 * self.form.codes.bits + 6)
