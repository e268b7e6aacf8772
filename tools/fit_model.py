"""Fits the cost model to the times in tools/times, and rewrites its constants. It needs no GPU.

    python tools/fit_model.py

It fits the `Score` that users get: first the formulas' constants, and then the correction. Narrow
weights follow all others, so that their times move no other choice. An eighth of the problems is
never fitted to. On those it reports the regret, which is how much slower the cost model's choice is
than the best kernel that was measured.
"""

import json
import zlib
from collections.abc import Callable, Sequence
from dataclasses import fields
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import least_squares

from tileprof.ops.gemm.completion import make_problem
from tileprof.ops.gemm.config import GemmConfig
from tileprof.ops.gemm.cost import constants, correction
from tileprof.ops.gemm.cost.constants import CardConstants, Fitted, Networks
from tileprof.ops.gemm.cost.score import Score
from tileprof.ops.gemm.cost.tiling import Sizes, Split, Tiling
from tileprof.ops.gemm.cost.traits import tabulated
from tileprof.ops.gemm.families.catalog import FAMILIES, kernel_of
from tileprof.ops.gemm.families.narrow.family import NARROW
from tileprof.ops.gemm.operation import GEMM
from tileprof.ops.gemm.problem import PROBLEM_FLAGS, GemmProblem
from tileprof.ops.hardware.targets import TARGETS, known_cards

TIMES = Path(__file__).with_name("times")
TARGET = TARGETS["sm_90a"]
CARDS = {card.name: card for card in known_cards(TARGET)}
LEVEL = 0.3  # The weight of a problem's mean error, which changes no ranking.
# The pull on each constant's logarithm towards its starting value. It is stronger for families with
# few times, which also serve cards that have none.
PRIOR, STRONG_PRIOR = 0.3, {"MultistageConstants": 2, "BlockConstants": 2}
FORMULA_SHARE = 3  # The formulas need only one in so many of the plain wgmma bursts.
NETWORKS, WIDTH, STEPS, BATCH = 4, 32, 24_000, 96
STEPS_FOR_A_RACE = 12


def read_times() -> pd.DataFrame:
    """Return a row for each time. Those of one `race` are kernels among which a user chooses."""
    files = sorted(TIMES.glob("*.csv.xz"))
    tables = (pd.read_csv(x, dtype=str, keep_default_na=False).assign(run=x.name) for x in files)
    rows = pd.concat(tables, ignore_index=True).fillna("")
    rows = rows.melt([*rows.columns.drop(["burst", "settled"])], None, "state", "microseconds")
    rows = rows[rows.microseconds != ""].astype({"microseconds": float})
    rows["race"] = rows.groupby(["run", "problem", "state"]).ngroup()
    sizes = rows.problem.str.extract(r"(m=\d+ n=\d+ k=\d+)")[0]
    return rows.assign(is_held_out=sizes.map(lambda x: zlib.crc32(x.encode()) % 8 == 0))


@cache
def read_problem(line: str) -> GemmProblem:
    cells = dict(word.split("=") for word in line.split())
    assert cells.keys() <= {flag.name for flag in PROBLEM_FLAGS}
    (flags,) = GEMM.points(GEMM.axes({name: [cell] for name, cell in cells.items()}))
    return make_problem(flags)


def read_configs(rows: pd.DataFrame) -> list[GemmConfig]:
    read = {int: int, str: str, bool: "True".__eq__}
    kinds = GemmConfig.__annotations__
    return [*map(GemmConfig, *(rows[name].map(read[kind]) for name, kind in kinds.items()))]


def _joined(parts: Sequence[Any], sizes: Sequence[int]) -> Any:
    """Concatenate tilings, or traits."""
    if not hasattr(parts[0], "__dataclass_fields__"):
        return np.concatenate([np.broadcast_to(x, n) for x, n in zip(parts, sizes, strict=True)])
    columns = ([getattr(x, field.name) for x in parts] for field in fields(parts[0]))
    return type(parts[0])(*(_joined(column, sizes) for column in columns))


