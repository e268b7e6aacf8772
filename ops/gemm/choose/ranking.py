"""Orders the configs that some flags allow by the cost model, each with its ways to split k."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ...arith import blend
from ...hardware.targets import Card
from ...search import Pins
from ..config import GemmConfig
from ..cost.score import Score
from ..cost.tiling import Sizes, Split, SplitMode, Tiling
from ..cost.traits import Traits, tabulated
from ..families.catalog import FAMILIES, kernel_of
from ..kernel import Operands
from ..workspace import LINE_BYTES

# Two short cuts for outputs that fill the GPU by themselves, which make a sweep quick to resolve.
_FILLING_TILE = 64 * 96  # outputs for each SM
_SHORTLIST, _TYPICAL_K, _SHORTEST_K = 384, 1024, 128
_CLOSE = (
    1.3  # Kernels that the formulas put further behind are corrected only if they are asked for.
)

# Larger clusters leave more SMs idle than they gain: an H100 holds 30 of 4 blocks, and 15 of 8.
_CLUSTER_SLICES = (2, 3, 4)


class Prediction(NamedTuple):
    is_needless: bool
    microseconds: float
    config: GemmConfig


class _Field(NamedTuple):
    """Configs that have the same terms. One may stand once for each way in which it splits k."""

    places: Any  # Among all configs.
    traits: Traits
    split: Split = Split()


def _fills(p: Sizes, card: Card) -> bool:
    return p.m * p.n * p.batch >= _FILLING_TILE * card.sms


def _rounded(p: Sizes, operands: Operands) -> int:
    """A k of whole cache lines goes to the nearest power of two: where k need not be split, its
    exact length hardly moves one kernel against another.
    """
    whole = all(x.dtype.bytes_of(p.k) % LINE_BYTES == 0 for x in (operands.a, operands.b))
    return 1 << (p.k + p.k // 2).bit_length() - 1 if whole else p.k


def _bound(g: Tiling) -> Any:
    """Return about the cycles of the arithmetic and of L2, with the last wave cut if that pays."""
    steps = np.minimum(g.waves, g.load + 0.3) * g.k_tiles
    return blend(4, steps * g.t.mma, g.l2_bytes / 64)


class Ranking:
    def __init__(
        self, configs: Sequence[GemmConfig], pins: Pins, operands: Operands, card: Card
    ) -> None:
        self._configs, self._pins, self._operands, self._card = configs, pins, operands, card
        self._overlaps = pins.get("use_pdl", False)
        traits = [FAMILIES[x.schedule].traits(kernel_of(x, operands), card.target) for x in configs]
        self._unsplit = [_Field(*pair) for pair in tabulated(traits)]
        self._best = lru_cache(maxsize=4096)(self._find_best)
        self._shortlist = lru_cache(maxsize=256)(self._find_shortlist)

    def predictions(self, sizes: Sizes, may_split: bool) -> Iterator[Prediction]:
        """The best comes first and cheaply; the rest are worked out only if they are asked for."""
        p = sizes._replace(overlaps=self._overlaps)
        k = _rounded(p, self._operands) if _fills(p, self._card) else p.k
        best = self._best(p._replace(k=k), may_split)
        yield best._replace(microseconds=best.microseconds * p.k / k)
        yield from (other for other in self.every(p, may_split) if other.config != best.config)

    def every(self, p: Sizes, may_split: bool = True) -> Iterator[Prediction]:
        """Yield all configs with all their ways to split k, the best first, with no short cut."""
        return self._ordered(p, [self._with_splits(x, p, may_split) for x in self._unsplit])

    def microseconds(self, p: Sizes, config: GemmConfig) -> float:
        """Return the time of the first config, if it splits k as `config` does."""
        tiling = Tiling.of(self._unsplit[0].traits, p, Split.of([config]), self._card)
        return float(Score(tiling).microseconds()[0])

    def _find_best(self, p: Sizes, may_split: bool) -> Prediction:
        if _fills(p, self._card) and len(self._configs) > _SHORTLIST and p.k >= _SHORTEST_K:
            return next(self._ordered(p, self._shortlist(p._replace(k=_TYPICAL_K), may_split)))
        return next(self.every(p, may_split))

    def _find_shortlist(self, p: Sizes, may_split: bool) -> list[_Field]:
        bounds = [_bound(Tiling.of(x.traits, p, x.split, self._card)) for x in self._unsplit]
        most = np.partition(np.concatenate(bounds), _SHORTLIST)[_SHORTLIST]
        return [
            self._with_splits(_Field(field.places[kept], field.traits[kept]), p, may_split)
            for field, bound in zip(self._unsplit, bounds, strict=True)
            if len(kept := np.flatnonzero(bound <= most))
        ]

    def _ordered(self, p: Sizes, fields: Sequence[_Field]) -> Iterator[Prediction]:
        tilings = [Tiling.of(x.traits, p, x.split, self._card) for x in fields]
        scores = [Score(tiling) for tiling in tilings]
        needless = np.concatenate([g.t.needless(g) for g in tilings])
        rough = np.concatenate([score.uncorrected for score in scores])
        close = ~needless & (rough < _CLOSE * rough.min(where=~needless, initial=np.inf))
        places = np.concatenate([x.places for x in fields])
        modes, slices = (np.concatenate([x.split[i] for x in fields]) for i in (0, 1))
        ends = np.cumsum([len(x.places) for x in fields])
        for tier in (close, ~close & ~needless, needless):
            shares = zip(scores, np.split(tier, ends[:-1]), strict=True)
            times = np.concatenate([score.microseconds(share) for score, share in shares])
            order = np.argsort(times, kind="stable")
            for i, time in zip(np.flatnonzero(tier)[order], times[order], strict=True):
                config = _with_split(self._configs[places[i]], int(modes[i]), int(slices[i]))
                yield Prediction(bool(needless[i]), float(time), config)

    def _with_splits(self, field: _Field, p: Sizes, may_split: bool) -> _Field:
        may_split &= not (self._operands.epilogue.activation.is_gate or self._operands.has_groups)
        tiling = Tiling.of(field.traits, p, field.split, self._card)
        ways = list(_split_ways(tiling, self._pins, may_split))
        among = np.concatenate([np.flatnonzero(applies) for _, applies in ways])
        modes = np.concatenate([np.full(applies.sum(), way.mode) for way, applies in ways])
        slices = np.concatenate([way.slices[applies] for way, applies in ways])
        return _Field(field.places[among], field.traits[among], Split(modes, slices))


def _split_ways(tiling: Tiling, pins: Pins, may_split: bool) -> Iterator[tuple[Split, Any]]:
    """Yield each way to split k that the flags allow, with the kernels that it applies to."""
    t, layers = tiling.t, pins.get("cluster_k", 1)
    mode = SplitMode["CLUSTER" if layers > 1 else pins.get("split_k_mode", "serial").upper()]
    given = np.full(len(t.rows), pins.get("split_k_slices", layers))
    yield Split(mode, given), given > 0
    if not may_split or "split_k_slices" in pins or mode in (SplitMode.STREAM, SplitMode.CLUSTER):
        return
    most, persistent = tiling.filling_slices, t.persistent > 0
    for slices in (most, most // 2):
        yield Split(mode, slices), slices > 1
    if "split_k_mode" not in pins:
        yield Split(SplitMode.STREAM, given), persistent
        # With overlap, a second kernel's start is hidden too.
        yield Split(SplitMode.PARALLEL, most), (most > 1) & (~persistent | tiling.overlaps)
    if mode == SplitMode.SERIAL and "cluster_k" not in pins:
        for layers in _CLUSTER_SLICES:
            small = layers * tiling.cluster <= max(_CLUSTER_SLICES)
            fits = (t.adds_in_cluster > 0) & small & (most >= layers)
            yield Split(SplitMode.CLUSTER, given * layers), fits


def _with_split(config: GemmConfig, mode: int, slices: int) -> GemmConfig:
    if mode == SplitMode.CLUSTER:
        return config._replace(split_k_mode="serial", split_k_slices=slices, cluster_k=slices)
    name = SplitMode(mode).name.lower()
    return config._replace(split_k_mode=name, split_k_slices=slices, cluster_k=1)
