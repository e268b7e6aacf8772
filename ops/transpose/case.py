"""A transpose config, the rules that it must keep, and a problem with every choice made."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ..arith import ceil_div
from ..protocol import Cells
from ..search import Objection, Stage
from ..targets import Target
from .kernel import TransposeArguments, TransposeKernel
from .problem import TransposeProblem

MAX_ACCESSES = 256  # by one thread, all unrolled


class TransposeConfig(NamedTuple):
    cta_m: int
    cta_n: int
    threads: int


@dataclass(frozen=True)
class TransposeCase:
    problem: TransposeProblem
    config: TransposeConfig

    @cached_property
    def kernel(self) -> TransposeKernel:
        p, c, size = self.problem, self.config, self.problem.dtype.size
        load, store = (
            math.gcd(16, a * size, b * size) for a, b in ((p.n, c.cta_n), (p.m, c.cta_m))
        )
        return TransposeKernel(size, (c.cta_m, c.cta_n), c.threads, load, store)

    @property
    def label(self) -> str:
        c, kernel = self.config, self.kernel
        return (
            f"{c.cta_m}x{c.cta_n}, {c.threads} threads, {kernel.load_bytes}/{kernel.store_bytes} B"
        )

    @property
    def blocks(self) -> int:
        p, c = self.problem, self.config
        return ceil_div(p.m, c.cta_m) * ceil_div(p.n, c.cta_n) * p.batch

    def flags(self) -> Cells:
        return dict(self.config._asdict())

    def cells(self) -> Cells:
        kernel = self.kernel
        return {**self.flags(), "load_bytes": kernel.load_bytes, "store_bytes": kernel.store_bytes}

    def scratch_bytes(self, resident: int) -> int:
        return 0

    def arguments(self, source: int, target: int) -> TransposeArguments:
        p = self.problem
        return TransposeArguments(p.m, p.n, p.batch, source, p.n, p.m * p.n, target, p.m, p.m * p.n)

    def objection(self, target: Target) -> Objection | None:
        """The first rule that is broken."""
        c, size = self.config, self.problem.dtype.size
        for name, value in c._asdict().items():
            if value & (value - 1):
                return Objection(Stage.SHAPE, f"--{name}={value} must be a power of two", (name,))
        if not 32 <= c.threads <= 1024:
            return Objection(Stage.SHAPE, f"--threads={c.threads}: give 32 to 1024", ("threads",))
        if c.cta_n * size < 4:
            return Objection(
                Stage.SHAPE, f"--cta_n={c.cta_n}: a row is 4 bytes or more", ("cta_n",)
            )
        needed = self.kernel.shared_bytes
        if needed > target.shared_bytes:
            reason = (
                f"--cta_m={c.cta_m} --cta_n={c.cta_n} need {needed:,} bytes of shared memory; "
                f"{target.name} allows {target.shared_bytes:,}"
            )
            return Objection(Stage.SHARED, reason, ("cta_n", "cta_m"), needed)
        accesses = needed // c.threads // min(self.kernel.load_bytes, self.kernel.store_bytes)
        if accesses > MAX_ACCESSES:
            reason = (
                f"--threads={c.threads} make {accesses} accesses each; the limit is {MAX_ACCESSES}"
            )
            return Objection(Stage.REGISTERS, reason, ("threads", "cta_n", "cta_m"), accesses)
        if self.blocks >= 2**31:
            reason = f"tiles of {c.cta_m}x{c.cta_n} make more than 2^31 blocks"
            return Objection(Stage.SIZE, reason, ("cta_m", "cta_n"))
        return None