class Sample:
    """Some times, and the tilings of their kernels: one for each family's terms."""

    def __init__(self, rows: pd.DataFrame) -> None:
        self.rows = rows = rows.reset_index(drop=True)
        traits = cache(lambda kernel: FAMILIES[kernel.schedule].traits(kernel, TARGET))
        configs, found = read_configs(rows), dict[type, list[tuple[Any, Tiling]]]()
        for (card, line, pdl), places in rows.groupby(
            ["card", "problem", "use_pdl"]
        ).indices.items():
            p = read_problem(line)
            for own, t in tabulated([traits(kernel_of(configs[i], p.operands)) for i in places]):
                split = Split.of([configs[i] for i in places[own]])
                tiling = Tiling.of(t, Sizes.of(p, pdl == "True"), split, CARDS[card])
                found.setdefault(type(t), []).append((places[own], tiling))
        self.families = []
        for places, tilings in (zip(*pairs, strict=True) for pairs in found.values()):
            self.families.append((np.concatenate(places), _joined(tilings, [*map(len, places)])))
        self.race = pd.factorize(rows.race)[0]
        self.measured = np.log(rows.microseconds.to_numpy())
        # Errors among a race's fast kernels matter most.
        behind = self.measured - pd.Series(self.measured).groupby(self.race).transform("min")
        self.weights = 1 / (1 + 8 * behind.to_numpy())
        self._is_burst = (rows.state == "burst").to_numpy()

    def scores(self, numbers: Fitted) -> list[tuple[Any, Score]]:
        return [
            (places, Score(tiling, numbers=numbers, is_burst=self._is_burst[places]))
            for places, tiling in self.families
        ]

    def predicted(self, numbers: Fitted) -> Any:
        logs = np.empty(len(self.rows))
        for places, score in self.scores(numbers):
            logs[places] = np.log(score.microseconds())
        return logs

    def errors(self, numbers: Fitted) -> Any:
        errors = self.predicted(numbers) - self.measured
        means = np.bincount(self.race, errors * self.weights) / np.bincount(self.race, self.weights)
        return (errors - (1 - LEVEL) * means[self.race]) * np.sqrt(self.weights)

    def regrets(self, numbers: Fitted) -> pd.DataFrame:
        """Return the chosen row of each race, with overlap and without, and its `regret`."""
        rows = self.rows.assign(predicted=self.predicted(numbers), is_needless=False)
        for places, tiling in self.families:
            rows.loc[places, "is_needless"] = tiling.t.needless(tiling)
        races = ["race", "use_pdl"]
        rows["regret"] = rows.microseconds / rows.groupby(races).microseconds.transform("min") - 1
        rows = rows[rows.groupby(races).regret.transform("size") > 1]
        return rows.sort_values(["is_needless", "predicted"]).drop_duplicates(races)


def fit_formulas(sample: Sample, kept: Fitted) -> Fitted:
    """Fit the constants that are not among the `kept` ones."""
    kinds = [CardConstants, *(tiling.t.constants for _, tiling in sample.families)]
    kinds = [kind for kind in kinds if kind.__name__ not in kept.constants]
    origin = np.log(np.concatenate([kind() for kind in kinds]))
    pull = [STRONG_PRIOR.get(kind.__name__, PRIOR) for kind in kinds for _ in kind._fields]

    def numbers(logs: Any, rounded: Callable[[float], float] = float) -> Fitted:
        values = map(rounded, np.exp(logs))
        found = {kind.__name__: {x: next(values) for x in kind._fields} for kind in kinds}
        return kept._replace(constants={**kept.constants, **found})

    def residuals(logs: Any) -> Any:
        return np.concatenate([sample.errors(numbers(logs)), pull * (logs - origin)])

    found = least_squares(residuals, origin, loss="soft_l1", f_scale=0.02, max_nfev=20)
    return numbers(found.x, lambda x: float(f"{x:.4g}"))


