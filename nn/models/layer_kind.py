"""What `patch` needs to know of a kind of layer."""

from abc import ABC, abstractmethod
from types import MethodType
from typing import Any

from torch import Tensor, nn

from ...ops.errors import Refusal
from ...profiles.call.dispatch import is_plain
from ..building import Product
from ..callables import Linear
from ..weights import PackedWeight

Weight = Tensor | PackedWeight


class Kind(ABC):
    @abstractmethod
    def sizes(self, layer: Any) -> list[tuple[int, int]]:
        """Return the n and k of each of its products."""

    @abstractmethod
    def weights(self, layer: Any) -> list[Weight]:
        """Return those of its products, as it holds them."""

    @abstractmethod
    def require_usual(self, layer: Any) -> None:
        """Raise Refusal if the layer may compute something else than our kernels would."""

    @abstractmethod
    def products(self, layer: Any) -> list[Product]: ...

    def rows_per_token(self, layer: Any) -> int:
        return 1

    @abstractmethod
    def patch(self, layer: Any, linear: Linear, products: list[Product]) -> None: ...

    @abstractmethod
    def unpatch(self, layer: Any) -> None:
        """The layer need not be patched. One with packed weights keeps our kernels."""


def require_plain(weight: Weight) -> None:
    if not (isinstance(weight, PackedWeight) or is_plain(weight)):
        raise Refusal(f"no kernel takes its weight, a {type(weight).__name__}")


def is_derived(layer: nn.Module, module: str, name: str) -> bool:
    """It is `isinstance`, for a class that may not be imported."""
    return any((x.__module__, x.__name__) == (module, name) for x in type(layer).__mro__)


def held_forwards(module: nn.Module, *kinds: Any) -> list[str]:
    """Return the attributes in which wrappers, such as accelerate's hooks, keep its own forward."""
    own = [MethodType(kind.forward, module) for kind in kinds]
    return [name for name, x in vars(module).items() if isinstance(x, MethodType) and x in own]


def require_own_forward(layer: nn.Module, *kinds: Any) -> None:
    if "forward" in vars(layer) and not held_forwards(layer, *kinds):
        raise Refusal("something else has replaced its forward")
