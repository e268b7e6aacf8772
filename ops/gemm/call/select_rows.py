"""The sizes of a call's tensors, and the rows that compute what the call asks for.

All of it also works on the fake tensors of `torch.compile`, whose m is a symbol.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

from torch import Tensor

from ...binding import OUTPUT, BestRow, layouts
from ...errors import Refusal
from ...flags import problem_fields
from ...flags.problem_fields import Role
from ...verify.buffers import torch_type
from ..arguments import OPTIONAL
from ..groups import MAX_GROUPS
from ..operands import OFFSETS, OperandRole, Storage
from ..packing.described import format_words, gate_words, require_bytes
from ..problem import GemmProblem
from ..scales import OPERANDS as SCALE_OPERANDS
from ..weights.layout import WeightFormat

_VECTORS = OPTIONAL[1:]  # All but C.


class CallSizes(NamedTuple):
    leading: tuple[int, ...]  # The dimensions of a before k, and of the result before n.
    m: int
    n: int
    k: int
    batch: int | None  # None where a and b have no such dimension.
    groups: int | None
    cuts_k: bool = False  # The result then has the groups as its first dimension.

    @classmethod
    def of(cls, tensors: Mapping[str, Tensor], packed: GemmProblem | None = None) -> "CallSizes":
        """`packed` is what b was packed for, if it was."""
        a, b = tensors["a"], tuple(tensors["b"].shape)
        if packed:
            require_bytes(packed, tensors["b"])
            b = (*b[:-1], packed.k, packed.n)
        if a.dim() == 0 or len(b) not in (2, 3) or 0 in b[-2:]:
            name = "b" if a.dim() else "a"
            raise Refusal(
                f"{name} has shape {tuple(tensors[name].shape)}; give a as (..., k), and b as "
                "(k, n) or a batch of such matrices, with n and k above 0"
            )
        (*leading, k), n = a.shape, b[-1]
        m, batch, groups = math.prod(leading), None, None
        if cuts_k := OFFSETS in tensors and len(b) == 2 and not packed:
            groups = _groups_along_k(a, tensors[OFFSETS])
            leading = [groups, m]
        elif OFFSETS in tensors:
            if len(b) != 3 or not 0 < (groups := b[0]) <= MAX_GROUPS:
                raise Refusal(
                    f"b has shape {b}; with offsets it is (groups, k, n), "
                    f"of 1 to {MAX_GROUPS:,} groups"
                )
        elif len(b) == a.dim() == 3:
            batch, m = leading
        stack = () if cuts_k else (x for x in (batch, groups) if x is not None)
        if b != (wanted := (*stack, k, n)):
            raise Refusal(f"b has shape {b}, and must have {wanted}")
        return cls(tuple(leading), m, n, k, batch, groups, cuts_k)

    def flattened(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return the tensors, with m in place of any leading dimensions."""
        found = dict(tensors)
        if self.batch is None and len(self.leading) != 1 and not self.cuts_k:
            for name in found.keys() & {"a", "c", OUTPUT, "scale_a"}:
                if (x := found[name]).dim() and x.shape[:-1] == self.leading:
                    found[name] = x.reshape(self.m, x.shape[-1])
        return found

    def given_to(self, p: GemmProblem) -> GemmProblem:
        """Return a row's problem at these sizes, for the shapes of its tensors."""
        batch = 1 if self.batch is None else self.batch
        return replace(p, m=self.m, n=self.n, k=self.k, batch=batch, groups=self.groups)


def _groups_along_k(a: Tensor, offsets: Tensor) -> int:
    if a.dim() != 2 or offsets.dim() != 1 or not 0 < offsets.shape[0] <= MAX_GROUPS:
        raise Refusal(
            f"offsets cut k where the second factor is one matrix; the first must then be one too, "
            f"with 1 to {MAX_GROUPS:,} offsets, and they have shapes {tuple(a.shape)} and "
            f"{tuple(offsets.shape)}"
        )
    return offsets.shape[0]


def stored(p: GemmProblem, name: str) -> Storage:
    """Return how a row stores one of a call's tensors, even a C that the row does not read."""
    matrix = p.c if name == "c" and p.c else p.d
    return p.storage.get("d" if name == OUTPUT else name) or p.storage["d"]._replace(
        **matrix._asdict()
    )


def has_shape(p: GemmProblem, name: str, tensor: Tensor, with_batch: bool) -> bool:
    """A vector may keep its sides of 1, and a scale for a whole tensor may have any such shape."""
    kept = stored(p, name)
    shape, whole = p.call_shape(kept, with_batch), p.shape(kept)
    allowed = (shape, whole if kept.batched else whole[1:]) if p.groups else (shape,)
    return tuple(tensor.shape) in allowed or (not shape and tensor.numel() == 1)


