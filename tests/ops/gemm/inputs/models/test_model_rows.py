"""`--model`: the layers of a config, and their total."""

import json

import pytest

LLAMA = {
    "model_type": "llama",
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "num_hidden_layers": 32,
    "vocab_size": 128256,
    "hidden_act": "silu",
    "torch_dtype": "bfloat16",
}
GPT2 = {
    "model_type": "gpt2",
    "n_embd": 768,
    "n_head": 12,
    "n_layer": 12,
    "n_inner": None,
    "vocab_size": 50257,
    "activation_function": "gelu_new",
}
MIXTRAL = {**LLAMA, "model_type": "mixtral", "num_local_experts": 8, "num_experts_per_tok": 2}
DEEPSEEK = {
    "model_type": "deepseek_v3",
    "dtype": "bfloat16",
    "hidden_act": "silu",
    "hidden_size": 7168,
    "intermediate_size": 18432,
    "moe_intermediate_size": 2048,
    "num_hidden_layers": 61,
    "first_k_dense_replace": 3,
    "vocab_size": 129280,
    "num_attention_heads": 128,
    "q_lora_rank": 1536,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
    "n_routed_experts": 256,
    "n_shared_experts": 1,
    "num_experts_per_tok": 8,
}
SMALL = {"num_hidden_layers": 1}
GEMMA = {"model_type": "gemma3", "text_config": {**LLAMA, **SMALL, "model_type": "gemma3_text"}}
VISION = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "vision_use_head": False,
}
LIST = "--mode=enumerate --format=csv --m=16"
FP8 = {"quant_method": "fp8", "weight_block_size": [128, 128]}


@pytest.fixture
def run(tileprof, tmp_path):
    def with_config(config, flags=LIST, encoding="utf-8"):
        text = config if isinstance(config, str) else json.dumps(config)
        (tmp_path / "config.json").write_text(text, encoding)
        return tileprof(f"gemm {flags}", f"--model={tmp_path}")

    return with_config


def layers(done, *columns):
    assert done.code == 0, done.err
    return {row["layer"]: " ".join(row[x] for x in columns) for row in done.rows}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_decoders_layers_are_fused(run, encoding):
    assert layers(run(LLAMA, encoding=encoding), "count", "n", "k", "A", "d_transform") == {
        "qkv": "32 6144 4096 bf16:row identity",
        "attn_out": "32 4096 4096 bf16:row identity",
        "gate_up": "32 28672 4096 bf16:row swiglu",
        "down": "32 4096 14336 bf16:row identity",
        "lm_head": "1 128256 4096 bf16:row identity",
    }


@pytest.mark.parametrize(
    ("config", "tp", "sizes"),
    [
        (LLAMA, 2, ["3072 4096", "4096 2048", "14336 4096", "4096 7168", "64128 4096"]),
        (LLAMA, 16, ["512 4096", "4096 256", "1792 4096", "4096 896", "8016 4096"]),
        (GPT2, 1, ["2304 768", "768 768", "3072 768", "768 3072", "50257 768"]),
        (GPT2, 4, ["576 768", "768 192", "768 768", "768 768", "12576 768"]),
    ],
)
def test_tp_gives_one_gpus_part(run, config, tp, sizes):
    done = run(config, f"--mode=enumerate --format=csv --m=16 --tp={tp}")
    assert list(layers(done, "n", "k").values()) == sizes


def test_training_lists_each_layers_three_products(run):
    tile = "--schedule=cooperative --cta_m=64 --cta_n=64 --cta_k=128 --swap_ab=0 --training"

    def passes(done, layer, *columns):
        own = (x for x in done.rows if x["layer"] == layer)
        return {x["pass"]: " ".join(filter(None, map(x.get, columns))) for x in own}

    done = run({**MIXTRAL, **SMALL}, f"{LIST} {tile}")
    assert passes(done, "expert_gate_up", "m", "n", "k", "A", "B", "d_transform", "group_dim") == {
        "forward": "32 28672 4096 bf16:row bf16:column identity",
        "dgrad": "32 4096 28672 bf16:row bf16:row identity",
        "wgrad": "28672 4096 32 bf16:column bf16:row identity k",
    }
    assert "GEMMs of one training step" in done.err
    done = run({**LLAMA, **SMALL, "quantization_config": FP8}, f"{LIST} {tile}")
    found = passes(done, "down", "m", "k", "A", "B", "scale_vec_size_n")
    assert found["wgrad"] == "4096 16 fe4m3:row fe4m3:column 1"
    assert "s4 weights have no gradient" in run({**LLAMA, **SMALL}, f"{LIST} --B=s4 --training").err


