"""A case fitted to a user's tensors, and what every operation checks of them."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from .errors import Refusal
from .hardware.targets import Card
from .protocol import Case, Kernel

if TYPE_CHECKING:
    import torch

OUTPUT = "out"  # A callable's name for its result, or for the first of several.
Tensors = Mapping[str, "torch.Tensor"]  # Those of a call that are given, by name.


class Gpu(NamedTuple):
    """The GPU that a call's tensors are on."""

    card: Card
    can_run: Callable[[Kernel], bool]  # Whether the kernel is cached, or can be compiled.


FindGpu = Callable[[], Gpu]  # It raises Refusal if the tensors are on none.


class BestRow(NamedTuple):
    """The best row of one problem."""

    problem: Any
    flags: Mapping[str, Any]
    speedup: float | None = None  # Over the baseline, where both were timed.


class ResultSpec(NamedTuple):
    """One output of a call. Its sizes may be symbols, as under `torch.compile`."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype


class Computation(ABC):
    """What a call computes, whichever kernel runs it. It holds no tensors.

    `in_torch` uses torch's own ops, and `gradients` any that torch can differentiate in turn.
    They raise Refusal where the call has no derivative.
    """

    results: Sequence[ResultSpec]  # One for each of the route's outputs.
    flops: int  # As torch counts them.

    @abstractmethod
    def in_torch(self, inputs: Tensors) -> Sequence[torch.Tensor]: ...

    @abstractmethod
    def gradients(
        self, saved: Tensors, grads: Sequence[torch.Tensor], needed: Collection[str]
    ) -> Tensors:
        """Return those of the needed inputs, in any type and in any shape of the right size."""

    def steps(self, inputs: Tensors) -> Callable[[Tensors], Any] | None:
        """Return a function of such inputs that is to replace the launch, if they need gradients.

        It is made of differentiable calls, which keep what the launch would have to compute again.
        """
        return None

    def saved(self, needed: Collection[str]) -> Collection[str]:
        """Return the inputs that those gradients read."""
        return ()

    def saved_as_copies(self, needed: Collection[str]) -> Collection[str]:
        """Return those of them that torch would not save, and so lets a program overwrite."""
        return ()


class Binding(NamedTuple):
    computation: Computation
    case: Case | None = None  # None if the results are empty.
    # Of some addresses, and of the clusters that the GPU runs at once. The addresses are those of
    # the tensors, of "scratch", and of "counters", which begin as zeros and are left so.
    arguments: Callable[[Mapping[str, int], int], tuple[Any, ...]] = lambda at, resident: ()
    aligns: Mapping[str, int] = {}  # in bytes, of each tensor's address
    counter_bytes: Callable[[int], int] = lambda resident: 0
    copied: Collection[str] = ()  # The inputs that must first be made contiguous.


class Route(ABC):
    """How a callable's arguments lead to a kernel. Tensors come by name, and then any scalars."""

    inputs: ClassVar[tuple[str, ...]]
    required: ClassVar[tuple[str, ...]]  # The inputs that every call has. No output may be one.
    outputs: ClassVar[tuple[str, ...]] = (OUTPUT,)
    scalars: ClassVar[tuple[str, ...]] = ()
    # Whether a binding depends on where within 16 bytes each tensor begins.
    follows_addresses: ClassVar[bool] = False

    @property
    def fallback(self) -> Callable[..., Any] | None:
        """A function of the inputs and scalars, for the calls that would otherwise be refused."""
        return None

    def realigns(self, name: str) -> bool:
        """Return whether the named input is copied if its address is badly aligned, or refused."""
        return False

    @abstractmethod
    def computation(self, tensors: Tensors, *scalars: Any) -> Computation:
        """This needs no GPU and no data."""

    @abstractmethod
    def bind(self, find_gpu: FindGpu, tensors: Tensors, *scalars: Any) -> Binding: ...


class View(NamedTuple):
    """A (batches, rows, columns) tensor whose lines are contiguous. Strides count elements."""

    pitch: int
    stride: int
    packed: bool


def layouts(tensor: torch.Tensor) -> list[str]:
    """A single row or column may have both, and so does an empty matrix."""
    sides = zip(("column", "row"), tensor.shape[-2:], tensor.stride()[-2:], strict=True)
    return [name for name, extent, step in sides if step == 1 or extent == 1 or 0 in tensor.shape]


def view(name: str, tensor: torch.Tensor, layout: str, align: int, written: bool) -> View:
    if layout not in layouts(tensor):
        raise Refusal(
            f"{name} has strides {tensor.stride()}, and this kernel needs it {layout}-major: "
            f"a stride of 1 in the {'last' if layout == 'row' else 'second last'} dimension"
        )
    inner, outer = (-1, -2) if layout == "row" else (-2, -1)
    length, lines = tensor.shape[inner], tensor.shape[outer]
    pitch = tensor.stride(outer) if lines > 1 else length
    batches = tensor.shape[0] if tensor.dim() == 3 else 1
    stride = tensor.stride(0) if batches > 1 else pitch * lines
    for what, step in (("lines", pitch), ("batches", stride)):
        if step * tensor.element_size() % align:
            raise Refusal(
                f"the {what} of {name} are {step * tensor.element_size()} bytes apart, and this "
                f"kernel needs an alignment of {align} bytes; pad them, or pass a contiguous copy"
            )
    reach = length
    for step, count in sorted([(pitch, lines), (stride, batches)]):
        if written and count > 1 and step < reach:
            raise Refusal(f"{name} has strides {tensor.stride()}, so its elements overlap")
        reach += step * (count - 1)
    return View(pitch, stride, (pitch, stride) == (length, length * lines))


def require_shape(name: str, tensor: torch.Tensor | None, shape: tuple[int, ...]) -> None:
    if tensor is not None and tuple(tensor.shape) != shape:
        raise Refusal(f"{name} has shape {tuple(tensor.shape)}, and must have {shape}")


def packed_strides(shape: Sequence[int]) -> tuple[int, ...]:
    """Return those of a contiguous tensor."""
    return tuple(math.prod(shape[i + 1 :]) for i in range(len(shape)))


def copies(given: Mapping[str, torch.Tensor], reshaped: Mapping[str, torch.Tensor]) -> list[str]:
    """Return the names of the tensors that could be given their new shapes only by copying."""
    names = [name for name, x in given.items() if x.data_ptr() != reshaped[name].data_ptr()]
    if OUTPUT in names:
        strides = given[OUTPUT].stride()
        raise Refusal(f"out has strides {strides}, so its leading dimensions do not make one")
    return names


def distance(a: int, b: int) -> float:
    """Between sizes, by their ratio."""
    return abs(math.log(a / b))
