"""A GEMM config: one value for each kernel flag."""

from typing import NamedTuple

from . import multistage_plan
from .kernel import TMA_ALIGN, WGMMA_SCHEDULES, GemmKernel, Operand, Operands

SCHEDULES = (*WGMMA_SCHEDULES, "multistage", "block")
SPLIT_MODES = ("serial", "parallel", "stream")


class GemmConfig(NamedTuple):
    """`cta_m` and `cluster_m` cut the problem's m, also under `swap_ab`.

    `inst_*` and `warps_*` are in the instruction's own terms.
    """

    schedule: str
    op_class: str
    cta_m: int
    cta_n: int
    cta_k: int
    stages: int
    warps_m: int
    warps_n: int
    warps_k: int
    inst_m: int
    inst_n: int
    inst_k: int
    cluster_m: int = 1
    cluster_n: int = 1
    consumers: int = 0
    swap_ab: bool = False
    use_pdl: bool = False
    smem_layout: str = "swizzled"
    copy_bytes: int = 16
    split_k_mode: str = "serial"
    split_k_slices: int = 1
    raster_order: str = "along_n"
    swizzle_size: int = 1
    cta_batch: int = 1

    def kernel(self, operands: Operands) -> GemmKernel:
        order = -1 if self.swap_ab else 1
        (rows, columns) = (self.cta_m, self.cta_n)[::order]
        (cluster_rows, cluster_columns) = (self.cluster_m, self.cluster_n)[::order]
        if self.schedule != "multistage":
            operands = operands._replace(
                a=_aligned_or_not(operands.a), b=_aligned_or_not(operands.b)
            )
        if self.schedule == "block":
            c = operands.c and _aligned_or_not(operands.c)
            operands = operands._replace(c=c, d=_aligned_or_not(operands.d))
        whole = self.split_k_mode == "serial" and self.split_k_slices == 1
        return GemmKernel(
            schedule=self.schedule,
            operands=operands.swapped if self.swap_ab else operands,
            swapped=self.swap_ab,
            tile=(rows, columns, self.cta_k),
            inst=(self.inst_m, self.inst_n, self.inst_k),
            warps=(self.warps_m, self.warps_n, self.warps_k),
            cluster=(cluster_rows, cluster_columns),
            stages=self.stages,
            consumers=self.consumers,
            split="" if whole else self.split_k_mode,
            pdl=self.use_pdl,
            smem_layout=self.smem_layout,
            copy_bytes=self.copy_bytes,
            problems=self.cta_batch,
        )

    def with_true_copy_bytes(self, operands: Operands) -> "GemmConfig":
        """`copy_bytes` is given as a limit; a row shows the widest copy that the kernel makes."""
        if self.schedule != "multistage":
            return self
        kernel = self.kernel(operands)
        widest = max(multistage_plan.stage(kernel, side).copy_bytes for side in (0, 1))
        return self._replace(copy_bytes=widest)


def _aligned_or_not(operand: Operand) -> Operand:
    """Where one path serves every alignment under 16 bytes."""
    return operand if operand.align == TMA_ALIGN else operand._replace(align=operand.dtype.size)
