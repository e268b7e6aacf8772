"""GPU architectures with their limits, and the cards that are known without asking a driver."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ..errors import BadValue

MIB = 2**20
TMA_CC = 90  # the first architecture with TMA
TMA_BOX = 256  # the longest side of its copies


@dataclass(frozen=True)
class Target:
    name: str
    cc: int
    shared_bytes: int  # per block, after opting in
    card: str = field(default="", compare=False, repr=False)  # set where --arch named a card

    @property
    def has_wgmma(self) -> bool:
        return self.cc == 90

    @property
    def has_tcgen05(self) -> bool:
        """In the form that the cutlass peer's kernels need."""
        return self.cc in (100, 103)

    @property
    def is_blackwell(self) -> bool:
        return self.cc >= 100


# The shared memory is as in the CuTe DSL's own table, SMEM_CAPACITY_MAP.
TARGETS = {
    target.name: target
    for target in (
        Target("sm_80", 80, 166_912),
        Target("sm_86", 86, 101_376),
        Target("sm_87", 87, 166_912),
        Target("sm_89", 89, 101_376),
        Target("sm_90a", 90, 232_448),
        Target("sm_100a", 100, 232_448),
        Target("sm_103a", 103, 232_448),
        Target("sm_110a", 110, 232_448),
        Target("sm_120a", 120, 101_376),
        Target("sm_121a", 121, 101_376),
    )
}
DEFAULT_TARGET = TARGETS["sm_90a"]


@dataclass(frozen=True)
class Card:
    """What the choice of a config may depend on. Cards that differ only in name are equal."""

    name: str = field(compare=False)
    target: Target
    sms: int
    l2_bytes: int
    memory_gbps: int  # peak, in 10^9 bytes a second
    spellings: str = field(default="", compare=False, repr=False)  # a pattern of its bare names


def _bare(name: str) -> str:
    return re.sub(r"nvidia|geforce|jetson|agx|[\W_]", "", name.lower())


# The figures are those that drivers report, as recorded in OpenXLA's GPU specs
# (xla/backends/gpu/target_config/specs) and in published deviceQuery outputs. The H200's are from
# the card that the cost model is fitted to; OpenXLA lists one with 50 MiB of L2. Marked otherwise:
# (1) the data sheet, as tabled in github.com/lamonoai/gpumap (nvidia/GPU.md);
# (2) bandwidth from the data sheet, as third parties quote it.
def _card(name: str, arch: str, sms: int, l2_mib: float, gbps: int, spellings: str = "") -> Card:
    return Card(name, TARGETS[arch], sms, int(l2_mib * MIB), gbps, spellings or _bare(name))


# A target stands for these cards.
KNOWN_CARDS = (
    _card("A100", "sm_80", 108, 40, 2039, "a100(sxm4?|80gb)*"),
    _card("RTX 3090", "sm_86", 82, 6, 936),
    _card("AGX Orin", "sm_87", 16, 4, 205, "orin(64gb)?"),  # (2)
    _card("RTX 4090", "sm_89", 128, 72, 1008),
    _card("H100", "sm_90a", 132, 50, 3352, "h100(sxm5?|80gb|hbm3)*"),
    _card("H200", "sm_90a", 132, 60, 4814, "h200(sxm5?|141gb|hbm3e)*"),
    _card("B200", "sm_100a", 148, 126.5, 7672),
    _card("B300", "sm_103a", 148, 126.5, 7672, "b300(sxm6?(ac)?)?"),
    _card("Thor", "sm_110a", 20, 32, 273, "thor(t5000)?"),
    _card("RTX 5090", "sm_120a", 170, 96, 1792),
    _card("GB10", "sm_121a", 48, 24, 273, "gb10|dgxspark"),
)
# --arch takes the names of those, and of these.
NAMED_CARDS = (
    *KNOWN_CARDS,
    _card("A100 40GB", "sm_80", 108, 40, 1555, "a100(sxm4?|pcie)?40gb(sxm4?|pcie)?"),
    _card("A100 80GB PCIe", "sm_80", 108, 40, 1935, "a100(80gbpcie|pcie80gb)"),  # (1)
    _card("A10", "sm_86", 72, 6, 600),
    _card("A40", "sm_86", 84, 6, 696),  # (1)
    _card("L4", "sm_89", 58, 48, 300),
    _card("L40S", "sm_89", 142, 96, 864),
    _card("H100 PCIe", "sm_90a", 114, 50, 2039, "h100(80gb)?pcie(80gb)?"),
    _card("H20", "sm_90a", 78, 60, 4000, "h20(96gb)?"),  # (1), (2)
    _card("H800", "sm_90a", 132, 50, 3350, "h800(sxm5?)?"),  # (2)
    _card("GH200", "sm_90a", 132, 60, 4023, "gh200(120gb|480gb)?"),
    _card("GB200", "sm_100a", 152, 129.25, 7928),
    _card(
        "RTX PRO 6000", "sm_120a", 188, 128, 1792, "rtxpro6000(blackwell)?(workstation(edition)?)?"
    ),
)

