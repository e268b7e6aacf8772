"""Chooses the kernel for a call, helped by the rows, and fits it to the call's tensors."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from numbers import Real
from typing import Any, NamedTuple

from torch import Tensor

from ...binding import (
    OUTPUT,
    BestRow,
    Binding,
    Computation,
    FindGpu,
    Gpu,
    ResultSpec,
    Route,
    View,
    copies,
    distance,
    packed_strides,
    require_shape,
    view,
)
from ...errors import Refusal
from ...hardware.targets import Card
from ...verify.buffers import torch_type
from ..arguments import GemmArguments, TensorRef
from ..case import GemmCase
from ..choose import any_m
from ..choose.request import GemmRequest
from ..completion import make_problem
from ..config import GemmConfig
from ..families.block import BLOCK
from ..families.block_plan import is_packed
from ..families.multistage import MULTISTAGE
from ..groups import routing_at
from ..operands import TMA_ALIGN, MatrixFlag, Operand
from ..packing.described import packed_problem
from ..problem import GemmProblem, flags_of
from .computation import GemmComputation, Products
from .select_rows import CallSizes, fitting_rows, has_shape, stored

Flags = Mapping[str, Any]


class RouteOptions(NamedTuple):
    """How a callable chooses and launches its kernels."""

    use_pdl: bool | None = None  # None overlaps launches where that is expected to pay.
    constant_b: bool = False  # No launch that may still be running writes B.
    one_kernel: bool = False  # The one row's kernel runs at every size that it can.


class GemmCall(NamedTuple):
    """A call's tensors, and what is known of the problem that they make."""

    sizes: CallSizes
    tensors: Mapping[str, Tensor]  # Flattened.
    kind: Flags  # The problem's flags, whatever its sizes.
    rows: Sequence[BestRow]  # Those that may guide the choice of a kernel.
    packing: str | None = None  # The flags of b, if it is packed bytes.
    products: Products | None = None

    def computation(self) -> GemmComputation:
        p, sizes = make_problem(self.kind), self.sizes
        shape = (*sizes.leading, sizes.n // 2 if p.epilogue.activation.is_gate else sizes.n)
        strides = packed_strides(shape)
        if p.d.layout == "column":
            is_stack = sizes.batch is not None or sizes.cuts_k
            outer = (strides[0], 1) if is_stack else packed_strides(sizes.leading)
            strides = (*outer, sizes.m)
        result = ResultSpec(shape, strides, torch_type(p.d.dtype))
        flops = 2 * (sizes.batch or 1) * sizes.m * sizes.n * sizes.k
        return GemmComputation(
            [result], flops, p, sizes.batch is not None, self.packing, self.products
        )

    @property
    def flags(self) -> Flags:
        s = self.sizes
        routing = routing_at(self.kind.get("group_sizes"), s.k if s.cuts_k else s.m, s.groups)
        sizes = {"m": s.m, "n": s.n, "k": s.k, "batch_count": s.batch or 1}
        return {**self.kind, **sizes, "num_groups": s.groups, "group_sizes": routing}

    def nearest_rows(self) -> list[BestRow]:
        m, batches = self.sizes.m, self.sizes.groups or self.sizes.batch or 1
        return sorted(
            self.rows,
            key=lambda x: (
                distance(x.problem.m, m),
                distance(x.problem.groups or x.problem.batch, batches),
            ),
        )

    def bind(self, options: RouteOptions, gpu: Gpu) -> Binding:
        computation, flags = self.computation(), self.flags
        if 0 in self.sizes.leading:
            return Binding(computation)
        given = {name: x for name, x in self.tensors.items() if not (self.packing and name == "b")}
        tensors = _as_matrices(make_problem(flags), given, self.sizes.batch is not None)
        case = _choice(flags, self.nearest_rows(), options, gpu)
        if case.family is BLOCK and not _suits_block(case, tensors):
            case = _fitted(case.problem, {**flags, "schedule": MULTISTAGE.name}, gpu.card)
        return _binding(replace(case, constant_b=options.constant_b), tensors, computation)


@dataclass(frozen=True)
class GemmRoute(Route):
    rows: Sequence[BestRow]
    options: RouteOptions
    products: Products | None = None

    inputs = ("a", "b", "c", "bias", "scale_a", "scale_b", "offsets")
    required = ("a", "b")
    scalars = ("alpha", "beta", "packing")

    def _call(self, tensors: Mapping[str, Tensor], *scalars: Any) -> GemmCall:
        given = {name: x for name, x in zip(self.scalars, scalars, strict=True) if x is not None}
        packed = packed_problem(packing) if (packing := given.pop("packing", None)) else None
        if not all(isinstance(x, Real) and math.isfinite(x) for x in given.values()):
            raise Refusal("alpha and beta must be finite Python numbers")
        given = {name: float(x) for name, x in given.items()}
        sizes = CallSizes.of(tensors, packed)
        flat = sizes.flattened(tensors)
        rows = fitting_rows(self.rows, sizes, flat, given, packed)
        first = rows[0].problem
        kind = {**flags_of(first), **given}
        if "c" in tensors and first.c is None:
            kind["C"] = MatrixFlag(*first.d)
        if bool(kind.get("beta")) != ("c" in tensors):
            wrong = (
                "c would not be read, since beta is 0: give beta" if "c" in tensors else "give c"
            )
            raise Refusal(f"{wrong}; the row is {first.kind_label}")
        is_tuned = self.options.one_kernel or (first.n, first.k) == (sizes.n, sizes.k)
        return GemmCall(sizes, flat, kind, rows if is_tuned else [], packing, self.products)

    def computation(self, tensors: Mapping[str, Tensor], *scalars: Any) -> Computation:
        return self._call(tensors, *scalars).computation()

    def bind(self, find_gpu: FindGpu, tensors: Mapping[str, Tensor], *scalars: Any) -> Binding:
        call = self._call(tensors, *scalars)
        for name in ("c", OUTPUT):
            require_shape(name, tensors.get(name), call.computation().results[0].shape)
        copied = copies(tensors, call.tensors)
        return call.bind(self.options, find_gpu())._replace(copied=copied)


def cases_for(
    rows: Sequence[BestRow], options: RouteOptions, card: Card, ms: Iterable[int]
) -> list[GemmCase]:
    """Return a case for each kernel that calls at those m may need."""
    ms, cases = any_m.representatives(ms), []
    for row in rows:
        p = row.problem
        sizes = ({"m": m, "num_groups": p.groups, "group_sizes": p.with_m(m).routing} for m in ms)
        own = [_fitted(p, {**row.flags, **each}, card) for each in sizes]
        cases += [_with_overlap(case, options, card) for case in own]
        if not options.one_kernel:
            cases += [GemmCase(case.problem, case.config) for case in own]
            cases += any_m.cases_for(p, card, ms)
    return list({case.kernel: case for case in cases}.values())


def _choice(flags: Flags, rows: Sequence[BestRow], options: RouteOptions, gpu: Gpu) -> GemmCase:
    """Return the nearest row's kernel at that row's size, and elsewhere the best for this size."""
    problem, card = make_problem(flags), gpu.card

    def preferred() -> Iterator[GemmCase]:
        own = []
        for row in rows[:1]:
            fitted = _fitted(row.problem, {**_kernel_flags(row.flags), **flags}, card)
            own = [_with_overlap(fitted, options, card)]
            if (
                options.one_kernel
                or fitted.family is BLOCK
                or _extents(row.problem) == _extents(problem)
            ):
                yield from own
            if options.one_kernel:
                return
        if rows or problem.batch == 1:  # A batch of small problems may suit the block schedule.
            measured = [_fitted(row.problem, row.flags, card) for row in rows]
            yield from any_m.ranked(problem, measured, card, options.use_pdl)
        yield from own
        # Else it comes to the model's whole list only without a compiler.
        others = GemmRequest(problem, ()).ranked(card)
        yield from (_with_overlap(case, options, card) for case in others)

    cases = preferred()
    first = next(cases)
    return next((case for case in chain([first], cases) if gpu.can_run(case.kernel)), first)


def _with_overlap(case: GemmCase, options: RouteOptions, card: Card) -> GemmCase:
    """Left open, overlap is added only where the same kernel serves with it and without."""
    wanted = True if options.use_pdl is None else options.use_pdl
    changed = replace(case, config=case.config._replace(use_pdl=wanted))
    if options.use_pdl is None:
        return (
            changed
            if not case.config.use_pdl
            and changed.kernel == case.kernel
            and any_m.overlap_pays(case, card)
            else case
        )
    if objection := case.family.objection(changed.config, case.problem.operands, card.target):
        raise Refusal(objection.reason)
    return changed


def _extents(p: GemmProblem) -> tuple[object, ...]:
    return p.m, p.n, p.k, p.batch, p.groups


def _kernel_flags(flags: Flags) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if name in GemmConfig._fields}


