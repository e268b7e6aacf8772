"""All that `profiles` knows about a peer: another library, which --peers races against us."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from .errors import Refusal
from .flags.kernel_names import Flags
from .hardware.targets import Card, Target
from .protocol import Buildable, Cells

if TYPE_CHECKING:
    from torch import Tensor

Tensors = Mapping[str, "Tensor"]  # One copy of the operands, as `Workload.tensors` gives them.
Bind = Callable[[Tensors], Callable[[], object]]  # From those to a launch on the current stream.


class Unsupported(Exception):
    """The library itself says that it has no kernel for the problem."""


class NeedsPeer(Refusal):
    """The flags ask for something that tileprof has no kernel for, and a peer may have."""


class NotInLibrary(Refusal):
    """A peer has the problem, but no kernel with these flags. `fix` leads to the nearest."""


class Adapter(NamedTuple):
    """A library, set up for one problem."""

    ways: Mapping[str, Bind]  # By the names of their kernels. The fastest is the peer's row.
    # It converts weights and routing to the library's form, and is not timed. What it returns is
    # added to the tensors.
    pack: Callable[[Tensors], Tensors] = lambda tensors: {}
    returns_result: bool = False  # Rather than filling `out`.
    version: str = ""  # Of a library that the package only binds.


class PeerKernel(Buildable, Protocol):
    """One that our flags select. Its module has `build(kernel, compile)`, which returns cells."""

    @property
    def label(self) -> str: ...

    def flags(self) -> Cells:
        """Those that select it alone."""

    def cells(self) -> Cells:
        """The other columns that describe it."""


class Selection(NamedTuple):
    """How a peer takes our flags."""

    flags: Sequence[str]
    # For a problem, a card and some of those flags, the likely fastest first. It raises
    # NotInLibrary.
    kernels: Callable[[Any, Card, Flags], Sequence[PeerKernel]]
    # Python that defines `kernel`, from a problem, its kernel and the record of that one's build.
    script: Callable[[Any, Any, Mapping[str, Any]], str]


@dataclass(frozen=True)
class Peer:
    name: str
    packages: Sequence[str]  # Any of them provides it. Users are told to install the first.
    module: str  # That the adapter imports.
    lacks: Callable[[Any, Target], str]  # What it lacks for a problem, or "". Plain Python.
    # From a problem, a selected kernel or None, and its tensors. It may raise Unsupported.
    adapt: Callable[[Any, Any, Tensors], Adapter]
    selection: Selection | None = None
    default_on: Sequence[str] = ()  # The targets where it runs unless --peers is given.
