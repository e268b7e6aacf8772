"""From the layers of a checkpoint, side by side, to one packed weight."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...columns import text
from ...dtypes import BF16, MXFP4, DType, dtype_named
from ...errors import BadValue, Refusal
from ...verify.buffers import torch_type
from ..epilogue import ACTIVATIONS, GATE_RUN, IDENTITY, activation_name
from ..inputs.models.quantization import format_at, method_of, quantization_of
from ..problem import GemmProblem
from ..scales import GROUP, SCALE_BLOCK
from ..weights.formats import GLOBAL_SCALE, GROUP_SIZE_FLAG, SCALES, WIDE, ZERO_POINTS
from ..weights.packed_flags import packed_line
from .checkpoints import FLOATS, READERS, Stored, fp8_in_blocks, joined, split
from .described import format_words, problem_from
from .layer_tensors import LayerTensors
from .reorder import packed


class Packed(NamedTuple):
    line: str  # Its flags.
    packed: Tensor  # (bytes,) or (experts, bytes)
    order: Tensor | None  # The column of the inputs that each k stands for, if they differ.
    bias: Tensor | None


class _Layer(NamedTuple):
    name: str
    stack: tuple[int, ...]
    problem: GemmProblem  # Of the format alone.
    stored: Stored
    order: Tensor | None
    bias: Tensor | None


def packed_layers(tensors: object, config: object, dtype: object, activation: object) -> Packed:
    """The arguments are those of `tileprof.pack`."""
    parts = tensors if isinstance(tensors, list | tuple) and tensors else [tensors]
    try:
        record = _record(config)
        layers = [_read(LayerTensors(x), record, number) for number, x in enumerate(parts, 1)]
    except BadValue as error:
        raise Refusal(f"quantization_config: {error}") from None
    first, widths = layers[0], [x.stored.codes.shape[1] for x in layers]
    for other in layers[1:]:
        _require_alike(first, other)
    texts = {name: text(x) for name, x in first.problem.cells().items()}
    texts |= {"n": str(sum(widths)), "k": str(first.stored.k), "C": "*", "D": "*"}
    texts |= {"A": _input_type(dtype, first.stored.scales).name, **_gate(activation, widths)}
    if texts.get("scales") == "row" and len(layers) == 1 and _has_one_scale(first.stored):
        texts["scales"] = "tensor"
    p = problem_from(texts)
    whole = packed(p, {name: x.mT for name, x in _side_by_side(p, layers).items()})
    line = packed_line({name: text(x) for name, x in p.cells().items()})
    bias = _bias(p, layers)
    if first.stack:
        return Packed(line, whole, first.order, bias)
    return Packed(line, whole[0], first.order, None if bias is None else bias[0])


def _record(config: Any) -> Mapping[str, Any]:
    """Take a quantizer's record or a model's whole config, as a dict or as transformers' object."""
    fields = config.to_dict() if hasattr(config, "to_dict") else config
    if not isinstance(fields, Mapping):
        raise BadValue(f"give a dict, not {type(config).__name__}")
    fields = json.loads(json.dumps({**fields}, default=str))  # Enums become their texts.
    whole = quantization_of(fields, {}) or quantization_of({"quantization_config": fields}, {})
    return whole or {}


def _read(layer: LayerTensors, record: Mapping[str, Any], number: int) -> _Layer:
    method, found = method_of(record), format_at(record, layer.path)
    cells = {"B" if name == "A" else name: x for name, x in found.cells.items()}
    if cells["B"] in ("other", "fe5m2"):
        raise BadValue(f"no kernel takes {found.name} beside 16-bit inputs")
    if found.scale_rows > 1:
        cells["scales"] = GROUP
        cells.setdefault(GROUP_SIZE_FLAG.name, str(SCALE_BLOCK))
    p, variants = problem_from({**cells, "A": BF16.name}), READERS[method]
    if not (read := variants.get(found.variant, {}).get(p.b.dtype)):
        known = [name or "the plain one" for name, x in variants.items() if p.b.dtype in x]
        own = f"the variant {found.variant!r}" if found.variant else "no format"
        others = f", and tileprof reads {' and '.join(known)}" * bool(known)
        raise BadValue(f"it has {own} of {method} for {found.name}{others}")
    stored = fp8_in_blocks(layer, p, found.scale_rows) if found.scale_rows > 1 else read(layer, p)
    if record.get("desc_act") and p.scale_k and stored.group_of is None:
        raise Refusal(f"{layer.full_name('g_idx')} is missing, and the config has desc_act")
    bias = layer.take("bias", FLOATS, stored.codes.shape[1:2]) if "bias" in layer else None
    layer.require_all_taken()
    cells |= {"B": stored.dtype.name, ZERO_POINTS: text(stored.zero_points is not None)}
    cells |= {"scales": "row"} if p.epilogue.scales == "tensor" else {}
    name = layer.path or f"layer {number}"
    if (order := _order(name, stored, p.scale_k or stored.k)) is not None:
        codes = joined(split(stored.codes, stored.dtype.bits)[..., order], stored.dtype.bits)
        stored = stored._replace(codes=codes.view(stored.codes.dtype))
    return _Layer(name, layer.stack, problem_from({**cells, "A": BF16.name}), stored, order, bias)


