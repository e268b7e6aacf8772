"""`tileprof.linear` and the callables, as torch's own ops behave. Their launches are emulated."""

import copy
import pickle

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.nn import functional

import tileprof as api

pytestmark = pytest.mark.usefixtures("launched", "any_kernel")
N, K = 32, 64


def whole(*shape, dtype=torch.bfloat16):
    generator = torch.Generator().manual_seed(sum(shape))
    return (torch.randint(-2, 3, shape, generator=generator) / 4).to(dtype)


def loaded(operation="gemm", **flags):
    return api.load(api.profile(operation, mode="enumerate", **flags))


@pytest.fixture(scope="module")
def rows():
    return api.profile(m=[16, 128], n=N, k=K, A="bf16", bias="n", mode="enumerate")


@pytest.fixture(params=["linear", "loaded"])
def layer(request, rows):
    gemm = api.load(rows)
    return api.linear if request.param == "linear" else lambda x, w, b: gemm(x, w.T, bias=b)


@pytest.mark.parametrize(
    "x",
    [
        *(whole(*leading, K) for leading in ((), (0,), (1,), (2, 5), (2, 0), (2, 3, 4))),
        whole(2, 5, K)[:, -1:],
        whole(2, 5, K)[:, :3],
        whole(5, 2, K).transpose(0, 1),
    ],
)
def test_leading_dimensions_and_no_rows(layer, launched, x):
    leaves = [t.detach().requires_grad_() for t in (x, whole(N, K), whole(N))]
    found, expected = layer(*leaves), functional.linear(*leaves)
    assert (found.equal(expected), found.is_contiguous()) == (True, True)
    assert len(launched) == bool(x.numel())
    grad = whole(*found.shape)
    torch.testing.assert_close(*(torch.autograd.grad(y, leaves, grad) for y in (found, expected)))


def test_sizes_that_were_not_tuned_get_the_models_choice(layer):
    tensors = (whole(9, 2 * K), whole(N + 8, 2 * K), whole(N + 8))
    assert layer(*tensors).equal(functional.linear(*tensors))


def test_a_column_major_result_has_leading_dimensions_too():
    x, weight = whole(2, 8, K), whole(N, K)
    assert loaded(n=N, k=K, A="bf16", D="bf16:column")(x, weight.T).equal(x @ weight.T)


@pytest.mark.parametrize("shape", [(0, 8), (2, 3, 16, 8), (2, 0, 16, 8)])
def test_a_transpose_takes_any_batches(shape):
    assert loaded("transpose", dtype="bf16")(whole(*shape)).equal(whole(*shape).mT)


@pytest.mark.parametrize(
    "tensors",
    [
        (whole(5, 2 * K)[:, ::2], whole(K, N).T, whole(2 * N)[::2]),
        (whole(5, K + 1)[:, 1:], whole(N, K + 8)[:, :K], None),
        (whole(5 * K + 1)[1:].view(5, K), whole(N * K + 1)[1:].view(N, K), whole(N + 1)[1:]),
        (whole(1, K).expand(5, K), whole(N, K), whole(1).expand(N)),
        (whole(5, 7, dtype=torch.float32), whole(3, 7, dtype=torch.float32), None),
    ],
)
def test_linear_takes_any_strides(tensors):
    assert api.linear(*tensors).equal(functional.linear(*tensors))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"x": whole(5, 8)}, "x has shape"),
        ({"x": whole(5, K).float()}, "x has type torch.float32"),
        ({"x": [[1.0]]}, "not list"),
        ({"weight": whole(K)}, "weight has shape"),
        ({"weight": whole(N, K).char()}, "weight has type torch.int8"),
        ({"bias": whole(5, N)}, "bias has shape"),
        ({"activation": "tanh"}, "activation is 'tanh'"),
        ({"activation": ["relu"]}, "activation is"),
        ({"activation": "swiglu", "weight": whole(24, K)}, "both halves of a gate"),
    ],
)
def test_bad_arguments_are_refused(changes, words):
    with pytest.raises(api.Refusal, match=words):
        api.linear(**{"x": whole(5, K), "weight": whole(N, K), **changes})


def test_autocast_is_followed(layer):
    tensors = [
        whole(*shape, dtype=torch.float32).requires_grad_() for shape in ((5, K), (N, K), (N,))
    ]
    with torch.autocast("cpu", torch.bfloat16):
        found, expected = layer(*tensors), functional.linear(*tensors)
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), tensors) for y in (found, expected)))


def test_one_whole_graph_serves_every_m_forward_and_backward(layer, launched):
    counter = CompileCounterWithBackend("aot_eager")
    torch.compiler.reset()
    compiled = torch.compile(
        lambda *x: layer(*x) * 2, backend=counter, fullgraph=True, dynamic=True
    )
    for m in (3, 16, 40):
        leaves = [x.requires_grad_() for x in (whole(2, m, K), whole(N, K), whole(N))]
        found, expected = compiled(*leaves), functional.linear(*leaves) * 2
        assert found.equal(expected)
        grads = (torch.autograd.grad(y, leaves, whole(2, m, N)) for y in (found, expected))
        torch.testing.assert_close(*grads)
    assert (counter.frame_count, len(launched)) == (1, 9)


def test_out_and_transposes_are_traced_too():
    gemm, transpose = loaded(n=N, k=K, A="bf16"), loaded("transpose", dtype="bf16")

    def run(x, weight, out):
        return transpose(gemm(x, weight.T, out=out, alpha=2))

    x, weight, out = whole(8, K), whole(N, K), whole(8, N)
    found = torch.compile(run, backend="aot_eager", fullgraph=True)(x, weight, out)
    assert (out.equal(2 * x @ weight.T), found.equal(out.T)) == (True, True)


def test_the_ops_pass_opcheck(rows):
    x, weight, bias = (t.requires_grad_() for t in (whole(2, 5, K), whole(N, K), whole(N)))
    gemm, transpose = api.load(rows), loaded("transpose", dtype="bf16")
    ops, rest = torch.ops.tileprof, (None, None, None, None, None, gemm._key)
    b = weight.detach().T
    for op, arguments in (
        (ops.linear, (x, weight)),
        (ops.linear, (x, weight, bias, "swiglu")),
        (ops.gemm, (x, b, None, bias, *rest)),
        (ops.gemm_out, (whole(2, 5, N), x.detach(), b, None, bias.detach(), *rest)),
        (ops.transpose, (x, transpose._key)),
    ):
        assert set(torch.library.opcheck(op.default, arguments).values()) == {"SUCCESS"}


def test_copies_give_the_same_result_and_key(rows):
    gemm, x, weight, bias = api.load(rows), whole(5, K), whole(N, K), whole(N)
    for other in (copy.deepcopy(gemm), pickle.loads(pickle.dumps(gemm)), api.load(rows)):
        assert other(x, weight.T, bias=bias).equal(functional.linear(x, weight, bias))
        assert other._key == gemm._key != api.load(rows, use_pdl=False)._key
    assert pickle.loads(pickle.dumps(api.linear)) is api.linear
