"""Other ways to give a problem, in tileprof's own terms.

cutlass_profiler gives each group's own sizes, and has narrow weights as A. A model's config gives
tokens.
"""

import math
import re
from collections.abc import Callable, Collection, Sequence
from fractions import Fraction
from typing import Any

from ...dtypes import FP8
from ...errors import BadValue, Refusal
from ...flags.kernel_names import Flags
from ...flags.values import Flag, booleans, integers
from ...scalars import MAX_EXTENT
from ..epilogue import ACTIVATIONS, IDENTITY
from ..groups import EVEN, SIZES_FLAG
from ..operands import MatrixFlag
from ..weights.formats import WIDE
from .passes import PASS_FLAG, in_pass

_TURNED = {"row": "column", "column": "row", "along_m": "along_n", "along_n": "along_m"}
_TURNED |= {"m": "n", "n": "m"}
_EXCHANGED = (
    *(("A", "B"), ("m", "n"), ("lda", "ldb"), ("a_transform", "b_transform")),
    *(("cta_m", "cta_n"), ("cluster_m", "cluster_n")),
)
_NARROW_A = (
    "A is the narrow operand, as in cutlass_profiler, so the rows are the transposed problem's: "
    "A and B change places, as do m and n. The weights are reordered beforehand."
)
_OPEN_SCALES = " The scales of cutlass_profiler's kernels are --scales=column."
_SHAPE = re.compile(r"([0-9]{1,10})x([0-9]{1,10})x([0-9]{1,10})")


class _Shapes(tuple[tuple[int, ...], ...]):
    """Each group's m, n and k."""

    def __str__(self) -> str:
        return "".join(f"[{m}x{n}x{k}]" for m, n, k in self)

    @property
    def varies_in_n(self) -> bool:
        return len({n for _, n, _ in self}) > 1

    @property
    def sizes(self) -> str:
        (text,) = SIZES_FLAG.parse("+".join(str(x[self.varies_in_n]) for x in self))
        return str(text)


def _read_shapes(item: str) -> Sequence[_Shapes]:
    text = re.sub(r"\s", "", item.strip("\"'").lower())
    found = [(word, _SHAPE.fullmatch(word)) for word in text.strip("[]").split("][")]
    if wrong := [word for word, match in found if not match]:
        raise BadValue(f"{wrong[0][:40]!r} is not one group's mxnxk, as in [128x256x64][32x256x64]")
    shapes = _Shapes(tuple(map(int, match.groups())) for _, match in found if match)
    varying = [
        name for name, x in zip("mnk", zip(*shapes, strict=True), strict=True) if len(set(x)) > 1
    ]
    if varying not in ([], ["m"], ["n"]):
        raise BadValue(
            f"the groups differ in {' and '.join(varying)}, "
            "and tileprof's differ in m alone or in n alone"
        )
    if not all(0 < x <= MAX_EXTENT for x in (shapes[0][not shapes.varies_in_n], shapes[0][2])):
        raise BadValue(f"the sizes that all groups share are from 1 to {MAX_EXTENT:,}")
    return [shapes] if shapes.sizes else []


def _read_ratio(item: str) -> Collection[int | Fraction]:
    if re.fullmatch(r"[1-9][0-9]{0,3}/[1-9][0-9]{0,3}", item):
        return [Fraction(item)]
    return integers(most=1024)(item)


FORM_FLAGS = [
    Flag(
        "problem_sizes",
        _read_shapes,
        "[MxNxK]...",
        "The sizes of each group of a grouped GEMM.",
    ),
    # cutlass_profiler's names for a grouped GEMM and its kernels mean this.
    Flag("m_is_one_groups", booleans, "BOOL", "", is_switch=True),
    # m counts tokens, and each goes to so many of this GPU's groups, on average.
    Flag("rows_per_token", _read_ratio, "N", ""),
    # The other flags are a layer's, and the problem is one of its products in training.
    PASS_FLAG,
]
_NAMES = frozenset(flag.name for flag in FORM_FLAGS)


def in_own_terms(flags: Flags, notice: Callable[[str], None]) -> Flags:
    """Return one point's flags without those of `FORM_FLAGS`. It raises Refusal."""
    if PASS_FLAG.name in flags:
        layer = {name: value for name, value in flags.items() if name != PASS_FLAG.name}
        return in_pass(in_own_terms(layer, notice), flags[PASS_FLAG.name])
    if _NAMES.isdisjoint(flags):
        if not _has_narrow_a(flags):
            return flags
        notice(_NARROW_A + ("" if "scales" in flags else _OPEN_SCALES))
        return _transposed(flags)
    own = {name: value for name, value in flags.items() if name not in _NAMES}
    cut = flags.get("group_dim", "m")
    if shapes := flags.get("problem_sizes"):
        if given := [x for x in ("m", "n", "k", "group_sizes", "rows_per_token") if x in flags]:
            raise Refusal(f"--problem_sizes and --{given[0]} both give sizes", dict.fromkeys(given))
        if cut == "k":
            reason = "--problem_sizes cuts m or n; with --group_dim=k, give --group_sizes"
            raise Refusal(reason, {"group_dim": None})
        m, n, k = shapes[0]
        if shapes.varies_in_n:
            notice(
                "The groups differ in n, so the rows are the transposed problem's, with that as m."
            )
            own, n = _transposed(own), m
        return {**own, "n": n, "k": k, "group_sizes": shapes.sizes}
    factor = flags.get("rows_per_token", 1)
    has_total = "rows_per_token" in flags or own.get("group_sizes", "")[:1].isdigit()
    if flags.get("m_is_one_groups") and not has_total:
        own = {"num_groups": 1, "group_sizes": EVEN, **own}
        factor *= own["num_groups"]
    if factor == 1:
        return own
    if (m := math.ceil(own.get(cut, 1024) * factor)) > MAX_EXTENT:
        raise Refusal(f"the groups have {m:,} rows in all; the limit is {MAX_EXTENT:,}")
    return {**own, cut: m}


def _has_narrow_a(flags: Flags) -> bool:
    """Groups and gates have no transposed form."""
    a, b = (getattr(flags.get(name), "dtype", None) for name in "AB")  # A model's may be text.
    if not (a and b in (*WIDE, *FP8) and a.bits < b.bits):
        return False
    is_gate = ACTIVATIONS[flags.get("d_transform", IDENTITY)].is_gate
    return not (is_gate or "num_groups" in flags or "group_sizes" in flags)


def _transposed(flags: Flags) -> dict[str, Any]:
    """What is left open takes the transposed problem's defaults."""
    names = {a: b for pair in _EXCHANGED for a, b in (pair, pair[::-1])}

    def turned(name: str, value: Any) -> Any:
        if isinstance(value, MatrixFlag):
            return value._replace(layout=_TURNED.get(value.layout or ""))
        return _TURNED.get(value, value) if name in ("raster_order", "bias") else value

    return {names.get(name, name): turned(name, value) for name, value in flags.items()}
