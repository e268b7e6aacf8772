"""`torch.nn.functional.linear`'s form of a GEMM. It needs no rows, and takes any strides."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ...binding import BestRow, Binding, Computation, FindGpu, Route, Tensors, copies
from ...dtypes import BF16, F16, F32, F64, DType
from ...errors import Refusal
from ...hardware.targets import Card
from ..case import GemmCase
from ..choose import any_m
from ..epilogue import NONE, activation_name
from ..operands import TMA_ALIGN, MatrixFlag
from ..packing.described import gate_words, packed_problem
from ..problem import GemmProblem, flags_of, make_problem
from .computation import GemmComputation
from .route import Flags, GemmCall, RouteOptions, cases_for
from .select_rows import CallSizes, require_input_type

_TYPES: Mapping[torch.dtype, DType] = {
    torch.float16: F16,
    torch.bfloat16: BF16,
    torch.float32: F32,
    torch.float64: F64,
}
_SHOWN = {"a": "x", "b": "weight"}


def _kind(weight: Tensor, has_bias: bool, activation: object) -> Flags:
    """Return the flags of a layer's problem, but for m."""
    if weight.dim() != 2 or 0 in weight.shape:
        raise Refusal(f"weight has shape {tuple(weight.shape)}; give (n, k), with both above 0")
    if weight.dtype not in _TYPES:
        raise Refusal(f"weight has type {weight.dtype}; give {', '.join(map(str, _TYPES))}")
    return {"A": MatrixFlag(_TYPES[weight.dtype]), **_epilogue(has_bias, activation)}


def _epilogue(has_bias: bool, activation: object) -> Flags:
    return {"bias": "n" if has_bias else NONE, "d_transform": activation_name(activation)}


def _packed_kind(tensors: Tensors, activation: object, packed: GemmProblem) -> Flags:
    if tensors["b"].dim() != 1:
        raise Refusal("weight is a stack of experts; give it to a grouped GEMM from tileprof.load")
    for name in sorted(tensors.keys() - {"b"}):
        require_input_type(_SHOWN.get(name, name), tensors[name], packed)
    kind = {**flags_of(packed), **_epilogue("bias" in tensors, activation)}
    if gate_words(make_problem({"d_transform": kind["d_transform"]})) != gate_words(packed):
        raise Refusal(
            f"activation is {activation!r}, and the weight is packed for {gate_words(packed)}; "
            "give tileprof.pack the same activation"
        )
    return kind


def _rows_are_aligned(x: Tensor) -> bool:
    return x.is_contiguous() or (x.stride(-1) == 1 and x.stride(0) * x.itemsize % TMA_ALIGN == 0)


class _LinearComputation(GemmComputation):
    """Its b is the weight, as (n, k)."""

    def in_torch(self, inputs: Tensors) -> list[Tensor]:
        with torch._C._DisableAutocast():
            sums = torch.nn.functional.linear(inputs["a"], inputs["b"], inputs.get("bias"))
            return [self.finished(sums, {})]

    def gradients(
        self, saved: Tensors, grads: Sequence[Tensor], needed: Collection[str]
    ) -> Tensors:
        return _with_b_turned(super().gradients(_with_b_turned(saved), grads, needed))


def _with_b_turned(tensors: Tensors) -> Tensors:
    return {name: x.mT if name == "b" else x for name, x in tensors.items()}


