"""`tileprof.from_pretrained`, held against the decoded weights. Launches are emulated."""

import copy
import json
import pickle
import weakref

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers.models.llama.modeling_llama import LlamaMLP

import tileprof as api
from checkpoints import FORMATS
from small_models import assert_as_exact, inputs_of, model_of, output, quantized, saved

pytestmark = pytest.mark.usefixtures("launched", "any_kernel")
SMALL = {"hidden": 64, "blocks": 1}
USUAL = LlamaMLP.forward


def loaded(folder, tensors, fields, shards=1, **keywords):
    return api.from_pretrained(saved(folder, tensors, fields, shards), device="cpu", **keywords)


def forms(launched):
    """A letter for each launch: wide, narrow or gated, and in capitals if it is grouped."""
    letters = ("g" if x.is_gated else "n" if x.operands.weights else "w" for x in kernels(launched))
    pairs = zip(letters, kernels(launched), strict=True)
    return "".join(letter.upper() if x.is_grouped else letter for letter, x in pairs)


def kernels(launched):
    return [x.kernel for x in launched]


@pytest.mark.parametrize(
    ("name", "form", "more", "expected"),
    [
        ("llama", "int4", {"tie_word_embeddings": True, "mlp_bias": True}, "nnnngnw"),
        ("llama", "gptq act-order", {"hidden_act": "gelu"}, "nnnnnnnw"),
        ("llama", "modelopt", {}, "nnnngnw"),
        ("qwen3_moe", "nvfp4", {}, "nnnnGNw"),
        ("mixtral", "awq", {}, "nnnnGNw"),
        ("gpt_oss", None, {}, "wwwwGNw"),
        ("gpt2", "int4", {}, "nnnnw"),
    ],
)
def test_a_checkpoint_runs_as_its_decoded_weights(name, form, more, expected, tmp_path, launched):
    plain = model_of(name, **SMALL, **more)
    model = loaded(tmp_path, *quantized(plain, FORMATS.get(form)), shards=3)
    found = output(model, x := inputs_of(plain))
    assert (type(model), model.training, forms(launched)) == (type(plain), False, expected)
    assert_as_exact(found, plain, x)


@pytest.mark.parametrize(
    "forward",
    [
        lambda self, x: self.down_proj(self.act_fn(self.up_proj(x)) * self.gate_proj(x)),
        lambda self, x: self.down_proj(self.act_fn(self.gate_proj(2 * x)) * self.up_proj(x)),
        lambda self, x: USUAL(self, x) / 2,
        lambda self, x: torch.nn.functional.dropout(USUAL(self, x), 0.1, self.training),
        lambda self, x, residual=0: USUAL(self, x) + residual,
    ],
)
def test_an_mlp_that_does_more_than_gate_keeps_its_layers(forward, tmp_path, monkeypatch):
    monkeypatch.setattr(LlamaMLP, "forward", forward)
    model = loaded(tmp_path, *quantized(model_of("llama", **SMALL), FORMATS["int4"]))
    mlp = model.model.layers[0].mlp
    assert (type(mlp), type(mlp.up_proj)) == (LlamaMLP, api.PackedLinear)


def test_ignored_layers_stay_wide_and_a_quantized_router_is_decoded(tmp_path, launched):
    plain = model_of("qwen3_moe", **SMALL)
    model = loaded(tmp_path, *quantized(plain, FORMATS["nvfp4"], "embed|q_proj|down_proj"))
    found = output(model, x := inputs_of(plain))
    assert forms(launched) == "wnnnGWn"
    assert_as_exact(found, plain, x)


@pytest.mark.parametrize(("name", "form"), [("llama", "int4"), ("gpt_oss", None)])
def test_it_generates_compiles_and_is_copied(name, form, tmp_path, launched):
    (tmp_path / "generation_config.json").write_text('{"max_new_tokens": 1, "eos_token_id": 999}')
    model = loaded(tmp_path, *quantized(model_of(name, **SMALL), FORMATS.get(form)))
    found = output(model, x := inputs_of(model))
    once = forms(launched)
    assert model.generate(x)[:, x.shape[1] :].equal(found[:, -1:].argmax(-1))
    compiled = torch.compile(model, backend="eager", fullgraph=True)
    torch.testing.assert_close(output(compiled, x), found, rtol=2**-7, atol=2**-7)
    data = pickle.dumps(model)
    assert b"tileprof.nn" not in data
    for other in (copy.deepcopy(model), pickle.loads(data)):
        other.load_state_dict(model.state_dict())
        assert output(other, x).equal(found)
    assert all(layer.patched for layer in api.patch(model).layers)
    api.unpatch(model)
    output(model, x)
    assert forms(launched) == 5 * once + once.replace("w", "")


def test_a_row_that_loses_to_wide_weights_does_not_make_torch_decode(tmp_path, launched):
    model = loaded(tmp_path, *quantized(model_of("llama", **SMALL), FORMATS["int4"]))
    rows = api.profile(m=48, n=64, k=64, B="s4", scale_vec_size_k=32, mode="enumerate")
    report = api.patch(model, rows.assign(Speedup=0.5))
    output(model, inputs_of(model))
    assert (report.unmatched, forms(launched)) == ([], "nnnngnw")


