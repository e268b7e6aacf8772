"""Patched layers of one matrix, and the change of class that makes them."""

from dataclasses import dataclass
from operator import attrgetter
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn
from torch._C import _are_functorch_transforms_active
from torch._subclasses import FakeTensor
from torch.compiler import is_exporting

from ...ops.errors import Refusal
from ..building import Product
from ..callables import Linear
from ..dispatch_modes import beneath_modes, is_watched
from .layer_kind import Kind, Weight, held_forwards, require_own_forward, require_plain

_USUAL = (nn.Parameter, Tensor)


def is_ours(x: Tensor, weight: Tensor) -> bool:
    """Return whether a patched layer takes this call. torch keeps any other."""
    if type(x) is Tensor and type(weight) in _USUAL:
        return not _are_functorch_transforms_active()
    are_fake = type(x) is FakeTensor and type(weight) in (FakeTensor, *_USUAL)
    return are_fake and is_exporting() and not torch.onnx.is_in_onnx_export()


def for_weight(linear: Linear, weight: object) -> Linear:
    """What is no parameter, a hook or a parametrization has only just computed."""
    return linear if isinstance(weight, nn.Parameter | nn.Module) else linear.for_new_weights


def dense_product(layer: Any, x: Tensor, is_transposed: bool = False) -> Tensor:
    linear = getattr(layer, "tileprof", None)  # A wrapper may still call this after `unpatch`.
    given, bias = layer.weight, layer.bias
    weight = given.T if is_transposed else given
    if linear is None or not is_ours(x, given):
        return nn.functional.linear(x, weight, bias)
    if type(given) is not nn.Parameter:
        linear = for_weight(linear, given)
    if is_watched():
        with beneath_modes(linear):
            return nn.functional.linear(x, weight, bias)
    return linear.call(x, weight, bias)


class PatchedLinear(nn.Linear):
    """The class that a patched layer has in place of `nn.Linear`."""

    __module__ = "tileprof"  # Pickles name it so.
    tileprof: Linear

    def forward(self, input: Tensor) -> Tensor:
        return dense_product(self, input)


@dataclass(frozen=True)
class Dense(Kind):
    original: Any
    patched: Any  # The class that takes its place.
    size_names: tuple[str, str]  # The attributes that hold n and k.
    is_transposed: bool = False

    def sizes(self, layer: Any) -> list[tuple[int, int]]:
        return [attrgetter(*self.size_names)(layer)]

    def weights(self, layer: Any) -> list[Weight]:
        return [layer.weight]

    def require_usual(self, layer: Any) -> None:
        if type(layer) not in (self.original, self.patched):
            name = type(layer).__name__.replace(self.patched.__name__, self.original.__name__)
            raise Refusal(f"it is a {name}, which may compute something else")
        require_own_forward(layer, self.original, self.patched)

    def products(self, layer: Any) -> list[Product]:
        require_plain(weight := layer.weight)
        return [Product.of(weight.T if self.is_transposed else weight, layer.bias)]

    def patch(self, layer: Any, linear: Linear, products: list[Product]) -> None:
        _change_class(layer, self.original, self.patched)
        layer.tileprof = linear

    def unpatch(self, layer: Any) -> None:
        if isinstance(layer, self.patched):
            vars(layer).pop("tileprof", None)
            _change_class(layer, self.patched, self.original)


LINEAR = Dense(nn.Linear, PatchedLinear, ("out_features", "in_features"))


def _change_class(module: nn.Module, old: Any, new: Any) -> None:
    held = held_forwards(module, old, new)
    module.__class__ = _rebased(type(module), old, new)
    for name in held:
        vars(module)[name] = MethodType(new.forward, module)


def _rebased(kind: type, old: type, new: type) -> type:
    """Parametrizations and FSDP derive a class from a layer's, and its copies share that class."""
    if kind is old or not issubclass(kind, old):
        return new if kind is old else kind
    bases = tuple(_rebased(base, old, new) for base in kind.__bases__)
    return type(new.__name__.join(kind.__name__.rsplit(old.__name__, 1)), bases, dict(vars(kind)))
