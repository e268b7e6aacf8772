"""What `patch` says of a model is what then runs, and is built together. Launches are emulated."""

import subprocess
import sys
from weakref import WeakKeyDictionary

import pytest
import torch
from torch import nn

import tileprof as api
from small_models import inputs_of, model_of, output
from support import H100
from tileprof.nn import building
from tileprof.profiles.call import gpu

pytestmark = pytest.mark.usefixtures("launched", "any_kernel")


def test_the_report_has_the_share_what_was_left_and_the_rows_of_no_layer():
    model = nn.ModuleDict(
        {
            "words": nn.Embedding(24, 16),
            "places": nn.Embedding(4, 16),
            "head": nn.Linear(16, 24),
            "filter": nn.Conv1d(2, 4, 8),
        }
    ).bfloat16()
    model["head"].weight, model["lazy"] = model["words"].weight, nn.LazyLinear(8)
    report = api.patch(model, api.profile(m=8, n=[24, 48], k=16, A="bf16", mode="enumerate"))
    assert report.share == 384 / (384 + 64 + 64)
    assert [x[:3] for x in report.others] == [
        ("words", "Embedding", 384),
        ("places", "Embedding", 64),
        ("filter", "Conv1d", 64),
    ]
    lines = str(report).splitlines()
    assert lines[0] == "Patched 1 of 2 linear layers. That is 75.0% of the model's weights."
    assert lines[-2] == "  filter (1 Conv1d, with 64 weights): left to torch; it is a convolution."
    assert lines[-1].startswith("  No layer matches the row 8x48x16 ")
    assert len(report.unmatched) == 1


@pytest.mark.parametrize(
    ("form", "patched"),
    [
        ({"batch_first": True}, 0),
        ({"batch_first": False}, 2),
        ({"batch_first": True, "bias": False}, 2),
        ({"batch_first": True, "activation": torch.tanh}, 2),
    ],
)
def test_an_encoder_layer_launches_what_the_report_says(form, patched, launched):
    layer = nn.TransformerEncoderLayer(16, 2, 16, **form).bfloat16().eval()
    report = api.patch(layer)
    with torch.no_grad():
        layer(torch.ones(2, 4, 16).bfloat16())
    assert sum(x.patched for x in report.layers) == len(launched) == patched
    assert report.layers[0].reason == "MultiheadAttention never calls it"
    assert [x[:3] for x in report.others] == [("self_attn", "MultiheadAttention", 3 * 16 * 16)]


@pytest.mark.parametrize(("name", "launches"), [("qwen3_moe", 7), ("gpt2", 5)])
def test_a_default_export_keeps_our_kernels(name, launches, launched):
    model = model_of(name, hidden=64, blocks=1, use_cache=False)
    api.patch(model)
    graph = torch.export.export(model, (x := inputs_of(model),)).module()
    found = output(graph, x)
    assert len(launched) == launches
    torch.testing.assert_close(found, output(model, x), rtol=2**-7, atol=2**-7)


@pytest.fixture
def batches(launched, monkeypatch):
    """The kernels that are built together. No other is ever loaded."""

    def build(cases_for, cache_dir, index, progress):
        progress(0, 1)
        made.append({case.kernel for case in cases_for(H100)})

    def is_built(kernel, *_):
        return any(kernel in batch for batch in made)

    def checked(kernel, *others):
        assert is_built(kernel)
        return load(kernel, *others)

    made, load = [], gpu.load_kernel
    monkeypatch.setattr(building, "_layers", WeakKeyDictionary())
    monkeypatch.setattr(gpu, "build_ahead", build)
    monkeypatch.setattr(gpu, "is_built", is_built)
    monkeypatch.setattr(gpu, "load_kernel", checked)
    return made


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_first_call_builds_its_kernels_together(is_compiled, batches, launched, capsys):
    model = model_of("qwen3_moe", hidden=64, blocks=1)
    api.patch(model)
    output(torch.compile(model, backend="eager") if is_compiled else model, inputs_of(model))
    assert [{x.is_grouped for x in batch} for batch in batches] == [{False}, {True}]
    assert set.union(*batches) == {x.kernel for x in launched}
    assert capsys.readouterr().err.count("tileprof is building") == 2


@pytest.mark.parametrize("name", ["llama", "gpt2"])
def test_a_first_backward_pass_builds_each_kind_of_gradient_together(name, batches, launched):
    model = model_of(name, hidden=64, blocks=1)
    api.patch(model)
    model(inputs_of(model)).logits.square().sum().backward()
    assert len(batches) <= 3 < len({x.kernel for x in launched})


def test_m_counts_tokens_for_experts_too(batches, launched):
    model = model_of("qwen3_moe", hidden=64, blocks=1)
    api.patch(model, m=range(48, 49))
    output(model, inputs_of(model))
    assert (len(batches), len(launched)) == (1, 7)
    model.config.num_experts_per_tok = 0
    with pytest.raises(api.Refusal, match="the config has no num_experts_per_tok"):
        api.patch(model, m=48)


def test_a_new_process_knows_an_untuned_graphs_key_and_needs_no_transformers():
    api.patch(model := nn.Linear(16, 16).bfloat16())
    program = (
        "import sys, torch; from tileprof import linear, patch, nn;"
        f"nn.torch_ops.known({model.tileprof._key!r});"
        "patch(torch.nn.Linear(8, 8)).undo(); sys.exit('transformers' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
