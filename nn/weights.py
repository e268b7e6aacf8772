"""Weights of 4 or 8 bits, in the form that the kernels read."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from ..ops.errors import Refusal
from ..ops.gemm.packing.described import format_words, gate_words, packed_problem, require_bytes
from ..ops.gemm.packing.pack import packed_layers, same_order
from ..ops.gemm.packing.unpack import dequantized
from ..ops.verify.buffers import torch_type


class PackedWeight(nn.Module):
    """What `tileprof.pack` returns. As a module, it moves and is saved with a model that holds it.

    `bias` is the layer's own, if its tensors had one. A call adds it only if it is given it.
    """

    __module__ = "tileprof"  # Pickles name it so.
    packed: Tensor
    order: Tensor | None  # The column of x that each k stands for, under act-order.
    bias: Tensor | None

    def __init__(
        self, flags: str, packed: Tensor, order: Tensor | None = None, bias: Tensor | None = None
    ) -> None:
        super().__init__()
        p = packed_problem(flags)
        require_bytes(p, packed)
        self.flags, self.dtype = flags, torch_type(p.a.dtype)
        self.shape = torch.Size((*packed.shape[:-1], p.n, p.k))
        for name, tensor in (("packed", packed), ("order", order), ("bias", bias)):
            self.register_buffer(name, tensor)

    @classmethod
    def stack(cls, experts: Sequence["PackedWeight"]) -> Self:
        """Return the weights of a grouped GEMM, from those of its experts."""
        if not experts or not all(isinstance(x, cls) and len(x.shape) == 2 for x in experts):
            raise Refusal("give a list of packed weights, each of one matrix")
        first = experts[0]
        for number, x in enumerate(experts):
            if (x.flags, x.device, x.bias is None) != (
                first.flags,
                first.device,
                first.bias is None,
            ):
                raise Refusal(f"expert {number} is {x}, and expert 0 is {first}")
            if not same_order(x.order, first.order):
                raise Refusal(f"experts 0 and {number} differ in g_idx, so they cannot be stacked")
        biases = [x.bias for x in experts if x.bias is not None]
        bias = torch.stack(biases) if biases else None
        return cls(first.flags, torch.stack([x.packed for x in experts]), first.order, bias)

    @property
    def device(self) -> torch.device:
        return self.packed.device

    @property
    def mT(self) -> Self:
        """It has no orientation, so a callable takes it as it is, or as it takes a wide weight."""
        return self

    T = mT

    def dequantize(self) -> Tensor:
        """Return the values in `dtype` and `shape`, with rows and columns in the layer's order."""
        values: Tensor = dequantized(self.packed, self.flags)
        return values if self.order is None else values.index_select(-1, self.order.argsort())

    def operands(self, x: Tensor) -> tuple[Tensor, Tensor, str]:
        """Return what a kernel multiplies, and the flags. The route refuses what does not fit."""
        buffers: Any = self._buffers  # As attributes, they would add a tenth to a call's time.
        order = buffers["order"]
        if order is not None and isinstance(x, Tensor) and x.shape[-1:] == order.shape:
            if x.device != order.device:
                raise Refusal(f"x is on {x.device}, and the weight is on {order.device}")
            x = x.index_select(-1, order)
        return x, buffers["packed"], self.flags

    def __reduce__(self) -> tuple[Any, ...]:
        return PackedWeight, (self.flags, self.packed, self.order, self.bias)

    def get_extra_state(self) -> Tensor:
        """The flags are a tensor, since safetensors stores nothing else."""
        return torch.tensor([*self.flags.encode()], dtype=torch.uint8, device="cpu")

    def set_extra_state(self, state: Tensor) -> None:
        if (flags := bytes(state.tolist()).decode()) != self.flags:
            raise Refusal(f"the state is of a weight with {flags}, and this one has {self.flags}")

    def __repr__(self) -> str:
        p = packed_problem(self.flags)
        bias = ", with a bias" * (self.bias is not None)
        return (
            f"<tileprof.PackedWeight {'x'.join(map(str, self.shape))} of {format_words(p)}, "
            f"for {p.a.dtype} and {gate_words(p)}{bias}, on {self.device}>"
        )


def pack(
    tensors: Mapping[str, Tensor] | Sequence[Mapping[str, Tensor]],
    quantization_config: Any,
    *,
    dtype: torch.dtype | str | None = None,
    activation: str | None = None,
) -> PackedWeight:
    """Return a quantized layer's weight, for `tileprof.linear` and the callables.

    `tensors` are the layer's, as its checkpoint names and stores them. A list of layers that share
    an input joins them. `dtype` is that of the inputs: by default the scales', if that is
    float16 or bfloat16, and else bfloat16. A weight for a gate needs that `activation` here too.
    """
    return PackedWeight(*packed_layers(tensors, quantization_config, dtype, activation))


pack.__module__ = "tileprof"
