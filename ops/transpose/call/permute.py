"""Fits a kernel to the copy that makes a user's tensor contiguous."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ...binding import (
    OUTPUT,
    BestRow,
    Binding,
    Computation,
    FindGpu,
    ResultSpec,
    Route,
    Tensors,
    packed_strides,
)
from ...dtypes import DTYPES
from ...errors import Refusal
from ...scalars import MAX_EXTENT
from ..axes import MAX_RANK, Permutation
from ..case import CopyCase
from ..kernel import VECTOR_BYTES
from ..problem import ViewProblem
from ..request import TransposeRequest

_WIDEST_ELEMENT = 8  # bytes


@dataclass(frozen=True)
class _Packing(Computation):
    results: Sequence[ResultSpec]
    flops: int = 0

    def in_torch(self, inputs: Tensors) -> list[Tensor]:
        return [_packed(inputs["x"])]

    def gradients(
        self, saved: Tensors, grads: Sequence[Tensor], needed: Collection[str]
    ) -> Tensors:
        return {"x": grads[0]}


def _packed(x: Tensor) -> Tensor:
    return x.clone(memory_format=torch.contiguous_format)


def view_problem(x: Tensor) -> ViewProblem:
    """Describe the copy of x into a packed tensor. An element that is too wide counts as two."""
    size = min(x.element_size(), _WIDEST_ELEMENT)
    parts = x.element_size() // size
    alignment = math.gcd(VECTOR_BYTES, x.data_ptr())
    shape, strides = (*x.shape, parts), (*(parts * step for step in x.stride()), 1)
    view = Permutation.of_view(shape, strides, size, alignment)
    if len(view.axes) > MAX_RANK or max(axis.extent for axis in view.axes) > MAX_EXTENT:
        raise Refusal(f"x has over {MAX_RANK} dimensions at its simplest, or one that is too long")
    return ViewProblem(dtype=DTYPES[f"u{8 * size}"], view=view)


def copy_binding(computation: Computation, case: CopyCase) -> Binding:
    aligns = dict(zip(("x", OUTPUT), case.alignments, strict=True))
    return Binding(computation, case, lambda at, _: case.arguments(at["x"], at[OUTPUT]), aligns)


@dataclass(frozen=True)
class PermuteRoute(Route):
    """x is the permuted view. What no kernel of ours can copy, torch does."""

    rows: Sequence[BestRow] = ()

    inputs = required = ("x",)
    follows_addresses = True

    @property
    def fallback(self) -> Any:
        return _packed

    def computation(self, tensors: Tensors, *scalars: Any) -> Computation:
        x = tensors["x"]
        return _Packing([ResultSpec(tuple(x.shape), packed_strides(x.shape), x.dtype)])

    def bind(self, find_gpu: FindGpu, tensors: Tensors, *scalars: Any) -> Binding:
        x, computation, gpu = tensors["x"], self.computation(tensors), find_gpu()
        if not x.numel():
            return Binding(computation)
        problem = view_problem(x)
        same = (row.flags for row in self.rows if row.problem.permutation == problem.view)
        cases = [*TransposeRequest.of(problem, next(same, {})).ranked(gpu.card)]
        return copy_binding(
            computation, next((x for x in cases if gpu.can_run(x.kernel)), cases[0])
        )
