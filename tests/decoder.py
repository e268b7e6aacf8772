"""A Llama-shaped decoder block in plain torch."""

import torch
from torch import nn
from torch.nn import functional


class DecoderBlock(nn.Module):
    """It has Hugging Face's seven linear layers. The defaults are Llama-3-8B's."""

    def __init__(self, hidden: int = 4096, inner: int = 14336, head: int = 128) -> None:
        super().__init__()
        self.head = head
        self.attention_norm, self.mlp_norm = nn.RMSNorm(hidden, 1e-5), nn.RMSNorm(hidden, 1e-5)
        self.q, self.k, self.v, self.o, self.gate, self.up = (
            nn.Linear(hidden, n, bias=False)
            for n in (hidden, hidden // 4, hidden // 4, hidden, inner, inner)
        )
        self.down = nn.Linear(inner, hidden, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """x is (sequences, tokens, hidden)."""
        normed = self.attention_norm(x)
        q, k, v = (
            layer(normed).unflatten(-1, (-1, self.head)).transpose(1, 2)
            for layer in (self.q, self.k, self.v)
        )
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        x = x + self.o(mixed.transpose(1, 2).flatten(2))
        normed = self.mlp_norm(x)
        return x + self.down(functional.silu(self.gate(normed)) * self.up(normed))