# An SM's dense multiply-adds in a cycle, on its fastest unit for each type; 0 where it is unknown.
# The first entry that fits a card's compute capability and name counts. Those without names are
# from OpenXLA's specs, and the others follow from the data sheets (1). The B300's f64 is as
# measured, and its s8, which is far below the B200's, is left out.
_TYPES = (("f16",), ("bf16",), ("tf32",), ("fe4m3", "fe5m2"), ("s8",), ("f32",), ("f64",))
_RATES = (
    (80, "", (1024, 1024, 512, 0, 2048, 64, 64)),
    (86, r"RTX 3090$", (512, 256, 128, 0, 1024, 128, 2)),
    (86, r"\b(A10|A40|RTX A6000)$", (512, 512, 256, 0, 1024, 128, 2)),
    (89, r"RTX 40[789]0$", (512, 256, 128, 1024, 1024, 128, 2)),
    (89, r"\b(L4|L40S)$|RTX 6000 Ada", (512, 512, 256, 1024, 1024, 128, 2)),
    (90, r"\bH800\b", (2048, 2048, 1024, 4096, 4096, 128, 0)),
    (90, "", (2048, 2048, 1024, 4096, 4096, 128, 128)),
    (100, "", (4096, 4096, 2048, 8192, 8192, 128, 64)),
    (103, "", (4096, 4096, 2048, 8192, 0, 128, 2)),
    (120, r"RTX 50[789]0$", (512, 256, 128, 0, 1024, 128, 2)),
)
_H20_TFLOPS, _H20_SMS = (148, 148, 74, 296, 296, 44, 1), 78  # Its data sheet's, for the whole card.


def _for_type(rates: Sequence[int], dtype_name: str) -> int:
    return next((x for names, x in zip(_TYPES, rates, strict=True) if dtype_name in names), 0)


def peak_flops_per_cycle(cc: int, card_name: str, dtype_name: str) -> int | None:
    """Return the peak of one SM, or None if it is not known."""
    fitting = (rates for x, names, rates in _RATES if x == cc and re.search(names, card_name))
    return next((2 * _for_type(rates, dtype_name) or None for rates in fitting), None)


def peak_megaflops(cc: int, card_name: str, dtype_name: str, mhz: int) -> float:
    """Return the peak of one SM at its top clock, or 0 if it is not known."""
    if re.search(r"\bH20\b", card_name):
        return _for_type(_H20_TFLOPS, dtype_name) * 1e6 / _H20_SMS
    return (peak_flops_per_cycle(cc, card_name, dtype_name) or 0) * mhz


def known_cards(target: Target) -> list[Card]:
    """Return the cards that a target stands for, or the one by whose name it was given."""
    if target.card:
        return [card for card in NAMED_CARDS if card.name == target.card]
    return [card for card in KNOWN_CARDS if card.target == target]


def find_target(name: str) -> Target:
    """Return the target that --arch means, as in sm_90a, sm90, 9.0, H100 or "NVIDIA RTX 4090"."""
    key = _bare(name)
    for target in TARGETS.values():
        if key in (_bare(target.name), f"sm{target.cc}", str(target.cc)):
            return target
    for card in NAMED_CARDS:
        if re.fullmatch(card.spellings, key):
            return replace(card.target, card=card.name)
    words = re.split(r"[\s_-]", name)
    stems = {_bare("".join(words[:count])) for count in range(1, len(words))}
    if near := next((x for x in NAMED_CARDS if _bare(x.name) in stems), None):
        usual = known_cards(near.target)[0].name
        raise BadValue(
            f"tileprof has no figures for this variant of the {near.name}; "
            f"--arch={near.target.name} builds for it, and chooses by the {usual}'s figures"
        )
    cards = ", ".join(card.name for card in NAMED_CARDS)
    raise BadValue(f"choose a target ({', '.join(TARGETS)}) or a card ({cards})")


def nearest_target(cc: int, shared_bytes: int) -> Target | None:
    """The newest target whose instructions and shared memory a card has; None before sm_80."""
    usable = [
        target
        for target in TARGETS.values()
        if target.cc <= cc
        and target.shared_bytes <= shared_bytes
        and (target.cc == cc or not target.has_wgmma)
    ]
    return max(usable, key=lambda target: target.cc, default=None)
