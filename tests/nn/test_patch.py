"""`tileprof.patch` and `tileprof.tune` on modules. Launches are emulated."""

import copy
import pickle

import pandas as pd
import pytest
import torch
from torch import nn

import tileprof as api
from decoder import DecoderBlock


@pytest.fixture
def block():
    torch.manual_seed(0)
    return DecoderBlock(hidden=64, inner=96, head=16).bfloat16()


@pytest.mark.usefixtures("any_kernel")
def test_a_patched_block_matches_forward_and_backward(block, launched):
    plain, state = copy.deepcopy(block), block.state_dict(keep_vars=True)
    report, x = api.patch(block), torch.randn(2, 9, 64).bfloat16()
    assert str(report).startswith("Patched 7 of 7 linear layers.")
    assert [*map(id, block.state_dict(keep_vars=True).values())] == [*map(id, state.values())]
    found, expected = block(x), plain(x)
    assert len(launched) == 7
    torch.testing.assert_close(found, expected, rtol=2**-7, atol=2**-7)
    grads = (
        torch.autograd.grad(y.sum(), [*z.parameters()])
        for y, z in ((found, block), (expected, plain))
    )
    torch.testing.assert_close(*grads, rtol=2**-6, atol=2**-5)
    for other in (copy.deepcopy(block), pickle.loads(pickle.dumps(block))):
        assert other(x).equal(found)
    assert torch.compile(block, backend="aot_eager", fullgraph=True)(x).equal(found)
    assert len(launched) == 42
    report.undo()
    assert (block(x).equal(expected), len(launched), repr(block)) == (True, 42, repr(plain))


def test_torch_keeps_what_the_rows_show_it_to_win(block, launched):
    rows = api.profile(m=[8, 512], n=[64, 96], k=64, A="bf16", mode="enumerate", cta_m=64, cta_n=32)
    rows["Speedup"] = [1.1, 0.9, 0.9, 0.99]
    layers = {x.name: x for x in api.patch(block, rows).layers}
    assert [name for name, x in layers.items() if not x.patched] == ["gate", "up"]
    assert layers["up"].reason == "the rows show torch to be faster, at m = 8, 512"
    assert ("near m = 512" in layers["q"].reason, "no rows" in layers["k"].reason) == (True, True)
    for m in (8, 400):
        block.q(torch.ones(m, 64).bfloat16())
    assert [
        (x.arguments.shape.m * x.arguments.shape.n, "_64x32x" in x.kernel.name) for x in launched
    ] == [(8 * 64, True)]


def test_layers_that_no_kernel_fits_are_left_with_a_reason(launched):
    class Doubled(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    model = nn.Sequential(
        Doubled(8, 8).half(), nn.Linear(8, 8), nn.Linear(8, 8).half(), nn.Linear(8, 8).half()
    )
    model[2].forward = torch.neg
    reasons = [x.reason for x in api.patch(model).layers if not x.patched]
    assert [x.split(",")[0] for x in reasons] == [
        "it is a Doubled",
        "it has no rows",
        "something else has replaced its forward",
    ]
    torch.vmap(model[3])(torch.ones(2, 3, 8).half())
    with pytest.raises(RuntimeError, match="dtype"):
        model[3](torch.ones(2, 8))
    assert not launched


def test_without_a_gpu_the_model_still_runs(block):
    report = api.patch(block)
    assert {x.reason for x in report.layers} == {
        "its weight is on cpu; move the model to a GPU first"
    }
    assert block(torch.ones(1, 2, 64).bfloat16()).shape == (1, 2, 64)
    with pytest.raises(api.Refusal, match=r"give an nn\.Module"):
        api.patch("model")


def test_tune_finds_a_modules_shapes_and_leaves_it_as_it_was(block, capfd):
    model = nn.Sequential(
        block, copy.deepcopy(block), nn.BatchNorm1d(5), nn.Linear(64, 8)
    ).bfloat16()
    rows = api.tune(model, torch.ones(3, 5, 64).bfloat16(), mode="enumerate", best=True)
    assert rows[["layer", "count", "m", "n", "k", "bias"]].to_numpy().tolist() == [
        ["*.q *.o", "4", 15, 64, 64, "none"],
        ["*.k *.v", "4", 15, 16, 64, "none"],
        ["*.gate *.up", "4", 15, 96, 64, "none"],
        ["*.down", "2", 15, 64, 96, "none"],
        ["3", "1", 15, 8, 64, "n"],
    ]
    assert (set(rows.A), model[2].training, model[2].num_batches_tracked) == ({"bf16:row"}, True, 0)
    assert "labels" not in capfd.readouterr().err
    with pytest.raises(api.Refusal, match=r"calls no nn\.Linear"):
        api.tune(nn.ReLU(), torch.ones(1))


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.experts = nn.Linear(32, 64), Experts()

    def forward(self, x):
        return self.experts(self.up(x.transpose(0, 1)).flatten(0, 1))


class Experts(nn.Module):
    def forward(self, x):
        weights, ends = x.new_ones(4, 16, 64), torch.tensor([3, 3, 8, len(x)], dtype=torch.int32)
        return torch._grouped_mm(x, weights.mT, ends)


@pytest.mark.usefixtures("launched")
@pytest.mark.parametrize("state", ["plain", "patched", "compiled"])
def test_tune_finds_experts_and_meets_a_strided_layer_as_patch_does(state):
    model = Mixed().bfloat16()
    if state == "patched":
        assert api.patch(model).layers[0].patched
    if state == "compiled":
        model.compile(backend="eager")
    x = torch.ones(3, 5, 32).bfloat16()
    with torch.inference_mode(state == "patched"):
        rows = api.tune(model, x, mode="enumerate", best=True, tune_budget=1, A="f16")
    assert rows[["layer", "m", "n", "k", "bias", "B", "num_groups"]].fillna(0).values.tolist() == [
        ["up", 15, 64, 32, "n", "f16:column", 0],
        ["experts", 15, 16, 64, "none", "f16:column", 4],
    ]


def test_problems_may_be_a_dataframe():
    frame = pd.DataFrame(
        {"name": ["é, x", "y"], "M": [[8, 16], 32.0], "A": [torch.bfloat16, "f16"]}
    )
    rows = api.profile(problems=frame, mode="enumerate")
    assert rows[["name", "m", "A"]].to_numpy().tolist() == [
        ["é, x", 8, "bf16:row"],
        ["é, x", 16, "bf16:row"],
        ["y", 32, "f16:row"],
    ]
    assert api.profile(problems=rows, mode="enumerate").Command.equals(rows.Command)
    with pytest.raises(api.Refusal, match="the DataFrame, line 2: --m=0"):
        api.profile(problems=pd.DataFrame({"m": [0]}), mode="enumerate")
