"""Finds the parameter of a model that each quantized layer of its checkpoint stands for."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightConverter, WeightRenaming, rename_source_key

from ...ops.errors import Refusal
from .folder import Tensors

_STACKING = (["MergeModulelist"], ["MergeModulelist", "Concatenate"])
_OF_EXPERT = re.compile(r"(.*)\.(\d+)\.(\w+)")


class Source(NamedTuple):
    """What `tileprof.pack` makes one parameter of."""

    name: str  # In the checkpoint.
    parts: list[list[Tensors]]  # Side by side. Each is one layer's tensors, or every expert's.
    is_stacked: bool = False

    def tensors(self, device: torch.device) -> list[Tensors]:
        if not self.is_stacked:
            return [{name: x.to(device) for name, x in only.items()} for (only,) in self.parts]
        return [_stacked(experts, device) for experts in self.parts]


def _stacked(experts: list[Tensors], device: torch.device) -> Tensors:
    """The stacks have the names of the first expert's tensors."""
    paths = [min(own).rpartition(".")[0] for own in experts]
    lasts = {name.rpartition(".")[2] for own in experts for name in own}
    found = {}
    for last in sorted(lasts):
        names = [f"{path}.{last}" for path in paths]
        forms = {
            name: f"{own[name].dtype} of shape {tuple(own[name].shape)}"
            if name in own
            else "missing"
            for name, own in zip(names, experts, strict=True)
        }
        if odd := [name for name in names if forms[name] != forms[names[0]]]:
            raise Refusal(f"{odd[0]} is {forms[odd[0]]}, and {names[0]} is {forms[names[0]]}")
        each = [own[name] for name, own in zip(names, experts, strict=True)]
        found[names[0]] = torch.stack(each).to(device)
    return found


class Names:
    """It renames a checkpoint's tensors as transformers does."""

    def __init__(self, model: Any) -> None:
        changes = get_model_conversion_mapping(model)
        self._renamings = [x for x in changes if isinstance(x, WeightRenaming)]
        self._converters = [x for x in changes if isinstance(x, WeightConverter)]
        self._prefix, self.parameters = model.base_model_prefix, model.state_dict()

    def target(self, name: str) -> tuple[str, str | None] | None:
        """Return the parameter, and the pattern by which transformers would convert the tensor."""
        for changes in ((self._renamings, self._converters), ([], [])):
            found = rename_source_key(name, *changes, self._prefix, self.parameters)
            if found[0] in self.parameters:
                return found
        return None

    def sources(self, layers: Mapping[str, Tensors]) -> tuple[dict[str, Source], Tensors]:
        """Return each quantized parameter's source, and the tensors of layers that have none."""
        found, stray = dict[str, Source](), Tensors()
        stacks = defaultdict[str, dict[str, str]](dict)
        for path, own in layers.items():
            is_joined = not min(own).startswith(f"{path}.")
            if not (target := self.target(path if is_joined else f"{path}.weight")):
                stray |= own
            elif target[1] and not is_joined:
                stacks[target[0]][path] = target[1]
            elif found.setdefault(target[0], Source(path, [[own]])).name != path:
                raise Refusal(f"{path} and {found[target[0]].name} are both {target[0]}")
        for name, patterns in stacks.items():
            found[name] = self._experts(self.parameters[name].shape[0], patterns, layers)
        return found, stray

    def _experts(
        self, count: int, patterns: Mapping[str, str], layers: Mapping[str, Tensors]
    ) -> Source:
        path, pattern = min(patterns.items())
        converter = next(x for x in self._converters if pattern in x.source_patterns)
        steps, match = [type(x).__name__ for x in converter.operations], _OF_EXPERT.fullmatch(path)
        if steps not in _STACKING or not match:
            raise Refusal(f"{path} is quantized, and transformers would have to rearrange it")
        lasts = [re.findall(r"\w+", x)[-2] for x in converter.source_patterns]
        wanted = [[f"{match[1]}.{i}.{last}" for i in range(count)] for last in lasts]
        if odd := patterns.keys() ^ {x for part in wanted for x in part}:
            fault = (
                "extra" if min(odd) in patterns else "missing, or not quantized as the others are"
            )
            raise Refusal(f"{min(odd)} is {fault}; the model has {count} experts")
        return Source(match[1], [[layers[x] for x in part] for part in wanted], is_stacked=True)