def test_no_wide_copy_of_the_model_exists(tmp_path, monkeypatch):
    class Peak(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            result = func(*args, **kwargs or {})
            is_new = not any(x.alias_info for x in func._schema.returns)
            for x in tree_leaves(result):
                if is_new and isinstance(x, torch.Tensor) and not x.is_meta:
                    live[x.untyped_storage()] = x.untyped_storage().nbytes()
                    if live[x.untyped_storage()] > 2**12:
                        totals.append(sum(live.values()))
            return result

    monkeypatch.setenv("HF_DEACTIVATE_ASYNC_LOAD", "1")  # A mode sees only its own thread.
    live, peaks = weakref.WeakKeyDictionary(), []
    for blocks in (1, 4):
        plain, totals = model_of("llama", hidden=128, blocks=blocks), []
        saved(folder := tmp_path / str(blocks), *quantized(plain, FORMATS["int4"]))
        live.clear()
        with Peak():
            model = api.from_pretrained(folder, device="cpu")
        peaks.append(max(totals))
    packed = sum(x.nbytes for x in model.model.layers.buffers())
    wide = sum(x.nbytes for x in plain.model.layers.parameters())
    # Beside the packed weights, it holds at most what loading one block takes.
    assert packed < peaks[1] < packed + peaks[0] < wide


DENSE, EXPERT = "model.layers.0.self_attn.q_proj", "model.layers.0.mlp.experts"
GATE = "model.layers.0.mlp.gate_proj"


def without(start):
    return lambda tensors: {name: x for name, x in tensors.items() if not name.startswith(start)}


def changed(name, change):
    return lambda tensors: {**tensors, name: change(tensors.get(name)).contiguous()}


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("llama", without("model.norm"), "model.norm.weight is missing"),
        ("llama", without(DENSE), f"{DENSE}.weight is missing"),
        ("llama", without(f"{GATE}.scales"), f"{GATE}.scales is missing"),
        ("llama", changed("model.more", lambda _: torch.ones(1)), "model.more is no tensor of"),
        ("llama", changed(f"{DENSE}.bias", lambda _: torch.ones(64)), f"{DENSE}.bias is no tensor"),
        ("llama", changed(f"{DENSE}.lora", lambda _: torch.ones(1)), f"{DENSE}.lora is no tensor"),
        ("llama", changed("other.qweight", lambda _: torch.ones(1)), "other.qweight is no tensor"),
        ("llama", changed("lm_head.weight", lambda x: x[1:]), r"lm_head.weight has shape \(255,"),
        ("llama", changed("lm_head.weight", lambda x: x.char()), "lm_head.qweight is missing"),
        ("llama", changed(f"{DENSE}.scales", lambda x: x[1:]), f"{DENSE}.scales has shape"),
        ("qwen3_moe", without(f"{EXPERT}.2.up_proj"), f"{EXPERT}.2.up_proj is missing"),
        ("qwen3_moe", without(f"{EXPERT}.2.up_proj.qz"), f"{EXPERT}.2.up_proj.qzeros is missing"),
        (
            "qwen3_moe",
            changed(f"{EXPERT}.1.down_proj.scales", lambda x: x[:, 1:]),
            rf"{EXPERT}.1.down_proj.scales is torch.float16 of shape \(1, 63\)",
        ),
    ],
)
def test_a_tensor_at_fault_is_named(name, damage, message, tmp_path):
    tensors, fields = quantized(model_of(name, **SMALL), FORMATS["gptq"])
    with pytest.raises(api.Refusal, match=message):
        loaded(tmp_path, damage(tensors), fields)


def test_folders_as_quantizers_leave_them_are_read(tmp_path, capsys):
    tensors, fields = quantized(plain := model_of("llama", **SMALL), FORMATS["gptq"])
    (tmp_path / "quantize_config.json").write_text(json.dumps(fields.pop("quantization_config")))
    (tmp_path / "own.py").write_text("raise SystemExit")
    fields |= {"auto_map": {"AutoModelForCausalLM": "own.Model"}, "dtype": "float16"}
    fields |= {"attn_implementation": "kernels-community/flash-attn"}
    tensors[f"{DENSE}.bias"], tensors["model.layers.0.self_attn.k_scale"] = torch.zeros(2, 64)
    tensors["model.layers.0.self_attn.rotary_emb.inv_freq"] = torch.ones(8)
    model = loaded(tmp_path, {name: x.clone() for name, x in tensors.items()}, fields)
    assert (model.dtype, model.config._attn_implementation) == (torch.float16, "sdpa")
    assert "auto_map is not run" in capsys.readouterr().err
    model = api.from_pretrained(tmp_path, device="cpu", dtype=torch.bfloat16)
    assert_as_exact(output(model, x := inputs_of(plain)), plain, x)


def test_a_folder_at_fault_is_refused_with_the_cause(tmp_path):
    def refused(message, **keywords):
        with pytest.raises(api.Refusal, match=message):
            api.from_pretrained(tmp_path, **{"device": "cpu"} | keywords)

    tensors, fields = quantized(model_of("llama", **SMALL), FORMATS["awq"])
    refused("nothing is fetched")
    saved(tmp_path, {}, fields)
    (tmp_path / "pytorch_model.bin").write_bytes(b"")
    refused(r"has no \.safetensors file")
    for change, message in [
        ({"intermediate_size": 256}, r"down_proj holds weights of shape \(64, 128\)"),
        ({"quantization_config": None}, "has no quantization_config"),
        ({"quantization_config": {"quant_method": "bitsandbytes"}}, "'bitsandbytes', and tileprof"),
        ({"model_type": "own", "architectures": None, "auto_map": {}}, "which tileprof never runs"),
    ]:
        saved(tmp_path, tensors, fields | change, shards=2)
        refused(message)
    saved(tmp_path, tensors, fields, shards=2)
    refused("dtype is torch.float32", dtype=torch.float32)
    refused("device is 'gpu'", device="gpu")
    (shard := tmp_path / "model-1.safetensors").write_bytes(shard.read_bytes()[:-8])
    refused("model-1.safetensors is cut short")
    shard.unlink()
    refused("lists model-1.safetensors, which is no file")
