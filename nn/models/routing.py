"""Sorts tokens into their experts' groups, and sums the results. The host waits for nothing."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.compiler import is_compiling


class Routing(NamedTuple):
    """A row is one choice of one token, and the rows are in the order of their experts."""

    experts: Tensor  # Each row's.
    ends: Tensor  # The row at which each expert's group ends.
    choices: Tensor  # Each row's place among all the tokens' choices.
    tokens: Tensor  # Each row's.
    places: Tensor  # The row of each choice, as (tokens, choices).

    @classmethod
    def of(cls, chosen: Tensor, count: int) -> "Routing":
        """Choices of `count` or more are other GPUs' experts. Their rows follow the last group."""
        keys = torch.int32 if is_compiling() else torch.int16  # A radix sort's time goes by bits.
        experts, choices = chosen.to(keys).flatten().sort()
        numbers = torch.arange(count, dtype=keys, device=chosen.device)
        ends = torch.searchsorted(experts, numbers, right=True, out_int32=True)
        rows = torch.arange(choices.shape[0], device=chosen.device)
        places = torch.empty_like(choices).index_put_((choices,), rows).view(chosen.shape)
        return Routing(experts, ends, choices, choices // chosen.shape[1], places)

    def gathered(self, x: Tensor) -> Tensor:
        """Return each row's token."""
        if torch.is_grad_enabled() and x.requires_grad:
            return _Gather.apply(x, self.tokens, self.places)
        return x.index_select(0, self.tokens)

    def summed(self, rows: Tensor, weights: Tensor) -> Tensor:
        """Return the weighted sum of each token's rows."""
        if torch.is_grad_enabled() and (rows.requires_grad or weights.requires_grad):
            return _Sum.apply(rows, weights, self.choices, self.tokens, self.places)
        return _summed(rows, weights, self.places)


def _summed(rows: Tensor, weights: Tensor | None, places: Tensor) -> Tensor:
    """Either form reads the rows once, and sums in f32."""
    if not is_compiling():
        weights = None if weights is None else weights.to(rows.dtype)
        return torch.nn.functional.embedding_bag(
            places, rows, mode="sum", per_sample_weights=weights
        )
    total: Any = 0
    for choice in range(places.shape[1]):  # Inductor's reduction over so few values is slow.
        term = rows[places[:, choice]].float()
        total = total + (term if weights is None else term * weights[:, choice, None])
    return total.to(rows.dtype)


class _Gather(torch.autograd.Function):
    """torch's own gradient of a gather would sort again, or add atomically in 16 bits."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, tokens: Tensor, places: Tensor) -> Tensor:
        ctx.save_for_backward(places)
        return x.index_select(0, tokens)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return _summed(grad, None, ctx.saved_tensors[0]), None, None


class _Sum(torch.autograd.Function):
    """In torch 2.11, `embedding_bag` has no gradient for weights of bf16 on a GPU."""

    @staticmethod
    def forward(
        ctx: Any, rows: Tensor, weights: Tensor, choices: Tensor, tokens: Tensor, places: Tensor
    ) -> Tensor:
        ctx.save_for_backward(rows, weights, choices, tokens, places)
        return _summed(rows, weights, places)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        rows, weights, choices, tokens, places = ctx.saved_tensors
        spread = grad.index_select(0, tokens)
        of_weights = (spread * rows).sum(1, dtype=torch.float32).to(weights.dtype)[places]
        of_rows = spread * weights.flatten()[choices, None].to(rows.dtype)
        return of_rows, of_weights, None, None, None
