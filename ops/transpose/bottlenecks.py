"""Where one transpose kernel's time goes, as an estimate, and the kernels that might do better."""

import math
from collections.abc import Collection, Iterator
from contextlib import suppress

from ..arith import blend
from ..errors import Refusal
from ..explain.analysis import Built, Cause, Diagnosis
from ..hardware.accesses import Cost
from ..hardware.banks import WARP
from ..hardware.targets import Card
from .case import TransposeCase
from .kernel import VECTOR_BYTES
from .request import TransposeRequest

# These follow the ladder's times on an H100. All but the first three count an SM's cycles.
_CYCLES_PER_MICROSECOND = 1800
_START_MICROSECONDS = 2
_MEMORY = 1.1  # Times the time at peak bandwidth.
_REQUEST = 2  # Of any width, with the arithmetic for its address.
_WASTED_SECTOR = {"load": 1.1, "store": 4.4}
_BLOCK = 80
_LATENCY = 1200  # Of a block, from its first load to its last store.


def diagnose(case: TransposeCase, card: Card, built: Built) -> Diagnosis:
    p, config, filled, width = case.problem, case.config, case.grid().filled, min(case.access_bytes)
    requests = p.bytes / 2 / width / WARP / card.sms
    costs = {
        verb: next((x for name, x in built.costs.items() if name.startswith(verb)), Cost())
        for verb in _WASTED_SECTOR
    }
    wasted = {x: (cost.sectors or 0) - (cost.least_sectors or 0) for x, cost in costs.items()}
    degree = max((cost.conflicts or 1 for cost in built.costs.values()), default=1)
    passes = sum((x.wavefronts or 0) * (1 - 1 / (x.conflicts or 1)) for x in built.costs.values())
    issue = {
        "width": requests * 4 * _REQUEST * (1 - width / VECTOR_BYTES),
        "padding": requests * 2 * _REQUEST * (1 / filled - 1),
        "sectors": requests * sum(wasted[x] * _WASTED_SECTOR[x] for x in wasted),
        "conflicts": requests * passes,
    }
    resident = min(32, 2048 // config.threads.total)
    waves = case.blocks / card.sms
    starts = max(_BLOCK * waves, _LATENCY * math.ceil(waves / resident))
    memory = _MEMORY * p.bytes / card.memory_gbps / 1000 * _CYCLES_PER_MICROSECOND

    def microseconds(topics: Collection[str]) -> float:
        own = sum(x for topic, x in issue.items() if topic in topics)
        idle = 1 / min(1, 2 * waves) if "waves" in topics else 1  # Half the SMs can fill memory.
        cycles = blend(4, memory * idle, own, starts * ("blocks" in topics))
        return _START_MICROSECONDS + cycles / _CYCLES_PER_MICROSECOND

    worst = max(wasted, key=lambda x: wasted[x] * _WASTED_SECTOR[x])
    sectors, least = costs[worst].sectors or 0, costs[worst].least_sectors or 0
    tile = f"{config.cta_m}x{config.cta_n}"
    causes = [
        Cause(
            "sectors",
            "uncoalesced accesses",
            f"a warp's {worst} touches {sectors:.3g} sectors of memory, where {least:.3g} would do",
        ),
        Cause(
            "conflicts",
            "bank conflicts",
            f"the shared tile takes {degree} turns of the banks where one would do",
        ),
        Cause(
            "width",
            "narrow accesses",
            f"a thread moves {width} bytes at a time, and not {VECTOR_BYTES}",
        ),
        Cause(
            "padding",
            "padded tiles",
            f"{1 - filled:.0%} of each {tile} tile is wasted on average",
        ),
        Cause(
            "blocks",
            "small tiles",
            f"each of {case.blocks:,} blocks keeps only {case.tile_bytes:,} bytes in flight",
        ),
        Cause("waves", "idle SMs", f"there are {case.blocks:,} blocks for {card.sms} SMs"),
    ]
    limit = f"memory, for {p.bytes / 1e6:.3g} MB at {card.memory_gbps:,} GB/s"
    return Diagnosis.of(microseconds, limit, causes)


def alternatives(case: TransposeCase, card: Card, topic: str) -> Iterator[TransposeCase]:
    """The next rung of the ladder with the same tile, or else the cost model's choice."""
    config = case.config
    if topic in ("sectors", "conflicts"):
        ways = [{**config._asdict(), "variant": "swizzled"}, {}]
    else:
        ways = [{}] if topic == "width" else [{"variant": config.variant}, {}]
    for given in ways:
        with suppress(Refusal):
            yield next(TransposeRequest(case.problem, tuple(given.items())).ranked(card))
