"""Records a launch for autograd, whether the call is eager or a torch op."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ...ops.binding import Computation
from ...ops.errors import Refusal


class Recorder:
    """It serves all calls whose tensors have these shapes, types and needs of a gradient."""

    def __init__(
        self, computation: Computation, names: Sequence[str], tensors: Sequence[Any]
    ) -> None:
        given = {name: x for name, x in zip(names, tensors, strict=True) if x is not None}
        self.computation, self.names = computation, names
        self.needed = {name: (x.shape, x.dtype) for name, x in given.items() if x.requires_grad}
        self.saved = [name for name in computation.saved(self.needed) if name in given]
        self.saved_places = [names.index(name) for name in self.saved]
        copied = computation.saved_as_copies(self.needed)
        self._copied = [names.index(name) for name in copied if name in given]
        self._steps = computation.steps(given)

    def call(self, run: Callable[[list[Any]], Any], tensors: list[Any]) -> Any:
        """Return `run(tensors)`."""
        if not torch.is_grad_enabled():
            return run(tensors)
        if self._steps:
            named = zip(self.names, tensors, strict=True)
            return self._steps({name: x for name, x in named if x is not None})
        inputs = [*tensors]
        for number in self._copied:
            inputs[number] = inputs[number].clone()
        return TileprofCall.apply(lambda: run(tensors), self, *inputs)


class TileprofCall(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, launch: Callable[[], Any], recorder: Recorder, *inputs: Any) -> Any:
        ctx.recorder = recorder
        ctx.save_for_backward(*[inputs[number] for number in recorder.saved_places])
        return launch()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        recorder = ctx.recorder
        saved = dict(zip(recorder.saved, ctx.saved_tensors, strict=True))
        found = recorder.computation.gradients(saved, grads, recorder.needed)
        fitted = {
            name: found[name].reshape(shape).to(dtype)
            for name, (shape, dtype) in recorder.needed.items()
        }
        return None, None, *map(fitted.get, recorder.names)


def needs_gradient(tensors: Sequence[Any]) -> bool:
    return torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in tensors)


def has_tangent(tensors: Sequence[Any]) -> bool:
    """Forward-mode AD has only level 0."""
    return any(x is not None and torch._unpack_dual(x, 0).tangent is not None for x in tensors)


def refuse_gradient_of_out(tensors: Sequence[Any], with_tangents: bool = False) -> None:
    if needs_gradient(tensors) or (with_tangents and has_tangent(tensors)):
        raise Refusal(
            "a call with out= has no gradient, and a tensor requires one; "
            "drop out=, or call it under torch.no_grad()"
        )
