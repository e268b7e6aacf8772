"""What a call does with memory, devices and constant weights, and with several outputs."""

import gc
import weakref
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

import pytest
import torch
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.nn.utils import parametrize, prune

import emulation
import tileprof as api
from tileprof.nn import torch_ops
from tileprof.ops.binding import Binding, Computation, ResultSpec, Route
from tileprof.ops.gemm.call.linear import LinearRoute
from tileprof.ops.scalars import I64
from tileprof.profiles.call import counters, gpu
from tileprof.profiles.call.dispatch import Dispatcher

ROW = "tileprof gemm --m=16 --n=64 --k=256 --A=bf16 --cta_m=64 --cta_n=64"
X, WEIGHT = torch.ones(16, 256).bfloat16(), torch.ones(64, 256).bfloat16()


def test_weights_that_were_only_just_cast_or_computed_are_not_read_early(launched):
    def is_early(call, *tensors):
        call(*tensors)
        return launched[-1].arguments.overlap.preloaded > 0

    options = {"constant_b": True, "use_pdl": True}
    gemm, model = (
        api.load(ROW, **options),
        nn.Sequential(*(nn.Linear(256, 64, False) for _ in "abcd")),
    )
    api.patch(model.bfloat16(), ROW, **options)
    assert (is_early(gemm, X, WEIGHT.T), is_early(model[0], X)) == (True, True)
    with torch.autocast("cpu", torch.bfloat16):
        assert (is_early(gemm, X.float(), WEIGHT.T), is_early(model[0], X.float())) == (True, True)
        assert (is_early(gemm, X, WEIGHT.T.float()), is_early(model[0].float(), X)) == (
            False,
            False,
        )
    parametrize.register_parametrization(model[1], "weight", nn.Tanh())
    prune.identity(model[2], "weight")
    model[3].weight.data = WEIGHT.new_ones(WEIGHT.numel() + 1)[1:].view_as(WEIGHT)
    assert [is_early(layer, X) for layer in model[1:]] == [False] * 3


def test_patch_loads_kernels_on_each_gpu_that_has_weights(launched, monkeypatch):
    loads = {}
    monkeypatch.setattr(
        gpu, "build_ahead", lambda cases, _, index, show: loads.update({index: cases})
    )

    def on_gpu(index, n):
        made = nn.Linear(256, n, dtype=torch.bfloat16)
        kind = type("OnGpu", (nn.Parameter,), {"device": torch.device("cuda", index)})
        made.weight = kind(made.weight.data)
        return made

    api.patch(nn.Sequential(on_gpu(1, 8), on_gpu(2, 16), on_gpu(2, 24)), m=16)
    monkeypatch.setattr(LinearRoute, "cases_for", lambda route, problem, *_: [problem.n])
    assert {i: {*cases(None)} for i, cases in loads.items()} == {1: {8}, 2: {16, 24}}


@pytest.mark.parametrize("can_reserve", [True, False])
def test_no_tensor_outlives_a_launch_and_each_capture_and_stream_has_its_own_counters(
    launched, monkeypatch, can_reserve
):
    made, reserved, allocator = [], [], gpu.allocator

    def noted(allocate):
        made.append(weakref.ref(tensor := allocate()))
        return tensor

    def zeros_in_graph(on, stream, size):
        reserved.append(1024 * (1 + len(reserved)))
        return reserved[-1] if can_reserve else None

    monkeypatch.setattr(gpu, "allocator", lambda *x: partial(noted, allocator(*x)))
    monkeypatch.setattr(counters, "_made", {})
    monkeypatch.setattr(gpu, "zeros_in_graph", zeros_in_graph)
    gemm = api.load(f"{ROW} --split_k_slices=2 --split_k_mode=serial")
    for capture, stream in [(0, 0), (0, 5), (1, 0), (1, 0), (1, 5), (1, 0), (2, 0), (0, 0)]:
        monkeypatch.setattr(gpu, "capture_of", lambda _, capture=capture: capture)
        monkeypatch.setattr(gpu, "current_stream", lambda _, stream=stream: stream)
        gemm(X, WEIGHT.T)
    gc.collect(0)
    assert [x() for x in made] == [None] * 16
    first, other, *captured, last = (x.arguments.workspace.counters for x in launched)
    assert (first, other, last) == (512, 517, 512)
    assert captured == [1024, 1024, 2048, 1024, 3072] if can_reserve else min(captured) > 3072


class Addresses(NamedTuple):
    x: I64
    y: I64
    sum: I64
    difference: I64


@dataclass
class SumAndDifference(Computation):
    results: list
    flops = 8

    def in_torch(self, inputs):
        return inputs["x"] + inputs["y"], inputs["x"] - inputs["y"]

    def gradients(self, saved, grads, needed):
        return {"x": grads[0] + grads[1], "y": grads[0] - grads[1]}


class TwoOutputs(Route):
    """Of vectors of four floats."""

    inputs = required = ("x", "y")
    outputs = ("sum", "difference")

    def computation(self, tensors):
        return SumAndDifference([ResultSpec((4,), (1,), torch.float32)] * 2)

    def bind(self, find_gpu, tensors):
        kernel = SimpleNamespace(argument_type=Addresses)
        return Binding(
            self.computation(tensors),
            SimpleNamespace(kernel=kernel, scratch_bytes=lambda resident: 0),
            lambda at, resident: Addresses(*map(at.get, Addresses._fields)),
        )


def test_an_operation_may_have_two_outputs(launched, monkeypatch):
    def emulate(kernel, addresses):
        x, y, *outputs = (emulation.strided(at, torch.float32, (4,), (1,)) for at in addresses)
        for output, value in zip(outputs, (x + y, x - y), strict=True):
            output.copy_(value)

    monkeypatch.setattr(emulation, "emulate", emulate)
    monkeypatch.setitem(torch_ops._routes, "two", (TwoOutputs(), None))
    torch_ops.define("two", TwoOutputs, "Tensor y, str key, Tensor x")
    call, ops = Dispatcher(TwoOutputs(), None).call, torch.ops.tileprof
    x, y, outs = torch.arange(4.0), torch.ones(4), [torch.empty(4) for _ in range(3)]
    ops.two_out(*outs[:2], y, "two", x)
    torch.testing.assert_close(outs[:2], [x + y, x - y])
    found = call([x, y, outs[2], None], ())
    torch.testing.assert_close(found, (x + y, x - y))
    assert found[0] is outs[2]
    with pytest.raises(api.Refusal, match="sum is difference, which is written"):
        call([x, y, outs[0], outs[0]], ())
    for f in (lambda x, y: call([x, y, None, None], ()), lambda x, y: ops.two(y, "two", x)):
        leaves = [each.clone().requires_grad_() for each in (x, y)]
        torch.testing.assert_close(torch.autograd.grad(f(*leaves), leaves, (x, y)), (x + y, x - y))
        with FakeTensorMode() as mode:
            assert [z.shape for z in f(*map(mode.from_tensor, (x, y)))] == [(4,), (4,)]
    found = torch.vmap(ops.two, (None, None, 0))(y, "two", x[None])
    torch.testing.assert_close(found, (x[None] + y, x[None] - y))
    assert len(launched) == 4
