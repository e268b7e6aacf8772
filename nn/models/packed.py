"""The dense layers of a model whose weights are packed."""

from typing import Any

from torch import Tensor, nn

from ..building import Product
from ..callables import Linear
from ..weights import PackedWeight
from .layer_kind import Kind, Weight


class PackedLinear(nn.Module):
    """What `tileprof.from_pretrained` puts in place of a quantized linear layer."""

    __module__ = "tileprof"  # Pickles name it so.

    def __init__(
        self, weight: PackedWeight, bias: Tensor | None, activation: str | None, linear: Linear
    ) -> None:
        super().__init__()
        self.weight, self.activation, self.tileprof = weight, activation, linear
        self.bias = None if bias is None else nn.Parameter(bias.detach())
        self.out_features, self.in_features = weight.shape

    def forward(self, input: Tensor) -> Tensor:
        return self.tileprof.call(input, self.weight, self.bias, self.activation)


class PackedMLP(nn.Module):
    """A gated MLP whose gate and up layers are one launch."""

    __module__ = "tileprof"

    def __init__(self, gate_up_proj: PackedLinear, down_proj: nn.Module) -> None:
        super().__init__()
        self.gate_up_proj, self.down_proj = gate_up_proj, down_proj

    def forward(self, x: Tensor) -> Tensor:
        return self.down_proj(self.gate_up_proj(x))


class _Packed(Kind):
    def sizes(self, layer: Any) -> list[tuple[int, int]]:
        return [(layer.out_features, layer.in_features)]

    def weights(self, layer: Any) -> list[Weight]:
        return [layer.weight]

    def require_usual(self, layer: Any) -> None:
        """Its class is ours."""

    def products(self, layer: Any) -> list[Product]:
        return [Product.of(layer.weight, layer.bias, layer.activation)]

    def patch(self, layer: Any, linear: Linear, products: list[Product]) -> None:
        layer.tileprof = linear

    def unpatch(self, layer: Any) -> None:
        """torch has nothing that multiplies by it."""


PACKED = _Packed()
