"""How each quantizer lays out a layer's codes, scales and zero points."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from ...arith import ceil_div
from ...dtypes import E4M3, MXFP4, NVFP4, S4, S8, U4, DType
from ...errors import Refusal
from ...verify.buffers import torch_type
from ..problem import GemmProblem
from ..scales import NONE
from .layer_tensors import LayerTensors

FLOATS = (torch.float16, torch.bfloat16, torch.float32)
_WORDS, _BYTES, _INDICES = (torch.int32,), (torch.uint8,), (torch.int32, torch.int64)
_SCALE_TYPES = {MXFP4: (torch.uint8, torch.float8_e8m0fnu), NVFP4: (torch.float8_e4m3fn,)}
_AWQ_PLACES = [0, 4, 1, 5, 2, 6, 3, 7]  # Of eight neighbouring columns, in their word.


class Stored(NamedTuple):
    """A layer in `weight_storage`'s types. Each tensor is (experts, n, ...)."""

    dtype: DType
    k: int
    codes: Tensor
    scales: Tensor | None  # One scale for a whole matrix has 1 in place of n.
    zero_points: Tensor | None = None
    global_scale: Tensor | None = None
    group_of: Tensor | None = None  # (experts, k), where a group's values need not be neighbours.


def split(stored: Tensor, bits: int) -> Tensor:
    """Return a byte for each number in the last dimension, from the low bits up."""
    parts = stored.flatten().contiguous().view(torch.uint8).view(*stored.shape[:-1], -1)
    return parts if bits == 8 else torch.stack([parts & 15, parts >> 4], -1).flatten(-2)


def joined(codes: Tensor, bits: int) -> Tensor:
    """Undo `split`, into bytes."""
    if bits == 8:
        return codes
    even = pad(codes, (0, codes.shape[-1] % 2))
    return even[..., ::2] | even[..., 1::2] << 4


def _groups(p: GemmProblem, k: int) -> int:
    return ceil_div(k, p.scale_k) if p.scale_k else 1


def _by_column(
    layer: LayerTensors, name: str, dtypes: tuple[torch.dtype, ...], p: GemmProblem, n: int, k: int
) -> Tensor:
    """Take scales or zero points. Without groups, each column has one, or all share one."""
    if p.scale_k:
        return layer.take(name, dtypes, (n, _groups(p, k)))
    return layer.take(name, dtypes, (n, 1), (n,), (1, 1), (1,), ())


def _true_k(layer: LayerTensors, n: int, most: int, step: int) -> int:
    """The last word or byte of a row may be partly empty."""
    if "weight_shape" not in layer:
        return most
    shapes = layer.take("weight_shape", _INDICES, (2,)).tolist()
    k: int = shapes[0][1]
    if any(shape != [n, k] for shape in shapes) or not most - step < k <= most:
        name = layer.full_name("weight_shape")
        raise Refusal(f"{name} is {shapes[0]}, and the weights hold {[n, most]}")
    return k


def _unsigned(p: GemmProblem, codes: Tensor, scales: Tensor, zeros: Tensor | None) -> Stored:
    """Take a byte for each code. Without zero points, the middle of the range stands for 0."""
    bits, k = p.b.dtype.bits, codes.shape[-1]
    middle = 1 << bits - 1
    if zeros is not None and not p.zero_points and (zeros == middle).all():
        zeros = None
    if zeros is not None and bits == 4:
        return Stored(U4, k, joined(codes, bits), scales, zeros.short())
    zeros = None if zeros is None else zeros.short() - middle
    signed = joined(codes ^ middle, bits)
    if bits == 4:
        return Stored(S4, k, signed, scales)
    return Stored(S8, k, signed.view(torch.int8), scales, zeros)


