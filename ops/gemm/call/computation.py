"""A GEMM's value in torch's own ops, and its gradients as further products."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import torch
from torch import SymInt, Tensor
from torch._C._functorch import is_legacy_batchedtensor

from ...binding import Computation, ResultSpec, Tensors
from ...errors import Refusal
from ..epilogue import IDENTITY, Estimate
from ..operands import OFFSETS
from ..packing.unpack import dequantized
from ..problem import GemmProblem

_OTHER_FACTOR = {"a": "b", "b": "a"}
# Below this k, a product is bound by writing its result, and so costs about as much as keeping it.
_LEAST_KEPT_K = 256

# `tileprof.linear` without an activation, of x, weight, bias and offsets. It is differentiable.
Products = Callable[[Tensor, Tensor, Tensor | None, Tensor | None], Tensor]


@dataclass(frozen=True)
class GemmComputation(Computation):
    results: Sequence[ResultSpec]
    flops: int
    problem: GemmProblem  # Only its arithmetic counts here, and not its sizes.
    is_batched: bool
    packing: str | None  # The flags of b, if it is packed bytes.
    products: Products | None  # Without them, gradients are torch's.

    def in_torch(self, inputs: Tensors) -> list[Tensor]:
        self._require_derivative()
        (result,), flat = self.results, self._flat(inputs)
        both = torch.promote_types(flat["a"].dtype, result.dtype)
        with torch._C._DisableAutocast():
            sums = torch_product(
                flat.pop("a").to(both), flat.pop("b").to(both), inputs.get(OFFSETS)
            )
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

    def steps(self, inputs: Tensors) -> Callable[[Tensors], Tensor] | None:
        p, a = self.problem, inputs["a"]
        if self._is_linear or self.packing or self.is_batched or not self.products:
            return None
        is_plain = p.alpha == 1 and not (p.reads_c or p.transforms_inputs or p.epilogue.bias == "m")
        is_layer = is_plain and p.d == (p.a.dtype, "row") and p.a.dtype.bits == 16
        return (
            self._in_steps if is_layer and _is_plain(a) and a.shape[-1] >= _LEAST_KEPT_K else None
        )

    def _in_steps(self, inputs: Tensors) -> Tensor:
        """Autograd keeps the activation's argument, as it does for a layer of torch's."""
        assert self.products
        weight, bias = inputs["b"].mT, inputs.get("bias")
        bias = None if bias is None else bias.reshape(weight.shape[:-1])
        with torch._C._DisableAutocast():
            sums = self.products(inputs["a"], weight, bias, inputs.get(OFFSETS))
            return self.problem.epilogue.activation.of_sums(sums)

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
        for name, other in _OTHER_FACTOR.items():
            if name in needed:
                sums = _with_lines(found["sums"].to(flat[other].dtype))
                of_factor = self._of_a if name == "a" else self._of_b
                found[name] = of_factor(sums, flat[other], saved.get(OFFSETS))
        return found

    def _of_a(self, sums: Tensor, b: Tensor, offsets: Tensor | None) -> Tensor:
        if self.problem.cuts_k:
            return self._product(b, sums.mT, offsets).mT
        return self._product(sums, b.mT, offsets)

    def _of_b(self, sums: Tensor, a: Tensor, offsets: Tensor | None) -> Tensor:
        """It has b's layout, so that autograd need not copy it.

        The tokens are its k. If they are contiguous, each number of them could need its own kernel.
        """
        if self.problem.cuts_k:
            return self._product(a.mT, sums, offsets)
        if offsets is not None:
            sums, a = (x if x.stride(-1) == 1 else x.contiguous() for x in (sums, a))
        product = self._product if sums.stride(-1) == a.stride(-1) == 1 else torch_product
        if self.problem.b.layout == "column":
            return product(sums.mT, a, offsets).mT
        return product(a.mT, sums, offsets)

    def _product(self, a: Tensor, b: Tensor, offsets: Tensor | None) -> Tensor:
        if self.products and not self.is_batched and _is_plain(a) and _is_plain(b):
            return self.products(a, b.mT, None, offsets)
        return torch_product(a, b, offsets)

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
            terms["sums"] = self._product(flat["a"], flat["b"], saved.get(OFFSETS))
            # Each is a new node, since one input may also be another, or lead to it.
            terms = {name: _wide(x).view_as(x) for name, x in terms.items()}
            wanted = {name: x for name, x in terms.items() if x.requires_grad}
            d = self.finished(terms.pop("sums"), terms)
        found = torch.autograd.grad(
            d, [*wanted.values()], grad.to(d.dtype), create_graph=is_recorded
        )
        return dict(zip(wanted, found, strict=True))


def torch_product(a: Tensor, b: Tensor, offsets: Tensor | None) -> Tensor:
    """The offsets cut a's rows if b has three dimensions, and else the sums."""
    if offsets is None:
        return a @ b
    return torch._grouped_mm(_with_lines(a), _with_lines(b), offsets)


def _with_lines(x: Tensor) -> Tensor:
    """A gradient may be one value, repeated."""
    return x if 1 in x.stride()[-2:] and 0 not in x.stride() else x.contiguous()


def _is_plain(x: Tensor) -> bool:
    """Return whether it has memory, and sizes that are known to be above 0."""
    if is_legacy_batchedtensor(x) or x._is_zerotensor():
        return False
    return all(size.node.has_hint() if isinstance(size, SymInt) else size for size in x.shape)


def _groups_of(rows: Tensor, offsets: Tensor) -> Tensor:
    """Return each row's group. Those past the last group get the next number."""
    numbers = torch.arange(rows.shape[0], dtype=offsets.dtype, device=offsets.device)
    return torch.searchsorted(offsets, numbers, right=True)


def _wide(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))
