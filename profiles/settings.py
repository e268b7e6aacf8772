"""How a sweep is to be run, and what that means on this machine."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ..ops.errors import MachineError
from ..ops.targets import DEFAULT_TARGET, Card, Target, known_cards
from . import device
from .device import Device

MODES = ("profile", "build", "enumerate", "trace")


@dataclass(frozen=True)
class Settings:
    mode: str | None = None  # None profiles, or builds where there is no driver
    target: Target | None = None
    cache_dir: Path | None = None
    tune: bool = False
    tune_budget: int = 40
    best: bool = False
    l2: str = "cold"
    jobs: int | None = None
    timeout: float = 120
    compile_timeout: float = 300


@dataclass(frozen=True)
class Site:
    mode: str
    arch: str  # what kernels are compiled for
    cards: tuple[Card, ...]  # rows show the choices for the first; a build covers them all
    device: Device | None = None  # where kernels run, if they do


def locate(settings: Settings, notice: Callable[[str], None]) -> Site:
    mode, target = settings.mode, settings.target
    if mode is None and not device.has_driver():
        notice("This machine has no NVIDIA driver: kernels are built, but nothing is run or timed.")
        mode = "build"
    if mode in ("build", "enumerate"):
        return _without_running(mode, target)
    gpu = device.find_device()
    card = gpu.card
    if card.target.cc != gpu.cc:
        notice(f"{gpu.name} (sm_{gpu.cc}) is not listed; using the rules of {card.target.name}.")
    if target and target != card.target:
        if target.cc > gpu.cc or target.has_wgmma or target.shared_bytes > gpu.shared_bytes:
            raise MachineError(
                f"{gpu.name} (sm_{gpu.cc}) cannot run the kernels of --arch={target.name}; "
                "add --mode=build to compile them"
            )
        card = known_cards(target)[0]
    return Site(mode or "profile", gpu.arch, (card,), gpu)


def _without_running(mode: str, target: Target | None) -> Site:
    try:
        gpu = device.find_device()
        own = [gpu.card] if target in (None, gpu.card.target) else []
    except MachineError:
        own = []
    target = own[0].target if own else target or DEFAULT_TARGET
    cards = tuple(dict.fromkeys([*own, *known_cards(target)]))
    return Site(mode, gpu.arch if own else target.name, cards if mode == "build" else cards[:1])