def fitting_rows(
    rows: Sequence[BestRow],
    sizes: CallSizes,
    tensors: Mapping[str, Tensor],
    scalars: Mapping[str, float],
    packed: GemmProblem | None,
) -> list[BestRow]:
    """Return the rows for the flattened tensors. Rows of their own n and k exclude all others."""
    left = _with_weights(rows, tensors, packed)
    tensors = {name: x for name, x in tensors.items() if not (packed and name == "b")}
    for name in _VECTORS:
        with_it, without = name if name == OFFSETS else f"a {name}", f"no {name}"
        has = [with_it if _is_given(row.problem, name) else without for row in left]
        given = with_it if name in tensors else without
        left = _matching(left, has, [given], f"the call has {given}")
    cuts = [f"groups along {row.problem.group_dim or 'm'}" for row in left]
    given = f"groups along {'k' if sizes.cuts_k else 'm'}"
    left = _matching(
        left,
        cuts,
        [given],
        f"b has {'two' if sizes.cuts_k else 'three'} dimensions, which means {given}",
    )
    for name, x in tensors.items():
        types = [torch_type(stored(row.problem, name).dtype) for row in left]
        left = _matching(left, types, [x.dtype], f"{name} has type {x.dtype}")
    left = [row for row in left if (row.problem.n, row.problem.k) == (sizes.n, sizes.k)] or left
    for name in tensors.keys() & _VECTORS:  # Their shapes tell their kinds apart.
        sized = (sizes.given_to(row.problem) for row in left)
        fits = [has_shape(p, name, tensors[name], sizes.batch is not None) for p in sized]
        left = list(compress(left, fits)) or left
    for name, x in tensors.items():
        if name not in _VECTORS and x.dim() > 1:
            orders = [f"a {stored(row.problem, name).layout}-major layout" for row in left]
            own = [f"a {layout}-major layout" for layout in layouts(x)]
            left = _matching(left, orders, own, f"{name} has strides {x.stride()}")
    left = [x for x in left if x.problem.reads_c == ("c" in tensors)] or left
    _require_one_meaning(left, scalars)
    return left


def _is_given(p: GemmProblem, name: str) -> bool:
    return name in p.storage and p.storage[name].role != OperandRole.PACKED


def _with_weights(
    rows: Sequence[BestRow], tensors: Mapping[str, Tensor], packed: GemmProblem | None
) -> list[BestRow]:
    """Return the rows whose kernels read b as it is."""
    if not packed:
        if wide := [row for row in rows if not row.problem.has_narrow_weights]:
            return wide
        raise Refusal(f"the rows have {format_words(rows[0].problem)}; make b with tileprof.pack")
    require_input_type("a", tensors["a"], packed)
    if scales := tensors.keys() & SCALE_OPERANDS:
        raise Refusal(f"the call has a {min(scales)}, and a packed weight holds all of its scales")
    # Some formats are packed alike, such as one scale and one for each column.
    own, form = format_words(packed), packed.operands.weights
    assert form
    formats = [_format(row.problem, form, own) for row in rows]
    left = _matching(rows, formats, [own], f"b is {own}")
    gates = [gate_words(row.problem) for row in left]
    left = _matching(left, gates, [gate_words(packed)], f"b is packed for {gate_words(packed)}")
    return [row for row in left if format_words(row.problem) == own] or left


def _format(p: GemmProblem, form: WeightFormat, own: str) -> str:
    if not p.operands.weights:
        return f"{p.b.dtype} weights that are not packed"
    return own if p.operands.weights._replace(wide=form.wide) == form else format_words(p)


def require_input_type(name: str, x: Tensor, packed: GemmProblem) -> None:
    if x.dtype != (wanted := torch_type(packed.a.dtype)):
        raise Refusal(
            f"{name} has type {x.dtype}, and the weight is packed for {wanted}; "
            "cast it, or give tileprof.pack another dtype"
        )


def _matching(
    rows: Sequence[BestRow], values: Sequence[object], wanted: Sequence[object], given: str
) -> list[BestRow]:
    if kept := [row for row, value in zip(rows, values, strict=True) if value in wanted]:
        return kept
    known = list(dict.fromkeys(map(str, values)))
    raise Refusal(
        f"{given}, and the rows have {', '.join(known[:8])}{', ...' if known[8:] else ''}"
    )


def _require_one_meaning(rows: Sequence[BestRow], scalars: Mapping[str, float]) -> None:
    """The result must not depend on which row is nearest."""
    meanings = {}
    for p in (row.problem for row in rows):
        fixed = problem_fields.departures(p, Role.ARITHMETIC, Role.SCALAR).items()
        meanings[p.a.dtype, p.d, *(x for x in fixed if x[0] not in scalars)] = p.kind_label
    if len(meanings) > 1:
        listed = "; ".join(meanings.values())
        raise Refusal(f"rows that compute different things fit ({listed}); load only one kind")
