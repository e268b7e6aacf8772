"""A wgmma kernel's shared memory and warp roles, from its plan. A and B are the kernel's own."""

from collections.abc import Iterator

from ...arith import round_up
from ...explain.pipeline import Pipeline, Region
from ...hardware.swizzle import SWIZZLE_ALIGN
from ..families import sm90_plan
from ..families.sm90_plan import Sm90Kernel
from ..kernel import GemmKernel, SplitK, joined


def pipeline(kernel: GemmKernel) -> Pipeline | None:
    if not isinstance(kernel, Sm90Kernel):
        return None
    return Pipeline(
        [region for region in _regions(kernel) if region.bytes],
        kernel.stages,
        [*_loads(kernel)],
        [[*_share(kernel, number)] for number in range(kernel.consumers)],
        _store(kernel),
        takes_turns=kernel.pingpong and kernel.consumers > 1,
        defers_store=sm90_plan.deferred_registers(kernel) > 0,
        storers=kernel.storers,
    )


def _regions(kernel: Sm90Kernel) -> Iterator[Region]:
    a = round_up(kernel.stages * kernel.stage_bytes(0), SWIZZLE_ALIGN)
    ring, barriers = sm90_plan.ring_bytes(kernel), sm90_plan.barrier_offset(kernel)
    yield Region("sA", a, kernel.stages, "stage")
    yield Region("sB", ring - a, kernel.stages, "stage")
    if sm90_plan.stages_d(kernel):
        buffers = kernel.storers * sm90_plan.staging(kernel).buffers
        yield Region("sD", barriers - ring, buffers, "buffer")
    else:
        yield Region("the partial sums that outgrow the ring", barriers - ring)
    end = sm90_plan.exchange_offset(kernel)
    yield Region("mbarriers", end - barriers, 2 * kernel.stages, "barrier")
    rest = "block scales" if kernel.operands.has_block_scales else "the consumers' partial sums"
    yield Region(rest, sm90_plan.shared_bytes(kernel) - end)


def _loads(kernel: Sm90Kernel) -> Iterator[str]:
    for side, name in enumerate("AB"):
        form = "packed" if kernel.is_packed(side) else kernel.input(side).dtype
        yield f"{name}: {kernel.tile[side]}x{kernel.tile.k} {form}"
        if (sharers := kernel.cluster[1 - side]) > 1:
            yield f"multicast to {sharers} blocks"
    if kernel.swapped:
        yield "(A is the problem's B)"
    if kernel.operands.has_block_scales:
        yield "scales, by a second warp"
    if sm90_plan.c_pipeline(kernel):
        yield "C, after the last k-tile"


def _share(kernel: Sm90Kernel, number: int) -> Iterator[str]:
    layer, member = divmod(number, kernel.team)
    corner, extents = sm90_plan.share_corner(kernel, member), sm90_plan.group_tile(kernel)
    yield "decodes A; " * kernel.is_packed(0) + f"wgmma {joined(kernel.inst)}"
    if kernel.pingpong:
        yield f"a whole {joined(extents)} tile"
    else:
        rows, columns = (f"{x}-{x + size - 1}" for x, size in zip(corner, extents, strict=True))
        yield f"rows {rows}, columns {columns}"
    if kernel.warps.k > 1:
        yield f"part {layer + 1} of {kernel.warps.k} of each k-tile"


def _store(kernel: Sm90Kernel) -> list[str]:
    if not sm90_plan.stores_tiles(kernel):
        place = "shared memory" if kernel.split == SplitK.CLUSTER else "a workspace"
        return ["partial sums go to", f"{place}, and", "are added up into D"]
    if not sm90_plan.stages_d(kernel):
        return ["threads store D", "from their registers"]
    subtiles = sm90_plan.staging(kernel).subtiles
    mover = "TMA stores" if subtiles.by_tma else "threads store"
    return ["sums go to sD in", f"pieces of {subtiles.rows}x{subtiles.width},", f"which {mover}"]
