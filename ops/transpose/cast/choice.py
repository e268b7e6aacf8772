"""The cast-transpose's candidates, rules and cost terms."""

import math
from collections.abc import Iterable, Iterator
from itertools import product

from ...hardware.targets import Card, Target
from ...search import Objection, Pins, Stage
from .. import rules
from ..kernel import Threads
from ..problem import SCALE_BLOCK, TransposeProblem
from .case import CastCase

_SIDES = (SCALE_BLOCK, 2 * SCALE_BLOCK)
_THREADS = (256, 128, 512)
_FP8_CC = 89  # the first architecture that converts to fp8
_MAX_ACCESSES = 256  # of a thread, in each of its three passes over the tile


def tiles(
    problem: TransposeProblem, variant: str, pins: Pins
) -> Iterable[tuple[int, int, Threads]]:
    rows, columns = ((pins[x],) if x in pins else _SIDES for x in ("cta_m", "cta_n"))
    return product(rows, columns, map(Threads, _THREADS))


def objections(case: CastCase, target: Target) -> Iterator[Objection]:
    _, cta_m, cta_n, (threads, _) = case.config
    if target.cc < _FP8_CC:
        reason = (
            f"--out_dtype={case.problem.out_dtype} needs sm_{_FP8_CC} or later, not {target.name}"
        )
        yield Objection(Stage.TYPES, reason, (), always=True)
    yield from rules.power_objections(case, "cta_m", cta_m, SCALE_BLOCK)
    yield from rules.power_objections(case, "cta_n", cta_n, SCALE_BLOCK)
    yield from rules.power_objections(case, "threads", threads, 32)
    if threads > max(_THREADS):
        reason = f"--threads={threads}: a cast takes up to {max(_THREADS)}"
        yield Objection(Stage.SHAPE, reason, ("threads",))
    yield from rules.shared_objections(case, case.kernel.shared_bytes, target)
    load, store = case.access_bytes
    accesses = max(case.tile_bytes // load, cta_m * cta_n // store) // threads
    yield from rules.access_objections(case, accesses, _MAX_ACCESSES)
    yield from rules.grid_objections(case)


def relative_time(case: CastCase, card: Card) -> float:
    """On an H200, larger tiles and other numbers of threads than 256 were slower."""
    _, cta_m, cta_n, (threads, _) = case.config
    return (
        1 + 0.03 * math.log2(cta_m * cta_n / SCALE_BLOCK**2) + 0.05 * abs(math.log2(threads / 256))
    )
