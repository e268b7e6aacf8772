"""quack, with its own tuner: plain, fused, gated and grouped GEMMs, and 4-bit weights."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from ...dtypes import BF16, F16, F32, MXFP4, S4, U4
from ...hardware.targets import Target
from ...peer import Adapter, Peer, Tensors
from ..epilogue import IDENTITY
from ..operands import OFFSETS
from ..problem import GemmProblem
from ..weights.formats import GROUP_SIZE_FLAG, ZERO_POINTS
from . import limits

_ACTIVATIONS = {"gelu_tanh": "gelu_tanh_approx"} | {
    name: name for name in ("relu", "silu", "swiglu", "geglu")
}
# By B's type, the size of a group, and whether there are zero points.
_WEIGHTS = {
    (S4, 128, False): "int4",
    (S4, 64, False): "int4_g64",
    (S4, 32, False): "int4_g32",
    (S4, 128, True): "int4awq",
    (U4, 128, True): "int4awq",
    (MXFP4, 32, False): "mxfp4",
}


def _lacks(p: GemmProblem, target: Target) -> str:
    if target.cc not in (90, 100, 103, 120):
        return f"it has no GEMM for {target.name}"
    if p.has_narrow_weights:
        return _lacks_for_weights(p, target)
    activation = p.epilogue.d_transform
    if activation not in (IDENTITY, *_ACTIVATIONS):
        return f"it has no {activation} epilogue"
    if p.epilogue.bias == "m":
        return "it adds no bias along m"
    if activation != IDENTITY and p.beta not in (0, 1):
        return "it adds C before an activation only at --beta=1"
    taken = ("alpha", "beta", "bias", "d_transform", "batch_count", *limits.GROUPS, *limits.PITCHES)
    return (
        limits.other_types(
            p, (F16, BF16), (F16, BF16, F32) if activation == IDENTITY else (F16, BF16)
        )
        or limits.other_flags(p, *taken)
        or limits.other_sums(p)
        or limits.other_layouts(p, "d" * bool(p.groups or activation != IDENTITY))
        or limits.unaligned(p)
    )


def _lacks_for_weights(p: GemmProblem, target: Target) -> str:
    if (p.b.dtype, p.scale_k, p.zero_points) not in _WEIGHTS:
        return (
            "its weights here are s4 in groups of 32, 64 or 128, s4 or u4 with zero points in "
            "groups of 128, or mxfp4"
        )
    if target.cc not in (90, 120) or (p.a.dtype, p.d.dtype) != (BF16, BF16):
        return "its 4-bit weights need a bf16 A and D, on sm_90a or sm_120a"
    if p.n % 128 or p.k % max(64, p.scale_k or 0):
        return "its 4-bit weights need n to be a multiple of 128, and k of 64 and of a group"
    taken = ("alpha", "scales", GROUP_SIZE_FLAG.name, ZERO_POINTS)
    return limits.other_flags(p, *taken, beside="4-bit weights") or limits.other_layouts(p, "ad")


def _pack(p: GemmProblem, t: Tensors) -> Tensors:
    """Its gates and their second factors alternate, and its groups' rows begin with a 0."""
    import torch

    def interleaved(x: torch.Tensor) -> torch.Tensor:
        return x.unflatten(-1, (2, -1)).mT.flatten(-2)

    packed = {}
    if p.epilogue.activation.is_gate:
        packed["b"] = interleaved(t["b"]).mT.contiguous().mT
        packed |= {"bias": interleaved(t["bias"])} if "bias" in t else {}
    if p.groups:
        packed[OFFSETS] = torch.nn.functional.pad(t[OFFSETS], (1, 0))
    if "bias" in t and p.batch > 1:  # It takes one for each batch.
        packed["bias"] = packed.get("bias", t["bias"]).repeat(p.batch, 1)
    return packed


def _dense(p: GemmProblem) -> Adapter:
    from quack import gemm_interface

    activation = _ACTIVATIONS.get(p.epilogue.d_transform)
    name = "gemm_act" if activation else "gemm_add" if p.reads_c else "gemm"

    def bind(t: Tensors) -> Callable[[], object]:
        more: dict[str, Any] = {"C": t["c"]} if p.reads_c else {}
        if activation:
            more |= {"activation": activation, "postact_out": t["out"], "store_preact": False}
        else:  # With None, its tuner also tries to split k.
            more |= {"out": t["out"], "split_k": 1 if p.groups else None}
            more |= {"beta": float(p.beta)} if p.reads_c else {}
        more |= {"bias": t.get("bias"), "alpha": float(p.alpha), "cu_seqlens_m": t.get(OFFSETS)}
        return partial(getattr(gemm_interface, name), t["a"], t["b"], **more)

    return Adapter({f"quack_{name}": bind}, partial(_pack, p))


def checkpoint_form(p: GemmProblem, t: Tensors) -> tuple[Any, Any]:
    """Return the codes and scales as it takes them. It stores a signed code plus 8."""
    codes, scales, offset = t["b"].mT, t["scale_b"].mT, 8 * (p.b.dtype == S4)
    zeros = (scales, t[ZERO_POINTS].mT + offset) if p.zero_points else scales
    return codes ^ (0x11 * offset), zeros


def _narrow(p: GemmProblem) -> Adapter:
    from quack.gemm_w4 import gemm_w4a16, prepare_w4_weight

    form = _WEIGHTS[p.b.dtype, p.scale_k or 0, p.zero_points]

    def pack(t: Tensors) -> Tensors:
        codes, scales = prepare_w4_weight(*checkpoint_form(p, t), wformat=form)
        return {"b": codes, "scale_b": scales}

    def bind(t: Tensors) -> Callable[[], object]:
        operands = (t["a"], t["b"], t["scale_b"])
        return partial(gemm_w4a16, *operands, float(p.alpha), out=t["out"], wformat=form)

    return Adapter({f"quack_gemm_w4a16_{form}": bind}, pack)


def _adapt(p: GemmProblem, _: None, tensors: Tensors) -> Adapter:
    return _narrow(p) if p.has_narrow_weights else _dense(p)


QUACK = Peer("quack", ("quack-kernels",), "quack.gemm_interface", _lacks, _adapt)
