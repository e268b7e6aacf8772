"""Orders the tiled configs that some flags allow by the model, each with its ways to split k."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..search import Pins
from ..targets import Card
from .config import GemmConfig
from .kernel import Operands
from .model import Model
from .problem import GemmProblem
from .scratch import LINE_BYTES

# Two short cuts for outputs that fill the GPU by themselves. Over 300 random such problems, they
# cost 0.1% of predicted time on average, and make a sweep 40 times as fast to resolve.
_FILLING_TILE = 64 * 96  # outputs for each SM
_SHORTLIST = 256


class Prediction(NamedTuple):
    microseconds: float
    config: GemmConfig


class _Split(NamedTuple):
    """A way to split k, with an entry for each config."""

    mode: str
    slices: Any
    applies: Any


def _fills(p: GemmProblem, card: Card) -> bool:
    return p.m * p.n * p.batch >= _FILLING_TILE * card.sms


def _rounded(p: GemmProblem, card: Card) -> GemmProblem:
    """The problem that is modelled in place of `p`, and of its neighbours in a sweep.

    A k of whole cache lines goes to the nearest power of two: where k need not be split, its exact
    length hardly moves one kernel against another.
    """
    rounds = p.k * p.a.dtype.size % LINE_BYTES == 0 and _fills(p, card)
    k = 1 << (p.k + p.k // 2).bit_length() - 1 if rounds else p.k
    return GemmProblem(
        p.m, p.n, k, p.a, p.b, p.c, p.d, p.accum, 1, p.reads_c, p.batch, p.fast_accum
    )


class Ranking:
    def __init__(
        self, configs: Sequence[GemmConfig], pins: Pins, operands: Operands, card: Card
    ) -> None:
        self._configs, self._pins = configs, pins
        self._model = Model.of([config.kernel(operands) for config in configs], card)
        self._best = lru_cache(maxsize=4096)(self._find_best)

    def predictions(self, p: GemmProblem, may_split: bool) -> Iterator[Prediction]:
        """The best comes first and cheaply. The rest are worked out only if they are asked for."""
        modelled = _rounded(p, self._model.card)
        best = self._best(modelled, may_split)
        yield Prediction(best.microseconds * p.k / modelled.k, best.config)
        everything = self._ordered(p, may_split, np.arange(len(self._configs)))
        yield from (other for other in everything if other.config != best.config)

    def _find_best(self, p: GemmProblem, may_split: bool) -> Prediction:
        among = np.arange(len(self._configs))
        if _fills(p, self._model.card):
            among = np.sort(np.argsort(self._model.floor(p), kind="stable")[:_SHORTLIST])
        return next(self._ordered(p, may_split, among))

    def _ordered(self, p: GemmProblem, may_split: bool, among: Any) -> Iterator[Prediction]:
        splits = self._splits(p, self._model.subset(among), may_split)
        ways = [(way, np.flatnonzero(way.applies)) for way in splits]
        indices = np.concatenate([among[kept] for _, kept in ways])
        slices = np.concatenate([way.slices[kept] for way, kept in ways])
        modes = np.concatenate([np.full(len(kept), way.mode) for way, kept in ways])
        times = self._model.subset(indices).microseconds(p, modes, slices)
        for i in np.argsort(times, kind="stable"):
            config = self._configs[indices[i]]
            config = config._replace(split_k_mode=str(modes[i]), split_k_slices=int(slices[i]))
            yield Prediction(float(times[i]), config)

    def _splits(self, p: GemmProblem, model: Model, may_split: bool) -> list[_Split]:
        pins, wgmma = self._pins, model.traits.wgmma > 0
        mode = pins.get("split_k_mode", "serial")
        given = np.full(len(wgmma), pins.get("split_k_slices", 1))
        splits = [_Split(mode, given, given > 0)]
        if may_split and "split_k_slices" not in pins and mode != "stream":
            most = model.filling_slices(p)
            splits += [_Split(mode, slices, slices > 1) for slices in (most, most // 2)]
            if "split_k_mode" not in pins:
                splits.append(_Split("stream", given, wgmma))
                splits.append(_Split("parallel", most, (most > 1) & ~wgmma))
        return splits
