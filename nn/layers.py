"""The GEMMs that a module's `nn.Linear` layers run on an example input."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ..ops.errors import Refusal
from ..ops.gemm.epilogue import NONE
from ..reports.forward_pass import LAYER_LABELS


def layer_name(names: Sequence[str]) -> str:
    """Return one label for several modules. Where their paths differ in a number, it has a *."""
    patterns = list(dict.fromkeys(re.sub(r"\b\d+\b", "*", name) for name in names))
    return (names[0] if len({*names}) == 1 else " ".join(patterns)) or "self"


def module_problems(module: nn.Module, example_input: Any) -> list[dict[str, object]]:
    """Run the module once in eval mode, and return a row of flags and labels for each problem.

    A tuple is its positional arguments, and a mapping its keywords.
    """
    calls: dict[tuple[Any, ...], list[str]] = defaultdict(list)

    def note(name: str, layer: nn.Linear, inputs: Any, output: Tensor) -> None:
        if m := output.numel() // max(1, layer.out_features):
            bias = NONE if layer.bias is None else "n"
            calls[m, layer.out_features, layer.in_features, output.dtype, bias].append(name)

    with ExitStack() as stack, torch.no_grad():
        for name, each in module.named_modules():
            stack.callback(setattr, each, "training", each.training)
            each.training = False  # So that no running statistics change.
            if isinstance(each, nn.Linear):
                stack.enter_context(each.register_forward_hook(partial(note, name)))
        if isinstance(example_input, Mapping):
            module(**example_input)
        else:
            module(*(example_input if isinstance(example_input, tuple) else [example_input]))
    if not calls:
        raise Refusal(f"{type(module).__name__} calls no nn.Linear on this input")
    columns = (*LAYER_LABELS, "m", "n", "k", "A", "bias")
    return [
        dict(zip(columns, (layer_name(names), len(names), *flags), strict=True))
        for flags, names in calls.items()
    ]
