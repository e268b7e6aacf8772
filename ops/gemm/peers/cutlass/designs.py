"""The kernels that the library has for a problem, as they really run.

Asking the library takes seconds, for its imports, and some of its metadata is not what it builds.
So this list is plain Python, and a test holds it against the library's.
"""

from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import NamedTuple

from ....dtypes import BF16, F16, F32, FP8, S8, S32
from ....hardware.targets import Target
from ....protocol import Cells
from ...epilogue import IDENTITY
from ...instructions import WGMMA_M, Shape
from ...problem import GemmProblem
from .. import limits

AMPERE, HOPPER = "Sm80TensorOpGemmOperator", "Sm90StaticPersistentGemmOperator"
PLAIN, FALLING_BACK = "PersistentDenseGemmOperator", "PersistentDenseGemmPreferredClusterOperator"
FUSED, SKINNY = "PersistentDenseGemmEFCOperator", "TgvGemmOperator"
GROUPED = "ContiguousOffset2D3DGemmDenseOperator"
MICROSCALED = "PersistentDenseBlockScaledGemmOperator"

# In the language of its epilogues, which builds no silu, no gelu and no `x * x`.
ACTIVATIONS = {
    IDENTITY: "x",
    "relu": "relu(x)",
    "silu": "x * sigmoid(x)",
    "gelu_tanh": "x * sigmoid(x * (x * 0.0713548163 * x + 1.5957691216))",
}
_SIDES = (1, 2, 4, 8, 16)
_FALLBACK = (2, 1)

Pair = tuple[int, int]


class Design(NamedTuple):
    """As in CUTLASS's names, the tile of a 2sm kernel is that of a pair of blocks."""

    operator: str
    schedule: str
    tile: Shape  # Its m cuts the problem's m, also where the operands are swapped.
    cluster: Pair = (1, 1)
    fallback: Pair | None = None

    @property
    def is_tcgen05(self) -> bool:
        return self.operator not in (AMPERE, HOPPER)

    @property
    def sms(self) -> int:
        """That share a tile."""
        return 2 if self.schedule.startswith("2sm") else 1

    def flags(self) -> Cells:
        clusters = {"cluster_{}": self.cluster}
        if self.is_tcgen05:
            clusters["cluster_{}_fallback"] = self.fallback or self.cluster
        return {
            "schedule": self.schedule,
            **{f"cta_{axis}": x for axis, x in zip("mnk", self.tile, strict=True)},
            **{
                name.format(axis): x
                for name, pair in clusters.items()
                for axis, x in zip("mn", pair, strict=True)
            },
        }


@cache
def values(design: Design, element_bits: int) -> Cells:
    """Return all that is known of a kernel before it is built."""
    (m, n, _), k, is_swapped = design.tile, 256 // element_bits, design.operator == SKINNY
    consumers = 2 if (m, n) == (128, 256) else 1
    inst, more = {
        AMPERE: ((16, 8, k), {"warps_m": 2, "warps_n": 2, "warps_k": 1, "min_cc": 80}),
        HOPPER: ((WGMMA_M, n, k), {"consumers": consumers, "min_cc": 90, "max_cc": 90}),
    }.get(design.operator, ((n, m, k) if is_swapped else (m, n, k), {"min_cc": 100}))
    return {
        **{f"cluster_{axis}_fallback": x for axis, x in zip("mn", design.cluster, strict=True)},
        **design.flags(),
        **{f"inst_{axis}": x for axis, x in zip("mnk", inst, strict=True)},
        "op_class": "tensorop",
        "swap_ab": is_swapped,
        "use_pdl": False,
        "cluster_k": 1,
        "cluster_k_fallback": 1,
        "split_k_mode": "serial",
        "split_k_slices": 1,
        **more,
    }


def is_fused(p: GemmProblem) -> bool:
    return (p.alpha, p.beta, p.epilogue.d_transform) != (1, 0, IDENTITY) or "bias" in p.storage


