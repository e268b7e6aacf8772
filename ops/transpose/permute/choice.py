"""The general variants' candidates, rules and cost terms.

The terms are the time that a kernel loses against a copy, as measured on an H200. `_relative` puts
them on the scale of `transpose.cost`, so that they also compete for batches of matrices.
"""

import math
from collections.abc import Iterable, Iterator
from itertools import product

from ...arith import ceil_div
from ...hardware.banks import BANK_BYTES, SECTOR_BYTES, WARP
from ...hardware.targets import Card, Target
from ...search import Objection, Pins, Stage
from .. import rules
from ..case import TransposeCase
from ..cost import idle_time
from ..kernel import LINE_BYTES, LONG_RUN, VECTOR_BYTES, Threads
from ..problem import TransposeProblem
from .box import Box, fitted_box
from .case import DirectCase, StagedCase
from .kernel import MAX_STAGED_BYTES, staged_shared_bytes

# The bytes of a staged tile, with its numbers of threads.
_STAGED_TILES = {
    8192: (128, 256),
    16384: (256, 128),
    24576: (256, 512),
    32768: (256, 512),
    4096: (64, 128),
}
_SOURCE_RUNS = (256, 128, 512, 64, 1024)  # in bytes
_DIRECT_THREADS = 256
_DIRECT_ACCESSES = (1, 2, 4, 8)  # of a thread
_MAX_DIRECT_ACCESSES = 256
_LAUNCH_BYTES = 5_000_000  # Memory moves these in the time that any launch takes.

Tile = tuple[int, int, Threads]


def direct_tiles(problem: TransposeProblem, variant: str, pins: Pins) -> Iterable[Tile]:
    """Only the product of the sides matters."""
    threads, permutation = pins.get("threads", Threads(_DIRECT_THREADS)), problem.permutation
    at_once = threads.total * permutation.widened().size // permutation.size
    found: dict[Tile, None] = {}
    for elements in (accesses * at_once for accesses in _DIRECT_ACCESSES):
        cta_n = pins.get("cta_n", ceil_div(elements, pins.get("cta_m", 1)))
        found[pins.get("cta_m", ceil_div(elements, cta_n)), cta_n, threads] = None
    return found


