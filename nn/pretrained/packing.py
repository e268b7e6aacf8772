"""Puts packed weights in the places of a model's quantized parameters, one layer at a time."""

import copy
from collections.abc import Mapping
from contextlib import suppress
from inspect import signature
from typing import Any

import torch
from torch import Tensor, nn

from ...ops.errors import Refusal
from ...profiles.call import gpu
from ..callables import Linear
from ..models.catalog import kind_of
from ..models.dense import Dense
from ..models.experts import EXPERTS, PatchedConfig, fused_activation, weight_names
from ..models.gates import activation_of
from ..models.packed import PackedLinear, PackedMLP
from ..weights import PackedWeight, pack
from .targets import Source

_MLP = ("gate_proj", "up_proj", "down_proj")


class Packer:
    def __init__(
        self, record: Mapping[str, Any], dtype: torch.dtype, device: torch.device, linear: Linear
    ) -> None:
        self._record, self._dtype, self._device, self._linear = record, dtype, device, linear
        card = gpu.card_of({"": torch.empty(0, device=device)}) if device.type == "cuda" else None
        self._has_gates = card is None or card.target.has_wgmma

    def packed(
        self, source: Source, shape: tuple[int, ...], activation: str | None = None
    ) -> PackedWeight:
        tensors = source.tensors(self._device)
        weight = pack(tensors, self._record, dtype=self._dtype, activation=activation)
        if weight.shape != shape:
            raise Refusal(
                f"{source.name} holds weights of shape {tuple(weight.shape)}, and by config.json "
                f"must hold {shape}"
            )
        return weight

    def install(self, model: nn.Module, sources: Mapping[str, Source]) -> None:
        left = dict(sources)
        for path, module in [*model.named_modules()]:
            halves = [f"{path}.{x}.weight" for x in _MLP[:2]]
            if kind_of(module) is EXPERTS:
                names = [x for x in weight_names(module) if f"{path}.{x}" in left]
                self._experts(module, {x: left.pop(f"{path}.{x}") for x in names})
            elif all(x in left for x in halves):
                with suppress(Refusal):  # They are packed apart then, which names any fault.
                    model.set_submodule(path, self._mlp(module, *(left[x] for x in halves)))
                    del left[halves[0]], left[halves[1]]
        for name, source in left.items():
            layer: Any = model.get_submodule(path := name.removesuffix(".weight"))
            weight = self.packed(source, _dense_shape(layer))
            model.set_submodule(path, PackedLinear(weight, layer.bias, None, self._linear))

    def _experts(self, layer: Any, sources: Mapping[str, Source]) -> None:
        if not sources:
            return
        names, count = weight_names(layer), layer.down_proj.shape[0]
        fused = fused_activation(layer) if names[0] in sources else None
        for name, sizes, activation in zip(names, EXPERTS.sizes(layer), (fused, None), strict=True):
            if name in sources:
                weight = self.packed(sources[name], (count, *sizes), activation)
                delattr(layer, name)
                setattr(layer, name, weight)
        layer.config = PatchedConfig(layer.config, self._linear, fused)

    def _mlp(self, mlp: Any, gate: Source, up: Source) -> PackedMLP:
        n, k = _dense_shape(mlp.gate_proj)
        if not (self._has_gates and (activation := _gate_of(mlp, n, k))):
            raise Refusal("it has none of our gates")
        weight = self.packed(gate._replace(parts=gate.parts + up.parts), (2 * n, k), activation)
        biases = [x for x in (mlp.gate_proj.bias, mlp.up_proj.bias) if x is not None]
        if len(biases) == 1:
            raise Refusal("only one half has a bias")
        bias = torch.cat(biases) if biases else None
        return PackedMLP(PackedLinear(weight, bias, activation, self._linear), mlp.down_proj)


def _dense_shape(layer: nn.Module) -> tuple[int, int]:
    if not isinstance(kind := kind_of(layer), Dense):
        raise Refusal(f"a {type(layer).__name__} is no linear layer")
    return kind.sizes(layer)[0]


def _gate_of(mlp: nn.Module, n: int, k: int) -> str | None:
    """Return our name for the gate, if the module is `down(gate(gate_proj(x), up_proj(x)))`.

    It runs with stand-ins for those layers, and in training mode, where any dropout shows.
    """
    inner = [x for x, _ in (*mlp.named_parameters(), *mlp.named_buffers())]
    if {x.partition(".")[0] for x in inner} != {*_MLP} or len(
        signature(mlp.forward).parameters
    ) > 1:
        return None

    def gated(sums: Tensor) -> Tensor:
        def half(number: int) -> Any:
            return lambda given: sums.chunk(2, -1)[number] if given.equal(kept) else None

        x = torch.rand(*sums.shape[:-1], k, dtype=sums.dtype, device=sums.device) - 0.5
        kept = x.clone()
        # The last doubles its input, so that a function after it differs from one before it.
        layers = zip(_MLP, (half(0), half(1), lambda y: 2 * y), strict=True)
        stand_in = copy.deepcopy(mlp, {id(getattr(mlp, name)): None for name in _MLP})
        vars(stand_in).update(layers)
        return stand_in.train().forward(x) / 2

    return activation_of(gated, 2 * n)
