"""The kernel flags of `tileprof gemm`. `problem.py` declares the problem's."""

import re
from collections.abc import Collection, Sequence

from ...errors import BadValue
from ...flags.values import Flag, Parser, booleans, integers, kernels_flag, lookup, one_of
from ..config import SPLIT_MODES
from ..families.catalog import FAMILIES
from ..instructions import TCGEN05_SCHEDULES
from ..scales import BLOCK_SIZES
from .kernel_names import read_name

_SIZE = integers(most=4096)
_COUNT = integers(most=64)


def _smem_layout(item: str) -> Sequence[str]:
    match = re.fullmatch(r"swizzled:([0-9]{1,2}):([0-9]{1,2}):([0-9]{1,2})", item.lower())
    if not match:
        known = {name: name for name in ("plain", "padded", "swizzled")}
        return [lookup(item, known, "layout", (*known, "swizzled:B:M:S"))]
    bits, base, shift = map(int, match.groups())
    if shift < bits or bits + base + shift > 24:
        raise BadValue("a swizzle B:M:S needs S >= B and B + M + S <= 24, as in swizzled:3:3:3")
    return [f"swizzled:{bits}:{base}:{shift}"]


def _copy_bytes(item: str) -> Sequence[int]:
    return [lookup(item, {str(n): n for n in (1, 2, 4, 8, 16)}, "width")]


def _op_class(item: str) -> Collection[str | None]:
    if item.lower() in ("wmma", "wmmatensorop", "sptensorop"):
        raise BadValue("tileprof has no WMMA or sparse kernels; choose from tensorop, simt")
    return one_of("tensorop", "simt", **dict.fromkeys(("*", "unknown")))(item)


def _only(value: str, why: str, *also: str) -> Parser:
    def parse(item: str) -> Sequence[str]:
        if item.lower() not in (value, *also):
            raise BadValue(f"{why}; give {value} or leave the flag out")
        return [value]

    return parse


def _gemm_kind(item: str) -> Collection[str]:
    if item.lower() in ("grouped", "grouped_gemm"):
        return ["grouped"]
    why = "tileprof has only dense real GEMM, and grouped_gemm"
    return _only("universal", why, "gemm", "batched", "array")(item)


def _axes(stem: str, axes: str, parse: Parser, help: str) -> list[Flag]:
    return [Flag(f"{stem}_{axis}", parse, "N", help.format(axis)) for axis in axes]


KERNEL_FLAGS = [
    Flag("swizzle_size", integers(), "N", "Visit the tiles in bands of this width."),
    Flag(
        "raster_order",
        one_of("along_m", "along_n", "heuristic", heuristic=None, h=None, m="along_m", n="along_n"),
        "ORDER",
        "The order in which tiles are visited: along_m, along_n or heuristic.",
    ),
    Flag("split_k_slices", integers(most=65536), "N", "Split k into this many slices."),
    Flag(
        "split_k_mode",
        one_of(*SPLIT_MODES),
        "MODE",
        "How k is split and summed: serial, parallel or stream (Stream-K).",
    ),
    *_axes("cta", "mnk", _SIZE, "Size of a thread block's tile along {}."),
    *_axes("cluster", "mn", _COUNT, "Thread blocks in a cluster along {}."),
    Flag("cluster_k", _COUNT, "N", "Split k among this many blocks of a cluster."),
    Flag("stages", integers(most=256, open_at=0), "N", "Depth of the shared-memory pipeline."),
    *_axes("warps", "mnk", _COUNT, "Warps in a block along {}."),
    *_axes("inst", "mnk", _SIZE, "Size of the MMA instruction along {}."),
    Flag(
        "schedule",
        one_of(*FAMILIES, *TCGEN05_SCHEDULES),
        "NAME",
        "The kernel's design: cooperative or pingpong (TMA and wgmma), multistage (cp.async), "
        "block (tiny problems) or narrow (quantized weights). A B200 also has 1sm and 2sm.",
    ),
    Flag(
        "cta_batch",
        integers(most=256),
        "N",
        "Problems for each thread block, with --schedule=block.",
    ),
    Flag(
        "consumers",
        _COUNT,
        "N",
        "Warpgroups that run wgmma: 1 to 3, or up to 4 for narrow weights.",
    ),
    Flag("swap_ab", booleans, "BOOL", "Compute the transposed product, for a small m.", True),
    Flag(
        "use_pdl",
        booleans,
        "BOOL",
        "Overlap each launch with the one before it (programmatic dependent launch).",
        True,
    ),
    Flag(
        "smem_layout",
        _smem_layout,
        "NAME",
        "Layout of the tiles in shared memory: plain, padded, swizzled or swizzled:B:M:S.",
    ),
    Flag(
        "copy_bytes", _copy_bytes, "N", "Widest copy to shared memory, in bytes: 1, 2, 4, 8 or 16."
    ),
    Flag("op_class", _op_class, "NAME", "tensorop for tensor cores, or simt for plain FMA."),
    kernels_flag(read_name),
]

# cutlass_profiler's operations that are a GEMM with some flags. Its scales' sizes imply them too.
OTHER_NAMES = {
    "blockwise_gemm": {"scales": "block"},
    "block_scaled_gemm": {"scales": "micro"},
    "grouped_gemm": {"m_is_one_groups": "true"},
}

_NO_RUN_TIME_TYPES = _only("invalid", "types are fixed by --A and --B")
REPORT_FLAGS = [
    Flag("gemm_kind", _gemm_kind, "", "", means={"grouped": OTHER_NAMES["grouped_gemm"]}),
    Flag("runtime_input_datatype_a", _NO_RUN_TIME_TYPES, "", ""),
    Flag("runtime_input_datatype_b", _NO_RUN_TIME_TYPES, "", ""),
    # It only lets cutlass_profiler run kernels for reordered weights, and ours all are.
    Flag("enable_sm90_mixed_dtype_shuffle_test", booleans, "", "", is_switch=True),
    *(Flag(f"cluster_{axis}_fallback", integers(0), "", "") for axis in "mnk"),
    Flag(
        "scale_vec_size_m", _only("1", BLOCK_SIZES), "", "", implies=OTHER_NAMES["blockwise_gemm"]
    ),
    Flag("min_cc", integers(0), "", ""),
    Flag("max_cc", integers(0), "", ""),
]

ALIASES = {
    "activation": "d_transform",
    "epilogue::alpha": "alpha",
    "epilogue::beta": "beta",
    "opcode_class": "op_class",
    "accumulator_type": "accum",
    "threadblock_stages": "stages",
    "minimum_compute_capability": "min_cc",
    "maximum_compute_capability": "max_cc",
    **{f"runtime_input_datatype::{x}": f"runtime_input_datatype_{x}" for x in "ab"},
    **{
        f"{alias}::{axis}": name.format(axis)
        for axis in "mnk"
        for alias, name in (
            ("problem_size", "{}"),
            ("threadblock_shape", "cta_{}"),
            ("cluster_shape", "cluster_{}"),
            ("cluster_shape_fallback", "cluster_{}_fallback"),
            ("warp_count", "warps_{}"),
            ("instruction_shape", "inst_{}"),
        )
    },
}
