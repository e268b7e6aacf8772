"""A layer's flags as those of its three products in a training step."""

from collections.abc import Mapping
from typing import Any

from ...errors import Refusal
from ...flags.values import Flag, one_of
from ..operands import MatrixFlag
from ..scales import WIDTH_FLAG
from ..weights.formats import is_narrow

PASSES = FORWARD, DGRAD, WGRAD = "forward", "dgrad", "wgrad"
PASS_FLAG = Flag("training_pass", one_of(*PASSES), "NAME", "")
# For each gradient: the layer's sizes that are its m, n and k, and its layouts of A and B.
_GRADIENTS = {DGRAD: ("mkn", ("row", "row")), WGRAD: ("nkm", ("column", "row"))}


def in_pass(layer: Mapping[str, Any], name: str) -> dict[str, Any]:
    """The backward pass needs an activation's argument, so no product has one fused."""
    a, b = (getattr(layer.get(x), "dtype", None) for x in "AB")  # A model's may be text.
    if is_narrow(a, b):
        raise Refusal(f"--training: {b} weights have no gradient; --A=bf16 gives the wide model")
    flags = {flag: x for flag, x in layer.items() if flag != "d_transform"}
    if name == FORWARD:
        return flags
    sizes, layouts = _GRADIENTS[name]
    flags = {flag: x for flag, x in flags.items() if flag not in ("m", "n", "k", "bias")}
    flags |= {own: layer[size] for own, size in zip("mnk", sizes, strict=True) if size in layer}
    if not (a and a.bits == 8):  # Trainers keep those transposed too, as the tensor cores need.
        flags |= {"A": MatrixFlag(a, layouts[0]), "B": MatrixFlag(b, layouts[1])}
    if name == WGRAD and flags.get("scales") == "block":
        flags[WIDTH_FLAG.name] = 1
    if name == WGRAD and "num_groups" in flags:
        flags["group_dim"] = "k"
    return flags
