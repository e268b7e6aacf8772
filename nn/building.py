"""Builds the kernels that a model is about to need, in parallel, and says so."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from ..ops.binding import Gpu
from ..ops.errors import Refusal
from ..ops.gemm.call.gradient_route import GradientRoute
from ..ops.gemm.call.linear import LinearRoute
from ..ops.gemm.case import GemmCase
from ..ops.gemm.operands import OFFSETS
from ..ops.gemm.problem import GemmProblem
from ..ops.hardware.targets import Card
from ..ops.protocol import Case
from ..profiles.call import gpu
from ..reports.terminal.progress import show_builds
from .weights import PackedWeight

_USUAL_M = 1024


class Product(NamedTuple):
    """What a layer's calls have in common at every m. It holds no tensor."""

    shape: tuple[int, ...]  # (n, k), after any number of experts.
    dtype: torch.dtype
    stored: tuple[tuple[int, ...], tuple[int, ...], torch.dtype]  # Sizes, strides and type.
    device: torch.device
    has_bias: bool
    activation: str | None
    packing: str | None

    @classmethod
    def of(cls, weight: Tensor | PackedWeight, bias: object, activation: str | None = None) -> Self:
        b, flags = (weight, None) if isinstance(weight, Tensor) else (weight.packed, weight.flags)
        shape, stored = tuple(weight.shape), (tuple(b.shape), b.stride(), b.dtype)
        return cls(shape, weight.dtype, stored, weight.device, bias is not None, activation, flags)

    @property
    def is_grouped(self) -> bool:
        return len(self.shape) > 2

    def _tensors(self, m: int) -> dict[str, Tensor]:
        sizes, strides, dtype = self.stored
        b = torch.empty_strided(sizes, strides, dtype=dtype, device="meta")
        tensors = {"a": b.new_empty((m, self.shape[-1]), dtype=self.dtype), "b": b}
        if self.has_bias:
            tensors["bias"] = b.new_empty(self.shape[:-1], dtype=self.dtype)
        if self.is_grouped:
            tensors[OFFSETS] = b.new_empty(self.shape[:1], dtype=torch.int32)
        return tensors

    def problem(self, route: LinearRoute) -> GemmProblem:
        return route.problem_of(self._tensors(_USUAL_M), self.activation, self.packing)

    def case(self, route: LinearRoute, like: GemmProblem, on: Gpu) -> Case | None:
        """Return its case in the same pass as another layer's problem, with as many tokens."""
        if not isinstance(route, GradientRoute):
            scalars = (self.activation, self.packing, None, False)
            return route.bind(lambda: on, self._tensors(like.m), *scalars).case
        if self.packing:
            return None
        is_of_weight = like.a.layout == "column"
        tensors = self._tensors(like.k if is_of_weight else like.m)
        tensors.pop("bias", None)
        x, weight = tensors["a"], tensors["b"]
        dy = x.new_empty(len(x), self.shape[-2])
        factors = (dy.T, x.T) if weight.stride(-1) == 1 else (x.T, dy.T)
        tensors["a"], tensors["b"] = factors if is_of_weight else (dy, weight.mT)
        return route.bind(lambda: on, tensors, None, None, None, False).case


# The products of each patched layer, with the key of its callable. Equal callables share a key.
_layers = WeakKeyDictionary[nn.Module, tuple[str, Sequence[Product]]]()


def remember(layer: nn.Module, key: str, products: Sequence[Product]) -> None:
    _layers[layer] = key, products


def forget(layer: nn.Module) -> None:
    _layers.pop(layer, None)


def build(
    cases_for: Callable[[Card], Sequence[Case]], cache_dir: Path | None, index: int | None = None
) -> None:
    gpu.build_ahead(cases_for, cache_dir, index, show_builds)


def build_with_others(
    key: str, route: object, cache_dir: Path | None, case: Case, index: int
) -> None:
    """If a layer's kernel is not built, the other layers are about to meet the same tokens.

    Experts have rows of their own, so they are built with one another.
    """
    if not (isinstance(route, LinearRoute) and isinstance(case, GemmCase)):
        return
    products = (x for own, listed in [*_layers.values()] if own == key for x in listed)
    alike = (index, bool(case.problem.groups))
    others = dict.fromkeys(x for x in products if (x.device.index, x.is_grouped) == alike)
    if not others or gpu.is_built(case.kernel, index, cache_dir):
        return

    def cases_for(card: Card) -> list[Case]:
        cases: list[Case | None] = [case]
        for product in others:
            with suppress(Refusal):  # torch runs it at this m.
                cases += [product.case(route, case.problem, Gpu(card, lambda kernel: True))]
        return [x for x in cases if x]

    build(cases_for, cache_dir, index)
