"""Which kernels for narrow weights can be built."""

from collections.abc import Iterator

from ....hardware.targets import Target
from ....search import Objection, Stage
from ...config import GemmConfig
from ...instructions import WGMMA_M
from ...weights.layout import CHUNK, LONGEST_K_TILE, STEP
from .. import sm90_rules
from ..rules import INST, WARPS, flag
from .plan import WARP_ROWS, MmaSyncKernel, WgmmaKernel

MOST_CONSUMERS = 4


def of_both_forms(c: GemmConfig, kernel: WgmmaKernel | MmaSyncKernel) -> Iterator[Objection]:
    if not c.swap_ab:
        reason = "--swap_ab=false: only an MMA's first operand can be decoded in registers"
        yield Objection(Stage.FAMILY, reason, ("swap_ab",), always=True)
    if c.op_class != "tensorop":
        reason = f"{flag(c, 'op_class')}: narrow weights are multiplied on tensor cores"
        yield Objection(Stage.FAMILY, reason, ("op_class",), always=True)
    if c.inst_m not in (WARP_ROWS, WGMMA_M) or c.inst_k != STEP:
        reason = "--inst_m/n/k: narrow weights are packed for 16x8x16, and for wgmma's 64xNx16"
        yield Objection(Stage.TYPES, reason, INST[::-1])
    rows = WGMMA_M * c.warps_n if c.inst_m == WGMMA_M else WARP_ROWS * c.warps_m
    if c.cta_n % rows:
        reason = f"{flag(c, 'cta_n')}: these warps take the weights' columns {rows} at a time"
        yield Objection(Stage.SHAPE, reason, ("consumers", "warps_n", "warps_m", "cta_n"))
    if c.cta_k % (CHUNK * c.warps_k) or c.cta_k > LONGEST_K_TILE:
        reason = (
            f"{flag(c, 'cta_k')}: narrow weights need a multiple of {CHUNK} x warps_k, "
            f"up to {LONGEST_K_TILE}"
        )
        yield Objection(Stage.SHAPE, reason, ("warps_k", "consumers", "cta_k"))
    line = kernel.form.line_k
    if line and any(x > line and x % line for x in (c.cta_k, c.cta_k // c.warps_k)):
        reason = (
            f"{flag(c, 'cta_k')}: it, and a warp's share, are {CHUNK} or whole groups of {line}"
        )
        yield Objection(Stage.SHAPE, reason, ("warps_k", "consumers", "cta_k"))


def of_wgmma(c: GemmConfig, kernel: WgmmaKernel, target: Target) -> Iterator[Objection]:
    yield from sm90_rules.of_the_instruction(c, kernel, target)
    if c.consumers != c.warps_n * c.warps_k or c.consumers > MOST_CONSUMERS:
        reason = (
            f"{flag(c, 'consumers')}: these are warps_n x warps_k = {c.warps_n * c.warps_k} "
            f"warpgroups, and at most {MOST_CONSUMERS}"
        )
        yield Objection(Stage.FAMILY, reason, ("consumers", *WARPS[::-1]))
    yield from sm90_rules.of_the_tile(c, kernel, target)
