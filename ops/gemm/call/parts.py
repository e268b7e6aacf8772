"""Weights that are two or three tensors, such as those of q, k and v, in one launch."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from ...binding import Binding, Gpu, Tensors
from ...errors import Refusal
from ...scalars import MAX_EXTENT
from ..arguments import PART_STEP, WeightParts
from ..operands import TMA_ALIGN

FURTHER = ("b2", "b3")  # The names of the parts that follow b.
_REACH = PART_STEP * MAX_EXTENT // 2  # From the first part, either way.


def parts_of(tensors: Tensors) -> list[Tensor]:
    return [tensors[name] for name in ("b", *FURTHER) if name in tensors]


def are_within_reach(parts: Sequence[Tensor]) -> bool:
    """Return whether one descriptor reaches them all. It does for torch's own allocations."""
    first = parts[0].data_ptr()
    for x in parts[1:]:
        if (apart := x.data_ptr() - first) % PART_STEP or abs(apart) > _REACH:
            return False
    return first % TMA_ALIGN == 0


def as_one(tensors: Tensors, is_gate: bool) -> dict[str, Tensor]:
    """Return the tensors, with a stand-in for b that has the shape and strides of all its parts."""
    first, *others = parts = parts_of(tensors)
    found = {name: x for name, x in tensors.items() if name not in FURTHER}
    if not others:
        return found
    if any(x.dim() != 2 or _line(x) != _line(first) for x in parts):
        raise Refusal("the parts of a weight must be matrices of one type, k and pitch")
    if first.stride(1) != 1 or first.stride(0) * first.itemsize % TMA_ALIGN:
        raise Refusal("the rows of a weight's parts must be contiguous and aligned")
    if is_gate and [x.shape for x in others] != [first.shape]:
        raise Refusal("a gate has two parts of one shape")
    shape = (sum(x.shape[0] for x in parts), first.shape[1])
    whole = torch.empty_strided(shape, first.stride(), dtype=first.dtype, device="meta")
    return {**found, "b": whole}


def _line(x: Tensor) -> tuple[object, ...]:
    return x.dtype, x.shape[-1], x.stride()


def for_parts(gpu: Gpu, parts: Sequence[Tensor]) -> Gpu:
    """Return the GPU as one that runs only the kernels that suit these parts."""

    def can_run(kernel: Any) -> bool:
        side = kernel.tile[kernel.weights_side]
        fits = kernel.is_gated or not any(x.shape[0] % side for x in parts)
        return kernel.takes_parts and fits and gpu.can_run(kernel)

    return gpu._replace(can_run=can_run)


def in_parts(binding: Binding, gpu: Gpu, parts: Sequence[Tensor]) -> Binding:
    """Return the binding of the stand-in as one of its parts."""
    if not (binding.case and gpu.can_run(binding.case.kernel)):
        raise Refusal("no kernel reads these parts of a weight")
    ends, names = [*accumulate(x.shape[0] for x in parts), 0][:3], FURTHER[: len(parts) - 1]

    def arguments(at: Mapping[str, int], resident: int) -> Any:
        second, third = [*(at[name] for name in names), 0][:2]
        whole: Any = binding.arguments(at, resident)
        return whole._replace(parts=WeightParts(second, third, tuple(ends)))

    return binding._replace(arguments=arguments)
