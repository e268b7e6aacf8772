"""A GEMM's grid of tiles, and the flags that might mend what `explain` finds."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate

from ...arith import ceil_div, round_up
from ...explain.analysis import Analysis, Changes, Grid, Topic
from ...hardware.targets import Card
from ..case import GemmCase
from ..fields import PITCH_FLAGS
from ..kernel import SplitK
from ..kernels import group_scheduler, tile_scheduler
from ..operands import TMA_ALIGN, MatrixFlag
from .alternatives import alternatives
from .declarations import declarations
from .pipeline import pipeline


def analysis(case: GemmCase, card: Card) -> Analysis:
    from .bottlenecks import diagnose

    modes = "A is (m,k,batch), B is (n,k,batch)"
    if case.config.swap_ab:
        form = "packed" if case.problem.has_narrow_weights else "as (n,k,batch)"
        modes = f"swapped: A is the problem's B, {form}, and D is (n,m,batch)"
    grid = _grid(case, card)
    return Analysis(
        grid,
        partial(_remedies, case),
        {"modes": modes},
        partial(diagnose, case, card, grid),
        partial(alternatives, case, card),
        partial(declarations, case),
        pipeline(case.kernel),
    )


def _grid(case: GemmCase, card: Card) -> Grid:
    from ..cost.tiling import resident_clusters

    p, c, kernel = case.problem.as_batch, case.config, case.kernel
    tile = (c.cta_m * c.cluster_m, c.cta_n * c.cluster_n)
    arguments = case.arguments({}, 0, card.sms // kernel.cluster_size)
    work = tile_scheduler.plan(kernel, arguments, tile_scheduler.PYTHON)

    rows, groups = ceil_div(p.m, tile[0]), None
    if p.groups:
        rows = sum(ceil_div(size, tile[0]) for size in p.group_sizes)
        routing = group_scheduler.plan(kernel, arguments, tile_scheduler.PYTHON)
        warp = group_scheduler.host_warp([*accumulate(p.group_sizes)])
        groups = group_scheduler.Groups(kernel, routing, warp)

    def visit(number: int) -> tuple[int, int]:
        found = (
            groups.tile_at(number)
            if groups
            else tile_scheduler.tile_at(work, number, tile_scheduler.PYTHON)
        )
        row, column = map(int, found[1::-1] if c.swap_ab else found[:2])
        return row + sum(ceil_div(size, tile[0]) for size in p.group_sizes[: found[2]]), column

    return Grid(
        (rows, ceil_div(p.n, tile[1]), p.batch),
        tile,
        c.cluster_m * c.cluster_n * c.split_k_slices / c.cta_batch,
        p.m * p.n / (rows * tile[0] * round_up(p.n, tile[1])),
        visit,
        kernel.persistent,
        kernel.split == SplitK.STREAM,
        (c.cluster_m, c.cluster_n),
        card.sms - int(resident_clusters(card.sms, kernel.cluster_size)) * kernel.cluster_size,
    )


def _remedies(case: GemmCase, topic: Topic, access: str) -> Sequence[Changes]:
    c = case.config
    halves = [{f"cta_{axis}": getattr(c, f"cta_{axis}") // 2} for axis in "nm"]
    if topic == "spills":
        return [{"warps_n": 2 * c.warps_n}, *halves]
    if topic == "waves":
        return [{"split_k_mode": "stream"}, {"split_k_slices": 2 * c.split_k_slices}, *halves]
    operand = access.split(",")[0].split()[-1].removeprefix("s")
    if operand not in ("A", "B", "C", "D"):
        return []
    if topic == "conflicts":
        layouts = case.family.conflict_free_layouts
        return [{"smem_layout": name} for name in layouts if name != c.smem_layout]
    swizzles = "swizzled" in case.family.conflict_free_layouts and not case.kernel.is_simt
    unpadded = [{"smem_layout": "swizzled"}] if swizzles and topic == "sectors" else []
    return [{"copy_bytes": 16}, *unpadded, *_other_storage(case, operand)]


def _other_storage(case: GemmCase, operand: str) -> list[Changes]:
    """Lines of whole vectors at such a pitch, or the other layout. Each changes the problem."""
    p, name = case.problem, case.kernel_name(operand.lower())
    matrix = p.storage[name]
    line, vector = matrix.extents[matrix.inner], 8 * TMA_ALIGN // matrix.dtype.bits
    assert line
    changes: dict[str, object] = {}
    if (size := getattr(p, line.size)) % (line.block * vector):
        changes[line.size] = round_up(size, line.block * vector)
    if matrix.pitch and matrix.pitch % vector:
        changes[PITCH_FLAGS[name]] = round_up(matrix.pitch, vector)
    turned = MatrixFlag(matrix.dtype, "column" if matrix.layout == "row" else "row")
    return [changes or {name.upper(): turned}]
