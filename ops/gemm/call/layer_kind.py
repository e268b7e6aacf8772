"""The flags of a layer's problem, but for its sizes, as its tensors tell them."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ...binding import Tensors
from ...dtypes import BF16, F16, F32, F64, FP8, DType
from ...errors import Refusal
from ...verify.buffers import torch_type
from ..completion import make_problem
from ..epilogue import NONE, activation_name
from ..operands import OFFSETS, TMA_ALIGN, MatrixFlag
from ..packing.described import gate_words
from ..problem import GemmProblem, flags_of
from .route import Flags
from .select_rows import require_input_type, stored

_TYPES: Mapping[torch.dtype, DType] = {torch_type(x): x for x in (F16, BF16, F32, F64)}
_SCALED_TYPES: Mapping[torch.dtype, DType] = {torch_type(x): x for x in FP8}
_SHOWN = {"a": "x", "b": "weight"}


def has_aligned_rows(x: Tensor) -> bool:
    steps = (step and step * x.itemsize % TMA_ALIGN == 0 for step in x.stride()[:-1])
    return x.is_contiguous() or (x.stride(-1) == 1 and all(steps))


def is_transposed(x: Tensor) -> bool:
    """Return whether kernels read it by columns. Any other matrix is copied to rows if need be."""
    if x.dim() < 2 or x.itemsize != 2 or has_aligned_rows(x):
        return False
    return has_aligned_rows(x.mT) and x.shape[-2] * x.itemsize % TMA_ALIGN == 0


def plain_kind(tensors: Tensors, activation: object) -> dict[str, Any]:
    weight = tensors["b"]
    cuts_k = OFFSETS in tensors and weight.dim() == 2
    _require_shape(weight, OFFSETS in tensors and not cuts_k)
    dtype = _type("weight", weight.dtype, _TYPES)
    if cuts_k:
        factors = {"A": MatrixFlag(dtype, "column"), "B": MatrixFlag(dtype, "row")}
        return {**factors, "group_dim": "k", **_epilogue(tensors, activation)}
    b = MatrixFlag(dtype, "row" if is_transposed(weight) else "column")
    return {"A": MatrixFlag(dtype), "B": b, **_epilogue(tensors, activation)}


def scaled_kind(tensors: Tensors, activation: object, result: Any, is_fast: bool) -> Flags:
    """The scales have the shapes that `torch._scaled_mm` takes, which tell their kinds apart."""
    _require_shape(tensors["b"], OFFSETS in tensors)
    a, b = (_type(_SHOWN[name], tensors[name].dtype, _SCALED_TYPES) for name in "ab")
    of_a, of_b, n = tensors["scale_a"], tensors["scale_b"], tensors["b"].shape[-2]
    scales = "row" if OFFSETS in tensors or of_b.shape == (1, n) else "block"
    return {
        "A": MatrixFlag(a),
        "B": MatrixFlag(b),
        "D": MatrixFlag(_type("the result", result, _TYPES)),
        "scales": "tensor" if of_a.numel() == 1 and of_b.numel() == 1 else scales,
        "fast_accum": is_fast,
        **_epilogue(tensors, activation),
    }


def packed_kind(tensors: Tensors, activation: object, packed: GemmProblem) -> Flags:
    if (tensors["b"].dim() > 1) != (OFFSETS in tensors):
        given = "one matrix; drop" if OFFSETS in tensors else "a stack of experts; give"
        raise Refusal(f"weight is {given} offsets")
    for name in sorted(tensors.keys() - {"b", OFFSETS}):
        require_input_type(_SHOWN.get(name, name), tensors[name], packed)
    kind = {**flags_of(packed), **_epilogue(tensors, activation)}
    if gate_words(make_problem({"d_transform": kind["d_transform"]})) != gate_words(packed):
        raise Refusal(
            f"activation is {activation!r}, and the weight is packed for {gate_words(packed)}; "
            "give tileprof.pack the same activation"
        )
    return kind


def require_types(p: GemmProblem, tensors: Tensors) -> None:
    """Packed bytes have their own check."""
    for name in sorted(tensors.keys() - ({"b"} if p.has_narrow_weights else set())):
        if (x := tensors[name]).dtype != (wanted := torch_type(stored(p, name).dtype)):
            other = "weight has" if wanted == tensors["b"].dtype else "must have"
            raise Refusal(f"{_SHOWN.get(name, name)} has type {x.dtype}, and {other} {wanted}")


def _require_shape(weight: Tensor, is_grouped: bool) -> None:
    if weight.dim() != 2 + is_grouped or 0 in weight.shape:
        wanted = "(experts, n, k), with all" if is_grouped else "(n, k), with both"
        raise Refusal(f"weight has shape {tuple(weight.shape)}; give {wanted} above 0")


def _type(name: str, dtype: torch.dtype, known: Mapping[torch.dtype, DType]) -> DType:
    if dtype not in known:
        raise Refusal(f"{name} has type {dtype}; give {', '.join(map(str, known))}")
    return known[dtype]


def _epilogue(tensors: Tensors, activation: object) -> Flags:
    flags = {"bias": "n" if "bias" in tensors else NONE, "d_transform": activation_name(activation)}
    return {**flags, "beta": 1.0} if "c" in tensors else flags
