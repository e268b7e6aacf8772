"""Random layers as each quantizer stores them, with the values that they stand for, in f64."""

from functools import partial
from typing import NamedTuple

import torch

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6]).double()
FP8 = torch.float8_e4m3fn


class Layer(NamedTuple):
    tensors: dict
    config: dict
    values: torch.Tensor


def words(numbers, bits, dtype=torch.int32):
    """Along the last dimension, from the low bits up."""
    count = 8 * dtype.itemsize // bits
    padded = torch.nn.functional.pad(numbers.long(), (0, -numbers.shape[-1] % count))
    return (padded.unflatten(-1, (-1, count)) << bits * torch.arange(count)).sum(-1).to(dtype)


def _powers(*shape, dtype=torch.float32):
    """Every code times such a scale is exact in either 16-bit type."""
    return (2.0 ** torch.randint(-3, 1, shape)).to(dtype)


def _integers(n, k, bits, size, is_symmetric, dtype, is_ordered=True):
    group_of = torch.arange(k) // (size if size > 0 else k)
    groups = int(group_of[-1]) + 1
    if not is_ordered:  # Layers that share an input share this order.
        group_of = group_of[torch.randperm(k, generator=torch.Generator().manual_seed(k))]
    codes, scales = torch.randint(2**bits, (n, k)), _powers(n, groups, dtype=dtype)
    zeros = torch.randint(1, 2**bits, (n, groups))
    zeros = zeros.fill_(2 ** (bits - 1)) if is_symmetric else zeros
    values = (codes - zeros[:, group_of]) * scales.double()[:, group_of]
    return codes, scales, zeros, group_of.int(), values


def compressed_config(variant, **weights):
    group = {"targets": ["Linear"], "weights": weights}
    return {"quant_method": "compressed-tensors", "format": variant, "config_groups": {"0": group}}


def compressed(n, k, bits=4, size=32, symmetric=True, is_ordered=True):
    made = _integers(n, k, bits, size, symmetric, torch.bfloat16, is_ordered)
    codes, scales, zeros, group_of, values = made
    tensors = {"weight_packed": words(codes, bits), "weight_scale": scales}
    tensors["weight_shape"] = torch.tensor([n, k])
    tensors |= {} if symmetric else {"weight_zero_point": words(zeros.T, bits).T}
    tensors |= {} if is_ordered else {"weight_g_idx": group_of}
    by = {"strategy": "group", "group_size": size} if size > 0 else {"strategy": "channel"}
    config = compressed_config("pack-quantized", num_bits=bits, symmetric=symmetric, **by)
    return Layer(tensors, config, values)


def gptq(n, k, bits=4, size=32, sym=False, version="gptq", desc_act=False):
    made = _integers(n, k, bits, size, sym, torch.float16, not desc_act)
    codes, scales, zeros, group_of, values = made
    tensors = {"qweight": words(codes, bits).T, "scales": scales.T, "g_idx": group_of}
    tensors["qzeros"] = words(zeros.T - int(version == "gptq"), bits)
    config = {"quant_method": "gptq", "bits": bits, "group_size": size, "sym": sym}
    return Layer(tensors, config | {"checkpoint_format": version, "desc_act": desc_act}, values)


def awq(n, k):
    def by_eights(x):
        return words(x.T.unflatten(1, (-1, 8))[..., [0, 2, 4, 6, 1, 3, 5, 7]].flatten(1), 4)

    codes, scales, zeros, _, values = _integers(n, k, 4, 64, False, torch.float16)
    tensors = {"qweight": by_eights(codes), "qzeros": by_eights(zeros), "scales": scales.T}
    config = {"quant_method": "awq", "bits": 4, "group_size": 64, "version": "GEMM"}
    return Layer(tensors, config, values)


