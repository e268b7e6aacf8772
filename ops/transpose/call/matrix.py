"""Picks the row for a user's matrices, and fits its kernel to it."""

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
    copies,
    distance,
    packed_strides,
    require_shape,
    view,
)
from ...errors import Refusal
from ...verify.buffers import torch_type
from ..case import MatrixCase
from ..kernel import VECTOR_BYTES
from ..request import TransposeRequest
from .permute import copy_binding, view_problem

_FIELDS = {"source": "x", "target": OUTPUT}


@dataclass(frozen=True)
class _Transposition(Computation):
    results: Sequence[ResultSpec]
    flops: int = 0

    def in_torch(self, inputs: Tensors) -> list[Tensor]:
        return [inputs["x"].mT.clone(memory_format=torch.contiguous_format)]

    def gradients(
        self, saved: Tensors, grads: Sequence[Tensor], needed: Collection[str]
    ) -> Tensors:
        return {"x": grads[0].mT}


@dataclass(frozen=True)
class TransposeRoute(Route):
    rows: Sequence[BestRow]

    inputs = required = ("x",)
    follows_addresses = True

    def _fitting(self, x: Tensor) -> list[BestRow]:
        return [row for row in self.rows if torch_type(row.problem.dtype) == x.dtype]

    def computation(self, tensors: Tensors, *scalars: Any) -> Computation:
        x = tensors["x"]
        if x.dim() < 2:
            raise Refusal(f"x has shape {tuple(x.shape)}; give a matrix, or a batch of them")
        shape, fitting = (*x.shape[:-2], x.shape[-1], x.shape[-2]), self._fitting(x)
        require_shape(OUTPUT, tensors.get(OUTPUT), shape)
        for name, tensor in tensors.items():
            if not fitting or tensor.dtype != x.dtype:
                types = (str(torch_type(row.problem.dtype)) for row in fitting or self.rows)
                known = ", ".join(dict.fromkeys(types))
                raise Refusal(f"{name} has type {tensor.dtype}, and the rows have {known}")
        return _Transposition([ResultSpec(shape, packed_strides(shape), x.dtype)])

    def bind(self, find_gpu: FindGpu, tensors: Tensors, *scalars: Any) -> Binding:
        computation, (*leading, m, n) = self.computation(tensors), tensors["x"].shape
        if 0 in tensors["x"].shape:
            find_gpu()
            return Binding(computation)
        batch = math.prod(leading)
        stacks = {
            name: x.reshape(batch, *x.shape[-2:]) if leading[1:] else x
            for name, x in tensors.items()
        }
        for name, stack in stacks.items():
            view(name, stack, "row", 1, name == OUTPUT)
        rows = self._fitting(tensors["x"])
        nearest = min(
            rows, key=lambda row: (distance(row.problem.n, n), distance(row.problem.m, m))
        )
        problem = {"m": m, "n": n, "batch_count": batch, "dtype": nearest.problem.dtype}
        card = find_gpu().card
        try:
            case = next(TransposeRequest.from_flags({**nearest.flags, **problem}).ranked(card))
        except Refusal:  # the row's variant cannot run this size
            case = next(TransposeRequest.from_flags(problem).ranked(card))
        copied = copies(tensors, stacks)
        if not isinstance(case, MatrixCase):
            if OUTPUT not in tensors or _is_plain_output(tensors[OUTPUT]):
                request = TransposeRequest.of(view_problem(stacks["x"].mT), case.config._asdict())
                return copy_binding(computation, next(request.ranked(card)))._replace(copied=copied)
            case = next(TransposeRequest.from_flags({**problem, "variant": "padded"}).ranked(card))
        align = case.kernel.alignment
        steps: dict[str, int] = {}
        for field, name in _FIELDS.items():
            if name in stacks:
                seen = view(name, stacks[name], "row", align, name == OUTPUT)
                steps |= {f"{field}_pitch": seen.pitch, f"{field}_stride": seen.stride}
        return Binding(
            computation,
            case,
            lambda at, resident: case.arguments(at["x"], at[OUTPUT])._replace(**steps),
            dict.fromkeys(tensors, align),
            copied=copied,
        )


def _is_plain_output(out: Tensor) -> bool:
    """The general variants write only such tensors."""
    return out.is_contiguous() and out.data_ptr() % VECTOR_BYTES == 0
