"""Which transposes of matrices can be built, and the rules that all variants share."""

import math
from collections.abc import Iterator

from ..hardware.targets import TMA_BOX, TMA_CC, Target
from ..search import Objection, Stage
from .case import MatrixCase, TransposeCase
from .kernel import VECTOR_BYTES

MAX_ACCESSES = 2048  # A thread's accesses are all unrolled.


def objections(case: MatrixCase, target: Target) -> Iterator[Objection]:
    """Yield the rules that the case breaks. Only the first is sure to be meaningful."""
    config, kernel = case.config, case.kernel
    yield from _variant_objections(case, target)
    yield from thread_objections(case)
    if not kernel.by_element:
        yield from _vector_objections(case)
    yield from shared_objections(case, kernel.shared_bytes, target)
    accesses = config.cta_m * config.cta_n // (config.threads.total * kernel.access_elements)
    yield from access_objections(case, accesses, MAX_ACCESSES)
    yield from grid_objections(case)


def thread_objections(case: TransposeCase) -> Iterator[Objection]:
    threads = case.config.threads
    if threads.total > 1024 or (threads.total % 32 and not threads.across):
        reason = f"--threads={threads}: give whole warps of 32, up to 1024 threads"
        yield Objection(Stage.SHAPE, reason, ("threads",))


def shared_objections(case: TransposeCase, needed: int, target: Target) -> Iterator[Objection]:
    config = case.config
    if needed > target.shared_bytes:
        reason = (
            f"{config.variant} with --cta_m={config.cta_m} --cta_n={config.cta_n} needs "
            f"{needed:,} bytes of shared memory; {target.name} allows {target.shared_bytes:,}"
        )
        yield Objection(Stage.SHARED, reason, ("cta_n", "cta_m"), needed)


def access_objections(case: TransposeCase, accesses: int, most: int) -> Iterator[Objection]:
    if accesses > most:
        threads = case.config.threads
        reason = f"--threads={threads} make {accesses} accesses each; the limit is {most}"
        yield Objection(Stage.REGISTERS, reason, ("threads", "cta_n", "cta_m"), accesses)


def grid_objections(case: TransposeCase) -> Iterator[Objection]:
    if case.blocks >= 2**31:
        reason = f"tiles of {case.config.cta_m}x{case.config.cta_n} make more than 2^31 blocks"
        yield Objection(Stage.SIZE, reason, ("cta_m", "cta_n"))


def power_objections(case: TransposeCase, name: str, value: int, least: int) -> Iterator[Objection]:
    if value & (value - 1) or value < least:
        reason = f"--{name}={value}: {case.config.variant} needs a power of two, from {least} up"
        yield Objection(Stage.SHAPE, reason, (name,))


def _variant_objections(case: MatrixCase, target: Target) -> Iterator[Objection]:
    problem, variant = case.problem, case.config.variant
    if not problem.matrices:
        reason = (
            f"--variant={variant} transposes a batch of matrices, and this permutation is none: "
            f"at its simplest it is {problem.simplified}"
        )
        yield Objection(Stage.FAMILY, reason, ("variant",))
    if variant == "tma" and target.cc < TMA_CC:
        reason = f"--variant=tma needs sm_{TMA_CC} or later, not {target.name}"
        yield Objection(Stage.FAMILY, reason, ("variant",))
    (m, n, batch), size, needed = case.matrices, problem.dtype.size, case.kernel.alignment
    for name, extent in (("n", n.extent), ("m", m.extent)):
        if extent * size % needed:
            row = f"a row of {extent}" if problem.shape else f"--{name}={extent}"
            reason = (
                f"--variant={variant} needs row pitches that are multiples of {VECTOR_BYTES} "
                f"bytes, and {row} in {problem.dtype} makes {extent * size:,}"
            )
            yield Objection(Stage.FAMILY, reason, ("variant",))
    if math.gcd(problem.permutation.alignment, m.source * size, batch.source * size) % needed:
        reason = f"--variant={variant} needs rows that begin at multiples of {needed} bytes"
        yield Objection(Stage.FAMILY, reason, ("variant",))


def _vector_objections(case: MatrixCase) -> Iterator[Objection]:
    config, kernel = case.config, case.kernel
    limits = (
        ("cta_m", config.cta_m, max(kernel.access_elements, kernel.halo_rows)),
        ("cta_n", config.cta_n, kernel.access_elements),
        ("threads", config.threads.total, 32),
    )
    for name, value, least in limits:
        yield from power_objections(case, name, value, least)
        if config.variant == "tma" and name != "threads" and value > TMA_BOX:
            reason = f"--{name}={value}: TMA copies at most {TMA_BOX} elements along a side"
            yield Objection(Stage.SHAPE, reason, (name,))
