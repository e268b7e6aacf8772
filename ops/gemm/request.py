"""A GEMM problem with the kernel flags that were given, and the cases that it leads to."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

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
        """The model's best, with few of each tile so that its mistakes cannot fill the list."""
        chosen = [next(self.ranked(card))]
        seen: Counter[tuple[object, ...]] = Counter()
        spare = []
        for case in self._ranked(card, self.problem, splits=True):
            if len(chosen) >= budget or len(spare) > 20 * budget:
                break
            c = case.config
            tile = (c.schedule, c.cta_m, c.cta_n, c.swap_ab, case.kernel.split)
            seen[tile] += 1
            if case != chosen[0]:
                (chosen if seen[tile] <= 3 else spare).append(case)
        return [*chosen, *spare][:budget]

    def _ranked(self, card: Card, modelled: GemmProblem, splits: bool) -> Iterator[GemmCase]:
        p, pins = self.problem, dict(self.given)
        compiled = tuple(pin for pin in self.given if pin[0] not in _RUN_TIME)
        configs = _valid(compiled, p.operands, card.target)
        found = False
        if configs:
            for config in self._by_prediction(
                configs, _model(compiled, p.operands, card), modelled, splits
            ):
                if rules.size_objection(config, p) is None:
                    found = True
                    yield self._ordered(config, card)
        if not found:
            raise _search(p.operands, card.target, p).refusal(pins)

    def _by_prediction(
        self, configs: list[GemmConfig], model: Model, modelled: GemmProblem, splits: bool
    ) -> Iterator[GemmConfig]:
        import numpy as np

        pins = dict(self.given)
        mode = pins.get("split_k_mode", "serial")
        given = np.full(len(configs), pins.get("split_k_slices", 1))
        options = [(mode, given, True)]
        if splits and "split_k_slices" not in pins and mode != "stream":
            filling = model.filling_slices(self.problem)
            options.append((mode, filling, filling > 1))
            if "split_k_mode" not in pins:
                options.append(("stream", given, model.t.wgmma > 0))
        times = np.concatenate(
            [np.where(ok, model.microseconds(modelled, mode, n), np.inf) for mode, n, ok in options]
        )
        for flat in np.argsort(times, kind="stable")[: np.isfinite(times).sum()]:
            option, index = divmod(int(flat), len(configs))
            mode, slices, _ = options[option]
            yield configs[index]._replace(split_k_mode=mode, split_k_slices=int(slices[index]))

    def _ordered(self, config: GemmConfig, card: Card) -> GemmCase:
        from .model import tile_order

        pins = dict(self.given)
        order, band = tile_order(self.problem, config, card, pins.get("raster_order"))
        config = config._replace(raster_order=order, swizzle_size=pins.get("swizzle_size", band))
        return GemmCase(self.problem, config.with_true_copy_bytes(self.problem.operands))


def _search(operands: Operands, target: Target, problem: GemmProblem | None) -> Search[GemmConfig]:
    def judge(config: GemmConfig) -> Objection | None:
        objection = rules.objection(config, operands, target)
        return objection or (rules.size_objection(config, problem) if problem else None)

    return Search(lambda pins: space.complete(pins, operands, target), judge)


@lru_cache(maxsize=64)
def _valid(given: Given, operands: Operands, target: Target) -> list[GemmConfig]:
    return list(dict.fromkeys(_search(operands, target, None).valid(dict(given))))


@lru_cache(maxsize=64)
def _model(given: Given, operands: Operands, card: Card) -> Model:
    from .model import Model  # numpy loads only once there is something to rank

    configs = _valid(given, operands, card.target)
    return Model(configs, [config.kernel(operands) for config in configs], card)
