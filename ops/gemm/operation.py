"""GEMM as an operation: its flags, columns and notices, and the parts that profile it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from ..calls import CallReaders
from ..columns import COMMON, IMPL, PEERS, PROVENANCE, Columns
from ..flags.kernel_names import Flags
from ..flags.values import Values
from ..hardware.targets import Card
from ..operation import Operation
from ..verify.workload import Workload
from .case import GemmCase
from .check.example import example
from .choose.request import GemmRequest
from .explain.mends import mends
from .explain.remedies import analysis
from .fields import PITCH_FLAGS, with_pitches_apart
from .inputs.cublaslt_log import log_entry
from .inputs.help_sections import HELP_SECTIONS
from .inputs.kernel_flags import ALIASES, KERNEL_FLAGS, OTHER_NAMES, REPORT_FLAGS
from .inputs.kernel_names import read_name
from .inputs.models.rows import model_rows
from .inputs.own_terms import FORM_FLAGS, in_own_terms
from .inputs.suites import SUITES
from .inputs.synonyms import SYNONYMS
from .inputs.torch_calls import TORCH_OPS, is_gemm_kernel
from .instructions import WGMMA_M
from .operands import MatrixFlag
from .peers.catalog import LIBRARIES
from .problem import PROBLEM_FLAGS, TRANSFORM_FLAGS, GemmProblem
from .weights.formats import GROUP_SIZE_FLAG, ZERO_POINTS_FLAG

if TYPE_CHECKING:
    import torch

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
    last=(
        "cta_batch",
        *TRANSFORM_FLAGS,
        "dist",
        *COMMON,
        *PROVENANCE,
        *IMPL,
        "bias",
        "scales",
        "num_groups",
        "group_sizes",
        *PITCH_FLAGS.values(),
        GROUP_SIZE_FLAG.name,
        ZERO_POINTS_FLAG.name,
        *PEERS,
        "group_dim",
        "scale_vec_size_n",
    ),
)


def _workload(problem: GemmProblem, device: torch.device, copies: int) -> Workload:
    from .check.workload import GemmWorkload

    return GemmWorkload(problem, device, copies)


def _any_m(problem: GemmProblem, card: Card, ms: Iterable[int]) -> list[GemmCase]:
    from .choose.any_m import cases_for

    return cases_for(problem, card, ms)


def _notices(flags: Flags) -> Iterator[str]:
    if "ldc" in flags and not flags.get("beta"):
        yield "At beta 0, C is not read, so those rows have no ldc. D's pitch is --ldd."
    yield from _turned_tile(flags)


def _turned_tile(flags: Flags) -> Iterator[str]:
    """CUTLASS 2.x kernels with a column-major C compute the transposed product."""
    if not (flags["foreign"] and "cta_m" in flags and "cta_n" in flags):
        return
    layout = flags.get("D", MatrixFlag()).layout or flags.get("C", MatrixFlag()).layout
    second_series = flags.get("schedule") == "multistage" or flags.get("inst_m", WGMMA_M) != WGMMA_M
    second_series |= flags.get("op_class") == "simt"
    own_line = "smem_layout" in flags
    pairs = [(f"{x}_m", f"{x}_n") for x in ("cta", "warps") if {f"{x}_m", f"{x}_n"} <= {*flags}]
    if layout == "column" and second_series and not own_line and flags["cta_m"] != flags["cta_n"]:
        same = " ".join(f"--{m}={flags[n]} --{n}={flags[m]}" for m, n in pairs)
        yield (
            f"Here cta_m={flags['cta_m']} cuts m, and in a CUTLASS 2.x kernel with a column-major "
            f"C it cuts n. The same tile on D is {same}."
        )


class _Gemm(Operation):
    def points(self, axes: Mapping[str, Values]) -> Iterator[dict[str, Any]]:
        return map(with_pitches_apart, super().points(axes))


CALL_READERS = CallReaders(TORCH_OPS, is_gemm_kernel, log_entry)
GEMM = _Gemm(
    name="gemm",
    help="Build, check and time a GEMM beside cuBLAS.\n\n"
    "It computes D = activation(alpha * A * B + beta * C + bias).",
    problem_flags=PROBLEM_FLAGS,
    kernel_flags=KERNEL_FLAGS,
    help_sections=HELP_SECTIONS,
    report_flags=REPORT_FLAGS,
    form_flags=FORM_FLAGS,
    in_own_terms=in_own_terms,
    columns=COLUMNS,
    family_flag="schedule",
    make_request=GemmRequest.from_flags,
    read_name=read_name,
    notices=_notices,
    workload=_workload,
    analysis=analysis,
    example=example,
    aliases=ALIASES,
    synonyms=SYNONYMS,
    other_names=OTHER_NAMES,
    any_m=_any_m,
    has_timelines=True,
    call_readers=CALL_READERS,
    mends=mends,
    suites=SUITES,
    model_rows=model_rows,
    peers=LIBRARIES,
)
