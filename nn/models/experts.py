"""transformers' stacked experts as two grouped launches, through its interface for experts."""

from inspect import getclosurevars, isfunction
from typing import Any

import torch
from torch import Tensor
from torch._C import _is_any_autocast_enabled
from torch.autograd import forward_ad
from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS

from ...ops.errors import Refusal
from ...ops.gemm.call.linear import LinearRoute
from ..building import Product
from ..callables import Linear
from ..dispatch_modes import beneath_modes, is_watched
from ..weights import PackedWeight
from .dense import for_weight, is_ours
from .gates import activation_of
from .layer_kind import Kind, Weight, require_own_forward, require_plain
from .routing import Routing

_NAME = "tileprof"
_TYPES = (torch.float16, torch.bfloat16)
_KNOWN = ("has_gate", "has_bias", "has_post_expert_norm", "is_transposed", "is_concatenated")
_CHOICES = ("num_experts_per_tok", "num_experts_per_token", "top_k_experts", "moe_topk", "moe_k")


class PatchedConfig:
    """What patched experts have in place of their model's config, which stays as it is.

    It names tileprof as their implementation, and reads all else from that config.
    """

    __module__ = "tileprof"  # Pickles name it so.
    _experts_implementation = _NAME

    def __init__(self, original: Any, linear: Linear, fused: str | None) -> None:
        self.original, self.linear, self.fused = original, linear, fused

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.original, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return PatchedConfig, (self.original, self.linear, self.fused)


def weight_names(layer: Any) -> tuple[str, str]:
    return "gate_up_proj" if layer.has_gate else "up_proj", "down_proj"


def is_stacked(layer: Any) -> bool:
    return all(len(getattr(getattr(layer, x, None), "shape", ())) == 3 for x in weight_names(layer))


def _operands(layer: Any, name: str) -> tuple[Any, Tensor | None]:
    """Return a weight as (experts, n, k), and its bias."""
    weight, bias = getattr(layer, name), getattr(layer, f"{name}_bias") if layer.has_bias else None
    return weight.mT if layer.is_transposed else weight, bias


def _activated(layer: Any, sums: Tensor) -> Tensor:
    return layer._apply_gate(sums) if layer.has_gate else layer.act_fn(sums)


def fused_activation(layer: Any) -> str | None:
    """Return our name for the layer's gate or activation, unless that has a state of its own."""
    own = [f"{name}{end}" for name in weight_names(layer) for end in ("", "_bias")]
    if any(name not in own for name, _ in (*layer.named_parameters(), *layer.named_buffers())):
        return None
    return activation_of(lambda x: _activated(layer, x), _operands(layer, own[0])[0].shape[1])


def _is_packed(layer: Any) -> bool:
    return any(isinstance(getattr(layer, name), PackedWeight) for name in weight_names(layer))


def _takes(x: Tensor, weight: Any) -> bool:
    if _is_any_autocast_enabled() and torch.get_autocast_dtype(x.device.type) != weight.dtype:
        return False
    return is_ours(x, weight) and weight.dtype in _TYPES and forward_ad._current_level < 0


def _forward(
    layer: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor
) -> Tensor:
    config, given = layer.config, (layer, hidden_states, top_k_index, top_k_weights)
    if not isinstance(config, PatchedConfig):
        raise Refusal("give the model to tileprof.patch, which names the implementation itself")
    takes = _takes(hidden_states, layer.down_proj)
    if (takes and not is_watched()) or _is_packed(layer):
        return _grouped(*given)
    own = config.original._experts_implementation, type(layer).forward.__wrapped__
    if not takes:
        return ALL_EXPERTS_FUNCTIONS.get_interface(*own)(*given)
    with beneath_modes(config.linear.for_new_weights):
        return ALL_EXPERTS_FUNCTIONS.get_interface(*own)(*given)