def test_experts_are_grouped_and_get_each_token_several_times(run):
    done = run(
        {**DEEPSEEK, "quantization_config": FP8}, "--mode=enumerate --format=csv --m=16 --tp=2"
    )
    assert layers(done, "count", "m", "n", "k", "scales", "num_groups") == {
        "q_a": "61 16 1536 7168 block ",
        "q_b": "61 16 12288 1536 block ",
        "kv_a": "61 16 576 7168 block ",
        "kv_b": "61 16 16384 512 block ",
        "attn_out": "61 16 7168 8192 block ",
        "dense_gate_up": "3 16 18432 7168 block ",
        "dense_down": "3 16 7168 9216 block ",
        "router": "58 16 256 7168 none ",
        "expert_gate_up": "58 128 2048 7168 block 256",
        "expert_down": "58 128 7168 1024 block 256",
        "shared_gate_up": "58 16 2048 7168 block ",
        "shared_down": "58 16 7168 1024 block ",
        "lm_head": "1 16 64640 7168 none ",
    }
    qwen = {**MIXTRAL, "model_type": "qwen3_moe", "moe_intermediate_size": 768}
    found = layers(run({**qwen, "decoder_sparse_step": 2, "mlp_only_layers": [0, 1]}), "count", "k")
    assert (found["dense_down"], found["expert_down"]) == ("17 14336", "15 768")


@pytest.mark.usefixtures("pretend_gpu")
def test_experts_count_in_the_pass_of_their_tokens(run):
    tiny = {"hidden_size": 64, "intermediate_size": 32, "vocab_size": 64, "num_hidden_layers": 1}
    done = run({**MIXTRAL, **tiny}, "--m=8 --format=csv --cta_m=64 --cta_n=64")
    total = sum(float(row["Runtime"]) for row in done.rows)
    assert (len(done.rows), done.err.count("forward pass")) == (6, 1)
    assert f"at m=8: {total:.4g} ms" in done.err


@pytest.mark.parametrize(
    ("flags", "down", "experts"),
    [
        ("--tp=2", "16 512", "32 512 8"),
        ("--ep=4", "16 1024", "32 1024 2"),
        ("--tp=4 --ep=4", "16 256", "8 1024 2"),
        ("--tp=4 --ep=2", "16 256", "16 512 4"),
        ("--tp=2 --ep=8", "16 512", "16 1024 1"),
    ],
)
def test_ep_shares_out_whole_experts(run, flags, down, experts):
    config = {**MIXTRAL, **SMALL, "hidden_size": 1024, "intermediate_size": 1024}
    found = layers(run(config, f"{LIST} {flags}"), "m", "k", "num_groups")
    assert (found["attn_out"], found["expert_down"]) == (f"{down} ", experts)


def test_an_experts_share_of_few_tokens_is_a_row_and_keeps_their_number(run):
    done = run({**MIXTRAL, **SMALL}, "--mode=enumerate --format=csv --m=1,2,5 --tp=8 --ep=8")
    rows = [(x["tokens"], x["m"]) for x in done.rows if x["layer"] == "expert_down"]
    assert rows == [("1", "1"), ("2", "1"), ("5", "2")]


def test_tp_follows_the_models_own_plan(run):
    found = layers(run({**GEMMA, "vision_config": VISION}, f"{LIST} --tp=2"), "n", "k")
    assert (found["down"], found["vision_down"]) == ("4096 7168", "64 128")
    done = run(GPT2, f"{LIST} --tp=2")
    assert "no plan for --tp" in done.err


def test_group_sizes_touches_only_the_experts(run):
    found = layers(run({**MIXTRAL, **SMALL}, f"{LIST} --group_sizes=even"), "group_sizes")
    assert {name: x for name, x in found.items() if x} == dict.fromkeys(
        ("expert_gate_up", "expert_down"), "even"
    )


def test_a_tower_is_listed_if_the_config_describes_it(run):
    found = layers(run({**GEMMA, "vision_config": VISION}), "count", "n", "k", "d_transform")
    assert found["vision_qkv"] == "3 192 64 identity"
    assert found["vision_up"] == "3 128 64 gelu_tanh"
    done = run(GEMMA)
    assert list(layers(done, "n")) == ["qkv", "attn_out", "gate_up", "down", "lm_head"]
    assert "has no vision_config" in done.err


def test_only_layers_with_one_input_are_fused(run):
    sizes = {"d_model": 64, "d_ff": 96, "d_kv": 8, "num_heads": 4, "num_layers": 1}
    found = layers(run({"model_type": "t5", **sizes}), "n")
    assert [found[x] for x in ("encoder_qkv", "cross_q", "cross_kv")] == ["96", "32", "64"]
    linear = {"linear_num_key_heads": 4, "linear_num_value_heads": 16}
    found = layers(run({**LLAMA, **SMALL, **linear, "model_type": "qwen3_5_text"}), "n")
    assert (found["linear_qkv_z"], found["linear_b_a"]) == ("5120", "32")


