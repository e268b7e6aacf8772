"""A model's layers, from the products that it makes."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import nn

from ...epilogue import ACTIVATIONS, IDENTITY
from .dataflow import Product
from .labels import named
from .layer import Fields, Heads, Layer
from .meta_model import ACTIVATION_CLASSES, MetaModel, offline
from .probing import owner, products

_ONE_EXPERT = re.compile(r"(?<=experts)\.(?:expert_)?\d+(?=\.)")
_TOP_K = ("num_experts_per_tok", "top_k", "moe_topk", "moe_top_k", "num_selected_experts")
_HEADS = ("num_heads", "num_attention_heads", "n_heads", "n_head")
_PAIRS = ("num_key_value_heads", "num_kv_heads")
_HEAD_SIZE = ("head_dim", "attention_head_size", "head_size")
# Checkpoints have a layer for each expert, where transformers stacks them.
_STORED_EXPERTS = {
    "gate_up_proj": ("gate_proj", "up_proj", "w1", "w3"),
    "up_proj": ("up_proj",),
    "down_proj": ("down_proj", "w2"),
}


class Model(NamedTuple):
    layers: list[Layer]
    plan: dict[str, str]  # for tensor parallelism: a style for each pattern of paths
    convolutions: int


def read_model(fields: Fields, notice: Callable[[str], None]) -> Model:
    """It raises BadValue."""
    with offline():
        model = MetaModel(fields, notice)
        modules = dict(model.module.named_modules())
        found = products(model.module, model.absent, ACTIVATION_CLASSES)
        layers = [*_with_experts_together(_layer(x, model, modules) for x in found)]
    classes = {path: type(x).__name__ for path, x in modules.items()}
    present = (x for path, x in modules.items() if f"{path}." not in model.absent)
    convolutions = sum(isinstance(x, nn.modules.conv._ConvNd) for x in present)
    return Model(named(layers, classes, model.head, model.decoder), {**model.plan}, convolutions)


def _around(path: str, modules: dict[str, nn.Module]) -> Iterator[Any]:
    """Yield the modules that hold a weight, from the nearest outwards, as far as a config."""
    while path:
        yield (module := modules[path := owner(path)])
        if config := getattr(module, "config", None):
            yield config
            return


def _number(holders: list[Any], names: tuple[str, ...]) -> int:
    """A config's top_k is for sampling, and its other numbers may differ from layer to layer."""
    for holder in holders:
        for name in names:
            try:
                value = getattr(holder, name)
            except (AttributeError, RuntimeError):
                continue
            if type(value) is int and (name != "top_k" or isinstance(holder, nn.Module)):
                return value
    return 0


def _layer(x: Product, model: MetaModel, modules: dict[str, nn.Module]) -> Layer:
    around, path = [*_around(x.weight, modules)], x.weight.removesuffix(".weight")
    matrices = model.module.get_parameter(x.weight).numel() // (x.n * x.k)
    is_stack = matrices > 1 and "expert" in f"{path} {type(around[0]).__name__}".lower()
    stored = [path, model.checkpoint_name(path)]
    if is_stack:
        leaves = _STORED_EXPERTS.get(path.rpartition(".")[2], ())
        stored += [f"{owner(name)}.0.{leaf}" for name in stored for leaf in leaves]
    layer = Layer(
        path,
        tuple(dict.fromkeys(stored)),
        *(x.n, x.k, 1 if is_stack else x.calls, x.source, x.has_bias, _activation(x, around[0])),
        gate=x.gate[0].weight if len({*x.gate}) == 2 else None,
        is_module=isinstance(around[0], nn.Linear) or type(around[0]).__name__ == "Conv1D",
        heads=Heads(*(_number(around, names) for names in (_HEADS, _PAIRS, _HEAD_SIZE))),
        batch=matrices if x.is_batched and not is_stack else 1,
        experts=matrices if is_stack else 0,
        top_k=_top_k(x, around, matrices) if "expert" in path or is_stack else 1,
        is_exact=not (x.gate and x.gate[0].function == "gelu"),
    )
    ran_alone = bool(x.run) and not f"{layer.block}.".startswith(f"{x.run}.")
    return layer._replace(source=None) if ran_alone else layer


def _activation(x: Product, holder: nn.Module) -> str:
    """Experts apply their gate in a method of its own. A clamped one is known by its values."""
    apply, name = getattr(holder, "_apply_gate", None), "swiglu_clamped"
    if x.activation != IDENTITY or not (apply and x.weight.endswith("gate_up_proj")):
        return x.activation
    gate, sums = ACTIVATIONS[name], torch.linspace(-24, 24, 64, device="cpu")[None]
    with suppress(RuntimeError):  # It may need a parameter, which has no values here.
        if apply(sums.clone()).allclose(gate.of_sums(sums)):
            return name
    return IDENTITY


def _top_k(x: Product, around: list[Any], matrices: int) -> int:
    """Every token goes to all shared experts. Some routers say their number only in their name."""
    if "shared_expert" in x.weight:
        return matrices
    parts = (y for holder in around[:4] if isinstance(holder, nn.Module) for y in holder.children())
    named = (int(found[1]) for y in parts if (found := re.search(r"Top(\d)", type(y).__name__)))
    return _number(around, _TOP_K) or next(named, x.top_k)


def _with_experts_together(layers: Iterator[Layer]) -> Iterator[Layer]:
    """Experts that are modules of their own, or parts of one weight, become one stack."""
    groups: dict[tuple[str, int, int] | int, list[Layer]] = {}
    for index, x in enumerate(layers):
        stack = _ONE_EXPERT.sub("", x.path)
        key = (stack, x.n, x.k) if x.experts or stack != x.path else index
        groups.setdefault(key, []).append(x._replace(path=stack))
    for key, (first, *others) in groups.items():
        is_listed = isinstance(key, tuple) and not first.experts
        yield first._replace(experts=1 + len(others), calls=1) if is_listed else first