def fit_correction(sample: Sample, formulas: Fitted) -> Fitted:
    import torch

    torch.manual_seed(0)
    families = zip(sample.families, sample.scores(formulas), strict=True)
    ((kind, places, named),) = [
        (tiling.t.constants.__name__, places, named)
        for (_, tiling), (places, score) in families
        if (named := score.features())
    ]
    # A race is a row of this table of places, which is padded with the place of no kernel.
    races = sample.rows.iloc[places].groupby("race").indices.values()
    table = torch.nn.utils.rnn.pad_sequence([*map(torch.tensor, races)], True, -1)
    features = torch.tensor(np.stack([*named.values()], axis=1))
    weights, missed = (
        torch.tensor(x[places], dtype=torch.float32)
        for x in (sample.weights, sample.predicted(formulas) - sample.measured)
    )
    shapes = [(len(named), WIDTH), (WIDTH, WIDTH), (WIDTH, 1)]
    layers = [
        (torch.randn(NETWORKS, *shape) / (2 * shape[0]) ** 0.5, torch.zeros(NETWORKS, 1, shape[1]))
        for shape in shapes
    ]
    # Each network counts each race a random number of times, so that they differ where unsure.
    counts = torch.poisson(torch.full((NETWORKS, len(table), 1), 3.0))
    optimiser = torch.optim.AdamW(
        [x.requires_grad_() for y in layers for x in y], weight_decay=0.05
    )
    steps = min(STEPS, STEPS_FOR_A_RACE * len(table))
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, total_steps=steps)
    for drawn in torch.randint(len(table), (steps, BATCH)):
        at = table[drawn]
        weight, errors = weights[at] * (at >= 0), torch.zeros(NETWORKS, *at.shape)
        kept = at[at >= 0]
        errors[:, at >= 0] = missed[kept] + correction.outputs(features[kept], layers, torch.tanh)
        means = (errors * weight).sum(-1, keepdim=True) / weight.sum(-1, keepdim=True)
        losses = ((errors - (1 - LEVEL) * means).square() + 0.01**2).sqrt()
        optimiser.zero_grad()
        (losses * weight * counts[:, drawn]).mean().backward()
        optimiser.step()
        schedule.step()
    rounded = [[x.detach().double().numpy().round(3) for x in layer] for layer in layers]
    return formulas._replace(networks={**formulas.networks, kind: Networks([*named], rounded)})


def report(sample: Sample, numbers: Fitted) -> str:
    regrets = sample.regrets(numbers).groupby(["card", "state"]).regret
    table = regrets.describe(percentiles=[0.9, 0.99])[["count", "mean", "90%", "99%", "max"]]
    return table.astype({"count": int}).to_string(float_format="{:.2%}".format)


def write(numbers: Fitted) -> None:
    dumped = partial(json.dumps, default=lambda x: x.astype(float).round(3).tolist())
    lines = (f" {dumped(name)}: {dumped(value)}" for name, value in numbers._asdict().items())
    constants.FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="ascii")


def for_formulas(rows: pd.DataFrame) -> pd.DataFrame:
    is_plain = (rows.state == "burst") & ~rows.problem.str.contains(
        "groups|batch|scales|_transform"
    )
    return rows[
        ~is_plain
        | ~rows.schedule.isin(["cooperative", "pingpong"])
        | (rows.race % FORMULA_SHARE == 0)
    ]


def fit(rows: pd.DataFrame, kept: Fitted) -> Fitted:
    seen, held_out = rows[~rows.is_held_out], Sample(rows[rows.is_held_out])
    numbers = fit_formulas(Sample(for_formulas(seen)), kept)
    print(f"The regret of the formulas alone:\n{report(held_out, numbers)}", flush=True)
    numbers = fit_correction(Sample(seen), numbers)
    print(f"With the correction:\n{report(held_out, numbers)}")
    return numbers


def main() -> None:
    rows, numbers = read_times(), Fitted({})
    for _, some in rows.groupby(rows.schedule == NARROW.name):
        numbers = fit(some, numbers)
    write(numbers)


if __name__ == "__main__":
    main()
