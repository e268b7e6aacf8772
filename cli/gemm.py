"""The flags and columns of `tileprof gemm`."""

import re
from collections.abc import Sequence

from ..ops.gemm.config import SCHEDULES, SPLIT_MODES
from ..ops.gemm.problem import VOID, MatrixFlag
from ..ops.gemm.request import GemmRequest
from ..ops.gemm.suites import SUITES
from ..reports.rows import Columns
from . import values
from .operation import Operation
from .values import BadValue, Flag, booleans, integers, one_of, reals

_TYPES = ("f16", "bf16", "tf32", "f32", "f64", "fe4m3", "fe5m2", "s8", "s32")
_LAYOUTS = {"row": "row", "t": "row", "column": "column", "col": "column", "n": "column"}
_OPEN = ("*", "unknown", "")
_SIZE = integers(most=4096)
_COUNT = integers(most=64)


def _matrix(item: str) -> Sequence[MatrixFlag]:
    name, _, layout = (part.strip() for part in item.lower().partition(":"))
    if not item:
        raise BadValue("give a type and a layout, such as f16:row")
    void = name == VOID
    return [
        MatrixFlag(
            None if void or name in _OPEN else values.dtype(name, _TYPES),
            None
            if layout in _OPEN
            else values.lookup(layout, _LAYOUTS, "layout", ("row", "column")),
            void,
        )
    ]


def _smem_layout(item: str) -> Sequence[str]:
    match = re.fullmatch(r"swizzled:([0-9]{1,2}):([0-9]{1,2}):([0-9]{1,2})", item.lower())
    if not match:
        known = {name: name for name in ("plain", "padded", "swizzled")}
        return [values.lookup(item, known, "layout", (*known, "swizzled:B:M:S"))]
    bits, base, shift = map(int, match.groups())
    if shift < bits or bits + base + shift > 24:
        raise BadValue("a swizzle B:M:S needs S >= B and B + M + S <= 24, as in swizzled:3:3:3")
    return [f"swizzled:{bits}:{base}:{shift}"]


def _copy_bytes(item: str) -> Sequence[int]:
    return [values.lookup(item, {str(n): n for n in (1, 2, 4, 8, 16)}, "width")]


def _only(value: str, why: str, *also: str) -> values.Parser:
    def parse(item: str) -> Sequence[str]:
        if item.lower() not in (value, *also):
            raise BadValue(f"{why}; give {value} or leave the flag out")
        return [value]

    return parse


def _axes(stem: str, axes: str, parse: values.Parser, help: str) -> list[Flag]:
    return [Flag(f"{stem}_{axis}", parse, "N", help.format(axis)) for axis in axes]


PROBLEM_FLAGS = [
    Flag("m", integers(), "N", "Rows of A and D. [1024]"),
    Flag("n", integers(), "N", "Columns of B and D. [1024]"),
    Flag("k", integers(), "N", "Columns of A, rows of B. [1024]"),
    Flag("A", _matrix, "TYPE:LAYOUT", "f16, bf16, tf32, f32, f64, e4m3, e5m2 or s8. [f16:row]"),
    Flag("B", _matrix, "TYPE:LAYOUT", "[A's type, column]"),
    Flag("C", _matrix, "TYPE:LAYOUT", "Or void, for no C. [as D]"),
    Flag("D", _matrix, "TYPE:LAYOUT", "[as C, else the inputs' usual output type, row]"),
    Flag("alpha", reals, "X", "[1]"),
    Flag("beta", reals, "X", "At 0, C is not read. [0]"),
    Flag("batch_count", integers(), "N", "Independent problems in one launch. [1]"),
    Flag("accum", values.dtypes, "TYPE", "Type of the sums. [f32; f64; s32]"),
    Flag("fast_accum", booleans, "BOOL", "Leave fp8 sums in the tensor cores' short form.", True),
]

