"""`--model` with the records that quantizers write."""

import json

import pytest

from tileprof.ops.gemm.inputs.models.rows import model_rows
from tileprof.ops.model_list import ModelQuery

LLAMA = {
    "model_type": "llama",
    "dtype": "bfloat16",
    "hidden_size": 256,
    "intermediate_size": 384,
    "num_attention_heads": 4,
    "num_hidden_layers": 2,
    "vocab_size": 512,
}
MIXTRAL = {**LLAMA, "model_type": "mixtral", "num_local_experts": 4, "num_key_value_heads": 4}
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 128, "zero_point": True}
FP8 = {"quant_method": "fp8"}
TYPES = ("A", "B", "scales", "scale_vec_size_k", "zero_points")
E4M3, INT8, INT4 = ({"type": x, "num_bits": y} for x, y in (("float", 8), ("int", 8), ("int", 4)))


def compressed(weights, inputs=None, **more):
    group = {"targets": ["Linear"], "weights": weights, "input_activations": inputs}
    return {"quant_method": "compressed-tensors", "config_groups": {"group_0": group}, **more}


def cells(quantization, config=LLAMA, beside=None):
    files = {None: {**config, "quantization_config": quantization}, **(beside or {})}
    found = {}
    for x in model_rows(ModelQuery(files.get, 1, 1, {}), print):
        types = " ".join(x.flags[name] for name in TYPES if name in x.flags)
        found.setdefault(x.labels["layer"], {})[types] = int(x.labels["count"])
    return found


@pytest.mark.parametrize(
    ("quantization", "expected"),
    [
        ({**FP8, "weight_block_size": None}, "fe4m3 tensor"),
        ({**FP8, "weight_block_size": [128, 128]}, "fe4m3 block"),
        ({**FP8, "weight_block_size": [64, 64]}, "bf16 other"),
        ({"quant_method": "fbgemm_fp8"}, "fe4m3 row"),
        (AWQ, "bf16 u4 group 128 true"),
        ({"quant_method": "gptq", "bits": 4, "group_size": -1}, "bf16 u4 row true"),
        ({"quant_method": "gptq", "bits": 8, "group_size": 32}, "bf16 s8 group 32"),
        ({"quant_method": "gptq", "bits": 4, "sym": True}, "bf16 s4 group 128"),
        ({"quant_method": "gptq", "bits": 8, "sym": False}, "bf16 s8 group 128 true"),
        ({"quant_method": "gptq", "bits": 3}, "bf16 other"),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4"}, "bf16 nvfp4 group 16"),
        ({"quant_method": "modelopt", "quant_algo": "W4A8_AWQ"}, "bf16 other"),
        ({"quant_method": "modelopt", "quant_algo": None, "kv_cache_quant_algo": "FP8"}, "bf16"),
        (compressed({**E4M3, "strategy": "channel"}, {**E4M3, "strategy": "token"}), "fe4m3 row"),
        (compressed({**INT8, "strategy": "tensor"}, {**INT8, "strategy": "tensor"}), "s8 tensor"),
        (compressed({**E4M3, "strategy": "block"}, {**E4M3, "strategy": "group"}), "fe4m3 block"),
        (compressed({**E4M3, "strategy": "channel"}), "bf16 fe4m3 row"),
        (compressed({**INT4, "strategy": "group", "group_size": 32}), "bf16 s4 group 32"),
        (compressed({**INT4, "group_size": 64, "symmetric": False}), "bf16 u4 group 64 true"),
        (compressed({**INT4, "type": "float", "group_size": 32}), "bf16 mxfp4 group 32"),
        (compressed({**INT4, "group_size": 128}, {**E4M3, "strategy": "token"}), "bf16 other"),
    ],
)
def test_a_format_is_read_into_flags_and_spares_the_head(quantization, expected):
    found = cells(quantization)
    assert (found["down"], found["lm_head"]) == ({expected: 2}, {"bf16": 1})


@pytest.mark.parametrize(
    ("name", "fields", "expected"),
    [
        ("hf_quant_config.json", {"quantization": {"quant_algo": "FP8"}}, "fe4m3 tensor"),
        ("quantize_config.json", {"bits": 4, "group_size": 64}, "bf16 u4 group 64 true"),
        ("quant_config.json", {"w_bit": 4, "q_group_size": 32}, "bf16 u4 group 32 true"),
    ],
)
def test_a_record_may_lie_beside_the_config(name, fields, expected):
    assert cells(None, beside={name: fields})["down"] == {expected: 2}


@pytest.mark.parametrize(
    "ignored",
    [
        {"ignored_layers": [f"model.layers.0.self_attn.{x}_proj" for x in "qkvo"]},
        {"modules_to_not_convert": ["model.layers.0.self_attn", "model.layers.1.mlp.gate"]},
        {"exclude_modules": ["model.layers.0.self_attn*"]},
        {"ignore": [r"re:.*\.0\.self_attn\..*", "re:.*mlp.gate$"]},
    ],
)
def test_ignored_layers_keep_their_type(ignored):
    found = cells({**FP8, **ignored})
    assert found["qkv"] == found["attn_out"] == {"bf16": 1, "fe4m3 tensor": 1}
    assert found["gate_up"] == {"fe4m3 tensor": 2}


def test_layers_of_unlike_types_are_not_fused():
    found = cells({**FP8, "ignored_layers": ["q_proj"]})
    assert (found["q"], found["kv"]) == ({"bf16": 2}, {"fe4m3 tensor": 2})