def _order(name: str, stored: Stored, size: int) -> Tensor | None:
    """Return the order of k that makes each group's values neighbours, unless they are."""
    if stored.group_of is None:
        return None
    groups, order = stored.group_of.sort(stable=True)
    places = torch.arange(stored.k, device=order.device)
    if (groups != places // size).any():
        raise Refusal(f"the g_idx of {name} does not give {size} values of k to each group")
    if (order != order[0]).any():
        raise Refusal(f"the experts of {name} differ in g_idx, so each needs its inputs' own order")
    return None if order[0].equal(places) else order[0].int()


def same_order(first: Tensor | None, second: Tensor | None) -> bool:
    return first is second if first is None or second is None else first.equal(second)


def _require_alike(*layers: _Layer) -> None:
    facts = (
        {
            "format": format_words(x.problem),
            "k": x.stored.k,
            "experts": x.stack,
            "device": x.stored.codes.device,
        }
        for x in layers
    )
    both = " and ".join(x.name for x in layers)
    for (fact, first), (_, second) in zip(*(x.items() for x in facts), strict=True):
        if first != second:
            raise Refusal(f"{both} cannot be joined: they differ in {fact}, {first} and {second}")
    if not same_order(*(x.order for x in layers)):
        raise Refusal(f"{both} cannot be joined: they differ in g_idx")


def _input_type(given: object, scales: Tensor | None) -> DType:
    if given is None:
        return next((x for x in WIDE if scales is not None and torch_type(x) == scales.dtype), BF16)
    if (dtype := dtype_named(str(given))) is None or dtype not in WIDE:
        raise Refusal(f"dtype is {given}; narrow weights multiply torch.float16 or torch.bfloat16")
    return dtype


def _gate(activation: object, widths: Sequence[int]) -> dict[str, str]:
    """Any other activation leaves the columns as they are, and so is not recorded."""
    gate = ACTIVATIONS[name := activation_name(activation)]
    if gate.is_interleaved and len(widths) > 1:
        raise Refusal(f"{name} takes one layer, in which the rows of gate and up alternate")
    if gate.is_gate and len(widths) > 1 and [*widths] != [widths[0]] * 2:
        raise Refusal(f"{name} takes a gate and an up layer of one size, and these have {widths}")
    if gate.is_gate and sum(widths) % (2 * GATE_RUN):
        raise Refusal(f"{name} needs a multiple of {2 * GATE_RUN} rows, not {sum(widths)}")
    return {"d_transform": name if gate.is_gate else IDENTITY}


def _has_one_scale(stored: Stored) -> bool:
    return all(x.shape[1] == 1 for x in (stored.scales, stored.zero_points) if x is not None)


def _side_by_side(p: GemmProblem, layers: Sequence[_Layer]) -> dict[str, Tensor]:
    """Return the tensors that the packer takes, as (experts, n, ...)."""
    parts: dict[str, list[Tensor]] = {}
    for x in (layer.stored for layer in layers):
        own = {"b": x.codes, SCALES: x.scales, ZERO_POINTS: x.zero_points}
        own[GLOBAL_SCALE] = x.global_scale
        if x.scales is not None and x.dtype == MXFP4:
            own[SCALES] = x.scales.view(torch.uint8)
        elif x.scales is not None and x.scales.dtype in FLOATS:
            own[SCALES] = x.scales.float()
        for name, tensor in own.items():
            if tensor is not None:
                parts.setdefault(name, []).append(tensor.expand(*x.codes.shape[:2], -1))
    tensors = {name: torch.cat(x, 1) if x[1:] else x[0] for name, x in parts.items()}
    if SCALES in tensors and p.storage[SCALES].dtype in WIDE:
        # A power of two for each column keeps scales of another type within this one's range.
        largest = tensors[SCALES].nan_to_num(0, 0, 0).abs().amax(-1, keepdim=True).double()
        power = (largest / largest.frexp().mantissa).nan_to_num(1) / 2**14
        tensors[SCALES] = (tensors[SCALES] / power).to(torch_type(p.a.dtype))
        tensors[GLOBAL_SCALE] = power
    return tensors


def _bias(p: GemmProblem, layers: Sequence[_Layer]) -> Tensor | None:
    """A layer without one gets zeros beside one that has it."""
    if all(x.bias is None for x in layers):
        return None
    parts = (
        x.stored.codes.new_zeros(x.stored.codes.shape[:2], dtype=torch.float32)
        if x.bias is None
        else x.bias
        for x in layers
    )
    return torch.cat([x.to(torch_type(p.a.dtype)) for x in parts], 1)