@dataclass(frozen=True)
class LinearRoute(Route):
    """Its b is the weight, as (n, k) or packed."""

    rows: Sequence[BestRow] = ()
    options: RouteOptions = RouteOptions()  # noqa: RUF009
    yields: bool = False  # It leaves a call to torch, if that is faster or no kernel fits.

    inputs = ("a", "b", "bias")
    required = ("a", "b")
    scalars = ("activation", "packing")

    @property
    def fallback(self) -> Callable[..., Tensor] | None:
        return torch.nn.functional.linear if self.yields else None

    def realigns(self, name: str) -> bool:
        return not (name == "b" and self.options.constant_b)

    def rows_for(self, p: GemmProblem) -> list[BestRow]:
        """Return the rows of a layer. One with another bias or activation still suggests a tile."""
        alike = [row for row in self.rows if _layer(row.problem) == _layer(p)]
        same = [row for row in alike if row.problem.epilogue == p.epilogue]
        return same or [row._replace(speedup=None) for row in alike]

    def options_for(self, p: GemmProblem) -> RouteOptions:
        """A row that only suggests a tile does not fix the layer's kernel."""
        is_own = any(row.problem.epilogue == p.epilogue for row in self.rows_for(p))
        return self.options._replace(one_kernel=self.options.one_kernel and is_own)

    def problem_of(self, weight: Tensor, has_bias: bool) -> GemmProblem:
        kind = _kind(weight, has_bias, None)
        return make_problem({**kind, "n": weight.shape[0], "k": weight.shape[1]})

    def cases_for(
        self, problems: Iterable[GemmProblem], ms: Sequence[int], card: Card
    ) -> list[GemmCase]:
        """Return a case for each kernel that calls of those layers may need at those m."""
        cases = []
        for p in problems:
            rows = [row._replace(flags={**row.flags, **flags_of(p)}) for row in self.rows_for(p)]
            cases += [
                *cases_for(rows, self.options_for(p), card, ms),
                *any_m.cases_for(p, card, ms),
            ]
        return cases

    def _call(self, tensors: Tensors, activation: object, packing: str | None) -> GemmCall:
        x, weight = tensors["a"], tensors["b"]
        if packed := packed_problem(packing) if packing else None:
            kind, n, k = _packed_kind(tensors, activation, packed), packed.n, packed.k
        else:
            kind, (n, k) = _kind(weight, "bias" in tensors, activation), weight.shape
        if x.dim() == 0 or x.shape[-1] != k:
            raise Refusal(f"x has shape {tuple(x.shape)}, and must end in the weight's {k}")
        if "bias" in tensors and tensors["bias"].shape != (n,):
            raise Refusal(f"bias has shape {tuple(tensors['bias'].shape)}, and must have ({n},)")
        if packed:
            return GemmCall(CallSizes.of(tensors, packed), tensors, kind, [], packing)
        for name, tensor in tensors.items():
            if tensor.dtype != weight.dtype:
                shown = _SHOWN.get(name, name)
                raise Refusal(f"{shown} has type {tensor.dtype}, and weight has {weight.dtype}")
        operands = {**tensors, "b": weight.mT}
        return GemmCall(CallSizes.of(operands), operands, kind, [])

    def computation(self, tensors: Mapping[str, Tensor], *scalars: Any) -> Computation:
        found = self._call(tensors, *scalars).computation()
        return found if found.packing else _LinearComputation(**vars(found))

    def bind(self, find_gpu: FindGpu, tensors: Mapping[str, Tensor], *scalars: Any) -> Binding:
        call, computation = self._call(tensors, *scalars), self.computation(tensors, *scalars)
        gpu = find_gpu()
        if 0 in call.sizes.leading:
            return Binding(computation)
        flat = call.sizes.flattened(tensors)
        flat = {name: x if _rows_are_aligned(x) else x.contiguous() for name, x in flat.items()}
        problem = make_problem(call.flags)
        turned = flat if call.packing else _with_b_turned(flat)
        call = call._replace(tensors=turned, rows=self.rows_for(problem))
        if self.yields and call.rows and is_lost(call.nearest_rows()[0]):
            raise Refusal("the nearest row shows torch to be faster")
        copied = copies(tensors, flat)
        is_constant = self.options.constant_b and "b" not in copied
        options = self.options_for(problem)._replace(constant_b=is_constant)
        return call.bind(options, gpu)._replace(computation=computation, copied=copied)


def is_lost(row: BestRow) -> bool:
    """Return whether the row shows torch to be faster."""
    return row.speedup is not None and row.speedup < 1


def _layer(p: GemmProblem) -> tuple[object, ...]:
    """Return all that two problems share, if their kernels have the same loads and sums."""
    is_plain = not (p.groups or p.reads_c or p.transforms_inputs) and p.epilogue.scales == NONE
    return p.n, p.k, p.batch, p.a, p.b, p.d, p.accum, is_plain
