"""`tileprof.pack` reads what quantizers write, and refuses all else by name."""

import re

import pytest
import torch

import checkpoints
import tileprof as api
from checkpoints import E2M1, FORMATS, FP8, awq, compressed, gpt_oss, gptq, modelopt, words
from support import requests
from tileprof.ops.gemm.packing import reorder, unpack
from tileprof.ops.gemm.packing.decoding import decoded


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def values(tensors, config, **keywords):
    return api.pack(tensors, config, **keywords).dequantize().double()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", FORMATS)
def test_each_format_gives_its_values(name, dtype, monkeypatch):
    for module in (reorder, unpack):
        monkeypatch.setattr(module, "BLOCK_ELEMENTS", 2**14)
    tensors, config, expected = FORMATS[name](136, 352)
    named = {f"model.layers.3.mlp.{name}": x for name, x in tensors.items()}
    assert values(named, config, dtype=dtype).equal(expected)


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("int4", "A=bf16:row B=s4:column scales=group scale_vec_size_k=32"),
        ("int8", "A=bf16:row B=s8:column scales=row"),
        ("gptq symmetric", "A=f16:row B=s4:column scales=group scale_vec_size_k=128"),
        ("awq", "A=f16:row B=u4:column scales=group scale_vec_size_k=64 zero_points=true"),
        ("fp8", "A=bf16:row B=fe4m3:column scales=tensor"),
    ],
)
def test_a_weight_has_the_flags_of_its_format_and_its_scales_type(name, flags):
    assert api.pack(*FORMATS[name](8, 256)[:2]).flags.startswith(f"n=8 k=256 {flags} layout=")


def by_reference(flags, codes, **others):
    """The checks' decoder, on tensors that are (n, ...)."""
    n, k = len(codes), codes.shape[1] * (1 if "s8" in flags else 2)
    (request,) = requests(f"gemm A=bf16 n={n} k={k} {flags}")
    tensors = {name: x.mT[None] for name, x in {"b": codes, **others}.items()}
    return decoded(request.problem, tensors, (slice(0, 1), slice(0, k), slice(0, n)))[0].T


def quantized(variant, n, k, **weights):
    """A real layer, quantized, stored and read back by compressed-tensors."""
    from compressed_tensors import quantization
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    arguments = quantization.QuantizationArgs(**weights)
    scheme = quantization.QuantizationScheme(targets=["Linear"], weights=arguments)
    state = {"weight": (torch.randn(n, k) / 50 + 0.01).bfloat16()}
    bounds = state["weight"].unflatten(1, (-1, weights.get("group_size", k))).aminmax(dim=-1)
    if "nvfp4" in variant:
        state["weight_global_scale"] = generate_gparam(*state["weight"].float().aminmax())
    found = calculate_qparams(*bounds, arguments, state.get("weight_global_scale"))
    state |= dict(zip(("weight_scale", "weight_zero_point"), found, strict=True))
    compressor = BaseCompressor.get_value_from_registry(variant)
    tensors = compressor.compress(state, scheme)
    config = quantization.QuantizationConfig(config_groups={"0": scheme}, format=variant)
    return tensors, config.model_dump(), compressor.decompress(tensors, scheme)["weight"].double()


@pytest.mark.parametrize("by", [{"group_size": 32}, {"strategy": "channel"}])
@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize("bits", [4, 8])
def test_integers_are_read_as_compressed_tensors_reads_them(bits, symmetric, by):
    k = 96 if "group_size" in by else 93
    tensors, config, expected = quantized(
        "pack-quantized", 21, k, num_bits=bits, symmetric=symmetric, **by
    )
    assert values(tensors, config).equal(expected)
    if (bits, symmetric, k) == (4, True, 96):
        codes, scales = tensors["weight_packed"].view(torch.uint8) ^ 0x88, tensors["weight_scale"]
        assert by_reference("B=s4 scale_vec_size_k=32", codes, scale_b=scales).equal(expected)


def test_floats_are_read_as_compressed_tensors_reads_them():
    fp4 = {"num_bits": 4, "type": "float"}
    mx = {**fp4, "group_size": 32, "scale_dtype": torch.uint8, "zp_dtype": torch.uint8}
    tensors, config, expected = quantized("mxfp4-pack-quantized", 24, 96, **mx)
    codes, scales = tensors["weight_packed"], tensors["weight_scale"]
    assert values(tensors, config).equal(expected)
    assert by_reference("B=mxfp4", codes, scale_b=scales).equal(expected)

    nv = {**fp4, "group_size": 16, "strategy": "tensor_group", "scale_dtype": FP8}
    tensors, config, expected = quantized("nvfp4-pack-quantized", 24, 96, **nv)
    whole = 1 / tensors["weight_global_scale"].expand(24, 1)
    others = {"scale_b": tensors["weight_scale"], "global_scale": whole}
    exact = by_reference("B=nvfp4", tensors["weight_packed"], **others)
    assert values(tensors, config).equal(exact.bfloat16().double())
    torch.testing.assert_close(exact, expected, rtol=2**-7, atol=0)  # It rounds twice, to bf16.

    weights = {"num_bits": 8, "type": "float", "strategy": "channel"}
    tensors, config, expected = quantized("float-quantized", 24, 96, **weights)
    assert values(tensors, config).equal(expected)


