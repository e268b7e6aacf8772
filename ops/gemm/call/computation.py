"""A GEMM's value and gradients, by torch's own products and the epilogue's reference."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ...binding import Computation, ResultSpec, Tensors
from ...errors import Refusal
from ..epilogue import IDENTITY, Estimate
from ..operands import OFFSETS
from ..packing.unpack import dequantized
from ..problem import GemmProblem

_OTHER_FACTOR = {"a": "b", "b": "a"}


@dataclass(frozen=True)
class GemmComputation(Computation):
    results: Sequence[ResultSpec]
    flops: int
    problem: GemmProblem  # Only its arithmetic counts here, and not its sizes.
    is_batched: bool
    packing: str | None  # The flags of b, if it is packed bytes.

    def in_torch(self, inputs: Tensors) -> list[Tensor]:
        self._require_derivative()
        (result,), flat = self.results, self._flat(inputs)
        both = torch.promote_types(flat["a"].dtype, result.dtype)
        with torch._C._DisableAutocast():
            sums = _product(flat.pop("a").to(both), flat.pop("b").to(both), inputs)
            d = self.finished(_wide(sums), {name: _wide(x) for name, x in flat.items()})
        return [d.to(result.dtype).reshape(result.shape)]

    def finished(self, sums: Tensor, terms: Tensors) -> Tensor:
        """Return the epilogue of the sums."""
        p = self.problem
        if p.epilogue.bias == "m":
            terms = {**terms, "bias": terms["bias"][:, None]}
        for term in terms.values():  # The reference adds in place, so vmap must batch the sums too.
            sums = sums + torch.zeros_like(term)
        return p.epilogue.reference(Estimate(sums), terms, p.alpha, p.beta, 0).value

    def saved(self, needed: Collection[str]) -> Collection[str]:
        if self._is_linear:
            return [OFFSETS, *(other for name, other in _OTHER_FACTOR.items() if name in needed)]
        return ("a", "b", "c", "bias", OFFSETS)

    def saved_as_copies(self, needed: Collection[str]) -> Collection[str]:
        return () if self._is_linear else ("c",) if "b" in needed else ("a", "c")

    def gradients(
        self, saved: Tensors, grads: Sequence[Tensor], needed: Collection[str]
    ) -> Tensors:
        self._require_derivative()
        with torch.set_grad_enabled(torch.is_grad_enabled() or not self._is_linear):
            flat = self._flat({**saved, "d": grads[0]})
        grad = flat.pop("d")
        if self._is_linear:
            found = self._of_terms(grad, needed)
        else:
            found = self._through_activation(flat, grad, saved)
        if "bias" in needed and self._has_groups_biases:
            offsets, rows = saved[OFFSETS], _wide(found["bias"])
            totals = rows.new_zeros(len(offsets) + 1, rows.shape[-1])
            found["bias"] = totals.index_add(0, _groups_of(rows, offsets), rows)[:-1]
        if self.problem.cuts_k:
            return {**found, **_of_cut_factors(found["sums"], flat, saved, needed)}
        if "a" in needed:
            found["a"] = _product(found["sums"].to(flat["b"].dtype), flat["b"].mT, saved)
        if "b" in needed:  # It has b's layout, so that autograd need not copy it.
            sums, a = found["sums"].to(flat["a"].dtype), flat["a"]
            is_turned = self.problem.b.layout == "column"
            found["b"] = (
                _product(sums.mT, a, saved).mT if is_turned else _product(a.mT, sums, saved)
            )
        return found

    @property
    def _is_linear(self) -> bool:
        return self.problem.epilogue.d_transform == self.problem.epilogue.c_transform == IDENTITY

    @property
    def _has_groups_biases(self) -> bool:
        return bool(self.problem.groups) and self.problem.epilogue.bias == "n"

    def _require_derivative(self) -> None:
        p = self.problem
        if p.transforms_inputs or 1 in (p.a.dtype.size, p.d.dtype.size):  # Scales imply 8 bits.
            raise Refusal(f"there is no gradient for {p.kind_label}; detach the result")

    def _flat(self, tensors: Tensors) -> dict[str, Tensor]:
        """Return the tensors, with m in place of any leading dimensions, and b as values.

        Each row gets its group's bias.
        """
        names = () if self.is_batched or self.problem.cuts_k else tensors.keys() & {"a", "c", "d"}
        flat = {**tensors, **{x: tensors[x].reshape(-1, tensors[x].shape[-1]) for x in names}}
        if self.packing and "b" in flat:
            flat["b"] = dequantized(flat["b"], self.packing).mT
        offsets = flat.pop(OFFSETS, None)
        if offsets is not None and self._has_groups_biases and "bias" in flat:
            groups = _groups_of(flat["a"], offsets).clamp(max=len(offsets) - 1)
            flat["bias"] = flat["bias"].flatten(1)[groups]
        return flat

    def _of_terms(self, grad: Tensor, needed: Collection[str]) -> dict[str, Tensor]:
        p = self.problem
        found = {"sums": grad if p.alpha == 1 else grad * p.alpha}
        if "c" in needed:
            found["c"] = grad * p.beta
        if "bias" in needed and self._has_groups_biases:
            found["bias"] = grad
        elif "bias" in needed:
            kept = grad.dim() - (1 if p.epilogue.bias == "n" else 2)
            found["bias"] = grad.sum([axis for axis in range(grad.dim()) if axis != kept])
        return found

    def _through_activation(self, flat: Tensors, grad: Tensor, saved: Tensors) -> dict[str, Tensor]:
        """The kernel keeps no sums, so the activation's argument is computed again."""
        is_recorded = torch.is_grad_enabled()
        with torch.enable_grad():
            terms = {name: x for name, x in flat.items() if name not in _OTHER_FACTOR}
            terms["sums"] = _product(flat["a"], flat["b"], saved)
            # Each is a new node, since one input may also be another, or lead to it.
            terms = {name: _wide(x).view_as(x) for name, x in terms.items()}
            wanted = {name: x for name, x in terms.items() if x.requires_grad}
            d = self.finished(terms.pop("sums"), terms)
        found = torch.autograd.grad(
            d, [*wanted.values()], grad.to(d.dtype), create_graph=is_recorded
        )
        return dict(zip(wanted, found, strict=True))


def _product(a: Tensor, b: Tensor, inputs: Tensors) -> Tensor:
    """The offsets cut a's rows if b has three dimensions, and else the sums."""
    if OFFSETS not in inputs:
        return a @ b
    a, b = (x if _has_lines(x) else x.contiguous() for x in (a, b))
    return torch._grouped_mm(a, b, inputs[OFFSETS])


def _of_cut_factors(
    sums: Tensor, factors: Tensors, saved: Tensors, needed: Collection[str]
) -> Tensors:
    """Where groups cut k, they cut the rows of b's gradient, and the columns of a's."""
    found = {}
    if "a" in needed:
        found["a"] = _product(factors["b"], sums.to(factors["b"].dtype).mT, saved).mT
    if "b" in needed:
        found["b"] = _product(factors["a"].mT, sums.to(factors["a"].dtype), saved)
    return found


def _has_lines(x: Tensor) -> bool:
    """A gradient may be one value, repeated."""
    return 1 in x.stride()[-2:] and 0 not in x.stride()


def _groups_of(rows: Tensor, offsets: Tensor) -> Tensor:
    """Return each row's group. Those past the last group get the next number."""
    numbers = torch.arange(rows.shape[0], dtype=offsets.dtype, device=offsets.device)
    return torch.searchsorted(offsets, numbers, right=True)


def _wide(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))
