"""The cost model's fitted numbers. `python tools/fit_model.py` rewrites `constants.json`.

Each family declares its own as a NamedTuple, whose defaults are where a fit starts.
"""

import json
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

FILE = Path(__file__).with_suffix(".json")

Constants = TypeVar("Constants")


class CardConstants(NamedTuple):
    """Those of all families. An energy is the cycles of an SM at full power that it uses up."""

    memory: float = 1.07  # Times the time at peak bandwidth.
    memory_energy: float = 0.027  # Of a byte.
    idle_energy: float = 0.09  # Of every cycle.
    knee: float = 16  # A power: the clock starts to fall a little below the limit.
    power_law: float = 0.45  # Time against the power that is asked for.
    waiting: float = 0.5  # What a kernel at memory's limit is spared of that.


class Networks(NamedTuple):
    """Those of one family's correction."""

    features: Sequence[str]  # What they read, in order.
    layers: Sequence[Sequence[Any]]  # Their weights and biases.


class Fitted(NamedTuple):
    constants: Mapping[str, Mapping[str, float]]  # By the names of their classes.
    networks: Mapping[str, Networks] = {}  # By the same names.

    def of(self, kind: type[Constants]) -> Constants:
        values: Any = kind(**self.constants.get(kind.__name__, {}))
        return kind(*map(float, values))


@cache
def fitted() -> Fitted:
    data = json.loads(FILE.read_text(encoding="ascii"))
    networks = {
        name: Networks(features, [[np.array(x, "f4") for x in layer] for layer in layers])
        for name, (features, layers) in data["networks"].items()
    }
    return Fitted(data["constants"], networks)
