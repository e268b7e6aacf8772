"""`torch.nn.functional.linear`'s form of a GEMM. It needs no rows, and takes any strides."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ...binding import (
    BestRow,
    Binding,
    Computation,
    FindGpu,
    Route,
    Tensors,
    copies,
    layouts,
    require_shape,
)
from ...errors import Refusal
from ...hardware.targets import Card
from ..case import GemmCase
from ..choose import any_m
from ..completion import make_problem
from ..epilogue import ACTIVATIONS, activation_name
from ..operands import OFFSETS
from ..packing.described import packed_problem
from ..problem import GemmProblem, flags_of
from ..scales import OPERANDS as SCALES
from . import layer_kind, parts
from .computation import GemmComputation, Products
from .layer_kind import has_aligned_rows, is_transposed
from .route import GemmCall, RouteOptions, cases_for
from .select_rows import CallSizes


class _LinearComputation(GemmComputation):
    """Its b is the weight, as (n, k)."""

    def in_torch(self, inputs: Tensors) -> list[Tensor]:
        if OFFSETS in inputs:
            return super().in_torch(_with_b_turned(inputs))
        with torch._C._DisableAutocast():
            sums = torch.nn.functional.linear(inputs["a"], inputs["b"], inputs.get("bias"))
            return [self.finished(sums, {})]

    def _in_steps(self, inputs: Tensors) -> Tensor:
        return super()._in_steps(_with_b_turned(inputs))

    def gradients(
        self, saved: Tensors, grads: Sequence[Tensor], needed: Collection[str]
    ) -> Tensors:
        return _with_b_turned(super().gradients(_with_b_turned(saved), grads, needed))


def _computation_of(call: GemmCall) -> GemmComputation:
    found = call.computation()
    return found if found.packing else _LinearComputation(**vars(found))


def _with_b_turned(tensors: Tensors) -> Tensors:
    return {name: x.mT if name == "b" else x for name, x in tensors.items()}


@dataclass(frozen=True)
class LinearRoute(Route):
    """Its b is the weight, as (n, k) or packed. With offsets it has one for each expert.

    If b is one matrix all the same, the offsets cut k.

    Only compiled graphs give the later inputs, and those calls have no gradient: a residual c, the
    scales of 8-bit inputs, and further parts of the weight.
    """

    rows: Sequence[BestRow] = ()
    options: RouteOptions = RouteOptions()  # noqa: RUF009
    yields: bool = False  # It leaves a call to torch, if that is faster or no kernel fits.
    products: Products | None = None

    inputs = ("a", "b", "bias", OFFSETS, "c", *SCALES, *parts.FURTHER)
    required = ("a", "b")
    scalars = ("activation", "packing", "result", "fast_accum")

    @property
    def fallback(self) -> Callable[..., Tensor] | None:
        return self._by_torch if self.yields else None

    def _by_torch(self, *arguments: Any) -> Tensor:
        inputs, scalars = arguments[: len(self.inputs)], arguments[len(self.inputs) :]
        if all(x is None for x in inputs[3:]) and not any(scalars):
            return torch.nn.functional.linear(*inputs[:3])
        given = {name: x for name, x in zip(self.inputs, inputs, strict=True) if x is not None}
        return self.computation(given, *scalars).in_torch(given)[0]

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

    def problem_of(self, tensors: Tensors, activation: object, packing: object) -> GemmProblem:
        return make_problem(self._call(tensors, activation, packing, None, False).flags)

    def cases_for(self, p: GemmProblem, ms: Sequence[int], card: Card) -> list[GemmCase]:
        """Return a case for each kernel that calls of a layer may need at those m."""
        rows = [row._replace(flags={**row.flags, **flags_of(p)}) for row in self.rows_for(p)]
        return [*cases_for(rows, self.options_for(p), card, ms), *any_m.cases_for(p, card, ms)]

    def _call(
        self, tensors: Tensors, activation: object, packing: Any, result: Any, is_fast: Any
    ) -> GemmCall:
        tensors = parts.as_one(tensors, ACTIVATIONS[activation_name(activation)].is_gate)
        if packed := packed_problem(packing) if packing else None:
            kind = layer_kind.packed_kind(tensors, activation, packed)
        elif tensors.keys() & SCALES:
            kind = layer_kind.scaled_kind(tensors, activation, result, bool(is_fast))
        else:
            kind = layer_kind.plain_kind(tensors, activation)
        x, stack = tensors["a"], tensors[OFFSETS if kind.get("group_dim") else "b"]
        experts = tuple(stack.shape[: int(OFFSETS in tensors)])
        n, k = (packed.n, packed.k) if packed else tensors["b"].shape[-2:]
        if x.dim() == 0 or x.shape[-1] != k:
            raise Refusal(f"x has shape {tuple(x.shape)}, and must end in the weight's {k}")
        for name, shape in (("bias", (*experts, n)), (OFFSETS, experts)):
            require_shape(name, tensors.get(name), shape)
        tensors = tensors if packed else dict(_with_b_turned(tensors))
        sizes = CallSizes.of(tensors, packed)
        kind = {**kind, "num_groups": sizes.groups}
        layer_kind.require_types(make_problem(kind), tensors)
        return GemmCall(sizes, tensors, kind, [], packing, self.products)

    def computation(self, tensors: Mapping[str, Tensor], *scalars: Any) -> Computation:
        return _computation_of(self._call(tensors, *scalars))

    def bind(self, find_gpu: FindGpu, tensors: Mapping[str, Tensor], *scalars: Any) -> Binding:
        call = self._call(tensors, *scalars)
        computation, gpu, pieces = _computation_of(call), find_gpu(), parts.parts_of(tensors)
        if 0 in call.sizes.leading:
            return Binding(computation)
        call, copied = as_read(call)
        problem = make_problem(call.flags)
        call = call._replace(rows=self.rows_for(problem))
        if self.yields and call.rows and is_lost(call.nearest_rows()[0]):
            raise Refusal("the nearest row shows torch to be faster")
        is_constant = self.options.constant_b and "b" not in copied
        options = self.options_for(problem)._replace(constant_b=is_constant)
        if len(pieces) > 1:
            gpu = parts.for_parts(gpu, pieces)
            binding = parts.in_parts(
                call.bind(options._replace(one_kernel=False), gpu), gpu, pieces
            )
        else:
            binding = call.bind(options, gpu)
        return binding._replace(computation=computation, copied=copied)


def as_read(call: GemmCall) -> tuple[GemmCall, list[str]]:
    """Return the call as its kernel reads it, and the tensors that are copied for that."""
    flat = call.sizes.flattened(call.tensors)
    flat = {name: _readable(name, x, call) for name, x in flat.items()}
    if is_transposed(flat["a"]):
        call = call._replace(kind={**call.kind, "A": call.kind["A"]._replace(layout="column")})
    return call._replace(tensors=flat), copies(call.tensors, flat)


def _readable(name: str, x: Tensor, call: GemmCall) -> Tensor:
    """Return one of the call's tensors, or the copy that its kernel needs."""
    if call.sizes.cuts_k and name in ("a", "b"):
        if "column" not in layouts(x if name == "a" else x.mT):
            raise Refusal(
                "where offsets cut k, x and weight must be transposes of matrices with contiguous "
                "rows, as in linear(dy.T, x.T, offsets=ends)"
            )
        return x
    if name == "b" and not call.packing:
        return x if has_aligned_rows(x.mT) or is_transposed(x.mT) else x.mT.contiguous().mT
    may_be_transposed = name == "a" and not (call.sizes.groups or call.packing)
    is_kept = name in SCALES or has_aligned_rows(x) or (may_be_transposed and is_transposed(x))
    return x if is_kept else x.contiguous()


def is_lost(row: BestRow) -> bool:
    """Return whether the row shows torch to be faster. torch would first decode narrow weights."""
    return row.speedup is not None and row.speedup < 1 and not row.problem.has_narrow_weights


def require_gain(p: GemmProblem, rows: Sequence[BestRow], card: Card) -> None:
    """Narrow weights have no other kernel."""
    if not (rows or p.has_narrow_weights or (card.target.has_wgmma and p.a.dtype.bits <= 16)):
        raise Refusal(
            "it has no rows, and only 16-bit and fp8 layers on Hopper gain without tuning"
        )


def _layer(p: GemmProblem) -> tuple[object, ...]:
    """Return all that two problems share, if their kernels have the same loads and sums."""
    arithmetic = (p.accum, p.fast_accum, p.epilogue.scales, p.operands.weights, p.transforms_inputs)
    k = any_m.octave(p.k) if any_m.has_any_k(p) else p.k
    return p.n, k, p.batch, p.groups, p.cuts_k, p.a, p.b, p.d, p.reads_c, arithmetic
