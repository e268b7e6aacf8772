"""All that `profiles` knows about an operation.

A Request (a Problem and the kernel flags that were given) yields Cases (every choice made). A Case
names the Kernel to build. On the GPU, the Problem opens a Workload, which holds the data, the
checks and the baseline. Everything but the Workload is plain, hashable, picklable Python.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from .dtypes import DType
from .hardware.accesses import Addressing
from .hardware.targets import Card

if TYPE_CHECKING:
    import torch

    from .timeline import Track

Cells = dict[str, object]  # CSV column -> value; a flag's column has the flag's name
SEED = 2019  # of the data, unless another is given


class Buildable(Protocol):
    """What is fixed at compile time. Its `repr` is part of the cache key."""

    @property
    def name(self) -> str: ...

    @property
    def module(self) -> str:
        """The one that it is compiled from."""


class Kernel(Buildable, Protocol):
    """One of tileprof's. The DSL compiles its module's `launch(kernel, arguments, stream)`."""

    @property
    def argument_type(self) -> type[Any]:
        """A NamedTuple whose fields are annotated with the types of `ops.scalars`."""


class CallingConvention(NamedTuple):
    """What a function of torch tensors is given for a problem, besides its first output."""

    positional: tuple[str, ...]  # the names of input operands
    named: tuple[str, ...] = ()  # further inputs, and any further outputs
    scalars: tuple[tuple[str, Any], ...] = ()  # given only to a function that names them


class Problem(Protocol):
    @property
    def operation(self) -> str: ...

    @property
    def size_label(self) -> str: ...

    @property
    def kind_label(self) -> str:
        """Types, layouts and all else that is not a size."""

    @property
    def bytes(self) -> int:
        """Of all elements that are read or written, counted once."""

    @property
    def stored_bytes(self) -> int:
        """Of all operands, with their gaps and the parts that are never read."""

    @property
    def flops(self) -> int: ...

    @property
    def arithmetic(self) -> DType | None:
        """The type that is multiplied, if any."""

    @property
    def call(self) -> CallingConvention: ...

    def cells(self) -> Cells:
        """The flags that give this problem again."""


class Case(Protocol):
    @property
    def problem(self) -> Problem: ...

    @property
    def kernel(self) -> Kernel: ...

    @property
    def label(self) -> str:
        """The kernel in words. What follows a comma is left out where all rows share it."""

    def flags(self) -> Mapping[str, object]:
        """The kernel flags that give this case again."""

    def cells(self) -> Mapping[str, object]:
        """The other columns that describe the kernel."""

    def addressing(self) -> Addressing: ...

    def scratch_bytes(self, resident: int) -> int:
        """Device memory for the kernel's own use; it is zeroed once, before the first launch.

        `resident` is how many of the kernel's clusters the GPU can run at once.
        """

    def with_timeline(self) -> Case:
        """The same case, with a build that records its warps' time. It may raise Refusal."""

    def tracks(self, scratch: torch.Tensor) -> list[Track]:
        """What such a build left in its scratch memory. Others leave nothing."""


class Request(Protocol):
    @property
    def problem(self) -> Problem: ...

    def ranked(self, card: Card) -> Iterator[Case]:
        """Every valid case, the cost model's choice first. Raises Refusal if there is none."""

    def candidates(self, card: Card, budget: int) -> Sequence[Case]:
        """The cases that are worth measuring. Raises Refusal if there is none."""
