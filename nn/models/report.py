"""What `patch` did with a model, and why."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from torch import nn

from ...reports.terminal.progress import counted
from ..layers import layer_name
from .catalog import unpatch


class Layer(NamedTuple):
    """One product. A layer of experts has two."""

    name: str
    n: int
    k: int
    patched: bool
    reason: str


class Other(NamedTuple):
    """A module that holds weights, and is of no kind that `patch` changes."""

    name: str
    kind: str
    weights: int
    reason: str


class PatchReport:
    """What `tileprof.patch` did with each layer, and why. Print it, or read its fields.

    `share` is the part of the model's weights that patched layers hold, from 0 to 1. `unmatched`
    names the rows that are of no layer.
    """

    __module__ = "tileprof"

    def __init__(
        self,
        layers: Iterable[Sequence[Any]],
        model: nn.Module,
        share: float | None = None,
        others: Iterable[Sequence[Any]] = (),
        unmatched: Iterable[str] = (),
    ) -> None:
        self.layers, self._model = [Layer(*layer) for layer in layers], model
        self.share, self.others, self.unmatched = share, [Other(*x) for x in others], [*unmatched]

    def __reduce__(self) -> tuple[Any, ...]:
        layers, others = [*map(tuple, self.layers)], [*map(tuple, self.others)]
        return PatchReport, (layers, self._model, self.share, others, self.unmatched)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PatchReport) and self.layers == other.layers

    def undo(self) -> None:
        unpatch(self._model)

    def __repr__(self) -> str:
        layers, others = defaultdict(list), defaultdict(list)
        for layer in self.layers:
            layers[layer[1:]].append(layer.name)
        for other in self.others:
            others[other.kind, other.reason].append(other)
        count = sum(layer.patched for layer in self.layers)
        share = "" if self.share is None else f" That is {self.share:.1%} of the model's weights."
        lines = [f"Patched {count:,} of {counted(len(self.layers), 'linear layer')}.{share}"]
        lines += [
            f"  {layer_name(names)} ({len(names)} of {n}x{k}): "
            f"{'patched' if patched else 'left to torch'}; {reason}."
            for (n, k, patched, reason), names in layers.items()
        ]
        lines += [
            f"  {layer_name([x.name for x in alike])} ({len(alike)} {kind}, with "
            f"{counted(sum(x.weights for x in alike), 'weight')}): left to torch; {reason}."
            for (kind, reason), alike in others.items()
        ]
        lines += [f"  No layer matches the row {row}." for row in self.unmatched]
        return "\n".join(lines)
