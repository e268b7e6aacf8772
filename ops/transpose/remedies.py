"""What `explain` is told of a transpose, with the flags that might mend what it finds."""

from collections.abc import Sequence
from functools import partial

from ..explain.analysis import Analysis, Changes, Topic
from ..explain.declarations import Constant, Declarations, Shared
from ..hardware.targets import Card
from .bottlenecks import alternatives, diagnose
from .case import TransposeCase, TransposeConfig
from .kernel import ELEMENTWISE, GENERAL

_BETTER_VARIANTS = {
    "conflicts": ("swizzled", "padded"),
    "sectors": ("swizzled",),
    "width": ("vectorized", "realigned"),
}


def analysis(case: TransposeCase, card: Card) -> Analysis:
    return Analysis(
        case.grid(),
        partial(_remedies, case.config),
        case.remarks(),
        partial(diagnose, case, card),
        partial(alternatives, case, card),
        partial(_declarations, case),
    )


def _remedies(config: TransposeConfig, topic: Topic, access: str) -> Sequence[Changes]:
    if topic not in _BETTER_VARIANTS:
        return [{"cta_n": config.cta_n // 2}, {"cta_m": config.cta_m // 2}]
    if config.variant == "staged":
        sides = ((config.cta_m * 2, config.cta_n // 2), (config.cta_m // 2, config.cta_n * 2))
        return [{"cta_m": cta_m, "cta_n": cta_n} for cta_m, cta_n in sides]
    names = _BETTER_VARIANTS[topic] if config.variant in ELEMENTWISE else ("vectorized",)
    names = ("staged",) if config.variant == "direct" else names
    return [{"variant": name} for name in names if name != config.variant]


def _declarations(case: TransposeCase) -> Declarations:
    c, tiler = case.config, ("CTA_M", "CTA_N")
    constants = [
        Constant("CTA_M", c.cta_m, "--cta_m"),
        Constant("CTA_N", c.cta_n, "--cta_n"),
        Constant("THREADS", c.threads.total, "--threads"),
    ]
    names = () if c.variant in GENERAL else ("s1", "s2")  # A box is laid out at run time.
    shared = [Shared(name, tiler, f"--variant={c.variant}") for name in names]
    return Declarations(constants, tiler, shared)
