"""A GEMM problem with the kernel flags that were given, and the cases that it leads to."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from ..errors import Refusal
from ..search import Objection, Search
from ..targets import Card, Target
from . import rules, space
from .case import GemmCase
from .config import GemmConfig
from .kernel import Operands
from .problem import GemmProblem, make_problem

if TYPE_CHECKING:
    from .model import Model

Given = tuple[tuple[str, Any], ...]

_RUN_TIME = ("raster_order", "swizzle_size")
_PER_KIND = 2
_REFERENCE_TILES = 32  # along m and n, of the problem for which a given tile is completed


@dataclass(frozen=True)
class GemmRequest:
    problem: GemmProblem
    given: Given

    @classmethod
    def from_flags(cls, flags: Mapping[str, Any]) -> GemmRequest:
        given = tuple((name, flags[name]) for name in GemmConfig._fields if name in flags)
        return cls(make_problem(flags), given)

    def ranked(self, card: Card) -> Iterator[GemmCase]:
        """With the tile given, the rest is chosen for a large problem, whatever the real size.

        A sweep over sizes then measures one kernel, and compiles once.
        """
        pins, p = dict(self.given), self.problem
        if "cta_m" not in pins or "cta_n" not in pins:
            return self._ranked(card, p, splits=True)
        m, n = pins["cta_m"] * _REFERENCE_TILES, pins["cta_n"] * _REFERENCE_TILES
        large = replace(p, m=m, n=n, k=8192, batch=card.sms)
        return self._ranked(card, large, splits=pins.get("split_k_mode") == "parallel")

    def candidates(self, card: Card, budget: int) -> list[GemmCase]:
        """The model's best, with few of each tile so that its mistakes cannot fill the list.

        It judges clusters least well, so the best tile comes with and without one at the front.
        Other tile orders of those two follow: they cost no compiling.
        """
        first = next(self.ranked(card))
        varied, alike, seen = [first], list[GemmCase](), Counter([_kind(first)])
        for case in self._ranked(card, self.problem, splits=True):
            if len(alike) > 10 * budget or len(varied) > 3 * budget:
                break
            if case != first:
                seen[_kind(case)] += 1
                (varied if seen[_kind(case)] <= _PER_KIND else alike).append(case)
        tile, clustered = _kind(first)
        sibling = [case for case in varied if _kind(case) == (tile, not clustered)][:1]
        varied = list(dict.fromkeys([first, *sibling, *varied]))
        reordered = [other for case in varied[:2] for other in self._orders(case.config, card)[1:]]
        reordered = reordered[: budget // 4]
        kept = budget - len(reordered)
        return [*varied[:kept], *reordered, *varied[kept:], *alike][:budget]

    def _ranked(self, card: Card, modelled: GemmProblem, splits: bool) -> Iterator[GemmCase]:
        p = self.problem
        compiled = tuple(pin for pin in self.given if pin[0] not in _RUN_TIME)
        configs, found = _valid(compiled, p.operands, card.target), False
        if isinstance(configs, Refusal):
            raise Refusal(configs.reason, configs.fix)
        model = _model(compiled, p.operands, card)
        for config in self._by_prediction(configs, model, modelled, splits):
            if rules.size_objection(config, p) is None:
                found = True
                yield self._orders(config.with_true_copy_bytes(p.operands), card)[0]
        if not found and (refusal := _search(p.operands, card.target, p).refusal(dict(self.given))):
            raise refusal

    def _by_prediction(
        self, configs: list[GemmConfig], model: Model, modelled: GemmProblem, splits: bool
    ) -> Iterator[GemmConfig]:
        import numpy as np

        pins = dict(self.given)
        mode = pins.get("split_k_mode", "serial")
        given = np.full(len(configs), pins.get("split_k_slices", 1))
        options: list[tuple[str, Any, Any]] = [(mode, given, True)]  # and where each applies
        if splits and "split_k_slices" not in pins and mode != "stream":
            most, wgmma = model.filling_slices(self.problem), model.traits.wgmma > 0
            options += [(mode, slices, slices > 1) for slices in (most, most // 2)]
            if "split_k_mode" not in pins:
                options += [("stream", given, wgmma), ("parallel", most, (most > 1) & ~wgmma)]
        times = np.full((len(options), len(configs)), np.inf)
        for row, (mode, slices, applies) in zip(times, options, strict=True):
            if np.any(applies):
                predicted = model.microseconds(modelled, mode, np.maximum(slices, 1))
                np.copyto(row, predicted, where=applies)
        for flat in np.argsort(times, axis=None, kind="stable")[: np.isfinite(times).sum()]:
            option, index = divmod(int(flat), len(configs))
            mode, slices, _ = options[option]
            yield configs[index]._replace(split_k_mode=mode, split_k_slices=int(slices[index]))

    def _orders(self, config: GemmConfig, card: Card) -> list[GemmCase]:
        from .model import tile_orders

        pins = dict(self.given)
        configs = (
            config._replace(raster_order=order, swizzle_size=pins.get("swizzle_size", band))
            for order, band in tile_orders(self.problem, config, card, pins.get("raster_order"))
        )
        return [GemmCase(self.problem, config) for config in dict.fromkeys(configs)]


def _kind(case: GemmCase) -> tuple[object, bool]:
    c, kernel = case.config, case.kernel
    return (c.schedule, *sorted((c.cta_m, c.cta_n)), kernel.split), kernel.cluster_size > 1


def _search(operands: Operands, target: Target, problem: GemmProblem | None) -> Search[GemmConfig]:
    def judge(config: GemmConfig) -> Objection | None:
        objection = rules.objection(config, operands, target)
        return objection or (rules.size_objection(config, problem) if problem else None)

    return Search(lambda pins: space.complete(pins, operands, target), judge)


@lru_cache(maxsize=64)
def _valid(given: Given, operands: Operands, target: Target) -> list[GemmConfig] | Refusal:
    search = _search(operands, target, None)
    return search.refusal(dict(given)) or list(dict.fromkeys(search.valid(dict(given))))


@lru_cache(maxsize=64)
def _model(given: Given, operands: Operands, card: Card) -> Model:
    from .model import Model  # numpy loads only once there is something to rank

    configs = _valid(given, operands, card.target)
    assert not isinstance(configs, Refusal)
    return Model([config.kernel(operands) for config in configs], card)