def test_experts_are_matched_by_a_checkpoints_names():
    ignored = [f"model.layers.1.block_sparse_moe.experts.{i}.w2" for i in range(4)]
    found = cells({**FP8, "ignored_layers": ignored}, MIXTRAL)
    assert found["expert_down"] == {"fe4m3 tensor": 1, "bf16": 1}
    assert (found["expert_gate_up"], found["router"]) == ({"fe4m3 tensor": 2}, {"bf16": 2})
    found = cells({"quant_method": "mxfp4"}, MIXTRAL)
    assert (found["expert_down"], found["qkv"]) == ({"bf16 mxfp4 group 32": 2}, {"bf16": 2})


@pytest.mark.parametrize("start", ["model.language_model", "language_model.model", "model"])
def test_one_towers_blocks_are_not_taken_for_anothers(start):
    vision = {"model_type": "clip_vision_model", "num_hidden_layers": 2}
    llava = {"model_type": "llava", "text_config": LLAMA, "vision_config": vision}
    found = cells({**FP8, "ignored_layers": [f"{start}.layers.0.self_attn"]}, llava)
    assert found["qkv"] == {"bf16": 1, "fe4m3 tensor": 1}
    assert found["vision_qkv"] == {"fe4m3 tensor": 2}


def test_a_group_that_names_layers_goes_before_one_of_a_class():
    quantization = compressed({**E4M3, "strategy": "tensor"}, {**E4M3, "strategy": "tensor"})
    narrow = {"targets": ["re:.*down_proj"], "weights": {**INT4, "group_size": 128}}
    quantization["config_groups"]["group_1"] = narrow
    found = cells(quantization)
    assert (found["down"], found["qkv"]) == ({"bf16 s4 group 128": 2}, {"fe4m3 tensor": 2})


@pytest.fixture
def run(tileprof, tmp_path):
    def with_quantization(quantization, flags=""):
        config = {**LLAMA, "quantization_config": quantization}
        (tmp_path / "config.json").write_text(json.dumps(config))
        return tileprof(f"gemm --mode=enumerate --format=csv --m=16 {flags}", f"--model={tmp_path}")

    return with_quantization


def test_a_folders_record_is_found(run, tmp_path):
    record = {"quantization": {"quant_algo": "FP8", "exclude_modules": ["*down_proj"]}}
    (tmp_path / "hf_quant_config.json").write_text(json.dumps(record))
    rows = {x["layer"]: (x["A"], x["D"], x["scales"]) for x in run(None).rows}
    assert rows["qkv"] == ("fe4m3:row", "bf16:row", "tensor")
    assert rows["down"] == ("bf16:row", "bf16:row", "none")


def test_a_format_without_a_kernel_is_skipped_and_named(run):
    done = run({"quant_method": "gptq", "bits": 3})
    assert [x["Disposition"] for x in done.rows] == [*["not_supported"] * 4, "not_run"]
    assert "4 skipped: no kernel takes 3-bit weights (gptq); --A=bf16 gives the" in done.err


def test_narrow_layers_have_kernels_and_b_replaces_their_format(run):
    formats = {
        "": "u4:column 128 true",
        "--B=mxfp4": "mxfp4:column 32 ",
        "--B=e4m3": "fe4m3:column  ",
    }
    for flags, expected in formats.items():
        row = run(AWQ, flags).rows[2]
        found = " ".join(row[x] for x in ("schedule", "d_transform", "B", *TYPES[3:]))
        assert found == f"narrow swiglu {expected}"


def test_narrow_weights_of_a_float32_model_get_16_bit_inputs(capsys):
    found = cells(AWQ, {**LLAMA, "dtype": "float32"})
    assert (found["down"], found["lm_head"]) == ({"bf16 u4 group 128 true": 2}, {"f32": 1})
    assert "its narrow weights get inputs of bf16" in capsys.readouterr().out


@pytest.mark.parametrize(("limit", "gate"), [(7.0, "swiglu_clamped"), (10.0, "identity")])
def test_gpt_osss_experts_have_its_gate_if_that_has_its_limit(limit, gate):
    config = {**MIXTRAL, "model_type": "gpt_oss", "swiglu_limit": limit, "head_dim": 64}
    files = {None: {**config, "quantization_config": {"quant_method": "mxfp4"}}}
    rows = model_rows(ModelQuery(files.get, 1, 1, {}), print)
    found = [(x.flags["B"], x.flags["d_transform"]) for x in rows if "num_groups" in x.flags]
    assert found == [("mxfp4", gate), ("mxfp4", "identity")]


def test_a_model_of_which_nothing_can_run_is_refused(run):
    done = run({"quant_method": "gptq", "bits": 3, "lm_head": True})
    assert (done.code, "3-bit weights" in done.err, "This works" in done.err) == (2, True, False)


@pytest.mark.parametrize("quantization", [FP8, AWQ, {"quant_method": "bitsandbytes"}])
def test_a_16_bit_a_means_the_unquantized_model(run, quantization):
    rows = run(quantization, "--A=f16").rows
    cells = [(x["B"], x["D"], x["scales"], x["Disposition"]) for x in rows]
    assert cells == [("f16:column", "f16:row", "none", "not_run")] * 5


def test_an_8_bit_a_keeps_the_scales(run):
    assert [x["scales"] for x in run(FP8, "--A=e5m2").rows] == [*["tensor"] * 4, "none"]


@pytest.mark.parametrize(
    ("quantization", "cause"),
    [
        ({"quant_method": "bitsandbytes"}, "--A=bf16 gives the unquantized model"),
        ("fp8", "quantization_config is 'fp8'"),
        ({"bits": 4}, "has no quant_method"),
        ({**AWQ, "group_size": 0}, "group_size is 0"),
        ({**FP8, "ignored_layers": "lm_head"}, "must be a list"),
        ({**FP8, "ignore": ["re:("]}, "is not a regular expression"),
    ],
)
def test_a_bad_record_is_refused_by_name(run, quantization, cause):
    done = run(quantization)
    assert (done.code, cause in done.err) == (2, True), done.err
