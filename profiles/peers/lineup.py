"""Which peers a run has, and their cases at each of its points."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice, product
from typing import Any, NamedTuple

from ...ops.errors import BadValue, MachineError, Refusal
from ...ops.flags.kernel_names import Flags, Pattern
from ...ops.flags.values import Given, lookup
from ...ops.hardware.targets import Card, Target
from ...ops.operation import Operation
from ...ops.peer import NotInLibrary, Peer, Selection
from ...ops.protocol import Problem
from ..settings import Settings
from .cases import PeerCase, installed

ALL, NONE = "all", "none"
_MAX_NOTICES = 20
_MAX_VALUES = 64  # Of the flags that only peers take, in all their combinations.


class Entrants(NamedTuple):
    cases: list[PeerCase]  # With the refused ones that get a row.
    has_kernel: bool  # Whether one of them answers to the point's kernel flags.
    refusal: Refusal | None  # Of a peer that takes those flags. One with a fix offers a command.


class Lineup:
    """Making one checks the names. It raises Refusal, or MachineError for a missing library."""

    def __init__(
        self,
        operation: Operation,
        asked: Sequence[str],
        given: Given,
        ignored: Sequence[Pattern],
        settings: Settings,
        notice: Callable[[str], None],
    ) -> None:
        self._operation, self._given, self._ignored = operation, given, ignored
        self._settings, self._notice, self._told = settings, notice, set[str]()
        self._asked = [*dict.fromkeys(map(self._known, asked))]
        if NONE in self._asked and len(self._asked) > 1:
            raise Refusal(f"--peers={','.join(self._asked)}: give none, or some peers")
        for peer in map(operation.peers.get, self._asked):
            if peer and not installed(peer):
                raise MachineError(f"--peers={peer.name}: {_missing(peer)}")
        self._kernel_flags = [flag.name for flag in operation.kernel_flags]
        self.peers: list[Peer] = []

    def _known(self, word: str) -> str:
        operation = self._operation
        if not operation.peers and word.lower() != NONE:
            raise Refusal(f"--peers={word}: `tileprof {operation.name}` has no peers")
        try:
            return lookup(word, {x: x for x in (*operation.peers, ALL, NONE)}, "peer")
        except BadValue as error:
            raise Refusal(f"--peers={word}: {error}") from None

    def wanted(self, target: Target) -> list[Peer]:
        return [
            peer
            for name, peer in self._operation.peers.items()
            if {name, ALL} & {*self._asked} or (not self._asked and target.name in peer.default_on)
        ]

    def start(self, target: Target) -> None:
        """Settle the peers, once the card is known."""
        for peer in self.wanted(target):
            if installed(peer):
                self.peers.append(peer)
            else:
                self.keeps_refusal(peer.name, _missing(peer))
        self._reported = {x.name: [*self._combinations(x.selection)] for x in self.peers}

    def _combinations(self, selection: Selection | None) -> Iterator[Flags]:
        """Of the flags that choose nothing among our kernels, and so are no part of a point."""
        axes = {
            flag.name: flag.read(self._given[flag.name])
            for flag in self._operation.report_flags
            if selection and flag.name in selection.flags and flag.name in self._given
        }
        for count, values in enumerate(
            product(*(islice(x, _MAX_VALUES + 1) for x in axes.values()))
        ):
            if count == _MAX_VALUES:
                flags = " and ".join(f"--{name}" for name in axes)
                raise Refusal(f"a peer takes up to {_MAX_VALUES} values of {flags}")
            yield {name: x for name, x in zip(axes, values, strict=True) if x}

    def keeps_refusal(self, name: str, reason: str) -> bool:
        """A peer that was named gets a row for it. Any other is left out, with a notice."""
        if name not in self._asked:
            self._tell(f"{name} is left out: {reason}.")
        return name in self._asked

    def _tell(self, line: str) -> None:
        if line not in self._told and len(self._told) < _MAX_NOTICES:
            self._told.add(line)
            self._notice(line)

    def entrants(self, problem: Problem, flags: Flags, card: Card) -> Entrants:
        cases, refusal = list[PeerCase](), None
        for peer in self.peers:
            if lack := peer.lacks(problem, card.target):
                cases.append(PeerCase(problem, peer.name, refusal=lack))
                refusal = Refusal(f"{peer.name}: {lack}") if peer.selection else refusal
            elif not peer.selection:
                cases.append(PeerCase(problem, peer.name))
            else:
                taken = {x: flags[x] for x in peer.selection.flags if x in flags}
                for pins in ({**taken, **more} for more in self._reported[peer.name]):
                    try:
                        cases += self._selected(peer, problem, card, pins, flags)
                    except Refusal as error:
                        cases.append(
                            PeerCase(problem, peer.name, None, str(error), (*pins.items(),))
                        )
                        refusal = self._offered(peer, error, pins)
        is_open = flags.keys().isdisjoint(self._kernel_flags)
        return Entrants(
            [x for x in cases if not x.refusal or self.keeps_refusal(x.name, x.refusal)],
            any(x.selected or (is_open and not x.refusal) for x in cases),
            refusal,
        )

    def _offered(self, peer: Peer, error: Refusal, pins: Flags) -> Refusal:
        fix: dict[str, Any] = {**pins, **error.fix, "peers": peer.name if self._asked else None}
        reason = f"{peer.name}: {error}"
        return NotInLibrary(reason, fix) if error.fix else Refusal(reason)

    def _selected(
        self, peer: Peer, problem: Problem, card: Card, pins: Flags, flags: Flags
    ) -> list[PeerCase]:
        assert peer.selection
        cases = (
            PeerCase(problem, peer.name, x) for x in peer.selection.kernels(problem, card, pins)
        )
        wanted = (x for x in cases if not any(pattern.matches(x) for pattern in self._ignored))
        if not (
            kept := [*islice(wanted, self._settings.tune_budget if self._settings.tune else 1)]
        ):
            raise Refusal("--ignore-kernels matches every kernel that the other flags allow")
        true = {**kept[0].cells(), **kept[0].flags()}
        for name in self._kernel_flags:
            if name in flags and name not in pins and flags[name] != true.get(name):
                self._tell(f"{peer.name} does not take --{name}; that is for tileprof's kernels.")
        return kept


def _missing(peer: Peer) -> str:
    return f"it is not installed; run `pip install {peer.packages[0]}`"
