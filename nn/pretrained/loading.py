"""transformers loads a checkpoint's wide tensors, and its quantized layers are then packed."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn
from transformers import GenerationConfig

from ...ops.errors import BadValue, MachineError, Refusal
from ...ops.gemm.inputs.models.meta_model import meta_module, offline
from ...ops.gemm.inputs.models.quantization import BESIDE, method_of, quantization_of
from ...reports.terminal.progress import notice
from ..callables import Linear
from ..models.catalog import kind_of
from ..patching import patch
from ..weights import PackedWeight
from .folder import Tensors, by_layer, fields_in, tensors_in
from .packing import Packer
from .targets import Names, Source

_TYPES = {"float16": torch.float16, "bfloat16": torch.bfloat16}


def load_model(folder: Path, device: Any, dtype: Any) -> nn.Module:
    if (fields := fields_in(folder, "config.json")) is None:
        raise Refusal(f"there is no {folder / 'config.json'}; give a folder, as nothing is fetched")
    device, dtype, linear = _device(device), _dtype(dtype, fields), Linear({"yields": True})
    beside = {name: x for name in BESIDE if (x := fields_in(folder, name)) is not None}
    with offline():
        try:
            if record := quantization_of(fields, beside) or {}:
                method_of(record)
            skeleton = meta_module(fields)
        except BadValue as error:
            raise Refusal(f"{folder / 'config.json'}: {error}") from None
        layers, wide = by_layer(tensors_in(folder))
        if layers and not record:
            raise Refusal(f"{min(layers)} is quantized, and config.json has no quantization_config")
        packer, names = Packer(record, dtype, device, linear), Names(skeleton)
        sources, stray = names.sources(layers)
        # Some quantizers give every layer a bias, of zeros where it had none.
        biases = wide.keys() & {f"{path}.bias" for path in layers}
        unused = {x for x in biases if not (names.target(x) or wide[x].any())}
        state = {name: x for name, x in (wide | stray).items() if name not in unused}
        state |= _stand_ins(skeleton, sources, packer, dtype)
        model = _loaded(skeleton, state, dtype, _generation(folder, fields))
        packer.install(model, {x: sources[x] for x in sources if kind_of(_owner(skeleton, x))})
    if "auto_map" in fields:
        notice(f"The code in the config's auto_map is not run. This is a {type(model).__name__}.")
    model.config.name_or_path = model.name_or_path = str(folder)
    for layer in patch(model.to(device).eval(), linear, None).layers:
        children = model.get_submodule(layer.name).children()
        if not layer.patched and any(isinstance(x, PackedWeight) for x in children):
            notice(f"Layers such as {layer.name} are decoded at each call, since {layer.reason}.")
            break
    return model


def _device(given: Any) -> torch.device:
    try:
        device = torch.device(given)
    except (RuntimeError, TypeError):
        raise Refusal(f'device is {given!r}; give one such as "cuda:0"') from None
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise MachineError(f'torch finds no GPU {device}; device="cpu" loads the model without one')
    return device


def _dtype(given: Any, fields: Mapping[str, Any]) -> torch.dtype:
    if given is None:
        holders = (x for x in (fields, fields.get("text_config")) if isinstance(x, Mapping))
        stated = (x[name] for x in holders for name in ("dtype", "torch_dtype") if x.get(name))
        return _TYPES.get(str(next(stated, "")), torch.bfloat16)
    if (found := _TYPES.get(str(given).removeprefix("torch."))) is None:
        raise Refusal(f"dtype is {given}; narrow weights multiply torch.float16 or torch.bfloat16")
    return found


def _owner(model: nn.Module, parameter: str) -> nn.Module:
    return model.get_submodule(parameter.rpartition(".")[0])


def _stand_ins(
    skeleton: nn.Module, sources: Mapping[str, Source], packer: Packer, dtype: torch.dtype
) -> Tensors:
    """Return what transformers loads for the quantized parameters: one number each, repeated.

    One that its module's own code multiplies by, as a router's does, gets its values.
    """
    found, parameters = {}, skeleton.state_dict()
    for name, source in sources.items():
        shape, owner = tuple(parameters[name].shape), _owner(skeleton, name)
        if kind := kind_of(owner):
            try:
                kind.require_usual(owner)
            except Refusal as refusal:
                raise Refusal(f"{source.name} is quantized, and {refusal.reason}") from None
            found[name] = torch.tensor(torch.nan, dtype=dtype, device="cpu").expand(shape)
        elif len(shape) == 2:
            found[name] = packer.packed(source, shape).dequantize().cpu()
        else:
            raise Refusal(
                f"{source.name} is quantized, and no kernel runs a {type(owner).__name__}"
            )
    return found


def _generation(folder: Path, fields: Mapping[str, Any]) -> GenerationConfig:
    own = fields_in(folder, name := "generation_config.json")
    try:
        if own is None:
            return GenerationConfig.from_model_config({**fields})
        return GenerationConfig.from_dict({**own})
    except (ValueError, TypeError) as error:
        raise Refusal(f"{folder / ('config.json' if own is None else name)}: {error}") from None


def _loaded(skeleton: Any, state: Tensors, dtype: torch.dtype, generation: GenerationConfig) -> Any:
    try:
        model, faults = type(skeleton).from_pretrained(
            None,
            config=skeleton.config,
            state_dict=state,
            dtype=dtype,
            attn_implementation=None,
            experts_implementation=None,
            use_kernels=False,  # They are fetched.
            generation_config=generation,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    except (RuntimeError, ValueError, TypeError) as error:
        raise Refusal(f"transformers cannot load the checkpoint: {error}") from None
    listed = [
        *(
            f"{name} has shape {tuple(found)}, and by config.json must have {tuple(wanted)}"
            for name, found, wanted in sorted(faults["mismatched_keys"])
        ),
        *(f"{name} is missing" for name in sorted(faults["missing_keys"])),
        *(f"{name} is no tensor of this model" for name in sorted(faults["unexpected_keys"])),
    ]
    if listed:
        more = f"; and {len(listed) - 3:,} more tensors are at fault" * (len(listed) > 3)
        raise Refusal("; ".join(listed[:3]) + more)
    return model
