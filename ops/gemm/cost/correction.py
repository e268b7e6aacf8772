"""What the cost model's formulas miss, as learned by a few small networks from the same times.

The networks see ratios and shapes, and no size of a problem. They change a time by a quarter at
most, and where they disagree, the kernel is counted as slower.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

LIMIT = 0.25  # Of the correction to a time's logarithm.


def outputs(features: Any, layers: Sequence[Sequence[Any]], tanh: Any = np.tanh) -> Any:
    """Return each network's correction, as (networks, kernels). Fitting passes torch's `tanh`."""
    for weights, biases in layers:
        features = tanh(features @ weights + biases)
    return LIMIT * features[..., 0]


def correction(features: Any, layers: Sequence[Sequence[Any]]) -> Any:
    each = outputs(features, layers)
    return each.mean(0) + each.std(0)
