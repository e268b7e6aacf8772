"""Under each feature of torch, a patched layer or a callable gives what torch's own ops give.

Launches are emulated. The type is f64, so that the two differ only in their last bits.
"""

import copy
from functools import partial

import pytest
import torch
from accelerate.hooks import ModelHook, add_hook_to_module, remove_hook_from_module
from torch import func, nn
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad, functional
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.functional import gelu, linear, silu
from torch.nn.utils import parametrize
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts
from torch.utils.flop_counter import FlopCounterMode

import tileprof as api

M, N, K = 3, 16, 4
ROW = f"tileprof gemm --m={M} --n={N} --k={K} --A=f64 --cta_m=32 --cta_n=32"
aten = torch.ops.aten


def drawn(*shape):
    return torch.randn(
        shape, dtype=torch.float64, generator=torch.Generator().manual_seed(sum(shape))
    )


def leaves(tensors):
    return [x.clone().requires_grad_() for x in tensors]


def layer(patched):
    made = nn.Linear(K, N, dtype=torch.float64)
    made.load_state_dict({"weight": drawn(N, K), "bias": drawn(N)})
    assert not patched or api.patch(made, f"{ROW} --bias").layers[0].patched
    return made


def as_function(module):
    return lambda x, w, b: func.functional_call(module, {"weight": w, "bias": b}, x)


def loaded(flags):
    gemm = api.load(f"{ROW} --bias {flags}")
    return lambda x, w, b: gemm(x, w.T, bias=b)


def transposing(transpose):
    return lambda x, w, b: transpose(x * w[0] + b[:K])


# Ours, and torch's. Each is a function of x, a weight and a bias.
SUBJECTS = {
    "patched": lambda: (as_function(layer(True)), as_function(layer(False))),
    "linear": lambda: (api.linear, linear),
    "fused linear": lambda: (partial(api.linear, activation="silu"), lambda *x: silu(linear(*x))),
    "gemm": lambda: (loaded("--alpha=2"), lambda x, w, b: 2 * linear(x, w) + b),
    "fused gemm": lambda: (loaded("--activation=gelu"), lambda *x: gelu(linear(*x))),
    "transpose": lambda: (
        transposing(api.load("tileprof transpose --dtype=f64 --variant=smem")),
        transposing(lambda x: x.mT.contiguous()),
    ),
    "permute": lambda: (
        transposing(lambda x: api.permute(x.unflatten(-1, (2, -1)), (2, 0, 1))),
        transposing(lambda x: x.unflatten(-1, (2, -1)).permute(2, 0, 1).contiguous()),
    ),
}


def loss(f):
    return lambda *x: f(*x).sin().sum()


def gradient_penalty(f, x):
    grads = torch.autograd.grad(loss(f)(*(x := leaves(x))), x, create_graph=True)
    return torch.autograd.grad(sum(grad.square().sum() for grad in grads), x)


def forward_mode(f, x):
    """Each input in turn has the only tangent."""
    with forward_ad.dual_level():
        duals = ([*x[:i], forward_ad.make_dual(x[i], x[i].cos()), *x[i + 1 :]] for i in range(3))
        return [tuple(forward_ad.unpack_dual(f(*each))) for each in duals]


def vmap(f, x):
    """Each input in turn has the only batch."""
    return [
        func.vmap(f, tuple(0 if j == i else None for j in range(3)))(
            *x[:i], torch.stack([x[i], x[i].cos()]), *x[i + 1 :]
        )
        for i in range(3)
    ]


def replayed(f, x, **options):
    return make_fx(lambda x, w, b: f(x, w, b), **options)(*x)(*(each.cos() for each in x))


def traced_gradient(f, x):
    return replayed(lambda *x: torch.autograd.grad(loss(f)(*x), x), leaves(x), tracing_mode="fake")


def flops(f, x):
    with FlopCounterMode(display=False) as counter:
        return f(*x), counter.get_total_flops()


def checkpointed(f, x, **options):
    return torch.autograd.grad(checkpoint(loss(f), *(x := leaves(x)), **options), x)


def selectively_checkpointed(f, x):
    """A patched layer needs no change to the policy. A program that calls us names our ops."""
    ours = torch.ops.tileprof
    kept = [op.default for op in (aten.mm, aten.addmm, ours.linear, ours.gemm, ours.transpose)]
    kept.append(ours.contiguous.default)
    contexts = partial(create_selective_checkpoint_contexts, kept)
    return checkpointed(f, x, use_reentrant=False, context_fn=contexts)


