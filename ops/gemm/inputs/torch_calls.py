"""The problems of torch's matrix products. Traces and `tileprof.record` both come here."""

import math
import re
from collections.abc import Callable
from functools import partial
from typing import Any

from ...arith import ceil_div
from ...calls import Listed, TensorInfo, TorchCall, Unlisted
from ...columns import text
from ...dtypes import F16, F32, dtype_named
from ..scales import GROUP, SCALE_BLOCK
from ..weights.packed_flags import packed_texts
from .products import product, size_words

Flags = dict[str, object]

# A trace gives a type by its number in c10::ScalarType.
_NUMBERED = {1: "s8", 3: "s32", 5: "f16", 6: "f32", 7: "f64", 15: "bf16", 23: "e5m2", 24: "e4m3"}
RECIPES = {((0,), (0,)): "tensor", ((1,), (1,)): "row", ((4,), (5,)): "block"}  # ScalingType's
_ROUTED = "the sizes of their groups are not recorded, so the rows are routed at random"
_ADDED = "their zero points are floats that are added after scaling, and the rows' are integers"
_OURS = "tileprof runs it already"
_KERNEL = re.compile(r"gemm|gemv|nvjet|triton_tem_\w*mm", re.IGNORECASE)
_OTHER_KERNEL = re.compile(r"conv|implicit|fprop|[dw]grad|attn|attention|fmha", re.IGNORECASE)


def is_gemm_kernel(name: str) -> bool:
    return bool(_KERNEL.search(name)) and not _OTHER_KERNEL.search(name)


def _named(call: TorchCall, names: str) -> dict[str, Any]:
    """`out` ends the arguments of an op that has it. An old trace lacks those that came later."""
    keys = [*names.split(), "out"]
    return dict.fromkeys(keys) | dict(zip(keys, call.arguments, strict=False))


def _without_type(call: TorchCall, place: int, count: int) -> tuple[TorchCall, Any]:
    """An op of `count` arguments has an overload with D's type as one more, at `place`."""
    given = call.arguments
    if len(given) > count and not isinstance(given[count], TensorInfo):
        return call._replace(arguments=given[:place] + given[place + 1 :]), given[place]
    return call, None


def _type_name(given: Any) -> str | None:
    return _NUMBERED.get(given, f"number {given}") if isinstance(given, int) else given


def _listed(call: TorchCall, given: dict[str, Any], more: Flags, *remarks: str) -> Listed:
    a, b = given["a"], given["b"]
    if a.strides == () or b.strides == ():
        raise Unlisted(call.name, "an operand is sparse or nested")
    shape = (*a.sizes[:-1], b.sizes[-1])
    d = given["out"]
    if not d or d.sizes != shape:  # torch gives such an `out` its shape.
        d = TensorInfo(d.dtype if d else _type_name(given["type"]) or a.dtype, shape, None)
    if call.tf32 and dtype_named(a.dtype) == F32:
        a, b = a._replace(dtype="tf32"), b._replace(dtype="tf32")
    if call.f16_sums and dtype_named(a.dtype) == dtype_named(d.dtype) == F16:
        more = {**more, "accum": F16}
    # torch copies C to D, and adds to it there.
    return product({"A": a, "B": b, "D": d, **({"C": d} if "beta" in more else {})}, more, *remarks)


def _mm(call: TorchCall, result: str | None = None) -> Listed:
    call, dtype = _without_type(call, 2, 2)
    return _listed(call, {**_named(call, "a b"), "type": dtype or result}, {})


def _added(given: dict[str, Any], in_place: bool) -> Flags:
    """A C that is one row or one column, repeated, is a bias."""
    c, (alpha, beta) = given["c"], (1 if given[x] is None else given[x] for x in ("alpha", "beta"))
    flags: Flags = {} if alpha == 1 else {"alpha": float(alpha)}
    steps = zip(c.sizes, c.strides or c.sizes, strict=True)
    *batch, rows, columns = False, False, *(size > 1 and stride != 0 for size, stride in steps)
    if beta == 1 and not (in_place or any(batch) or (rows and columns)):
        return {**flags, "bias": "m" if rows else "n"}
    return {**flags, "beta": float(beta)} if beta else flags


