"""A model's weights, and those that `patch` cannot reach. Vectors, such as biases, do not count."""

from collections.abc import Collection, Iterator
from typing import Any

import torch
from torch import nn
from torch.nn.parameter import is_lazy

from ..weights import PackedWeight
from .layer_kind import Weight
from .report import Other

_REASONS = {
    (nn.Embedding, nn.EmbeddingBag): "it looks up rows, and multiplies nothing",
    (nn.modules.conv._ConvNd,): "it is a convolution",
    (nn.MultiheadAttention, nn.RNNBase, nn.RNNCellBase): "it multiplies inside one of torch's ops",
}


def _own_weights(module: nn.Module) -> list[Weight]:
    if isinstance(module, PackedWeight):
        return [module]
    return [x for x in module.parameters(recurse=False) if not is_lazy(x) and x.dim() > 1]


def share_of(model: nn.Module, reached: Collection[nn.Module]) -> float | None:
    """A weight that modules share counts once."""

    def size(modules: Collection[nn.Module]) -> int:
        inner = (x for module in modules for x in module.modules())
        return sum({id(x): x.shape.numel() for each in inner for x in _own_weights(each)}.values())

    return size(reached) / whole if (whole := size([model])) else None


def others(model: nn.Module, layers: Collection[nn.Module]) -> Iterator[Other]:
    """Yield the modules with weights that are none of those layers, and no part of one."""
    known = {x for layer in layers for x in layer.modules()}
    for name, module in model.named_modules():
        if module not in known and (size := sum(x.shape.numel() for x in _own_weights(module))):
            reasons = (reason for kinds, reason in _REASONS.items() if isinstance(module, kinds))
            reason = next(reasons, "only its own code knows what it does with them")
            yield Other(name, type(module).__name__, size, reason)


def bypassed(model: nn.Module) -> dict[nn.Module, str]:
    """Return the layers whose weights torch's own modules read, without calling them."""
    found: dict[nn.Module, str] = {}
    for module in model.modules():
        if _runs_as(module, nn.MultiheadAttention):
            found[module.get_submodule("out_proj")] = "MultiheadAttention never calls it"
        elif _runs_as(module, nn.TransformerEncoderLayer) and _has_fused_form(module):
            reason = "in inference, TransformerEncoderLayer is one op of torch's and never calls it"
            found |= dict.fromkeys(map(module.get_submodule, ("linear1", "linear2")), reason)
    return found


def _runs_as(module: nn.Module, kind: type[nn.Module]) -> bool:
    return type(module).forward is kind.forward


def _has_fused_form(layer: Any) -> bool:
    attention = layer.self_attn
    return bool(
        torch.backends.mha.get_fastpath_enabled()
        and layer.activation_relu_or_gelu
        and getattr(attention, "batch_first", False)
        and getattr(attention, "in_proj_bias", None) is not None
        and attention.num_heads % 2 == 0
    )
