"""`tileprof.permute` and the cast-transpose's callable, on a Hopper GPU."""

import pytest
import torch

import gpu_cases
import tileprof as api
from tileprof.ops.transpose.cast.reference import cast_transpose
from tileprof.ops.verify.mismatch import bits

pytestmark = pytest.mark.gpu


def loaded(line):
    return api.load("tileprof " + line.replace(" ", " --"))


def test_permute_equals_torch_on_any_view():
    for x, perm in gpu_cases.views("cuda"):
        found = api.permute(x, perm)
        assert found.is_contiguous()
        assert found.equal(x.permute(perm)), (x.shape, x.stride(), perm)


def test_permute_compiles_and_has_a_gradient():
    like, perm = next(gpu_cases.views("cuda"))
    x, grad = torch.randn_like(like).requires_grad_(), torch.randn_like(like).permute(perm)
    found = torch.compile(api.permute, backend="aot_eager", fullgraph=True)(x, perm)
    found.backward(grad)
    assert found.equal(x.permute(perm))
    assert x.grad.permute(perm).equal(grad)


def test_a_tensor_scales_amax_is_that_of_each_launch_in_a_graph_too():
    cast, scale = loaded(gpu_cases.CASTS[0]), torch.tensor(0.01, device="cuda")
    x = torch.randn(3, 1040, 1600, device="cuda").bfloat16()[:, :, 16:528]
    cast(x, scale)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        replayed = cast(x, scale)
    for _ in range(3):
        x /= 2
        graph.replay()
        expected = cast_transpose(x.cpu(), torch.float8_e4m3fn, "tensor", scale.cpu())
        for found in (replayed, cast(x, scale)):
            assert all(bits(a).cpu().equal(bits(b)) for a, b in zip(found, expected, strict=True))


def test_the_block_scaled_gemm_takes_both_outputs_as_they_come():
    cast, gemm = loaded(gpu_cases.CASTS[1]), loaded(gpu_cases.OF_CASTS)
    x = torch.randn(256, 512, device="cuda").bfloat16()
    weight = torch.randn(128, 512, device="cuda").to(torch.float8_e4m3fn)
    (a, _, scale_a, _), (_, a_t, _, scale_t) = cast(x), cast(x.T)
    expected = x.float() @ weight.float().T
    for operand, scale in ((a, scale_a), (a_t, scale_t)):
        found = gemm(operand, weight.T, scale_a=scale, scale_b=torch.ones(4, 1, device="cuda"))
        assert (found - expected).norm() < 0.04 * expected.norm()