def staged_tiles(problem: TransposeProblem, variant: str, pins: Pins) -> Iterable[Tile]:
    """Of open sides that lead to the same box, only the first are tried."""
    size, found = problem.dtype.size, dict[object, Tile]()
    for total, run in product(_STAGED_TILES, _SOURCE_RUNS):
        cta_n = pins.get("cta_n", run // size)
        key: object = (cta_m := pins.get("cta_m", ceil_div(total // size, cta_n)), cta_n)
        if not pins.keys() & {"cta_m", "cta_n"}:
            key = total, fitted_box(problem.permutation.widened(), run, total)
        for threads in _STAGED_TILES[total]:
            found.setdefault((key, threads), (cta_m, cta_n, Threads(threads)))
    return found.values()


def direct_objections(case: DirectCase, target: Target) -> Iterator[Objection]:
    unit, units = case.permutation.size, case.kernel.tile_units
    yield from rules.thread_objections(case)
    if case.tile_bytes % unit:
        reason = f"direct moves {unit} bytes at a time here, and its tile has {case.tile_bytes:,}"
        yield Objection(Stage.SHAPE, reason, ("cta_n", "cta_m"))
    accesses = ceil_div(units, case.config.threads.total)
    yield from rules.access_objections(case, accesses, _MAX_DIRECT_ACCESSES)
    if case.permutation.elements + units + case.config.threads.total >= 2**31:
        reason = "--variant=direct counts its accesses in 31 bits, and this tensor needs more"
        yield Objection(Stage.SIZE, reason, ("variant",))


def staged_objections(case: StagedCase, target: Target) -> Iterator[Objection]:
    yield from rules.thread_objections(case)
    yield from rules.shared_objections(case, staged_shared_bytes(case.tile_bytes), target)
    if not VECTOR_BYTES <= case.tile_bytes <= MAX_STAGED_BYTES:
        _, cta_m, cta_n, _ = case.config
        reason = (
            f"staged takes tiles of {VECTOR_BYTES} to {MAX_STAGED_BYTES:,} bytes, and "
            f"--cta_m={cta_m} --cta_n={cta_n} make {case.tile_bytes:,}"
        )
        yield Objection(Stage.SHAPE, reason, ("cta_n", "cta_m"), case.tile_bytes)
    yield from rules.grid_objections(case)


def _streamed_share(case: TransposeCase) -> float:
    """Estimate the part of a copy's time that grows with its size."""
    return case.problem.bytes / (case.problem.bytes + _LAUNCH_BYTES)


def _relative(case: TransposeCase, card: Card, lost: float) -> float:
    return 1.14 + 3 * lost + idle_time(case, card)


def direct_time(case: DirectCase, card: Card) -> float:
    """Short runs of the source waste sectors and lines, and narrow accesses instructions."""
    axes, unit, _ = case.permutation
    lanes, step = min(WARP, axes[0].extent), axes[0].source * unit
    run = max(VECTOR_BYTES, unit * axes[0].extent if step <= SECTOR_BYTES else 0)
    lines = lanes * min(1, step / LINE_BYTES) if step > unit else 0  # that a warp's load touches
    accesses = case.kernel.tile_units / case.config.threads.total
    lost = (
        0.04 * min(1, 2 * LONG_RUN / run)
        + 2 / run
        + 0.33 * lines / unit
        + 0.02 * (VECTOR_BYTES / unit - 1) * len(axes)
        + 0.01 * abs(math.log2(accesses * unit / VECTOR_BYTES))
    )
    return _relative(case, card, lost * _streamed_share(case))


def staged_time(case: StagedCase, card: Card) -> float:
    """Count overlap, short or misaligned runs, blocks of a poor size, and a slower start."""
    box = case.box
    overlap = 2 * case.blocks * box.bytes / case.problem.bytes - 1
    start = 0.12 * (1 - _streamed_share(case))
    lost = 0.012 + 0.7 * overlap + _reading_time(box) + _writing_time(box) + _block_time(case)
    return _relative(case, card, lost + start)


def _reading_time(box: Box) -> float:
    """A source without runs is slow for any kernel."""
    run = max(VECTOR_BYTES, box.source_run[1])
    short = 6 * max(0, 1 / run - 1 / LONG_RUN) + 2 * max(0, 1 / run - 2 / LINE_BYTES)
    return short + (6 / run if box.source_alignment < SECTOR_BYTES else 0)


def _writing_time(box: Box) -> float:
    """Two blocks that write parts of one sector are the dearest."""
    run = box.target_run[1]
    short = 2.5 * max(0, 1 / run - 1 / (2 * LONG_RUN)) + 6 * max(0, 1 / run - 2 / LINE_BYTES)
    if box.target_alignment < SECTOR_BYTES:
        return short + 0.04 + (60 if box.target_alignment < VECTOR_BYTES else 15) / run
    return short + (0.003 if box.target_alignment < LINE_BYTES else 0)


def _block_time(case: StagedCase) -> float:
    """Where gathering takes many instructions, a thread needs more bytes to pay for its start."""
    box, threads, unit = case.box, case.config.threads.total, case.permutation.size
    is_heavy = unit == 1 or (unit < BANK_BYTES and box.extents[0] * unit % VECTOR_BYTES)
    return (
        0.008 * math.log2(box.bytes / 10000) ** 2
        + 0.03 * max(0, math.log2(0.7 * case.tile_bytes / box.bytes))
        + 0.005 * math.log2(max(box.bytes / threads, 1) / (72 if is_heavy else 42)) ** 2
        + (0.005 if threads > 256 else 0)
    )
