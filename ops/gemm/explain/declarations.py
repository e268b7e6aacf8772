"""A GEMM kernel's declarations, for `explain --code`. M and N are the kernel's own."""

from typing import Any

from ...explain.declarations import Constant, Copy, Declarations, Mma, Shared
from ..case import GemmCase
from ..families import multistage_plan, sm90_plan
from ..families.multistage_plan import MultistageKernel
from ..families.sm90_plan import Sm90Kernel, atom_bytes
from ..kernel import GemmKernel, joined

_TILER = ("CTA_M", "CTA_N", "CTA_K")
_WARPS = ("WARPS_M", "WARPS_N", "WARPS_K")


def declarations(case: GemmCase) -> Declarations:
    kernel, (m, n) = case.kernel, "nm" if case.config.swap_ab else "mn"
    swapped = ", under --swap_ab" * kernel.swapped
    flags = (f"--cta_{m}{swapped}", f"--cta_{n}{swapped}", "--cta_k")
    constants = [*map(Constant, _TILER, kernel.tile, flags)]
    if isinstance(kernel, Sm90Kernel | MultistageKernel) and kernel.is_packed(0):
        comment = "of a stage. Packed weights are copied as they lie, and decoded in registers"
        constants.append(Constant("A_BYTES", kernel.stage_bytes(0), comment))
    if isinstance(kernel, Sm90Kernel):
        return _of_wgmma(kernel, constants, (m, n))
    warps = [*map(Constant, _WARPS, kernel.warps, (f"--warps_{axis}" for axis in "mnk"))]
    layout = f"--smem_layout={case.config.smem_layout}"
    if not isinstance(kernel, MultistageKernel):
        modes = {"sA": _TILER[::2], "sB": _TILER[1:], "sC": _TILER[:2], "sD": _TILER[:2]}
        return Declarations(
            [*constants, *warps], _TILER, [Shared(x, y, layout) for x, y in modes.items()]
        )
    return Declarations(
        [
            *constants,
            Constant("STAGES", kernel.stages, "--stages: so many of sA and of sB"),
            *warps,
        ],
        _TILER,
        [Shared(f"s{x}", (_TILER[side], "CTA_K"), layout) for side, x in _tiled(kernel)],
        [Copy(x, kernel.input(side).dtype, kernel.input(side).inner) for side, x in _tiled(kernel)],
        _fma(kernel) if kernel.is_simt else _mma(kernel, "mma.sync", "", threads=(_WARPS, None)),
    )


def _tiled(kernel: GemmKernel) -> list[tuple[int, str]]:
    """Return the sides and names of the inputs that have a layout in shared memory."""
    return [(side, name) for side, name in enumerate("AB") if not kernel.is_packed(side)]


def _mma(kernel: GemmKernel, kind: str, remark: str, **more: Any) -> Mma:
    types = (kernel.mma_type(0), kernel.mma_type(1), kernel.operands.accum)
    flags = (
        "--op_class=simt"
        if kernel.is_simt
        else f"--inst_m, --inst_n, --inst_k: {kind} {joined(kernel.inst)}"
    )
    return Mma(kind, types, kernel.inst, flags + remark, **more)


def _fma(kernel: MultistageKernel) -> Mma:
    """Lanes go in squares of 2x2, then down and across their warp's part; the warps follow."""
    lanes = multistage_plan.lanes(kernel)
    assert lanes
    (rows, columns), (down, across) = lanes, (min(2, x) for x in lanes)
    shape = ((down, rows // down, "WARPS_M"), (across, columns // across, "WARPS_N"), "WARPS_K")
    stride = (
        (1, down * across, 32),
        (down, rows * across, "32 * WARPS_M"),
        "32 * WARPS_M * WARPS_N",
    )
    runs = [(lanes[x] * kernel.warps[x], multistage_plan.simt_run(kernel, x)) for x in (0, 1)]
    remark = (
        f": a warp is {rows}x{columns} threads, each with runs of {runs[0][1]}x{runs[1][1]} sums"
    )
    return _mma(kernel, "fma", remark, threads=(shape, stride), runs=runs)


def _of_wgmma(kernel: Sm90Kernel, constants: list[Constant], axes: tuple[str, str]) -> Declarations:
    clusters, inputs = ("CLUSTER_M", "CLUSTER_N"), (kernel.input(0), kernel.input(1))
    constants += [
        Constant("STAGES", kernel.stages, "--stages"),
        *map(Constant, clusters, kernel.cluster, (f"--cluster_{axis}" for axis in axes)),
        Constant("CONSUMERS", kernel.consumers, "--consumers"),
    ]
    swizzle, k_major = "TMA's swizzle for rows of {} bytes".format, [bool(x.inner) for x in inputs]
    remark = f"; each consumer repeats it over {joined(sm90_plan.group_tile(kernel))}"
    return Declarations(
        constants,
        _TILER,
        [
            Shared(f"s{x}", (_TILER[side], "CTA_K", "STAGES"), swizzle(atom_bytes(kernel, side)))
            for side, x in _tiled(kernel)
        ],
        [
            Copy(x, inputs[side].dtype, inputs[side].inner, clusters[1 - side])
            for side, x in _tiled(kernel)
        ],
        _mma(kernel, "wgmma", remark, k_major=tuple(k_major), a_in_registers=kernel.is_packed(0)),
    )
