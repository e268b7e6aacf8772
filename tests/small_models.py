"""Small random models of transformers, and a check of their outputs against an f32 run."""

import copy

import torch
import transformers

VOCABULARY = 256


def config_of(name, hidden=256, blocks=2, **more):
    shared = {"hidden_size": hidden, "num_hidden_layers": blocks, "num_attention_heads": 4}
    text = {**shared, "vocab_size": VOCABULARY, "bos_token_id": 1, "eos_token_id": 2}
    decoder = {**text, "num_key_value_heads": 2, "head_dim": hidden // 4}
    decoder |= {"intermediate_size": 2 * hidden, "num_experts_per_tok": 2}
    own = {
        "llama": decoder,
        "qwen3_moe": {**decoder, "num_experts": 4, "moe_intermediate_size": hidden // 2},
        "mixtral": {**decoder, "num_local_experts": 4, "intermediate_size": hidden},
        "gpt_oss": {**decoder, "num_local_experts": 4, "intermediate_size": hidden},
        "gpt2": text,
        "bert": {**text, "intermediate_size": 2 * hidden},
        "vit": {**shared, "intermediate_size": 2 * hidden, "image_size": 32, "patch_size": 8},
    }
    return transformers.AutoConfig.for_model(name, **own[name] | more)


def model_of(name, **sizes):
    """It has bf16, and biases that are not 0."""
    torch.manual_seed(0)
    is_encoder = name in ("bert", "vit")
    auto = transformers.AutoModel if is_encoder else transformers.AutoModelForCausalLM
    model = auto.from_config(config_of(name, **sizes), dtype=torch.bfloat16).eval()
    for path, x in model.named_parameters():
        if path.endswith("bias"):
            x.data.normal_(std=0.05)
    return model


def inputs_of(model, length=24):
    generator = torch.Generator().manual_seed(1)
    if model.main_input_name == "pixel_values":
        return torch.randn(2, 3, 32, 32, generator=generator).bfloat16().to(model.device)
    return torch.randint(VOCABULARY, (2, length), generator=generator).to(model.device)


def output(model, x):
    with torch.no_grad():
        return model(x)[0].float()


def in_f32(model):
    wide = copy.deepcopy(model).float()
    wide.set_experts_implementation("eager")
    return wide


def error(found, exact):
    """The median over tokens, since rounding may send a token to other experts in any run."""
    return (found - exact).norm(dim=-1).median().item()


def assert_as_exact(found, plain, x):
    """`found` is no further from an f32 run of the plain model than that model is, times 1.5."""
    exact = output(in_f32(plain), x.float() if x.is_floating_point() else x)
    theirs = error(output(plain, x), exact)
    assert found.isfinite().all()
    assert 0 < error(found, exact) <= 1.5 * theirs
    astray = (found - exact).norm(dim=-1) > 3 * theirs
    assert astray.float().mean() <= (0.1 if hasattr(plain.config, "num_local_experts") else 0)