def test_fp8_blocks_are_read_as_compressed_tensors_reads_them():
    from compressed_tensors.quantization import QuantizationArgs, dequantize

    weights = {"num_bits": 8, "type": "float", "strategy": "block", "block_structure": [24, 32]}
    codes, scales = checkpoints.fp8(48, 96).tensors["weight"], torch.rand(2, 3).bfloat16()
    expected = dequantize(codes, scales, args=QuantizationArgs(**weights)).double()
    config = checkpoints.compressed_config("float-quantized", **weights)
    assert values({"weight": codes, "weight_scale": scales}, config).equal(expected)


def test_awq_is_read_as_compressed_tensors_converts_it():
    from compressed_tensors.entrypoints.convert.converters.autoawq import AutoAWQConverter

    tensors, config, _ = awq(24, 128)
    tensors["scales"] = torch.rand(2, 24).bfloat16()
    raw = AutoAWQConverter.unpack_awq(tensors["qweight"], tensors["qzeros"], 4)
    codes, zeros = (x.T & 15 for x in AutoAWQConverter.reverse_awq_order(*raw, 4))
    scales = tensors["scales"].T
    expected = ((codes - zeros.repeat_interleave(64, 1)) * scales.repeat_interleave(64, 1)).double()
    assert values(tensors, config).equal(expected)
    flags, pairs = "B=u4 scale_vec_size_k=64 zero_points=1", words(codes, 4, torch.uint8)
    assert by_reference(flags, pairs, scale_b=scales, zero_points=zeros).equal(expected)


def test_gpt_oss_is_read_as_transformers_reads_it():
    from transformers import Mxfp4Config
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    tensors = gpt_oss(32, 2880, experts=(3,)).tensors
    tensors["down_proj_scales"].random_(100, 140)
    expected = convert_moe_packed_tensors(*tensors.values()).mT
    bias = {"down_proj_bias": torch.randn(3, 32).bfloat16()}
    weight = api.pack(tensors | bias, Mxfp4Config(), activation="swiglu_clamped")
    assert (weight.dequantize().equal(expected), weight.shape) == (True, (3, 32, 2880))
    assert weight.bias.equal(*bias.values())


def test_a_config_may_be_the_whole_models_or_an_object():
    from transformers import AwqConfig

    tensors, config, expected = awq(8, 128)
    for given in ({"text_config": {"quantization_config": config}}, AwqConfig(group_size=64)):
        assert values(tensors, given).equal(expected)


def test_the_layers_name_picks_its_format():
    (small, config, expected), other = compressed(8, 64), compressed(8, 64, bits=8)
    config["config_groups"]["1"] = {**other.config["config_groups"]["0"], "targets": ["re:.*down"]}
    assert values({f"mlp.up.{name}": x for name, x in small.items()}, config).equal(expected)
    named = {f"mlp.down.{name}": x for name, x in other.tensors.items()}
    assert values(named, config).equal(other.values)
    with pytest.raises(api.Refusal, match="give the tensors under their full names"):
        api.pack(small, config)


@pytest.mark.parametrize("name", ["gptq act-order", "int4 asymmetric", "modelopt", "fp8"])
def test_layers_are_joined_and_experts_stacked(name):
    layers = [FORMATS[name](n, 256) for n in (72, 8, 8)]
    layers[1].tensors["bias"], config = torch.ones(8), layers[0].config
    weight = api.pack([x.tensors for x in layers], config)
    assert weight.dequantize().double().equal(torch.cat([x.values for x in layers]))
    assert weight.bias.tolist() == [0] * 72 + [1] * 8 + [0] * 8
    del layers[1].tensors["bias"]
    first, second = (x.tensors for x in layers[1:])
    together = api.pack({name: torch.stack([x, second[name]]) for name, x in first.items()}, config)
    stacked = api.PackedWeight.stack([api.pack(x, config) for x in (first, second)])
    for each in (together, stacked):
        assert each.dequantize().double().equal(torch.stack([x.values for x in layers[1:]]))


