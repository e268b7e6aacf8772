"""Small random models of transformers, and a check of their outputs against an f32 run."""

import copy
import json
import math
import re

import torch
import transformers
from safetensors.torch import save_file

import checkpoints

VOCABULARY = 256


def config_of(name, hidden=256, blocks=2, **more):
    shared = {"hidden_size": hidden, "num_hidden_layers": blocks, "num_attention_heads": 4}
    text = {**shared, "vocab_size": VOCABULARY, "bos_token_id": 1, "eos_token_id": 2}
    decoder = {**text, "num_key_value_heads": 2, "head_dim": hidden // 4}
    # Each token takes all experts, or rounding would send some elsewhere in any run of 16 bits.
    decoder |= {"intermediate_size": 2 * hidden, "num_experts_per_tok": 4}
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


def assert_as_exact(found, plain, x):
    """`found` is no further from an f32 run of the plain model than that model is, times 1.5."""
    exact = output(in_f32(plain), x.float() if x.is_floating_point() else x)
    assert 0 < (found - exact).norm() <= 1.5 * (output(plain, x) - exact).norm()


def _quantized(name, weight, make):
    """Return a random layer's tensors in place of that weight, and its values, of a like size."""
    tensors, config, values = make(*weight.shape[-2:])
    exponent = round(math.log2(0.02 / values.std()))
    for key in tensors.keys() & {"scales", "weight_scale", "weight_global_scale", "weight_scale_2"}:
        if tensors[key].dtype == torch.uint8:
            tensors[key] = (tensors[key] + exponent).byte()
        elif tensors[key].itemsize > 1:
            tensors[key] = tensors[key] * 2.0 ** (-exponent if "global" in key else exponent)
    named = {f"{name}.{key}": x.contiguous() for key, x in tensors.items()}
    return named, config, values * 2.0**exponent


def quantized(model, make=None, ignored="lm_head|embed|wte|wpe|mlp.gate.weight"):
    """Return the tensors and the config of a checkpoint, and give the model its decoded weights.

    `make` is one of `checkpoints.FORMATS`. Without it, the experts alone are as in gpt-oss.
    """
    stored, record = {}, {"quant_method": "mxfp4"}
    lasts = {"gate_up_proj": ["gate_proj", "up_proj"], "down_proj": ["down_proj"]}
    if is_mixtral := model.config.model_type == "mixtral":
        lasts = {"gate_up_proj": ["w1", "w3"], "down_proj": ["w2"]}
    for name, x in model.named_parameters():
        path, _, last = name.rpartition(".")
        path = path.replace(".mlp.", ".block_sparse_moe.") if is_mixtral else path
        layers = {path: x.data.t() if ".c_" in name else x.data}
        if x.dim() == 3:
            layers = {
                f"{path}.{i}.{own}": part
                for i, expert in enumerate(x.data)
                for own, part in zip(lasts[last], expert.chunk(len(lasts[last])), strict=True)
            }
        if not make and x.dim() == 3:
            tensors, _, values = checkpoints.gpt_oss(x.shape[2], x.shape[1], x.shape[:1])
            stored[f"{name}_blocks"] = tensors["down_proj_blocks"]
            stored[f"{name}_scales"] = tensors["down_proj_scales"] - 6
            x.data.copy_(values.mT / 2**6)
        elif not make or x.dim() == 1 or re.search(ignored, name):
            wide = {f"{key}.weight": y.clone() for key, y in layers.items()}
            stored |= wide if x.dim() == 3 else {f"{path}.{last}": x.data.clone()}
        else:
            for key, weight in layers.items():
                tensors, record, values = _quantized(key, weight, make)
                stored |= tensors
                weight.copy_(values)
    fields = {**model.config.to_dict(), "quantization_config": record, "dtype": "bfloat16"}
    return stored, fields | {"architectures": [type(model).__name__]}


def saved(folder, tensors, fields, shards=1):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(fields))
    places = {name: f"model-{i % shards}.safetensors" for i, name in enumerate(tensors)}
    if shards > 1:
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    for file in {*places.values()}:
        save_file({name: x for name, x in tensors.items() if places[name] == file}, folder / file)
    return folder