KERNEL_FLAGS = [
    Flag("swizzle_size", integers(), "N", "Width of the bands in which tiles are visited."),
    Flag(
        "raster_order",
        one_of("along_m", "along_n", "heuristic", heuristic=None, h=None, m="along_m", n="along_n"),
        "ORDER",
        "along_m, along_n or heuristic: the direction of those bands.",
    ),
    Flag("split_k_slices", integers(most=65536), "N", "Parts that k is cut into."),
    Flag("split_k_mode", one_of(*SPLIT_MODES), "MODE", "serial, parallel or stream."),
    *_axes("cta", "mnk", _SIZE, "Block tile along {}."),
    *_axes("cluster", "mn", _COUNT, "Blocks of a cluster along {}."),
    Flag("stages", integers(most=256, open_at=0), "N", "Depth of the shared-memory pipeline."),
    *_axes("warps", "mnk", _COUNT, "Warps along {}."),
    *_axes("inst", "mnk", _SIZE, "Instruction shape along {}."),
    Flag("schedule", one_of(*SCHEDULES), "NAME", "cooperative, pingpong or multistage."),
    Flag("consumers", _COUNT, "N", "Warpgroups that run wgmma: 1 to 3."),
    Flag("swap_ab", booleans, "BOOL", "Compute the transposed product, for a small m.", True),
    Flag("use_pdl", booleans, "BOOL", "Overlap a launch with the one before. [false]", True),
    Flag("smem_layout", _smem_layout, "NAME", "plain, padded, swizzled or swizzled:B:M:S."),
    Flag("copy_bytes", _copy_bytes, "N", "Widest copy to shared memory: 1, 2, 4, 8 or 16."),
    Flag("op_class", one_of("tensorop", "simt"), "NAME", "tensorop or simt."),
]

_NO_RUN_TIME_TYPES = _only("invalid", "types are fixed by --A and --B")
REPORT_FLAGS = [
    Flag("gemm_kind", _only("universal", "tileprof has only dense real GEMM"), "", ""),
    Flag("runtime_input_datatype_a", _NO_RUN_TIME_TYPES, "", ""),
    Flag("runtime_input_datatype_b", _NO_RUN_TIME_TYPES, "", ""),
    Flag(
        "enable_sm90_mixed_dtype_shuffle_test",
        _only("false", "there are no such kernels", "0"),
        "",
        "",
    ),
    Flag("cluster_k", _only("1", "clusters do not span k (see --split_k_slices)"), "", ""),
    *(Flag(f"cluster_{axis}_fallback", integers(0), "", "") for axis in "mnk"),
    Flag("min_cc", integers(0), "", ""),
    Flag("max_cc", integers(0), "", ""),
]

COLUMNS = Columns(
    before_measures=(
        *("gemm_kind", "m", "n", "k", "A", "B", "C", "D", "alpha", "beta"),
        *("split_k_mode", "split_k_slices", "batch_count", "raster_order"),
        *("runtime_input_datatype_a", "runtime_input_datatype_b", "use_pdl"),
        *("enable_sm90_mixed_dtype_shuffle_test", "swizzle_size", "op_class", "accum"),
        *("cta_m", "cta_n", "cta_k", "cluster_m", "cluster_n", "cluster_k"),
        *("cluster_m_fallback", "cluster_n_fallback", "cluster_k_fallback", "stages"),
        *("warps_m", "warps_n", "warps_k", "inst_m", "inst_n", "inst_k", "min_cc", "max_cc"),
    ),
    after_measures=("schedule", "consumers", "swap_ab", "fast_accum", "smem_layout", "copy_bytes"),
)

GEMM = Operation(
    name="gemm",
    help="Build, check and time D = alpha * A * B + beta * C beside cuBLAS.",
    problem_flags=PROBLEM_FLAGS,
    kernel_flags=KERNEL_FLAGS,
    report_flags=REPORT_FLAGS,
    columns=COLUMNS,
    legend="Kernel: s stages, c cluster, g warpgroups, w warps, M/N order and band, k/ slices.",
    make_request=GemmRequest.from_flags,
    suites=SUITES,
)