def test_a_stored_15_is_a_zero_point_of_16_in_gptqs_first_version():
    tensors, config, _ = gptq(8, 32)
    ones = {"qweight": words(torch.ones(8, 32), 4).T, "scales": torch.ones(1, 8)}
    given = tensors | ones | {"qzeros": words(torch.full((1, 8), 15), 4)}
    assert values(given, config).unique().tolist() == [-15]
    assert values(given, config | {"checkpoint_format": "gptq_v2"}).unique().tolist() == [-14]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_scales_may_be_zero_negative_tiny_huge_or_nan(dtype):
    kind = torch.finfo(dtype)
    tiny, huge = kind.smallest_normal / 4, min(kind.max / 8, 2.0**120)
    scales = [[0, 0], [0, 1], [-3, 0.1], [tiny, 3 * tiny], [huge, -huge], [1, 2**-12]]
    scales = torch.tensor([*scales, [torch.nan, 1], [1, torch.inf]], dtype=dtype)
    codes, (tensors, config, _) = torch.randint(16, (8, 64)), compressed(8, 64)
    found = values(tensors | {"weight_packed": words(codes, 4), "weight_scale": scales}, config)
    assert found[:6].equal(((codes - 8) * scales.repeat_interleave(32, 1))[:6].double())
    assert found[6:].isnan().all()


def test_8_bit_scales_may_be_zero_negative_tiny_huge_or_nan():
    codes = torch.arange(64).expand(5, 64) % 16
    pairs = words(codes, 4, torch.uint8)
    exponents = torch.tensor([[0, 1], [252, 250], [60, 180], [127, 127], [255, 127]]).byte()
    found = values({"blocks": pairs.view(5, 2, 16), "scales": exponents}, {"quant_method": "mxfp4"})
    expected = E2M1[codes] * (2.0 ** (exponents.double() - 127)).repeat_interleave(32, 1)
    assert (found[:4].equal(expected[:4]), found[4].isnan().all()) == (True, True)
    scales = torch.tensor([[0, -2, 448, 2**-9]] * 4 + [[1, 1, torch.nan, 1]])
    tensors = {"weight": pairs, "weight_scale": scales.to(FP8), "weight_scale_2": torch.ones(())}
    for dtype in ("f16", "bf16"):
        found = values(tensors, modelopt(8, 16).config, dtype=dtype)
        assert found[:4].equal((E2M1[codes] * scales.repeat_interleave(16, 1))[:4])
        assert found[4].isnan().all()


def test_scales_outside_the_range_of_f16_keep_their_digits(launched):
    tensors, config, expected = compressed(8, 64)
    tensors["weight_scale"] *= 2**-24
    x = torch.eye(64).half() * 2**15
    assert api.linear(x, api.pack(tensors, config, dtype=x.dtype)).double().equal(expected.T / 512)


def changed(layer, config=None, **tensors):
    kept = {name: x for name, x in (layer.tensors | tensors).items() if x is not None}
    return kept, layer.config | (config or {})