def lacks(p: GemmProblem, target: Target) -> str:
    source, floats = p.a.dtype, (F16, BF16, F32)
    outputs = {F16: (F16,), S32: (S32, F32)}.get(p.accum, (*floats, *FP8))
    taken = ("batch_count", "fast_accum")
    if not target.has_tcgen05 and (p.groups or p.is_microscaled or is_fused(p)):
        return "it has groups, microscales and epilogues only for sm_100a and sm_103a"
    if p.is_microscaled:
        lack = limits.other_flags(p, "batch_count", "scales", beside="microscales")
        lack = lack or ("" if p.d.dtype in outputs else f"it writes no {p.d.dtype} D")
    elif p.groups:
        lack = limits.other_types(p, (F16, BF16, *FP8), floats) or limits.other_sums(p)
        lack = lack or limits.other_flags(p, *taken, *limits.GROUPS, beside="groups")
        lack = lack or limits.other_layouts(p, "bd")
    elif is_fused(p):
        lack = limits.other_types(p, (F16, BF16, *FP8), floats) or limits.other_sums(p)
        lack = lack or limits.other_flags(p, *taken, "alpha", "beta", "bias", "d_transform")
        lack = lack or _lacks_in_epilogue(p)
    elif target.has_wgmma or target.has_tcgen05:
        lack = limits.other_types(p, (F16, BF16, *FP8, S8), outputs)
        lack = lack or limits.other_flags(p, *taken)
        if target.has_wgmma and source.bits == 8:
            lack = lack or limits.other_layouts(p, "ab")
        if target.has_wgmma and source in FP8 and not p.fast_accum:
            lack = lack or "its Hopper kernels never widen their fp8 sums; add --fast_accum"
    else:
        lack = limits.other_types(p, (F16, BF16), floats) or limits.other_sums(p)
        lack = lack or limits.other_flags(p, *taken)
    return lack or limits.unaligned(p)


def _lacks_in_epilogue(p: GemmProblem) -> str:
    if p.epilogue.d_transform not in ACTIVATIONS:
        return f"it has no {p.epilogue.d_transform} epilogue"
    if p.epilogue.bias == "m":
        return "it adds no bias along m"
    if p.reads_c and p.c != p.d:
        return "its C has the type and layout of D"
    return limits.other_layouts(p, "d")


def designs(p: GemmProblem, target: Target) -> tuple[Design, ...]:
    """For a problem that it does not lack."""
    if p.is_microscaled or p.groups or is_fused(p):
        operator = MICROSCALED if p.is_microscaled else GROUPED if p.groups else FUSED
        return _designs((operator,), p.a.dtype.bits)
    operators = [HOPPER] * target.has_wgmma + [PLAIN, FALLING_BACK] * target.has_tcgen05
    source, result = p.a.dtype, p.d.dtype
    if p.accum == F32:
        is_layer = (
            not limits.other_layouts(p, "abd") and result in (F32, source) and result.bits > 8
        )
        operators += [SKINNY] * (target.has_tcgen05 and is_layer)
        operators += [AMPERE] * (source.bits == 16 and result.bits > 8)
    return _designs((*operators,), source.bits)


@cache
def _designs(operators: tuple[str, ...], element_bits: int) -> tuple[Design, ...]:
    return tuple(x for operator in operators for x in _of(operator, 1024 // element_bits))


def _of(operator: str, k: int) -> Iterator[Design]:
    if operator == AMPERE:  # It lists four tiles, and builds this one for each.
        yield Design(operator, "multistage", Shape(128, 128, 32))
    elif operator == HOPPER:
        for m, n, *cluster in product((64, 128), (64, 128, 256), (1, 2), (1, 2)):
            yield Design(operator, "cooperative", Shape(m, n, k), (cluster[0], cluster[1]))
    elif operator == SKINNY:
        yield from (Design(operator, "1sm", Shape(m, 64, 128)) for m in (8, 16, 32))
    else:
        yield from _persistent(operator, k)


def _persistent(operator: str, k: int) -> Iterator[Design]:
    tiles = [*product((64, 128, 256), (32, 64, 128, 256))]
    clusters = [(m, n) for m, n in product(_SIDES, _SIDES) if m * n <= _SIDES[-1]]
    if operator == GROUPED:
        tiles = [(64, 128), (128, 128), (256, 128), (256, 256)]
        clusters = [*product((1, 2, 4), (1, 2, 4))]
    if operator == MICROSCALED:
        tiles, clusters = [*product((128, 256), (64, 128, 192))], [*product((2, 4), (1, 2, 4))]
    fallback = _FALLBACK if operator == FALLING_BACK else None
    orders = ("", "_dynamic") if operator in (PLAIN, FALLING_BACK) else ("",)
    for sms, order, (m, n), cluster in product((2, 1), orders, tiles, clusters):
        rows = (128,) if operator == MICROSCALED else (64, 128)  # Of one block.
        falls_back = not fallback or (cluster != fallback and cluster[0] % fallback[0] == 0)
        if m // sms in rows and cluster[0] % sms == 0 and falls_back:
            yield Design(operator, f"{sms}sm{order}", Shape(m, n, k), cluster, fallback)
