"""DeepGEMM: bf16, and fp8 with block scales, whole or in groups."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from ...arith import round_up
from ...dtypes import BF16, E4M3, F32
from ...hardware.targets import Target
from ...peer import Adapter, Peer, Tensors
from ..problem import GemmProblem
from . import limits

if TYPE_CHECKING:
    from torch import Tensor


def _lacks(p: GemmProblem, target: Target) -> str:
    is_fp8 = p.a.dtype == E4M3
    if not (target.has_wgmma or target.has_tcgen05):
        return f"it has no GEMM for {target.name}"
    if is_fp8 and not (p.epilogue.has_block_scales and target.has_wgmma):
        return "its fp8 kernels need --scales=block, and take f32 scales only on sm_90a"
    return (
        limits.other_types(p, (BF16, E4M3), (BF16,) if is_fp8 or p.groups else (BF16, F32))
        or limits.other_flags(p, "scales", *limits.GROUPS)
        or limits.other_layouts(p, "abd")
        or limits.unaligned(p)
    )


def _operands(t: Tensors) -> tuple[Any, Any]:
    if "scale_a" in t:
        return (t["a"], t["scale_a"]), (t["b"].mT, t["scale_b"].mT)
    return t["a"], t["b"].mT


def _grouped(p: GemmProblem, multiply: Callable[..., None], alignment: int, device: Any) -> Adapter:
    """Each of its groups begins at a multiple of `alignment` rows. Moving A and D is timed."""
    import torch

    sizes = torch.tensor(p.group_sizes)
    padded = torch.tensor([round_up(size, alignment) for size in p.group_sizes])
    shifts = (padded - sizes).cumsum(0) - (padded - sizes)
    groups = torch.repeat_interleave(padded)
    # A row of padding repeats another row, and its results are dropped.
    sources = (torch.arange(len(groups)) - shifts[groups]).clamp(max=p.m - 1).to(device)
    places = (torch.arange(p.m) + shifts.repeat_interleave(sizes)).to(device)
    groups = groups.to(device, torch.int32)

    def rows(x: Tensor, indices: Tensor, out: Tensor | None = None) -> Tensor:
        """As words, since torch moves one element at a time."""
        words = None if out is None else out.view(torch.int64)
        return torch.index_select(x.view(torch.int64), 0, indices, out=words).view(x.dtype)

    def launch(t: Tensors) -> None:
        if len(groups) == p.m:
            multiply(*_operands(t), t["out"], groups)
            return
        moved = {"a": rows(t["a"], sources)}
        moved |= {"scale_a": t["scale_a"][sources]} if "scale_a" in t else {}
        d = t["out"].new_empty(len(groups), p.n)
        multiply(*_operands({**t, **moved}), d, groups)
        rows(d, places, t["out"])

    return Adapter({f"deepgemm_{multiply.__name__}": lambda t: partial(launch, t)})


def _adapt(p: GemmProblem, _: None, tensors: Tensors) -> Adapter:
    import deep_gemm

    name = "fp8_gemm_nt" if p.a.dtype == E4M3 else "bf16_gemm_nt"
    if p.groups:
        multiply = getattr(deep_gemm, f"m_grouped_{name}_contiguous")
        alignment = deep_gemm.get_mk_alignment_for_contiguous_layout()
        return _grouped(p, multiply, alignment, tensors["a"].device)

    def bind(t: Tensors) -> Callable[[], object]:
        return partial(getattr(deep_gemm, name), *_operands(t), t["out"], compiled_dims="nk")

    return Adapter({f"deepgemm_{name}": bind})


DEEPGEMM = Peer("deepgemm", ("sgl-deep-gemm", "deep_gemm"), "deep_gemm", _lacks, _adapt)
