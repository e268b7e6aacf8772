"""What a model's layers come to in one forward pass, each weighted by its `count`."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ..profiles.impl.cases import author
from .rows import Row

LAYER_LABELS = ("layer", "count")
LABELS = (*LAYER_LABELS, "experts_per_token")  # An expert's m counts each token so many times.


class _Times(NamedTuple):
    """Of all of a layer's launches, in milliseconds."""

    ours: float
    baseline: float | None


class ForwardPass:
    """There is a pass for each set of values of `flags`, of each layer's fastest final row."""

    def __init__(self, flags: Sequence[str], layers: int) -> None:
        self._flags, self._layers = flags, layers
        self._passes: dict[str, dict[str, _Times]] = defaultdict(dict)

    def write(self, row: Row) -> None:
        outcome = row.result.outcome
        if author(row.result.case) or not (outcome.final and outcome.time):
            return
        tokens = int(row["m"]) // int(row["experts_per_token"] or 1)
        values = (f"{name}={tokens if name == 'm' else row[name]}" for name in self._flags)
        layers = self._passes[" ".join(values)]
        count, baseline = int(row["count"]), outcome.baseline_time
        times = _Times(
            count * outcome.time.milliseconds, count * baseline.milliseconds if baseline else None
        )
        layers[row["layer"]] = min(layers.get(row["layer"], times), times, key=lambda x: x.ours)

    def close(self) -> None:
        pass

    def lines(self) -> list[str]:
        return [
            f"GEMMs of one forward pass at {name}: {self._total(list(layers.values()))}."
            for name, layers in self._passes.items()
        ]

    def _total(self, layers: Sequence[_Times]) -> str:
        if len(layers) < self._layers:
            return f"no total, since this run timed {len(layers)} of {self._layers} layers"
        ours, baselines = sum(x.ours for x in layers), [x.baseline for x in layers if x.baseline]
        if len(baselines) < len(layers):
            return f"{ours:.4g} ms; a layer has no baseline"
        theirs = sum(baselines)
        return f"{ours:.4g} ms, against the baselines' {theirs:.4g} ms ({theirs / ours:.3f}x)"
