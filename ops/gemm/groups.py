"""A grouped GEMM's flags, and the sizes of its groups.

A's rows are cut into consecutive groups, and each is multiplied by its own B. Or k is cut, and
each group has its own D.
"""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from ..errors import BadValue, Refusal
from ..flags.problem_fields import ProblemFlag, Role
from ..flags.values import integers, lookup, one_of
from ..hardware.banks import WARP
from ..scalars import MAX_EXTENT

MAX_GROUPS = WARP * WARP  # A warp finds a tile's group in two steps.
EVEN, RANDOM = "even", "random"
ROUTINGS = (EVEN, RANDOM, "skewed")
_SKEW = 1.25  # Of Zipf's law. The largest 2 of 8 groups, or 6 of 128, take 60% of the rows.


def _read_sizes(item: str) -> Sequence[str]:
    if not re.search(r"[0-9]", item):
        return [lookup(item, {x: x for x in ROUTINGS}, "value", (*ROUTINGS, "100+0+28"))]
    parts = [part.strip() for part in item.split("+")]
    if wrong := [x for x in parts if not re.fullmatch(r"[0-9]{1,20}", x)]:
        raise BadValue(f"{wrong[0]!r} is no number of rows; join the sizes with +, as in 100+0+28")
    if len(parts) > MAX_GROUPS:
        raise BadValue(f"these are {len(parts):,} groups; the limit is {MAX_GROUPS:,}")
    if not 0 < (total := sum(map(int, parts))) <= MAX_EXTENT:
        raise BadValue(
            f"the sizes add up to {total:,}, and their sum is from 1 to {MAX_EXTENT:,}; "
            "join all of a problem's sizes with +, as in 100+0+28"
        )
    return ["+".join(str(int(part)) for part in parts)]


COUNT_FLAG = ProblemFlag(
    "num_groups",
    integers(most=MAX_GROUPS),
    "N",
    "Cut A's m rows into this many groups, each with its own B.",
    role=Role.BATCH,
    label="in {value} groups",
)
SIZES_FLAG = ProblemFlag(
    "group_sizes",
    _read_sizes,
    "SIZES",
    "The groups' sizes: even, random, skewed, or numbers such as 100+0+28. [random]",
    role=Role.BATCH,
    label="of sizes {value}",
)
DIM_FLAG = ProblemFlag(
    "group_dim",
    one_of("m", "k"),
    "m|k",
    "The dimension that the groups cut. With k, each group has its own D. [m]",
    role=Role.BATCH,
    label="along {value}",
)
GROUP_FLAGS = (COUNT_FLAG.name, SIZES_FLAG.name, DIM_FLAG.name)


def _written(text: str | None) -> tuple[int, ...]:
    return () if text is None or text in ROUTINGS else tuple(map(int, text.split("+")))


def completed_groups(flags: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return a grouped problem's flags, with those that follow from them. It raises Refusal."""
    text = flags.get("group_sizes") or RANDOM
    sizes, dim = _written(text), flags.get(DIM_FLAG.name) or "m"
    follows = {dim: sum(sizes), "num_groups": len(sizes)} if sizes else {}
    for name, value in follows.items():
        if flags.get(name, value) != value:
            reason = f"--group_sizes={text} means --{name}={value}, not {flags[name]}"
            raise Refusal(reason, {name: None})
    if not (sizes or flags.get("num_groups")):
        given = f"group_sizes={text}" if flags.get("group_sizes") else f"group_dim={dim}"
        raise Refusal(f"--{given} needs --num_groups", {"num_groups": 8})
    if flags.get("batch_count", 1) > 1:
        reason = "--batch_count: the groups of a grouped GEMM take the place of a batch"
        raise Refusal(reason, {"batch_count": None})
    return {**flags, **follows, "group_sizes": text, DIM_FLAG.name: None if dim == "m" else dim}


def routing_at(text: str | None, total: int, count: int | None) -> str | None:
    """Return `--group_sizes` for other sizes of the problem. Written sizes fit only their own."""
    sizes = _written(text)
    return RANDOM if sizes and (sum(sizes), len(sizes)) != (total, count) else text


@lru_cache(maxsize=1024)
def group_sizes(text: str, total: int, count: int, seed: int) -> tuple[int, ...]:
    if text == EVEN:
        return tuple(total // count + (i < total % count) for i in range(count))
    if written := _written(text):
        return written
    import numpy as np

    generator = np.random.RandomState(
        divmod(seed, 2**32)
    )  # numpy never changes this one's numbers.
    shares = (generator.permutation(count) + 1.0) ** (0 if text == RANDOM else -_SKEW)
    return tuple(generator.multinomial(total, shares / shares.sum()).tolist())


def capacity(count: int | None) -> int:
    """Return the most groups that the kernel for this many takes: a power of two for each lane."""
    return max(WARP, 1 << (count - 1).bit_length()) if count else 0