def _addmm(call: TorchCall) -> Listed:
    call, dtype = _without_type(call, 3, 5)
    given, in_place = _named(call, "c a b beta alpha"), call.name.endswith("_")
    result = {"type": dtype, "out": given["c"] if in_place else given["out"]}
    return _listed(call, given | result, _added(given, in_place))


def _addmm_activation(call: TorchCall) -> Listed:
    given = _named(call, "c a b beta alpha gelu")
    activation = {"d_transform": "gelu_tanh" if given["gelu"] else "relu"}
    return _listed(call, {**given, "type": None}, _added(given, False) | activation)


def _with_vectors(read: Callable[[TorchCall], Listed], call: TorchCall) -> Listed:
    """Each vector is a column."""

    def matrix(x: Any) -> Any:
        is_vector = isinstance(x, TensorInfo) and len(x.sizes) == 1
        return TensorInfo(x.dtype, (*x.sizes, 1), x.strides and (*x.strides, 1)) if is_vector else x

    return read(call._replace(arguments=tuple(map(matrix, call.arguments))))


def _scales(given: dict[str, Any]) -> str | None:
    """The first form of the scaled ops tells the kind of scales by their shapes alone."""
    (m, k), n = given["a"].sizes[-2:], given["b"].sizes[-1]
    of_a, of_b = given["scale_a"], given["scale_b"]
    if dtype_named(of_a.dtype) != F32:
        return None
    if {*of_a.sizes, *of_b.sizes} <= {1}:
        return "tensor"
    if (of_a.sizes, of_b.sizes) == ((m, 1), (1, n)) or "offsets" in given:
        return "row"
    blocks = ((m, ceil_div(k, SCALE_BLOCK)), (ceil_div(n, SCALE_BLOCK),))
    return "block" if (of_a.sizes, of_b.sizes[1:]) == blocks else None


def _scaling(given: dict[str, Any]) -> Flags:
    has_recipes = "recipe_a" in given
    scales = RECIPES.get((given["recipe_a"], given["recipe_b"])) if has_recipes else _scales(given)
    if not scales:
        reason = "its scales are not f32 for a tensor, for a row, or for 1x128 and 128x128 blocks"
        raise Unlisted(size_words(given["a"], given["b"]), reason)
    return {"scales": scales, **({"fast_accum": True} if given["fast"] else {})}


def _fused(names: str, call: TorchCall) -> Listed:
    """Read a scaled or a grouped product, whose arguments have these names."""
    given = _named(call, names)
    a, b = given["a"], given["b"]
    more = (_scaling(given) if "scale_a" in given else {}) | (
        {"bias": "n"} if given["bias"] else {}
    )
    if not given.get("offsets"):
        return _listed(call, given, more)
    if len(b.sizes) == 3:
        return _listed(call, given, {**more, "num_groups": b.sizes[0]}, _ROUTED)
    if len(a.sizes) == 3:
        raise Unlisted(size_words(a, b), "its groups cut n, and tileprof's cut m or k")
    if not a.strides:  # These are the layouts of a weight's gradient.
        given |= {
            "a": a._replace(strides=(1, a.sizes[0])),
            "b": b._replace(strides=(b.sizes[1], 1)),
        }
    more |= {"num_groups": given["offsets"].sizes[0], "group_dim": "k"}
    return _listed(call, given, more, _ROUTED)


def _narrow(x: TensorInfo, n: int, flags: Flags, *remarks: str) -> Listed:
    """The weights are packed, so their own strides say nothing. `flags` give their format."""
    *leading, k = x.sizes
    a = x if len(leading) == 1 else TensorInfo(x.dtype, (math.prod(leading), k), (k, 1))
    matrices = {
        "B": TensorInfo(x.dtype, (k, n), None),
        "D": TensorInfo(x.dtype, (a.sizes[0], n), None),
    }
    listed = product({"A": a, **matrices}, {}, *remarks)
    more = {name: text(value) for name, value in flags.items()}
    return listed._replace(flags=listed.flags and {**listed.flags, **more})


