"""What a sweep's settings mean on this machine or cluster: its mode, target and GPUs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...ops.errors import MachineError
from ...ops.hardware.targets import DEFAULT_TARGET, Card, Target, known_cards
from .. import device
from ..device import Device
from ..settings import Settings

if TYPE_CHECKING:
    from .cluster import Cluster

Notice = Callable[[str], None]


@dataclass(frozen=True)
class Placement:
    mode: str
    arch: str  # what kernels are compiled for
    cards: tuple[Card, ...]  # rows show the choices for the first; a build covers them all
    devices: tuple[Device, ...] = ()  # where kernels run, if they do
    gpu: Device | None = None  # the first that there is, even if nothing runs on it

    def card_for(self, target: Target | None) -> Card:
        """Return the card that kernels would be chosen for here, under that --arch."""
        if self.gpu and _means_own_card(target, self.gpu):
            return self.gpu.card
        return known_cards(target or DEFAULT_TARGET)[0]


def locate(settings: Settings, notice: Notice, cluster: Cluster | None = None) -> Placement:
    mode, target = settings.mode, settings.target
    if mode is None and not (cluster.has_driver if cluster else device.has_driver()):
        where = "The cluster" if cluster else "This machine"
        notice(f"{where} has no NVIDIA driver: kernels are built, but nothing is run or timed.")
        mode = "build"

    def gpus() -> Sequence[Device]:
        return cluster.gpus(notice) if cluster else [*map(device.find_device, settings.devices)]

    if mode in ("build", "enumerate"):
        placement = _without_running(mode, target, gpus)
    else:
        found = gpus()
        placement = Placement(
            mode or "profile",
            found[0].arch,
            (_card(found, target, notice),),
            tuple(found),
            found[0],
        )
    if (chosen := placement.cards[0].target).is_blackwell:
        notice(
            f"No kernel of tileprof's uses the instructions that are new in {chosen.name}, such as "
            "tcgen05 or block-scaled MMA, so expect less from them than cuBLAS reaches there."
        )
    return placement


def _means_own_card(target: Target | None, gpu: Device) -> bool:
    return target is None or (target == gpu.card.target and not target.card)


def _card(gpus: Sequence[Device], target: Target | None, notice: Notice) -> Card:
    gpu, card = gpus[0], gpus[0].card
    for other in gpus:
        if other.cc != gpu.cc:
            raise MachineError(
                f"{gpu.id} is sm_{gpu.cc} and {other.id} is sm_{other.cc}; "
                "the GPUs of one sweep must have one architecture"
            )
    if len({other.name for other in gpus}) > 1:
        notice(f"The GPUs differ. Kernels are chosen for {gpu.name}, and each row names its own.")
    if card.target.cc != gpu.cc:
        notice(f"{gpu.name} (sm_{gpu.cc}) is not listed; using the rules of {card.target.name}.")
    if _means_own_card(target, gpu):
        return card
    assert target
    lacks_wgmma = target.has_wgmma and not card.target.has_wgmma
    if target.cc > gpu.cc or lacks_wgmma or target.shared_bytes > gpu.shared_bytes:
        raise MachineError(
            f"{gpu.name} (sm_{gpu.cc}) cannot run the kernels of --arch={target.name}; "
            "add --mode=build to compile them"
        )
    return known_cards(target)[0]


def _without_running(
    mode: str, target: Target | None, gpus: Callable[[], Sequence[Device]]
) -> Placement:
    gpu: Device | None
    try:
        gpu = gpus()[0]
        own = [gpu.card] if _means_own_card(target, gpu) else []
    except MachineError:
        gpu, own = None, []
    target = own[0].target if own else target or DEFAULT_TARGET
    cards = tuple(dict.fromkeys([*own, *known_cards(target)]))
    arch = gpu.arch if gpu and own else target.name
    return Placement(mode, arch, cards if mode == "build" else cards[:1], gpu=gpu)
