"""The narrow family. `--inst_m` says whether it multiplies with wgmma or with mma.sync."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import TYPE_CHECKING, Any

from ....hardware.targets import Target
from ....search import Objection, Pins
from ...config import GemmConfig
from ...instructions import WGMMA_M
from ...kernel import Operands, joined
from ...problem import GemmProblem
from ...weights.layout import CHUNK, LONGEST_K_TILE, STEP
from .. import multistage_plan, sm90_plan, sm90_rules
from ..family import TiledFamily, common_fields, options, tiled_label
from ..multistage import MULTISTAGE
from ..sm90 import MAX_STAGES, sm90_label
from . import rules
from .plan import WARP_ROWS, MmaSyncKernel, WgmmaKernel

if TYPE_CHECKING:
    from ...cost.traits import Traits

NarrowKernel = WgmmaKernel | MmaSyncKernel

_TOKENS = (8, 16, 24, 32, 40, 48, 64, 80, 96, 112, 128, 144, 160, 176, 192, 224, 256)
# The weights' columns in a tile, and the warpgroups that lie along them.
_TEAMS = ((64, 1), (128, 2), (128, 1), (192, 3), (256, 2), (256, 4))
_FEW_TOKENS = 64  # Up to here, decoding needs more warps than the tensor cores do.
_STAGE_BYTES = 56 * 1024
_RING_FLAGS = ("stages", "warps_k", "warps_n", "consumers")
_LEAST_HALF_STAGES = 4
_WARP_GRIDS = {  # For mma.sync: the tokens, and then the weights' columns and the warps.
    8: ((64, (4, 1, 2)), (32, (2, 1, 4)), (128, (4, 1, 2))),
    16: ((64, (2, 1, 4)), (128, (4, 1, 2))),
    32: ((64, (2, 1, 2)), (128, (4, 1, 2))),
    64: ((128, (2, 2, 1)), (256, (4, 2, 1))),
    128: ((128, (2, 4, 1)),),
}


class NarrowFamily(TiledFamily[NarrowKernel]):
    name = "narrow"
    own_flags = ("consumers",)

    def serves(self, operands: Operands) -> bool:
        return operands.weights is not None

    def kernel(self, config: GemmConfig, operands: Operands) -> NarrowKernel:
        config = config._replace(swap_ab=True)
        if config.inst_m != WGMMA_M:
            fields = common_fields(config, operands)
            return MmaSyncKernel(
                **fields, smem_layout=config.smem_layout, copy_bytes=config.copy_bytes
            )
        operands = operands._replace(a=operands.a.aligned_or_not)
        fields = common_fields(config._replace(use_pdl=False), operands)  # It is an argument here.
        return WgmmaKernel(**fields, consumers=config.consumers, pingpong=False)

    def shared_bytes(self, kernel: NarrowKernel) -> int:
        if isinstance(kernel, WgmmaKernel):
            return sm90_plan.shared_bytes(kernel)
        return multistage_plan.shared_bytes(kernel)

    def objections(
        self, config: GemmConfig, kernel: NarrowKernel, target: Target
    ) -> Iterator[Objection]:
        yield from rules.of_both_forms(config, kernel)
        if isinstance(kernel, WgmmaKernel):
            yield from rules.of_wgmma(config, kernel, target)
        else:
            yield from MULTISTAGE.objections(config._replace(swap_ab=False), kernel, target)

    def size_objections(self, config: GemmConfig, problem: GemmProblem) -> Iterator[Objection]:
        yield from super().size_objections(config, problem)
        if isinstance(kernel := self.kernel(config, problem.operands), WgmmaKernel):
            yield from sm90_rules.size_objections(config, kernel, problem)

    def label(self, config: GemmConfig, kernel: NarrowKernel) -> str:
        if isinstance(kernel, WgmmaKernel):
            return sm90_label(self.name, config, kernel)
        return tiled_label(self.name, config, kernel, "mma.sync", f"{joined(kernel.warps)} warps")

    def candidates(self, pins: Pins, operands: Operands, target: Target) -> Iterator[GemmConfig]:
        fixed = {"schedule": self.name, "op_class": "tensorop", "swap_ab": True, "inst_k": STEP}
        fixed["split_k_slices"] = pins.get("cluster_k", 1)
        is_sync = not target.has_wgmma or pins.get("warps_m", 4) != 4
        if pins.get("inst_m", WARP_ROWS if is_sync else WGMMA_M) != WGMMA_M:
            return (GemmConfig(**{**fixed, **x, **pins}) for x in _with_mma_sync(pins))
        configs = (GemmConfig(**{**fixed, **x, **pins}) for x in _with_wgmma(pins))
        if "stages" in pins:
            return configs
        return (ring for config in configs for ring in self._rings(config, operands))

    def _rings(self, config: GemmConfig, operands: Operands) -> Iterator[GemmConfig]:
        """Yield the deepest ring, and for few tokens one that leaves room for the next launch."""
        unsplit = config._replace(split_k_mode="serial", split_k_slices=1, cluster_k=1)
        kernel = self.kernel(unsplit, operands)
        if next(rules.of_both_forms(unsplit, kernel), None):
            yield config
            return

        def deepest(room: int) -> int:
            most = min(MAX_STAGES, room // (kernel.stage_bytes(0) + kernel.stage_bytes(1)))
            depths = range(most, 2, -1)
            return next(
                (x for x in depths if self.shared_bytes(replace(kernel, stages=x)) <= room), 2
            )

        yield config._replace(stages=deepest(sm90_plan.SHARED_LIMIT))
        half = deepest(sm90_plan.SHARED_LIMIT // 2)
        if config.cta_m < _FEW_TOKENS and half >= _LEAST_HALF_STAGES:
            yield config._replace(stages=half)

    def traits(self, kernel: NarrowKernel, target: Target) -> "Traits":
        from .cost import traits_of

        return traits_of(kernel, target)


def _with_wgmma(pins: Pins) -> Iterator[dict[str, Any]]:
    teams = [x for x in _TEAMS if x[0] == pins.get("cta_n", x[0])] or [(pins["cta_n"], 1)]
    widths = options(pins, "cta_m", [pins["inst_n"]] if "inst_n" in pins else _TOKENS)
    for tokens, (columns, usual) in product(widths, teams):
        team = pins.get("warps_n", usual)
        counts = (2, 4) if tokens <= _FEW_TOKENS else (2,)
        layerings = {max(1, count // team) for count in options(pins, "consumers", counts)}
        for layers in options(pins, "warps_k", sorted(layerings)):
            depths = _depths(tokens, columns, layers, is_open=pins.keys().isdisjoint(_RING_FLAGS))
            pairs = (1, 2) if tokens % 16 == 0 and tokens >= _FEW_TOKENS else (1,)
            for depth, pair in product(
                options(pins, "cta_k", depths), options(pins, "cluster_n", pairs)
            ):
                tile = {"cta_m": tokens, "cta_n": columns, "cta_k": depth, "cluster_n": pair}
                warps = {"warps_m": 4, "warps_n": team, "warps_k": layers}
                rest = {"inst_m": WGMMA_M, "inst_n": tokens, "stages": 2}
                yield {**tile, **warps, **rest, "consumers": team * layers}


def _depths(tokens: int, columns: int, layers: int, is_open: bool) -> list[int]:
    """A warpgroup's share is one chunk only where longer ones take too much room."""
    shortest, *longer = (CHUNK * layers * chunks for chunks in (1, 2, 4))
    fitting = [x for x in longer if x * (2 * tokens + columns // 2) <= _STAGE_BYTES]
    fitting = [x for x in fitting if x <= LONGEST_K_TILE]
    return fitting if is_open and fitting and tokens <= _FEW_TOKENS else [*fitting, shortest]


def _with_mma_sync(pins: Pins) -> Iterator[dict[str, Any]]:
    for tokens in options(pins, "cta_m", [*_WARP_GRIDS]):
        grids = _WARP_GRIDS[min(_WARP_GRIDS, key=lambda x: abs(x - tokens))]
        for (columns, warps), stages in product([*grids, (64, (1, 1, 1))], (4, 3, 2)):
            layers = pins.get("warps_k", warps[2])
            yield {
                "cta_m": tokens,
                "cta_n": columns,
                "cta_k": CHUNK * layers,
                "stages": stages,
                **dict(zip(("warps_m", "warps_n", "warps_k"), warps, strict=True)),
                "inst_m": WARP_ROWS,
                "inst_n": 8,
            }


NARROW = NarrowFamily()