def _fp4(shape, size):
    codes, scales = torch.randint(16, shape), _powers(*shape[:-1], shape[-1] // size)
    return words(codes, 4, torch.uint8), scales, E2M1[codes] * scales.repeat_interleave(size, -1)


def gpt_oss(n, k, experts=()):
    codes, scales, values = _fp4((*experts, n, k), 32)
    tensors = {"down_proj_blocks": codes.unflatten(-1, (-1, 16))}
    tensors["down_proj_scales"] = (scales.log2() + 127).byte()
    return Layer(tensors, {"quant_method": "mxfp4"}, values)


def compressed_mxfp4(n, k):
    codes, scales, values = _fp4((n, k), 32)
    config = compressed_config("mxfp4-pack-quantized", num_bits=4, type="float", group_size=32)
    tensors = {"weight_packed": codes, "weight_scale": (scales.log2() + 127).byte()}
    return Layer(tensors, config, values)


def compressed_nvfp4(n, k):
    (codes, scales, values), whole = _fp4((n, k), 16), _powers(1) / 2
    tensors = {"weight_packed": codes, "weight_scale": scales.to(FP8), "weight_global_scale": whole}
    weights = {"num_bits": 4, "type": "float", "group_size": 16, "strategy": "tensor_group"}
    return Layer(tensors, compressed_config("nvfp4-pack-quantized", **weights), values / whole)


def modelopt(n, k):
    (codes, scales, values), whole = _fp4((n, k), 16), _powers() / 2
    tensors = {"weight": codes, "weight_scale": scales.to(FP8), "weight_scale_2": whole}
    config = {"producer": {"name": "modelopt"}, "quantization": {"quant_algo": "NVFP4"}}
    return Layer(tensors | {"input_scale": torch.tensor(0.3)}, config, values * whole)


def fp8(n, k, by_channel=False):
    codes = (torch.randint(0x7F, (n, k)) + 0x80 * torch.randint(2, (n, k))).byte().view(FP8)
    scales, config = _powers(), {"quant_method": "fp8"}
    if by_channel:
        weights = {"num_bits": 8, "type": "float", "strategy": "channel"}
        scales, config = _powers(n, 1), compressed_config("float-quantized", **weights)
    return Layer({"weight": codes, "weight_scale": scales}, config, codes.double() * scales)


def fp8_blocks(n, k):
    codes, scales = fp8(n, k).tensors["weight"], _powers(-(-n // 128), -(-k // 128))
    values = codes.double() * scales[torch.arange(n) // 128][:, torch.arange(k) // 128]
    config = {
        "quant_method": "fp8",
        "activation_scheme": "dynamic",
        "weight_block_size": [128, 128],
    }
    return Layer({"weight": codes, "weight_scale_inv": scales}, config, values)


def by_stored_weights(a, b, scale_b, zero_points):
    """A function for `--impl`, of u4 in groups of 32."""
    codes = torch.stack([b & 15, b >> 4], 1).flatten(0, 1)
    weights = (codes - zero_points.repeat_interleave(32, 0)) * scale_b.repeat_interleave(32, 0)
    return (a.double() @ weights.double()).to(a.dtype)


FORMATS = {
    "int4": compressed,
    "int4 asymmetric": partial(compressed, size=128, symmetric=False),
    "int4 by channel": partial(compressed, size=-1, symmetric=False),
    "int4 reordered": partial(compressed, is_ordered=False),
    "int8": partial(compressed, bits=8, size=-1),
    "int8 asymmetric": partial(compressed, bits=8, symmetric=False),
    "gptq": gptq,
    "gptq symmetric": partial(gptq, sym=True, size=128),
    "gptq v2": partial(gptq, version="gptq_v2", size=-1),
    "gptq act-order": partial(gptq, desc_act=True),
    "gptq 8 bits": partial(gptq, bits=8, desc_act=True),
    "awq": awq,
    "gpt-oss": gpt_oss,
    "mxfp4": compressed_mxfp4,
    "nvfp4": compressed_nvfp4,
    "modelopt": modelopt,
    "fp8": fp8,
    "fp8 by channel": partial(fp8, by_channel=True),
    "fp8 in blocks": fp8_blocks,
}