def _int4(call: TorchCall) -> Listed:
    """The scales and zero points are (groups, n, 2)."""
    given = _named(call, "a b size scales")
    groups, n, _ = given["scales"].sizes
    size = given["size"] or given["a"].sizes[-1] // groups
    flags = {"B": "u4:column", "scales": GROUP, "scale_vec_size_k": size, "zero_points": True}
    return _narrow(given["a"], n, flags, _ADDED)


def _int8(call: TorchCall) -> Listed:
    given = _named(call, "a b scales")
    return _narrow(given["a"], given["b"].sizes[0], {"B": "s8:column", "scales": "row"})


def _mixed(call: TorchCall) -> Listed:
    """4-bit weights have half as many bytes as there are scales."""
    given = _named(call, "a b scales bias activation")
    (n,), activation = given["scales"].sizes, given["activation"]
    flags: Flags = {"B": f"s{8 * given['b'].sizes[1] // n}:column", "scales": "row"}
    return _narrow(given["a"], n, flags | _finishing(given["bias"], activation))


def _finishing(bias: object, activation: object) -> Flags:
    return {
        **({"bias": "n"} if bias else {}),
        **({"d_transform": activation} if activation else {}),
    }


def _own_linear(call: TorchCall) -> Listed:
    """A packed weight has no layer of torch's that could be recorded in its place."""
    given = _named(call, "a b bias activation key packing")
    if not given["packing"]:
        raise Unlisted(call.name, _OURS)
    texts = packed_texts(given["packing"])
    flags: Flags = {name: x for name, x in texts.items() if name not in ("A", "n", "k")}
    return _narrow(
        given["a"], int(texts["n"]), flags | _finishing(given["bias"], given["activation"])
    )


def _refused(reason: str, call: TorchCall) -> Listed:
    raise Unlisted(call.name, reason)


_V2 = "a b scale_a recipe_a swizzle_a scale_b recipe_b swizzle_b"
_FUSED = {
    "_scaled_mm": "a b scale_a scale_b bias scale_d type fast",
    "_scaled_mm_v2": f"{_V2} bias type contraction fast",
    "_grouped_mm": "a b offsets bias type",
    "_scaled_grouped_mm": "a b scale_a scale_b offsets bias scale_d type fast",
    "_scaled_grouped_mm_v2": f"{_V2} offsets bias type contraction fast",
}
_ATEN: dict[str, Callable[[TorchCall], Listed]] = {
    **dict.fromkeys(("mm", "bmm"), _mm),
    **dict.fromkeys(("addmm", "addmm_", "baddbmm", "baddbmm_"), _addmm),
    **dict.fromkeys(("addmv", "addmv_"), partial(_with_vectors, _addmm)),
    "mv": partial(_with_vectors, _mm),
    "_int_mm": partial(_mm, result="s32"),
    "_addmm_activation": _addmm_activation,
    **{name: partial(_fused, names) for name, names in _FUSED.items()},
    **dict.fromkeys(("_weight_int4pack_mm", "_weight_int4pack_mm_for_cpu"), _int4),
    "_weight_int8pack_mm": _int8,
    "_mixed_dtypes_linear": _mixed,
    **dict.fromkeys(
        ("_cslt_sparse_mm", "_sparse_semi_structured_mm", "_sparse_semi_structured_addmm"),
        partial(_refused, "an operand is sparse"),
    ),
}
TORCH_OPS: dict[str, Callable[[TorchCall], Listed]] = {
    **{f"aten::{name}": read for name, read in _ATEN.items()},
    **dict.fromkeys(
        (f"tileprof::{name}{form}" for name in ("gemm", "linear") for form in ("", "_out")),
        partial(_refused, _OURS),
    ),
    "tileprof::linear": _own_linear,
    "tileprof::product": partial(_refused, _OURS),
}