def _grouped(layer: Any, x: Tensor, chosen: Tensor, weights: Tensor) -> Tensor:
    config, names = layer.config, weight_names(layer)
    (up, up_bias), (down, down_bias) = _operands(layer, names[0]), _operands(layer, names[1])
    count, is_packed = up.shape[0], isinstance(up, PackedWeight)
    routing = Routing.of(chosen, count)
    rows = routing.gathered(x.to(up.dtype))
    # No kernel writes the rows of other GPUs' experts, or their gradients. Until transformers had
    # this attribute, any layer could have such rows.
    unwritten = (
        routing.experts[:, None] >= count if getattr(layer, "_is_expert_parallel", True) else None
    )
    if unwritten is not None and rows.requires_grad:
        rows = rows.masked_fill(unwritten, 0)
    # The gradient of a fused gate would repeat the product.
    trained = [each.requires_grad for each in (rows, up, up_bias) if isinstance(each, Tensor)]
    fused = None if torch.is_grad_enabled() and any(trained) and not is_packed else config.fused
    first, second = [for_weight(config.linear, getattr(layer, name)) for name in names]
    rows = first.call(rows, up, up_bias, fused, routing.ends)
    rows = rows if fused else _activated(layer, rows).to(down.dtype)
    rows = second.call(rows, down, down_bias, None, routing.ends)
    if unwritten is not None:
        rows = (rows.masked_fill if rows.requires_grad else rows.masked_fill_)(unwritten, 0)
    if getattr(layer, "has_post_expert_norm", False):
        rows = layer._apply_post_expert_norm(rows, routing.experts.long().clamp(max=count - 1))
    return routing.summed(rows, weights).to(x.dtype)


ALL_EXPERTS_FUNCTIONS.register(_NAME, _forward)


def _original_config(layer: Any) -> Any:
    return layer.config.original if isinstance(layer.config, PatchedConfig) else layer.config


class _Experts(Kind):
    def sizes(self, layer: Any) -> list[tuple[int, int]]:
        return [tuple(_operands(layer, name)[0].shape[1:]) for name in weight_names(layer)]

    def weights(self, layer: Any) -> list[Weight]:
        return [getattr(layer, name) for name in weight_names(layer)]

    def require_usual(self, layer: Any) -> None:
        forward = type(layer).forward
        used = getclosurevars(forward).nonlocals.values() if isfunction(forward) else ()
        if not any(x is ALL_EXPERTS_FUNCTIONS for x in used):
            raise Refusal(f"it is a {type(layer).__name__}, whose forward is its own")
        require_own_forward(layer, type(layer))
        for name, value in vars(layer).items():
            if name.startswith(("has_", "is_")) and value is True and name not in _KNOWN:
                raise Refusal(f"it sets {name}, which tileprof does not know")

    def products(self, layer: Any) -> list[Product]:
        for weight in self.weights(layer):
            require_plain(weight)
            if weight.dtype not in _TYPES:
                raise Refusal(f"its experts have {weight.dtype}, and only those of 16 bits gain")
        up, down = (_operands(layer, name) for name in weight_names(layer))
        fused = layer.config.fused if isinstance(up[0], PackedWeight) else fused_activation(layer)
        try:
            Product.of(*up, fused).problem(LinearRoute())
        except Refusal:  # No kernel has a gate on wide weights that are transposed.
            fused = None
        return [Product.of(*up, fused), Product.of(*down)]

    def rows_per_token(self, layer: Any) -> int:
        stated = (getattr(layer.config, name, None) for name in _CHOICES)
        if (count := next((x for x in stated if type(x) is int and x > 0), None)) is None:
            raise Refusal(
                f"m counts tokens, and the config has no {_CHOICES[0]}; set it, or drop m"
            )
        return count

    def patch(self, layer: Any, linear: Linear, products: list[Product]) -> None:
        layer.config = PatchedConfig(_original_config(layer), linear, products[0].activation)

    def unpatch(self, layer: Any) -> None:
        if not _is_packed(layer):
            layer.config = _original_config(layer)


EXPERTS = _Experts()
