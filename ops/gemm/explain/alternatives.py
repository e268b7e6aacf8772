"""The cases that differ from one in a single respect, for each cause of its slowness."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from ...errors import Refusal
from ...hardware.targets import Card
from ..case import GemmCase
from ..choose.request import GemmRequest
from ..config import GemmConfig
from ..families.rules import INST, WARPS

_ORDER = ("raster_order", "swizzle_size")
_SPLIT = ("split_k_mode", "split_k_slices", "cluster_k")
_CLUSTER = ("cluster_m", "cluster_n", *_ORDER)
_THREADS = (*WARPS, "consumers", "cta_batch")
_TILE = ("cta_m", "cta_n", "cta_k", "stages", "swap_ab", "inst_n", *_THREADS, *_CLUSTER, *_SPLIT)
_SCHEDULE = ("schedule", "stages", "inst_n", *_THREADS)
_FAMILY = (*_SCHEDULE, *INST, "op_class", "smem_layout", "copy_bytes", "cta_k")
# For each cause, the sets of flags that are left to the cost model again, the smallest first.
_REOPENED: Mapping[str, Sequence[Sequence[str]]] = {
    "instruction": [INST, _FAMILY, (*_FAMILY, *_TILE)],
    "waves": [_SPLIT, _CLUSTER, _TILE],
    "padding": [_CLUSTER, _TILE],
    "memory": [_ORDER, _TILE],
    "l2": [_CLUSTER, _TILE],
    "shared": [("inst_n", *_THREADS), _TILE],
    "stages": [("stages",), ("stages", "cta_k"), _TILE],
    "spills": [_THREADS, _TILE],
    "conflicts": [("smem_layout",)],
    "copies": [("copy_bytes",)],
    "warps": [_THREADS, _SCHEDULE, _TILE],
    "epilogue": [_SCHEDULE, (*_SCHEDULE, *_TILE)],
    "split": [_SPLIT, _TILE],
    "issue": [_THREADS, (*_FAMILY, *_TILE)],
    "decoding": [("inst_n", *_THREADS), _TILE],
}


def alternatives(case: GemmCase, card: Card, topic: str) -> Iterator[GemmCase]:
    flags = case.flags()
    for reopened in _REOPENED.get(topic, ()):
        kept = tuple((x, flags[x]) for x in GemmConfig._fields if x in flags and x not in reopened)
        with suppress(Refusal):
            yield GemmRequest(case.problem, kept).best_for_its_size(card)