def _pack_quantized(layer: LayerTensors, p: GemmProblem) -> Stored:
    bits, name = p.b.dtype.bits, "weight_zero_point"
    codes, zeros = split(layer.first("weight_packed", _WORDS), bits), None
    n = codes.shape[1]
    k = _true_k(layer, n, codes.shape[2], 32 // bits)
    scales = _by_column(layer, "weight_scale", FLOATS, p, n, k)
    if layer.dtype(name) == torch.int8:  # Early releases did not pack them, nor any for a tensor.
        zeros = _by_column(layer, name, (torch.int8,), p, n, k).short() + (1 << bits - 1)
    elif p.zero_points or name in layer:
        words = layer.take(name, _WORDS, (ceil_div(n * bits, 32), _groups(p, k)))
        zeros = split(words.mT, bits)[..., :n].mT
    group_of = layer.take("weight_g_idx", _INDICES, (k,)) if "weight_g_idx" in layer else None
    return _unsigned(p, codes[..., :k], scales, zeros)._replace(group_of=group_of)


def _gptq(missing: int, layer: LayerTensors, p: GemmProblem) -> Stored:
    """The first version stores each zero point less 1."""
    bits = p.b.dtype.bits
    codes = split(layer.first("qweight", _WORDS).mT, bits)
    _, n, k = codes.shape
    scales = layer.take("scales", FLOATS, (_groups(p, k), n)).mT
    words = layer.take("qzeros", _WORDS, (_groups(p, k), ceil_div(n * bits, 32)))
    zeros = split(words, bits)[..., :n].mT.short() + missing
    if not p.zero_points and (zeros == (1 << bits - 1) + 2 * missing - 1).all():
        raise Refusal(
            f"{layer.full_name('qzeros')} are those of a symmetric layer whose checkpoint_format "
            f"is {'gptq_v2' if missing else 'gptq'}, and the config gives the other"
        )
    group_of = layer.take("g_idx", _INDICES, (k,)) if "g_idx" in layer else None
    return _unsigned(p, codes, scales, zeros)._replace(group_of=group_of)


def _awq(layer: LayerTensors, p: GemmProblem) -> Stored:
    def by_column(words: Tensor) -> Tensor:
        return split(words, 4).unflatten(-1, (-1, 8))[..., _AWQ_PLACES].flatten(-2).mT

    codes, zeros = by_column(layer.first("qweight", _WORDS)), None
    _, n, k = codes.shape
    scales = layer.take("scales", FLOATS, (_groups(p, k), n)).mT
    if p.zero_points or "qzeros" in layer:
        zeros = by_column(layer.take("qzeros", _WORDS, (_groups(p, k), n // 8)))
    return _unsigned(p, codes, scales, zeros)


def _gpt_oss(layer: LayerTensors, p: GemmProblem) -> Stored:
    blocks = layer.first("blocks", _BYTES, dims=3)
    _, n, groups, size = blocks.shape
    if 2 * size != p.scale_k:
        raise Refusal(f"{layer.full_name('blocks')} has blocks of {size} bytes, and must have 16")
    scales = layer.take("scales", _SCALE_TYPES[MXFP4], (n, groups))
    return Stored(MXFP4, 2 * size * groups, blocks.flatten(2), scales)


def _plain(
    layer: LayerTensors, p: GemmProblem, name: str = "weight", divisor: str | None = None
) -> Stored:
    """Rows of codes, as tileprof has them. NVFP4's second scale multiplies, or is a divisor."""
    dtype = p.b.dtype
    pairs = [torch.float4_e2m1fn_x2] * (dtype in _SCALE_TYPES)
    codes = layer.first(name, [torch_type(dtype), *pairs]).view(torch_type(dtype))
    n, each = codes.shape[1], 8 // dtype.bits
    k = _true_k(layer, n, codes.shape[2] * each, each)
    scales = zeros = whole = None
    if p.epilogue.scales != NONE:
        scales = _by_column(layer, "weight_scale", _SCALE_TYPES.get(dtype, FLOATS), p, n, k)
    if p.zero_points:
        zeros = _by_column(layer, "weight_zero_point", (torch.int8,), p, n, k).short()
    if dtype == NVFP4:
        shapes = ((1, 1), (1,), (), (n, 1), (n,))
        whole = layer.take(divisor or "weight_scale_2", FLOATS, *shapes).double()
        whole = 1 / whole if divisor else whole
    return Stored(dtype, k, codes, scales, zeros, whole)


def fp8_in_blocks(layer: LayerTensors, p: GemmProblem, rows: int) -> Stored:
    """A block's scale becomes that of a group in each of its rows. Either name multiplies."""
    codes = layer.first("weight", [torch_type(E4M3)])
    _, n, k = codes.shape
    name = "weight_scale" if "weight_scale" in layer else "weight_scale_inv"
    scales = layer.take(name, (*FLOATS, torch.float8_e8m0fnu), (ceil_div(n, rows), _groups(p, k)))
    return Stored(E4M3, k, codes, scales.float()[:, torch.arange(n, device=codes.device) // rows])


Reader = Callable[[LayerTensors, GemmProblem], Stored]
_INTEGERS = (S4, U4, S8)
_FP4 = partial(_plain, name="weight_packed", divisor="weight_global_scale")
_COMPRESSED: Mapping[str, Mapping[DType, Reader]] = {
    "pack-quantized": dict.fromkeys(_INTEGERS, _pack_quantized),
    "mxfp4-pack-quantized": {MXFP4: _FP4},
    "nvfp4-pack-quantized": {NVFP4: _FP4},
    "float-quantized": {E4M3: _plain},
    "int-quantized": {S8: _plain},
    "naive-quantized": {E4M3: _plain, S8: _plain},
}
# By the method, its variant, and the type of the codes.
READERS: Mapping[str, Mapping[str, Mapping[DType, Reader]]] = {
    "compressed-tensors": _COMPRESSED,
    "gptq": {
        "gptq": dict.fromkeys(_INTEGERS, partial(_gptq, 1)),
        "gptq_v2": dict.fromkeys(_INTEGERS, partial(_gptq, 0)),
    },
    "awq": {"gemm": dict.fromkeys((S4, U4), _awq)},
    "mxfp4": {"": {MXFP4: _gpt_oss}},
    "modelopt": {
        **{name: {NVFP4: _plain} for name in ("NVFP4", "W4A16_NVFP4")},
        **{name: {E4M3: _plain} for name in ("FP8", "FP8_PER_CHANNEL_PER_TOKEN")},
    },
    **{name: {"": {E4M3: _plain}} for name in ("fp8", "fbgemm_fp8")},
    "tileprof": {"": dict.fromkeys((*_INTEGERS, E4M3, MXFP4, NVFP4), _plain)},
}