def described(f, x):
    y = f(*x)
    return [str((type(t), t.shape, t.dtype, t.device)) for t in (y, *torch.autograd.grad(y, x, y))]


def fake(f, x):
    mode = FakeTensorMode()
    x = [mode.from_tensor(each) for each in leaves(x)]
    with mode:
        inside = described(f, x)
    return inside, described(f, x)


def written_in_place(f, x):
    """With frozen weights, as LoRA has them, the input may be overwritten."""
    (leaf,) = leaves(x[:1])
    h = leaf * 2
    h += f(h, *x[1:]).sum()
    return torch.autograd.grad(h.sin().sum(), leaf)


def in_inference_mode(f, x):
    with torch.inference_mode():
        return flops(f, x)


# Each with the launches that it makes. Forward mode and torch.func use torch's own kernels.
FEATURES = {
    "gradient penalty": (gradient_penalty, 1),
    "jvp by two backward passes": (lambda f, x: functional.jvp(f, x, x), 1),
    "hessian": (lambda f, x: functional.hessian(loss(f), x, vectorize=True), 1),
    "forward mode": (forward_mode, 0),
    "vmap": (vmap, 0),
    "grad": (lambda f, x: func.grad(loss(f), (0, 1, 2))(*x), 0),
    "jvp": (lambda f, x: func.jvp(f, x, x), 0),
    "jvp of jvp": (lambda f, x: func.jvp(lambda *y: func.jvp(f, y, x)[1], x, x), 0),
    "jacrev": (lambda f, x: func.jacrev(f, (0, 1, 2))(*x), 0),
    "func.hessian": (lambda f, x: func.hessian(loss(f), (0, 1))(*x), 0),
    "per-sample gradients": (
        lambda f, x: func.vmap(func.grad(loss(f), 1), (0, None, None))(x[0][:, None], *x[1:]),
        0,
    ),
    "make_fx": (replayed, 2),
    "make_fx before dispatch": (partial(replayed, pre_dispatch=True), 2),
    "make_fx of a gradient": (traced_gradient, None),
    "flops": (flops, 1),
    "flops in inference mode": (in_inference_mode, 1),
    "checkpoint": (partial(checkpointed, use_reentrant=False), 2),
    "selective checkpoint": (selectively_checkpointed, 1),
    "fake": (fake, 0),
    "meta": (lambda f, x: described(f, leaves(each.to("meta") for each in x)), 0),
    "in place": (written_in_place, 1),
}
# In f64, only the row's own product is ours, and an activation's gradient repeats that.
REPEATS = {
    "gradient penalty": 2,
    "jvp by two backward passes": 1,
    "hessian": 2,
    "checkpoint": 1,
    "in place": 1,
}


@pytest.mark.parametrize("feature", FEATURES)
@pytest.mark.parametrize("subject", SUBJECTS)
def test_ours_gives_what_torch_gives(launched, subject, feature):
    (use, launches), x = FEATURES[feature], (drawn(M, K), drawn(N, K), drawn(N))
    found, expected = (use(f, x) for f in SUBJECTS[subject]())
    if feature in ("fake", "meta"):
        assert found == expected
    else:
        torch.testing.assert_close(found, expected, rtol=1e-11, atol=1e-11)
    repeats = REPEATS.get(feature, 0) if subject == "fused gemm" else 0
    assert launches in (None, len(launched) - repeats)


@pytest.mark.parametrize("subject", ["patched", "linear", "gemm"])
@pytest.mark.parametrize("trained", range(3))
def test_backward_saves_and_counts_what_torch_does(launched, subject, trained):
    def run(f):
        x, saved = (drawn(M, K), drawn(N, K), drawn(N)), []
        x[trained].requires_grad_()
        hooks = (lambda t: saved.append(t.data_ptr()) or t, lambda t: t)
        with FlopCounterMode(display=False) as counter:
            f(*x).sum().backward()
        with torch.autograd.graph.saved_tensors_hooks(*hooks):
            f(*x)
        return [each.data_ptr() in saved for each in x], len(saved), counter.get_total_flops()

    ours, theirs = map(run, SUBJECTS[subject]())
    assert (ours, len(launched)) == (theirs, 2)


def test_a_counter_that_was_made_before_the_ops_counts_them(launched):
    counter = FlopCounterMode(display=False)
    del counter.flop_registry[torch.ops.tileprof.gemm_out]
    with counter:
        api.load(ROW)(drawn(M, K), drawn(N, K).T, out=drawn(M, N))
    assert counter.get_total_flops() == 2 * M * N * K


