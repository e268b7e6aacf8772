"""The problems of torch's copies. `contiguous`, `clone`, `reshape` and `to` all end in `copy_`."""

import re
from collections.abc import Sequence
from itertools import pairwise

from ..calls import CallReaders, Listed, TorchCall, Unlisted
from ..dtypes import dtype_named
from .shapes import Perm, Shape

_COMPILED_COPY = re.compile(r"triton_poi_fused\w*_(clone|permute|transpose)")
_WITH_GAPS = "a tensor is a slice of a larger one, and is listed as packed"


def _order(dims: Sequence[int], strides: Sequence[int]) -> list[int]:
    """Sort the dimensions from the outermost in memory."""
    return sorted(dims, key=lambda dim: -strides[dim])


def _copy(call: TorchCall) -> Listed:
    """A copy that keeps the order of its elements has no problem."""
    target, source = call.arguments[:2]
    if 0 in target.sizes or getattr(source, "sizes", None) != target.sizes:
        return Listed({})
    dims = [dim for dim, extent in enumerate(target.sizes) if extent > 1]
    if len(dims) < 2:
        return Listed({})
    if not (source.strides and target.strides):
        raise Unlisted(call.name, "its strides are not recorded")
    moving = [dim for dim in dims if source.strides[dim]]
    if _order(moving, source.strides) == _order(moving, target.strides):
        return Listed({})
    if moving != dims:
        raise Unlisted(call.name, "it repeats its input as it permutes it")
    if source.dtype != target.dtype:
        raise Unlisted(call.name, f"it casts {source.dtype} to {target.dtype} as it permutes")
    if not (dtype := dtype_named("u8" if "bool" in source.dtype else source.dtype)):
        raise Unlisted(call.name, f"tileprof has no type {source.dtype}")
    before, after = (_order(dims, tensor.strides) for tensor in (source, target))
    shape, perm = Shape(target.sizes[dim] for dim in before), Perm(map(before.index, after))
    is_packed = all(
        tensor.strides[outer] == tensor.strides[inner] * target.sizes[inner]
        and tensor.strides[order[-1]] == 1
        for tensor, order in ((source, before), (target, after))
        for outer, inner in pairwise(order)
    )
    flags = {"shape": str(shape), "perm": str(perm), "dtype": dtype.name}
    return Listed(flags, () if is_packed else (_WITH_GAPS,))


CALL_READERS = CallReaders(
    {"aten::copy_": _copy},
    lambda name: bool(_COMPILED_COPY.match(name)),
    None,
    noun="permuting copy",
    advice="To list a program's permutes, give a trace of torch's profiler",
)