def _problem_flags(flags: Flags) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if name not in GemmConfig._fields}


def _as_matrices(
    p: GemmProblem, tensors: Mapping[str, Tensor], with_batch: bool
) -> dict[str, Tensor]:
    """Check the tensors' shapes, and give the vectors among them rows and columns."""
    matrices = {}
    for name, tensor in tensors.items():
        kept = stored(p, name)
        if not has_shape(p, name, tensor, with_batch):
            require_shape(name, tensor, p.call_shape(kept, with_batch))
        shape = p.shape(kept) if kept.batched and (with_batch or p.groups) else p.shape(kept)[1:]
        matrices[name] = tensor if tensor.shape == shape else tensor.view(shape)
    return matrices


def _fitted(measured: GemmProblem, flags: Flags, card: Card) -> GemmCase:
    """The row's config if it can run this size, else the model's choice."""
    try:
        case = next(GemmRequest.from_flags(flags).ranked(card))
    except Refusal:
        case = next(GemmRequest.from_flags(_problem_flags(flags)).ranked(card))
    then = measured.operands.named

    def weaker(name: str, now: Operand) -> Operand:
        """Where the size is better aligned than the row's, the row's kernel still serves."""
        return now._replace(align=min(now.align, then.get(name, now).align))

    return replace(case, operands=case.problem.operands.mapped(weaker))


