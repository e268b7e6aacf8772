"""The cooperative and pingpong families: persistent Hopper kernels with TMA and wgmma."""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import TYPE_CHECKING

from ...arith import ceil_div
from ...dtypes import FP8
from ...hardware.targets import Target
from ...search import Objection, Pins
from ..config import GemmConfig
from ..instructions import WGMMA_K_BYTES, WGMMA_M, wgmma_widths
from ..kernel import Operands
from ..problem import GemmProblem
from . import sm90_plan, sm90_rules
from .family import TiledFamily, common_fields, options, tiled_label
from .sm90_plan import Sm90Kernel

if TYPE_CHECKING:
    from ..cost.traits import Traits

MAX_STAGES = 16
_LEAST_HALF_STAGES = 4
_WIDTHS = range(256, 0, -8)
_CLUSTERS = ((1, 1), (2, 1), (1, 2))


class Sm90Family(TiledFamily[Sm90Kernel]):
    """`heights` gives the tile heights that are tried for each number of consumers."""

    own_flags = ("consumers",)

    def __init__(self, name: str, pingpong: bool, heights: Mapping[int, tuple[int, ...]]) -> None:
        self.name, self._pingpong, self._heights = name, pingpong, heights

    def kernel(self, config: GemmConfig, operands: Operands) -> Sm90Kernel:
        operands = operands._replace(a=operands.a.aligned_or_not, b=operands.b.aligned_or_not)
        fields = common_fields(config._replace(use_pdl=False), operands)  # It is an argument here.
        return Sm90Kernel(**fields, consumers=config.consumers, pingpong=self._pingpong)

    def shared_bytes(self, kernel: Sm90Kernel) -> int:
        return sm90_plan.shared_bytes(kernel)

    def objections(
        self, config: GemmConfig, kernel: Sm90Kernel, target: Target
    ) -> Iterator[Objection]:
        return sm90_rules.objections(config, kernel, target)

    def size_objections(self, config: GemmConfig, problem: GemmProblem) -> Iterator[Objection]:
        yield from super().size_objections(config, problem)
        yield from sm90_rules.size_objections(
            config, self.kernel(config, problem.operands), problem
        )

    def label(self, config: GemmConfig, kernel: Sm90Kernel) -> str:
        return sm90_label(self.name, config, kernel)

    def is_offered(self, pins: Pins, target: Target) -> bool:
        return target.has_wgmma or pins.get("inst_m") == WGMMA_M

    def candidates(self, pins: Pins, operands: Operands, target: Target) -> Iterator[GemmConfig]:
        size = operands.a.dtype.size
        counts = list(self._heights)
        if not self._pingpong:
            counts = list(options(pins, "warps_n", counts))
        fixed = {"op_class": "tensorop", "warps_m": 4, "warps_k": 1, "inst_m": WGMMA_M}
        fixed["split_k_slices"] = pins.get("cluster_k", 1)
        fixed["inst_k"] = WGMMA_K_BYTES // size
        clusters = dict.fromkeys(
            (pins.get("cluster_m", m), pins.get("cluster_n", n)) for m, n in _CLUSTERS
        )
        for swap, consumers in product(
            options(pins, "swap_ab", (False, True)), options(pins, "consumers", counts)
        ):
            height_flag, width_flag = ("cta_n", "cta_m") if swap else ("cta_m", "cta_n")
            heights = options(pins, height_flag, self._heights.get(consumers, (64,)))
            widths = [w * pins["inst_n"] for w in (1, 2, 3, 4)] if "inst_n" in pins else _WIDTHS
            sharing = 1 if self._pingpong else consumers
            for height, width in product(heights, options(pins, width_flag, widths)):
                along_m, along_n = sm90_plan.team_for(height, sharing)
                slabs, share = ceil_div(height // along_m, WGMMA_M), width // along_n
                for cta_k in options(
                    pins, "cta_k", _depths(height + width, size, "stages" in pins)
                ):
                    chosen = {
                        **fixed,
                        height_flag: height,
                        width_flag: width,
                        "cta_k": cta_k,
                        "stages": 2,
                        "warps_n": sharing,
                        "inst_n": _instruction_width(operands, slabs, share, consumers),
                        "consumers": consumers,
                        "swap_ab": swap,
                        "schedule": self.name,
                    }
                    config = GemmConfig(**{**chosen, **pins})
                    rings = [config] if "stages" in pins else self._rings(config, operands)
                    for config, (cluster_m, cluster_n) in product(rings, clusters):
                        yield config._replace(cluster_m=cluster_m, cluster_n=cluster_n)

    def _rings(self, config: GemmConfig, operands: Operands) -> Iterator[GemmConfig]:
        """Yield the deepest ring, and for a small tile half of it: fewer loads in flight can
        stream weights faster.
        """
        yield self._with_most_stages(config, operands, sm90_plan.SHARED_LIMIT)
        if config.consumers == 1:
            half = self._with_most_stages(config, operands, sm90_plan.SHARED_LIMIT // 2)
            if half.stages >= _LEAST_HALF_STAGES:
                yield half

    def _with_most_stages(self, config: GemmConfig, operands: Operands, most: int) -> GemmConfig:
        stage = config.cta_m * operands.a.dtype.size + config.cta_n * operands.b.dtype.size
        for stages in range(min(MAX_STAGES, most // (stage * config.cta_k)), 2, -1):
            deeper = config._replace(stages=stages)
            kernel = self.kernel(
                deeper._replace(split_k_mode="serial", split_k_slices=1, cluster_k=1), operands
            )
            if min(kernel.in_d(sm90_plan.group_tile(kernel))) == 0:
                break
            if sm90_plan.shared_bytes(kernel) <= most:
                return deeper
        return config

    def traits(self, kernel: Sm90Kernel, target: Target) -> "Traits":
        from .sm90_cost import Sm90Traits

        return Sm90Traits.of(kernel)


def sm90_label(name: str, c: GemmConfig, kernel: Sm90Kernel) -> str:
    is_clustered = c.cluster_m * c.cluster_n > 1
    cluster = f"cluster {c.cluster_m}x{c.cluster_n}" if is_clustered else "no cluster"
    return tiled_label(name, c, kernel, cluster, f"{c.consumers} consumer{'s' * (c.consumers > 1)}")


def _depths(rows: int, size: int, stages_given: bool) -> list[int]:
    """Rows of 128 bytes; longer where a stage would be small, shorter to fit many given stages."""
    lengths = [128, *(n for n in (256, 512) if rows * n <= 48 * 1024), *([64] * stages_given)]
    return [length // size for length in lengths if length // size <= 256]


def _instruction_width(operands: Operands, slabs: int, width: int, consumers: int) -> int:
    """The widest wgmma that divides a warpgroup's tile and leaves room for promoted sums."""
    widths = [n for n in wgmma_widths(operands.a.dtype) if width % n == 0] or [8]
    widths = [n for n in widths if n <= sm90_plan.widest_instruction(consumers)] or widths
    if operands.a.dtype in FP8 and not operands.fast_accum and consumers in sm90_plan.REGISTERS:
        room = sm90_plan.sum_limit(consumers, operands) - slabs * width // 2
        widths = [n for n in widths if sm90_plan.promoting_registers(operands, n) <= room] or widths
    return widths[-1]


COOPERATIVE = Sm90Family(
    "cooperative",
    pingpong=False,
    heights={2: (128, 256, 192, 64), 1: (64, 128, 8, 16, 32, 48), 3: (192,)},
)
PINGPONG = Sm90Family("pingpong", pingpong=True, heights={2: (128, 64, 192)})
