"""The kinds of layer that `patch` knows. transformers is imported only for a layer of its own."""

from torch import nn

from ...ops.errors import Refusal
from ..building import forget
from .dense import LINEAR
from .layer_kind import Kind, is_derived
from .packed import PACKED, PackedLinear


def kind_of(layer: nn.Module) -> Kind | None:
    if isinstance(layer, nn.Linear):
        return LINEAR
    if isinstance(layer, PackedLinear):
        return PACKED
    if is_derived(layer, "transformers.pytorch_utils", "Conv1D"):
        from .conv1d import CONV1D

        return CONV1D
    # transformers' interface for experts gives them these.
    if {"config", "has_gate", "is_transposed"} <= vars(layer).keys():
        from .experts import EXPERTS, is_stacked

        return EXPERTS if is_stacked(layer) else None
    return None


def require_module(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise Refusal(f"give an nn.Module, not {type(model).__name__}")


def unpatch(model: nn.Module) -> None:
    """Give every layer that `tileprof.patch` changed back to torch."""
    require_module(model)
    for layer in model.modules():
        if kind := kind_of(layer):
            kind.unpatch(layer)
            forget(layer)