def test_an_activation_that_no_epilogue_has_is_left_out_and_named(run):
    done = run({**MIXTRAL, **SMALL, "model_type": "gpt_oss"})
    assert layers(done, "bias", "d_transform")["expert_gate_up"] == "n swiglu_clamped"
    done = run({**MIXTRAL, **SMALL, "hidden_act": "mish"})
    assert layers(done, "bias", "d_transform")["expert_gate_up"] == "none identity"
    assert "activation of expert_gate_up" in done.err


def test_a_new_model_type_may_name_a_known_architecture(run):
    config = {**LLAMA, **SMALL}
    renamed = {**config, "model_type": "new", "architectures": ["LlamaForCausalLM"]}
    assert layers(run(renamed), "n", "k") == layers(run(config), "n", "k")


def test_sizes_that_the_config_lacks_are_named(run):
    config = {name: x for name, x in {**LLAMA, **SMALL}.items() if name != "intermediate_size"}
    done = run(config)
    assert layers(done, "k")["down"] == "11008"
    assert "lacks: intermediate_size=11008." in done.err


def test_infinity_is_read_as_transformers_writes_it(run):
    limit = [0.0, {"__float__": "Infinity"}]
    done = run({"model_type": "mamba2", **SMALL, "time_step_limit": limit})
    assert layers(done, "n", "k")["mixer_out"] == "4096 8192"


def test_bias_and_scales_follow_the_config(run):
    qwen = {**LLAMA, "model_type": "qwen2"}
    done = run({"model_type": "other", "text_config": qwen, "quantization_config": FP8})
    found = layers(done, "bias", "scales", "D")
    assert [found[x] for x in ("qkv", "attn_out", "lm_head")] == [
        "n block bf16:row",
        "none block bf16:row",
        "none none bf16:row",
    ]
    done = run(GPT2)
    assert layers(done, "A", "bias", "d_transform")["up"] == "f16:row n gelu_tanh"
    assert "names no dtype" in done.err


@pytest.mark.parametrize(
    ("config", "flags", "cause"),
    [
        ({**LLAMA, "model_type": "unheard_of"}, "", "model_type is 'unheard_of'"),
        ({**LLAMA, "num_hidden_layers": 10**9}, "", "the limit is 1,000"),
        ({**LLAMA, "num_hidden_layers": 0}, "", "num_hidden_layers is 0"),
        ({**LLAMA, "intermediate_size": "wide"}, "", "intermediate_size"),
        ({**DEEPSEEK, **SMALL, "moe_layer_freq": 2}, "", "moe_layer_freq is 2"),
        ({**MIXTRAL, **SMALL, "num_experts_per_tok": 9}, "", "each token to 9 experts"),
        ({**MIXTRAL, **SMALL}, "--ep=3", "--ep=3 does not divide its 8 experts"),
        ({**MIXTRAL, **SMALL}, "--tp=4 --ep=6", "must divide the other"),
        ({**LLAMA, **SMALL}, "--ep=2", "shares out experts, and it has none"),
        ({**LLAMA, **SMALL}, "--group_sizes=even", "is for a model's experts"),
        ({**LLAMA, "hidden_size": "4096"}, "", "hidden_size is '4096'"),
        ({**LLAMA, "num_local_experts": 8}, "", "has experts"),
        (LLAMA, "--tp=3", "--tp=3 does not divide num_attention_heads"),
        (LLAMA, "--suite=core", "both list the problems"),
        (LLAMA, "--tags=count:x", "--model writes this column"),
        ("{", "", "is not JSON"),
        ("[]", "", "it has no model_type"),
    ],
)
def test_what_is_not_known_is_refused_by_name(run, config, flags, cause):
    done = run(config, f"--mode=enumerate {flags}")
    assert (done.code, cause in done.err) == (2, True), done.err


def test_the_config_is_never_overwritten(run, tmp_path):
    done = run(LLAMA, f"--mode=enumerate --output={tmp_path}/config.json")
    assert (done.code, "would overwrite --model" in done.err) == (2, True)


@pytest.mark.usefixtures("pretend_gpu")
def test_a_run_ends_with_each_ms_total_weighted_by_count(run):
    tiny = {**GPT2, "n_embd": 64, "n_head": 2, "n_layer": 3, "vocab_size": 128}
    done = run(tiny, "--m=8,16 --format=csv --cta_m=64 --cta_n=64")
    for m in ("8", "16"):
        rows = [row for row in done.rows if row["m"] == m]
        ours, theirs = (
            sum(int(row["count"]) * float(row[name]) for row in rows)
            for name in ("Runtime", "BaselineRuntime")
        )
        assert [row["count"] for row in rows] == [*"33331"]
        assert f"at m={m}: {ours:.4g} ms, against the baselines' {theirs:.4g} ms" in done.err
