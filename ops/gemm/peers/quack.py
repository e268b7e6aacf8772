"""quack: plain and grouped GEMMs, and 4-bit weights."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from ...dtypes import BF16, F16, F32, MXFP4, S4, U4
from ...hardware.targets import Target
from ...peer import Adapter, Bind, Peer, Tensors
from ..epilogue import IDENTITY
from ..operands import OFFSETS
from ..problem import GemmProblem
from ..weights.formats import GROUP_SIZE_FLAG, ZERO_POINTS
from . import limits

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
    if p.epilogue.d_transform != IDENTITY:
        return "its activations do not build with the CuTe DSL 4.9"
    if p.epilogue.bias == "m":
        return "it adds no bias along m"
    own = ("group_dim",) if p.cuts_k else ("bias", "batch_count", *limits.PITCHES)
    return (
        limits.other_types(p, (F16, BF16), (F16, BF16, F32))
        or limits.other_flags(p, "alpha", "beta", *limits.GROUPS, *own)
        or limits.other_sums(p)
        or limits.other_layouts(p, "d" * bool(p.groups))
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
    """Its groups' offsets begin with a 0, and it takes a bias for each batch."""
    import torch

    packed = {OFFSETS: torch.nn.functional.pad(t[OFFSETS], (1, 0))} if p.groups else {}
    if "bias" in t and p.batch > 1:
        packed["bias"] = t["bias"].repeat(p.batch, 1)
    return packed


def _name(config: Any) -> str:
    schedule = "pingpong" if config.pingpong else "cooperative"
    shapes = f"{config.tile_m}x{config.tile_n}_{config.cluster_m}x{config.cluster_n}"
    kinds = {
        f"k{config.tile_k}": config.tile_k,
        "dynamic": config.is_dynamic_persistent,
        "swapped": config.swap_ab,
        f"split{config.split_k}": config.split_k > 1,
    }
    return "_".join(["quack", schedule, shapes, *(word for word, holds in kinds.items() if holds)])


def _built(ways: dict[str, Bind], t: Tensors) -> dict[str, Bind]:
    """Compile them in its pool of processes. As its tuner does, drop any that does not fit."""
    from quack.cache.async_compile import CompilePending, pool_scope

    pending, errors = [], {}
    with pool_scope() as pool:
        for bind in ways.values():
            try:
                with suppress(Exception):
                    bind(t)()
            except CompilePending as build:
                pending.append(build.sha)
        while any(pool.poll(build)[0] == "pending" for build in pending):
            time.sleep(0.1)
    for name, bind in ways.items():
        try:
            bind(t)()
        except Exception as error:
            errors[name] = error
    if len(errors) == len(ways):
        raise errors.popitem()[1]
    return {name: bind for name, bind in ways.items() if name not in errors}


def _dense(p: GemmProblem, tensors: Tensors) -> Adapter:
    """Its tuner takes a fifth of a second for each config, so our timer races those instead."""
    from quack.gemm_interface import gemm_tuned, prune_invalid_gemm_configs

    offsets = "cu_seqlens_k" if p.cuts_k else "cu_seqlens_m"

    def given(t: Tensors) -> dict[str, Any]:
        named = {"A": "a", "B": "b", "out": "out", "bias": "bias", offsets: OFFSETS}
        tensors = {theirs: t.get(ours) for theirs, ours in named.items()}
        c, beta = (t["c"], p.beta) if p.reads_c else (None, 1)
        # With None, a config says how k is split.
        return {**tensors, "C": c, "alpha": float(p.alpha), "beta": float(beta), "split_k": None}

    def bind(config: Any, t: Tensors) -> Callable[[], object]:
        return partial(gemm_tuned.fn, **given(t), config=config)

    tensors = {**tensors, **_pack(p, tensors)}
    configs = (
        x.kwargs["config"] for x in prune_invalid_gemm_configs(gemm_tuned.configs, given(tensors))
    )
    return Adapter(
        _built({_name(x): partial(bind, x) for x in configs}, tensors), partial(_pack, p)
    )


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
    return _narrow(p) if p.has_narrow_weights else _dense(p, tensors)


QUACK = Peer("quack", ("quack-kernels",), "quack.gemm_interface", _lacks, _adapt)
