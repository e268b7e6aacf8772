"""Triton: the fastest of Inductor's templates, with the epilogue fused where Inductor fuses it."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ...dtypes import BF16, F16, F32, FP8, S8, S32, TF32
from ...hardware.targets import Target
from ...peer import Adapter, Peer, Tensors, Unsupported
from ..epilogue import NONE, Estimate
from ..operands import OFFSETS
from ..problem import GemmProblem
from . import limits

OPTIONS = {
    "max_autotune_gemm": True,
    "max_autotune_gemm_backends": "TRITON",
    "triton.enable_persistent_tma_matmul": True,
    "triton.num_decompose_k_splits": 0,  # That choice calls cuBLAS.
}
_NO_TEMPLATE = "Inductor has no Triton template for this problem"


def _lacks(p: GemmProblem, target: Target) -> str:
    source, scales = p.a.dtype, p.epilogue.scales
    taken = ["alpha", "beta", "bias", "c_transform", "d_transform", "lda", "ldb", "ldc"]
    if p.groups:
        lack = limits.other_types(p, [BF16], [BF16]) or limits.unaligned(p)
        lack = lack or limits.other_flags(p, *limits.GROUPS, "d_transform", beside="groups")
    elif source in FP8:
        lack = limits.other_types(p, FP8[:1], [F16, BF16, F32]) or limits.other_layouts(p, "ab")
        taken += ["fast_accum", *["scales"] * (scales in ("tensor", "row"))]
        lack = lack or limits.unaligned(p) or limits.other_flags(p, *taken, beside="fp8")
    elif source == S8:
        lack = limits.other_types(p, [S8], [S32]) or limits.other_flags(p, beside="s8")
    else:
        lack = limits.other_types(p, [F16, BF16, TF32, F32], [F32 if source == TF32 else source])
        lack = lack or limits.other_flags(p, *taken, "batch_count")
    return lack or limits.other_sums(p) or limits.other_layouts(p, "d")


def formula(p: GemmProblem, names: Sequence[str], *operands: Any) -> tuple[Any]:
    """Return D as a torch user would write it."""
    import torch

    t, result = dict(zip(names, operands, strict=True)), getattr(torch, p.d.dtype.torch_name)
    a, b = t["a"], t["b"]
    if p.a.dtype == S8:
        return (torch._int_mm(a, b),)
    if p.groups:
        product = torch._grouped_mm(a, b, t[OFFSETS])
    elif p.a.dtype in FP8:
        scales = (t["scale_a"].flatten()[:, None], t["scale_b"].flatten()[None])
        product = torch._scaled_mm(a, b, *scales, out_dtype=result, use_fast_accum=p.fast_accum)
    else:
        product = a @ b
    if (p.alpha, p.beta, p.epilogue.bias, p.epilogue.activation.function) == (1, 0, NONE, ""):
        return (product,)
    if p.epilogue.bias == "m":
        t["bias"] = t["bias"][:, None]
    return (
        p.epilogue.reference(Estimate(product.float()), t, p.alpha, p.beta, 0).value.to(result),
    )


def template_in(code: str) -> str:
    """Return the name of the template's kernel. No row may time cuBLAS as Triton."""
    found = re.search(r"\b(triton_tem_\w+)\.run\(", code)
    if not found or re.search(r"extern_kernels\.\w+\(|= torch\.ops\.aten\.\w*mm\b", code):
        raise Unsupported(_NO_TEMPLATE)
    return found[1]


def _adapt(p: GemmProblem, _: None, tensors: Tensors) -> Adapter:
    """Dynamo stays out of it: a baseline resets that, and would lose or take this kernel."""
    from unittest import mock

    import torch._inductor
    from torch._inductor.graph import GraphLowering
    from torch.fx.experimental.proxy_tensor import make_fx

    def pack(t: Tensors) -> Tensors:
        if p.a.dtype not in FP8 or "scale_a" in t:
            return {}
        return {name: torch.ones((), device=t["a"].device) for name in ("scale_a", "scale_b")}

    inputs = {name: x for name, x in {**tensors, **pack(tensors)}.items() if name != "out"}
    names, codes = [*inputs], list[str]()
    graph = make_fx(lambda *xs: formula(p, names, *xs), tracing_mode="fake")(*inputs.values())
    try:
        with mock.patch.object(GraphLowering, "save_output_code", codes.append):
            compiled: Any = torch._inductor.compile(graph, [*inputs.values()], {**OPTIONS})
    except Exception as error:
        if "NoValidChoicesError" not in f"{type(error)} {error}":
            raise
        raise Unsupported(_NO_TEMPLATE) from None

    def launch(operands: Sequence[Any]) -> Any:
        return compiled(*operands)[0]

    def bind(t: Tensors) -> Callable[[], Any]:
        return partial(launch, [t[name] for name in names])

    return Adapter({template_in("\n".join(codes)): bind}, pack, returns_result=True)


TRITON = Peer("triton", ("triton", "pytorch-triton"), "triton", _lacks, _adapt)
