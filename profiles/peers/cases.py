"""A peer on one problem. Nothing here imports its library."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...ops.catalog import OPERATIONS
from ...ops.peer import Peer, PeerKernel
from ...ops.protocol import Cells
from ..device import installed_version
from ..impl.cases import ForeignCase
from ..worker import WorkerFailure


class NotSupported(WorkerFailure):
    """What a library said of a problem on the GPU's machine."""


class Unchosen(NamedTuple):
    """The library chooses its kernel when it runs."""

    name: str


def installed(peer: Peer) -> str:
    """Return the package that provides it here and its version, or nothing."""
    found = ((name, installed_version(name)) for name in peer.packages)
    return next((f"{name} {version}" for name, version in found if version), "")


@dataclass(frozen=True)
class PeerCase(ForeignCase):
    name: str
    selected: PeerKernel | None = None
    refusal: str = ""
    asked: tuple[tuple[str, Any], ...] = ()  # The flags that were refused.

    @property
    def peer(self) -> Peer:
        return OPERATIONS[self.problem.operation].peers[self.name]

    @property
    def author(self) -> str:
        return self.name

    @property
    def kernel(self) -> PeerKernel | Unchosen:
        return self.selected or Unchosen(self.name)

    @property
    def label(self) -> str:
        return f"{self.name} {self.selected.label}" if self.selected else self.name

    def flags(self) -> Mapping[str, object]:
        return {
            **(self.selected.flags() if self.selected else dict(self.asked)),
            "peers": self.name,
        }

    def cells(self) -> Cells:
        own = self.selected.cells() if self.selected else {}
        return {**own, "Provider": self.name, "PeerVersion": installed(self.peer) or None}