def _views(case: GemmCase, tensors: Mapping[str, Tensor]) -> dict[str, tuple[Operand, View]]:
    """Return what the kernel assumes of each given tensor, and how that tensor really lies."""
    views, operands = {}, case.kernel.operands.named
    for name, tensor in tensors.items():
        operand = operands["d" if name == OUTPUT else case.kernel_name(name)]
        layout = stored(case.problem, name).layout
        views[name] = (operand, view(name, tensor, layout, operand.align, name == OUTPUT))
    return views


def _suits_block(case: GemmCase, tensors: Mapping[str, Tensor]) -> bool:
    views = _views(case, tensors).items()
    loose = [
        name
        for name, (operand, seen) in views
        if operand.is_matrix and is_packed(operand) and not seen.packed
    ]
    if loose and case.problem.transforms_inputs:
        raise Refusal(
            f"the rows of {loose[0]} are no multiples of 16 bytes, so it must be contiguous"
        )
    return not loose


def _binding(case: GemmCase, tensors: Mapping[str, Tensor], computation: Computation) -> Binding:
    p, views = case.problem, _views(case, tensors)

    def arguments(at: Mapping[str, int], resident: int) -> GemmArguments:
        refs = {
            name: TensorRef(at[name], x.pitch, x.stride if stored(p, name).batched else 0)
            for name, (_, x) in views.items()
        }
        refs["d"] = refs.get(OUTPUT) or case.packed("d", at[OUTPUT])
        refs["b"] = refs.get("b") or case.stored("b", at["b"])  # Packed bytes have no view.
        return case.arguments(refs, at["scratch"], resident, at["counters"])

    aligns = {"b": TMA_ALIGN, **{name: operand.align for name, (operand, _) in views.items()}}
    return Binding(computation, case, arguments, aligns, case.counter_bytes)