def test_what_has_no_derivative_is_refused_one_and_can_still_be_mapped(launched):
    gemm, a, b = api.load(f"{ROW} --a_transform=abs"), drawn(2, M, K), drawn(N, K).T
    torch.testing.assert_close(func.vmap(gemm, (0, None))(a, b), a.abs() @ b)
    nested = func.vmap(lambda x: func.vmap(lambda s: s * gemm(x, b))(b[0, :1]))(a)
    torch.testing.assert_close(nested[:, 0], b[0, 0] * a.abs() @ b)
    torch.testing.assert_close(
        func.grad(lambda s: (s * gemm(a[0], b)).sum())(drawn()), (a[0].abs() @ b).sum()
    )
    with pytest.raises(api.Refusal, match="no gradient for"):
        func.jvp(gemm, (a[0], b), (a[0], b))
    with forward_ad.dual_level(), pytest.raises(api.Refusal, match="out= has no gradient"):
        api.load(ROW)(forward_ad.make_dual(a[0], a[1]), b, out=drawn(M, N))


def test_one_tensor_may_be_two_operands_of_a_fused_call(launched):
    gemm, b = api.load(f"{ROW} --beta=1 --activation=silu"), drawn(N, N)
    ours, theirs = (lambda x: gemm(x, b.T, x)), (lambda x: silu(x @ b.T + x))
    torch.testing.assert_close(*(gradient_penalty(f, [drawn(M, N)]) for f in (ours, theirs)))


class Doubling(ModelHook):
    def post_forward(self, module, output):
        return 2 * output


def hook(module):
    add_hook_to_module(module, Doubling())


def wrap(module):
    inner = module.forward
    module.forward = lambda x: -inner(x)


def add_parametrization(module):
    parametrize.register_parametrization(module, "weight", nn.Tanh())


def remove_parametrization(module):
    parametrize.remove_parametrizations(module, "weight")


PATCH, UNPATCH = partial(api.patch, rows=f"{ROW} --bias"), api.unpatch


@pytest.mark.parametrize(
    ("steps", "launches"),
    [
        ([PATCH, hook], 1),
        ([PATCH, hook, UNPATCH], 0),
        ([PATCH, hook, PATCH], 1),
        ([hook, PATCH], 1),
        ([hook, PATCH, UNPATCH, remove_hook_from_module], 0),
        ([PATCH, hook, remove_hook_from_module, PATCH], 1),
        ([PATCH, wrap, UNPATCH], 0),
        ([PATCH, wrap, PATCH], 0),
        ([PATCH, add_parametrization], 1),
        ([PATCH, add_parametrization, UNPATCH], 0),
        ([PATCH, add_parametrization, PATCH], 0),
        ([PATCH, add_parametrization, UNPATCH, remove_parametrization], 0),
        ([PATCH, add_parametrization, UNPATCH, remove_parametrization, PATCH], 1),
    ],
)
def test_patches_and_other_changes_to_a_layer_come_in_any_order(launched, steps, launches):
    ours, theirs = layer(False), layer(False)
    for step in steps:
        step(ours)
        if step not in (PATCH, UNPATCH):
            step(theirs)
    torch.testing.assert_close(ours(drawn(M, K)), theirs(drawn(M, K)))
    assert (len(launched), hasattr(ours, "tileprof")) == (launches, launches)
    assert launches or repr(ours) == repr(theirs)


def test_unpatching_a_parametrized_layer_leaves_its_copy_patched(launched):
    add_parametrization(first := layer(True))
    second = copy.deepcopy(first)
    api.unpatch(first)
    torch.testing.assert_close(first(drawn(M, K)), second(drawn(M, K)))
    assert len(launched) == 1


@pytest.mark.filterwarnings("ignore:.*(beta|prototype) sta")
@pytest.mark.parametrize(
    "changed",
    [
        torch.Tensor.to_sparse,
        torch.Tensor.to_sparse_csr,
        torch._neg_view,
        lambda x: torch.nested.nested_tensor([x, x[:1]]),
        lambda x: torch.nested.nested_tensor([x, x[:1]], layout=torch.jagged),
    ],
)
def test_a_patched_layer_leaves_other_kinds_of_input_to_torch(launched, changed):
    x = changed(drawn(M, K))
    found, expected = (layer(patched)(x).unbind() for patched in (True, False))
    torch.testing.assert_close(found, expected)
    assert not launched