GPTQ, AWQ, INT4, NVFP4 = gptq(16, 64), awq(16, 64), compressed(16, 64), modelopt(16, 64)
SHUFFLED, FP8_LAYER = gptq(16, 64, desc_act=True), checkpoints.fp8(16, 64)
W4A8 = {**INT4.config["config_groups"]["0"], "input_activations": {"num_bits": 8, "type": "float"}}
REFUSED = {
    "not Tensor": (torch.ones(2), GPTQ.config),
    "not an empty one": ({}, GPTQ.config),
    "'scales' is a list": changed(GPTQ, scales=[1.0]),
    "scales is a meta": changed(GPTQ, scales=torch.ones(2, 16, device="meta")),
    "are of two layers": changed(GPTQ, **{"up.qweight": torch.ones(1)}),
    "quantization_config: give a dict, not str": (GPTQ.tensors, "gptq"),
    "has no quant_method": (GPTQ.tensors, {"bits": 4}),
    "quant_method is 'bitsandbytes'": changed(GPTQ, {"quant_method": "bitsandbytes"}),
    "no kernel takes 3-bit weights": changed(GPTQ, {"bits": 3}),
    "with float8 inputs": changed(INT4, {"config_groups": {"0": W4A8}}),
    "fe4m3 in blocks of [64, 64]": changed(FP8_LAYER, {"weight_block_size": [64, 64]}),
    "weight_block_size is [128], and must be two": changed(FP8_LAYER, {"weight_block_size": [128]}),
    "weight_scale has shape (), and": changed(FP8_LAYER, {"weight_block_size": [128, 128]}),
    "weight_scale is missing": (checkpoints.fp8_blocks(16, 64).tensors, FP8_LAYER.config),
    "'marlin' of gptq": changed(GPTQ, {"is_marlin_format": True}),
    "'bitblas' of gptq": changed(GPTQ, {"checkpoint_format": "bitblas"}),
    "'gemv' of awq for u4 weights with zero points, and tileprof reads gemm": changed(
        AWQ, {"version": "gemv"}
    ),
    "'llm-awq' of awq": changed(AWQ, {"backend": "llm-awq"}),
    "of awq for s8": changed(AWQ, {"bits": 8}),
    "'marlin-24' of compressed-tensors": changed(INT4, {"format": "marlin-24"}),
    "'transformed' of": changed(INT4, {"transform_config": {"config_groups": {}}}),
    "'NVFP4_AWQ' of modelopt": (NVFP4.tensors, {"quant_algo": "NVFP4_AWQ"}),
    "a group is a multiple of 16": changed(GPTQ, {"group_size": 8}),
    "qzeros is missing": changed(AWQ, qzeros=None),
    "weight_scale_2 is missing": changed(NVFP4, weight_scale_2=None),
    "g_idx is missing, and the config has desc_act": changed(SHUFFLED, g_idx=None),
    "qweight is missing; the tensors are weight_packed": (INT4.tensors, GPTQ.config),
    "pre_quant_scale is no tensor": changed(NVFP4, pre_quant_scale=torch.ones(64)),
    "qweight has type torch.int16": changed(GPTQ, qweight=GPTQ.tensors["qweight"].short()),
    "weight has type torch.bfloat16": changed(FP8_LAYER, weight=FP8_LAYER.values.bfloat16()),
    "weight_scale has type torch.uint8": changed(NVFP4, weight_scale=torch.ones(16, 4).byte()),
    "qweight has shape (8,)": changed(GPTQ, qweight=torch.ones(8).int()),
    "scales has shape (2, 16), and by the weights and the config must have (1, 16)": changed(
        GPTQ, {"group_size": 64}
    ),
    "scales has shape (1, 16)": (AWQ.tensors, GPTQ.config | {"group_size": 64}),
    "bias has shape (8,)": changed(GPTQ, bias=torch.ones(8)),
    "weight_shape is [16, 32]": changed(INT4, weight_shape=torch.tensor([16, 32])),
    "does not give 32 values of k to each group": changed(GPTQ, g_idx=torch.zeros(64).int()),
    "checkpoint_format is gptq_v2, and": changed(
        gptq(8, 32, sym=True, version="gptq_v2"), {"checkpoint_format": "gptq"}
    ),
    "checkpoint_format is gptq, and": changed(
        gptq(8, 32, sym=True), {"checkpoint_format": "gptq_v2"}
    ),
    "blocks of 32 bytes": changed(gpt_oss(8, 64), down_proj_blocks=torch.ones(8, 1, 32).byte()),
    "they differ in k, 64 and 32": ([GPTQ.tensors, gptq(16, 32).tensors], GPTQ.config),
    "they differ in g_idx": ([GPTQ.tensors, SHUFFLED.tensors], GPTQ.config),
    "the experts of layer 1 differ in g_idx": (
        {name: torch.stack([x, SHUFFLED.tensors[name]]) for name, x in GPTQ.tensors.items()},
        GPTQ.config,
    ),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_does_not_fit_is_refused_by_name(cause):
    with pytest.raises(api.Refusal, match=re.escape(cause)):
        api.pack(*REFUSED[cause])


@pytest.mark.parametrize(
    ("widths", "keywords", "cause"),
    [
        ([16], {"dtype": torch.float32}, "dtype is torch.float32"),
        ([16], {"activation": "glu"}, "activation is 'glu'"),
        ([24], {"activation": "swiglu"}, "a multiple of 16 rows, not 24"),
        ([24, 8], {"activation": "geglu"}, "a gate and an up layer of one size"),
        ([8, 8], {"activation": "swiglu_clamped"}, "takes one layer"),
    ],
)
def test_a_bad_keyword_is_refused_by_name(widths, keywords, cause):
    with pytest.raises(api.Refusal, match=cause):
        api.pack([gptq(n, 64).tensors for n in widths], GPTQ.config, **keywords)


def test_unlike_experts_are_not_stacked():
    first = api.pack(*GPTQ[:2])
    for other, cause in ((AWQ, "expert 1 is .* groups of 64"), (SHUFFLED, "differ in g_idx")):
        with pytest.raises(api.Refusal, match=cause):
            api.PackedWeight.stack([first, api.pack(*other[:2])])
