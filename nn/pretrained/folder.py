"""Reads a checkpoint's folder: its JSON files and its safetensors, and nothing else."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from ...ops.errors import Refusal
from ...ops.gemm.packing.layer_tensors import NOT_OF_WEIGHTS
from ...reports.read.model import read_fields

Tensors = dict[str, Tensor]

_INDEX, _WHOLE = "model.safetensors.index.json", "model.safetensors"
# Only a quantized layer has a tensor of such a name.
_MARKS = (
    *("weight_packed", "weight_scale", "weight_scale_inv", "weight_scale_2", "weight_zero_point"),
    *("qweight", "qzeros", "g_idx"),
)
_JOINED = ("_proj_blocks", "_proj_scales")  # gpt-oss's names have no dot before their last part.


def fields_in(folder: Path, name: str) -> Mapping[str, Any] | None:
    return read_fields(folder / name) if (folder / name).exists() else None


def _files(folder: Path) -> list[Path]:
    if (index := fields_in(folder, _INDEX)) is None:
        found = [*folder.glob(_WHOLE)] or sorted(folder.glob("[!.]*.safetensors"))
        if not found:
            raise Refusal(f"{folder} has no .safetensors file, and tileprof reads no other weights")
        return found
    if not isinstance(places := index.get("weight_map"), dict) or not places:
        raise Refusal(f"{folder / _INDEX} has no weight_map")
    names = dict.fromkeys(map(str, places.values()))
    for name in names:
        if Path(name).name != name or not (folder / name).is_file():
            raise Refusal(f"{_INDEX} lists {name}, which is no file of {folder}")
    return [folder / name for name in names]


def tensors_in(folder: Path) -> Tensors:
    """The files are mapped, so a tensor is read when it is used."""
    found: Tensors = {}
    for path in _files(folder):
        try:
            own = load_file(path)
        except (SafetensorError, OSError) as error:
            raise Refusal(
                f"{path} is cut short, a pointer of Git LFS, or no safetensors file: {error}"
            ) from None
        if twice := found.keys() & own.keys():
            raise Refusal(f"{min(twice)} is in {path.name} and in another file of {folder}")
        found |= own
    return found


def by_layer(tensors: Tensors) -> tuple[dict[str, Tensors], Tensors]:
    """Return each quantized layer's tensors, under its path, and all others. Biases are wide."""
    layers, quantized = defaultdict[str, Tensors](dict), set()
    for name, x in tensors.items():
        path, _, last = name.rpartition("_" if name.endswith(_JOINED) else ".")
        if last not in NOT_OF_WEIGHTS:
            layers["" if last == "bias" else path][name] = x
        if last in _MARKS or name.endswith(_JOINED) or (last == "weight" and x.itemsize == 1):
            quantized.add(path)
    wide = {name: x for path in layers.keys() - quantized for name, x in layers[path].items()}
    return {path: own for path, own in layers.items() if path in quantized}, wide
