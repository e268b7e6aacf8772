"""Fits a cast-transpose to a user's tensor."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import torch
from torch import Tensor

from ...binding import (
    BestRow,
    Binding,
    Computation,
    FindGpu,
    ResultSpec,
    Route,
    Tensors,
    copies,
    distance,
    layouts,
    view,
)
from ...errors import Refusal
from ...scalars import MAX_EXTENT
from ...verify.buffers import torch_type
from ..cast.reference import cast_transpose, results
from ..kernel import VECTOR_BYTES
from ..problem import CAST_OUTPUTS
from ..request import TransposeRequest


@dataclass(frozen=True)
class _Cast(Computation):
    results: Sequence[ResultSpec]
    scales: str
    flops: int = 0

    def in_torch(self, inputs: Tensors) -> list[Tensor]:
        return cast_transpose(inputs["x"], self.results[0].dtype, self.scales, inputs.get("scale"))

    def gradients(
        self, saved: Tensors, grads: Sequence[Tensor], needed: Collection[str]
    ) -> Tensors:
        raise Refusal("a cast to fp8 has no gradient")


@dataclass(frozen=True)
class CastRoute(Route):
    """All rows have the same --out_dtype, and the --scales of the class."""

    rows: Sequence[BestRow]

    scales: ClassVar[str] = "none"
    inputs: ClassVar[tuple[str, ...]] = ("x",)
    required: ClassVar[tuple[str, ...]] = ("x",)
    outputs = CAST_OUTPUTS["none"]

    def realigns(self, name: str) -> bool:
        return name == "x"

    def _fitting(self, x: Tensor) -> list[BestRow]:
        return [row for row in self.rows if torch_type(row.problem.dtype) == x.dtype]

    def computation(self, tensors: Tensors, *scalars: Any) -> Computation:
        x = tensors["x"]
        if x.dim() < 2:
            raise Refusal(f"x has shape {tuple(x.shape)}; give a matrix, or a batch of them")
        if not self._fitting(x):
            known = ", ".join({str(torch_type(row.problem.dtype)): None for row in self.rows})
            raise Refusal(f"x has type {x.dtype}, and the rows have {known}")
        if self.scales == "tensor":
            if (scale := tensors["scale"]).dtype != torch.float32 or scale.numel() != 1:
                raise Refusal("scale must be a tensor of one torch.float32")
            if 0 in x.shape:
                raise Refusal(f"x has shape {tuple(x.shape)}, and so no largest magnitude")
        specs = results(x.shape, torch_type(self.rows[0].problem.out_dtype), self.scales)
        for name, spec in zip(self.outputs, specs, strict=True):
            if (out := tensors.get(name)) is not None and (
                out.shape,
                out.stride(),
                out.dtype,
            ) != spec:
                raise Refusal(f"{name} must have the shape, strides and type {tuple(spec)}")
        return _Cast(specs, self.scales)

    def bind(self, find_gpu: FindGpu, tensors: Tensors, *scalars: Any) -> Binding:
        computation, card = self.computation(tensors), find_gpu().card
        *leading, m, n = (x := tensors["x"]).shape
        if 0 in x.shape:
            return Binding(computation)
        if max(m, n, batch := math.prod(leading)) > MAX_EXTENT:
            raise Refusal(f"x has shape {tuple(x.shape)}; the limit of each size is {MAX_EXTENT:,}")
        stack = x.reshape(batch, m, n)
        if copies({"x": x}, {"x": stack}) or "row" not in layouts(stack):
            stack, copied = stack.new_empty(stack.shape, device="meta"), ["x"]
        else:
            copied = []
        nearest = min(
            self._fitting(x), key=lambda x: (distance(x.problem.n, n), distance(x.problem.m, m))
        )
        problem = replace(nearest.problem, m=m, n=n, batch=batch)
        try:
            case = next(TransposeRequest.of(problem, nearest.flags).ranked(card))
        except Refusal:  # the row's tile cannot run this size
            case = next(TransposeRequest(problem).ranked(card))
        case = replace(case, strides=view("x", stack, "row", 1, written=False)[:2])
        aligns = {"x": case.kernel.load_bytes, "out": VECTOR_BYTES, "out_t": VECTOR_BYTES}
        return Binding(
            computation, case, lambda at, _: case.arguments(at), aligns, case.scratch_bytes, copied
        )


class TensorCastRoute(CastRoute):
    scales = "tensor"
    inputs = required = ("x", "scale")
    outputs = CAST_OUTPUTS["tensor"]


class BlockCastRoute(CastRoute):
    scales = "block"
    outputs = CAST_OUTPUTS["block"]


CAST_ROUTES = {route.scales: route for route in (CastRoute, TensorCastRoute, BlockCastRoute)}
