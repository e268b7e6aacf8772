"""Lets dispatch modes see a patched layer as torch's own products, while our kernel runs.

A program's policy of selective checkpointing names those ops, and knows nothing of the patch.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch._C import _len_torch_dispatch_stack
from torch.compiler import is_dynamo_compiling, is_exporting
from torch.utils._python_dispatch import TorchDispatchMode, _pop_mode, _push_mode

from .callables import Linear

aten = torch.ops.aten


class _Products(TorchDispatchMode):
    """It runs the product that `torch.nn.functional.linear` comes to, and those of experts."""

    def __init__(self, linear: Linear) -> None:
        super().__init__()
        self._linear = linear

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is aten.linear.default:  # Inference mode leaves it whole.
            operands = args
        elif func is aten.mm.default:
            operands = args[0], args[1].T
        elif func is aten.addmm.default and not kwargs:
            operands = args[1], args[2].T, args[0]
        elif func is aten._grouped_mm.default and len(args) == args[1].dim() == 3 and not kwargs:
            operands = args[0], args[1].mT, None, None, args[2]
        else:
            return func(*args, **kwargs or {})
        with torch.no_grad():  # torch has recorded the product already.
            return self._linear.call(*operands)


def is_watched() -> bool:
    """Return whether there are modes, other than those by which torch compiles and exports."""
    return not is_dynamo_compiling() and _len_torch_dispatch_stack() > 0 and not is_exporting()


@contextmanager
def beneath_modes(linear: Linear) -> Iterator[None]:
    """Tracers always come last, so they see `torch.ops.tileprof.linear`."""
    modes = _popped_modes()
    for mode in (_Products(linear), *modes):
        _push_mode(mode)
    try:
        yield
    finally:
        _popped_modes()
        for mode in modes:
            _push_mode(mode)


def _popped_modes() -> list[Any]:
    return [_pop_mode() for _ in range(_len_torch_dispatch_stack())][::-1]
